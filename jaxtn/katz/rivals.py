"""Baseline distributions of a term's count: Poisson, two-Poisson and negative binomial."""

from typing import NamedTuple

from jaxtn.katz.arrays import Array, dispatch_kernel, get_namespace, import_special, xlogy
from jaxtn.katz.distribution import mask_support


class Poisson(NamedTuple):
    """Occurrences are independent, at one rate.

    Args:
        mean: the mean count.

    Example:
        >>> from jaxtn.katz.rivals import Poisson, poisson_log_pmf
        >>> poisson_log_pmf(Poisson(mean=[1.0, 2.0]), 0).round(3).tolist()
        [-1.0, -2.0]
    """

    mean: Array


class TwoPoisson(NamedTuple):
    """A fraction `weight` of the documents has the rate `high`, and the rest have `low`.

    Args:
        weight: the fraction of documents about the term.
        high: their mean count.
        low: the mean count of the other documents.

    Example:
        >>> from jaxtn.katz.rivals import TwoPoisson, two_poisson_log_pmf
        >>> two_poisson_log_pmf(TwoPoisson(weight=0.1, high=4.0, low=0.2), 0).round(3).tolist()
        -0.303
    """

    weight: Array
    high: Array
    low: Array


class NegativeBinomial(NamedTuple):
    """The variance is mean + dispersion mean^2. Dispersion is 1 / r: 0 is the Poisson, and 1 is G0.

    Args:
        mean: the mean count.
        dispersion: a non-negative number.

    Example:
        >>> from jaxtn.katz.rivals import NegativeBinomial, negative_binomial_log_pmf
        >>> negative_binomial_log_pmf(NegativeBinomial(1.0, dispersion=[0, 1]), 0).round(3).tolist()
        [-1.0, -0.693]
    """

    mean: Array
    dispersion: Array


@dispatch_kernel
def poisson_log_pmf(model: Poisson, count: Array, /) -> Array:
    """Return log Pr(K = count).

    Args:
        model: a `Poisson`.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.rivals import Poisson, poisson_log_pmf
        >>> poisson_log_pmf(Poisson(1.0), [0, 5]).round(3).tolist()
        [-1.0, -5.787]
    """
    log_factorial = import_special(get_namespace(count)).gammaln(count + 1)
    return mask_support(count, xlogy(count, model.mean) - model.mean - log_factorial)


@dispatch_kernel
def two_poisson_log_pmf(model: TwoPoisson, count: Array, /) -> Array:
    """Return log Pr(K = count).

    Args:
        model: a `TwoPoisson`.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.rivals import TwoPoisson, two_poisson_log_pmf
        >>> two_poisson_log_pmf(TwoPoisson(0.1, 4.0, 0.2), [0, 5]).round(3).tolist()
        [-0.303, -4.158]
    """
    xp = get_namespace(count)
    return xp.logaddexp(
        xp.log(model.weight) + poisson_log_pmf(Poisson(model.high), count),
        xp.log1p(-model.weight) + poisson_log_pmf(Poisson(model.low), count),
    )


@dispatch_kernel
def negative_binomial_log_pmf(model: NegativeBinomial, count: Array, /) -> Array:
    """Return log Pr(K = count).

    Args:
        model: a `NegativeBinomial`.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.rivals import NegativeBinomial, negative_binomial_log_pmf
        >>> negative_binomial_log_pmf(NegativeBinomial(1.0, 1.0), [0, 5]).round(3).tolist()
        [-0.693, -4.159]
    """
    xp = get_namespace(count)
    is_poisson = model.dispersion == 0
    size = 1 / xp.where(is_poisson, 1.0, model.dispersion)
    log_choose = -xp.log(size + count) - import_special(xp).betaln(size, count + 1)
    result = log_choose + xlogy(count, model.mean / (size + model.mean)) - size * xp.log1p(model.mean / size)
    return xp.where(is_poisson, poisson_log_pmf(Poisson(model.mean), count), mask_support(count, result))
