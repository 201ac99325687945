"""Serialization of Python values as JSON and numeric arrays."""

import datetime
import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload
from zipfile import ZipFile

import numpy as np
import pandas as pd
from scipy import sparse

import jaxtn

_CLASSES: dict[str, Any] = {}  # By stored name.
_STORED_NAMES: dict[type, tuple[str, dict[str, str]]] = {}  # Of each class and of its renamed fields.
# scikit-learn attaches these to an estimator to route a pipeline's arguments and callbacks.
_UNSAVED_ATTRIBUTES = ("_metadata_request", "_skl_callbacks", "_parent_callback_ctx")


@overload
def storable[T: type](target: T, /) -> T: ...
@overload
def storable[T: type](target: str, /, **stored_fields: str) -> Callable[[T], T]: ...
def storable(target: Any, /, **stored_fields: str) -> Any:
    """Register a class for saving: `@storable("StoredName", attribute="stored_name")`, or `@storable`.

    A NamedTuple is saved by its fields; any other class by its instance attributes, or by the result of its
    `_get_stored_state()`. The stored names are part of the file format, and the names in the code are not. A
    class whose state has changed defines a static `_migrate_state(state, version)`, which upgrades the state
    of an older file. Loading calls `_validate_state()`, if it is defined.

    Args:
        target: the stored name, which must be unique; or the class, to store it under its own name.
        stored_fields: for each attribute that is stored under another name, that name.
    """

    def register_class(cls: type) -> type:
        name = target if isinstance(target, str) else cls.__name__
        if (module := _CLASSES.get(name, cls).__module__) != cls.__module__:
            raise TypeError(f"{module} already has a storable class named {name}")
        _CLASSES[name], _STORED_NAMES[cls] = cls, (name, stored_fields)
        return cls

    return register_class if isinstance(target, str) else register_class(target)


def encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return JSON for `value`, moving its numeric arrays to `arrays`. A JSON object is one tagged value."""
    encode_child = partial(encode_value, arrays=arrays)
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if value is pd.NA or value is pd.NaT:
        return None
    if type(value) in _STORED_NAMES:
        if isinstance(value, tuple):
            state = dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
        else:
            state = value._get_stored_state() if hasattr(value, "_get_stored_state") else vars(value)
            state = _drop_local_state(state)
        name, stored_fields = _STORED_NAMES[type(value)]
        fields = {stored_fields.get(key, key): encode_child(item) for key, item in state.items()}
        return {"object": [name, fields]}
    if isinstance(value, list):
        return [encode_child(item) for item in value]
    if isinstance(value, tuple | range) and not hasattr(value, "_fields"):
        return {"tuple": [encode_child(item) for item in value]}
    if isinstance(value, set | frozenset):
        return {"set": [encode_child(item) for item in sorted(value)]}
    if isinstance(value, dict):
        return {"dict": [[encode_child(key), encode_child(item)] for key, item in value.items()]}
    if isinstance(value, pd.DataFrame):
        columns = [pd.Index(column, dtype=column.dtype, tupleize_cols=False) for _, column in value.items()]
        return {"table": encode_child([value.index, value.columns, columns])}
    if isinstance(value, pd.Series):
        return {"series": encode_child([value.to_frame(), value.name])}
    if isinstance(value, pd.MultiIndex):
        return {"levels": encode_child([value.get_level_values(level) for level in range(value.nlevels)])}
    if isinstance(value, pd.Index):
        if isinstance(value.dtype, pd.CategoricalDtype):
            codes, dtype = pd.Categorical(value).codes, value.dtype
            return {"categories": encode_child([codes, dtype.categories, bool(dtype.ordered), value.name])}
        cells = np.asarray(value, dtype=None if isinstance(value.dtype, np.dtype) else object)
        return {"column": encode_child([cells, str(value.dtype), value.name])}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        return {"sparse": encode_child([matrix.data, matrix.indices, matrix.indptr, matrix.shape])}
    if isinstance(value, datetime.timedelta):
        return {"duration": pd.Timedelta(value).value}
    for tag, cls in (("time", datetime.datetime), ("day", datetime.date), ("clock", datetime.time)):
        if isinstance(value, cls):
            return {tag: value.isoformat()}
    if isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype")):
        return np.dtype(value).name
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "OUT":
            return {"items": encode_child([array.ravel().tolist(), array.shape, array.dtype.kind == "U"])}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return {"function": None}
    raise TypeError(f"cannot save a value of type {type(value).__name__}")


def decode_value(node: Any, archive: ZipFile, function: Callable[..., Any], old_version: int | None) -> Any:
    """Invert `encode_value`. `old_version` is the file's format version, or None if it is current."""
    decode_child = partial(decode_value, archive=archive, function=function, old_version=old_version)
    if isinstance(node, list):
        return [decode_child(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag == "array":
        return _read_array(archive, f"{body}.npy")
    if tag == "function":
        return function
    if tag == "object":
        cls = _find_class(body[0])
        return _restore_object(cls, {key: decode_child(item) for key, item in body[1].items()}, old_version)
    return _BUILDERS[tag](decode_child(body))


def check_sparse_indices(matrix: Any) -> Any:
    """Return a compressed sparse matrix, or raise ValueError if compiled code would read out of bounds."""
    matrix.check_format(full_check=True)
    if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this check if the last offset is not positive.
        raise ValueError("indptr must be a non-decreasing sequence")
    return matrix


def _drop_local_state(state: dict[str, Any]) -> dict[str, Any]:
    """Remove what belongs to this process or machine. A checkpoint's path would reveal directory names."""
    state = {key: item for key, item in state.items() if key not in _UNSAVED_ATTRIBUTES}
    if isinstance(parameters := state.get("model_params"), Mapping):
        state["model_params"] = {key: item for key, item in parameters.items() if key != "checkpoint"}
    return state | {"checkpoint": None} if "checkpoint" in state else state


def _read_array(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        try:
            return np.lib.format.read_array(member, allow_pickle=False)
        except MemoryError as error:
            if math.prod(getattr(error, "shape", ())) > archive.getinfo(name).file_size:
                raise ValueError(f"{name} is smaller than the shape that it declares") from error
            raise


def _find_class(name: str) -> Any:
    """Find a storable class. Importing a public name registers its classes, so import no more than needed."""
    for public_name in sorted(jaxtn.__all__, key=lambda public_name: public_name != name):
        if name in _CLASSES:
            break
        getattr(jaxtn, public_name)
    return _CLASSES[name]


def _restore_object(cls: Any, state: dict[str, Any], old_version: int | None) -> Any:
    attributes = {stored: name for name, stored in _STORED_NAMES[cls][1].items()}
    state = {attributes.get(key, key): item for key, item in state.items()}
    if old_version is not None and hasattr(cls, "_migrate_state"):
        state = cls._migrate_state(state, old_version)
    if issubclass(cls, tuple):
        return cls(**state)
    instance = object.__new__(cls)
    vars(instance).update(_drop_local_state(state))  # Earlier releases saved the checkpoint's path.
    if hasattr(cls, "_validate_state"):
        instance._validate_state()
    return instance


def _build_table(parts: list[Any]) -> pd.DataFrame:
    index, names, columns = parts
    cells = {position: pd.Series(column, dtype=column.dtype) for position, column in enumerate(columns)}
    return pd.DataFrame(cells, index=range(len(index))).set_axis(index).set_axis(names, axis="columns")


def _build_item_array(parts: list[Any]) -> np.ndarray:
    items, shape, is_fixed_width = parts
    array = np.fromiter(items, object, len(items)).reshape(shape)
    return array.astype(str) if is_fixed_width else array


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "set": frozenset,
    "dict": dict,
    "time": pd.Timestamp,
    "day": datetime.date.fromisoformat,
    "clock": datetime.time.fromisoformat,
    "duration": pd.Timedelta,
    "series": lambda parts: parts[0].iloc[:, 0].rename(parts[1]),
    "levels": pd.MultiIndex.from_arrays,
    "items": _build_item_array,
    "table": _build_table,
    "column": lambda parts: pd.Index(parts[0], dtype=parts[1], name=parts[2], tupleize_cols=False),
    "categories": lambda parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts[:3]), name=parts[3]),
    "sparse": lambda parts: check_sparse_indices(sparse.csr_array(tuple(parts[:3]), shape=parts[3])),
}
