"""Interpreting the cells of a column as counts, metadata or text."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
import regex

from jaxtn.corpus.dates import try_parse_dates
from jaxtn.corpus.formats.read_options import MISSING_MARKERS, ReadOptions, format_hint, to_list
from jaxtn.corpus.text.segmentation import UNSPACED

# No leading zeros and at most 15 digits. Anything else is a code, which conversion to a number would alter.
_INTEGER = r"0|[1-9]\d{0,14}|[1-9]\d{0,2}(?:[%s ']\d{3}){1,4}"
_NUMBER = {
    decimal: re.compile(rf"[+-]?(?=.?\d)(?:{_INTEGER % group})?(?:[{decimal}]\d+)?(?:[eE][+-]\d+)?", re.ASCII)
    for decimal, group in (".,", ",.")
}
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[+-]\d+)?", re.ASCII)
_PLAIN_TYPES = frozenset((str, int))
_FORMULA_ERROR = r"#[a-z/0]+[!?]"  # Such as a spreadsheet's #DIV/0!.
MISSING_NUMBER = re.compile("|".join([*map(re.escape, MISSING_MARKERS), _FORMULA_ERROR]), re.I)
_MIN_MERGED_LABEL_LENGTH = 4  # A shorter label is a code, so its case is significant.
_ALPHANUMERIC_CODE = re.compile(r"[a-z]+\d[a-z\d]*")
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_UNSPACED_WORD_LENGTH = 3  # Characters counted as one word in a script without spaces.
_TEXT_SAMPLE, _NUMBER_SAMPLE = 200, 20  # Cells sampled to estimate text length, and to detect numbers.
_MAX_TEXT_LENGTH, _MAX_NUMBER_LENGTH = 5_000, 100  # Characters examined in one cell.


def format_cell(value: Any) -> str:
    """Return a cell as a string: empty for a missing value, and "7" for 7.0."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def format_cells(values: Any) -> list[str]:
    """Return the cells as strings, without surrounding whitespace."""
    return [(str(value) if type(value) in _PLAIN_TYPES else format_cell(value)).strip() for value in values]


def convert_metadata(column: pd.Series, is_label: bool, options: ReadOptions) -> pd.Series:
    """Return a numeric column as numbers, and any other as strings, with None for blank cells.

    Markers such as "NA" are missing values in a numeric column, but ordinary values in the label column.
    """
    if options.date_format and (dates := try_parse_dates(column, options.date_format)) is not None:
        return dates
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    values = column.tolist()
    cells = format_cells(values)
    if (numbers := _parse_numeric_column(cells, is_label, options.decimal)) is not None:
        is_integral = ((numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)).all()
        return pd.Series(numbers.astype(np.int64) if is_integral else numbers)
    types = {type(value) for value, cell in zip(values, cells, strict=True) if cell}
    if len(types) == 1 and not issubclass(types.pop(), str | list | np.ndarray):  # Dates or booleans.
        return pd.Series([value if cell else None for value, cell in zip(values, cells, strict=True)])
    cells = [unicodedata.normalize("NFC", cell) for cell in cells]
    cells = _merge_labels(cells) if is_label and not options.exact_labels else cells
    return pd.Series([cell or None for cell in cells], dtype=object)


def mask_missing(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Replace the cells that `options.missing` lists by missing values."""
    markers = set(map(str, to_list(options.missing)))
    return table.mask(table.map(lambda cell: format_cell(cell).strip() in markers)) if markers else table


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether most of the cells that are not missing are numbers."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "biuf" and column.notna().any()
    values = column.tolist()
    for sample in (values[:: len(values) // _NUMBER_SAMPLE + 1], values):  # All, if it is nearly empty.
        if cells := list(filterfalse(MISSING_NUMBER.fullmatch, format_cells(sample))):
            break
    prefixes = [cell[:_MAX_NUMBER_LENGTH] for cell in cells if not cell.isdigit()]
    parsed = ([_parse_count(prefix, "."), _parse_count(prefix, ",")] for prefix in prefixes)
    return 2 * sum(all(map(math.isnan, readings)) for readings in parsed) < len(cells)


def parse_counts(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Return the cells as floats, with NaN for those that are not numbers."""
    if all(dtype.kind in "biuf" for dtype in table.dtypes):
        return pd.DataFrame(table.to_numpy(np.float64, na_value=np.nan), table.index, table.columns)
    cells = table.to_numpy(object).ravel().tolist()
    if set(map(type, cells)) != {str}:
        cells = [cell if type(cell) in (str, int, float, bool) else format_cell(cell) for cell in cells]
    unique_cells = set(cells)
    strings = [cell for cell in unique_cells if isinstance(cell, str)]
    decimal = decimal or _detect_decimal(strings, len(strings) < len(unique_cells))
    parsed = {cell: _parse_count(cell, decimal) if isinstance(cell, str) else cell for cell in unique_cells}
    numbers = np.fromiter(map(parsed.__getitem__, cells), np.float64, len(cells))
    return pd.DataFrame(numbers.reshape(table.shape), table.index, table.columns)


def validate_counts(counts: pd.DataFrame, table: pd.DataFrame, options: ReadOptions) -> np.ndarray:
    """Return `counts`, which was parsed from `table`, as an array. Raise ValueError for an invalid count."""
    matrix, zeros = counts.to_numpy(np.float64), to_list(options.zeros)
    is_invalid = ~np.isfinite(matrix) | (matrix < 0)
    for column in np.flatnonzero(is_invalid.any(axis=0)):
        name, rows = counts.columns[column], np.flatnonzero(is_invalid[:, column])
        for row, cell in zip(rows, format_cells(table[name].iloc[rows]), strict=True):
            if cell not in zeros:
                index = table.index[row] if isinstance(table.index, pd.RangeIndex) else row
                raise ValueError(
                    f"row {index + 1} of column {name!r} contains {cell!r}, but a count must be a finite, "
                    f"nonnegative number; pass {format_hint(zeros=[*zeros, cell])} if it means 0, or "
                    f"{format_hint(metadata=[*to_list(options.metadata), name])} if the column is not counts"
                )
    return np.where(is_invalid, 0, matrix)


def estimate_word_count(column: pd.Series) -> float:
    """Return the mean number of words in a sample of the nonempty cells. A link or date is at most one."""
    cells = [cell for cell in column.tolist() if isinstance(cell, str | list | np.ndarray) and len(cell)]
    sample = cells[:: len(cells) // _TEXT_SAMPLE + 1]
    sizes = [_count_words(cell[:_MAX_TEXT_LENGTH]) if isinstance(cell, str) else len(cell) for cell in sample]
    return float(np.mean(sizes)) if sizes else 0.0


def _count_words(text: str) -> int:
    spaced_text, unspaced_length = (text, 0) if text.isascii() else _UNSPACED.subn(" ", text)
    spaced_count = sum(any(map(str.isalpha, word)) for word in spaced_text.split())
    return spaced_count + math.ceil(unspaced_length / _UNSPACED_WORD_LENGTH)


def _parse_number(cell: str, decimal: str) -> float:
    """Parse a number whose decimal mark is `decimal`, or return NaN."""
    cell = unicodedata.normalize("NFKC", cell[:_MAX_NUMBER_LENGTH]).replace("\u2212", "-").strip()
    if not _NUMBER[decimal].fullmatch(cell):
        return np.nan
    return float(re.sub(rf"[^\d{decimal}eE+-]", "", cell).replace(",", "."))


def _parse_count(cell: str, decimal: str) -> float:
    """Like `_parse_number`, but a count is never a code, so anything that `float` accepts is valid."""
    try:
        return float(cell) if decimal == "." else _parse_number(cell, decimal)
    except ValueError:
        return _parse_number(cell, decimal)


def _parse_numeric_column(cells: list[str], is_label: bool, decimal: str | None) -> np.ndarray | None:
    """Return the cells as numbers, or None if one is not a number or if 1,200 is ambiguous."""
    unique_cells = set(cells)
    if not is_label and decimal != "," and all(map(_PLAIN_NUMBER.fullmatch, unique_cells)):
        return np.fromiter(map(float, cells), np.float64, len(cells))
    present = [cell for cell in unique_cells - {""} if is_label or not MISSING_NUMBER.fullmatch(cell)]
    marks = list(decimal or ".,")
    marks = [mark for mark in marks if not any(math.isnan(_parse_number(cell, mark)) for cell in present)]
    if not present or not marks or (len(marks) == 2 and any("," in cell for cell in present)):
        return None
    parsed = {cell: _parse_number(cell, marks[0]) for cell in present}
    if is_label and len(set(parsed.values())) < len(parsed):  # Section 1.1 is not section 1.10.
        return None
    return np.array([parsed.get(cell, np.nan) for cell in cells])


def _detect_decimal(strings: list[str], has_other_numbers: bool) -> str:
    """Return the decimal mark of a table of counts. By default, 1,200 is an integer."""
    cells = [cell.strip() for cell in strings if "." in cell or "," in cell]
    point_count = sum(not np.isnan(_parse_count(cell, ".")) for cell in cells)
    if point_count < len(cells):
        return "," if sum(not np.isnan(_parse_number(cell, ",")) for cell in cells) > point_count else "."
    # A German spreadsheet writes 1200 and 3 as 1.200 and 3.
    may_be_thousands = cells and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell) for cell in cells)
    if may_be_thousands and (has_other_numbers or len(cells) < len(strings)):
        hint = f"pass {format_hint(decimal=',')} if '.' separates thousands, or {format_hint(decimal='.')}"
        raise ValueError(f"the decimal mark in {min(cells)} is ambiguous; {hint}")
    return "."


def _merge_labels(labels: list[str]) -> list[str]:
    """Merge labels that differ only in case, width or a final period, except codes such as Aa and TP53."""
    preferred: dict[str, str] = {}
    merged = {}
    for label, _ in sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0])):
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        is_code = len(key) < _MIN_MERGED_LABEL_LENGTH or _ALPHANUMERIC_CODE.fullmatch(key)
        if not is_code and preferred.setdefault(key, label) != label:
            merged[label] = preferred[key]
    if merged:
        changes = ", ".join(f"{label!r} as {target!r}" for label, target in list(merged.items())[:5])
        warnings.warn(f"read the label {changes}; {format_hint(exact_labels=True)} keeps both", stacklevel=2)
    return [merged.get(label, label) for label in labels]
