"""When to threshold, measure the curvature, certify and stop. Every decision is made on the device.

A threshold restarts L-BFGS, and overestimates the rank while the gradient is far from converged. So it comes
late, just before the certificate, unless the rank may still grow.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.tracenorm.solver.quasi_newton import select_tree
from jaxtn.tracenorm.solver.state import Phase, Progress, Status, StoppingCriteria

CONVERGENCE_RATIO = 0.75
"""Without a certificate, a fit ends when its expected decrease is below this fraction of `tol`."""
STAGE_CONCAVITIES = 1e-9, 0.2, 1.0
"""Relative to log-det's own. The first is the trace norm's. The second removes the components that only made
up for its shrinkage, and that the full concavity would keep as a local minimum."""
_MIN_CONVERGENCE_RATIO = 0.25  # The fraction falls as far as this where the whole fit gains little:
_SHARE_OF_TOTAL_DECREASE = 0.03  # the expected decrease must also be below this share of the total so far.
_THRESHOLD_INTERVAL = 12  # Steps between thresholds, early in a fit.
_LONG_THRESHOLD_INTERVAL = 36  # The same before the first, and at a maximum rank.
_MIN_COLD_STEPS = 8  # Before a fit from the spectral start may end.
_MIN_WARM_STEPS = 3  # The same after a warm start.
_RECOVERY_STEPS = 2  # After a threshold, before convergence is tested.
_CERTIFICATE_DELAY = 0.5  # The certificate waits until the expected decrease has fallen by this factor more.
_MAX_RANK_DECREASE, _MAX_RANK_INCREASE = 0.45, 0.05  # A threshold that changes the rank more is not the last.
_MAX_CONCAVE_RANK_CHANGE = 0.03  # The same under log-det.
_CLEAR_RANK_RATIO = 0.7  # An early test that lowers the rank by this factor is applied.
_IMPROVEMENT_FACTOR = 0.7  # The expected decrease must fall by this factor to count as progress.
_STALL_STEPS = 100  # A fit stalls after this many steps, plus twice those before its last progress.


class StepResult(NamedTuple):
    """What the schedule reads of a step."""

    is_proximal: Array
    accepted: Array
    ranks: tuple[Array, ...]
    objective: Array
    predicted_decrease: Array


def is_at_max_rank(criteria: StoppingCriteria, ranks: tuple[Array, ...]) -> Array:
    return jnp.any(jnp.stack(ranks) >= jnp.stack(criteria.max_ranks))


def get_initial_schedule(is_rank_limited: Any, is_cold: Array, steps: Array) -> dict[str, Any]:
    """Return the fields of `Progress` with which a fit starts, or continues after `steps` steps."""
    return (
        dict.fromkeys(("steps", "first_step", "last_threshold", "last_improvement"), steps)
        | dict.fromkeys(("is_rank_limited", "has_thresholded", "is_rank_stable"), is_rank_limited)
        | {"min_steps": steps + jnp.where(is_cold, _MIN_COLD_STEPS, _MIN_WARM_STEPS)}
        | {"next_threshold": steps + _LONG_THRESHOLD_INTERVAL}
    )


def start_next_stage(progress: Progress, criteria: StoppingCriteria) -> Progress:
    """Once a stage of a log-det fit has converged, continue with the next of `STAGE_CONCAVITIES`."""
    schedule = get_initial_schedule(progress.is_rank_limited, jnp.bool_(True), progress.steps)
    infinity = jnp.full_like(progress.objective, jnp.inf)
    schedule |= {"expected_decrease": infinity, "min_expected_decrease": infinity}
    schedule |= {
        "stage": progress.stage + 1,
        "only_tests_rank": False,
        "status": jnp.int32(Status.STEP_LIMIT),
    }
    schedule["phase"] = _select_first(
        (progress.steps < criteria.max_steps, Phase.THRESHOLD), default=Phase.DONE
    )
    is_converged = (progress.phase == Phase.DONE) & (progress.status <= Status.UNCERTIFIED)
    is_last = progress.stage == len(STAGE_CONCAVITIES) - 1
    return select_tree(is_converged & ~is_last, progress._replace(**schedule), progress)


def record_step(
    progress: Progress, criteria: StoppingCriteria, step: StepResult, curvature_interval: int
) -> Progress:
    """Record a step, and choose the next phase."""
    progress = _record_decrease(_record_rank(progress._replace(steps=progress.steps + 1), step), step)
    steps, decrease, tol = progress.steps, progress.expected_decrease, criteria.tol
    steps_since_threshold = steps - progress.last_threshold
    can_stop = step.accepted & (steps_since_threshold >= _RECOVERY_STEPS) & (steps >= progress.min_steps)

    total_decrease = progress.initial_objective - progress.objective
    min_ratio = jnp.where(criteria.is_approximate, CONVERGENCE_RATIO, _MIN_CONVERGENCE_RATIO)
    max_decrease = jnp.clip(
        _SHARE_OF_TOTAL_DECREASE * total_decrease, min_ratio * tol, CONVERGENCE_RATIO * tol
    )
    converged = can_stop & (decrease <= max_decrease)
    certify, target = criteria.certify & ~progress.is_rank_limited, progress.certificate_ratio * tol
    is_strict = certify | criteria.is_strict | ((progress.stage > 0) & ~progress.is_rank_limited)
    is_nearly_done = jnp.where(is_strict, can_stop & (decrease <= target), converged)
    is_done = (
        is_nearly_done & progress.is_rank_stable & (~is_strict | (decrease <= _CERTIFICATE_DELAY * target))
    )
    failed = ~jnp.isfinite(progress.objective)
    stalled = (
        steps - progress.last_improvement > progress.last_improvement - progress.first_step + _STALL_STEPS
    )
    must_stop = is_done | stalled | (steps >= criteria.max_steps)

    needs_threshold = (is_nearly_done & ~progress.is_rank_stable) | (steps >= progress.next_threshold)
    needs_rank_test = converged & ~progress.has_thresholded
    needs_curvature = jnp.where(
        step.is_proximal, ~step.accepted, steps_since_threshold % curvature_interval == 0
    )
    return progress._replace(
        phase=_select_first(
            (failed | (must_stop & ~certify), Phase.DONE),
            (must_stop, Phase.CERTIFICATE),
            (needs_threshold | needs_rank_test, Phase.THRESHOLD),
            (needs_curvature, Phase.CURVATURE),
            default=Phase.STEP,
        ),
        status=_select_first(
            (failed, Status.FAILED),
            (is_done & progress.is_rank_limited, Status.RANK_LIMITED),
            (is_done & ~certify, Status.UNCERTIFIED),
            (stalled, Status.STALLED),
            default=Status.STEP_LIMIT,
        ),
        only_tests_rank=needs_rank_test & ~needs_threshold,
    )


def _record_rank(progress: Progress, step: StepResult) -> Progress:
    """If the step evaluated a threshold, record whether the rank is stable, and schedule the next one."""
    steps, rank = progress.steps, jnp.stack(step.ranks).sum()
    increase = rank - jnp.stack(progress.ranks).sum()
    is_stable = (increase <= _MAX_RANK_INCREASE * rank) & (-increase <= _MAX_RANK_DECREASE * rank + 1)
    # Log-det is chosen for its rank, which the threshold that starts a stage cannot show.
    is_settled = (steps > progress.first_step + 1) & (abs(increase) <= _MAX_CONCAVE_RANK_CHANGE * rank)
    is_stable &= (progress.stage == 0) | is_settled
    is_retry = steps - progress.last_threshold <= _THRESHOLD_INTERVAL // 2  # A rejected one gets one retry.
    is_stable = progress.is_rank_limited | (
        is_stable & (step.accepted | is_retry) & ~progress.only_tests_rank
    )
    interval = jnp.where(step.accepted & (increase <= 0), _THRESHOLD_INTERVAL, _THRESHOLD_INTERVAL // 2)
    interval = jnp.where(progress.is_rank_limited, _LONG_THRESHOLD_INTERVAL, interval)
    interval = jnp.maximum(interval, (steps - progress.first_step) // 4)
    return progress._replace(
        ranks=step.ranks,
        is_rank_stable=jnp.where(step.is_proximal, is_stable, progress.is_rank_stable),
        last_threshold=jnp.where(step.is_proximal, steps, progress.last_threshold),
        next_threshold=jnp.where(step.is_proximal, steps + interval, progress.next_threshold),
    )


def _record_decrease(progress: Progress, step: StepResult) -> Progress:
    predicted = step.predicted_decrease
    rounding_error = 100 * jnp.finfo(predicted.dtype).eps ** 2
    improved = (predicted < _IMPROVEMENT_FACTOR * progress.min_expected_decrease) & (
        predicted > rounding_error
    )
    is_first = progress.steps == progress.first_step + 1
    return progress._replace(
        objective=step.objective,
        initial_objective=jnp.where(is_first, step.objective, progress.initial_objective),
        # The prediction fluctuates from step to step, so the last actual decrease must agree with it.
        expected_decrease=jnp.maximum(predicted, (progress.objective - step.objective) / 2),
        min_expected_decrease=jnp.where(improved, predicted, progress.min_expected_decrease),
        last_improvement=jnp.where(improved, progress.steps, progress.last_improvement),
    )


class ThresholdResult(NamedTuple):
    """What the schedule reads of a threshold."""

    ranks: tuple[Array, ...]
    estimated_ranks: tuple[Array, ...]  # Of the optimum, which may be above the maximum.
    is_limited: Array  # Some rank would have exceeded its maximum.
    is_clearly_limited: Array


def record_threshold(
    progress: Progress, criteria: StoppingCriteria, result: ThresholdResult
) -> tuple[Progress, Array]:
    """Record whether the rank constraint is active, and return whether to evaluate the thresholded point.

    An early test counts only where its result is clear. A fit that has converged at its maximum rank ends.
    """
    is_limited = jnp.where(progress.only_tests_rank, result.is_clearly_limited, result.is_limited)
    is_clearly_lower = jnp.stack(result.ranks).sum() < _CLEAR_RANK_RATIO * jnp.stack(progress.ranks).sum()
    converged = progress.expected_decrease <= CONVERGENCE_RATIO * criteria.tol
    is_done = is_limited & is_at_max_rank(criteria, progress.ranks) & converged & ~criteria.is_strict
    should_evaluate = (~progress.only_tests_rank | is_clearly_lower) & ~is_done
    progress = progress._replace(
        phase=_select_first((is_done, Phase.DONE), (should_evaluate, Phase.CURVATURE), default=Phase.STEP),
        status=jnp.where(is_done, jnp.int32(Status.RANK_LIMITED), progress.status),
        estimated_ranks=result.estimated_ranks,
        is_rank_limited=is_limited,
        has_thresholded=jnp.bool_(True),
    )
    return progress, should_evaluate


def record_certificate(
    progress: Progress, criteria: StoppingCriteria, objective: Array, lower_bound: Array
) -> Progress:
    """Record a lower bound. If the gap is too large, the next waits until the steps should have closed it."""
    lower_bound = jnp.fmax(lower_bound, progress.lower_bound)
    gap, tol = objective - lower_bound, criteria.tol
    is_optimal = gap <= 0.99 * criteria.gap_factor * tol
    must_stop = is_optimal | (progress.status == Status.STALLED) | (progress.steps >= criteria.max_steps)
    ratio = jnp.minimum(progress.certificate_ratio, progress.expected_decrease / (_CERTIFICATE_DELAY * tol))
    return progress._replace(
        phase=_select_first((must_stop, Phase.DONE), default=Phase.STEP),
        status=jnp.where(is_optimal, jnp.int32(Status.OPTIMAL), progress.status),
        objective=objective,
        lower_bound=lower_bound,
        is_rank_stable=gap <= 2 * tol,
        certificate_ratio=ratio * jnp.clip(0.7 * tol / gap, 0.05, 0.6),
    )


def _select_first(*cases: tuple[Array, int], default: int) -> Array:
    """Return the value of the first case whose condition is true."""
    result = jnp.int32(default)
    for condition, value in reversed(cases):
        result = jnp.where(condition, jnp.int32(value), result)
    return result
