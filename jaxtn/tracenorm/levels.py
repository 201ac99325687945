"""Levels: design matrices from metadata, for classes, sub-classes, crossed factors and covariates."""

import warnings
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import linalg

from jaxtn.corpus.dates import convert_to_years, is_blank, is_day_first, read_times
from jaxtn.storage import storable

_SEPARATOR = "/"  # Joins the names of nested columns, and of their groups.
_REFERENCE_GROUP = "(none)"  # The group of the rows whose dummies are all 0.
_UNKNOWN_FORMAT = "numbers or dates"  # The format of a covariate in a file that did not record it.
_COLLINEARITY_RTOL = 1e-6  # A covariate is redundant if its residual on the previous ones is below this.


@storable("Level", formats="readings", is_dummy_coded="dummies")
class Level(NamedTuple):
    """A factor, whose groups are the combinations of `columns`; or the covariates, each its own group.

    Attributes:
        name: the factor's columns, or "covariates".
        columns: the metadata columns that it reads.
        groups: the name of each column of the design.
        means: for covariates, the value subtracted from each.
        scales: for covariates, the value by which each is then divided.
        formats: for covariates, the format of each: "numbers", "dates", "day first" or "month first".
        is_dummy_coded: the factor is coded as 0/1 columns, and a row's group is the column with its 1.
    """

    name: str
    columns: tuple[str, ...]
    groups: np.ndarray
    means: np.ndarray | None = None
    scales: np.ndarray | None = None
    formats: tuple[str, ...] = ()
    is_dummy_coded: bool = False

    def build_design(self, metadata: pd.DataFrame) -> sparse.csr_array:
        """Return documents x groups. A missing value, column or unseen group gives a row of zeros.

        A missing column and an unseen group are also reported, by a warning.
        """
        if missing := [name for name in self.columns if _find_column(metadata, name) is None]:
            warnings.warn(
                f"the model was fitted with the column {', '.join(map(repr, missing))}, which these "
                "documents lack, so its effect is not removed from them; pass it in their metadata",
                stacklevel=2,
            )
        if self.means is not None:
            pairs = zip_longest(self.columns, self.formats, fillvalue=_UNKNOWN_FORMAT)
            values = np.column_stack([_parse_covariate(metadata, *pair)[0] for pair in pairs])
            return sparse.csr_array(np.nan_to_num((values - self.means) / self.scales))
        groups = (_decode_dummies if self.is_dummy_coded else _name_groups)(metadata, self.columns)
        codes = pd.Index(self.groups, dtype=object).get_indexer(groups)
        if len(unseen := groups[(codes < 0) & pd.notna(groups)]):
            warnings.warn(
                f"{len(unseen):,} of the documents are in a group of {self.name!r} that the model has not "
                f"seen, such as {unseen[0]!r}, so no effect of that level is removed from them",
                stacklevel=2,
            )
        rows = np.flatnonzero(codes >= 0)
        return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(codes), len(self.groups)))


def find_levels(metadata: pd.DataFrame, factors: Any, covariates: Any) -> list[Level]:
    """Return the levels of `factors` and `covariates`. Each redundant column is excluded, with a warning.

    A factor is a column name, or a path from class to sub-class: a tuple of names, or "class/sub".
    Covariates that are the dummies of one factor become that factor: penalized as numbers, they would give
    a fit that depends on the reference category.
    """
    paths = [_parse_path(metadata, factor) for factor in _list_names(factors)]
    names = [_resolve_name(metadata, name) for name in _list_names(covariates)]
    parsed = {name: _parse_covariate(metadata, name) for name in names}
    prefixes = dict.fromkeys(path[:depth] for path in paths for depth in range(1, len(path) + 1))
    candidates = [(_SEPARATOR.join(columns), columns, False) for columns in prefixes]
    for columns in _find_dummy_sets({name: values for name, (values, _) in parsed.items()}):
        candidates.append(("+".join(columns), columns, True))
        parsed = {name: covariate for name, covariate in parsed.items() if name not in columns}
    levels, partitions = [], {np.arange(len(metadata)).tobytes(): "the documents themselves"}
    for name, columns, is_dummy_coded in candidates:
        codes, groups = pd.factorize((_decode_dummies if is_dummy_coded else _name_groups)(metadata, columns))
        if codes.min() == codes.max():
            _warn_excluded(name, "is constant")
        elif (key := codes.astype(np.intp).tobytes()) in partitions:
            _warn_excluded(name, f"defines the same groups as {partitions[key]}")
        else:
            partitions[key] = repr(name)
            levels.append(Level(name, columns, np.sort(groups), is_dummy_coded=is_dummy_coded))
    return levels + _build_covariate_level(parsed, len(metadata))


def _find_dummy_sets(covariates: dict[str, np.ndarray]) -> list[tuple[str, ...]]:
    """Group the 0/1 columns into mutually exclusive sets of two or more."""
    sets: list[tuple[list[str], np.ndarray]] = []
    for name, values in covariates.items():
        if set(np.unique(values[~np.isnan(values)])) != {0, 1}:
            continue
        # The dummies of a factor are listed together, so the latest set is tried first.
        for names, covered_mask in reversed(sets):
            if not covered_mask[values == 1].any():
                names.append(name)
                covered_mask[values == 1] = True
                break
        else:
            sets.append(([name], values == 1))
    return [tuple(names) for names, _ in sets if len(names) > 1]


def _decode_dummies(metadata: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    values = np.column_stack([_parse_covariate(metadata, name, "numbers")[0] for name in columns])
    invalid_mask = (np.nansum(values, axis=1) > 1) | (np.nan_to_num(values) % 1 != 0).any(axis=1)
    if invalid_mask.any():
        raise ValueError(
            f"the covariates {', '.join(columns)} were fitted as the dummies of one factor, so a row may "
            f"have a 1 in only one of them and 0 in the others, but row {invalid_mask.argmax() + 1} does not"
        )
    default = np.where(np.isnan(values).any(axis=1), np.array(None), _REFERENCE_GROUP)
    is_one = values == 1
    return np.where(is_one.any(axis=1), np.array(columns, object)[is_one.argmax(axis=1)], default)


def _build_covariate_level(covariates: dict[str, tuple[np.ndarray, str]], row_count: int) -> list[Level]:
    """Return one level of the linearly independent `covariates`, or no level if there are none."""
    moments, basis = {}, np.zeros((row_count, 0))
    for name, (values, _) in covariates.items():
        observed = np.sort(values[~np.isnan(values)])
        if not len(observed) or observed[0] == observed[-1]:
            _warn_excluded(name, "is constant")
            continue
        standardized = np.nan_to_num(values - observed.mean()) / observed.std()
        residual = standardized - basis @ (basis.T @ standardized)
        if (norm := np.linalg.norm(residual)) < _COLLINEARITY_RTOL * np.linalg.norm(standardized):
            _warn_excluded(name, "is collinear with the covariates before it")
            continue
        moments[name], basis = (observed.mean(), observed.std()), np.column_stack([basis, residual / norm])
    if not moments:
        return []
    means, scales = np.array(list(moments.values())).T
    formats = tuple(covariates[name][1] for name in moments)
    return [Level("covariates", tuple(moments), np.array(list(moments), object), means, scales, formats)]


def _warn_excluded(name: str, reason: str) -> None:
    warnings.warn(f"the column {name!r} {reason}, so it is excluded from the levels", stacklevel=2)


def _list_names(names: Any) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def _parse_path(metadata: pd.DataFrame, factor: Any) -> tuple[str, ...]:
    if not isinstance(factor, list | tuple):
        factor = str(factor).split(_SEPARATOR) if _find_column(metadata, str(factor)) is None else [factor]
    return tuple(_resolve_name(metadata, name) for name in factor)


def _resolve_name(metadata: pd.DataFrame, name: Any) -> str:
    if (column := _find_column(metadata, str(name))) is None:
        names = ", ".join(map(str, metadata.columns)) or "none: fit on a Corpus, or pass metadata="
        raise ValueError(f"there is no column of metadata named {name!r}. The columns are {names}")
    return str(column.name)


def _find_column(metadata: pd.DataFrame, name: str) -> pd.Series | None:
    for normalize in (str, str.casefold):
        for index, column in enumerate(metadata.columns):
            if normalize(str(column)) == normalize(name):
                return metadata.iloc[:, index]
    return None


def _name_groups(metadata: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return each row's group name, or None if a value is missing. 2020 and 2020.0 are one group."""
    parts = []
    for name in columns:
        column = _find_column(metadata, name)
        codes, values = pd.factorize(np.full(len(metadata), None) if column is None else column)
        texts = (str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values.tolist())
        escaped = (text.replace(_SEPARATOR, "\\/") if len(columns) > 1 else text for text in texts)
        parts.append(np.array([*escaped, ""], object)[codes])
    return np.array([_SEPARATOR.join(row) if all(row) else None for row in zip(*parts, strict=True)], object)


def _parse_covariate(metadata: pd.DataFrame, name: str, fit_format: str = "") -> tuple[np.ndarray, str]:
    """Return a column as floats, with dates as years and NaN for missing values, and its format.

    New documents are parsed in `fit_format`, the format in the fit, since a few rows may not determine it.
    """
    column = _find_column(metadata, name)
    if column is None or is_blank(column):
        return np.full(len(metadata), np.nan), fit_format or "numbers"
    is_numeric = column.dtype.kind in "biuf"
    if is_numeric and np.isinf(column.to_numpy(np.float64, na_value=np.nan)).any():
        raise ValueError(f"the covariate {name!r} contains an infinite value")
    kind = "number" if fit_format == "numbers" or (fit_format == _UNKNOWN_FORMAT and is_numeric) else None
    day_first = {"day first": True, "month first": False}.get(fit_format)
    try:
        times = read_times(column, kind, serials=bool(fit_format), day_first=day_first)
    except ValueError as error:
        raise ValueError(f"the covariate {name!r} must contain numbers or dates: {error}") from None
    actual, other = ("dates", "numbers") if times.dtype.kind == "M" else ("numbers", "dates")
    if fit_format not in ("", _UNKNOWN_FORMAT) and (actual == "dates") == (fit_format == "numbers"):
        raise ValueError(f"the covariate {name!r} contained {other} in the fit, but contains {actual} here")
    day_first = is_day_first(column) if actual == "dates" and column.dtype.kind == "O" else None
    return convert_to_years(times), {True: "day first", False: "month first", None: actual}[day_first]


def regress_on_levels(
    designs: Sequence[sparse.csr_array], factors: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Regress the document factors on all the levels jointly, and return each level's coefficients.

    The penalty splits a group's effect between its level and its documents, and this estimates the documents'
    part. A ridge penalty of one document keeps a small group from absorbing its members' factors.
    """
    if not designs or not factors.shape[1]:
        return []
    design = sparse.hstack(designs, format="csr")
    weighted = design.T @ sparse.diags_array(weights)
    normal = weighted @ design + sparse.eye_array(design.shape[1])
    means = linalg.splu(sparse.csc_array(normal)).solve(weighted @ factors).astype(factors.dtype)
    return np.split(means, np.cumsum([part.shape[1] for part in designs])[:-1])
