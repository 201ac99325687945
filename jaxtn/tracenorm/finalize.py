"""The end of an estimator's fit: canonical factors, a fold-in of the rows, and an exact objective."""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxtn.linalg.devices import copy_to_host
from jaxtn.linalg.spectral import balance_factors, compute_singular_values
from jaxtn.penalties import Penalty
from jaxtn.tracenorm import embedding
from jaxtn.tracenorm.context import FitContext
from jaxtn.tracenorm.data import Data, Table
from jaxtn.tracenorm.driver import Callback, SolverReport
from jaxtn.tracenorm.foldin import Basis
from jaxtn.tracenorm.problem import MEAN_PRECISION, Factors, Point
from jaxtn.tracenorm.solution import Solution, equalize_ridges
from jaxtn.tracenorm.solver.state import Phase, Status

_MAX_FULL_FOLD_IN_WORK = 3e9  # Cells x rank, up to which the final fold-in always runs to convergence.
_SHORT_ROUNDS = (3,)  # These cost as much as two steps.


def choose_fold_in_rounds(
    data: Data, rank: int, is_certified: bool, needs_convergence: bool
) -> tuple[int, ...]:
    """Return the rounds of the final fold-in. A certified fit's rows are already within about 1% of it."""
    if needs_convergence or (
        math.prod(data.shape) * rank <= _MAX_FULL_FOLD_IN_WORK and not data.tiles.samples_zeros
    ):
        return embedding.WARM_ROUNDS
    return () if is_certified or data.tiles.samples_zeros else _SHORT_ROUNDS


def create_precompile_callback(table: Table, data: Data, needs_convergence: bool) -> Callback:
    """Return the callback that compiles the final fold-in, as soon as the final rank is known."""
    can_precompile = data.tiles.mesh is None and table.missing is None
    return partial(_precompile_fold_in, table, data, needs_convergence) if can_precompile else lambda _: None


def _precompile_fold_in(table: Table, data: Data, needs_convergence: bool, report: SolverReport) -> None:
    """The rank is known at a certificate, and at a limit that the start reaches, which usually stays."""
    progress, basis = report.progress, report.solution_shapes.basis
    starts_at_limit = not progress.steps[0] and progress.ranks[0][0] == report.options.max_rank
    rank, is_certifying = int(np.sum(progress.ranks)), progress.phase[0] == Phase.CERTIFICATE
    has_fold_in = rank and choose_fold_in_rounds(data, rank, is_certifying, needs_convergence)
    if has_fold_in and (is_certifying or starts_at_limit):
        basis = jax.tree.map(lambda array: np.ones(array.shape, array.dtype), basis)
        basis = basis._replace(right=basis.right[:, :rank], free_mask=basis.free_mask[:rank])
        basis = basis.map_terms(lambda array: array[: table.shape[1]])
        tol = embedding.choose_tolerance(report.options.tol, basis.right.size, basis.right.dtype)
        embedding.precompile_embedding(basis, table, tol)


def finalize_solution(
    context: FitContext,
    table: Table,
    row_weights: np.ndarray,
    penalty: Penalty,
    tol: float,
    solution: Solution,
    rounds: tuple[int, ...],
) -> tuple[Solution, np.ndarray]:
    """Return the solution on the host, without padding, and with balanced factors; and its singular values.

    With any `rounds`, the training rows are embedded again as new documents would be, and the objective is
    recomputed. That only lowers it, so the solver's lower bound still holds.
    """
    solution = copy_to_host(replace(solution, embedding=None))
    if solution.status == Status.FAILED:
        raise FloatingPointError(
            "the objective is not finite: try dtype='float64', smaller counts, or doc_power and term_power "
            "nearer to 0.5 and 1"
        )
    assert solution.problem is not None
    context.display.start_stage("Embedding the documents")
    (row_count, term_count), blocks = table.shape, solution.problem.blocks
    # The documents' weights are recomputed in float64.
    lengths, totals = table.lengths, row_weights @ table.counts
    relative_lengths = np.where(lengths > 0, lengths / np.average(lengths, weights=row_weights), 1)
    left_weights = row_weights * relative_lengths**penalty.doc_power, *(b.weights[:, 0] for b in blocks[1:])
    term_weights = (totals / totals.mean()) ** penalty.term_power
    factors, values = [], []
    for (left, right), rank, weights in zip(solution.point.blocks, solution.ranks, left_weights, strict=True):
        left, block_values, right = balance_factors(
            left[: len(weights), :rank], right[:term_count, :rank], (weights, term_weights)
        )
        factors.append(Factors(left, right))
        values.append(block_values)

    factors[0] = equalize_ridges(blocks[0], factors[0], values[0])
    rank, right = len(values[0]), np.hstack([block.right for block in factors])
    basis = solution.basis.map_terms(lambda array: array[:term_count])
    basis = basis._replace(right=right, free_mask=(np.arange(right.shape[1]) < rank).astype(right.dtype))
    level_columns = (design @ level.left for design, level in zip(table.designs, factors[1:], strict=True))
    left = np.hstack([factors[0].left, *level_columns], dtype=right.dtype)
    objective, gap, status = float(solution.objective), float(solution.gap), Status(solution.status)
    if rounds:
        fold_in_tol = embedding.choose_tolerance(tol, right.size, right.dtype)
        left, losses = embedding.embed_rows(basis, table, fold_in_tol, left, context.mesh, rounds)
        if gap < np.inf:
            losses = embedding.compute_exact_losses(basis, table, left, context.mesh)
        factors[0] = factors[0]._replace(left=left[:, :rank])
        values[0] = compute_singular_values(*factors[0], (left_weights[0], term_weights))
        lams = penalty.lam or float(blocks[0].lam), *(float(block.lam) for block in blocks[1:])
        penalties = (block.transform_values(d).sum() for block, d in zip(blocks, values, strict=True))
        total = row_weights @ losses + np.dot(lams, list(penalties))
        total += _compute_term_penalty(basis, penalty.mu)
        lower_bound, objective = objective - gap, float(total / (row_weights @ lengths))
        gap = max(objective - lower_bound, 0.0)
        status = Status.STALLED if status == Status.OPTIMAL and gap > tol else status
    final = replace(
        solution,
        objective=np.float64(objective),
        gap=np.float64(gap),
        status=np.int32(Status.INTERRUPTED if context.is_interrupted else status),
        ranks=tuple(np.int32(len(block_values)) for block_values in values),
        embedding=left,
        offsets=solution.offsets[:row_count],
        basis=basis,
        point=Point(tuple(factors), basis.center, basis.parameters),
    )
    return final, values[0]


def _compute_term_penalty(basis: Basis, mu: float) -> float:
    """`Problem.compute_term_penalty` in float64."""
    center, parameters = basis.center.astype(np.float64), basis.parameters.astype(np.float64)
    prior = float(basis.likelihood.precision) * parameters.var(axis=0) * len(parameters)
    prior += MEAN_PRECISION * parameters.mean(axis=0) ** 2
    return mu * float(np.linalg.norm(center)) + prior.sum() / 2
