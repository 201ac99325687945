"""Priors on the matrix of logits."""

from typing import Any

from jaxtyping import Array, Float

from jaxtn.linalg.spectral import soft_threshold, trace_norm
from jaxtn.pytrees import ParameterTree
from jaxtn.storage import storable

NO_CENTRE = 1e18
"""A `mu` that fixes the center at zero, which gives the model without one."""

Matrix = Float[Array, "docs terms"]


class Penalty(ParameterTree):
    """The penalty lam value(A X B) + mu ||center||_2. A subclass defines `value` and `prox`.

    It becomes a frozen dataclass and a pytree, and any field may be traced. `jaxtn.solve` fits a subclass by
    dense accelerated proximal gradient.

    Args:
        lam: the penalty's weight.
        doc_power: A^2 is each row's weight times (length / mean length) to this power.
        term_power: B^2 is (frequency / mean frequency) to this power.
        mu: the penalty on the center.
        level_penalty: each level's lam (or strength) over the documents': one number, or one for each level.
        strength: in place of `lam`, a multiple of the trace norm's noise level.

    Example:
        >>> import jax.numpy as jnp, jaxtn
        >>> class Ridge(jaxtn.penalties.Penalty):
        ...     def value(self, matrix):
        ...         return jnp.sum(matrix**2) / 2
        ...     def prox(self, matrix, threshold):
        ...         return matrix / (1 + threshold)
        >>> data = jaxtn.prepare([[4, 2, 0], [0, 1, 5]])
        >>> bool(jaxtn.solve(data, jaxtn.likelihoods.Poisson(), Ridge(1.5)).converged)
        True
    """

    lam: Any = None
    doc_power: Any = 0.5
    term_power: Any = 1.0
    mu: Any = 0.0
    level_penalty: Any = 1.0
    strength: Any = None

    @property
    def is_factored(self) -> bool:
        """Whether the solver on factors implements this penalty. It never calls `value` or `prox`."""
        return False

    def value(self, matrix: Matrix) -> Float[Array, ""]:
        """Return the penalty of the weighted matrix A X B, without lam."""
        raise NotImplementedError(f"{type(self).__name__} must define value(matrix)")

    def prox(self, matrix: Matrix, threshold: Any) -> Matrix:
        """Return the Z that minimizes ||Z - matrix||_F^2 / 2 + threshold value(Z)."""
        raise NotImplementedError(f"{type(self).__name__} must define prox(matrix, threshold)")


@storable("TraceNorm")
class TraceNorm(Penalty):
    """The sum of the singular values of A X B, and one more such sum for each level.

    It takes the arguments of `Penalty`: pass `lam` or `strength`. A strength near 0.5 suits text.

    Example:
        >>> from jaxtn.penalties import TraceNorm
        >>> TraceNorm(5.0).term_power, TraceNorm(strength=0.5).lam
        (1.0, None)
    """

    @property
    def is_factored(self) -> bool:
        return _inherits_methods(self, TraceNorm)

    def value(self, matrix: Matrix) -> Float[Array, ""]:
        return trace_norm(matrix)

    def prox(self, matrix: Matrix, threshold: Any) -> Matrix:
        return soft_threshold(matrix, threshold)


@storable("LogDet")
class LogDet(Penalty):
    """Fazel's log-det penalty: the sum of s0 log(1 + sigma / s0) over the singular values sigma of A X B.

    It shrinks strong components less than the trace norm does, so it fits them at a far lower rank. A fit
    starts from the trace norm's solution. The penalty is not convex, so the gap is inf.

    Args:
        strength: as in `Penalty`, like its other arguments. The default is just above the noise level.
            `lam`, if given, replaces it.
        scale: s0, as a multiple of the singular value that sampling noise would give an unpenalized fit.

    Example:
        >>> import jaxtn
        >>> data = jaxtn.prepare([[9, 8, 0, 1], [8, 9, 1, 0], [0, 1, 9, 8], [1, 0, 8, 9]])
        >>> solution = jaxtn.solve(data, jaxtn.likelihoods.Multinomial(), jaxtn.penalties.LogDet())
        >>> int(solution.rank), float(solution.gap)
        (1, inf)
    """

    strength: Any = 1.1
    scale: Any = 0.5

    @property
    def is_factored(self) -> bool:
        return _inherits_methods(self, LogDet)


def _inherits_methods(penalty: Penalty, base: type[Penalty]) -> bool:
    return (type(penalty).value, type(penalty).prox) == (base.value, base.prox)
