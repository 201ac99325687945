"""`strength="auto"`: follow the regularization path until the held-out score has passed its maximum."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import copy_to_host
from jaxtn.penalties import Penalty
from jaxtn.tracenorm import sizing
from jaxtn.tracenorm.context import FitContext
from jaxtn.tracenorm.data import Data, Table
from jaxtn.tracenorm.driver import SolverOptions, compile_problem, compute_problem
from jaxtn.tracenorm.problem import Problem
from jaxtn.tracenorm.selection.folds import Fold, build_search_folds, pool_scores
from jaxtn.tracenorm.selection.validation import (
    ValidationResult,
    prepare_fold,
    summarize_results,
    tabulate_spectra,
    validate_penalties,
)
from jaxtn.tracenorm.solution import WarmStart
from jaxtn.tracenorm.solver.phases import MIN_OVERSAMPLING
from jaxtn.tracenorm.solver.state import Status
from jaxtn.tracenorm.spectrum import Spectrum, estimate_spectra, estimate_widths

_SEARCH_RANK = 124  # A higher limit gives nearly the same strength, and takes longer.
_SEARCH_TOL, _SEARCH_STEPS = 4e-3, 60  # Of each fit of the search.
_STRENGTH_RATIO = 0.8  # Between neighbors on the path.
_MAX_STRENGTHS = 30  # In each direction.
_INITIAL_QUANTILE = 0.4  # This fraction of the gradient's singular values exceeds the first lam.
_MIN_LIKELY_RATIO = 0.55  # The best strength is seldom below this fraction of the first.
_MAX_SHARED_WORK = 3e9  # Up to this many cells x width, the search uses the final fit's width and programs.
_MIN_GAIN = 2e-4  # A smaller gain in the score counts as none,
_CLEAR_LOSS = 0.003  # and a loss this large ends the search. Both have the unit of the solver's `tol`.
_SCORE_MARGIN = 0.004  # A large fit with no rank limit gives up this much score for a lower rank.
_MIN_STANDARD_ERRORS = 1.5  # By which a model must beat rank 0.
_MAX_SEARCH_CELLS, _MAX_SEARCH_ROWS = 300_000_000, 15_000  # Past both, the search uses only the first rows.

Results = dict[float, list[ValidationResult]]
"""For each strength, its result on each fold so far."""


class SearchResult(NamedTuple):
    """The chosen strength, where the final fit should start, and tables of the strengths that were tried."""

    strength: float
    widths: tuple[int, ...] | None = None
    init: WarmStart | None = None
    path: pd.DataFrame | None = None
    spectrum: pd.DataFrame | None = None


def search_strength(
    context: FitContext,
    table: Table,
    row_weights: np.ndarray,
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    options: SolverOptions,
) -> SearchResult:
    """Choose the strength on held-out documents. With none to hold out, it is 1."""
    penalty = replace(penalty, strength=1.0)
    compile_problem(data, likelihood, penalty)  # It compiles while the host splits the rows.
    sample, sample_weights, sample_data = _sample_rows(table, row_weights, data)
    if not (folds := build_search_folds(sample, sample_weights, by_cell=not likelihood.is_normalized)):
        return SearchResult(1.0)
    problem = compute_problem(sample_data, likelihood, penalty)
    spectra, block = estimate_spectra(sample, problem), problem.blocks[0]
    max_strength = _find_max_strength(problem, spectra)
    first = spectra[0].find_value(_INITIAL_QUANTILE * block.full_rank) / block.edge
    first = float(np.clip(first, 0.3 * min(max_strength, 1), _STRENGTH_RATIO * max_strength))

    likely_penalty = replace(penalty, strength=_MIN_LIKELY_RATIO * first)
    widths = estimate_widths(sample, sample_data, likelihood, likely_penalty, options.max_rank, spectra)
    is_shared = math.prod(sample_data.tiles.shape) * sum(widths) <= _MAX_SHARED_WORK
    max_rank = min(options.max_rank or 2**30, widths[0] - MIN_OVERSAMPLING if is_shared else _SEARCH_RANK)
    widths = (
        widths if is_shared else sizing.choose_widths(sample_data.tiles, [max_rank] * len(widths), max_rank)
    )
    max_steps = min(options.max_steps, _SEARCH_STEPS)
    trial_options = SolverOptions(
        _SEARCH_TOL, max_steps, max_rank, widths, certify=False, is_approximate=True
    )

    results: Results = {}
    unit, best, best_score = float(problem.per_token), None, -np.inf
    for fold_index, is_descending, strengths in _propose_paths(folds, results, first, max_strength, unit):
        fold_data = prepare_fold(sample_data, folds[fold_index], likelihood)
        solution = None if is_descending else best
        for strength in strengths:
            if context.is_interrupted:
                break
            trial = [replace(penalty, strength=strength)]
            (result,), solution = validate_penalties(
                context, fold_data, trial, trial_options, solution, is_descending
            )
            results.setdefault(strength, []).append(result)
            if fold_index == 0 and solution and (score := _get_score(folds[:1], [result])) > best_score:
                best, best_score = solution, score

    scored_folds = folds[:1] if context.is_interrupted else folds
    margin = 0 if is_shared or options.max_rank else _SCORE_MARGIN
    chosen = _choose_strength(scored_folds, results, unit, margin, context.is_interrupted)
    if sample is not table:
        problem = compute_problem(data, likelihood, penalty)
        spectra = estimate_spectra(table, problem)
    if chosen is None:
        chosen, best = _find_max_strength(problem, spectra), None
    final_widths = estimate_widths(
        table, data, likelihood, replace(penalty, strength=chosen), options.max_rank, spectra
    )
    if context.is_interrupted or (is_shared and np.less_equal(final_widths, 1.15 * np.array(widths)).all()):
        final_widths = widths
    init = None
    if best and (context.is_interrupted or sample is table):
        init = copy_to_host(WarmStart.from_solution(best))
    return SearchResult(
        chosen, final_widths, init, *_tabulate_path(folds, results, max_strength, float(block.edge))
    )


def _sample_rows(table: Table, row_weights: np.ndarray, data: Data) -> tuple[Table, np.ndarray, Data]:
    """Return the rows that the search uses. The first rows of a sorted table are a random sample."""
    row_count = max(_MAX_SEARCH_CELLS // table.shape[1], _MAX_SEARCH_ROWS)
    if table.shape[0] <= 1.5 * row_count:
        return table, row_weights, data
    sample, weights, tiles = table.select_rows(slice(row_count)), row_weights[:row_count], data.tiles
    return sample, weights, sample.to_data(weights, tiles.dtype, tiles.mesh, sample_zeros=tiles.samples_zeros)


def _find_max_strength(problem: Problem, spectra: Sequence[Spectrum]) -> float:
    """Return a strength just above that of lam_max. `problem` has the strength 1."""
    ratios = (
        spectrum.values[-1] / block.lam for spectrum, block in zip(spectra, problem.blocks, strict=True)
    )
    return max(1.02 * float(max(ratios)), 1e-6)


def _get_score(folds: Sequence[Fold], results: Sequence[ValidationResult]) -> float:
    return np.nan_to_num(summarize_results(folds, results[: len(folds)])["score"], nan=-np.inf)


def _propose_paths(
    folds: Sequence[Fold], results: Results, first: float, max_strength: float, unit: float
) -> Iterator[tuple[int, bool, Iterator[float]]]:
    """Yield each path's fold, whether it descends, and its strengths. The caller adds each to `results`.

    The first fold finds the range of strengths. Any others repeat that range.
    """

    def list_scores(is_descending: bool) -> list[float]:
        return [
            _get_score(folds[:1], results[strength]) for strength in sorted(results, reverse=is_descending)
        ]

    def count_trailing_failures(scores: list[float]) -> int:
        best, count = -np.inf, 0
        for score in scores:
            best, count = (score, 0) if score > best + _MIN_GAIN * unit else (best, count + 1)
        return count

    def walk_until_worse(strengths: np.ndarray, is_descending: bool) -> Iterator[float]:
        for strength in strengths.tolist():
            yield strength
            scores = list_scores(is_descending)
            if count_trailing_failures(scores) >= 2 or scores[-1] < max(scores) - _CLEAR_LOSS * unit:
                return

    ratios = _STRENGTH_RATIO ** np.arange(_MAX_STRENGTHS)
    yield 0, True, walk_until_worse(first * ratios, True)
    if not count_trailing_failures(list_scores(False)):
        higher = first / ratios[1:]
        yield 0, False, walk_until_worse(higher[higher < max_strength], False)
    for index in range(1, len(folds)):
        yield index, True, iter(sorted(results, reverse=True))


def _choose_strength(
    folds: Sequence[Fold], results: Results, unit: float, margin: float, is_interrupted: bool
) -> float | None:
    """Return the highest strength within `margin` of the best score, or None for rank 0.

    The scores are interpolated by a parabola through the best one and its neighbors.
    """
    strengths = sorted(results)
    scores = np.array([_get_score(folds, results[strength]) for strength in strengths])
    best = int(scores.argmax())
    if is_interrupted or np.isinf(scores[best]):
        return strengths[best]
    gains = [
        np.asarray(result.scores) - np.asarray(result.null_scores) for result in results[strengths[best]]
    ]
    gain, standard_error = pool_scores(folds, gains)
    if gain <= max(_MIN_STANDARD_ERRORS * np.nan_to_num(standard_error), _MIN_GAIN * unit):
        return None
    if not 0 < best < len(scores) - 1 or np.isinf(scores).any():
        return strengths[best]
    loss_below, loss_above = scores[best] - scores[[best - 1, best + 1]]
    curvature = (loss_above + loss_below) / 2
    vertex = (loss_below - loss_above) / (4 * curvature)
    return strengths[best] / _STRENGTH_RATIO ** (vertex + min(math.sqrt(margin * unit / curvature), 1))


def _tabulate_path(
    folds: Sequence[Fold], results: Results, max_strength: float, edge: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for rank 0 and for each strength, and a row for each of their singular values."""
    most_complete = max(results.values(), key=lambda by_fold: sum(r.scores is not None for r in by_fold))
    null = [
        ValidationResult(Status.OPTIMAL.value, r.null_scores, lam=max_strength * edge) for r in most_complete
    ]
    path = {max_strength: null} | dict(sorted(results.items(), reverse=True))
    settings = pd.DataFrame({"strength": list(path)})
    rows = pd.DataFrame([summarize_results(folds, by_fold) for by_fold in path.values()])
    return settings.join(rows.astype({"rank": "Int64"})), tabulate_spectra(
        settings, [r[0] for r in path.values()]
    )
