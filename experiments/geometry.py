"""The small geometric facts with which Rennie motivates the trace norm and natural parameters."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def compute_pair_trace_norm(angle: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """Return the trace norm of two unit rows at `angle` radians: sqrt(2 + 2 |sin angle|)."""
    return jnp.sqrt(2 + 2 * jnp.abs(jnp.sin(angle)))


def compute_pair_chord(angle: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """Return Rennie's linear approximation: exact for parallel and orthogonal rows, else too low."""
    return 2**0.5 + (2 - 2**0.5) * jnp.abs(jnp.sin(angle))


def blend_natural_parameters(
    weights: Float[ArrayLike, "... points"], distributions: Float[ArrayLike, "points words"]
) -> Float[Array, "... words"]:
    """Mix positive distributions in natural parameters: softmax(sum_k weights_k log distributions_k)."""
    return jax.nn.softmax(jnp.matmul(weights, jnp.log(distributions)), axis=-1)
