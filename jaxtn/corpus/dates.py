"""Parsing a column of dates or numbers. Covariates and trends share this parser, so they always agree."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from jaxtn.corpus.formats.read_options import MISSING_MARKERS, format_hint

_DAY_AND_MONTH = r"^\W*(?:[^\W\d]+\W+)?(\d\d?) ?([/.-]) ?(\d\d?) ?\2 ?\d\d"
_HAS_YEAR = r"\d{4}|\d\W+\w+\W+\d\d"
_YEAR, _MONTH, _DAY = r"(?:1[6-9]|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_COMPACT_FORMATS = {
    "%Y%m": _YEAR + _MONTH,
    "%Y%m%d": _YEAR + _MONTH + _DAY,
    "%Y%m%d%H%M%S": _YEAR + _MONTH + _DAY + r"[0-2]\d[0-5]\d[0-5]\d",
}
_UNIX_RANGE, _EXCEL_RANGE = (6.3e8, 2.2e9), (32_874, 51_136)  # Serial dates are detected from 1990 to 2040.
_SERIAL_YEAR_RANGE = (1980, 2060)  # A serial `date_format` converts only the metadata within these years.
_UNIX_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MAX_UNIX_SECONDS = 1e11  # A larger timestamp is in a finer unit.
_EXCEL_UNIX_EPOCH = 25_569  # Excel's serial number for 1970-01-01.
_PROBE_ROWS = 20  # Rows that are tried first, so that most non-date columns fail quickly.
_FORMAT_HINT = f"pass a format such as {format_hint(date_format='%d/%m/%Y')}"
# A time, then the name of its zone. pandas accepts only UTC and GMT.
_ZONE_NAME = r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?(?!OCT|SEPT|AUGUST|SAT)([A-Z]{1,4}T|UTC|MSK)\b(?! ?[+-]\d)"
_ZONE_HOURS = {
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "UTC": 0,
    "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11,
}  # fmt: skip
_REWRITE_RULES = (
    # dateutil reads GMT+1 as one hour behind UTC, as POSIX does. In data it means one hour ahead.
    (re.compile(r"\s*(?:GMT|UTC) ?(?=[+-]\d)"), " "),
    (re.compile(r"\s*\([^()]*\)$"), ""),  # JavaScript's "(Central European Time)".
    (re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]"), r"\1-\2-\3"),
    (re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월]$"), r"\1-\2"),
    (re.compile(r"(?i)^q([1-4])\W*(\d{4})$"), r"\2Q\1"),
    (re.compile(r"(?i)^(\d{4})\W*q([1-4])$"), lambda match: f"{match[1]}-{3 * int(match[2]) - 2:02}"),
)


def read_times(
    values: Any, date_format: str | None = None, *, serials: bool = True, day_first: bool | None = None
) -> pd.Series:
    """Return dates as `datetime64`, and plain numbers, such as years, as numbers. The index starts at 0.

    Times in a single zone keep their local time; mixed zones are converted to UTC. Whether the day or the
    month comes first is decided once, for the entire column. 202210 and 20221001 are dates.

    Args:
        values: a column of dates, numbers or strings. Blank cells and "NA" are missing.
        date_format: a pattern such as "%d/%m/%Y"; "unix" for seconds or milliseconds since 1970; "excel" for
            a spreadsheet's serial day numbers; or "number" to keep numbers unchanged.
        serials: read numbers in the range of Unix times as dates, and raise ValueError for those in the range
            of Excel's serial days. A covariate needs neither, since both are linear in time.
        day_first: how to read 03/04/2021 if no date in the column decides it. None raises ValueError.

    Example:
        >>> read_times(["25/04/2021", "03/05/2021"]).dt.month.tolist()
        [4, 5]
        >>> str(read_times([44835], "excel")[0].date())
        '2022-10-01'
    """
    values = pd.Series(values).reset_index(drop=True)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.start_time
    if values.dtype.kind == "M":
        return pd.to_datetime(values).dt.tz_localize(None)
    expects_numbers = date_format == "number" or not (date_format or serials)
    if values.dtype.kind == "f" and expects_numbers and (values % 1 > 0).any():
        return values  # Measurements, which need no conversion to strings.
    codes, unique_values = pd.factorize(values)
    strings = pd.Series([_normalize_value(value) for value in unique_values], dtype=object)
    strings = strings[~strings.str.lower().isin(MISSING_MARKERS)] if len(strings) else strings
    if not len(strings):
        raise ValueError("the date column is empty")
    numbers = pd.to_numeric(strings, errors="coerce").replace([np.inf, -np.inf], np.nan)
    if date_format in ("unix", "excel", "number"):
        times = _convert_serials(numbers, date_format)
    elif date_format is not None:
        times = _parse_dates(strings, date_format)
    elif numbers.notna().all():
        times = _infer_numeric_dates(strings, numbers, serials)
    else:
        times = _infer_text_dates(strings, day_first)
    if len(invalid := strings[times.isna()]):
        raise ValueError(f"{invalid.iloc[0]!r:.60} is not a valid date or number; fix it or {_FORMAT_HINT}")
    return times.reindex(codes).reset_index(drop=True)


def convert_to_years(times: pd.Series) -> np.ndarray:
    """Convert the result of `read_times` to floats: dates to years since 1970, and missing values to NaN."""
    if times.dtype.kind == "M":
        times = (times - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(days=365.25).as_unit("s")
    return times.to_numpy(dtype=np.float64, na_value=np.nan)


def try_parse_dates(values: pd.Series, date_format: str) -> pd.Series | None:
    """Return the column as dates if `date_format` matches all of it, and otherwise None."""
    try:
        read_times(values[values.notna() & (values != "")][:_PROBE_ROWS], date_format)
        times = read_times(values, date_format)
    except ValueError, TypeError:
        return None
    if times.dtype.kind != "M":
        return None
    return times if "%" in date_format or times.dt.year.dropna().between(*_SERIAL_YEAR_RANGE).all() else None


def is_blank(values: pd.Series) -> bool:
    """Return whether every cell of a column is missing."""
    return all(_normalize_value(value).lower() in MISSING_MARKERS for value in values.dropna().unique())


def is_day_first(values: pd.Series) -> bool | None:
    """Return whether a column's dates put the day before the month, or None if they do not decide it."""
    fields = values.astype(str).str.extract(_DAY_AND_MONTH).dropna()
    first_is_day, second_is_day = ((fields[group].astype(int) > 12).any() for group in (0, 2))
    return None if first_is_day == second_is_day else bool(first_is_day)


def _normalize_value(value: Any) -> str:
    is_integer = isinstance(value, bool | np.bool_) or (isinstance(value, float) and value.is_integer())
    return unicodedata.normalize("NFKC", str(int(value) if is_integer else value)).strip()


def _infer_numeric_dates(strings: pd.Series, numbers: pd.Series, serials: bool) -> pd.Series:
    for date_format, pattern in _COMPACT_FORMATS.items():
        if strings.str.fullmatch(pattern).all():
            return _parse_dates(strings, date_format)
    if serials and any((numbers / scale).between(*_UNIX_RANGE).all() for scale in _UNIX_UNITS.values()):
        return _convert_serials(numbers, "unix")
    if serials and numbers.between(*_EXCEL_RANGE).all():
        hint = f"pass {format_hint(date_format='excel')} if so, and --date-format number if not"
        raise ValueError(f"{strings.iloc[0]} may be a spreadsheet's serial date; {hint}")
    return numbers


def _convert_serials(numbers: pd.Series, date_format: str) -> pd.Series:
    if date_format == "number":
        return numbers
    if date_format == "excel":
        return pd.to_datetime((numbers - _EXCEL_UNIX_EPOCH) * 86_400, unit="s", errors="coerce").dt.round("s")
    units = (unit for unit, scale in _UNIX_UNITS.items() if numbers.abs().max() / scale < _MAX_UNIX_SECONDS)
    return pd.to_datetime(numbers, unit=next(units, "ns"), errors="coerce")


def _infer_text_dates(strings: pd.Series, day_first: bool | None) -> pd.Series:
    times = _parse_dates(strings, "ISO8601")
    if times.notna().all():
        return times
    for pattern, replacement in _REWRITE_RULES:
        strings = strings.str.replace(pattern, replacement, regex=True)
    zones = strings.str.extract(_ZONE_NAME)[1]
    if zones.nunique(dropna=False) > 1 and (unknown := sorted(set(zones.dropna()) - set(_ZONE_HOURS))):
        raise ValueError(f"the time zone {unknown[0]} is ambiguous; replace it by its offset, such as +0530")
    strings = strings.str.replace(_ZONE_NAME, lambda m: f"{m[1]} {_ZONE_HOURS.get(m[2], 0):+03}", regex=True)
    # The parser fills in absent fields, so it would accept "March" or "3" as a date.
    strings = strings.where(strings.str.contains(_HAS_YEAR), "?")
    if not strings.str.match(r"\d{4}").all() and _resolve_day_first(strings, day_first):
        # With `dayfirst`, pandas would also read 2021/03/04 as April 3, so swap the day and month instead.
        strings = strings.str.replace(_DAY_AND_MONTH, lambda m: f"{m[3]}/{m[1]}/{m[0][-2:]}", regex=True)
    return _parse_dates(strings, "mixed")


def _parse_dates(strings: pd.Series, date_format: str) -> pd.Series:
    try:
        times = pd.to_datetime(strings, format=date_format)
    except ValueError:  # The zones differ, or a cell is not a date.
        times = pd.to_datetime(strings, format=date_format, errors="coerce", utc=True)
    return times.dt.tz_localize(None)


def _resolve_day_first(strings: pd.Series, default: bool | None) -> bool:
    """Decide, once for the entire column, whether 03/04/2021 is in April."""
    if (detected := is_day_first(strings)) is not None:
        return detected
    fields = strings.str.extract(_DAY_AND_MONTH).dropna()
    if not (fields[0].astype(int) > 12).any():  # Otherwise the column has dates in both orders.
        if default is not None:
            return default
        if ((fields[1] == ".") | (fields[0].astype(int) == fields[2].astype(int))).all():
            return bool(len(fields))
    example = strings[fields.index[0]]
    raise ValueError(f"cannot determine whether the day or the month is first in {example!r}; {_FORMAT_HINT}")
