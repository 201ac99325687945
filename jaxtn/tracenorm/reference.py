"""Dense accelerated proximal gradient: the solver for a user's penalty, and the reference for tests."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ScalarLike

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import serialize_vmap
from jaxtn.linalg.spectral import matmul, norm, replace_zeros, shrink_norm
from jaxtn.linalg.tiles import wrap_dense_counts
from jaxtn.penalties import Matrix, Penalty, TraceNorm
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.dense import (
    MULTINOMIAL,
    build_dense_problem,
    compute_smooth_part,
    duality_gap,
    get_cell_scales,
)
from jaxtn.tracenorm.problem import Factors, Point, Problem
from jaxtn.tracenorm.solution import Solution, WarmStart, build_basis
from jaxtn.tracenorm.solver.quasi_newton import add_scaled
from jaxtn.tracenorm.solver.start import build_warm_start, compute_null_point
from jaxtn.tracenorm.solver.state import Status, create_history

Prox = Callable[[Array, Any], Array]
"""`prox(matrix, threshold)` minimizes |result - matrix|^2 / 2 + threshold * penalty(result)."""

_STEP_SIZE_GROWTH, _MIN_STEP_SIZE = 1.1, 1e-20  # Backtracking halves the step size, down to this.
_GAP_INTERVAL = 25  # Steps between two certificates.


class ReferenceState(NamedTuple):
    """The state of FISTA."""

    x: Matrix
    centre: Array
    parameters: Array  # The likelihood's, terms x n.
    extrapolated: tuple[Matrix, Array, Array]  # The same three, where the next step starts.
    momentum: Array
    step_size: Array
    smooth_part: Array  # The objective without its penalties on X and the center.
    residual: Array  # The squared norm of the gradient mapping, which is zero at the optimum.
    steps: Array


def create_dense_state(point: Point) -> ReferenceState:
    """Return the state at a point with one block."""
    variables = matmul(point.blocks[0].left, point.blocks[0].right.T), point.center, point.parameters
    one = jnp.ones((), point.center.dtype)
    return ReferenceState(*variables, variables, one, one, one * jnp.inf, one * jnp.inf, jnp.int32(0))


def take_dense_step(counts: Matrix, problem: Problem, prox: Prox, state: ReferenceState) -> ReferenceState:
    """Take one FISTA step on A X B and the center, with backtracking and gradient-based restarts."""
    evaluate = jax.value_and_grad(lambda at: compute_smooth_part(counts, problem, at[0] + at[1], at[2]))
    gradient, scales = evaluate(state.extrapolated)[1], get_cell_scales(problem)
    # The center's metric is the columns' curvatures, or their maximum where its prox needs a scalar.
    curvatures = replace_zeros(problem.margins.term_curvatures)
    curvatures = jnp.where(problem.mu != 0, curvatures.max(), curvatures)
    metric = scales**2, curvatures, problem.margins.parameter_curvatures + problem.likelihood.precision

    def dot_in_metric(a: Any, b: Any, weights: Any = metric) -> Any:
        return sum(jnp.sum(w * u * v) for w, u, v in zip(weights, a, b, strict=True))

    def halve_step(carry: Any) -> Any:
        step_size = carry[0] / 2
        x, center, parameters = (
            value - step_size * slope / weights
            for value, slope, weights in zip(state.extrapolated, gradient, metric, strict=True)
        )
        x = prox(x * scales, step_size * problem.blocks[0].lam).astype(x.dtype) / scales
        trial = x, shrink_norm(center, step_size * problem.mu / curvatures.max()), parameters
        displacement, (smooth_part, trial_gradient) = (
            add_scaled(trial, -1, state.extrapolated),
            evaluate(trial),
        )
        # The curvature along the step, from the slopes at its ends: the losses would cancel in float32.
        curvature = dot_in_metric(displacement, add_scaled(trial_gradient, -1, gradient), (1, 1, 1))
        accepted = jnp.isfinite(curvature) & (
            curvature <= dot_in_metric(displacement, displacement) / step_size
        )
        return step_size, trial, smooth_part, accepted | ~(step_size >= _MIN_STEP_SIZE)

    initial = 2 * _STEP_SIZE_GROWTH * state.step_size, state.extrapolated, state.smooth_part, False
    step_size, trial, smooth_part, _ = jax.lax.while_loop(lambda carry: ~carry[-1], halve_step, initial)
    change, mapping = add_scaled(trial, -1, tuple(state[:3])), add_scaled(state.extrapolated, -1, trial)
    momentum = jnp.where(dot_in_metric(mapping, change) > 0, 1, state.momentum)
    next_momentum = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
    extrapolated = add_scaled(trial, (momentum - 1) / next_momentum, change)
    residual = dot_in_metric(mapping, mapping) / step_size**2
    return ReferenceState(
        *trial, extrapolated, next_momentum, step_size, smooth_part, residual, state.steps + 1
    )


@partial(jax.jit, static_argnames="prox")
def solve(
    counts: Matrix,
    penalty: Penalty,
    tol: ScalarLike = 1e-2,
    max_steps: ScalarLike = 10_000,
    likelihood: Likelihood = MULTINOMIAL,
    prox: Prox | None = None,
) -> tuple[ReferenceState, Array]:
    """Step until the gap, checked every 25 steps, is at most `tol` nats per token. Return that gap too.

    Without a certificate the gap is inf, and it stops when the gradient mapping per token is below `tol`.

    Args:
        counts: dense, of any numeric type. Empty rows and columns are excluded.
        penalty: a `dense.Penalty`, or any from `jaxtn.penalties`.
        tol: the gap to reach.
        max_steps: the maximum number of steps.
        likelihood: from `jaxtn.likelihoods`, or your own.
        prox: a proximal map in place of the penalty's.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxtn.tracenorm import dense, reference
        >>> state, gap = reference.solve(jnp.array([[4, 2, 0], [0, 1, 5]]), dense.Penalty(1.0), tol=1e-3)
        >>> bool(gap <= 1e-3)
        True
    """
    problem = build_dense_problem(wrap_dense_counts(counts), penalty, likelihood)
    certify = prox is None and type(penalty).prox is TraceNorm.prox and likelihood.has_certificate
    take_step = partial(take_dense_step, counts, problem, prox or penalty.prox)

    def run_interval(carry: tuple[ReferenceState, Array]) -> tuple[ReferenceState, Array]:
        state = jax.lax.fori_loop(0, _GAP_INTERVAL, lambda _, state: take_step(state), carry[0])
        if not certify:
            return state, jnp.sqrt(state.residual / problem.loss_scale)
        gap = duality_gap(counts, state.x, state.centre, penalty, likelihood, state.parameters)
        return state, gap / problem.token_count

    state = create_dense_state(compute_null_point(problem))
    state, gap = jax.lax.while_loop(
        lambda carry: (carry[1] > tol) & (carry[0].steps < max_steps), run_interval, (state, state.residual)
    )
    return state, gap if certify else jnp.full_like(gap, jnp.inf)


def solve_dense(
    history_length: int,
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    tol: Array,
    max_steps: Array,
    init: WarmStart | None,
) -> Solution:
    """Implement `jaxtn.solve` for a user's penalty, which sees the matrix in the caller's order."""
    counts = data.unsort_axis(data.unsort_axis(data.tiles.to_dense(), 0).T, 1).T
    offsets = None if data.tiles.offsets is None else data.unsort_axis(data.tiles.offsets, 0)
    tiles = replace(wrap_dense_counts(counts), offsets=offsets, has_missing=data.tiles.has_missing)
    problem = build_dense_problem(tiles, penalty, likelihood, data.row_weights)
    point, scales = compute_null_point(problem), get_cell_scales(problem)
    if init is not None:
        left, right = init.point.blocks[0]
        left = jnp.pad(
            left * (jnp.arange(left.shape[1]) < init.ranks[0]), [(0, len(counts) - len(left)), (0, 0)]
        )
        point = build_warm_start(problem, init.point._replace(blocks=(Factors(left, right),)), init.widths)

    def take_recorded_step(carry: tuple[ReferenceState, Array]) -> tuple[ReferenceState, Array]:
        state = take_dense_step(counts, problem, penalty.prox, carry[0])
        objective = (
            state.smooth_part
            + problem.blocks[0].lam * penalty.value(state.x * scales)
            + problem.mu * norm(state.centre)
        )
        return state, carry[1].at[jnp.minimum(carry[0].steps, history_length - 1)].set(
            objective / problem.token_count
        )

    def is_converged(state: ReferenceState) -> Array:
        return state.residual <= tol**2 * problem.loss_scale

    history = create_history(history_length, tiles.dtype)
    state, objectives = jax.lax.while_loop(
        lambda carry: ~is_converged(carry[0]) & ~jnp.isnan(carry[0].residual) & (carry[0].steps < max_steps),
        take_recorded_step,
        (create_dense_state(point), history.objective),
    )
    objective = objectives[jnp.minimum(state.steps, history_length) - 1]
    status = jnp.where(is_converged(state), Status.UNCERTIFIED, Status.STEP_LIMIT)
    row_count, term_count = counts.shape
    identity = jnp.eye(min(counts.shape), dtype=tiles.dtype)
    factors = Factors(state.x, identity) if row_count >= term_count else Factors(identity, state.x.T)
    point = Point((factors,), jnp.where(problem.term_mask > 0, state.centre, -jnp.inf), state.parameters)
    return Solution(
        objective=objective,
        gap=jnp.full_like(objective, jnp.inf),
        status=jnp.where(jnp.isfinite(objective), status, Status.FAILED).astype(jnp.int32),
        steps=state.steps,
        ranks=(serialize_vmap(jnp.linalg.matrix_rank)(state.x * scales).astype(jnp.int32),),
        history=history._replace(objective=objectives),
        embedding=factors.left,
        offsets=problem.offsets,
        basis=build_basis(problem, point, factors.right, identity[0] * 0),
        point=point,
        can_fold_in=False,
    )
