"""The length-aware model: logit P_j = a_wj + s_j x, where x = log n - mean log n, with one slope per level.

Each level is a concave logistic regression whose Hessian is a bordered diagonal, so a Newton step is linear
in the number of terms. Documents are pooled into buckets of similar length.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from jaxtn.katz.arrays import softplus
from jaxtn.katz.interpolation import map_interpolated
from jaxtn.katz.trials import Trials, add_trials, fit_rates

_MAX_BUCKETS = 256  # The resolution of the log lengths.
_SLOPE_PRECISION = 1.0  # A standard normal prior keeps the slope finite where lengths hardly vary.
_MAX_STEPS = 100  # Newton iterations per level.
_MAX_STEP_SIZE = 4.0  # The largest change of a parameter in one iteration.
_GAIN_RTOL, _STEP_ATOL = 1e-7, 0.05  # A level has converged when its predicted gain and step are below these.


class _Regression(NamedTuple):
    """One level's data. Its trials are `bucket_trials`, plus `shared_trials` for every term."""

    continued: np.ndarray  # By term, including the prior's.
    continued_x: float  # The sum of x over all continuations.
    prior_trials: np.ndarray  # By term. They are at x = 0.
    x: np.ndarray  # By bucket.
    bucket_trials: sparse.csr_array  # Terms x buckets.
    shared_trials: np.ndarray | None  # By bucket.


def fit_slopes(
    counts: sparse.csr_array, log_lengths: np.ndarray, trials: Trials, prior: Trials, cache: dict[int, tuple]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits at `log_lengths` = 0, shaped like `trials`, and each level's slope.

    A level's prior applies at the mean length of its trials, because repeats come mostly from long documents.
    Without a prior, a rate of 0 or 1 is the same at every length. A level below the tail is the same
    regression at every order, so fits of the same counts and smoothing share its result through `cache`.
    """
    x, membership = _assign_buckets(log_lengths)

    def count_continuations(level: int, is_tail: bool = False) -> sparse.csr_array:
        """Return the continuations at `level`, as terms x buckets."""
        values = np.maximum(counts.data - level, 0) if is_tail else counts.data > level
        entries = sparse.csr_array((values.astype(float), counts.indices, counts.indptr), counts.shape)
        return (membership @ entries).T.tocsr()

    posterior = add_trials(trials, prior)
    logits, slopes = logit(fit_rates(posterior)), np.zeros(trials.order + 1)
    reached = None
    for level in range(trials.order + 1):
        is_tail = level == trials.order
        if level in cache and not is_tail:
            logits[:, level], slopes[level] = cache[level]
            reached = None
            continue
        if level > 1:  # Smaller counts have no trials at this level or the later ones.
            counts = _drop_small_counts(counts, level)
        if reached is None:
            reached = count_continuations(level - 1) if level else sparse.csr_array((counts.shape[1], len(x)))
        continued, free_mask = count_continuations(level, is_tail), np.isfinite(logits[:, level])
        bucket_trials = reached + continued if is_tail else reached
        shared_trials = None if level else membership.sum(1)
        weights = free_mask @ bucket_trials if shared_trials is None else shared_trials
        if free_mask.any() and weights.any():
            center = np.average(x, weights=weights)
            # A term with no trials at this level keeps its prior's rate, and is excluded from the iterations.
            mask = free_mask & (np.diff(bucket_trials.indptr) > 0) if level else free_mask
            regression = _Regression(
                continued=posterior.continued[mask, level],
                continued_x=float((continued @ (x - center))[mask].sum()),
                prior_trials=(prior.continued[:, level] + prior.stopped[:, level])[mask],
                x=x - center,
                bucket_trials=bucket_trials[mask],
                shared_trials=shared_trials,
            )
            logits[mask, level], slopes[level] = _solve_regression(regression, logits[mask, level])
            logits[:, level] -= slopes[level] * center
        if not is_tail:
            cache[level], reached = (logits[:, level], slopes[level]), continued
    return logits, slopes


def _drop_small_counts(counts: sparse.csr_array, min_count: int) -> sparse.csr_array:
    entries = np.flatnonzero(counts.data >= min_count)
    indptr = np.searchsorted(entries, counts.indptr).astype(counts.indptr.dtype)
    return sparse.csr_array((counts.data[entries], counts.indices[entries], indptr), counts.shape)


def _assign_buckets(log_lengths: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the buckets' mean log lengths, and the buckets x documents membership matrix."""
    distinct, buckets = np.unique(log_lengths, return_inverse=True)
    if len(distinct) > _MAX_BUCKETS:
        grid_indices = np.rint((distinct - distinct[0]) / np.ptp(distinct) * (_MAX_BUCKETS - 1))
        buckets = np.unique(grid_indices, return_inverse=True)[1][buckets]
    coordinates = buckets.astype(np.int32), np.arange(len(buckets), dtype=np.int32)
    membership = sparse.csr_array((np.ones(len(buckets)), coordinates))
    return membership @ log_lengths / membership.sum(1), membership


def _differentiate_softplus(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return softplus and its first two derivatives."""
    value = softplus(z)
    rate = np.exp(z - value)
    return value, rate, rate * (1 - rate)


def _compute_moments(data: _Regression, intercepts: np.ndarray, slope: float) -> np.ndarray:
    """Sum over each term's trials: softplus, P, P x, P', P' x and P' x^2. The shape is (terms, 6)."""
    trials, powers = data.bucket_trials, np.vander(data.x, 3, increasing=True)

    def sum_over_buckets(parts: list) -> np.ndarray:
        return np.hstack([part @ powers[:, : degree + 1] for degree, part in enumerate(parts)])

    def sum_shared_trials(points: np.ndarray) -> np.ndarray:
        parts = _differentiate_softplus(points[:, None] + slope * data.x)
        return sum_over_buckets([part * data.shared_trials for part in parts])

    logits = np.repeat(intercepts, np.diff(trials.indptr)) + (slope * data.x)[trials.indices]
    parts = [(part * trials.data, trials.indices, trials.indptr) for part in _differentiate_softplus(logits)]
    total = sum_over_buckets([sparse.csr_array(part, trials.shape) for part in parts])
    if data.shared_trials is not None:
        total += map_interpolated(sum_shared_trials, intercepts)
    total[:, [0, 1, 3]] += data.prior_trials[:, None] * np.column_stack(_differentiate_softplus(intercepts))
    return total


def _compute_newton_step(data: _Regression, point: np.ndarray) -> tuple[float, np.ndarray, float]:
    """Return the log posterior at `point` = (intercepts..., slope), the Newton step and its gain."""
    intercepts, slope = point[:-1], point[-1]
    cost, rate, rate_x, hessian, hessian_x, hessian_xx = _compute_moments(data, intercepts, slope).T
    value = data.continued @ intercepts + slope * (data.continued_x - _SLOPE_PRECISION * slope / 2)
    gradient = np.append(data.continued - rate, data.continued_x - rate_x.sum() - _SLOPE_PRECISION * slope)
    hessian = hessian + 1e-12  # Avoids division by zero at saturated logits.
    coupling = hessian_x / hessian
    schur_complement = np.sum(hessian_xx - coupling * hessian_x) + _SLOPE_PRECISION
    slope_step = (gradient[-1] - coupling @ gradient[:-1]) / schur_complement
    step = np.append(gradient[:-1] / hessian - coupling * slope_step, slope_step)
    return value - cost.sum(), step / max(1, np.abs(step).max() / _MAX_STEP_SIZE), gradient @ step / 2


def _solve_regression(data: _Regression, intercepts: np.ndarray) -> tuple[np.ndarray, float]:
    point = np.append(intercepts, 0.0)
    value, step, gain = _compute_newton_step(data, point)
    for _ in range(_MAX_STEPS):
        if gain < _GAIN_RTOL * (1 + abs(value)) and np.abs(step).max() < _STEP_ATOL:
            point += step
            break
        candidate = _compute_newton_step(data, point + step)
        if candidate[0] > value:
            point += step
            value, step, gain = candidate
        else:
            step, gain = step / 2, gain / 2
    return point[:-1], point[-1]
