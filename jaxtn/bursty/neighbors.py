"""The training documents nearest to a row, and their term distributions."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.splits import hash_rows
from jaxtn.lsa.weights import compute_idf, compute_unit_tfidf
from jaxtn.scoring.ranking import find_top_k
from jaxtn.storage import storable

COSINE_POWERS = (1.5, 4.0, 10.0)  # Each average weighs a neighbor by cosine^power / sqrt(length).
_NEIGHBOR_COUNT = 300  # The neighbors in each average.
_FEATURE_RANKS = np.array([0, 1, 4, 29])  # The neighbors whose cosines are inputs of the gate.
_EPSILON = 1e-30  # Keeps denominators positive.
_MIN_WEIGHT = 1e-24  # Smaller weights are set to 0, since subnormal floats would slow every later product.


class Neighborhood(NamedTuple):
    """Dense float32 arrays, for a block of rows. A row that shares no term with any document gets zeros."""

    averages: np.ndarray  # len(COSINE_POWERS) x rows x terms: distributions over the terms.
    nearest: np.ndarray  # rows x terms: the counts of the nearest document.
    cosines: np.ndarray  # rows x 4: of the 1st, 2nd, 5th and 30th nearest.


@storable("Neighbours")
class NeighborIndex(NamedTuple):
    """The training counts, and their inverted index under the cosine of sublinear tf-idf."""

    counts: sparse.csr_array
    postings: sparse.csr_array  # terms x documents, with columns of unit length.
    idf: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_counts(cls, counts: sparse.csr_array) -> Self:
        """Index a copy of `counts`."""
        idf = compute_idf(counts)
        postings = compute_unit_tfidf(counts, idf).astype(np.float32).T.tocsr()
        return cls(counts.astype(np.float32), postings, idf, counts.sum(axis=1))

    def find_duplicates(self, counts: sparse.csr_array) -> np.ndarray:
        """Return, for each row, a training document with identical counts, or -1."""
        hashes, documents = np.unique(hash_rows(self.counts), return_index=True)
        indices = pd.Index(hashes).get_indexer(hash_rows(counts.astype(np.float32)))
        return np.where(indices < 0, -1, documents[indices])

    def find_neighbors(self, observed: sparse.csr_array, excluded: np.ndarray | None = None) -> Neighborhood:
        """Return each row's neighborhood. `excluded` has a document to exclude for each row, or -1."""
        queries = compute_unit_tfidf(observed, self.idf)
        cosines = _sum_rows(self.postings, queries.indices, queries.indptr, queries.data.astype(np.float32))
        if excluded is not None:
            cosines[np.flatnonzero(excluded >= 0), excluded[excluded >= 0]] = 0
        documents = find_top_k(cosines, _NEIGHBOR_COUNT)
        cosines, lengths = np.take_along_axis(cosines, documents, axis=1), self.lengths[documents]
        relative = cosines / cosines[:, :1].clip(min=_EPSILON)
        weights = np.stack([relative**power for power in COSINE_POWERS]) / np.sqrt(lengths + _EPSILON)
        weights /= np.sum(weights * lengths, axis=2, keepdims=True) + _EPSILON
        weights[weights < _MIN_WEIGHT] = 0
        indptr = np.arange(len(documents) + 1) * documents.shape[1]
        weights = weights.reshape(len(COSINE_POWERS), -1).T.astype(np.float32, order="C")
        averages = np.moveaxis(_sum_rows(self.counts, documents.ravel(), indptr, weights), -1, 0)
        nearest = self.counts[documents[:, 0]].toarray() * (cosines[:, :1] > 0)
        return Neighborhood(averages.copy(), nearest, cosines.take(_FEATURE_RANKS, axis=1, mode="clip"))


def _sum_rows(table: sparse.sparray, rows: np.ndarray, indptr: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a dense weighted sum of `table[rows]` for each segment of `rows` that `indptr` delimits.

    A product of two sparse matrices is several times slower, as its result is nearly dense. So each segment's
    entries are shifted to separate columns, and one product with the dense `weights` sums all the segments.
    """
    selected, segment_count, width = table[rows], len(indptr) - 1, table.shape[1]
    for segment, (start, stop) in enumerate(pairwise(selected.indptr[indptr].tolist())):
        selected.indices[start:stop] += segment * width
    arrays = selected.data, selected.indices, selected.indptr
    sums = sparse.csc_array(arrays, (segment_count * width, len(rows))) @ weights
    return sums.reshape(segment_count, width, *weights.shape[1:])
