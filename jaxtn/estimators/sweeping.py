"""`jaxtn.sweep`: a grid of settings, scored on held-out documents."""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtn import storage
from jaxtn.estimators.cross_validation import build_folds, split_documents
from jaxtn.estimators.parameters import check_integer, is_auto, unwrap_scalar
from jaxtn.estimators.settings import build_penalty, expand_penalty, resolve_parameter, validate_settings
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.estimators.training import TrainingSet, build_training_set, open_training
from jaxtn.interruption import Interrupted
from jaxtn.likelihoods import Bernoulli, Katz, Likelihood
from jaxtn.penalties import LogDet, Penalty
from jaxtn.tracenorm.selection.folds import Fold
from jaxtn.tracenorm.selection.sweep import SweepOptions, run_sweep
from jaxtn.tracenorm.selection.validation import (
    ValidationResult,
    compute_difference_se,
    summarize_results,
    tabulate_documents,
    tabulate_spectra,
)

DEFAULT_STRENGTHS = (1.0, 0.8, 0.64, 0.5, 0.4, 0.32)
LOGDET_STRENGTHS = (2.0, 1.6, 1.3, 1.1, 1.0, 0.9)
MAX_FITS = 100_000
# A grid cannot extend past these.
_PARAMETER_BOUNDS = {"doc_power": (0, 2), "term_power": (0, 2), "mu": (0,)}
Axis = float | Sequence[float] | Any


@storage.storable("Sweep")
@dataclass(frozen=True, eq=False)
class Sweep:
    """The result of `sweep`.

    Attributes:
        table: a row for each setting, in the grid's order. `score` is the mean log-probability of a held-out
            token, and `difference_se` the standard error of its difference from the best row's, paired by
            document. `objective`, `rank` and `gap` are those of the fits that excluded the held-out rows.
        best_model: the best setting refitted on all the rows; None with `refit=False` or after Ctrl-C.
        best_params: that setting, or None if no fit gave a score.
        fold_table: like `table`, with a row for each fold.
        spectrum: a row for each singular value of each setting, on the first fold.
        validation_rows: for each fold, the indices of the rows that it held out.
        interrupted: whether Ctrl-C ended the sweep early.
        document_scores: a row for each fold and held-out document. Column i is the log-probability of its
            scored part under row i of `table`; "tokens" is that part's length, and "weight" its weight in
            `score`. None if the sweep was saved without it.
    """

    table: pd.DataFrame
    best_model: TraceNormModel | None
    best_params: dict[str, Any] | None
    fold_table: pd.DataFrame
    spectrum: pd.DataFrame
    validation_rows: list[np.ndarray]
    interrupted: bool
    _settings: list[dict[str, Any]] = field(repr=False)  # Every parameter of each row's model.
    _documents: dict[str, Any] | None = field(repr=False)
    document_scores: pd.DataFrame | None = field(default=None, repr=False)  # Format version 2 lacks it.

    def model(self, row: int, X: Any = None, metadata: Any = None) -> TraceNormModel:
        """Fit the setting of one row of `table` on all the documents.

        Args:
            row: its index.
            X: the documents; by default those of the sweep. One that was saved without them needs this.
            metadata: the levels' columns, where `X` has none.
        """
        row = check_integer("row", row, low=-len(self.table), high=len(self.table) - 1)
        model = TraceNormModel(**self._settings[row])
        if X is not None:
            return model.fit(X, metadata=metadata)
        if self._documents is None:
            raise ValueError("this sweep was saved without its documents or their covariates: pass them as X")
        return _fit_documents(model, self._documents)

    def save(self, path: storage.PathLike, documents: bool = True) -> None:
        """Write the result to one file, atomically. `jaxtn.load` opens it.

        Args:
            path: the file.
            documents: False excludes everything about single documents. With the default, the file contains
                their counts, so that `model` works, unless there are covariates.
        """
        saved = self if documents and not self._settings[0]["covariates"] else replace(self, _documents=None)
        if not documents:
            best_model = self.best_model and self.best_model._drop_documents()
            saved = replace(saved, best_model=best_model, validation_rows=[], document_scores=None)
        storage.write(path, saved)

    @property
    def _is_partial(self) -> bool:
        return self.interrupted


def sweep(
    X: Any,
    strength: Axis = None,
    doc_power: Axis = 0.5,
    term_power: Axis = 1.0,
    mu: Axis = 0.0,
    *,
    lam: Axis = None,
    level_penalty: Axis = 1.0,
    likelihood: str | Likelihood | Sequence[str | Likelihood] = "multinomial",
    folds: int = 1,
    cv: Any = None,
    groups: Any = None,
    lanes: int | None = None,
    warm_starts: bool | None = None,
    prune: bool = False,
    refit: bool = True,
    metadata: Any = None,
    sample_weight: Any = None,
    offsets: Any = None,
    **options: Any,
) -> Sweep:
    """Fit every combination of the settings, each a number, a list or an array, and keep the best.

    Args:
        X: a Corpus, texts or counts.
        strength: by default six, from 1 to 0.32; or from 2 to 0.9 with `penalty="logdet"`.
        doc_power: as in `TraceNormModel`, like the next three.
        term_power: the terms' weights.
        mu: the center's penalty.
        lam: in place of `strength`.
        level_penalty: for all the levels. A tuple is not swept: it has one number for each level.
        likelihood: a list is swept. Scores must be comparable, as for "poisson", "negative_binomial" and
            "katz".
        folds: the number of disjoint sets of held-out documents, each at most 15% of them.
        cv: in place of `folds`, a scikit-learn splitter, pairs of training and validation indices, or the K
            of K-fold cross-validation. A number keeps groups together, or else near-duplicates.
        groups: each document's group for `cv`, or the name of a column of metadata. `cv` is then 5 by
            default.
        lanes: the maximum size of a vmapped batch. By default 2 on a CPU and 64 elsewhere, or what fits.
        warm_starts: start each strength from the next higher one's solution. By default, on a CPU.
        prune: skip the remaining strengths once every fit of a batch has scored worse twice.
        refit: fit the best setting on all the rows.
        metadata: the levels' columns, where `X` has none.
        sample_weight: a row of weight w counts as w copies of it.
        offsets: as in `TraceNormModel.fit`.
        options: other parameters of `TraceNormModel`, such as `penalty`, `max_rank` and `checkpoint`.

    Raises:
        Interrupted: after Ctrl-C. Its `partial` is the unfinished result.

    Example:
        >>> import jaxtn
        >>> from jaxtn.corpus import sample_corpus
        >>> result = jaxtn.sweep(sample_corpus(100), strength=[2, 0.5], refit=False)
        >>> result.best_params["strength"], result.model(0).strength_
        (0.5, 2.0)
    """
    options |= {"strength": "auto" if strength is None else strength, "lam": lam, "likelihood": likelihood}
    options |= {"doc_power": doc_power, "term_power": term_power, "mu": mu, "level_penalty": level_penalty}
    params = TraceNormModel(**options).get_params(deep=False)
    params = expand_penalty(params) if isinstance(params["penalty"], Penalty) else params
    axes, fold_count = _read_axes(params, strength), check_integer("folds", folds)
    _check_fit_count(axes, fold_count)
    schedule = SweepOptions(None if lanes is None else check_integer("lanes", lanes), warm_starts, prune)
    grid = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    likelihoods = _resolve_likelihoods(axes.get("likelihood", [likelihood]))
    settings = validate_settings(params | grid[0])
    # The likelihood is the outermost axis, so each one has the penalties of the first.
    penalties = [build_penalty(expand_penalty(params | p)) for p in grid[: len(grid) // len(likelihoods)]]
    training = build_training_set(X, metadata, sample_weight, offsets, params, settings)
    by_cell = not settings.likelihood.is_normalized
    splits = split_documents(training, by_cell, fold_count, cv, groups)
    _check_fit_count(axes, len(splits))
    built_folds, results = build_folds(training, by_cell, splits), []
    with open_training(training, settings, params, "sweep", keep_checkpoint=True) as (context, data):
        for item in likelihoods:
            results += run_sweep(
                context, training.table, data, built_folds, item, penalties, training.options, schedule
            )
    table, fold_table, spectrum, best = _tabulate_results(grid, built_folds, results)
    result = Sweep(
        table=table,
        best_model=None,
        best_params=None if best is None else grid[best],
        fold_table=fold_table,
        spectrum=spectrum,
        validation_rows=[test for _, test in splits],
        interrupted=context.is_interrupted,
        _settings=[params | point | {"checkpoint": None} for point in grid],
        _documents=_collect_documents(training, params, sample_weight),
        document_scores=tabulate_documents(built_folds, results),
    )
    if context.is_interrupted:
        raise Interrupted(result)
    _warn_about_result(result, axes, settings.penalty)
    return _refit_best(result, best, training, params["checkpoint"]) if refit and best is not None else result


def _read_axes(params: dict[str, Any], strength: Axis) -> dict[str, list[Any]]:
    """Return the values of each swept parameter. `strength` is the argument, which may be None."""
    has_strength, has_lam = strength is not None or not is_auto(params["strength"]), params["lam"] is not None
    if has_strength and has_lam:
        raise ValueError("lam replaces strength: pass only one of them")
    if not has_strength:
        is_logdet = isinstance(resolve_parameter("penalty", params["penalty"]), LogDet)
        params = params | {"strength": LOGDET_STRENGTHS if is_logdet else DEFAULT_STRENGTHS}
    names = ["lam" if has_lam else "strength", "doc_power", "term_power", "mu"]
    if np.ndim(params["likelihood"]):
        names.insert(0, "likelihood")
    if np.ndim(params["level_penalty"]) and not isinstance(params["level_penalty"], tuple):
        names.append("level_penalty")
    return {name: _read_axis(name, params[name]) for name in names}


def _read_axis(name: str, value: Any) -> list[Any]:
    is_list = np.iterable(value) and not isinstance(value, str)
    if not (values := list(map(unwrap_scalar, value if is_list else [value]))):
        raise ValueError(f"the grid is empty: {name} has no values")
    if name != "likelihood" and any(isinstance(item, str) or np.ndim(item) for item in values):
        raise ValueError(f"{name} must be a number or a list of numbers, got {value!r}")
    return list({repr(item) if name == "likelihood" else item: item for item in values}.values())


def _check_fit_count(axes: dict[str, list[Any]], fold_count: int) -> None:
    if (fit_count := fold_count * math.prod(map(len, axes.values()))) > MAX_FITS:
        raise ValueError(f"the grid has {fit_count:,} fits, and the limit is {MAX_FITS:,}")


def _resolve_likelihoods(values: list[Any]) -> list[Likelihood]:
    """Return the objects. Raise `ValueError` unless all of them give the probability of the same event."""

    def describe_event(likelihood: Likelihood) -> str:
        if isinstance(likelihood, Bernoulli) and not isinstance(likelihood, Katz):
            return "whether a cell is zero"
        return "tokens given the row's length" if likelihood.is_normalized else "a cell's count"

    likelihoods = [resolve_parameter("likelihood", value) for value in values]
    events = dict(zip(map(describe_event, likelihoods), values, strict=True))
    if len(events) > 1:
        reasons = ", ".join(f"{value!r} scores {event}" for event, value in events.items())
        raise ValueError(f"likelihood={values!r} has scores that are not comparable: {reasons}")
    return likelihoods


def _tabulate_results(
    grid: list[dict[str, Any]], folds: list[Fold], results: list[list[ValidationResult]]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, int | None]:
    """Return the `table`, `fold_table` and `spectrum` of a `Sweep`, and the index of the best row, if any."""
    points = pd.DataFrame(grid).astype({name: str if name == "likelihood" else float for name in grid[0]})
    if "lam" in points:
        points = points.rename(columns={"lam": "strength"})
        points["strength"] /= [by_fold[0].edge for by_fold in results]
    table = points.join(pd.DataFrame([summarize_results(folds, by_fold) for by_fold in results]))
    best = int(table["score"].idxmax()) if table["score"].notna().any() else None
    errors = [compute_difference_se(folds, by_fold, results[best or 0]) for by_fold in results]
    table.insert(list(table).index("score_se") + 1, "difference_se", errors)
    fold_table = pd.DataFrame(
        {**point, "fold": index, **summarize_results([fold], [result])}
        for point, by_fold in zip(points.to_dict("records"), results, strict=True)
        for index, (fold, result) in enumerate(zip(folds, by_fold, strict=True))
    )
    spectrum = tabulate_spectra(points, [by_fold[0] for by_fold in results])
    return table.astype({"rank": "Int64"}), fold_table.astype({"rank": "Int64"}), spectrum, best


def _collect_documents(training: TrainingSet, params: dict[str, Any], sample_weight: Any) -> dict[str, Any]:
    """Return what `Sweep.model` needs. Of the metadata, that is only the columns of the levels."""
    metadata, original = training.documents.metadata, training.original
    specifications = map(str, jax.tree.leaves([params["levels"], params["covariates"]]))
    names = {name.casefold() for text in specifications for name in (text, *text.split("/"))}
    return {
        "counts": original.counts,
        "missing": original.missing,
        "offsets": original.offsets,
        "metadata": metadata[[name for name in metadata if str(name).casefold() in names]],
        "sample_weight": None if sample_weight is None else np.asarray(sample_weight),
        "names": training.term_attributes | {"ids_": training.ids},
    }


def _fit_documents(model: TraceNormModel, documents: dict[str, Any]) -> TraceNormModel:
    counts, missing = documents["counts"], documents["missing"]
    X = counts if missing is None else np.ma.array(counts.toarray(), mask=missing.toarray())
    model.fit(X, None, documents["metadata"], documents["sample_weight"], documents.get("offsets"))
    model.__dict__.update(documents["names"])
    return model


def _refit_best(result: Sweep, row: int, training: TrainingSet, checkpoint: Any) -> Sweep:
    """Return the result with its best model. The refit has a checkpoint of its own, beside the sweep's."""
    assert result._documents is not None
    model = TraceNormModel(**result._settings[row]).set_params(checkpoint=checkpoint and f"{checkpoint}.{{}}")
    try:
        _fit_documents(model, result._documents | {"metadata": training.documents.metadata})
    except Interrupted:
        raise Interrupted(replace(result, interrupted=True)) from None
    model._training = training.documents
    return replace(result, best_model=model.set_params(checkpoint=None))


def _warn_about_result(result: Sweep, axes: dict[str, list[Any]], penalty: Penalty) -> None:
    if count := int(result.table["status"].isin(["failed", "stalled", "step limit"]).sum()):
        warnings.warn(
            f"{count} of {len(result.table)} settings did not converge: see the status", stacklevel=3
        )
    # Log-det's score often improves below its default grid, but only by fitting components of noise size.
    limits = _PARAMETER_BOUNDS | ({"strength": LOGDET_STRENGTHS[-1:]} if isinstance(penalty, LogDet) else {})
    for name, best in (result.best_params or {}).items():
        values, bounds = axes[name], limits.get(name, ())
        min_count = 2 if name in ("strength", "lam") else 3  # Of two values, one always wins.
        if name == "likelihood" or len(values) < min_count or best in bounds:
            continue
        if best in (min(values), max(values)):
            side = "lower" if best == min(values) else "higher"
            warnings.warn(
                f"the best {name}, {best:g}, is on the edge of the grid: try {side} values", stacklevel=3
            )
