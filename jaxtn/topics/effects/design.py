"""The design matrix of a formula, and the linear combinations of its coefficients that are estimated."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from jaxtn.corpus import Corpus
from jaxtn.corpus.dates import convert_to_years, read_times
from jaxtn.topics.effects.formula import Formula
from jaxtn.topics.groups import get_column, has_fractions, mask_blanks

_MAX_COEFFICIENTS, _MAX_TARGETS = 300, 1_000  # Limits on the design's columns, and on contrasts or margins.
_MAX_LEVELS = 12  # A numeric variable with more distinct values is continuous.
_CURVE_POINTS = 25  # Points at which the margins of a continuous variable are evaluated.
_CHECKED_ROWS = 5  # Documents whose rows of the design are built again alone, before any margin.
Values = str | Sequence[str] | Mapping[str, Sequence[Any] | None]


class Design:
    """A formula's model matrix over the complete, non-empty documents.

    Args:
        formula: a right-hand side in the notation of R and formulaic, such as "party + s(year)".
        corpus: the documents, whose metadata has the variables. Dates become years, such as 2020.5.
            Documents with no terms or a missing value are excluded, with a warning.
        date_format: of the dates, if they are ambiguous.

    Attributes:
        variables: the formula's columns, with a row for each document. Excluded rows are missing.
        rows: the indices of the included documents.
        matrix: those rows x coefficients.
        terms: the column indices of each term but the intercept.
    """

    def __init__(self, formula: str, corpus: Corpus, date_format: str | None = None) -> None:
        if not isinstance(formula, str):
            raise ValueError(f'formula must be a string, such as "party + year", not {formula!r}')
        self._date_format, self._formula = date_format, (parsed := Formula())
        with self._convert_errors(f"formula={formula!r}"):
            parsed.parse_text(formula)
        columns = {name: _read_variable(corpus, name, date_format) for name in parsed.identifiers}
        variables = pd.DataFrame(columns)
        self.rows = _find_complete_rows(variables, corpus.counts.sum(axis=1) > 0)
        self.variables = variables.iloc[self.rows].reindex(variables.index)
        self._data = variables.iloc[self.rows].reset_index(drop=True).apply(_validate_variable)
        with self._convert_errors(f"formula={formula!r}"):
            matrix = parsed.fit_matrix(self._data.apply(_convert_dates))
        if matrix.shape[1] > min(_MAX_COEFFICIENTS, len(self.rows) - 1):
            raise ValueError(
                f"formula={formula!r} has {matrix.shape[1]:,} coefficients for {len(self.rows):,} documents: "
                f"it must have fewer than the documents, and at most {_MAX_COEFFICIENTS}"
            )
        self.matrix = matrix.toarray().astype(np.float64)
        self._names = list(map(parsed.restore_names, parsed.spec.column_names))
        terms = parsed.spec.term_indices.items()
        self.terms = {parsed.restore_names(term): columns for term, columns in terms if term.degree}
        if not (is_finite := np.isfinite(self.matrix).all(axis=0)).all():
            raise ValueError(f"{self._names[is_finite.argmin()]} is not finite in every document")

    def select_coefficients(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the `term` and `family` of each coefficient but the intercept, and its unit vector."""
        families = {index: term for term, indices in self.terms.items() for index in indices}
        keys = [(self._names[index], family) for index, family in families.items()]
        return pd.DataFrame(keys, columns=["term", "family"]), np.eye(self.matrix.shape[1])[list(families)]

    def build_contrasts(self, values: Values) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the `term`, `family` and vector of the difference between each pair of margins."""
        keys, rows = [], []
        for name, points in self._resolve_points(values, allow_curve=False).items():
            if not 1 <= math.comb(len(points), 2) <= _MAX_TARGETS:
                raise ValueError(
                    f"contrasts requires two values of {name!r}, and at most {_MAX_TARGETS:,} pairs, but it "
                    f"has {len(points):,} values: list those to compare"
                )
            margins, means = self.build_margins({name: points})
            labels = margins[name].astype(str).str.removesuffix(".0")
            for first, second in combinations(range(len(points)), 2):
                keys.append((f"{name}: {labels[second]} - {labels[first]}", name))
                rows.append(means[second] - means[first])
        return pd.DataFrame(keys, columns=["term", "family"]), np.array(rows)

    def build_margins(self, values: Values) -> tuple[pd.DataFrame, np.ndarray]:
        """Return each combination of values, and the mean row of the design if every document had it."""
        points, data = self._resolve_points(values, allow_curve=True), self._data.apply(_convert_dates)
        if not 1 <= (size := math.prod(map(len, points.values()))) <= _MAX_TARGETS:
            raise ValueError(f"at= has {size:,} combinations of values, but must have 1 to {_MAX_TARGETS:,}")
        keys = pd.DataFrame(product(*points.values()), columns=list(points))
        # Documents that agree in the other variables have equal rows, so each distinct row is built once.
        sizes = data.assign(**data.loc[0, list(points)]).groupby(list(data), observed=True).size()
        distinct, weights = sizes.index.to_frame(index=False), sizes.to_numpy() / len(data)
        dtypes = {name: data[name].dtype for name in points if data[name].dtype.kind != "i"}
        ranks = np.linspace(0, len(data) - 1, _CHECKED_ROWS, dtype=int)
        with self._convert_errors(f"the formula at {points!s:.200}"):
            for row in np.argsort(self.matrix.sum(axis=1))[ranks]:
                if not np.allclose(self._formula.compute_matrix(data.iloc[[row]]), self.matrix[row]):
                    raise ValueError("a term depends on other documents, as a rank does: make it a column")
            records = keys.apply(_convert_dates).to_dict("records")
            tables = (distinct.assign(**point).astype(dtypes) for point in records)
            return keys, np.asarray_chkfinite([weights @ self._formula.compute_matrix(t) for t in tables])

    def _resolve_points(self, values: Values, allow_curve: bool) -> dict[str, list[Any]]:
        """Return the requested values, or else a variable's distinct values, or a grid over its range."""
        values = [values] if isinstance(values, str) else values
        if not isinstance(values, Sequence | Mapping) or not values:
            raise ValueError(f'expected variable names or a dict like {{"year": [1960]}}, not {values!r}')
        points = {}
        for name in values:
            if name not in list(self._data):
                raise ValueError(f"{name!r} is not in the formula, whose variables are {list(self._data)}")
            data = self._data[name]
            if isinstance(values, Mapping) and (requested := values[name]) is not None:
                requested = requested if np.ndim(requested) else [requested]
                points[name] = [self._parse_value(data, point) for point in requested]
            elif data.nunique() <= _MAX_LEVELS or self._formula.is_categorical(name):
                points[name] = data.drop_duplicates().sort_values().tolist()
            elif not allow_curve:
                raise ValueError(f"{name!r} has {data.nunique():,} values: list those to compare")
            elif data.dtype.kind == "M":
                unit = "D" if data.equals(data.dt.floor("D")) else data.dt.unit
                dates = pd.date_range(data.min(), data.max(), _CURVE_POINTS)
                points[name] = dates.floor(unit).unique().tolist()
            else:
                points[name] = np.linspace(data.min(), data.max(), _CURVE_POINTS).tolist()
        return points

    def _parse_value(self, data: pd.Series, point: Any) -> Any:
        """Convert `point` to the type of the variable `data`. The command line passes strings."""
        value = point
        if data.dtype.kind == "M" and re.fullmatch(r"\d{4}(\.\d+)?", str(point)):  # A year, such as 1990.5.
            year, fraction = divmod(float(point), 1)
            value = pd.Timestamp(int(year), 1, 1) + pd.Timedelta(days=round(fraction * 365.25))
        elif data.dtype.kind == "M":
            date_format = None if re.match(r"\d{4}-", str(point)) else self._date_format
            value = read_times([point], date_format).iloc[0]
        elif data.dtype.kind in "if":
            value = pd.to_numeric(point, errors="coerce")
        if data.dtype.kind in "ifM" and not self._formula.is_categorical(data.name):
            if pd.isna(value):
                raise ValueError(f"{data.name!r} is numeric, so it cannot be {point!r}")
            return value
        for level in (levels := data.drop_duplicates().tolist()):
            if level == value or str(level) == str(value):
                return level
        raise ValueError(f"{data.name!r} is never {point!r}: its values are {levels!s:.200}")

    @contextlib.contextmanager
    def _convert_errors(self, subject: str) -> Iterator[None]:
        """Convert the errors of formulaic, and of the Python code in a formula, to a one-line ValueError."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception as error:
            reason = self._formula.restore_names(error).partition("\n")[0]
            raise ValueError(f"cannot evaluate {subject}: {reason}") from error


def _read_variable(corpus: Corpus, name: str, date_format: str | None) -> pd.Series:
    """Return a metadata column as numbers, dates, booleans or categories, with NaN for missing values."""
    values = get_column(corpus, name)
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind == "b":
        return values
    values = mask_blanks(values).infer_objects()
    if date_format != "number" and not has_fractions(values):
        # Counts of days or seconds are already linear in time.
        date_format = None if date_format in ("unix", "excel") else date_format
        try:
            times = read_times(values, date_format, serials=False)
            values = times if times.dtype.kind == "M" else values
        except ValueError as error:
            if "the day or the month" in str(error):  # Ambiguous dates must not be treated as categories.
                raise
    is_numeric = values.dtype.kind in "biufM"
    return values if is_numeric else values.astype("string").astype(object).astype("category")


def _convert_dates(values: pd.Series) -> pd.Series:
    """Convert dates to fractional years, such as 2020.5. Return any other column unchanged."""
    return pd.Series(1970 + convert_to_years(values), values.index) if values.dtype.kind == "M" else values


def _find_complete_rows(variables: pd.DataFrame, nonempty_mask: np.ndarray) -> np.ndarray:
    is_missing = variables.isna()
    mask = nonempty_mask & ~is_missing.to_numpy().any(axis=1)
    counts = [("terms", (~nonempty_mask).sum()), *is_missing[nonempty_mask].sum().rename(repr).items()]
    causes = ", ".join(f"{count:,} have no {name}" for name, count in counts if count)
    if not mask.any():
        raise ValueError(f"all the documents are excluded: {causes}")
    if not mask.all():
        warnings.warn(f"{(~mask).sum():,} of {len(mask):,} documents are excluded: {causes}", stacklevel=4)
    return np.flatnonzero(mask)


def _validate_variable(values: pd.Series) -> pd.Series:
    """Convert a complete column to a type that formulaic supports. Reject a constant or an id."""
    n_distinct = values.nunique()
    if n_distinct < 2:
        raise ValueError(f"{values.name!r} is {values.iloc[0]!r} in every document, so it can have no effect")
    if not isinstance(values.dtype, pd.CategoricalDtype):
        wide_types = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}
        return values.astype(wide_types.get(values.dtype.kind, values.dtype))
    if n_distinct > _MAX_COEFFICIENTS:
        raise ValueError(
            f"{values.name!r} has {n_distinct:,} distinct values, such as {values.iloc[0]!r:.60}, but the "
            f"limit is {_MAX_COEFFICIENTS} coefficients. If they are dates, pass date_format= "
            "(--date-format); if they are authors or similar, pass the column as cluster= (--cluster)"
        )
    return values.cat.remove_unused_categories()
