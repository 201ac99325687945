"""Topic stability: how well topics recur when they are refitted to half of the documents."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy import optimize, sparse

from jaxtn.topics.fitting.fitter import TopicFitter, compute_sampling_keys
from jaxtn.topics.fitting.mixture import TopicMixture, normalize_rows_l1
from jaxtn.topics.fitting.seeds import Seed
from jaxtn.topics.fitting.terms import compute_tie_order, rank_terms

_N_SPLITS = 2  # Partitions of the documents into two halves.
_TOP_TERMS, _MATCH_TERMS = 10, 20  # Lengths of the term lists of a component and of its match.
_RANK_BONUS = 0.01  # Among matches with equal overlap, prefers the one that ranks the shared terms higher.


def match_term_lists(lists: np.ndarray, other_lists: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match lists of term indices one to one. Return the indices on both sides, and each pair's overlap."""
    n_terms = max(lists.max(), other_lists.max()) + 1

    def build_indicators(rows: np.ndarray) -> sparse.csr_array:
        indptr = np.arange(len(rows) + 1) * rows.shape[1]
        weights = np.tile(1 + _RANK_BONUS / np.arange(1, rows.shape[1] + 1), len(rows))
        return sparse.csr_array((weights, rows.ravel(), indptr), shape=(len(rows), n_terms))

    overlaps = (build_indicators(lists) @ build_indicators(other_lists).T).toarray()
    indices, matches = optimize.linear_sum_assignment(overlaps, maximize=True)
    return indices, matches, np.round(overlaps[indices, matches]) / lists.shape[1]


def compute_stability(fitter: TopicFitter, mixture: TopicMixture, seeds: Sequence[Seed]) -> np.ndarray:
    """Return each component's mean agreement with its match, over fits to four halves of the documents.

    Agreement is the minimum of two values: the fraction of its top 10 terms that are in the match's top 20,
    and the correlation of their shares in the other half. Half of a sample varies about as much as a
    bootstrap resample does.
    """
    order = compute_tie_order(fitter.cleaned.counts.sum(axis=0), fitter.vocabulary)
    rows = np.flatnonzero(fitter.cleaned.counts.sum(axis=1))
    top_terms = rank_terms(mixture.term_scores, order, _TOP_TERMS)
    counts, keys = fitter.counts * fitter.token_unit, compute_sampling_keys(fitter.counts)[rows]
    shares, agreements = normalize_rows_l1(mixture.count_component_tokens(counts)), []
    for split_index in range(_N_SPLITS):
        in_first_half = keys * 2**split_index % 1 < 0.5
        for train_rows, test_rows in permutations((rows[in_first_half], rows[~in_first_half])):
            agreements.append(agreement := np.zeros(len(top_terms)))
            if len(train_rows) and len(test_rows):
                refit = fitter.select_rows(train_rows).fit(len(top_terms), seeds)
                refit_terms = rank_terms(refit.term_scores, order, _MATCH_TERMS)
                indices, matches, overlap = match_term_lists(top_terms, refit_terms)
                predicted = normalize_rows_l1(refit.count_component_tokens(counts[test_rows]))[:, matches]
                correlation = _correlate_columns(shares[test_rows][:, indices], predicted)
                agreement[indices] = np.clip(correlation if len(top_terms) > 1 else 1, 0, overlap)
    return np.mean(agreements, axis=0)


def _correlate_columns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (matrix - matrix.mean(axis=0, dtype=np.float64) for matrix in (first, second))
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / np.maximum(norms, 1e-12)
