"""`Likelihood`: the interface, and everything that follows from a cell's log-probability."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtn.linalg.tiles import Tile, TileMatrix
from jaxtn.pytrees import ParameterTree

ABSENT_LOGIT = -1e4
"""A logit whose probability is exactly zero."""


class TileInputs(NamedTuple):
    """The arguments of a tile's loss."""

    logits: Float[Array, "rows columns"]
    entry_logits: Float[Array, " entries"]
    parameters: Float[Array, "columns n"]
    right: Float[Array, "columns width"]  # The operand by which the slopes will be multiplied.


class TileLoss(NamedTuple):
    """A tile's loss. Its gradient with respect to the logits is `scales[:, None] * slopes`."""

    losses: Float[Array, " rows"]
    slopes: TileMatrix
    scales: Float[Array, " rows"]
    # For each parameter, the slopes of zero counts (None if they are all zero) and the entries' corrections.
    parameter_slopes: tuple[tuple[Array | None, Array], ...] = ()


class Likelihood(ParameterTree):
    """A distribution for each cell of the table, given its logit.

    The logit of a cell is `X[i, j] + center[j] + log(length[i] / mean length)`. A subclass needs only
    `log_probability`, written in `jax.numpy`. It becomes a frozen dataclass and a pytree, so its fields may
    be traced. If it sets `n_parameters`, each term gets that many parameters of its own, which are fitted
    too, and shrunk towards their mean over the terms. To be certified, it also needs `expected` and
    `divergence`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxtn.likelihoods import Likelihood
        >>> class Geometric(Likelihood):
        ...     def log_probability(self, counts, logits):
        ...         return counts * logits - (counts + 1) * jnp.logaddexp(0, logits)
        >>> round(float(jnp.exp(Geometric().log_probability(1.0, 0.0))), 2)
        0.25
    """

    is_normalized: ClassVar[bool] = False
    """Whether each row is conditioned on its length, so that a shift of its logits has no effect."""
    ceiling: ClassVar[float] = math.inf
    """The maximum of `expected`."""

    @property
    def n_parameters(self) -> int:
        return 0

    @property
    def precision(self) -> Any:
        """1 / the prior variance of a term's parameter about the mean."""
        return 1.0

    @property
    def has_certificate(self) -> bool:
        return type(self).divergence is not Likelihood.divergence

    def log_probability(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        """Return the log-probability of each count. All the arguments broadcast."""
        raise NotImplementedError(f"{type(self).__name__} must define log_probability(counts, logits)")

    def loss(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        """Return minus the log-probability, less any part that depends only on the count."""
        return -self.log_probability(counts, logits, *parameters)

    def zero_loss(self, logits: Array, *parameters: Array) -> tuple[Array, tuple[Any, ...]]:
        """Return the loss of a zero count, and its slope in each argument; None for one that it ignores."""
        return compute_slopes(self.loss, jnp.zeros((), logits.dtype), logits, *parameters)

    def curvature(self, counts: Array) -> Array:
        """Return the approximate second derivative of the loss in a well fitted cell."""
        return jnp.log1p(counts) / math.log(2)

    def initial(self, rates: Array) -> tuple[Array, ...]:
        """Return the initial center and parameters, given each term's mean `curvature` in a row."""
        return jnp.log(rates), *[jnp.zeros_like(rates)] * self.n_parameters

    def expected(self, counts: Array, logits: Array) -> Array:
        """Return the part of the loss's slope that the certificate may adjust, from 0 to `ceiling`."""
        raise NotImplementedError

    def observed(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        """Return `expected` minus the loss's slope."""
        return counts

    def divergence(
        self, counts: Array, logits: Array, expected: Array, t: Array, *parameters: Array
    ) -> Array:
        """Return f(z) + f*(g) - g z, where f* is the loss's conjugate, at g = t (expected - observed)."""
        raise NotImplementedError

    def evaluate_tile(self, tile: Tile, inputs: TileInputs) -> TileLoss:
        """Evaluate every cell as a zero count, then correct the stored entries."""
        parameters = tuple(inputs.parameters.T)
        entry_arguments = inputs.entry_logits, *(tile.broadcast_to_entries(p, 1) for p in parameters)
        dense_losses, dense_slopes = self.zero_loss(inputs.logits, *parameters)
        zero_losses, zero_slopes = self.zero_loss(*entry_arguments)
        entry_losses, entry_slopes = jax.tree.map(
            lambda values: jnp.where(tile.counts >= 0, values, 0),
            compute_slopes(self.loss, tile.observed_counts, *entry_arguments),
        )
        losses = tile.build_matrix(dense_losses, entry_losses, zero_losses)
        slopes = tile.build_matrix(dense_slopes[0], entry_slopes[0], zero_slopes[0])
        parameter_slopes = tuple(
            (None, entry)
            if dense is None
            else (dense * tile.zero_weights, tile.compute_corrections(entry, zero))
            for dense, entry, zero in zip(dense_slopes[1:], entry_slopes[1:], zero_slopes[1:], strict=True)
        )
        row_losses = losses.sum_rows(inputs.right if dense_losses is dense_slopes[0] else None)
        return TileLoss(row_losses, slopes, jnp.ones_like(row_losses), parameter_slopes)


def compute_slopes(
    loss: Callable[..., Array], counts: Array, *arguments: Array
) -> tuple[Array, tuple[Array, ...]]:
    """Return `loss(counts, *arguments)` and its elementwise derivative with respect to each argument."""
    values, pullback = jax.vjp(lambda *rest: loss(counts, *rest), *jnp.broadcast_arrays(*arguments))
    return values, pullback(jnp.ones_like(values))
