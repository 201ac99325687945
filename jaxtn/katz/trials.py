"""The sufficient statistics of G<m>, and its closed-form fits.

A count is a run of trials: after j occurrences the term either continues or stops. Levels 0 to m - 1
have at most one trial per document, and level m repeats until the term stops.
The last axis is the level.
"""

from typing import NamedTuple

from jaxtn.katz.arrays import Array, dispatch_kernel, divide_or_fill, get_namespace, xlogy
from jaxtn.storage import storable


@storable("Trials")
class Trials(NamedTuple):
    """Outcomes at each level, shaped (..., order + 1). They are additive, and also represent a Beta prior.

    Args:
        continued: how often another occurrence followed.
        stopped: how often none did.

    Example:
        >>> import numpy as np
        >>> from jaxtn.katz.trials import Trials
        >>> Trials(np.array([20, 10]), np.array([80, 20])).order
        1
    """

    continued: Array
    stopped: Array

    @property
    def order(self) -> int:
        """The level m of the geometric tail."""
        return int(self.continued.shape[-1]) - 1


@dispatch_kernel
def count_trials(count: Array, /, *, order: int) -> Trials:
    """Return the outcomes of each count, on a new last axis.

    Args:
        count: integers.
        order: m, the level of the geometric tail.

    Example:
        >>> from jaxtn.katz.trials import count_trials
        >>> [part.round(3).tolist() for part in count_trials(5, order=2)]
        [[1.0, 1.0, 3.0], [0.0, 0.0, 1.0]]
    """
    xp = get_namespace(count)
    levels = xp.arange(order + 1)
    excess, is_tail = count[..., None] - levels, levels == order
    continued = xp.where(is_tail, xp.maximum(excess, 0), excess > 0)
    return Trials(continued, xp.where(is_tail, excess >= 0, excess == 0) * 1.0)


@dispatch_kernel
def histogram_trials(histogram: Array, /, *, order: int) -> Trials:
    """Return the outcomes of a sample in which `histogram[..., k]` documents have the count k.

    Args:
        histogram: documents by count, from 0, on the last axis.
        order: m, the level of the geometric tail.

    Example:
        >>> from jaxtn.katz.trials import histogram_trials
        >>> [part.round(3).tolist() for part in histogram_trials([80, 10, 6, 4], order=1)]
        [[20.0, 14.0], [80.0, 20.0]]
    """
    xp = get_namespace(histogram)
    by_count = count_trials(xp.arange(histogram.shape[-1]), order=order)
    return Trials(*(xp.sum(histogram[..., None] * outcomes, axis=-2) for outcomes in by_count))


@dispatch_kernel
def count_documents(trials: Trials, /) -> Array:
    """Return D_j, the number of documents with a count of at least j, for j = 0..m. D_1 is df.

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, count_documents
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> count_documents(trials).round(3).tolist()
        [100.0, 20.0, 10.0]
    """
    xp = get_namespace(trials)
    return trials.stopped + trials.continued * (xp.arange(trials.order + 1) < trials.order)


@dispatch_kernel
def count_excess(trials: Trials, /) -> Array:
    """Return R_j, the occurrences after each document's first j, for j = 0..m. R_0 is cf.

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, count_excess
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> count_excess(trials).round(3).tolist()
        [45.0, 25.0, 15.0]
    """
    xp = get_namespace(trials)
    return xp.cumsum(trials.continued[..., ::-1], axis=-1)[..., ::-1]


@dispatch_kernel
def lower_order(trials: Trials, /, *, order: int) -> Trials:
    """Pool the levels from `order` up, which gives the same sample's outcomes under G<order>.

    Args:
        trials: outcomes, with the levels on the last axis.
        order: m, the level of the geometric tail.

    Example:
        >>> from jaxtn.katz.trials import Trials, lower_order
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> [part.round(3).tolist() for part in lower_order(trials, order=1)]
        [[20.0, 25.0], [80.0, 20.0]]
    """
    xp = get_namespace(trials)
    parts = [xp.concatenate([part[..., :order], part[..., order:].sum(-1)[..., None]], -1) for part in trials]
    return Trials(*parts)


@dispatch_kernel
def burstiness(trials: Trials, /) -> Array:
    """Return B_j = E[k | k >= j] = j + R_j / D_j for j = 0..m; NaN where no document reaches j.

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, burstiness
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> burstiness(trials).round(3).tolist()
        [0.45, 2.25, 3.5]
    """
    xp = get_namespace(trials)
    return xp.arange(trials.order + 1) + divide_or_fill(count_excess(trials), count_documents(trials), xp.nan)


@dispatch_kernel
def pooled_repeat_rates(trials: Trials, /) -> Array:
    """Return Q_j = R_j / (R_j + D_j), the repeat rate over all levels from j up, for j = 0..m.

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, pooled_repeat_rates
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> pooled_repeat_rates(trials).round(3).tolist()
        [0.31, 0.556, 0.6]
    """
    repeats = count_excess(trials)
    return divide_or_fill(repeats, repeats + count_documents(trials), 0.0)


@dispatch_kernel
def fit_rates(trials: Trials, /) -> Array:
    """Return the maximum-likelihood rates: D_(j+1) / D_j below the order and Q_m at it.

    A level that no document reaches gets 0. For smoothed rates, add a prior to the trials first.

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, fit_rates
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> fit_rates(trials).round(3).tolist()
        [0.2, 0.5, 0.6]
    """
    return divide_or_fill(trials.continued, trials.continued + trials.stopped, 0.0)


@dispatch_kernel
def add_trials(first: Trials, second: Trials, /) -> Trials:
    """Pool two samples, or update a Beta prior with a sample.

    Args:
        first: outcomes.
        second: outcomes with the same order.

    Example:
        >>> from jaxtn.katz.trials import Trials, add_trials
        >>> [part.round(3).tolist() for part in add_trials(Trials([2], [8]), Trials([0.5], [0.5]))]
        [[2.5], [8.5]]
    """
    return Trials(first.continued + second.continued, first.stopped + second.stopped)


@dispatch_kernel
def powers_rates(trials: Trials, /) -> Array:
    """Return Powers' fit of G0, P_0 = df / N, from trials of order 1 or more.

    It matches df where maximum likelihood matches the mean, and makes TE(k) = k IDF - log(1 - P_0).

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, powers_rates
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> powers_rates(trials).round(3).tolist()
        [0.2]
    """
    if trials.order < 1:
        raise ValueError(f"powers_rates needs trials of order >= 1, not order {trials.order}")
    return fit_rates(trials)[..., :1]


@dispatch_kernel
def compute_log_likelihood(rates: Array, trials: Trials, /) -> Array:
    """Return sum_j continued_j log P_j + stopped_j log(1 - P_j), with 0 log 0 = 0.

    Args:
        rates: P_0..P_m on the last axis.
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.trials import Trials, compute_log_likelihood
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> compute_log_likelihood([0.2, 0.5, 0.6], trials).round(3).tolist()
        -80.728
    """
    xp = get_namespace(rates)
    stopping = trials.stopped * xp.log1p(-xp.where(trials.stopped == 0, 0.0, rates))
    return xp.sum(xlogy(trials.continued, rates) + stopping, axis=-1)
