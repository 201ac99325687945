"""Query likelihood under a mixture of two models: a query describes a document's topic, or quotes its text.

The topical model finds documents that use other words. The quotation model ranks those with the query's exact
words first, as a search for a name or a phrase requires. See docs/search.md.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from jaxtn.grouping.kmeans import normalize_rows
from jaxtn.katz import fit_katz
from jaxtn.katz.arrays import softplus
from jaxtn.scoring.ranking import find_top_k
from jaxtn.storage import storable
from jaxtn.tracenorm.distributions import Softmax

_QUOTED_FRACTION = 0.9  # The fraction of a quotation's tokens that come from the document.
_FEEDBACK_DOCUMENTS = 10  # The top documents that pseudo-relevance feedback averages.
_LENGTH_OFFSET = 10  # The tokens added to each length, so that all titles have a similar log length.
_BLOCK_CELLS, _MIN_BLOCK_TERMS = 2**20, 16  # The size of a dense block, which bounds the memory.


@storable("Weighting")
class Weighting(NamedTuple):
    """The constants of the topical model. An index stores them, so that its scores never change."""

    prior_lengths: float = 3.0  # The mass of the prior, in average document lengths.
    background: float = 0.5  # The collection's fraction of that prior. The rest is the model's.
    repeat_power: float = 0.5  # A query term is weighted by its count to this power.
    length_weight: float = 0.18  # The coefficient of a document's log length, per query token.
    long_query: float = 10.0  # Above this query length, feedback is constant and length grows as its root.


@storable("LikelihoodIndex", center="centre")
class LikelihoodIndex(NamedTuple):
    """The counts, and a trace-norm model of the `columns` that are frequent enough to be modeled."""

    postings: sparse.csr_array  # terms x documents counts
    lengths: np.ndarray
    background: np.ndarray  # Each term's share of all document frequencies.
    burstiness: np.ndarray  # Each term's mean non-zero count, under Katz's G'.
    columns: np.ndarray
    left: np.ndarray  # documents x rank
    right: np.ndarray  # columns x rank
    center: np.ndarray
    offsets: np.ndarray  # left @ right.T + center + offsets is the log probability among all the terms.
    directions: np.ndarray  # `left`, with rows of unit length
    feedback: float
    weighting: Weighting = Weighting()

    @staticmethod
    def _migrate_state(state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"weighting": Weighting(4.0, 0.3, 1.0, 0.0, np.inf), **state}

    @classmethod
    def from_model(cls, model: Softmax, counts: sparse.sparray, columns: np.ndarray, feedback: float) -> Self:
        """Index `counts`. `model` has the distributions of `counts[:, columns]`."""
        postings = counts.T.tocsr(copy=True)
        df = np.maximum(np.diff(postings.indptr), 0.5)
        burstiness = 1 / (1 - fit_katz(counts.ceil(), order=1).rates[:, 1])
        offsets = np.log(postings[columns].sum() / counts.sum()) - _compute_log_normalizers(model)
        statistics = postings, counts.sum(axis=1), df / df.sum(), burstiness
        return cls(*statistics, columns, *model, offsets, normalize_rows(model.left), feedback)

    def score_queries(self, queries: sparse.csr_array) -> np.ndarray:
        """Return queries x documents scores, in nats: the log of the two models' mean likelihood."""
        sizes = queries.sum(axis=1)[:, None]
        topical, quoted = sizes * self._score_topical(queries), self._score_quoted(queries)
        # The length and feedback terms scale with the query length, but sublinearly for long queries.
        clipped_sizes = np.minimum(sizes, self.weighting.long_query)
        # The model assigns a title all the words of its topic, while a full text is penalized for each query
        # word that it lacks. Without a length term, titles would outrank the texts.
        log_lengths = np.log((self.lengths + _LENGTH_OFFSET) / (self.lengths.mean() + _LENGTH_OFFSET))
        topical += self.weighting.length_weight * np.sqrt(sizes * clipped_sizes) * log_lengths
        if self.feedback:
            top = self.directions[find_top_k(np.maximum(topical, quoted), _FEEDBACK_DOCUMENTS)]
            centroids = normalize_rows(np.einsum("qkr,k->qr", top, 1 / np.arange(1, top.shape[1] + 1)))
            topical += self.feedback * clipped_sizes * (centroids.astype(top.dtype) @ self.directions.T - 1)
        return np.maximum(topical, quoted) + softplus(-np.abs(topical - quoted)) - np.log(2)

    def _score_topical(self, queries: sparse.csr_array) -> np.ndarray:
        """Return the weighted mean log probability of each query's terms in each document."""
        weights = sparse.csc_array(queries.power(self.weighting.repeat_power) * self.burstiness)
        totals, prior_mass = weights.sum(axis=1)[:, None], self.weighting.prior_lengths * self.lengths.mean()
        terms, step = np.unique(queries.indices), max(_MIN_BLOCK_TERMS, _BLOCK_CELLS // len(self.lengths))
        sums = -totals * np.log(self.lengths + prior_mass)
        for block in (terms[start : start + step] for start in range(0, len(terms), step)):
            block_weights = weights[:, block].tocsr()
            rows = np.flatnonzero(np.diff(block_weights.indptr))
            sums[rows] += block_weights[rows] @ self._compute_log_counts(block, prior_mass)
        return sums / np.where(totals > 0, totals, 1)

    def _compute_log_counts(self, terms: np.ndarray, prior_mass: float) -> np.ndarray:
        """Return the log of terms x documents counts, smoothed by a prior of `prior_mass` tokens."""
        postings, fraction = self.postings[terms].tocoo(), self.weighting.background
        indices = np.minimum(np.searchsorted(self.columns, terms), len(self.columns) - 1)
        rare_mask = self.columns[indices] != terms
        smoothed = self.right[indices] @ self.left.T
        smoothed += self.center[indices, None]
        smoothed += self.offsets.astype(smoothed.dtype)
        np.exp(smoothed, out=smoothed)
        smoothed[rare_mask] = postings.sum(axis=1)[rare_mask, None] / self.lengths.sum()
        smoothed *= float(prior_mass * (1 - fraction))
        smoothed += (prior_mass * fraction * self.background[terms, None]).astype(smoothed.dtype)
        smoothed[postings.coords] += postings.data
        return np.log(smoothed, out=smoothed)

    def _score_quoted(self, queries: sparse.csr_array) -> np.ndarray:
        """Return log-likelihoods under each document's term frequencies. Only the postings are visited."""
        terms, floor = np.unique(queries.indices), (1 - _QUOTED_FRACTION) * self.background
        gains = self.postings[terms]
        shares = gains.data / self.lengths[gains.indices]
        gains.data = np.log1p(_QUOTED_FRACTION * shares / np.repeat(floor[terms], np.diff(gains.indptr)))
        return (queries[:, terms] @ gains).toarray() + (queries @ np.log(floor))[:, None]

    def compute_term_cosines(self, column: int) -> np.ndarray:
        """Return the cosine of term `column` with every modeled term. A rare term uses its documents' sum."""
        factors = self.right[self.columns == column]
        vector = factors if len(factors) else self.postings[[column]] @ self.directions
        cosines = normalize_rows(self.right) @ normalize_rows(vector)[0]
        return np.bincount(self.columns, cosines, len(self.background))


def _compute_log_normalizers(model: Softmax) -> np.ndarray:
    result, step = np.empty(len(model.left)), max(1, _BLOCK_CELLS // len(model.center))
    for start in range(0, len(result), step):
        logits = model.left[start : start + step] @ model.right.T + model.center
        maxima = logits.max(axis=1, keepdims=True)
        result[start : start + step] = maxima[:, 0] + np.log(np.exp(logits - maxima).sum(axis=1))
    return result
