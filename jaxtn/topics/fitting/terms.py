"""Ranking of a topic's terms by their frequency in it, their exclusivity to it, and their co-occurrence."""

import numpy as np
from scipy import sparse, stats

from jaxtn.scoring.coherence import compute_pair_npmi

_N_CANDIDATES = 100  # Top terms of each topic whose cohesion is computed.
_FREQUENCY_POWER, _COHESION_POWER = 0.75, 3  # Exponents in the score.
_PAIR_SMOOTHING = 20  # A pair that co-occurs in this many documents has weight 1/2.
_MIN_COHESION = 1e-3  # Keeps every score positive.
_TIE_TOLERANCE = 1e-4  # Scores within this relative distance are tied, as they may differ only by rounding.


def rank_terms(scores: np.ndarray, tie_order: np.ndarray, n: int) -> np.ndarray:
    """Return each row's top `n` columns among `tie_order`. Ties are listed in that order on every CPU."""
    top_columns = np.zeros((len(scores), min(n, len(tie_order))), int)
    for row, row_scores in enumerate(scores):
        order = np.argsort(-row_scores[tie_order])
        descending = row_scores[tie_order[order]]
        tiers = np.cumsum(np.append(False, descending[1:] < descending[:-1] * (1 - _TIE_TOLERANCE)))
        n_candidates = int(np.searchsorted(tiers, tiers[top_columns.shape[1] - 1], side="right"))
        best = np.lexsort((order[:n_candidates], tiers[:n_candidates]))[:n]
        top_columns[row] = tie_order.take(order.take(best))
    return top_columns


def compute_tie_order(totals: np.ndarray, vocabulary: np.ndarray | None) -> np.ndarray:
    """Return the columns with a non-zero total, by decreasing total and then alphabetically."""
    columns = np.flatnonzero(totals)
    if vocabulary is not None:
        columns = columns[np.argsort(vocabulary[columns], kind="stable")]
    return columns[np.argsort(-totals[columns].astype(np.float32), kind="stable")]


def score_terms(
    term_counts: np.ndarray, term_totals: np.ndarray, counts: sparse.csr_array, tie_order: np.ndarray
) -> np.ndarray:
    """Return frequency^0.75 x exclusivity x cohesion^3, scaled so that each topic's scores sum to 1.

    Frequency is the topic's part of the term's document frequency, and exclusivity its fraction of
    `term_totals`. Cohesion is the term's mean NPMI with the topic's top 100 terms, weighted by their scores;
    every other term gets the minimum of those cohesions.
    """
    presence = sparse.csc_array(counts, copy=True)
    np.minimum(presence.data, 1, out=presence.data)
    document_frequencies = presence.sum(axis=0)
    documents_per_token = document_frequencies / np.maximum(counts.sum(axis=0), 1e-300)
    scores = (term_counts * documents_per_token) ** _FREQUENCY_POWER * term_counts / (term_totals + 1)
    n_documents = max(np.count_nonzero(counts.sum(axis=1)), 1)
    for topic_scores, candidates in zip(scores, rank_terms(scores, tie_order, _N_CANDIDATES), strict=True):
        columns = presence[:, candidates]
        joint, marginal = (columns.T @ columns).toarray(), document_frequencies[candidates] / n_documents
        npmi = np.clip(compute_pair_npmi(joint / n_documents, np.outer(marginal, marginal)), 0, 1)
        npmi *= joint / (joint + _PAIR_SMOOTHING)
        factors = np.ones(len(candidates))
        for _ in range(2):  # The second pass also weights the other terms by their cohesion.
            weights = topic_scores[candidates] * factors * (1 - np.eye(len(candidates)))
            cohesion = (npmi * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
            factors = np.maximum(cohesion, _MIN_COHESION) ** _COHESION_POWER
        topic_scores[candidates] *= factors / factors.min()
    return (scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32)


def compute_frex(probabilities: np.ndarray, term_totals: np.ndarray) -> np.ndarray:
    """Return FREX as in stm: the harmonic mean of a term's quantiles by probability and by exclusivity.

    The exclusivity of a rare term is shrunk towards uniform, by the estimator of Hausser and Strimmer (2009).
    """
    shares, uniform = probabilities / probabilities.sum(axis=0), 1 / len(probabilities)
    variance = (shares * (1 - shares)).sum(axis=0) / np.maximum(term_totals - 1, 1e-12)
    shrinkage = np.minimum(variance / (((shares - uniform) ** 2).sum(axis=0) + 1e-12), 1)
    exclusivity = shrinkage * uniform + (1 - shrinkage) * shares
    return stats.hmean(stats.rankdata([probabilities, exclusivity], axis=2)) / probabilities.shape[1]
