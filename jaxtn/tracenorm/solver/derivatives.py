"""The derivatives of a finished fit: those of its point, and that of its objective."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.problem import Factors, Point, Problem
from jaxtn.tracenorm.solver.curvature import build_preconditioner
from jaxtn.tracenorm.solver.implicit import differentiate_implicitly
from jaxtn.tracenorm.solver.objective import (
    Masks,
    add_penalty_gradient,
    apply_masks,
    compute_penalty_terms,
    dot_points,
    evaluate_loss,
    get_active_masks,
)
from jaxtn.tracenorm.solver.quasi_newton import add_scaled
from jaxtn.tracenorm.solver.state import State, StoppingCriteria

_MAX_TOL = 1e-5  # A fit that is differentiated converges as if `tol` were at most this.
_MAX_RESIDUAL = 0.002  # Of the linear solve, relative to its right-hand side.
_DAMPING = 0.001  # Of the Hessian, relative to the ridge, as a rotation of the factors has no curvature.
# The linear solve's steps, and the factor by which its residual may then exceed the target.
_LIMITS = 60, 6
_RANK_LIMITED_LIMITS = 40, 1  # Here slow convergence shows that two components are about to swap.


def tighten_criteria(criteria: StoppingCriteria) -> StoppingCriteria:
    """Return the criteria of a differentiated fit. The implicit derivative holds only at an optimum."""
    tol = jnp.minimum(criteria.tol, _MAX_TOL)
    return criteria._replace(tol=tol, gap_factor=criteria.tol / tol, is_strict=jnp.bool_(True))


def attach_derivatives(tiles: Tiles, problem: Problem, state: State) -> State:
    """Return a final state whose point and objective are differentiable with respect to `problem`.

    The point's derivative is NaN unless both the fit and the linear solve have converged.
    """
    masks, fixed_problem = get_active_masks(state.point, state.progress.ranks), jax.lax.stop_gradient(problem)
    active = apply_masks(state.point, masks)

    def compute_gradient(point: Point) -> Point:
        gradient = add_penalty_gradient(problem, point, evaluate_loss(tiles, problem, point, masks)[1], masks)
        displacements = add_scaled(point, -1, active).blocks
        ridges = tuple(
            Factors(block.lam * block.weights * left, block.lam * fixed_problem.term_weights * right)
            for block, (left, right) in zip(fixed_problem.blocks, displacements, strict=True)
        )
        return apply_masks(gradient._replace(blocks=add_scaled(gradient.blocks, _DAMPING, ridges)), masks)

    precondition = build_preconditioner(fixed_problem, state.curvature, state.point, state.gradient, masks)
    is_converged = state.progress.expected_decrease <= _MAX_TOL
    max_residual = jnp.where(is_converged, _MAX_RESIDUAL, jnp.nan)
    limits = jnp.where(state.progress.is_rank_limited, jnp.array(_RANK_LIMITED_LIMITS), jnp.array(_LIMITS))
    point = differentiate_implicitly(
        compute_gradient, active, precondition, dot_points, max_residual, *limits
    )
    objective = _attach_envelope(state.progress.objective, tiles, problem, state.point, masks)
    point = add_scaled(point, 1, add_scaled(state.point, -1, active))
    return state._replace(point=point, progress=state.progress._replace(objective=objective))


@jax.custom_jvp
def _attach_envelope(objective: Array, tiles: Tiles, problem: Problem, point: Point, masks: Masks) -> Array:
    """Return `objective`. By the envelope theorem, its derivative is the partial one at a fixed point."""
    return objective


@_attach_envelope.defjvp
def _differentiate_envelope(primals: Any, tangents: Any) -> tuple[Array, Array]:
    objective, tiles, problem, point, masks = primals

    def compute_objective(problem: Problem) -> Array:
        loss = evaluate_loss(tiles, problem, point, masks)[0].sum()
        return (loss + compute_penalty_terms(problem, point, masks).sum()) / problem.loss_scale

    return objective, jax.jvp(compute_objective, (problem,), (tangents[2],))[1]
