"""The Poisson likelihood, and the multinomial, which is the Poisson given each row's length."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxtn.likelihoods.base import ABSENT_LOGIT, Likelihood, TileInputs, TileLoss
from jaxtn.linalg.spectral import replace_zeros
from jaxtn.linalg.tiles import Tile
from jaxtn.storage import storable


@storable("Poisson")
class Poisson(Likelihood):
    """Independent counts with mean exp(logit). The loss of a cell is exp(z) - y z.

    Example:
        >>> import jaxtn
        >>> round(float(jaxtn.likelihoods.Poisson().log_probability(2.0, 0.0)), 3)
        -1.693
    """

    def log_probability(self, counts: Array, logits: Array, *_: Array) -> Array:
        return -self.loss(counts, logits) - gammaln(counts + 1)

    def loss(self, counts: Array, logits: Array, *_: Array) -> Array:
        return jnp.exp(logits) - counts * logits

    def zero_loss(self, logits: Array, *_: Array) -> tuple[Array, tuple[Any, ...]]:
        means = jnp.exp(logits)
        return means, (means,)

    def curvature(self, counts: Array) -> Array:
        return counts

    def expected(self, counts: Array, logits: Array) -> Array:
        return jnp.exp(logits)

    def divergence(self, counts: Array, logits: Array, expected: Array, t: Array, *_: Array) -> Array:
        mean = (1 - t) * counts + t * expected
        return mean * (jnp.log(mean + jnp.finfo(mean.dtype).tiny) - logits - 1) + jnp.exp(logits)


@storable("Multinomial")
class Multinomial(Poisson):
    """A distribution over the terms for each row: softmax of its logits. It excludes missing cells.

    The loss of a row is n logsumexp(z) - y.z.

    Example:
        >>> import jax.numpy as jnp, jaxtn
        >>> jaxtn.likelihoods.Multinomial().log_probability(jnp.array([2.0, 0]), jnp.zeros(2)).sum().round(2)
        Array(-1.39, dtype=float32)
    """

    is_normalized: ClassVar[bool] = True

    def log_probability(self, counts: Array, logits: Array, *_: Array) -> Array:
        """Return each cell's part of its row's log-probability, without the multinomial coefficient."""
        return counts * jnp.where(counts > 0, jax.nn.log_softmax(logits), 0)

    def loss(self, counts: Array, logits: Array, *_: Array) -> Array:
        return -self.log_probability(counts, logits)

    def evaluate_tile(self, tile: Tile, inputs: TileInputs) -> TileLoss:
        # Logits are near log-probabilities, so exp needs no shift. A step that overflows is rejected.
        entry_weights = jnp.exp(inputs.entry_logits)
        observed_weights = jnp.where(tile.counts >= 0, entry_weights, 0)
        weights = tile.build_matrix(jnp.exp(inputs.logits), observed_weights, entry_weights)
        normalizers = jnp.where(tile.lengths == 0, 1, weights.sum_rows(inputs.right))
        linear_terms = tile.sum_entries(tile.observed_counts * inputs.entry_logits)
        # The slopes stay unnormalized, which saves a pass over the tile.
        token_weights = tile.broadcast_to_entries(normalizers / replace_zeros(tile.lengths), 0)
        slopes = weights.add_to_entries(-tile.observed_counts * token_weights)
        return TileLoss(
            tile.lengths * jnp.log(normalizers) - linear_terms, slopes, tile.lengths / normalizers
        )

    @staticmethod
    def compute_log_means(counts: Array, logits: Array) -> Array:
        """Shift each row's logits so that their exponentials sum to its length. -1 marks missing."""
        lengths = jnp.maximum(counts, 0).sum(axis=1, keepdims=True)
        log_shares = jax.nn.log_softmax(jnp.where(counts < 0, ABSENT_LOGIT, logits))
        return log_shares + jnp.where(lengths > 0, jnp.log(lengths), ABSENT_LOGIT)
