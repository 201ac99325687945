"""The L-BFGS direction, with a preconditioner that may change at every step.

optax's version fixes the initial matrix to a multiple of the identity, and its line search takes a varying
number of passes, which would make the elements of a vmapped batch wait for each other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

_BACKTRACKING_FACTOR = 0.3  # Multiplies the step size after a rejected step.
_GROWTH_FACTOR = 2  # Multiplies it after an accepted one.

InnerProduct = Callable[[Any, Any], Array]


class SecantPair(NamedTuple):
    """A step, the change of the gradient along it, and 1 / their inner product (0 to ignore the pair)."""

    step: Any
    gradient_change: Any
    weight: Any


def add_scaled(tree: Any, factor: Any, other: Any) -> Any:
    """Return tree + factor * other."""
    return jax.tree.map(lambda a, b: a + factor * b, tree, other)


def select_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    """Apply `jnp.where` to each pair of leaves."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def is_improvement(increase: Array, rounding_error: Array, is_descent: Array) -> Array:
    """Return whether to accept a step. Within the rounding error, the slopes at its two ends decide."""
    return (increase < -rounding_error) | ((increase <= rounding_error) & is_descent)


def adapt_step_size(step_size: Array, accepted: Array, max_step_size: float) -> Array:
    """Return the next step size. This is a backtracking line search, spread over successive steps."""
    return jnp.where(
        accepted, jnp.minimum(_GROWTH_FACTOR * step_size, max_step_size), _BACKTRACKING_FACTOR * step_size
    )


def push_secant_pair(
    pairs: tuple[SecantPair, ...], step: Any, gradient_change: Any, is_valid: Array, inner: InnerProduct
) -> tuple[SecantPair, ...]:
    """Put a new pair first, in the others' dtype. Where `is_valid` is false, all the pairs are discarded."""
    step, gradient_change = jax.tree.map(
        lambda new, old: jnp.where(is_valid, new, 0).astype(old.dtype), (step, gradient_change), pairs[0][:2]
    )
    curvature = inner(_cast_tree(step, pairs[0].weight.dtype), gradient_change)
    weight = jnp.where(curvature > jnp.finfo(curvature.dtype).tiny ** 0.5, 1 / curvature, 0)
    older_pairs = (pair._replace(weight=pair.weight * is_valid) for pair in pairs[:-1])
    return SecantPair(step, gradient_change, weight), *older_pairs


def compute_direction(
    gradient: Any,
    pairs: tuple[SecantPair, ...],
    precondition: Callable[[Any], Any],
    scale: Array,
    inner: InnerProduct,
) -> tuple[Any, Array]:
    """Return H^-1 gradient, to be subtracted, and the scale of the preconditioner within H^-1.

    The newest pair sets the scale; without one, `scale` is kept.
    """
    pairs = tuple(_cast_tree(pair, scale.dtype) for pair in pairs)
    curvature = pairs[0].weight * inner(pairs[0].gradient_change, precondition(pairs[0].gradient_change))
    scale = jnp.where(curvature > 0, 1 / curvature, scale)
    coefficients = []
    for pair in pairs:
        coefficients.append(pair.weight * inner(pair.step, gradient))
        gradient = add_scaled(gradient, -coefficients[-1], pair.gradient_change)
    direction = jax.tree.map(lambda array: scale * array, precondition(gradient))
    for pair, coefficient in zip(pairs[::-1], coefficients[::-1], strict=True):
        correction = coefficient - pair.weight * inner(pair.gradient_change, direction)
        direction = add_scaled(direction, correction, pair.step)
    return direction, scale


def _cast_tree(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(dtype), tree)
