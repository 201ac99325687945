"""Likelihoods that are chains of trials: presence alone, and Katz's G<m>, which also models the repeats."""

from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.likelihoods.base import Likelihood
from jaxtn.storage import storable

MAX_ORDER = 8
_MAX_INITIAL_RATE = 0.95  # Keeps the initial logit of a term that occurs in every row finite.
_INITIAL_REPEAT_LOGITS = -1.2, -0.5  # Typical of text: for the first repeat, and for the later ones.


def _compute_trial_loss(trials: Any, successes: Array, logits: Array) -> Array:
    return trials * jax.nn.softplus(logits) - successes * logits


def _compute_trial_divergence(trials: Any, successes: Array, logits: Array, rates: Array, t: Array) -> Array:
    """Return the trials times the divergence of a mixture of `rates` and outcomes from the model."""
    tiny = jnp.finfo(rates.dtype).tiny
    rate = (1 - t) * successes / jnp.maximum(trials, tiny) + t * rates
    complement = jnp.maximum(1 - rate, 0)
    entropy = -rate * jnp.log(rate + tiny) - complement * jnp.log1p(-jnp.where(complement > 0, rate, 0))
    return trials * (_compute_trial_loss(1, rate, logits) - entropy)


@storable("Bernoulli")
class Bernoulli(Likelihood):
    """Whether a term occurs at all, with probability sigmoid(logit).

    Example:
        >>> import jaxtn
        >>> round(float(jaxtn.likelihoods.Bernoulli().log_probability(7.0, 0.0)), 3)
        -0.693
    """

    ceiling: ClassVar[float] = 1.0

    def log_probability(self, counts: Array, logits: Array, *_: Array) -> Array:
        return -_compute_trial_loss(1, jnp.sign(counts), logits)

    def zero_loss(self, logits: Array, *parameters: Array) -> tuple[Array, tuple[Any, ...]]:
        odds = jnp.exp(logits)  # One exponential serves both. A step that overflows is rejected.
        return jnp.log1p(odds), (odds / (1 + odds), *[None] * len(parameters))

    def curvature(self, counts: Array) -> Array:
        return jnp.sign(counts)

    def initial(self, rates: Array) -> tuple[Array, ...]:
        return (jnp.log(rates) - jnp.log1p(-jnp.minimum(rates, _MAX_INITIAL_RATE)),)

    def expected(self, counts: Array, logits: Array) -> Array:
        return jax.nn.sigmoid(logits)

    def observed(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        return jnp.sign(counts)

    def divergence(
        self, counts: Array, logits: Array, expected: Array, t: Array, *parameters: Array
    ) -> Array:
        return _compute_trial_divergence(1, jnp.sign(counts), logits, expected, t)


@storable("Katz")
class Katz(Bernoulli):
    """Katz's G<m>: a term occurs with probability sigmoid(z), and again with sigmoid(coupling z + b).

    Each term has its own b for the first repeat, the second, and so on; from the `order`th on they are equal.
    Minus the log-probability of a count is Powers' term entropy.

    Args:
        order: the m of G<m>, from 1 to 8.
        coupling: the share of a cell's logit that enters its repeats.
        shrinkage: 1 / the prior variance of a term's b about the mean over the terms.

    Example:
        >>> import jaxtn
        >>> katz = jaxtn.likelihoods.Katz(order=1)
        >>> round(float(katz.log_probability(2.0, 0.0, 0.0)), 3)  # Occurs, repeats and stops: 1 / 8.
        -2.079
    """

    order: int = field(default=2, metadata={"static": True})
    coupling: Any = 0.3
    shrinkage: Any = 3.0

    def __post_init__(self) -> None:
        if self.order not in range(1, MAX_ORDER + 1):
            raise ValueError(f"order must be an integer from 1 to {MAX_ORDER}, got {self.order!r}")
        object.__setattr__(self, "order", int(self.order))

    @property
    def n_parameters(self) -> int:
        return self.order

    @property
    def precision(self) -> Any:
        return self.shrinkage

    def _list_repeat_trials(
        self, counts: Array, logits: Array, parameters: tuple[Array, ...]
    ) -> list[tuple[Array, Array, Array]]:
        """Return the trials, successes and logit of each repeat."""
        repeats = []
        for k, intercept in enumerate(parameters, 1):
            is_reached = jnp.sign(jnp.maximum(counts - (k - 1), 0))
            successes = jnp.maximum(jnp.ceil(counts) - k, 0)
            trials, successes = (
                (is_reached + successes, successes) if k == self.order else (is_reached, jnp.sign(successes))
            )
            repeats.append((trials, successes, self.coupling * logits + intercept))
        return repeats

    def log_probability(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        repeats = sum(
            _compute_trial_loss(*repeat) for repeat in self._list_repeat_trials(counts, logits, parameters)
        )
        return super().log_probability(counts, logits) - repeats

    def curvature(self, counts: Array) -> Array:
        return jnp.sign(counts) + self.coupling**2 * jnp.log1p(counts)

    def initial(self, rates: Array) -> tuple[Array, ...]:
        (center,) = super().initial(rates)
        typical_logit = jnp.sum(rates * center) / rates.sum() + 1
        repeat_logits = (_INITIAL_REPEAT_LOGITS[min(k, 1)] for k in range(self.order))
        return center, *(jnp.full_like(center, z) - self.coupling * typical_logit for z in repeat_logits)

    def observed(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        repeats = self._list_repeat_trials(counts, logits, parameters)
        excess = sum(trials * jax.nn.sigmoid(logit) - successes for trials, successes, logit in repeats)
        return jnp.sign(counts) - self.coupling * excess

    def divergence(
        self, counts: Array, logits: Array, expected: Array, t: Array, *parameters: Array
    ) -> Array:
        repeats = self._list_repeat_trials(counts, logits, parameters)
        repeat_terms = sum(
            _compute_trial_divergence(*repeat, jax.nn.sigmoid(repeat[2]), t) for repeat in repeats
        )
        return super().divergence(counts, logits, expected, t) + repeat_terms
