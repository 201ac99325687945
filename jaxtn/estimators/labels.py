"""Class labels: extraction, missing values, encoding, and the levels of a hierarchy."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxtn.corpus import Corpus

UNLABELED = -1  # The code of a row with no label.


def get_labels(X: Any, y: Any, row_count: int) -> np.ndarray:
    """Return `y`, or the column of a Corpus's metadata that it names, or else the Corpus's labels."""
    if isinstance(y, str):
        if not isinstance(X, Corpus) or y not in X.metadata:
            raise ValueError(f"y names the column {y!r}, so X must be a Corpus with that in its metadata")
        y = X.metadata[y]
    elif y is None and (y := X.labels if isinstance(X, Corpus) else None) is None:
        raise ValueError(
            "a classifier requires y to be passed, but the target y is None: pass labels, or a Corpus read "
            "with label= (--label)"
        )
    # NumPy would turn a NaN in a list of strings into the string "nan".
    labels = np.asarray(y, object) if isinstance(y, list | tuple) else np.asarray(y)
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if len(labels) != row_count:
        raise ValueError(f"X has {row_count:,} documents, but y has {len(labels):,} labels")
    return labels


def get_labeled_mask(labels: np.ndarray) -> np.ndarray:
    """Mark the labels that are not None, NaN or the empty string."""
    labeled_mask = ~pd.isna(labels)
    if labels.dtype.kind in "OUT":
        labeled_mask[labeled_mask] = labels[labeled_mask] != ""
    return labeled_mask


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index among them or UNLABELED."""
    labeled_mask = get_labeled_mask(labels)
    values = labels[labeled_mask]
    if values.dtype == object:
        kinds = {isinstance(value, str) for value in values}
        if len(kinds) > 1:
            raise ValueError("the labels in y mix strings and numbers; use one type")
        values = values if kinds == {True} else np.array(values.tolist())
    classes, indices = np.unique(values, return_inverse=True)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("the labels in y contain infinity")
    if len(classes) < 2:
        raise ValueError(f"a classifier needs 2 classes or more, but y has {len(classes)} class(es)")
    check_classification_targets(classes[:20] if classes.dtype.kind != "f" else values)
    codes = np.full(len(labels), UNLABELED)
    codes[labeled_mask] = indices
    return classes, codes


def build_class_table(classes: np.ndarray, hierarchy: str | Mapping[Any, Any] | None) -> pd.DataFrame:
    """Return a row for each class, with a column for each depth of its ancestors and the column "class".

    An ancestor is included only if it has several classes below it, and fewer than its parent has.
    """
    paths = [_list_ancestors(name, hierarchy) for name in classes.tolist()]
    sizes = Counter(ancestor for path in paths for ancestor in path)
    rows = []
    for path in paths:
        pairs = zip(path, [len(classes), *(sizes[ancestor] for ancestor in path)], strict=False)
        names = [str(name) for name, parent_size in pairs if 1 < sizes[name] < parent_size]
        rows.append({f"depth {depth}": name for depth, name in enumerate(names, 1)})
    table = pd.DataFrame(rows, index=range(len(rows)), dtype=object)
    return table.assign(**{"class": [str(name) for name in classes]})


def _list_ancestors(name: Any, hierarchy: str | Mapping[Any, Any] | None) -> list[Any]:
    """Return the path from the root of `hierarchy` to the class `name`."""
    if hierarchy is None:
        return [name]
    if isinstance(hierarchy, str) and hierarchy:
        parts = str(name).split(hierarchy)
        return [hierarchy.join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    if not isinstance(hierarchy, Mapping):
        raise ValueError(f"hierarchy must be a separator or a mapping to parents, not {hierarchy!r}")
    path = [name]
    while (parent := hierarchy.get(path[0])) is not None and parent != path[0]:
        if parent in path:
            raise ValueError(f"hierarchy has a cycle through {parent!r}")
        path.insert(0, parent)
    return path
