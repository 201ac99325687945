"""Fit the baseline distributions to all terms at once, from each term's histogram of counts.

With `smoothing`, every count has a finite surprisal; without it, the fits are maximum likelihood.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pandas.util import hash_array
from scipy import sparse
from scipy.special import digamma, expit, gammaln, softmax

from jaxtn.katz.arrays import divide_or_fill, xlogy
from jaxtn.katz.count_statistics import check_integer_counts, convert_to_csr
from jaxtn.katz.rivals import NegativeBinomial, Poisson, TwoPoisson
from jaxtn.katz.smoothing import group_by_frequency

_UNSEEN_COUNT = 0.5  # The total count assigned to a term that does not occur in training.
_MAX_EM_STEPS = 5000  # Iterations of the two-Poisson fit.
_EM_RTOL, _SMOOTHED_EM_RTOL = 1e-8, 1e-4  # The relative change at which a term of that fit has converged.
_LOG_R_BOUNDS, _BISECTION_STEPS = (-25.0, 15.0), 40  # The search for the maximum-likelihood r.
_GRID_SIZE = 64  # The support points of the negative binomial's prior.
_PRIOR_EM_STEPS = 30  # The iterations that fit that prior.


class Histogram(NamedTuple):
    """Sorted bins: `term` has the count `value` in this many `documents`. Each term has a bin for 0."""

    term: np.ndarray
    value: np.ndarray
    documents: np.ndarray

    def sum_by_term(self, values: np.ndarray | float) -> np.ndarray:
        """Sum `values`, one per bin, over all documents of each term."""
        return np.bincount(self.term, self.documents * np.where(self.documents > 0, values, 0))

    def compute_totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each term's number of documents, cf and df."""
        return self.sum_by_term(1), self.sum_by_term(self.value), self.sum_by_term(self.value > 0)

    def select_terms(self, term_mask: np.ndarray) -> Histogram:
        """Keep the terms in `term_mask`, and renumber them."""
        mask = term_mask[self.term]
        return Histogram((term_mask.cumsum() - 1)[self.term[mask]], self.value[mask], self.documents[mask])

    def deduplicate_terms(self) -> tuple[Histogram, np.ndarray]:
        """Return one term for each distinct histogram, and each term's index among those.

        Most rare terms share a few histograms, so this speeds up the iterative fits on a large vocabulary.
        """
        hashes = hash_array(self.value + 1) * self.documents.astype(np.uint64)
        signatures = np.add.reduceat(hashes, np.flatnonzero(self.value == 0))
        _, first, inverse = np.unique(signatures, return_index=True, return_inverse=True)
        keep_mask = np.bincount(first, minlength=len(signatures)) > 0
        return self.select_terms(keep_mask), (keep_mask.cumsum() - 1)[first[inverse]]

    def score_terms(self, log_pmf: Callable[[Any, np.ndarray], np.ndarray], model: Any) -> np.ndarray:
        """Return each term's log-likelihood under a baseline `model` whose fields have one value per term."""
        return self.sum_by_term(log_pmf(type(model)(*(field[self.term] for field in model)), self.value))


def count_histogram(counts: Any) -> Histogram:
    """Return the histograms of documents x terms counts.

    Args:
        counts: integers, in any format that `fit_katz` takes.

    Example:
        >>> from jaxtn.katz.rival_fits import count_histogram
        >>> histogram = count_histogram([[0], [0], [0], [1], [5]])
        >>> histogram.value.tolist(), histogram.documents.tolist()
        ([0.0, 1.0, 5.0], [3.0, 1.0, 1.0])
    """
    counts = convert_to_csr(counts)
    check_integer_counts(counts.data)
    row_count, term_count = counts.shape
    zero_counts = row_count - np.bincount(counts.indices, minlength=term_count)
    terms = np.append(counts.indices, np.arange(term_count))
    values = np.pad(counts.data.astype(np.int64), (0, term_count))
    bins = sparse.csr_array((np.append(np.ones(counts.nnz), zero_counts), (terms, values))).tocoo()
    return Histogram(bins.row.astype(np.intp), bins.col.astype(float), bins.data)


def _check_boolean_smoothing(smoothing: bool) -> bool:
    if smoothing not in (False, True):
        raise ValueError(f"smoothing must be True or False for a baseline, not {smoothing!r}")
    return bool(smoothing)


def fit_poisson(histogram: Histogram, smoothing: bool = True) -> Poisson:
    """Return each term's mean count.

    Args:
        histogram: from `count_histogram`.
        smoothing: False for maximum likelihood.

    Example:
        >>> from jaxtn.katz.rival_fits import count_histogram, fit_poisson
        >>> histogram = count_histogram([[0], [0], [0], [1], [5]])
        >>> fit_poisson(histogram).mean.tolist()
        [1.2]
    """
    floor = _UNSEEN_COUNT * _check_boolean_smoothing(smoothing)
    return Poisson(np.maximum(histogram.sum_by_term(histogram.value), floor) / histogram.sum_by_term(1))


def fit_two_poisson(histogram: Histogram, smoothing: bool = True) -> TwoPoisson:
    """Fit by EM from high > mean > low, until each term converges. The optimum may be local.

    Smoothing adds one document with the mean non-zero count to the high rate, and half a count to the low.

    Args:
        histogram: from `count_histogram`.
        smoothing: False for maximum likelihood.

    Example:
        >>> from jaxtn.katz.rival_fits import count_histogram, fit_two_poisson
        >>> histogram = count_histogram([[0], [0], [0], [1], [5]])
        >>> [part.round(1).item() for part in fit_two_poisson(histogram, smoothing=False)]
        [0.2, 4.7, 0.2]
    """
    histogram, inverse = histogram.deduplicate_terms()
    size, cf, df = histogram.compute_totals()
    burst, prior = divide_or_fill(cf, df, 1.0), float(smoothing)
    fit = np.stack([np.maximum(df, 1) / size / 2, 1.5 * burst, fit_poisson(histogram, smoothing).mean / 4])
    terms, bins, rtol = np.arange(len(size)), histogram, _SMOOTHED_EM_RTOL if smoothing else _EM_RTOL
    for _ in range(_MAX_EM_STEPS):
        weight, high, low = previous = fit[:, terms]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_odds = (np.log(weight / (1 - weight)) - high + low)[bins.term]
            posterior = expit(log_odds + xlogy(bins.value, divide_or_fill(high, low, np.inf)[bins.term]))
        high_size, high_cf = bins.sum_by_term(posterior), bins.sum_by_term(posterior * bins.value)
        low_size, low_cf = size[terms] - high_size, np.maximum(cf[terms] - high_cf, 0)
        weight = (high_size + prior / 2) / (size[terms] + prior)
        high = divide_or_fill(high_cf + prior * burst[terms], high_size + prior, 0.0)
        low = divide_or_fill(low_cf + prior / 2, low_size + prior, 0.0)
        fit[:, terms] = updated = np.stack([weight, high, low])
        active_mask = (np.abs(updated - previous) > rtol * (updated + 1 / size[terms])).any(0)
        if not active_mask.any():
            break
        terms, bins = terms[active_mask], bins.select_terms(active_mask)
    return TwoPoisson(*fit[:, inverse])


def fit_negative_binomial(histogram: Histogram, smoothing: bool = True) -> NegativeBinomial:
    """Fit each term. Unsmoothed, a term whose variance does not exceed its mean is Poisson.

    Smoothing is empirical Bayes, as for G<m>: terms of similar df share a prior on variance / mean.

    Args:
        histogram: from `count_histogram`.
        smoothing: False for maximum likelihood.

    Example:
        >>> from jaxtn.katz.rival_fits import count_histogram, fit_negative_binomial
        >>> histogram = count_histogram([[0], [0], [0], [1], [5]])
        >>> [part.round(1).item() for part in fit_negative_binomial(histogram, smoothing=False)]
        [1.2, 2.9]
    """
    histogram, inverse = histogram.deduplicate_terms()
    is_smoothed = _check_boolean_smoothing(smoothing)
    fit = _fit_smoothed_dispersion(histogram, inverse) if is_smoothed else _fit_dispersion(histogram)
    return NegativeBinomial(fit.mean[inverse], fit.dispersion[inverse])


def _fit_dispersion(histogram: Histogram) -> NegativeBinomial:
    """Maximize the likelihood by bisection on log r."""
    size, mean = histogram.sum_by_term(1), fit_poisson(histogram, smoothing=False).mean
    low, high = (np.full(len(mean), bound) for bound in _LOG_R_BOUNDS)
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        r = np.exp(middle)
        is_increasing = _sum_digamma_gaps(histogram, r) > size * np.log1p(mean / r)
        low, high = np.where(is_increasing, middle, low), np.where(is_increasing, high, middle)
    is_overdispersed = histogram.sum_by_term(histogram.value**2) / size - mean**2 > mean
    return NegativeBinomial(mean, np.where(is_overdispersed, np.exp(-low), 0.0))


def _sum_digamma_gaps(histogram: Histogram, r: np.ndarray) -> np.ndarray:
    return histogram.sum_by_term(digamma(histogram.value + r[histogram.term]) - digamma(r)[histogram.term])


def _fit_smoothed_dispersion(histogram: Histogram, inverse: np.ndarray) -> NegativeBinomial:
    """Put a prior on a grid of scale = mean / r, fit it by EM, and take the mean of scale / (1 + scale)."""
    size, cf, df = histogram.compute_totals()
    mean = fit_poisson(histogram).mean

    def fit_r(scale: np.ndarray, steps: int) -> np.ndarray:
        r = mean / scale
        for _ in range(steps):  # EM for r at a fixed scale.
            r = np.maximum(r * _sum_digamma_gaps(histogram, r), _UNSEEN_COUNT) / (size * np.log1p(scale))
        return r

    def compute_profile_likelihood(scale: np.ndarray) -> np.ndarray:
        r = fit_r(scale, steps=1)
        log_choose = histogram.sum_by_term(gammaln(histogram.value + r[histogram.term])) - size * gammaln(r)
        return np.where(cf > 0, log_choose + cf * np.log(scale) - (cf + size * r) * np.log1p(scale), 0)

    grid = np.geomspace(0.01, 4 * histogram.value.max() + 1, _GRID_SIZE)
    likelihood = softmax(np.column_stack([compute_profile_likelihood(scale) for scale in grid]), axis=1)
    groups, stop_rates, copies = np.empty(len(cf), int), np.empty(len(cf)), np.bincount(inverse)
    groups[inverse] = group_by_frequency(df[inverse])
    for group in range(groups.max() + 1):
        rows, prior = likelihood[groups == group], np.ones(len(grid))
        for _ in range(_PRIOR_EM_STEPS):
            prior = prior * (copies[groups == group] / (rows @ prior) @ rows) + 1 / len(grid)
        stop_rates[groups == group] = rows @ (prior / (1 + grid)) / (rows @ prior)
    scale = 1 / stop_rates - 1
    r = fit_r(scale, steps=3)
    return NegativeBinomial(r * scale, 1 / r)
