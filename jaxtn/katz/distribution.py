"""Katz's distribution G<m> of a term's count in a document.

`rates` has shape (..., m + 1): after j occurrences another follows with probability P_min(j, m), and
P_m < 1. Counts broadcast against `rates[..., 0]`. Logarithms are natural.
"""

from importlib import import_module

from jaxtn.katz.arrays import Array, dispatch_kernel, get_namespace, import_special, xlogy
from jaxtn.katz.trials import Trials, compute_log_likelihood, count_trials


def mask_support(count: Array, log_probability: Array) -> Array:
    """Return `log_probability` at non-negative integer counts, and minus infinity elsewhere."""
    xp = get_namespace(count)
    return xp.where((count >= 0) & (count == xp.floor(count)), log_probability, -xp.inf)


@dispatch_kernel
def log_pmf(rates: Array, count: Array, /) -> Array:
    """Return log Pr(K = count).

    Args:
        rates: P_0..P_m on the last axis.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.distribution import log_pmf
        >>> log_pmf([0.2, 0.5, 0.6], [0, 1, 3]).round(3).tolist()
        [-0.223, -2.303, -3.73]
    """
    return mask_support(count, compute_log_likelihood(rates, count_trials(count, order=rates.shape[-1] - 1)))


@dispatch_kernel
def term_entropy(rates: Array, count: Array, /) -> Array:
    """Return Powers' TE(count) = -log Pr(K = count), which is a surprisal, not an entropy.

    Args:
        rates: P_0..P_m on the last axis.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.distribution import term_entropy
        >>> term_entropy([0.2, 0.5, 0.6], [0, 1, 3]).round(3).tolist()
        [0.223, 2.303, 3.73]
    """
    return -log_pmf(rates, count)


@dispatch_kernel
def survival(rates: Array, count: Array, /) -> Array:
    """Return Pr(K >= count). SciPy's `sf` differs: it excludes the count itself.

    Args:
        rates: P_0..P_m on the last axis.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.distribution import survival
        >>> survival([0.2, 0.5, 0.6], [0, 1, 3]).round(3).tolist()
        [1.0, 0.2, 0.06]
    """
    xp = get_namespace(rates)
    continued = count_trials(xp.ceil(count), order=rates.shape[-1] - 1).continued
    return xp.exp(xp.sum(xlogy(continued, rates), axis=-1))


@dispatch_kernel
def compute_expected_trials(rates: Array, /) -> Trials:
    """Return one document's expected outcomes, from which `trials` gives the model's statistics.

    Args:
        rates: P_0..P_m on the last axis.

    Example:
        >>> from jaxtn.katz.distribution import compute_expected_trials
        >>> compute_expected_trials([0.2, 0.5, 0.6]).continued.round(3).tolist()
        [0.2, 0.1, 0.15]
    """
    xp = get_namespace(rates)
    reached = xp.cumprod(xp.concatenate([xp.ones_like(rates[..., :1]), rates[..., :-1]], -1), axis=-1)
    totals = xp.concatenate([reached[..., :-1], reached[..., -1:] / (1 - rates[..., -1:])], -1)
    return Trials(totals * rates, totals * (1 - rates))


@dispatch_kernel
def mean(rates: Array, /) -> Array:
    """Return E[K].

    Args:
        rates: P_0..P_m on the last axis.

    Example:
        >>> from jaxtn.katz.distribution import mean
        >>> mean([0.2, 0.5, 0.6]).round(3).tolist()
        0.45
    """
    return compute_expected_trials(rates).continued.sum(-1)


@dispatch_kernel
def variance(rates: Array, /) -> Array:
    """Return Var[K]. Occurrence number j adds 2j - 1 to K^2; in the tail, j averages m + 1 / (1 - P_m).

    Args:
        rates: P_0..P_m on the last axis.

    Example:
        >>> from jaxtn.katz.distribution import variance
        >>> variance([0.2, 0.5, 0.6]).round(3).tolist()
        1.497
    """
    xp = get_namespace(rates)
    continued, tail = compute_expected_trials(rates).continued, rates[..., -1]
    second_moment = xp.sum((2 * xp.arange(rates.shape[-1]) + 1) * continued, axis=-1)
    return second_moment + 2 * continued[..., -1] * tail / (1 - tail) - continued.sum(-1) ** 2


@dispatch_kernel
def entropy(rates: Array, /) -> Array:
    """Return the Shannon entropy, E[TE(K)].

    Args:
        rates: P_0..P_m on the last axis.

    Example:
        >>> from jaxtn.katz.distribution import entropy
        >>> entropy([0.2, 0.5, 0.6]).round(3).tolist()
        0.807
    """
    return -compute_log_likelihood(rates, compute_expected_trials(rates))


@dispatch_kernel
def predictive_log_pmf(posterior: Trials, count: Array, /) -> Array:
    """Return log Pr(K = count) when each P_j is Beta(continued_j, stopped_j) rather than known.

    Below the order this is `log_pmf` at the posterior means. The tail is a power law, whose mean is
    finite only if `stopped[..., -1]` exceeds 1.

    Args:
        posterior: the Beta parameters: a sample's outcomes plus a prior's.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.distribution import predictive_log_pmf
        >>> from jaxtn.katz.trials import Trials
        >>> predictive_log_pmf(Trials([2, 1], [8, 3]), [0, 1, 9]).round(3).tolist()
        [-0.223, -1.897, -8.102]
    """
    xp = get_namespace(posterior)
    observed, log_beta = count_trials(count, order=posterior.order), import_special(xp).betaln
    updated = log_beta(posterior.continued + observed.continued, posterior.stopped + observed.stopped)
    return mask_support(count, xp.sum(updated - log_beta(*posterior), axis=-1))


@dispatch_kernel
def quantile(rates: Array, upper: Array, /) -> Array:
    """Return the largest count k with Pr(K >= k) >= `upper`, for `upper` in (0, 1], as a float.

    Args:
        rates: P_0..P_m on the last axis.
        upper: tail probabilities.

    Example:
        >>> from jaxtn.katz.distribution import quantile
        >>> quantile([0.2, 0.5, 0.6], [0.5, 0.15, 0.01]).tolist()
        [0.0, 1.0, 6.0]
    """
    xp = get_namespace(rates)
    head = xp.sum(xp.cumprod(rates[..., :-1], axis=-1) >= upper[..., None], axis=-1)
    remaining = xp.log(upper) - xp.log(rates[..., :-1]).sum(-1)
    tail = xp.floor(xp.minimum(remaining, 0) / xp.log(rates[..., -1]))
    return head + xp.where(head == rates.shape[-1] - 1, xp.abs(tail), 0)


def sample(key: Array, rates: Array, shape: tuple[int, ...] = ()) -> Array:
    """Draw integer counts of shape `shape + rates.shape[:-1]` with a JAX key; `shape` is static.

    Args:
        key: from `jax.random.key`.
        rates: P_0..P_m on the last axis.
        shape: the shape of the draws for each set of rates.

    Example:
        >>> import jax
        >>> from jaxtn.katz.distribution import sample
        >>> sample(jax.random.key(0), [[0.2, 0.5, 0.6]] * 4, (100,)).shape
        (100, 4)
    """
    jax = import_module("jax")
    rates = jax.numpy.asarray(rates, dtype=float)
    return quantile(rates, 1 - jax.random.uniform(key, (*shape, *rates.shape[:-1]))).astype(int)
