"""Fitting penalties on a fold's training rows, and scoring them on its held-out rows."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import copy_to_host
from jaxtn.linalg.spectral import compute_gram
from jaxtn.penalties import Penalty
from jaxtn.storage import storable
from jaxtn.tracenorm.context import FitContext
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.driver import SolverOptions, SolverReport, run_solver, stack_penalties
from jaxtn.tracenorm.foldin import TOLERANCE, score_rows
from jaxtn.tracenorm.heldout import score_heldout_rows
from jaxtn.tracenorm.programs import Program, compile_program
from jaxtn.tracenorm.selection.folds import Fold, pool_scores
from jaxtn.tracenorm.solution import Solution
from jaxtn.tracenorm.solver.phases import should_use_bfloat16
from jaxtn.tracenorm.solver.start import compute_null_point
from jaxtn.tracenorm.solver.state import Status

_FOLD_IN_TOLERANCE, _FOLD_IN_STEPS = 20 * TOLERANCE, 30  # A score needs only an approximate embedding.


@storable("ValidationResult")
class ValidationResult(NamedTuple):
    """One setting on one fold. A fit that failed or was skipped has only a status."""

    status: int
    scores: np.ndarray | None = None  # The log-probability of each held-out row.
    null_scores: np.ndarray | None = None  # The same at rank 0.
    objective: float = math.nan
    gap: float = math.nan
    singular_values: np.ndarray = np.zeros(0)
    lam: float = math.nan
    edge: float = math.nan
    steps: int = 0


class FoldData(NamedTuple):
    """A fold on the devices, with the likelihood that is fitted to it."""

    training: Data
    observed: Data
    heldout: Data
    row_count: int
    likelihood: Likelihood
    name: str  # Identifies all these in a checkpoint.

    def get_key(self, penalty: Penalty) -> str:
        """Return the key of a penalty's result in a checkpoint."""
        return f"{self.name} {penalty!r}"


def prepare_fold(data: Data, fold: Fold, likelihood: Likelihood) -> FoldData:
    """Copy a fold to the devices. It shares the tiles of `data`, with its own row weights."""
    observed, heldout = (
        part.to_data(fold.weights, data.tiles.dtype, data.tiles.mesh)
        for part in (fold.observed, fold.heldout)
    )
    digest = hashlib.sha256(fold.training_weights.tobytes() + fold.rows.tobytes()).hexdigest()[:16]
    training = data.with_weights(fold.training_weights)
    return FoldData(training, observed, heldout, len(fold.rows), likelihood, f"{digest} {likelihood!r}")


def validate_penalties(
    context: FitContext,
    fold: FoldData,
    penalties: Sequence[Penalty],
    options: SolverOptions,
    init: Solution | None,
    is_weaker: bool,
) -> tuple[list[ValidationResult], Solution | None]:
    """Fit and score penalties as one batch, or read their results from the checkpoint.

    Args:
        context: of the job.
        fold: the rows.
        penalties: all of one type.
        options: the solver's.
        init: the previous batch's solution, whose widths replace those of `options`.
        is_weaker: whether each penalty is weaker than that of `init`, so that an active rank limit stays so.

    Returns:
        The results, and the solution; None if a fit failed, or none was needed.
    """
    keys, checkpoint = [fold.get_key(penalty) for penalty in penalties], context.checkpoint
    if checkpoint and all(key in checkpoint.results for key in keys):
        return [checkpoint.results[key] for key in keys], None
    if init is not None:
        is_rank_limited = is_weaker and bool(np.all(copy_to_host(init.status) == Status.RANK_LIMITED))
        widths = tuple(factors.right.shape[-1] for factors in init.point.blocks)
        options = options._replace(widths=widths, is_rank_limited=is_rank_limited)
    use_bfloat16 = should_use_bfloat16(fold.training.tiles, sum(options.widths or ()), options.tol)
    use_bfloat16 &= not (fold.observed.tiles.has_missing and fold.observed.tiles.row_plan)
    observed = replace(fold.observed, tiles=replace(fold.observed.tiles, use_bfloat16=use_bfloat16))

    def compile_scorer(solution: Solution) -> Program:
        in_axes = (None, None, 0) if len(penalties) > 1 else None
        return compile_program(_score_solution, observed, fold.heldout, solution, in_axes=in_axes)

    def precompile_scorer(report: SolverReport) -> None:
        if not report.progress.steps.any():
            compile_scorer(report.solution_shapes)

    strengths = {penalty.strength for penalty in penalties}
    label = "Sweeping" if None in strengths or len(strengths) > 1 else f"Trying strength {min(strengths):.3g}"
    options, start, callbacks = context.start_stage(label, str(keys), options, init)
    penalty = stack_penalties(penalties, len(fold.training.tiles.levels))
    solution = run_solver(
        fold.training, fold.likelihood, penalty, options, start, [*callbacks, precompile_scorer]
    )
    columns = copy_to_host(compile_scorer(solution)(observed, fold.heldout, solution))
    rows = zip(*columns, strict=True) if len(penalties) > 1 else [columns]
    results = [_build_result(fold.row_count, *row) for row in rows]
    if checkpoint and not context.is_interrupted:
        checkpoint.add_results(dict(zip(keys, results, strict=True)))
    return results, None if any(result.status == Status.FAILED for result in results) else solution


def _score_solution(observed: Data, heldout: Data, solution: Solution) -> tuple[Array, ...]:
    """Return the arguments of `_build_result`."""
    problem = solution.problem
    assert problem is not None
    scores = score_heldout_rows(solution, observed, heldout, _FOLD_IN_TOLERANCE, _FOLD_IN_STEPS)[0]
    null_point, basis, block = compute_null_point(problem), solution.basis, problem.blocks[0]
    null_basis = basis._replace(
        right=basis.right[:, :0], center=null_point.center, parameters=null_point.parameters
    )
    offsets, tiles = basis.compute_offsets(observed.tiles)[0], heldout.tiles.restrict_terms(problem.term_mask)
    null_scores = score_rows(tiles, null_basis, jnp.zeros((len(offsets), 0), tiles.dtype), offsets)
    left, right = solution.point.blocks[0]
    grams = jnp.stack(
        [compute_gram(left * block.weights, left), compute_gram(right * problem.term_weights, right)]
    )
    figures = jnp.stack([solution.objective, solution.gap, block.lam, block.edge])
    return solution.status, solution.steps, solution.rank, figures, grams, scores, null_scores


def _build_result(
    row_count: int,
    status: int,
    steps: int,
    rank: int,
    figures: np.ndarray,
    grams: np.ndarray,
    *scores: np.ndarray,
) -> ValidationResult:
    if status == Status.FAILED:
        return ValidationResult(int(status))
    left_gram, right_gram = grams[:, :rank, :rank].astype(np.float64)
    squares, axes = np.linalg.eigh(left_gram)
    root = axes * np.sqrt(np.maximum(squares, 0))
    squared_values = np.linalg.eigvalsh(root.T @ right_gram @ root)[::-1]
    objective, gap, lam, edge = figures.tolist()
    return ValidationResult(
        status=int(status),
        scores=scores[0][:row_count].astype(np.float64),
        null_scores=scores[1][:row_count].astype(np.float64),
        objective=objective,
        gap=gap if gap < math.inf else math.nan,
        singular_values=np.sqrt(np.maximum(squared_values, 0)),
        lam=lam,
        edge=edge,
        steps=int(steps),
    )


def summarize_results(folds: Sequence[Fold], results: Sequence[ValidationResult]) -> dict[str, Any]:
    """Pool one setting's folds into a row of a table: the worst status and gap, and the means of the rest."""
    scores = [result.scores for result in results if result.scores is not None]
    is_complete = len(scores) == len(folds)
    score, standard_error = pool_scores(folds, scores) if is_complete else (math.nan, math.nan)
    return {
        "lam": np.mean([result.lam for result in results]),
        "score": score,
        "score_se": standard_error,
        "objective": np.mean([result.objective for result in results]),
        "rank": round(np.mean([len(result.singular_values) for result in results])) if is_complete else None,
        "gap": np.max([result.gap for result in results]),
        "status": str(Status(max(result.status for result in results))),
        "steps": sum(result.steps for result in results),
    }


def compute_difference_se(
    folds: Sequence[Fold], results: Sequence[ValidationResult], baseline: Sequence[ValidationResult]
) -> float:
    """Return the standard error of the difference between two settings' scores, paired by document."""
    differences = [
        _get_scores(fold, result) - _get_scores(fold, other)
        for fold, result, other in zip(folds, results, baseline, strict=True)
    ]
    return pool_scores(folds, differences)[1]


def tabulate_documents(folds: Sequence[Fold], results: Sequence[Sequence[ValidationResult]]) -> pd.DataFrame:
    """Return each fold's documents, with their tokens, weight and a column of scores for each setting."""
    tables = []
    for index, fold in enumerate(folds):
        scores = dict(enumerate(_get_scores(fold, by_fold[index]) for by_fold in results))
        columns: dict[str | int, np.ndarray] = {"tokens": fold.heldout.lengths, "weight": fold.weights}
        tables.append(pd.DataFrame(columns | scores, fold.documents))
    return pd.concat(dict(enumerate(tables)), names=["fold", "document"])


def _get_scores(fold: Fold, result: ValidationResult) -> np.ndarray:
    return np.full(len(fold.rows), np.nan) if result.scores is None else result.scores


def tabulate_spectra(settings: pd.DataFrame, results: Sequence[ValidationResult]) -> pd.DataFrame:
    """Return a row for each singular value of each result, beside its row of `settings`."""
    table = settings.loc[settings.index.repeat([len(result.singular_values) for result in results])]
    values = np.concatenate([result.singular_values for result in results])
    components = table.groupby(level=0).cumcount().to_numpy()
    return table.assign(component=components, singular_value=values).reset_index(drop=True)
