"""`run_solver`: the only host loop. It runs the solver's phases in chunks, and resizes the factors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import copy_to_host, is_cpu
from jaxtn.linalg.tiles import Tiles
from jaxtn.penalties import Penalty
from jaxtn.tracenorm import sizing
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.problem import Factors, Point, Problem, build_problem
from jaxtn.tracenorm.programs import Program, compile_program
from jaxtn.tracenorm.solution import Solution, WarmStart, build_solution
from jaxtn.tracenorm.solver import phases
from jaxtn.tracenorm.solver.state import (
    History,
    Phase,
    Progress,
    Status,
    StoppingCriteria,
    get_history_length,
)

_CHUNK_WORK = 2e11  # Cells x width x steps between two calls of the callbacks, on a CPU,
_ACCELERATOR_SPEEDUP = 100  # and how many times as much elsewhere.
_MAX_CHUNK_STEPS = 16


class SolverOptions(NamedTuple):
    """The settings of `run_solver`."""

    tol: float = 1e-2
    max_steps: int = 2000
    max_rank: int | None = None
    widths: tuple[int, ...] | None = None  # The initial width of each block; by default the smallest.
    certify: bool = True  # If the certificate fits in memory.
    require_certificate: bool = False  # Raise MemoryError if it does not.
    is_approximate: bool = False  # As in `StoppingCriteria`.
    is_rank_limited: bool = False  # Whether the rank constraint is known to be active.


class SolverReport(NamedTuple):
    """What a callback receives after each chunk. A callback that returns True stops the fit."""

    progress: Progress  # On the host, with a leading axis for the batch even if it has one element.
    criteria: StoppingCriteria
    options: SolverOptions
    per_token: float  # Converts the values of `progress` to nats per token.
    solution_shapes: Solution
    get_solution: Callable[[], Solution]


Callback = Callable[[SolverReport], bool | None]


def run_solver(
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    options: SolverOptions,
    init: Solution | WarmStart | None = None,
    callbacks: Sequence[Callback] = (),
) -> Solution:
    """Solve the problem of `jaxtn.solve` with the same phases, adapting the width of the factors to the rank.

    Args:
        data: the table.
        likelihood: its distribution.
        penalty: if its fields have a leading axis, they are solved as one vmapped batch.
        options: when to stop, and the limit on the rank.
        init: where to start; by default, the spectral start.
        callbacks: called after each chunk of work.
    """
    problem_program, problem_arguments = compile_problem(data, likelihood, penalty)
    batch_shape = problem_program.output_shapes.mu.shape
    widths = options.widths or sizing.choose_widths(
        data.tiles, [0] * len(data.tiles.designs), options.max_rank
    )
    use_bfloat16 = phases.should_use_bfloat16(data.tiles, sum(widths), options.tol)
    data = replace(data, tiles=replace(data.tiles, use_bfloat16=use_bfloat16))
    options = options._replace(
        certify=options.certify and sizing.has_certificate(data.tiles, likelihood, penalty)
    )
    is_rank_limited, is_continuation, should_stop = options.is_rank_limited, False, False
    init = init or _build_empty_start(data, likelihood, widths, batch_shape, options.max_steps)
    while True:  # Once for each width.
        criteria = _build_criteria(data.tiles, options, widths, math.prod(batch_shape))
        start = WarmStart.from_solution(init), np.bool_(is_rank_limited), np.bool_(is_continuation)
        programs = _Programs(data, problem_program.output_shapes, criteria, start, widths, options.max_steps)
        # Everything that the first steps need starts to compile before anything runs.
        for phase in (Phase.STEP, Phase.CURVATURE):
            programs.compile_phase(phase)
        problem = problem_program(*problem_arguments)
        state = programs.initialize(data, problem, criteria, *start)
        del init, start  # Their buffers may be large.
        if not is_rank_limited:
            programs.compile_phase(Phase.THRESHOLD)
        solution_program = programs.compile_solution()
        per_token = float(np.max(copy_to_host(problem.loss_scale) / copy_to_host(problem.token_count)))

        progress, new_widths = _fetch_progress(state.progress), widths
        while (
            (phase := Phase(progress.phase.min())) != Phase.DONE and new_widths == widths and not should_stop
        ):
            step_limit = progress.steps.max() + _count_chunk_steps(
                data.tiles, sum(widths) * len(progress.steps)
            )
            # The call donates the state's buffers, and returns before the device has finished.
            state = programs.compile_phase(phase)(data.tiles, problem, criteria, state, np.int32(step_limit))
            if criteria.certify and np.any(progress.has_thresholded & ~progress.is_rank_limited):
                programs.compile_phase(Phase.CERTIFICATE)
            progress = _fetch_progress(state.progress)
            get_solution = partial(solution_program, data, problem, state)
            report = SolverReport(
                progress, criteria, options, per_token, solution_program.output_shapes, get_solution
            )
            should_stop = any([callback(report) for callback in callbacks]) and bool(progress.steps.all())  # noqa: C419
            new_widths = _adapt_widths(data.tiles, widths, progress, options)
        init = solution_program(data, problem, state)
        if should_stop or new_widths == widths:
            return init
        del state, report, get_solution
        widths, is_rank_limited, is_continuation = new_widths, False, True


def compile_problem(data: Data, likelihood: Likelihood, penalty: Penalty) -> tuple[Program, tuple[Any, ...]]:
    """Return the program that builds the `Problem`, and its arguments."""
    dtype, level_count = data.tiles.dtype, len(data.tiles.levels)
    batch_shape = np.shape(penalty.mu)
    penalty = replace(
        penalty, level_penalty=np.broadcast_to(penalty.level_penalty, (*batch_shape, level_count))
    )
    arguments = data, *jax.tree.map(lambda value: np.asarray(value, dtype), (likelihood, penalty))
    in_axes = (None, None, 0) if batch_shape else None
    return compile_program(
        _build_sorted_problem, *arguments, in_axes=in_axes, work=data.tiles.cells.size // 30
    ), arguments


def compute_problem(data: Data, likelihood: Likelihood, penalty: Penalty) -> Problem:
    """Return the `Problem` on the host."""
    program, arguments = compile_problem(data, likelihood, penalty)
    return copy_to_host(program(*arguments))


def stack_penalties(penalties: Sequence[Penalty], level_count: int) -> Penalty:
    """Return penalties of one type as a batch, or a single one unchanged."""
    if len(penalties) == 1:
        return penalties[0]
    penalties = [replace(p, level_penalty=np.broadcast_to(p.level_penalty, level_count)) for p in penalties]
    return jax.tree.map(lambda *values: np.array(values), *penalties)


def _build_sorted_problem(data: Data, likelihood: Likelihood, penalty: Penalty) -> Problem:
    return build_problem(data.tiles, data.sort_axis(data.row_weights, 0), likelihood, penalty)


def _build_empty_start(
    data: Data, likelihood: Likelihood, widths: tuple[int, ...], batch_shape: tuple[int, ...], max_steps: int
) -> WarmStart:
    """Return a start of rank 0 with a solution's shapes, so that cold and warm fits share one program."""

    def fill(*shape: int, value: float = 0, dtype: Any = data.tiles.dtype) -> np.ndarray:
        return np.full((*batch_shape, *shape), value, dtype)

    term_count, zero = data.shape[1], fill(dtype=np.int32)
    row_counts = data.shape[0], *(design.group_count for design in data.tiles.levels)
    pairs = zip(row_counts, widths, strict=True)
    blocks = tuple(Factors(fill(row_count, width), fill(term_count, width)) for row_count, width in pairs)
    point = Point(blocks, fill(term_count, value=-np.inf), fill(term_count, likelihood.n_parameters))
    history = History(*[fill(get_history_length(max_steps))] * len(History._fields))
    return WarmStart(point, (zero,) * len(widths), fill(), zero, zero, history)


class _Programs:
    """The compiled programs for one set of widths. Each compiles on first request, in the background."""

    def __init__(
        self,
        data: Data,
        problem: Problem,
        criteria: StoppingCriteria,
        start: tuple[Any, ...],
        widths: tuple[int, ...],
        max_steps: int,
    ) -> None:
        self._data, self._problem, self._criteria = data, problem, criteria
        self._is_batch, self._phases = bool(problem.mu.shape), dict[Phase, Program]()
        # The cost of each program if it were not optimized, in cells of a pass.
        factor_size = problem.mu.size * sum(widths) * sum(data.tiles.shape)
        self._dense_work = problem.mu.size * math.prod(data.tiles.shape) // 5
        self._step_work = self._dense_work + 3 * factor_size
        self._sparse_work = (data.tiles.cells.size + factor_size) // 40
        if not data.tiles.has_sparse_products:
            self._sparse_work = self._dense_work
        self.initialize = compile_program(
            phases.initialize_state,
            *(data, problem, criteria, *start),
            in_axes=(None, 0, None, 0, None, None) if self._is_batch else None,
            work=self._sparse_work,
            widths=widths,
            history_length=get_history_length(max_steps),
        )

    def compile_phase(self, phase: Phase) -> Program:
        if phase not in self._phases:
            self._phases[phase] = compile_program(
                phases.run_phase,
                *(
                    self._data.tiles,
                    self._problem,
                    self._criteria,
                    self.initialize.output_shapes,
                    np.int32(0),
                ),
                in_axes=(None, 0, None, 0, None) if self._is_batch else None,
                donate=(3,),
                work={Phase.STEP: self._step_work, Phase.CERTIFICATE: self._dense_work}.get(
                    phase, self._sparse_work
                ),
                minimize_memory=phase
                != Phase.THRESHOLD,  # There it would cost two more copies of the factors.
                phase=phase,
            )
        return self._phases[phase]

    def compile_solution(self) -> Program:
        arguments = self._data, self._problem, self.initialize.output_shapes
        in_axes = (None, 0, 0) if self._is_batch else None
        return compile_program(build_solution, *arguments, in_axes=in_axes, work=self._sparse_work // 4 + 1)


def _build_criteria(
    tiles: Tiles, options: SolverOptions, widths: tuple[int, ...], batch_size: int
) -> StoppingCriteria:
    sizing.check_memory(tiles, widths, options.certify and options.require_certificate)
    return StoppingCriteria(
        tol=tiles.dtype.type(options.tol),
        max_steps=np.int32(options.max_steps),
        certify=np.bool_(options.certify and sizing.can_certify(tiles, batch_size)),
        max_ranks=tuple(
            np.int32(min(options.max_rank or width, width - phases.MIN_OVERSAMPLING)) for width in widths
        ),
        is_approximate=np.bool_(options.is_approximate),
    )


def _fetch_progress(progress: Progress) -> Progress:
    return jax.tree.map(np.atleast_1d, copy_to_host(progress))


def _count_chunk_steps(tiles: Tiles, column_count: int) -> int:
    work = _CHUNK_WORK * (1 if is_cpu() else _ACCELERATOR_SPEEDUP)
    return int(np.clip(work // (math.prod(tiles.shape) * column_count), 1, _MAX_CHUNK_STEPS))


def _adapt_widths(
    tiles: Tiles, widths: tuple[int, ...], progress: Progress, options: SolverOptions
) -> tuple[int, ...]:
    """After a threshold, widen the factors if any fit in the batch lacks columns, or narrow them."""
    progress = jax.tree.map(lambda values: values[progress.status != Status.FAILED], progress)
    if not progress.has_thresholded.any() or progress.steps.max() >= options.max_steps:
        return widths
    ranks, is_rank_limited = (
        [int(ranks.max()) for ranks in progress.estimated_ranks],
        progress.is_rank_limited.any(),
    )
    new_widths = sizing.adapt_widths(tiles, widths, ranks, options.max_rank, bool(is_rank_limited))
    # Narrowing truncates the columns, so it must follow the step that accepts a threshold, early in the fit.
    is_pruned = all(np.all(a <= b) for a, b in zip(progress.ranks, progress.estimated_ranks, strict=True))
    is_late = progress.is_rank_stable.all() or np.any(
        (progress.stage > 0) | (progress.phase >= Phase.CERTIFICATE)
    )
    can_narrow = is_pruned and not is_late
    return new_widths if sum(new_widths) > sum(widths) or can_narrow else widths
