"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import compress
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd

from jaxtn.corpus.formats.files import import_optional
from jaxtn.corpus.formats.read_options import ReadOptions, find_name, format_hint, format_names
from jaxtn.corpus.formats.tables.header import Row, build_tables, find_header, is_blank_row

_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_MAX_NOTE_ROWS, _MAX_KEY_VALUE_ROWS = 20, 5  # A sheet of one, or two, columns with more rows is a table.


def parse_workbook(data: bytes, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Return the named sheet, or the only one that contains data, or the only one with a column of texts."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles and extensions.
            sheets = _read_sheets(data, options.sheet)
    except (zipfile.BadZipFile, LookupError, ParseError, OSError) as error:
        raise ValueError(f"the file is damaged or is not an xlsx workbook: {error}") from error
    nonempty = [name for name, rows in sheets.items() if rows]
    candidates = [name for name in nonempty if find_header(sheets[name], options).is_recognized]
    candidates = candidates or [name for name in nonempty if _is_table(sheets[name])] or nonempty
    if len(candidates) > 1:
        raise ValueError(f"pass {format_hint(sheet='NAME')} with one of {format_names(candidates)}")
    if len(nonempty) > 1:
        options.notes.append(f"sheet {candidates[0]!r}")
    return build_tables(sheets[candidates[0]] if candidates else [], options, None)


def _is_table(rows: list[Row]) -> bool:
    """Distinguish a table from a sheet of notes, which has one column or a few key-value rows."""
    width = max(sum(cell is not None for cell in row.cells) for row in rows)
    return width > 2 or len(rows) > (_MAX_KEY_VALUE_ROWS if width == 2 else _MAX_NOTE_ROWS)


def _read_sheets(data: bytes, sheet_name: str | None) -> dict[str, list[Row]]:
    load_workbook = partial(import_optional("openpyxl").load_workbook, read_only=True)
    book = load_workbook(io.BytesIO(data))
    visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    sheets = {}
    for name in visible if sheet_name is None else [find_name(sheet_name, book.sheetnames, "sheet")]:
        grid = _read_cells(book[name])
        if any(cell.data_type == "f" for row in grid for cell in row):
            pairs = zip(grid, _read_cells(load_workbook(io.BytesIO(data), data_only=True)[name]), strict=True)
            grid = [list(map(_resolve_formula, *pair, strict=True)) for pair in pairs]
        rows = [Row(line, [_get_cell_value(cell) for cell in cells]) for line, cells in enumerate(grid, 1)]
        _fill_merged_cells(rows, book[name])
        rows = [row for row in rows if not is_blank_row(row.cells)]
        width = max((len(row.cells) for row in rows), default=0)
        sheets[name] = [Row(row.line, row.cells + [None] * (width - len(row.cells))) for row in rows]
    return sheets


def _resolve_formula(cell: Any, result: Any) -> Any:
    """A "formula" that has no cached result is a text starting with "=", saved by a script."""
    return cell if result.value is None and result.data_type == "n" else result


def _fill_merged_cells(rows: list[Row], sheet: Any) -> None:
    """Copy the value of a merged cell to every row that it spans. Blank rows stay blank."""
    with sheet._get_source() as source:  # A read-only sheet does not expose its merged ranges.
        spans = _MERGED_RANGE.findall(source.read())
    has_data = [not is_blank_row(row.cells) for row in rows] if spans else []
    for span in spans:
        left, top, _, bottom = import_optional("openpyxl.utils").range_boundaries(span.decode())
        if top <= len(rows) and left <= len(rows[top - 1].cells):
            for row in compress(rows[top:bottom], has_data[top:bottom]):
                row.cells.extend([None] * (left - len(row.cells)))
                row.cells[left - 1] = rows[top - 1].cells[left - 1]


def _read_cells(sheet: Any) -> list[Any]:
    sheet.reset_dimensions()  # The dimensions that a sheet declares are often wrong.
    return list(sheet.iter_rows())


def _get_cell_value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return import_optional("openpyxl.utils.escape").unescape(value) if "_x" in value else value
    if type(value) is int and set(cell.number_format) == {"0"}:  # Displayed as 007.
        return str(value).zfill(len(cell.number_format))
    return value
