"""The scorers that take an inner product: BM25, term entropy and LSA."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from jaxtn import lsa
from jaxtn.corpus.pruning import choose_terms
from jaxtn.grouping.kmeans import normalize_rows
from jaxtn.katz import fit_katz, term_entropy_weights
from jaxtn.storage import storable

_LSA_STEPS = ("log_entropy", "l2_rows")
_LSA_MAX_TERMS = 50_000  # The "lsa" scorer keeps this many terms, by document frequency.


@storable("WeightIndex")
class WeightIndex(NamedTuple):
    """A weight for each term in each document. A score is the sum of those of the query's tokens."""

    postings: sparse.csr_array  # terms x documents

    def score_queries(self, queries: sparse.csr_array) -> np.ndarray:
        """Return queries x documents scores."""
        return (queries @ self.postings).toarray()

    @property
    def directions(self) -> sparse.csr_array:
        """Documents x terms, with rows of unit length."""
        return normalize(self.postings.T.tocsr())

    def compute_term_cosines(self, column: int) -> np.ndarray:
        """Return the cosine of term `column` with every term."""
        vectors = normalize(self.postings)
        return vectors @ vectors[[column]].toarray()[0]


def build_bm25_index(counts: sparse.csr_array, k1: float = 1.5, b: float = 0.75) -> WeightIndex:
    """Weigh a count y by  log(1 + (N - df + 0.5) / (df + 0.5)) y / (y + k1 (1 - b + b n / mean n))."""
    postings, lengths = counts.T.tocsr(copy=True), counts.sum(axis=1)
    df, damping = np.diff(postings.indptr), k1 * (1 - b + b * lengths / lengths.mean())
    idf = np.log1p((len(lengths) - df + 0.5) / (df + 0.5))
    postings.data *= np.repeat(idf, df) / (postings.data + damping[postings.indices])
    return WeightIndex(postings)


def build_entropy_index(counts: sparse.csr_array) -> WeightIndex:
    """Weigh a count by its surprisal under a length-aware G', minus that of 0."""
    return WeightIndex(term_entropy_weights(fit_katz(counts, 1, length_aware=True), counts).T.tocsr())


@storable("LsaIndex", term_count="n_terms")
class LsaIndex(NamedTuple):
    """Cosines in the SVD of log-entropy weights, over the most frequent `columns`."""

    fit: lsa.LsaFit
    columns: np.ndarray
    directions: np.ndarray  # documents x rank, of unit length
    term_count: int

    @classmethod
    def from_counts(cls, counts: sparse.csr_array, n_components: int) -> Self:
        """Decompose the counts."""
        columns = choose_terms(counts, None, 1, 1.0, _LSA_MAX_TERMS)
        fit, embedding = lsa.fit_lsa(counts[:, columns], n_components, _LSA_STEPS)
        return cls(fit, columns, normalize_rows(embedding), counts.shape[1])

    def score_queries(self, queries: sparse.csr_array) -> np.ndarray:
        """Return queries x documents scores."""
        return normalize_rows(lsa.apply_lsa(self.fit, queries[:, self.columns])) @ self.directions.T

    def compute_term_cosines(self, column: int) -> np.ndarray:
        """Return the cosine of term `column` with every term. It is 0 for the terms outside `columns`."""
        vectors = normalize_rows(self.fit.components.T * self.fit.singular_values)
        cosines = vectors @ vectors[self.columns == column].sum(axis=0)
        return np.bincount(self.columns, cosines, self.term_count)
