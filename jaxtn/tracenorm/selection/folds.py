"""Held-out documents: which they are, and which part of each is scored."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtn.corpus.splits import deal_tokens, sample_cell_mask
from jaxtn.tracenorm.data import Table, normalize_scale
from jaxtn.tracenorm.selection.duplicates import group_near_duplicates

_FOLD_FRACTION = 0.15  # Of the rows, at most.
_SUFFICIENT_TOKENS, _SUFFICIENT_ROWS = 60_000, 250  # A fold that has both takes no more rows.
_MIN_VALIDATION_ROWS = 50  # A small table gets more folds, until this many rows are held out,
_MAX_FOLDS = 5  # or it has this many.
_MAX_RELATIVE_LENGTH = 3  # A row counts as at most this many times the 90th percentile of the lengths.
_SCORED_CELL_FRACTION = 0.25  # Of a held-out row's cells, under a likelihood of independent cells.


class Fold(NamedTuple):
    """Training weights, and held-out documents. One part of each embeds it, and the other scores it.

    Both parts have only the terms that occur in the training rows.
    """

    training_weights: np.ndarray  # Of each row of the table; zero excludes it.
    rows: np.ndarray  # Each held-out document's row of the table. Duplicates share one.
    documents: np.ndarray  # Each one's own index, which is the same in every fold.
    observed: Table
    heldout: Table
    weights: np.ndarray  # Of each held-out document's score.


def split_rows(table: Table, by_cell: bool, term_indices: np.ndarray | None = None) -> tuple[Table, Table]:
    """Split each row into an observed and a scored part: by tokens, or with `by_cell` by cells.

    Given the original `term_indices` of the columns, the split is the one that the unsorted table would get.
    """
    counts = table.counts
    term_indices = np.arange(counts.shape[1]) if term_indices is None else term_indices
    shape = counts.shape[0], term_indices.max() + 1
    original = sparse.csr_array((counts.data, term_indices[counts.indices], counts.indptr), shape)
    if not by_cell:
        observed, heldout = (
            table._replace(counts=_canonicalize(half[:, term_indices])) for half in deal_tokens(original)
        )
        return observed, heldout
    scored_mask = sample_cell_mask(normalize_scale(original), _SCORED_CELL_FRACTION)[:, term_indices]
    missing = False if table.missing is None else table.missing.toarray()
    observed, heldout = (
        table._replace(counts=_canonicalize(counts.multiply(~mask)), missing=sparse.csr_array(mask))
        for mask in (scored_mask | missing, ~scored_mask | missing)
    )
    return observed, heldout


def _canonicalize(counts: sparse.sparray) -> sparse.csr_array:
    counts = sparse.csr_array(counts)
    counts.eliminate_zeros()
    return counts.sorted_indices()


def choose_validation_masks(table: Table, by_cell: bool, fold_count: int | None = None) -> list[np.ndarray]:
    """Mark disjoint sets of rows, chosen by their content. By default, only a small table gets several.

    Near-duplicates stay together.
    """
    counts = normalize_scale(table.counts) if by_cell else table.counts
    lengths, row_count = counts.sum(axis=1), table.shape[0]
    sufficient = max(
        _SUFFICIENT_TOKENS / (_get_length_weights(lengths) @ lengths), _SUFFICIENT_ROWS / row_count
    )
    if fold_count is None:
        fold_count = min(math.ceil(_MIN_VALIDATION_ROWS / (_FOLD_FRACTION * row_count)), _MAX_FOLDS)
    fraction = min(_FOLD_FRACTION, sufficient, 1 / fold_count)
    fold_indices = group_near_duplicates(counts, fraction * fold_count) // fraction
    return [fold_indices == index for index in np.unique(fold_indices)[:fold_count]]


def build_fold(
    table: Table,
    training_weights: np.ndarray,
    rows: np.ndarray,
    validation_weights: np.ndarray,
    by_cell: bool,
    term_indices: np.ndarray | None = None,
) -> Fold:
    """Split the held-out `rows`, which have the `validation_weights`, as `split_rows` does."""
    is_known = sparse.diags_array((training_weights @ table.counts > 0).astype(float))
    parts = split_rows(table.select_rows(rows), by_cell, term_indices)
    observed, heldout = (part._replace(counts=_canonicalize(part.counts @ is_known)) for part in parts)
    weights = validation_weights * _get_length_weights(table.lengths)[rows]
    return Fold(training_weights, rows, rows, observed, heldout, weights)


def build_search_folds(table: Table, row_weights: np.ndarray, by_cell: bool) -> list[Fold]:
    """Return the folds on which `strength="auto"` is chosen. Each has held-out tokens."""
    masks = choose_validation_masks(table, by_cell)
    weights = np.minimum(row_weights, _find_max_weight(row_weights[np.any(masks, axis=0)]))
    folds = (
        build_fold(table, row_weights * ~mask, np.flatnonzero(mask), weights[mask], by_cell) for mask in masks
    )
    return [fold for fold in folds if fold.heldout.counts.nnz]


def _find_max_weight(weights: np.ndarray) -> float:
    """Return the largest truncation of `weights` that leaves a sufficient effective sample size (Kish's).

    Otherwise a few rows would determine the score, and no gain over rank 0 would exceed its standard error.
    """
    limits, larger_counts = np.sort(weights), np.arange(len(weights))[::-1]
    sums, squares = (np.cumsum(limits**power) + larger_counts * limits**power for power in (1, 2))
    return limits[sums**2 >= min(len(weights) / 2, _MIN_VALIDATION_ROWS) * squares][-1]


def _get_length_weights(lengths: np.ndarray) -> np.ndarray:
    max_length = _MAX_RELATIVE_LENGTH * np.quantile(lengths[lengths > 0], 0.9, method="lower")
    return max_length / np.maximum(lengths, max_length)


def pool_scores(folds: Sequence[Fold], scores: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the mean of the `scores` per held-out token, and its standard error over documents.

    A document that several folds hold out is one observation.
    """
    documents = np.concatenate([fold.documents for fold in folds])
    weights = np.concatenate([fold.weights for fold in folds])
    sums = np.bincount(documents, weights * np.concatenate(scores))
    sizes = np.bincount(documents, weights * np.concatenate([fold.heldout.lengths for fold in folds]))
    mean, count = float(sums.sum() / sizes.sum()), np.count_nonzero(sizes)
    deviation = float(np.linalg.norm(sums - mean * sizes) / sizes.sum())
    return mean, deviation * math.sqrt(count / (count - 1)) if count > 1 else math.nan
