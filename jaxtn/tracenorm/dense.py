"""The objective, its dual and lam_max on dense matrices: jitted kernels for small problems.

    F(X, s) = loss(X + s) + lam ||A X B||_* + mu ||s||_2

The loss is the multinomial's unless a `likelihood` is given. Values are in nats, not nats per token. All
kernels work under `jit` and `vmap`, and `log_likelihood` and `objective` under `grad`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, ScalarLike

from jaxtn import penalties
from jaxtn.likelihoods import Likelihood, Multinomial
from jaxtn.likelihoods.base import ABSENT_LOGIT
from jaxtn.linalg.spectral import dot, norm, svd
from jaxtn.linalg.tiles import Tiles, wrap_dense_counts
from jaxtn.penalties import Matrix
from jaxtn.tracenorm.certificate.bound import compute_certificate
from jaxtn.tracenorm.problem import Factors, Point, Problem, build_problem

MULTINOMIAL = Multinomial()
_NEWTON_STEPS, _BISECTION_STEPS = 20, 50  # For the best center at X = 0.


class Penalty(penalties.TraceNorm):
    """A `TraceNorm` whose weights are given explicitly, and are 1 by default, as in Rennie's paper.

    Args:
        lam: the weight of the trace norm.
        mu: the weight of the center's norm.
        doc_scales: the diagonal of A.
        term_scales: the diagonal of B.

    Example:
        >>> from jaxtn.tracenorm.dense import Penalty, lam_max
        >>> import jax.numpy as jnp
        >>> round(float(lam_max(jnp.array([[2.0, 0], [0, 2]]), Penalty(0.0))), 2)
        2.0
    """

    doc_scales: Any = 1.0
    term_scales: Any = 1.0

    def __init__(
        self, lam: ScalarLike, mu: ScalarLike = 0.0, doc_scales: Any = 1.0, term_scales: Any = 1.0
    ) -> None:
        vars(self).update(
            vars(penalties.TraceNorm(lam, 0.0, 0.0, mu)), doc_scales=doc_scales, term_scales=term_scales
        )

    @property
    def is_factored(self) -> bool:
        return False

    @property
    def cell_scales(self) -> Array:
        """The factor that turns each cell of X into that of A X B. A scale of zero counts as 1."""
        scales = jnp.reshape(self.doc_scales, (-1, 1)) * self.term_scales
        return jnp.where(scales > 0, scales, 1)


def build_dense_problem(
    tiles: Tiles, penalty: penalties.Penalty, likelihood: Likelihood, row_weights: Array | None = None
) -> Problem:
    """Return the problem of a table from `wrap_dense_counts`."""
    ones = jnp.ones_like(tiles.lengths)
    problem = build_problem(tiles, ones if row_weights is None else row_weights, likelihood, penalty)
    if not isinstance(penalty, Penalty):
        return problem

    def square_scales(scales: Any, like: Array) -> Array:
        return jnp.where(scales > 0, jnp.square(scales), 1).reshape(-1, 1) * jnp.ones_like(like)

    block = problem.blocks[0]._replace(weights=square_scales(penalty.doc_scales, ones[:, None]))
    return problem._replace(
        blocks=(block,), term_weights=square_scales(penalty.term_scales, problem.term_weights)
    )


def get_cell_scales(problem: Problem) -> Matrix:
    """Return the factor that turns each cell of X into that of A X B."""
    return jnp.sqrt(problem.blocks[0].weights) * jnp.sqrt(problem.term_weights).T


def compute_smooth_part(
    counts: Matrix, problem: Problem, logits: Matrix, parameters: Array
) -> Float[Array, ""]:
    """Return the loss, and the prior on the likelihood's parameters. Negative counts are missing."""
    is_observed = (counts >= 0) & (problem.term_mask > 0)
    logits = jnp.where(
        is_observed, logits + problem.offsets[:, None], ABSENT_LOGIT * problem.likelihood.is_normalized
    )
    losses = problem.likelihood.loss(jnp.maximum(counts, 0).astype(logits.dtype), logits, *parameters.T)
    loss = dot(problem.row_weights, jnp.where(is_observed, losses, 0).sum(axis=1).astype(problem.mu.dtype))
    return loss + problem.compute_term_penalty(Point((), jnp.zeros_like(problem.term_mask), parameters))


@jax.jit
def log_likelihood(counts: Matrix, logits: Matrix) -> Float[Array, " docs"]:
    """Return each row's log probability under softmax(logits), without the multinomial coefficient."""
    return MULTINOMIAL.log_probability(counts, logits).sum(axis=-1)


@jax.jit
def log_multinomial_coefficient(counts: Matrix) -> Float[Array, " docs"]:
    """Return log(n! / prod_j y_j!) for each row, the constant that `log_likelihood` omits."""
    return gammaln(counts.sum(axis=-1) + 1) - gammaln(counts + 1).sum(axis=-1)


@jax.jit
def objective(
    counts: Matrix,
    x: Matrix,
    centre: Array,
    penalty: penalties.Penalty,
    likelihood: Likelihood = MULTINOMIAL,
    parameters: Array | None = None,
) -> Float[Array, ""]:
    """Return F(x, centre). `parameters` is terms x n, for a likelihood that has any."""
    problem = build_dense_problem(wrap_dense_counts(counts), penalty, likelihood)
    prior = problem.blocks[0].lam * penalty.value(x * get_cell_scales(problem)) + penalty.mu * norm(centre)
    return prior + compute_smooth_part(
        counts, problem, x + centre, x.T[:, :0] if parameters is None else parameters
    )


@jax.jit
def duality_gap(
    counts: Matrix,
    x: Matrix,
    centre: Array,
    penalty: penalties.Penalty,
    likelihood: Likelihood = MULTINOMIAL,
    parameters: Array | None = None,
) -> Float[Array, ""]:
    """Return an upper bound on F(x, centre) - min F. At the optimum, only an allowance for rounding remains.

    That allowance is about 3e-5 nats per token in float32. The arguments are those of `objective`.
    """
    tiles, parameters = wrap_dense_counts(counts), x.T[:, :0] if parameters is None else parameters
    problem = build_dense_problem(tiles, penalty, likelihood)
    left, values, right = svd((x * get_cell_scales(problem)).astype(tiles.dtype))
    factors = Factors(
        left * jnp.sqrt(values / problem.blocks[0].weights), right.T * jnp.sqrt(values / problem.term_weights)
    )
    point = Point((factors,), centre.astype(tiles.dtype), parameters)
    bound = compute_certificate(
        tiles, problem, point, (jnp.ones_like(values),), 1e-4, left[:, :0]
    ).lower_bound
    return objective(counts, x, centre, penalty, likelihood, parameters) - bound


def _find_best_center(totals: Float[Array, " terms"], mu: ScalarLike) -> Float[Array, " terms"]:
    """Return argmin_s F(0, s) for the multinomial, given the column totals, which must be positive.

    It solves the problem with the penalty ridge |s|^2 / 2 by Newton's method, and bisects for ridge |s| = mu.
    """
    token_count = totals.sum()
    unpenalized = jnp.log(totals) - jnp.log(totals).mean()

    def solve_ridge(ridge: Array, center: Array) -> Array:
        def take_newton_step(_: int, center: Array) -> Array:
            expected = token_count * jax.nn.softmax(center)
            gradient, diagonal = expected - totals + ridge * center, expected + ridge
            # The Hessian is diag(diagonal) - expected expected' / token_count, and the step sums to zero.
            step = (
                gradient - expected * jnp.sum(gradient / diagonal) / jnp.sum(expected / diagonal)
            ) / diagonal
            return center - step / jnp.maximum(1, jnp.abs(step).max())

        return jax.lax.fori_loop(0, _NEWTON_STEPS, take_newton_step, center)

    def bisect_log_ridge(_: int, carry: Any) -> Any:
        low, high, center = carry
        middle = (low + high) / 2
        center = solve_ridge(jnp.exp(middle), center)
        is_too_high = jnp.exp(middle) * jnp.linalg.norm(center) > mu
        return jnp.where(is_too_high, low, middle), jnp.where(is_too_high, middle, high), center

    initial = jnp.log(token_count) - 40, jnp.log(token_count) + 20, unpenalized
    center = jax.lax.fori_loop(0, _BISECTION_STEPS, bisect_log_ridge, initial)[2]
    is_zero = mu >= jnp.linalg.norm(totals - totals.mean())
    return jnp.where(mu == 0, unpenalized, jnp.where(is_zero, 0, center))


@jax.jit
def lam_max(counts: Matrix, penalty: penalties.TraceNorm) -> Float[Array, ""]:
    """Return the multinomial's smallest lam at which X = 0 is optimal. `penalty.lam` is not used."""
    problem = build_dense_problem(wrap_dense_counts(counts), penalty, MULTINOMIAL)
    center = _find_best_center(problem.term_totals, penalty.mu)
    shares = jnp.where(penalty.mu == 0, problem.unigram, jax.nn.softmax(center))
    return jnp.linalg.norm(
        (counts.sum(axis=1, keepdims=True) * shares - counts) / get_cell_scales(problem), 2
    )
