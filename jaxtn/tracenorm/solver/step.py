"""One step: evaluate the trial point with one pass, accept it if the objective fell, and propose the next.

The line search is spread over steps, so that the elements of a vmapped batch never wait for each other.
"""

import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.linalg.spectral import norm, sum_weighted_rows
from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.problem import Factors, Point, Problem
from jaxtn.tracenorm.solver.curvature import build_preconditioner, clip_direction
from jaxtn.tracenorm.solver.objective import (
    Masks,
    add_penalty_gradient,
    apply_masks,
    compute_penalty_terms,
    dot_points,
    evaluate_loss,
    get_active_masks,
)
from jaxtn.tracenorm.solver.quasi_newton import (
    adapt_step_size,
    add_scaled,
    compute_direction,
    is_improvement,
    push_secant_pair,
    select_tree,
)
from jaxtn.tracenorm.solver.schedule import StepResult, record_step
from jaxtn.tracenorm.solver.state import MAX_PROXIMAL_STEP_SIZE, State, StoppingCriteria

_PRUNING_ALLOWANCE = 0.1  # The fraction of tol that a threshold may lose by dropping small singular values.
_ROUNDING_ERROR = 30  # Of a change in the objective, in units of the dtype's epsilon.
_BFLOAT16_ERROR = 3e-4  # Of a row's loss, relative to it.
# Of the oversampling columns after a threshold. With more, they would all converge to one direction.
_POWER_ITERATIONS = 6
_CURVATURE_INTERVAL = 4  # Steps between measurements. It doubles without sparse products.


def take_step(tiles: Tiles, problem: Problem, criteria: StoppingCriteria, state: State) -> State:
    """Take a step. The next trial follows L-BFGS in the active columns, and power iteration in the others."""
    trial, is_proximal, progress = state.trial, state.is_proximal, state.progress
    masks = get_active_masks(trial, state.trial_ranks)
    losses, gradient = evaluate_loss(tiles, problem, trial, masks)

    penalties = compute_penalty_terms(problem, trial, masks)
    old_penalties = compute_penalty_terms(problem, state.point, get_active_masks(trial, progress.ranks))
    increase = jnp.sum(losses - state.losses) + jnp.sum(penalties - old_penalties)
    allowance = _ROUNDING_ERROR * jnp.finfo(losses.dtype).eps * (norm(losses) + penalties.sum())
    allowance += _BFLOAT16_ERROR * norm(losses) if tiles.use_bfloat16 else 0
    allowance += is_proximal * _PRUNING_ALLOWANCE * criteria.tol * problem.loss_scale
    displacement = apply_masks(add_scaled(trial, -1, state.point), masks)
    old_total_gradient = add_penalty_gradient(problem, state.point, state.gradient, masks)
    total_gradient = add_penalty_gradient(problem, trial, gradient, masks)
    is_descent = is_proximal | (
        dot_points(displacement, add_scaled(total_gradient, 1, old_total_gradient)) <= 0
    )
    objective = (losses.sum() + penalties.sum()) / problem.loss_scale
    accepted = jnp.isfinite(objective + norm(gradient.center)) & is_improvement(
        increase, allowance, is_descent
    )

    gradient_change = add_scaled(total_gradient, -1, old_total_gradient)
    is_secant = accepted & ~is_proximal & jnp.isfinite(increase)
    pairs = push_secant_pair(state.secant_pairs, displacement, gradient_change, is_secant, dot_points)
    point, ranks, gradient, losses, objective = select_tree(
        accepted,
        (trial, state.trial_ranks, gradient, losses, objective),
        (state.point, progress.ranks, state.gradient, state.losses, progress.objective),
    )
    masks = get_active_masks(point, ranks)
    total_gradient = add_penalty_gradient(problem, point, gradient, masks)
    precondition = build_preconditioner(problem, state.curvature, point, gradient, masks)
    direction, scale = compute_direction(
        total_gradient, pairs, precondition, state.preconditioner_scale, dot_points
    )
    step_size = jnp.where(is_proximal, 1, adapt_step_size(state.step_size, accepted, 1))
    trial = add_scaled(point, -step_size, clip_direction(problem, point, masks, direction))

    predicted_decrease = dot_points(total_gradient, direction) / (2 * problem.loss_scale)
    result = StepResult(is_proximal, accepted, ranks, objective, predicted_decrease)
    curvature_interval = _CURVATURE_INTERVAL * (1 if tiles.has_sparse_products else 2)
    proximal_step_size = adapt_step_size(state.proximal_step_size, accepted, MAX_PROXIMAL_STEP_SIZE)
    should_iterate = ~progress.has_thresholded | (
        progress.steps - progress.last_threshold < _POWER_ITERATIONS
    )
    return state._replace(
        progress=record_step(progress, criteria, result, curvature_interval),
        history=state.history._replace(
            objective=state.history.objective.at[progress.steps].set(
                objective * problem.per_token, unique_indices=True
            ),
            rank=state.history.rank.at[progress.steps].set(ranks[0].astype(tiles.dtype), unique_indices=True),
        ),
        point=point,
        gradient=gradient,
        losses=losses,
        trial=_iterate_oversampling_columns(problem, trial, gradient, masks, should_iterate),
        trial_ranks=ranks,
        is_proximal=jnp.bool_(False),
        secant_pairs=pairs,
        preconditioner_scale=scale,
        step_size=step_size,
        proximal_step_size=jnp.where(is_proximal, proximal_step_size, state.proximal_step_size),
    )


def _iterate_oversampling_columns(
    problem: Problem, point: Point, gradient: Point, masks: Masks, should_iterate: Array
) -> Point:
    """Replace each oversampling column by its image under the loss's gradient, normalized."""

    def iterate_side(side: Array, image: Array, weights: Array, mask: Array) -> Array:
        norms = jnp.sqrt(sum_weighted_rows(1 / weights[:, 0], image**2))
        return jnp.where((mask > 0) | (norms == 0) | ~should_iterate, side, -image / (weights * norms))

    blocks = (
        Factors(
            iterate_side(factors.left, image.left, block.weights, mask),
            iterate_side(factors.right, image.right, problem.term_weights, mask),
        )
        for block, factors, image, mask in zip(
            problem.blocks, point.blocks, gradient.blocks, masks, strict=True
        )
    )
    return point._replace(blocks=tuple(blocks))
