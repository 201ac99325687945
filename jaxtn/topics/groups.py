"""Metadata columns, and the assignment of documents to groups and periods. Dates may be strings."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jaxtn.corpus import Corpus
from jaxtn.corpus.dates import read_times

_PERIODS = {  # The pandas frequency code, and the length in days.
    "hour": ("h", 1 / 24),
    "day": ("D", 1),
    "week": ("W", 7),
    "month": ("M", 30.4),
    "quarter": ("Q", 91.3),
    "year": ("Y", 365.25),
    "decade": ("Y", 3652.5),
}
_MAX_PERIODS = 40  # `period="auto"` selects the shortest period that gives at most about this many.


def get_column(corpus: Corpus, key: Any) -> pd.Series:
    """Return the metadata column named `key`, in any letter case; or `key` itself if it is a sequence."""
    if not isinstance(key, str):
        if np.ndim(key) != 1 or len(key) != len(corpus):
            raise ValueError(f"expected a column name or {len(corpus):,} values, not shape {np.shape(key)}")
        return pd.Series(key, name=getattr(key, "name", None) or "given values").reset_index(drop=True)
    names = list(corpus.metadata.columns)
    matches = [key] if key in names else [name for name in names if str(name).casefold() == key.casefold()]
    if len(matches) != 1:
        raise ValueError(f"there is no column {key!r}: the documents have {names or 'no metadata'}")
    return corpus.metadata[matches[0]]


def select_named_columns(corpus: Corpus, *keys: Any) -> pd.DataFrame:
    """Return the only metadata that an output may contain: the label, and the names among `keys`."""
    columns = [get_column(corpus, str(key)) for key in (corpus.label, *keys) if isinstance(key, str)]
    return pd.DataFrame({values.name: values for values in columns}, corpus.metadata.index)


def mask_blanks(values: pd.Series) -> pd.Series:
    """Replace blank strings by missing values, and convert lists and other mixed objects to strings."""
    if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype):
        return values
    values = values.astype(object)
    if pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer", "unknown-array"):
        values = values.map(str, na_action="ignore")
    return values.mask(values.isin([value for value in values.dropna().unique() if not str(value).strip()]))


def has_fractions(values: pd.Series) -> bool:
    """Return whether a column contains non-integer numbers, which cannot be dates or labels."""
    return values.dtype.kind == "f" and bool((values.dropna() % 1).any())


def assign_groups(
    corpus: Corpus, by: Any, over: Any, period: str | float = "auto", date_format: str | None = None
) -> pd.DataFrame:
    """Return each document's `group`, if `by` is set, and its `period` and `period_end`, if `over` is.

    `attrs` has the names of the two columns.
    """
    groups = pd.DataFrame(index=range(len(corpus)))
    if by is not None:
        groups["group"] = mask_blanks(values := get_column(corpus, by))
        groups.attrs["by"] = values.name
    if over is not None:
        times = read_times(values := get_column(corpus, over), date_format)
        groups.attrs["over"] = values.name
        groups["period"], groups["period_end"] = compute_period_bounds(times, period)
    elif period != "auto":
        raise ValueError(f"period={period!r} requires a column of dates: pass over= (--over)")
    return groups


def compute_period_bounds(times: pd.Series, period: str | float = "auto") -> tuple[pd.Series, pd.Series]:
    """Return the start of each time's period, and the start of the next period.

    "auto" is the shortest period that gives about 40 or fewer. With it, up to 40 distinct numbers are each a
    period of zero width.
    """
    if times.dtype.kind != "M":
        return _compute_bin_edges(times, period)
    if period == "auto":
        days = (times.max().to_pydatetime(False) - times.min().to_pydatetime(False)).total_seconds() / 86400
        period = next((name for name, (_, size) in _PERIODS.items() if days <= size * _MAX_PERIODS), "decade")
    if period not in _PERIODS:
        raise ValueError(f"for dates, period must be auto, {', '.join(_PERIODS)}, not {period!r}")
    spans, step = times.dt.to_period(_PERIODS[str(period)][0]), 10 if period == "decade" else 1
    spans = spans - (times.dt.year.fillna(0).to_numpy(int) % step)
    return spans.dt.start_time, (spans + step).dt.start_time


def find_period_name(length: pd.Timedelta) -> str:
    """Return the name of the period whose length is nearest to `length`."""
    return min(_PERIODS, key=lambda name: abs(math.log(length / pd.Timedelta(days=_PERIODS[name][1]))))


def _compute_bin_edges(numbers: pd.Series, period: str | float) -> tuple[pd.Series, pd.Series]:
    if period == "auto":
        if numbers.nunique() <= _MAX_PERIODS:
            return numbers.convert_dtypes(), numbers.convert_dtypes()
        min_width = (numbers.max() - numbers.min()) / _MAX_PERIODS
        unit = 10.0 ** math.floor(math.log10(min_width))
        period = next(step * unit for step in (1, 2, 5, 10) if step * unit >= min_width)
    width = pd.to_numeric({"year": 1, "decade": 10}.get(str(period), period), errors="coerce")
    if not 0 < width < math.inf:
        raise ValueError(f"for numbers, period must be auto, year, decade or a width, not {period!r}")
    bins = np.floor((numbers / width).round(9))
    return (bins * width).round(12).convert_dtypes(), ((bins + 1) * width).round(12).convert_dtypes()
