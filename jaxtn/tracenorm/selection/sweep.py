"""A sweep's schedule: which penalties share a vmapped batch, and which follow each other as warm starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import is_cpu
from jaxtn.penalties import Penalty
from jaxtn.tracenorm import sizing
from jaxtn.tracenorm.context import FitContext
from jaxtn.tracenorm.data import Data, Table
from jaxtn.tracenorm.driver import SolverOptions
from jaxtn.tracenorm.selection.folds import Fold, pool_scores
from jaxtn.tracenorm.selection.validation import ValidationResult, prepare_fold, validate_penalties
from jaxtn.tracenorm.solver.state import Status
from jaxtn.tracenorm.spectrum import estimate_widths

_CPU_BATCH_SIZE = 2  # A larger batch would overflow the cache, and save no arithmetic.
_ACCELERATOR_BATCH_SIZE = 64
_PRUNING_COUNT = 2  # A path may be pruned after this many scores in a row that are below its best.


class SweepOptions(NamedTuple):
    """The schedule's settings. A CPU gains from warm starts, and an accelerator from larger batches."""

    batch_size: int | None = None
    warm_starts: bool | None = None
    prune: bool = False


def run_sweep(
    context: FitContext,
    table: Table,
    data: Data,
    folds: Sequence[Fold],
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    options: SolverOptions,
    schedule: SweepOptions,
) -> list[list[ValidationResult]]:
    """Return the result of each penalty on each fold. Those in the checkpoint are not fitted again."""
    weakest = (path[-1] for path in _group_into_paths(penalties))
    widths = np.max([estimate_widths(table, data, likelihood, p, options.max_rank) for p in weakest], axis=0)
    options = options._replace(widths=tuple(widths.tolist()))
    has_certificate = sizing.has_certificate(data.tiles, likelihood, penalties[0])
    max_batch_size = min(
        schedule.batch_size or (_CPU_BATCH_SIZE if is_cpu() else _ACCELERATOR_BATCH_SIZE),
        sizing.check_memory(data.tiles, widths.tolist(), options.require_certificate and has_certificate),
    )
    results_by_fold = []
    for fold in folds:
        fold_data = prepare_fold(data, fold, likelihood)
        saved = context.checkpoint.results if context.checkpoint else {}
        results = {p: saved[key] for p in penalties if (key := fold_data.get_key(p)) in saved}
        paths = _group_into_paths([penalty for penalty in penalties if penalty not in results])
        if not (is_cpu() if schedule.warm_starts is None else schedule.warm_starts):
            paths = [[penalty] for path in paths for penalty in path]
        for batch in _split_into_batches(paths, max_batch_size):
            solution = None
            for batch_penalties in zip(*batch, strict=True):
                if context.is_interrupted or (
                    schedule.prune and all(_should_prune(p, results, fold) for p in batch)
                ):
                    break
                new_results, solution = validate_penalties(
                    context, fold_data, batch_penalties, options, solution, True
                )
                results = dict(zip(batch_penalties, new_results, strict=True)) | results
        results_by_fold.append(results)
    skipped = ValidationResult(Status.SKIPPED.value)
    return [[results.get(penalty, skipped) for results in results_by_fold] for penalty in penalties]


def _group_into_paths(penalties: Sequence[Penalty]) -> list[list[Penalty]]:
    """Group the penalties that differ only in lam or strength, each from the strongest to the weakest."""
    paths: dict[Penalty, list[Penalty]] = {}
    for penalty in penalties:
        paths.setdefault(replace(penalty, lam=None, strength=None), []).append(penalty)
    return [sorted(path, key=lambda penalty: -(penalty.lam or penalty.strength)) for path in paths.values()]


def _split_into_batches(paths: list[list[Penalty]], max_size: int) -> list[list[list[Penalty]]]:
    """Return batches of equal size, each of paths of equal length. Repeating the last item pads both."""
    if not paths:
        return []
    size = math.ceil(len(paths) / math.ceil(len(paths) / max_size))
    paths = paths + paths[-1:] * (-len(paths) % size)
    batches = (paths[first : first + size] for first in range(0, len(paths), size))
    return [[path + path[-1:] * (max(map(len, batch)) - len(path)) for path in batch] for batch in batches]


def _should_prune(path: list[Penalty], results: dict[Penalty, ValidationResult], fold: Fold) -> bool:
    row_scores = (results[penalty].scores for penalty in path if penalty in results)
    scores = [pool_scores([fold], [rows])[0] for rows in row_scores if rows is not None]
    return len(scores) > _PRUNING_COUNT and max(scores[-_PRUNING_COUNT:]) < max(scores)
