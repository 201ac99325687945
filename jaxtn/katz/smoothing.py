"""Empirical-Bayes smoothing: a Beta prior per level, shared by terms of similar document frequency."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, expit, gammaln

from jaxtn.katz.arrays import Array, is_traced
from jaxtn.katz.trials import Trials, count_documents

MIN_GROUP_SIZE = 30  # The minimum number of terms that share a prior.
_CONCENTRATION_BOUNDS = (0.1, 1000.0)  # The range of a + b.
_INITIAL_CONCENTRATION = 10.0  # Also the result if each term has one trial, which leaves a + b unidentified.
_MAX_STEPS = 100  # Newton iterations.
_MIN_STEP_SIZE, _MAX_STEP_SIZE = 1e-2, 2.0  # A smaller step has converged, and a larger one is clipped.


def group_by_frequency(df: np.ndarray) -> np.ndarray:
    """Label the terms by floor(log2 df), merged from the top down until each has `MIN_GROUP_SIZE`."""
    octaves = np.log2(np.maximum(df, 1)).astype(np.intp)
    sizes = np.bincount(octaves)
    labels, label, group_size = np.empty(len(sizes), np.intp), 0, 0
    for octave in reversed(range(len(sizes))):
        labels[octave] = label
        group_size += int(sizes[octave])
        if group_size >= MIN_GROUP_SIZE and sizes[:octave].sum() >= MIN_GROUP_SIZE:
            label, group_size = label + 1, 0
    return labels[octaves]


def check_smoothing(smoothing: Any) -> bool | Array:
    """Return True for a fitted prior, False for none, or else the prior's strength, which may be traced."""
    if is_traced(smoothing):
        if smoothing.ndim or smoothing.dtype == bool:
            raise ValueError("a traced smoothing must be a numeric scalar; True and False must be static")
        return smoothing
    value = np.asarray(smoothing)
    if value.ndim or value.dtype.kind not in "biuf" or not 0 <= value < np.inf:
        raise ValueError(f"smoothing must be True, False or a finite number >= 0, not {smoothing!r}")
    return bool(value) if value.dtype == bool or value == 0 else float(value)


def fit_prior(trials: Trials, smoothing: bool | Array = True) -> Trials:
    """Return each term's prior as pseudo-outcomes, shaped like `trials`: (terms, order + 1).

    Levels from 1 up condition on df, so they are grouped by it. Level 0 has a single group. `smoothing` is
    from `check_smoothing`: a number keeps the fitted prior's mean and replaces a + b.
    """
    if smoothing is False:
        return Trials(*np.zeros((2, *trials.continued.shape)))
    groups = np.zeros(trials.continued.shape, np.intp)
    if trials.order:
        term_groups = group_by_frequency(count_documents(trials)[:, 1])
        groups[:, 1:] = 1 + term_groups[:, None] * trials.order + np.arange(trials.order)
    a, b = fit_beta(Trials(trials.continued.ravel(), trials.stopped.ravel()), groups.ravel())
    a, b = a[groups], b[groups]
    return Trials(a, b) if smoothing is True else Trials(smoothing * (a / (a + b)), smoothing * (b / (a + b)))


class _ValueCounts(NamedTuple):
    """The distinct non-zero values in each group, and how often each occurs."""

    group: np.ndarray
    value: np.ndarray
    weight: np.ndarray

    def select_groups(self, group_mask: np.ndarray) -> _ValueCounts:
        mask = group_mask[self.group]
        return self if mask.all() else _ValueCounts(*(field[mask] for field in self))

    def sum_log_rising_factorials(self, x: np.ndarray) -> np.ndarray:
        """Sum logGamma(x + value) - logGamma(x) by group, with its first two derivatives in `x`."""
        points, size = np.concatenate([x, x[self.group] + self.value]), len(x)
        parts = gammaln(points), digamma(points), _approximate_trigamma(points)
        differences = [self.weight * (part[size:] - part[self.group]) for part in parts]
        return np.stack([np.bincount(self.group, values, size) for values in differences])


def _count_values(values: np.ndarray, groups: np.ndarray, group_count: int) -> _ValueCounts:
    keys, weight = np.unique(values.astype(np.int64) * group_count + groups, return_counts=True)
    values, groups = np.divmod(keys, group_count)
    return _ValueCounts(groups, values.astype(float), weight * (values > 0))


def _approximate_trigamma(x: np.ndarray) -> np.ndarray:
    """Return trigamma to 1e-5, which suffices for a Newton step, many times faster than SciPy does."""
    inverse = 1 / (x + 3)
    series = inverse * (1 + inverse * (1 / 2 + inverse * (1 / 6 - inverse**2 / 30)))
    return 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 2) ** 2 + series


def fit_beta(trials: Trials, groups: np.ndarray) -> Trials:
    """Fit Beta(a, b) to each group of one-dimensional `trials`. `groups` has each entry's group index.

    Maximizes the beta-binomial likelihood plus log(p (1 - p)) / 2, over p = a / (a + b) and a bounded a + b,
    by damped Newton steps on all groups at once. A group without trials gets a = b = 1/2.
    """
    group_count = int(groups.max()) + 1
    totals = trials.continued + trials.stopped
    nonzero = np.flatnonzero(totals)  # Most terms of a large vocabulary never reach the higher levels.
    continued, stopped, totals, groups = (array[nonzero] for array in (*trials, totals, groups))
    samples = [_count_values(values, groups, group_count) for values in (continued, stopped, totals)]
    sizes = np.bincount(groups, minlength=group_count)
    p = (np.bincount(groups, continued / totals, group_count) + 0.5) / (sizes + 1)
    point = np.stack([np.log(p / (1 - p)), np.full(group_count, np.log(_INITIAL_CONCENTRATION))])
    value, step = _compute_newton_step(point, samples)
    for _ in range(_MAX_STEPS):
        active_mask = np.abs(step).max(0) > _MIN_STEP_SIZE
        if not active_mask.any():
            break
        samples = [sample.select_groups(active_mask) for sample in samples]
        next_value, next_step = _compute_newton_step(point + step, samples)
        accept_mask = active_mask & (next_value > value)
        point = point + step * accept_mask
        value = np.where(accept_mask, next_value, value)
        step = np.where(accept_mask, next_step, step / np.where(active_mask, 4, 1))  # Backtrack if rejected.
    point += step  # Convergence is quadratic, so the last small step needs no test.
    return Trials(*(np.where(sizes > 0, np.exp(point[1]) * expit(sign * point[0]), 0.5) for sign in (1, -1)))


def _compute_newton_step(point: np.ndarray, samples: list[_ValueCounts]) -> tuple[np.ndarray, np.ndarray]:
    """Return the objective at `point` = (logit p, t = log(a + b)), and an ascent step within the bounds."""
    p, q, total = expit(point[0]), expit(-point[0]), np.exp(point[1])
    a, b, da_dp = p * total, q * total, p * q * total
    sums = map(_ValueCounts.sum_log_rising_factorials, samples, (a, b, total), strict=True)
    (f_a, g_a, h_a), (f_b, g_b, h_b), (f_t, g_t, h_t) = sums
    data_gradient = da_dp * (g_a - g_b)
    gradient_p, gradient_t = data_gradient + (q - p) / 2, a * g_a + b * g_b - total * g_t
    # The absolute values and the small offsets keep the modified Hessian definite.
    hessian_p = np.abs(da_dp**2 * (h_a + h_b) + (q - p) * data_gradient - p * q) + 1e-12
    cross = data_gradient + da_dp * (a * h_a - b * h_b)
    hessian_t = gradient_t + a**2 * h_a + b**2 * h_b - total**2 * h_t
    step_t = (gradient_t + cross * gradient_p / hessian_p) / (np.abs(hessian_t + cross**2 / hessian_p) + 1e-2)
    step_t = np.clip(step_t, -_MAX_STEP_SIZE, _MAX_STEP_SIZE)
    step_t = np.clip(point[1] + step_t, *np.log(_CONCENTRATION_BOUNDS)) - point[1]
    step = np.stack([(gradient_p + cross * step_t) / hessian_p, step_t])
    return f_a + f_b - f_t + np.log(p * q) / 2, step / np.maximum(1, np.abs(step[0]) / _MAX_STEP_SIZE)
