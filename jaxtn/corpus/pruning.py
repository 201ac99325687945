"""Vocabulary pruning by document frequency."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

_DEFAULT_MAX_TERMS = 10_000  # The value of max_terms="auto".
_DEFAULT_MIN_DF = {0: 2, 200: 3, 1_000: 5}  # The value of min_df="auto", from each number of documents up.
_MIN_PRUNED_TOKENS = 1_000  # min_df="auto" does not prune a smaller corpus.
_MIN_DOCUMENTS_FOR_DF = 20  # With fewer documents, min_df="auto" counts tokens instead of documents.
_MAX_RESTORED_PER_CLASS, _MAX_RESTORED = 50, 2_000  # Limits on the pruned terms that are restored.
_MIN_SPECIFIC_FRACTION = 0.15  # Class-specific terms are restored if they are this fraction of its tokens.
_MAX_PRUNED_FRACTION = 0.8  # A class that loses this fraction of its tokens gets its exclusive terms back.


def choose_terms(
    counts: Any, terms: np.ndarray | None, min_df: float | str, max_df: float, max_terms: int | str | None
) -> np.ndarray:
    """Return the sorted indices of the columns to keep. The result does not depend on the row order."""
    counts = sparse.csc_array(counts)
    row_count, frequencies, totals = counts.shape[0], np.diff(counts.indptr), counts.sum(axis=0)
    if max_terms == "auto":
        max_terms = _DEFAULT_MAX_TERMS if min_df == "auto" else None
    if max_terms is not None and not (isinstance(max_terms, Integral) and max_terms >= 1):
        raise ValueError(f"max_terms must be a positive integer, 'auto' or None, got {max_terms!r}")
    if min_df == "auto":
        keep_mask = _apply_default_min_df(row_count, frequencies, totals)
    else:
        keep_mask = frequencies >= _resolve_threshold("min_df", min_df, row_count)
    columns = np.flatnonzero(keep_mask & (frequencies <= _resolve_threshold("max_df", max_df, row_count)))
    if not len(columns):
        raise ValueError(f"no term is left with {min_df=!s} and {max_df=!s} in {row_count:,} documents")
    if max_terms is not None and len(columns) > max_terms:
        columns = columns if terms is None else sort_by_term(columns, terms)
        columns = np.sort(columns[np.lexsort((-totals[columns], -frequencies[columns]))[:max_terms]])
    return columns


def find_class_terms(counts: Any, terms: np.ndarray, kept_columns: np.ndarray, labels: Any) -> np.ndarray:
    """Return the pruned columns that a small class needs.

    A term is specific to a class if it occurs in a third of the class's documents, and those are at least
    half of the documents that contain it. A term is exclusive to a class if no other class contains it.
    """
    codes, classes = pd.factorize(pd.Series(labels, dtype=object).to_numpy())
    pruned = sort_by_term(np.setdiff1d(np.arange(len(terms)), kept_columns, assume_unique=True), terms)
    rows = np.flatnonzero(codes >= 0)
    # If most documents have a unique label, the labels are ids or measurements.
    if not len(pruned) or len(classes) < 2 or 2 * len(classes) > len(rows):
        return pruned[:0]
    indicator = sparse.csr_array((np.ones(len(rows)), (codes[rows], rows)), shape=(len(classes), len(codes)))
    pruned_counts = sparse.csc_array(counts)[:, pruned]
    pairs = (indicator @ (pruned_counts > 0)).tocoo()  # One entry for each class and pruned term.
    label, class_df, corpus_df = pairs.row, pairs.data, np.diff(pruned_counts.indptr)[pairs.col]
    class_tokens = indicator @ counts.sum(axis=1)
    pair_tokens = (indicator @ pruned_counts).tocsr()[label, pairs.col]
    is_specific = (class_df >= np.maximum(2, indicator.sum(axis=1)[label] / 3)) & (2 * class_df >= corpus_df)
    specific_tokens = np.bincount(label, pair_tokens * is_specific, len(classes))
    is_specific &= (specific_tokens >= _MIN_SPECIFIC_FRACTION * class_tokens)[label]
    is_erased = indicator @ pruned_counts.sum(axis=1) >= _MAX_PRUNED_FRACTION * class_tokens
    restore_mask = is_specific | (is_erased[label] & (class_df == corpus_df))
    restored = pd.DataFrame({"label": label, "column": pairs.col, "frequency": class_df})[restore_mask]
    restored = restored.sort_values(["frequency", "column"], ascending=[False, True])
    quota = int(np.clip(_MAX_RESTORED // max(1, restored["label"].nunique()), 1, _MAX_RESTORED_PER_CLASS))
    return pruned[restored.groupby("label").head(quota)["column"].unique()]


def sort_by_term(columns: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return `columns` in the alphabetical order of their terms."""
    return np.array(sorted(columns.tolist(), key=terms.tolist().__getitem__), dtype=np.intp)


def _apply_default_min_df(row_count: int, frequencies: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return a mask of the terms to keep. The threshold is lowered until half of the tokens remain."""
    support = totals if row_count < _MIN_DOCUMENTS_FOR_DF else frequencies
    if totals.sum() >= _MIN_PRUNED_TOKENS:
        for min_df in range(max(df for size, df in _DEFAULT_MIN_DF.items() if row_count >= size), 1, -1):
            if totals[support >= min_df].sum() >= totals.sum() / 2:
                return support >= min_df
    return support > 0


def _resolve_threshold(name: str, value: Any, row_count: int) -> float:
    """Convert the parameter `name`, a count or a fraction, to a number of documents."""
    if isinstance(value, Integral) and int(value) >= 0:
        return int(value)
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return round(float(value) * row_count, 9)
    raise ValueError(f"{name} must be a nonnegative integer, or a fraction from 0.0 to 1.0, got {value!r}")
