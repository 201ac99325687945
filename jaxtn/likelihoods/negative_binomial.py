"""The negative binomial likelihood, with a dispersion for each term."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import betaln
from jaxtyping import Array

from jaxtn.likelihoods.base import Likelihood
from jaxtn.storage import storable


@storable("jaxtn.NegativeBinomial")  # The plain name belongs to the class that users have written themselves.
class NegativeBinomial(Likelihood):
    """Independent counts with mean exp(logit) and variance mean + mean^2 / size, as in GLM-PCA.

    Each term's parameter is the logarithm of its size. The loss is not convex in it, so there is no
    certificate.

    Args:
        shrinkage: 1 / the prior variance of a term's log size about the mean over the terms.

    Example:
        >>> import jaxtn
        >>> round(float(jaxtn.likelihoods.NegativeBinomial().log_probability(1.0, 0.0, 0.0)), 3)  # 1 / 4.
        -1.386
    """

    shrinkage: Any = 1.0
    n_parameters = 1

    @property
    def precision(self) -> Any:
        return self.shrinkage

    def log_probability(self, counts: Array, logits: Array, *parameters: Array) -> Array:
        (log_size,) = parameters
        size, log_odds = jnp.exp(log_size), logits - log_size
        # Differences of gammaln would cancel in float32 at a large size or count.
        positive_counts = jnp.where(counts > 0, counts, 1)
        log_coefficients = jnp.where(counts > 0, -jnp.log(positive_counts) - betaln(positive_counts, size), 0)
        return log_coefficients - size * jnp.logaddexp(0, log_odds) - counts * jnp.logaddexp(0, -log_odds)

    def zero_loss(self, logits: Array, *parameters: Array) -> tuple[Array, tuple[Any, ...]]:
        size = jnp.exp(parameters[0])
        odds = jnp.exp(logits) / size
        losses, slopes = size * jnp.log1p(odds), size * odds / (1 + odds)
        return losses, (slopes, losses - slopes)
