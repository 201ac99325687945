"""The folds of a sweep, from its `folds`, `cv` and `groups`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, check_cv

from jaxtn.corpus.formats.read_options import find_name
from jaxtn.estimators.parameters import check_integer
from jaxtn.estimators.training import TrainingSet
from jaxtn.tracenorm.data import normalize_scale
from jaxtn.tracenorm.selection.duplicates import group_near_duplicates
from jaxtn.tracenorm.selection.folds import Fold, build_fold, choose_validation_masks

_DEFAULT_FOLD_COUNT = 5  # With `groups` and no `cv`.
Split = tuple[np.ndarray, np.ndarray]
"""The indices of the training documents, and of the validation documents."""


def split_documents(training: TrainingSet, by_cell: bool, folds: int, cv: Any, groups: Any) -> list[Split]:
    """Return the splits that the last three arguments specify. They are those of `sweep`."""
    rows, corpus = training.row_indices, training.documents.corpus
    documents = np.arange(len(rows))
    if cv is None and groups is None:
        masks = [mask[rows] & (rows >= 0) for mask in choose_validation_masks(training.table, by_cell, folds)]
        if len(masks) < folds:
            raise ValueError(f"there are too few distinct documents for {folds=}")
        return [(documents[~mask], documents[mask]) for mask in masks]
    if folds != 1:
        raise ValueError(f"cv and groups replace folds, got {folds=}: pass the number of folds as cv")
    if groups is not None:
        groups = _read_groups(groups, training.documents.metadata)
        cv = min(_DEFAULT_FOLD_COUNT, len(pd.unique(groups))) if cv is None else cv
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        cv = GroupKFold(check_integer("cv", cv, low=2, otherwise="a splitter, pairs of index arrays"))
        if groups is None:  # Near-duplicates form a group, and each unused document is one of its own.
            quantiles = group_near_duplicates(normalize_scale(training.table.counts))
            groups = np.where(rows >= 0, quantiles[rows], 1 + documents)
    elif groups is not None and not hasattr(cv, "split"):
        raise ValueError(f"groups has no effect where cv is a {type(cv).__name__} of index pairs: omit it")
    try:
        pairs = check_cv(cv).split(
            training.documents.counts, None if corpus is None else corpus.labels, groups
        )
        splits = [(documents[train], documents[test]) for train, test in pairs]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"cv={cv!r:.80} cannot split the {len(rows):,} documents: {error}") from error
    if not splits or any(np.ndim(indices) != 1 for split in splits for indices in split):
        raise ValueError(f"cv must yield at least one pair of index arrays, got {cv!r:.80}")
    return splits


def _read_groups(groups: Any, metadata: pd.DataFrame) -> np.ndarray:
    if isinstance(groups, str):
        groups = metadata[find_name(groups, metadata.columns, "metadata column")]
    if (values := np.asarray(groups)).shape != (len(metadata),):
        raise ValueError(
            f"groups must name a column of metadata, or have a value for each of the {len(metadata):,} "
            f"documents; got shape {values.shape}"
        )
    if len(missing := np.flatnonzero(pd.isna(values))):
        raise ValueError(f"groups is missing for {len(missing):,} document(s), first at index {missing[0]}")
    if len(pd.unique(values)) < 2:
        raise ValueError(f"groups must have at least 2 distinct values, got only {values.item(0)!r}")
    return values


def build_folds(training: TrainingSet, by_cell: bool, splits: list[Split]) -> list[Fold]:
    """Map each split to the rows of `training.table`. Documents that are empty or of weight 0 are omitted."""
    table, rows, weights, folds = training.table, training.row_indices, training.sample_weight, []
    is_used = (rows >= 0) & (weights > 0)
    for index, split in enumerate(splits):
        train, test = (documents[is_used[documents]] for documents in split)
        training_weights = np.bincount(rows[train], weights[train], table.shape[0])
        arguments = training_weights, rows[test], weights[test], by_cell, training.term_indices
        if not (len(test) and (fold := build_fold(table, *arguments)).heldout.counts.nnz):
            raise ValueError(
                f"fold {index} has too few documents to score any token: {len(train):,} for training and "
                f"{len(test):,} for validation; change folds or cv"
            )
        folds.append(fold._replace(documents=test))
    return folds
