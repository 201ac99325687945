"""Detecting a table's header, and converting rows of cells, as in a CSV file or worksheet, to DataFrames."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, filterfalse, islice, pairwise, starmap, zip_longest
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtn.corpus.formats.read_options import (
    ID_NAMES,
    TEXT_NAMES,
    ReadOptions,
    format_hint,
    format_names,
    normalize_name,
)
from jaxtn.corpus.formats.values import MISSING_NUMBER, format_cells

# How much of a table is examined to detect its layout.
SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLE_CHARACTERS = 100, 20_000, 500_000
_MAX_HEADER_ROW = 20  # The header is searched for in this many nonblank rows.
_MAX_NAME_LENGTH = 1_000  # A cell of this many characters is not a column name.
_SENTENCE_WORDS, _PHRASE_WORDS = 6, 2  # A cell of this many words is unlikely to be, or may not be, a name.
_MIN_CATEGORY_ROWS = 10  # In this many rows, the first row's category would be expected to recur.
_MIN_SEQUENCE_LENGTH, _MIN_YEAR = 5, 1000  # Increasing integers are names if this many, or above this value.
NUMERIC = re.compile(r"[+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?")
_NUMBER_OR_DATE = re.compile(r"\W{0,3}\d[\W\dTZ]{0,40}(?:[AP]M|[eE][+-]?\d+)?")
_APPROXIMATE_NUMBER = re.compile(r"(?i)(?:[a-z]+ )?\W*(?:\d[\d\W]*|inf(?:inity)?)")  # Such as "about 30".
_IDENTIFIER = re.compile(r"[A-Za-z]+(?:\d|_|[a-z][A-Z])\w*")  # Such as Q1, review_text and reviewText.
_COMMON_NAMES = TEXT_NAMES | ID_NAMES | {
    "answer", "author", "category", "comments", "date", "description", "feedback", "group", "headline",
    "label", "name", "notes", "question", "remark", "reviews", "sentiment", "summary", "title", "topic",
}  # fmt: skip
_UNIT = re.compile(r"|-|\([^()]{1,12}\)|\[[^\[\]]{1,12}\]")


class Row(NamedTuple):
    """A nonblank row, and its line number in the file."""

    line: int
    cells: list[Any]


Rows = Iterable[tuple[int, list[Any]]]
"""Plain tuples, which are several times faster to create than a `Row`."""


class Header(NamedTuple):
    """The header's row index, and whether it has a requested name or a conventional text column name."""

    row: int
    is_recognized: bool


def build_tables(rows: Rows, options: ReadOptions, size: int | None) -> Iterator[pd.DataFrame]:
    """Yield the rows below the header, `size` at a time, with every cell unconverted."""
    rows = iter(filter_rows(rows, options))
    head = list(map(Row._make, islice(rows, 2 * SAMPLE_ROWS)))
    names, header_cells, first_rows = _split_header(head, options)
    width, row_count, short_lines = len(names), 0, list[int]()
    # One flat list of cells: keeping a list for each row would double the time, in garbage collection.
    buffer: list[Any] = []
    for line, cells in chain(first_rows, rows):
        if len(cells) != width:
            if cells == [""]:  # An empty text in a table of one column, and otherwise a blank line.
                continue
            if not is_blank_row(cells[width:]):
                raise ValueError(
                    f"line {line} has {len(cells)} cells, but the header has {width}; quote any text that "
                    "contains the delimiter, or set --delimiter, --quote or --header (delimiter=, quote= or "
                    "header= in Python)"
                )
            if len(cells) < width and names[len(cells)] != "":
                short_lines.append(line)
            cells = (cells + [None] * width)[:width]
        if cells == header_cells:  # Concatenated files repeat their header.
            options.notes.append("rows that repeat the header are skipped")
            continue
        buffer += cells
        if size and len(buffer) == size * width:
            yield _build_frame(names, buffer, row_count)
            row_count, buffer = row_count + size, []
    if short_lines:
        problem = f"{len(short_lines):,} rows are shorter than the header, first at line {short_lines[0]}"
        warnings.warn(f"{problem}; to skip it, pass {format_hint(skip_rows=short_lines[:1])}", stacklevel=2)
    if buffer or not row_count:
        yield _build_frame(names, buffer, row_count)


def is_blank_row(cells: Sequence[Any]) -> bool:
    return not any(cell.strip() if isinstance(cell, str) else cell is not None for cell in cells)


def filter_rows(rows: Rows, options: ReadOptions) -> Rows:
    """Exclude the rows above `options.header`, and those in `options.skip_rows`."""
    start, skipped = options.header_line or 1, options.skipped_lines
    if start == 1 and not skipped:
        return rows
    return (row for row in rows if row[0] >= start and not any(row[0] in lines for lines in skipped))


def sample_rows(rows: Rows) -> list[Row]:
    """Return enough of the first rows to detect a table's layout: fewer if they are wide or long."""
    sample, cell_count, length = [], 0, 0
    for row in map(Row._make, islice(rows, SAMPLE_ROWS)):
        sample.append(row)
        cell_count += len(row.cells)
        length += sum(map(length_hint, row.cells))  # It is 0 for a worksheet's numbers and dates.
        if (cell_count > _SAMPLE_CELLS or length > _SAMPLE_CHARACTERS) and len(sample) > _MAX_HEADER_ROW:
            break
    return sample


def find_header(rows: list[Row], options: ReadOptions) -> Header:
    """Find the header below any title: by its names, or else as the first row of the table's width."""
    sample = [format_cells(row.cells) for row in sample_rows(rows)]
    if options.header is not None:
        return Header(0, _has_known_name(sample[0], options))
    widths = [sum(map(bool, cells)) for cells in sample]  # The number of nonempty cells in each row.
    modal_width = Counter(max(width, 1) for width in widths[::-1]).most_common(1)[0][0]
    for index, (cells, next_cells) in enumerate(pairwise(sample[:_MAX_HEADER_ROW])):
        is_note = widths[index] == 2 < modal_width and cells[0].endswith(":")  # Such as "Type:, Review".
        if is_note or (cells[0].startswith("# ") and len(cells) != len(sample[-1])):
            sample[index], widths[index] = [], 0
        elif len(cells) == modal_width == 2 and not cells[0] and cells[1] and all(next_cells):
            widths[index] = 2  # R and pandas leave the cell above the row names empty.
    full_rows = [i for i, width in enumerate(widths) if width >= min(modal_width, max(2, modal_width - 1))]
    for index, cells in enumerate(sample[:_MAX_HEADER_ROW]):
        if not _has_known_name(cells, options):
            continue
        # A single cell is a title, unless the table has one column or no later row has a known name.
        is_single_cell = widths[index] < min(2, modal_width)
        if is_single_cell and any(_has_known_name(row, options) for row in sample[index + 1 :]):
            continue
        # Below full-width rows, a cell that contains "text" is data, unless a blank line precedes it.
        full_rows_above = sum(row < index for row in full_rows)
        if full_rows_above <= bool(options.named_columns) or _follows_blank_line(rows, index, options):
            return Header(index, True)
    # A header may have empty cells, for example above a question with several answers.
    index, min_width = next(iter(full_rows), 0), max(3, modal_width / 3)
    while index and widths[index - 1] >= min_width and not _follows_blank_line(rows, index, options):
        index -= 1
    return Header(index, False)


def insert_index_name(rows: list[Row], header_row: int) -> None:
    """Prepend an empty cell to the header if every row is one cell wider, as in R's tables with row names."""
    header, body = rows[header_row].cells, [row.cells for row in rows[header_row + 1 :]]
    if len(body) < 2 or len(header) < 2 or {len(cells) for cells in body} != {len(header) + 1}:
        return
    # A text with an unquoted comma also widens its row, but leaves a space or a repeated first cell.
    is_unique = len({cells[0] for cells in body}) == len(body)
    is_numeric = all(NUMERIC.fullmatch(str(row[-1])) or row[0] == str(n) for n, row in enumerate(body, 1))
    if is_unique and is_numeric and any(cells[-1] for cells in body) and header[0].lower() != "id":
        header.insert(0, "")


def _split_header(rows: list[Row], options: ReadOptions) -> tuple[list[Any], list[Any] | None, list[Row]]:
    """Return the column names, the header's cells if its repeats are to be skipped, and the data rows."""
    if not rows:
        raise ValueError("the corpus is empty: the file has no rows")
    if options.header_line not in (None, rows[0].line):
        raise ValueError(f"--header is {options.header}, but no row starts on that line")
    if options.columns:
        return list(options.columns), None, rows[options.header_line is not None :]
    if options.header == "none":
        return list(range(len(rows[0].cells))), None, rows
    rows = list(dropwhile(lambda row: row.cells == [""], rows)) or rows
    start, is_recognized = find_header(rows, options)
    insert_index_name(rows, start)
    header, body = rows[start], rows[start + 1 :]
    if start:
        _check_title(rows[:start], header, is_recognized, options)
    names = _parse_header(header, body, is_recognized, options)
    if names is None:
        return list(range(len(header.cells))), None, rows[start:]
    skip_repeats = len(names) > 1 and not options.keep_rows and isinstance(names[0], str)
    header_cells = header.cells if skip_repeats else None
    body = body if len(names) == 1 else [row for row in body if row.cells != [""]]
    extra_rows = 0 if body and body[0].cells == header_cells else _count_extra_headers(names, body, options)
    return names, header_cells, body[extra_rows:]


def _check_title(title: list[Row], header: Row, is_recognized: bool, options: ReadOptions) -> None:
    """A title is narrower than the header. Rows that are not may be the true header and its data."""
    options.notes.append(f"header on line {header.line}")
    widest = max(title, key=_count_nonempty_cells)
    if _count_nonempty_cells(widest) < _count_nonempty_cells(header) or str(widest.cells[0]).startswith("#"):
        return
    hint = f"{format_hint(header=widest.line)} if the header is on line {widest.line}"
    if not is_recognized:
        raise ValueError(f"the header is ambiguous; pass {format_hint(header=header.line)}, or {hint}")
    if not options.named_columns:
        warnings.warn(f"using line {header.line} as the header; pass {hint}", stacklevel=2)


def _count_nonempty_cells(row: Row) -> int:
    return sum(map(bool, format_cells(row.cells)))


def _follows_blank_line(rows: list[Row], index: int, options: ReadOptions) -> bool:
    previous, line = rows[index - 1], rows[index].line - 1
    is_skipped = any(line in lines for lines in options.skipped_lines)
    return line > previous.line + sum(str(cell).count("\n") for cell in previous.cells) and not is_skipped


def _parse_header(row: Row, body: list[Row], is_recognized: bool, options: ReadOptions) -> list[Any] | None:
    """Return the column names, or None if `row` starts a headerless matrix. Raise if it is ambiguous."""
    names = format_cells(row.cells)
    indices = list(range(len(names)))
    if names == list(map(str, indices)) and len(names) > 1:  # As pandas saves unnamed columns.
        return indices
    if is_recognized or options.header is not None or options.has_header:
        return names
    sample = [format_cells(cells) for _, cells in sample_rows(body)]
    if all(map(NUMERIC.fullmatch, names)):
        if not _is_increasing(names) or (sample and _is_increasing(sample[0])):
            return None
    elif options.text or _is_header(names, sample, row.line):
        return names
    raise ValueError(
        f"line {row.line} may be a header or the first row of data. If it is a header, pass "
        f"{format_hint(header=row.line)}. Otherwise pass {format_hint(header='none')}, or "
        f"{format_hint(format='lines')} for one text per line, or name all the columns with --columns"
    )


def _count_extra_headers(names: list[Any], body: list[Row], options: ReadOptions) -> int:
    """Return how many rows below the header are part of it. Raise ValueError if the first is ambiguous."""
    sample = [(format_cells(cells) + [""] * len(names))[: len(names)] for _, cells in sample_rows(body)]
    if options.keep_rows or len(sample) < 2 or len(names) < 2:
        return 0
    if sample[1][0].startswith('{"ImportId"'):  # A Qualtrics export.
        options.notes.append(f"lines {body[0].line} and {body[1].line} are part of the header")
        return 2
    first, *rest = sample
    columns = _list_columns(rest, len(names))
    numeric = [i for i, cells in enumerate(columns) if _is_numeric(cells)]
    if any(_NUMBER_OR_DATE.fullmatch(first[i]) and not first[i].startswith("(") for i in numeric):
        return 0
    keep_hint = format_hint(keep_rows=True)
    # A single dash is a missing number, but a row of only dashes means that no column has a unit.
    if all(map(_UNIT.fullmatch, first)) and sum(len(first[i]) for i in numeric) > 1:
        warnings.warn(f"skipped line {body[0].line}, a row of units; {keep_hint} keeps it", stacklevel=2)
        return 1
    if reason := _diagnose_second_header(names, first, columns, numeric, row_count=len(rest)):
        lines = [line for lines in options.skipped_lines for line in lines[:SAMPLE_ROWS]] + [body[0].line]
        raise ValueError(
            f"line {body[0].line} looks like a second header, since {reason}; pass "
            f"{format_hint(skip_rows=lines)} to skip it, or {keep_hint} if it is a document"
        )
    return 0


def _diagnose_second_header(
    names: list[Any], row: list[str], columns: list[list[str]], numeric: list[int], row_count: int
) -> str | None:
    """Return why `row` is not data, or None. `columns` has the present cells of `row_count` later rows."""
    for i in numeric:
        is_text = not (MISSING_NUMBER.fullmatch(row[i]) or _APPROXIMATE_NUMBER.fullmatch(row[i]))
        if is_text and len(columns[i]) >= 2:
            return f"it has {row[i]!r:.40} above the numbers or dates of {names[i]!r:.40}"
    unique = [i for i, cell in enumerate(row) if cell and cell not in columns[i]]
    for i in unique:
        if normalize_name(row[i]) == normalize_name(names[i]):
            return f"it repeats the name {names[i]!r:.40}"
    if row_count < 3:
        return None
    questions = [i for i in unique if "?" in row[i] and not any("?" in cell for cell in columns[i])]
    if len(questions) > 1 or any(2 * len(set(columns[i])) <= len(columns[i]) for i in questions):
        return f"it contains the question {row[questions[0]]!r:.40}"
    complete = [i for i, cells in enumerate(columns) if len(cells) == row_count]
    if 0 in complete and not row[0] and (sum(not row[i] for i in complete) > 1 or "" in names[1:]):
        return f"it is the only row in which {names[0]!r:.40} and other columns are empty"
    return None


def _has_known_name(cells: list[str], options: ReadOptions) -> bool:
    """Return whether a row has a name that the user requested, or else a conventional text column name."""
    keys = {normalize_name(cell) for cell in set(cells) if 0 < len(cell) < _MAX_NAME_LENGTH}
    if options.named_columns:
        return bool(keys & (set(map(normalize_name, options.text)) or options.named_columns))
    data_cells = (cell for cell in cells if NUMERIC.fullmatch(cell) or _is_sentence(cell))
    return bool(keys & TEXT_NAMES) and not any(data_cells)


def _is_sentence(cell: str) -> bool:
    """A survey's header is often a long question, so a question does not count."""
    return len(cell.split()) >= _SENTENCE_WORDS and "?" not in cell


def _is_increasing(cells: list[str]) -> bool:
    """Return whether the cells are increasing integers, such as years or ids, and unlikely to be counts."""
    if not all(map(str.isdecimal, cells)):
        return False
    min_length = 2 if int(cells[0]) > _MIN_YEAR else _MIN_SEQUENCE_LENGTH
    return len(cells) >= min_length and all(int(left) < int(right) for left, right in pairwise(cells))


def _is_header(row: list[str], sample: list[list[str]], line: int) -> bool:
    """Return whether `row` differs from the data rows in `sample`. Warn if it only may be a header."""
    if len(row) > 2 and all(map(NUMERIC.fullmatch, row[1:])):  # Counts, unless the numbers are names.
        is_zero_padded = all(cell[0] == "0" and cell[1:].isdigit() for cell in row[1:3])
        return normalize_name(row[0]) in ("", *ID_NAMES) or _is_increasing(row[1:]) or is_zero_padded
    columns = zip(row, _list_columns([cells for cells in sample if cells != row], len(row)), strict=True)
    pairs = [(name, cells) for name, cells in columns if not MISSING_NUMBER.fullmatch(name)]
    if not sample or any(starmap(_is_name_above_numbers, pairs)):
        return True
    if not pairs or any(name in cells or _NUMBER_OR_DATE.fullmatch(name) for name, cells in pairs):
        return False
    # The cell above the longest texts is the one that a header is least likely to resemble.
    word_count, name = max((len(" ".join(cells).split()) / len(sample), name) for name, cells in pairs)
    has_categories = any(len(cells) >= max(_MIN_CATEGORY_ROWS, 3 * len(set(cells))) for _, cells in pairs)
    if has_categories or _IDENTIFIER.fullmatch(name) or any(map(_is_common_name, row)):
        return True
    if len(name.split()) >= np.clip(word_count / 2, _PHRASE_WORDS, _SENTENCE_WORDS) and "?" not in name:
        return False
    hint = f"pass {format_hint(header='none')} if it is a document, or {format_hint(header=line)}"
    warnings.warn(f"using line {line} as the header: {format_names(row)}; {hint}", stacklevel=2)
    return True


def _is_name_above_numbers(name: str, cells: list[str]) -> bool:
    """Words above numbers or dates are a name, and so is a date above plain numbers."""
    is_period = re.match(r"\d+[-/]\d", name) is not None and all(map(NUMERIC.fullmatch, cells))
    return _is_numeric(cells) and (is_period or not _NUMBER_OR_DATE.fullmatch(name))


def _is_common_name(cell: str) -> bool:
    """Match "title" and "Open Feedback", but not a text such as "no comment"."""
    return (" " not in cell or cell.istitle()) and cell.lower().rpartition(" ")[2] in _COMMON_NAMES


def _list_columns(rows: list[list[str]], width: int) -> list[list[str]]:
    """Return the cells of each column that are not missing."""
    columns = islice(zip_longest([""] * width, *rows, fillvalue=""), width)
    return [list(filterfalse(MISSING_NUMBER.fullmatch, column)) for column in columns]


def _is_numeric(cells: list[str]) -> bool:
    return bool(cells) and all(map(_NUMBER_OR_DATE.fullmatch, cells))


def _build_frame(names: list[Any], flat_cells: list[Any], start: int) -> pd.DataFrame:
    """Return a table whose index begins at `start`, without the columns that are unnamed and blank."""
    cells = np.fromiter(flat_cells, object, len(flat_cells)).reshape(-1, len(names))
    columns = [i for i, name in enumerate(names) if name != "" or not is_blank_row(cells[:, i].tolist())]
    index = range(start, start + len(cells))
    return pd.DataFrame(cells[:, columns], index, [names[i] for i in columns], dtype=object)
