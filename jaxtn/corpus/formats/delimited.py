"""CSV and TSV, with detection of the delimiter and quoting style."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import pandas as pd

from jaxtn.corpus.formats.read_options import ReadOptions, format_hint
from jaxtn.corpus.formats.tables import header
from jaxtn.corpus.formats.tables.header import NUMERIC, SAMPLE_ROWS, Row, Rows
from jaxtn.corpus.writing import FORMULA

_DELIMITERS = "\t,;| "
_DELIMITER_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_MAX_CELL_LENGTH = 2**31 - 1
_HIGH_AGREEMENT, _MIN_AGREEMENT = 0.9, 0.8  # Fractions of rows with the header's width that suggest a table.
_MIN_NUMERIC_FRACTION = 0.6  # Of the cells, for spaces to be delimiters.
_UNQUOTED_MISSING = ("NA", "NULL", "\\N")
_SENTINEL = "\ufdd0"  # Marks a quoted "NA" during parsing. Unicode reserves it for internal use.


class _DelimiterScore(NamedTuple):
    """How well a delimiter fits. Scores compare lexicographically, and larger is better."""

    has_known_header: bool
    has_columns: bool
    agreement: float
    width: int


def read_csv_tables(lines: Iterator[str], options: ReadOptions, size: int | None) -> Iterator[pd.DataFrame]:
    """Yield tables of `size` rows, with every cell a string. The first `size` lines determine the dialect."""
    # Blank the lines above the header: they need not be CSV.
    head = ["\n" for _ in islice(lines, (options.header_line or 1) - 1)] + list(islice(lines, size))
    if "\0" in head[0][:4]:
        raise ValueError(f"the file is not {options.encoding} text; for UTF-16, pass --encoding utf-16-le")
    if match := _DELIMITER_DECLARATION.match(head[0]):
        head[0] = "\n"
    delimiter = options.delimiter or (match and match[1])
    delimiter = delimiter or max(_DELIMITERS, key=lambda choice: _score_delimiter(head, choice, options))
    text, is_complete = "".join(head), size is None or len(head) < size
    quote = options.quote or _detect_quote(head, text, delimiter, is_complete)
    if (len(quote) != 1 and quote not in ("none", "backslash")) or quote == delimiter:
        raise ValueError(f"quote must be 'backslash', 'none' or one non-delimiter character, got {quote!r}")
    rows = _parse_rows(chain(head, lines), delimiter, quote)
    if quote == '"' and re.match(rf'\s*"[^"\n]*"(?:{re.escape(delimiter)}"[^"\n]*")*\r?\n', text):
        rows = _parse_quoted_rows(chain(head, lines), delimiter)
    if not is_complete or re.search(rf"""'(?<![^{re.escape(delimiter)}"\n]'){FORMULA.pattern}""", text):
        rows = ((line, list(map(_unescape_formula, cells))) for line, cells in rows)
    return header.build_tables(rows, options, size)


def is_delimited(lines: list[str], options: ReadOptions) -> bool:
    """Distinguish a table from lines of text, for a file whose suffix is ambiguous."""
    sample = [line.strip() for line in lines[:SAMPLE_ROWS] if line.strip()]
    if len(sample) > 1 and sum("\t" in line for line in sample) >= _MIN_AGREEMENT * len(sample):
        return True
    for delimiter in _DELIMITERS:
        score = _score_delimiter(lines, delimiter, options)
        is_prose = delimiter != " " and any(f"{delimiter} " in line for line in sample[:1])
        is_regular = score.has_columns and score.agreement >= (_MIN_AGREEMENT if score.width > 2 else 1)
        if (score.has_known_header and score.agreement > _HIGH_AGREEMENT) or (is_regular and not is_prose):
            return True
    return False


def _score_delimiter(lines: list[str], delimiter: str, options: ReadOptions) -> _DelimiterScore:
    quote = options.quote if options.quote in ("none", "'") else '"'
    parsed = header.filter_rows(_parse_rows(lines, delimiter, quote, strict=False), options)
    rows = [row for row in header.sample_rows(parsed) if row.cells != [""]]
    if not rows or (delimiter == " " and not _is_space_delimited(lines[0], rows)):
        return _DelimiterScore(False, False, 0, 0)
    start, is_recognized = (0, False) if options.columns else header.find_header(rows, options)
    header.insert_index_name(rows, start)
    width = len(options.columns or rows[start].cells)
    # A line that contains only "Abstract" may be inside a quoted text.
    is_recognized = is_recognized and (width > 1 or start == 0)
    agreement = sum(len(row.cells) == width for row in rows[start:]) / len(rows[start:])
    has_columns = width > 1 and (start == 0 or is_recognized or agreement > _HIGH_AGREEMENT)
    if start and not is_recognized and f"{delimiter} " in lines[rows[start].line - 1]:
        has_columns, agreement = False, 0  # A sentence with commas, below the header of a single column.
    return _DelimiterScore(is_recognized, has_columns, agreement, width)


def _is_space_delimited(line: str, rows: list[Row]) -> bool:
    """Spaces are delimiters only between numbers, or below a first `line` whose names are all quoted."""
    cells = [cell for row in rows[1:10] for cell in row.cells if cell]
    is_numeric = sum(map(bool, map(NUMERIC.fullmatch, cells))) > _MIN_NUMERIC_FRACTION * len(cells)
    has_other_delimiter = any(delimiter in cell for cell in cells for delimiter in "\t,;|")
    return (is_numeric and not has_other_delimiter) or bool(re.match(r'"[^"\n]*"(?: "[^"\n]*")+\r?\n', line))


def _detect_quote(lines: list[str], text: str, delimiter: str, is_complete: bool) -> str:
    """Spreadsheets double a quote inside a text, while Spark and MySQL escape it with a backslash.

    Spreadsheets also quote the cells of a TSV file, in which most programs treat quotes as literal text.
    """
    # Searching for one character is many times faster than searching for two.
    if not ('"' in text if delimiter == "\t" else "\\" in text and '\\"' in text):
        return '"'
    try:
        row_count = sum(1 for _ in _parse_rows(lines, delimiter, '"'))
    except ValueError as error:
        if is_complete or "end of data" not in str(error):  # The first lines may end inside a text.
            return "backslash" if '\\"' in text and (delimiter != "\t" or text[0] == '"') else "none"
        return '"'
    widths = [len(cells) for _, cells in _parse_rows(lines, "\t", "none")] if delimiter == "\t" else []
    return "none" if len(set(widths)) == 1 < widths[0] and len(widths) != row_count else '"'


def _parse_rows(lines: Iterable[str], delimiter: str, quote: str, strict: bool = True) -> Rows:
    csv.field_size_limit(_MAX_CELL_LENGTH)  # The limit is global, and its default rejects a long document.
    if quote == "backslash":
        lines = (re.sub(r'\\(["\\])', lambda match: match[1].replace('"', '""'), line) for line in lines)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote if len(quote) == 1 else '"',
        quoting=csv.QUOTE_NONE if quote == "none" else csv.QUOTE_MINIMAL,
        skipinitialspace=delimiter != "\t",
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or cells == [""]:  # A single "" is an empty text.
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"unterminated or unescaped quote in the record at line {line} ({error}); fix it, or pass "
            f"{format_hint(quote='none')} if quotes are literal text, or {format_hint(quote='backslash')}"
        ) from None


def _parse_quoted_rows(lines: Iterable[str], delimiter: str) -> Rows:
    """Parse a file that quotes every string, as R does: an unquoted NA is missing, and "NA" is a text."""
    edge, markers = re.escape(delimiter) + r"\r\n", "|".join(map(re.escape, _UNQUOTED_MISSING))
    quoted_marker = re.compile(rf'"(?<![^{edge}]")(?:{markers})(?="(?![^{edge}]))')
    lines = (quoted_marker.sub(rf"\g<0>{_SENTINEL}", line) if "N" in line else line for line in lines)
    for line, cells in _parse_rows(lines, delimiter, '"'):
        yield line, ["" if cell in _UNQUOTED_MISSING else cell.removesuffix(_SENTINEL) for cell in cells]


def _unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_table`, like other programs, puts before a text such as @bob."""
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell
