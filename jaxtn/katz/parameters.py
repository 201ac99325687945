"""Alternative parameterizations of G' and G'', and the classic statistics of a term, all in nats.

`df` is the number of documents with the term, `cf` its total count, and `documents` the number in the corpus.
"""

from typing import NamedTuple

from jaxtn.katz.arrays import Array, dispatch_kernel, divide_or_fill, get_namespace, xlogy
from jaxtn.katz.trials import Trials, count_documents


class KMixture(NamedTuple):
    """Church and Gale's G': p(k) = (1 - alpha) [k = 0] + alpha beta^k / (1 + beta)^(k + 1).

    alpha exceeds 1 when P_0 > P_1, which is valid, and is infinite for a term that never repeats.

    Args:
        alpha: P_0 / P_1.
        beta: the mean number of repeats where the term occurs.

    Example:
        >>> from jaxtn.katz.parameters import KMixture, from_k_mixture
        >>> from_k_mixture(KMixture(alpha=0.4, beta=1.0)).round(3).tolist()
        [0.2, 0.5]
    """

    alpha: Array
    beta: Array


class KatzParameters(NamedTuple):
    """Katz's G'': alpha = Pr(k >= 1), gamma = Pr(k >= 2 | k >= 1), burstiness = E[k | k >= 2].

    Args:
        alpha: P_0.
        gamma: P_1.
        burstiness: 1 + 1 / (1 - P_2).

    Example:
        >>> from jaxtn.katz.parameters import KatzParameters, from_katz_parameters
        >>> from_katz_parameters(KatzParameters(alpha=0.1, gamma=0.4, burstiness=3.0)).round(3).tolist()
        [0.1, 0.4, 0.5]
    """

    alpha: Array
    gamma: Array
    burstiness: Array


def _unstack_levels(rates: Array, order: int) -> list[Array]:
    if rates.shape[-1] != order + 1:
        raise ValueError(f"rates must have order {order}, not order {rates.shape[-1] - 1}")
    return [rates[..., level] for level in range(order + 1)]


@dispatch_kernel
def to_k_mixture(rates: Array, /) -> KMixture:
    """Convert rates of order 1.

    Args:
        rates: P_0..P_m on the last axis.

    Example:
        >>> from jaxtn.katz.parameters import to_k_mixture
        >>> [part.round(3).tolist() for part in to_k_mixture([0.2, 0.5])]
        [0.4, 1.0]
    """
    first, repeat = _unstack_levels(rates, 1)
    return KMixture(first / get_namespace(rates).where(first == 0, 1.0, repeat), repeat / (1 - repeat))


@dispatch_kernel
def from_k_mixture(mixture: KMixture, /) -> Array:
    """Return rates of order 1. P_0 cannot be recovered, and is NaN, where alpha is infinite.

    Args:
        mixture: a `KMixture`.

    Example:
        >>> from jaxtn.katz.parameters import from_k_mixture, to_k_mixture
        >>> from_k_mixture(to_k_mixture([0.2, 0.5])).round(3).tolist()
        [0.2, 0.5]
    """
    xp = get_namespace(mixture)
    repeat = mixture.beta / (1 + mixture.beta)
    return xp.stack(xp.broadcast_arrays(mixture.alpha * repeat, repeat), axis=-1)


@dispatch_kernel
def to_katz_parameters(rates: Array, /) -> KatzParameters:
    """Convert rates of order 2.

    Args:
        rates: P_0..P_m on the last axis.

    Example:
        >>> from jaxtn.katz.parameters import to_katz_parameters
        >>> [part.round(3).tolist() for part in to_katz_parameters([0.2, 0.5, 0.6])]
        [0.2, 0.5, 3.5]
    """
    first, second, tail = _unstack_levels(rates, 2)
    return KatzParameters(first, second, 1 + 1 / (1 - tail))


@dispatch_kernel
def from_katz_parameters(parameters: KatzParameters, /) -> Array:
    """Return rates of order 2.

    Args:
        parameters: `KatzParameters`.

    Example:
        >>> from jaxtn.katz.parameters import KatzParameters, from_katz_parameters
        >>> from_katz_parameters(KatzParameters(0.2, 0.5, 3.5)).round(3).tolist()
        [0.2, 0.5, 0.6]
    """
    xp = get_namespace(parameters)
    tail = 1 - 1 / (parameters.burstiness - 1)
    return xp.stack(xp.broadcast_arrays(parameters.alpha, parameters.gamma, tail), axis=-1)


@dispatch_kernel
def idf(df: Array, documents: Array, /) -> Array:
    """Return the inverse document frequency, log(N / df).

    Args:
        df: the number of documents with the term.
        documents: the total number of documents.

    Example:
        >>> from jaxtn.katz.parameters import idf
        >>> idf([10, 100], 100).round(3).tolist()
        [2.303, 0.0]
    """
    return get_namespace(df).log(documents / df)


@dispatch_kernel
def itf(mixture: KMixture, count: Array, /) -> Array:
    """Return ITF(k) = -log(beta alpha^k), so that TE(k) = (k + 1) IDF - ITF(k) for k >= 1, beta > 0.

    Args:
        mixture: a `KMixture`.
        count: integers, broadcast against the other argument.

    Example:
        >>> from jaxtn.katz.parameters import KMixture, itf
        >>> itf(KMixture(0.4, 1.0), [1, 2]).round(3).tolist()
        [0.916, 1.833]
    """
    return -get_namespace(count).log(mixture.beta) - xlogy(count, mixture.alpha)


@dispatch_kernel
def residual_idf(df: Array, cf: Array, documents: Array, /) -> Array:
    """Return IDF minus the IDF of a Poisson term with the same total; NaN for an unseen term.

    Args:
        df: the number of documents with the term.
        cf: the term's total count.
        documents: the total number of documents.

    Example:
        >>> from jaxtn.katz.parameters import residual_idf
        >>> residual_idf(10, [10, 50], 100).round(3).tolist()
        [-0.05, 1.37]
    """
    xp = get_namespace(df)
    return idf(df, documents) + xp.log(-xp.expm1(-cf / documents))


@dispatch_kernel
def adaptation(trials: Trials, /) -> Array:
    """Return Pr(k >= 2 | k >= 1) = D_2 / D_1, from trials of order 2 or more; NaN for an unseen term.

    Args:
        trials: outcomes, with the levels on the last axis.

    Example:
        >>> from jaxtn.katz.parameters import adaptation
        >>> from jaxtn.katz.trials import Trials
        >>> trials = Trials([20, 10, 15], [80, 10, 10])
        >>> adaptation(trials).round(3).tolist()
        0.5
    """
    if trials.order < 2:
        raise ValueError(f"adaptation needs trials of order >= 2, not order {trials.order}")
    documents = count_documents(trials)
    return divide_or_fill(documents[..., 2], documents[..., 1], get_namespace(documents).nan)
