"""The solver as pure functions of a state. `solve` joins them in one program; the driver compiles each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtn.linalg.devices import supports_bfloat16
from jaxtn.linalg.spectral import generate_signs
from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.certificate.bound import compute_certificate
from jaxtn.tracenorm.certificate.tightening import count_extra_columns
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.problem import Factors, Problem
from jaxtn.tracenorm.solution import WarmStart, reorder_point
from jaxtn.tracenorm.solver.curvature import update_curvature
from jaxtn.tracenorm.solver.objective import compute_penalty_terms, get_active_masks
from jaxtn.tracenorm.solver.proximal import apply_threshold
from jaxtn.tracenorm.solver.quasi_newton import select_tree
from jaxtn.tracenorm.solver.schedule import (
    STAGE_CONCAVITIES,
    get_initial_schedule,
    record_certificate,
    start_next_stage,
)
from jaxtn.tracenorm.solver.start import (
    build_warm_start,
    compute_null_point,
    fill_unused_columns,
    move_center_to_factors,
)
from jaxtn.tracenorm.solver.state import Phase, State, Status, StoppingCriteria, create_history, create_state
from jaxtn.tracenorm.solver.step import take_step

_WEAKER_LAM_RATIO = 0.97  # A warm start below this fraction of its earlier lam expects a higher rank.
_SLACK_COST = 0.03  # Overestimating the operator norm may add this fraction of tol to the gap.


def certify_point(tiles: Tiles, problem: Problem, criteria: StoppingCriteria, state: State) -> State:
    """Bound the optimum from below, and recompute the objective without the steps' rounding."""
    progress, scale, max_gap = state.progress, problem.loss_scale, criteria.gap_factor * criteria.tol
    masks = get_active_masks(state.point, progress.ranks)
    penalty = compute_penalty_terms(problem, state.point, masks).sum()
    loss, lower_bound, extra_columns = compute_certificate(
        tiles,
        problem,
        state.point,
        masks,
        slack=jnp.minimum(_SLACK_COST * max_gap * scale / (penalty + 1e-12), 0.01),
        extra_columns=state.extra_columns,
        is_reused=progress.lower_bound > -jnp.inf,
        required_bound=(progress.objective - max_gap) * scale,
    )
    objective = progress.objective if problem.likelihood.n_parameters else (loss + penalty) / scale
    progress = record_certificate(progress, criteria, objective, lower_bound / scale)
    gap = (objective - progress.lower_bound) * problem.per_token
    history = state.history._replace(
        gap=state.history.gap.at[progress.steps - 1].set(gap, unique_indices=True)
    )
    return state._replace(progress=progress, history=history, extra_columns=extra_columns)


PHASE_FUNCTIONS: dict[Phase, Callable[[Tiles, Problem, StoppingCriteria, State], State]] = {
    Phase.THRESHOLD: apply_threshold,
    Phase.CURVATURE: update_curvature,
    Phase.STEP: take_step,
    Phase.CERTIFICATE: certify_point,
}
MIN_OVERSAMPLING = 4
"""The minimum number of columns past the maximum rank. They show whether the rank constraint is active."""
# Products use bfloat16 only from this many cells x width, this shorter side and this tolerance.
_MIN_BFLOAT16_WORK, _MIN_BFLOAT16_SIDE, _MIN_BFLOAT16_TOL = 2e8, 512, 4e-3


def should_use_bfloat16(tiles: Tiles, width: int, tol: float) -> bool:
    """Return whether products in bfloat16 are faster, and change no result by nearly as much as `tol`."""
    row_count, term_count = tiles.shape
    is_large = row_count * term_count * width >= _MIN_BFLOAT16_WORK and min(tiles.shape) >= _MIN_BFLOAT16_SIDE
    # Subtracting missing cells from a rounded dense part would amplify its rounding error.
    is_accurate = tol >= _MIN_BFLOAT16_TOL and not (tiles.has_missing and tiles.row_plan is not None)
    return bool(is_large and is_accurate and tiles.dtype == jnp.float32 and supports_bfloat16(tiles.mesh))


def initialize_state(
    data: Data,
    problem: Problem,
    criteria: StoppingCriteria,
    init: WarmStart | None,
    is_rank_limited: Any = np.False_,
    is_continuation: Any = False,
    *,
    widths: tuple[int, ...],
    history_length: int,
) -> State:
    """Return the state at `init`, or at X = 0, with spectral directions in its unused columns.

    Args:
        data: the table.
        problem: built from `data`.
        criteria: when to stop.
        init: an earlier solution, whose documents are the first rows of `data`.
        is_rank_limited: whether the rank constraint is known to be active.
        is_continuation: whether to keep the step count and the history of `init`.
        widths: the number of columns of each block.
        history_length: the number of steps to record.
    """
    history, steps = create_history(history_length, data.tiles.dtype), jnp.int32(0)
    point, ranks = compute_null_point(problem), (jnp.int32(0),) * len(widths)
    point = point._replace(center=jnp.full_like(point.center, -jnp.inf))
    may_grow = jnp.bool_(False)
    if init is not None:
        may_grow = _may_rank_grow(problem, init)
        (left, right), *levels = init.point.blocks
        left = jnp.pad(left[: data.shape[0]], [(0, max(data.shape[0] - len(left), 0)), (0, 0)])
        point = reorder_point(init.point._replace(blocks=(Factors(left, right), *levels)), data.sort_axis)
        ranks = tuple(map(jnp.minimum, init.ranks, criteria.max_ranks, strict=True))
        if init.history is not None and len(init.history.objective) == history_length:
            history = select_tree(is_continuation, init.history, history)
            steps = jnp.where(is_continuation, init.steps, 0)
    is_cold = ~jnp.any(jnp.isfinite(point.center) * problem.term_mask > 0)
    is_full = is_rank_limited | (
        criteria.is_approximate & (jnp.stack(ranks) >= jnp.stack(criteria.max_ranks)).all()
    )
    point, ranks = jax.lax.while_loop(  # Unlike `cond`, this costs nothing under `vmap` if it is skipped.
        lambda carry: carry[0],
        lambda carry: (
            False,
            fill_unused_columns(data.tiles, problem, *carry[1], criteria.max_ranks, may_grow),
        ),
        (is_cold | ~is_full, (build_warm_start(problem, point, widths), ranks)),
    )[1]
    point, rank = move_center_to_factors(problem, point, ranks[0], criteria.max_ranks[0], is_cold)
    ranks = rank, *ranks[1:]
    schedule = get_initial_schedule(is_rank_limited, is_cold, steps)
    for name in ("has_thresholded", "is_rank_stable"):  # An approximate fit needs its score, not its rank.
        schedule[name] |= criteria.is_approximate
    size, extra_count = min(data.tiles.shape), count_extra_columns(data.tiles.shape, widths[0])
    extra_columns = generate_signs((size, extra_count), data.tiles.dtype) * size**-0.5
    return create_state(data.tiles, point, ranks, history, extra_columns, **schedule)


def _may_rank_grow(problem: Problem, init: WarmStart) -> Array:
    """Return whether `init` had a stronger penalty, or was limited by its rank or by its width."""
    is_full = jnp.stack(init.ranks) + MIN_OVERSAMPLING == jnp.array(init.widths)
    is_weaker = problem.blocks[0].lam < _WEAKER_LAM_RATIO * init.lam
    return is_full.any() | (init.status == Status.RANK_LIMITED) | is_weaker


def run_phase(
    tiles: Tiles, problem: Problem, criteria: StoppingCriteria, state: State, step_limit: Any, phase: Phase
) -> State:
    """Repeat one phase while it is the next one and the steps are fewer than `step_limit`.

    Unlike `cond`, a loop costs nothing under `vmap` unless some element of the batch needs it.
    """

    def run_once(state: State) -> State:
        if problem.is_convex:
            return PHASE_FUNCTIONS[phase](tiles, problem, criteria, state)
        stage = problem.scale_concavity(jnp.asarray(STAGE_CONCAVITIES, tiles.dtype)[state.progress.stage])
        state = PHASE_FUNCTIONS[phase](tiles, stage, criteria, state)
        return state._replace(progress=start_next_stage(state.progress, criteria))

    return jax.lax.while_loop(
        lambda state: (state.progress.phase == phase) & (state.progress.steps < step_limit), run_once, state
    )


def run_to_completion(
    tiles: Tiles, problem: Problem, criteria: StoppingCriteria, state: State, certify: bool
) -> State:
    """Run every phase to the end. The elements of a vmapped batch compute their certificates together."""
    advance = partial(run_phase, tiles, problem, criteria, step_limit=criteria.max_steps + 1)

    def run_iteration_phases(state: State) -> State:
        for phase in (Phase.THRESHOLD, Phase.CURVATURE, Phase.STEP):
            state = advance(state, phase=phase)
        return state

    def run_until_certificate(state: State) -> State:
        return jax.lax.while_loop(
            lambda state: state.progress.phase < Phase.CERTIFICATE, run_iteration_phases, state
        )

    if not certify:
        return run_until_certificate(state)
    return jax.lax.while_loop(
        lambda state: state.progress.phase < Phase.DONE,
        lambda state: advance(run_until_certificate(state), phase=Phase.CERTIFICATE),
        state,
    )
