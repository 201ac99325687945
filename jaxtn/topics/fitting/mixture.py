"""A mixture of multinomials with per-document proportions, and its fit by expectation-maximization (EM).

A token of term j in a document is assigned to topic t in proportion to  w_t P(j | t),  with

    w_t = exp(digamma(n_t + alpha + 0.2))

where n_t is the document's expected token count of t, and alpha is the Dirichlet prior on proportions.
This is the update of variational LDA except for the 0.2, which offsets its bias towards few topics.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from jaxtn.storage import storable
from jaxtn.topics.fitting.profiles import split_row_blocks

_TERM_PRIOR = 0.01  # Pseudo-count of each observed term in each topic.
_DIGAMMA_OFFSET = 0.2  # The offset in w_t above.
_INITIAL_ALPHA, _ALPHA_BOUNDS = 0.1, (1e-2, 10.0)  # Start value and search interval of the Dirichlet prior.
_MAX_STEPS, _FOLD_IN_STEPS = 100, 50  # EM steps of a fit, and E-steps of a fold-in.
_CHECK_INTERVAL = 10  # Steps between convergence tests and updates of alpha.
_TOLERANCE = 2e-4  # Relative L1 change of the term counts at which EM has converged.
_ANCHOR_PER_BURSTINESS, _MAX_ANCHOR = 2.0, 1.0  # Slope and upper bound of `anchor` in `fit_mixture`.
_ALPHA_CELLS, _BURSTINESS_CELLS = 2**19, 2**26  # Dense sizes of the row samples for these two estimates.
_MIN_BURSTINESS_ROWS = 100  # Lower bound on that sample for large vocabularies.
_BATCH_CELLS = 2**17  # The probabilities of one batch fit in a core's cache.
_MIN_TOPIC_FRACTION = 0.1  # A document with less than this fraction, and under one token, in topics is empty.


class Assignment(NamedTuple):
    """Result of an E-step. A cell's expected tokens of topic t are `ratios * weights[t] * P(term | t)`."""

    tokens: np.ndarray  # Documents x topics.
    weights: np.ndarray  # Documents x topics.
    ratios: sparse.csr_array


@storable("TopicMixture", term_scores="scores", nuisance_counts="hidden", token_unit="unit")
class TopicMixture(NamedTuple):
    """A fitted mixture. A topic is one of its components, or several after a merge."""

    term_counts: np.ndarray  # Components x terms: expected tokens in the training documents.
    term_scores: np.ndarray  # Components x terms: the scores that rank the terms.
    nuisance_counts: np.ndarray  # Additional components, for boilerplate and group-specific terms.
    alpha: float  # The Dirichlet prior on a document's proportions.
    token_unit: float  # The count that represents one token: less than 1 for weights or frequencies.

    @property
    def observed_mask(self) -> np.ndarray:
        """Mask of the terms that occur in the training documents."""
        return self.term_counts.sum(axis=0) + self.nuisance_counts.sum(axis=0) > 0

    @property
    def probabilities(self) -> np.ndarray:
        """P(term | component), for the topic components and then the nuisance components."""
        return smooth_term_counts(np.vstack([self.term_counts, self.nuisance_counts]), self.observed_mask)

    def assign_tokens(self, counts: sparse.csr_array, include_noise: bool = False) -> Assignment:
        """Assign tokens to the topic components, the nuisance components and, optionally, uniform noise."""
        probabilities, observed_mask = self.probabilities, self.observed_mask
        if include_noise:
            probabilities = np.vstack([probabilities, observed_mask / observed_mask.sum()])
        counts = (counts * (observed_mask / self.token_unit)).tocsr()
        counts.eliminate_zeros()
        return fold_in_documents(counts, probabilities, self.alpha)

    def count_component_tokens(self, counts: sparse.csr_array) -> np.ndarray:
        """Return documents x topic components. A document of only boilerplate gets a row of zeros."""
        tokens = self.assign_tokens(counts).tokens
        topic_tokens = tokens[:, : len(self.term_counts)]
        min_tokens = np.minimum(_MIN_TOPIC_FRACTION * tokens.sum(axis=1), 1)
        return topic_tokens * (topic_tokens.sum(axis=1) >= min_tokens)[:, None]

    def count_cell_tokens(self, counts: sparse.csr_array, components: np.ndarray) -> sparse.csr_array:
        """Return documents x terms: the expected part of `counts` that belongs to `components`."""
        _, weights, ratios = self.assign_tokens(counts)
        rows, totals = np.repeat(np.arange(ratios.shape[0]), np.diff(ratios.indptr)), np.zeros(ratios.nnz)
        for component, probabilities in zip(components, self.probabilities[components], strict=True):
            totals += weights[rows, component] * probabilities[ratios.indices]
        values = totals * ratios.data * self.token_unit
        return sparse.csr_array((values, ratios.indices, ratios.indptr), shape=ratios.shape)


class _PaddedBatches:
    """Sparse counts, with rows of similar length padded into dense batches."""

    def __init__(self, counts: sparse.csr_array, n_topics: int) -> None:
        self._counts, self._batches = counts, []
        row_nnz = np.diff(counts.indptr)
        order = np.argsort(-row_nnz, kind="stable")[: np.count_nonzero(row_nnz)]
        while len(order):
            width = row_nnz[order[0]]
            rows, order = np.split(order, [max(_BATCH_CELLS // (width * n_topics), 1)])
            mask = np.arange(width) < row_nnz[rows, None]
            entries = counts.indptr[rows, None] + np.arange(width, dtype=counts.indptr.dtype) * mask
            values = (counts.data[entries] * mask).astype(np.float32)
            self._batches.append((rows, counts.indices[entries], values, mask, entries[mask]))

    def run_e_steps(
        self, probabilities: np.ndarray, tokens: np.ndarray, prior: np.ndarray | float, n_steps: int
    ) -> Assignment:
        """Update `tokens`, each document's expected token count of each topic, `n_steps` times."""
        by_term = np.ascontiguousarray(probabilities.T, np.float32)
        tokens, weights = tokens.astype(np.float32), np.zeros(tokens.shape, np.float32)
        priors = np.broadcast_to(np.asarray(prior + _DIGAMMA_OFFSET, np.float32), tokens.shape)
        ratios = np.zeros(self._counts.nnz, np.float32)
        for rows, columns, values, mask, entries in self._batches:
            gathered, batch_tokens, batch_prior = by_term.take(columns, axis=0), tokens[rows], priors[rows]
            for _ in range(n_steps):
                weight = np.exp(special.digamma(batch_tokens + batch_prior))
                ratio = values / np.maximum((gathered @ weight[:, :, None])[:, :, 0], 1e-30)
                batch_tokens = weight * (ratio[:, None, :] @ gathered)[:, 0, :]
            tokens[rows], weights[rows], ratios[entries] = batch_tokens, weight, ratio[mask]
        pattern = self._counts.indices, self._counts.indptr
        return Assignment(tokens, weights, sparse.csr_array((ratios, *pattern), shape=self._counts.shape))


def normalize_rows_l1(rows: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1. A row of zeros is unchanged."""
    return rows / np.maximum(rows.sum(axis=-1, keepdims=True), 1e-30)


def smooth_term_counts(term_counts: np.ndarray, observed_mask: np.ndarray) -> np.ndarray:
    """Return P(term | topic) from expected counts. It is zero for the terms outside `observed_mask`."""
    return normalize_rows_l1(term_counts + np.float32(_TERM_PRIOR) * observed_mask)


def fold_in_documents(counts: sparse.csr_array, probabilities: np.ndarray, alpha: float) -> Assignment:
    """Assign each document's tokens to fixed topics, independently of the other documents."""
    n_topics = len(probabilities)
    uniform_tokens = np.repeat(counts.sum(axis=1)[:, None] / n_topics, n_topics, axis=1)
    return _PaddedBatches(counts, n_topics).run_e_steps(probabilities, uniform_tokens, alpha, _FOLD_IN_STEPS)


def fit_mixture(
    counts: sparse.csr_array, initial_shares: np.ndarray, seed_counts: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the expected counts, topics x terms, and alpha.

    Real text repeats its words, so its tokens are weaker evidence than the mixture assumes, and EM would
    drift towards bursts of rare terms. Each document therefore has its `initial_shares` as a prior, whose
    weight relative to its length (`anchor`) follows the measured burstiness, which is 0 for data drawn from
    the mixture. The pseudo-counts `seed_counts` affect the fit, but are not in the result.
    """
    lengths, observed_mask = counts.sum(axis=1)[:, None], counts.sum(axis=0) > 0
    batches, alpha, anchor = _PaddedBatches(counts, len(seed_counts)), _INITIAL_ALPHA, 0.0
    initial_tokens = tokens = (initial_shares * lengths).astype(np.float32)
    term_counts = (counts.T @ initial_shares).T.astype(np.float32)
    for step in range(1, _MAX_STEPS + 1):
        probabilities = smooth_term_counts(term_counts + seed_counts, observed_mask)
        prior = alpha + anchor * initial_tokens
        tokens, weights, ratios = batches.run_e_steps(probabilities, tokens, prior, n_steps=1)
        previous_counts, term_counts = term_counts, (ratios.T @ weights).T * probabilities
        if step % _CHECK_INTERVAL == 0:
            if np.abs(term_counts - previous_counts).sum() <= _TOLERANCE * previous_counts.sum():
                break
            alpha = _estimate_alpha(tokens)
            if step in (_CHECK_INTERVAL, 3 * _CHECK_INTERVAL):
                burstiness = _estimate_burstiness(counts, tokens, term_counts)
                anchor = float(np.clip(_ANCHOR_PER_BURSTINESS * burstiness, 0, _MAX_ANCHOR))
    return term_counts, alpha


def _sample_rows(tokens: np.ndarray, max_rows: int) -> np.ndarray:
    """Return up to `max_rows` row indices, evenly spaced from the shortest document to the longest."""
    return np.argsort(tokens.sum(axis=1), kind="stable")[:: 1 + len(tokens) // max_rows]


def _estimate_alpha(tokens: np.ndarray) -> float:
    """Return the alpha that maximizes the Dirichlet-multinomial likelihood of `tokens`."""
    k, tokens = tokens.shape[1], tokens[_sample_rows(tokens, _ALPHA_CELLS // tokens.shape[1])].astype(float)
    lengths = tokens.sum(axis=1)

    def compute_slope(alpha: float) -> float:
        topic_sum = special.digamma(tokens + alpha).sum() - tokens.size * special.digamma(alpha)
        return topic_sum - k * (special.digamma(lengths + k * alpha) - special.digamma(k * alpha)).sum()

    low, high = _ALPHA_BOUNDS
    if k == 1 or compute_slope(low) <= 0:
        return low
    if compute_slope(high) >= 0:
        return high
    log_alpha = optimize.brentq(lambda x: compute_slope(np.exp(x)), *np.log(_ALPHA_BOUNDS), xtol=1e-3)
    return float(np.exp(log_alpha))


def _estimate_burstiness(counts: sparse.csr_array, tokens: np.ndarray, term_counts: np.ndarray) -> float:
    """Return the expected number of distinct terms per document over the actual number, minus 1."""
    rows = _sample_rows(tokens, max(_BURSTINESS_CELLS // counts.shape[1], _MIN_BURSTINESS_ROWS))
    probabilities, expected = normalize_rows_l1(term_counts), 0.0
    for block in split_row_blocks(rows, counts.shape[1]):
        rates = np.minimum(normalize_rows_l1(tokens[block]) @ probabilities, np.float32(1 - 1e-6))
        expected -= np.expm1(np.log1p(-rates) * tokens[block].sum(1, keepdims=True)).sum(dtype=np.float64)
    return expected / max(np.minimum(counts[rows].data, 1).sum(), 1e-30) - 1
