"""Writing result tables. Text is never interpreted as a number or a formula."""

import datetime
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from jaxtn.corpus.formats.files import import_optional
from jaxtn.corpus.formats.read_options import deduplicate_names
from jaxtn.storage import PathLike, atomic_path

_GZIP_OPTIONS = {"method": "gzip", "compresslevel": 6, "mtime": 0, "filename": ""}  # No temporary name.
# A text that starts like a formula gets one more apostrophe, so that reading it can remove exactly one.
FORMULA = re.compile(r"'*(?![+-]?\d*\.?\d+\Z)\s*[=+\-@]")
_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767  # The limits of an Excel worksheet.


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table atomically, as csv, tsv, json, jsonl (each may end in .gz), xlsx or parquet.

    The index is written unless it only numbers the rows. In CSV and TSV, text that a spreadsheet would
    run as a formula gets a leading apostrophe; the other formats keep text exactly.

    Args:
        frame: the table.
        path: the file, whose suffix determines the format.

    Example:
        >>> import pandas as pd
        >>> write_table(pd.DataFrame({"term": ["cat"], "count": [2]}), "terms.csv")
        >>> pd.read_csv("terms.csv").values.tolist()
        [['cat', 2]]
    """
    write_tables([frame], path)


def write_tables(frames: Iterable[pd.DataFrame], path: PathLike) -> int:
    """Write one table from batches of rows, as `write_table` does, and return the number of rows.

    Only one batch is in memory at a time, and the file appears only when the last has been written.

    Args:
        frames: consecutive rows of the table, each with the same columns.
        path: the file, whose suffix determines the format.

    Example:
        >>> import pandas as pd
        >>> write_tables((pd.DataFrame({"n": [n, n + 1]}) for n in (0, 2)), "numbers.jsonl")
        4
    """
    table_format, sizes = infer_table_format(path), list[int]()
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        if table_format in _BINARY_WRITERS:
            _BINARY_WRITERS[table_format](_iter_batches(frames, sizes), file)
        else:
            compression = _GZIP_OPTIONS if str(path).lower().endswith(".gz") else None
            with get_handle(file, "wb", compression=compression, errors="replace") as handles:
                _TEXT_WRITERS[table_format](_iter_batches(frames, sizes), handles.handle)
    return sum(sizes)


def write_text_table(table: pd.DataFrame | Iterable[pd.DataFrame], stream: IO[str]) -> int:
    """Write a table, or its batches, to an open text stream as CSV. Return the number of rows."""
    sizes: list[int] = []
    _write_delimited(_iter_batches([table] if isinstance(table, pd.DataFrame) else table, sizes), stream, ",")
    return sum(sizes)


def infer_table_format(path: PathLike) -> str:
    """Return the format for the suffix of `path`, or raise an error if it is unsupported."""
    table_format = Path(str(path).lower().removesuffix(".gz")).suffix[1:] or "csv"
    if table_format in _BINARY_WRITERS and not Path(path).name.lower().endswith(".gz"):
        import_optional({"xlsx": "openpyxl", "parquet": "pyarrow"}[table_format])
    elif table_format not in _TEXT_WRITERS:
        suffixes = ", ".join(f".{suffix}" for suffix in (*_TEXT_WRITERS, *_BINARY_WRITERS))
        raise ValueError(f"cannot write a table to {path}: its name must end in one of {suffixes}")
    return table_format


def convert_to_builtin(value: Any) -> Any:
    """Return `value` as JSON-serializable builtins. Missing and non-finite numbers become None."""
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    if isinstance(value, pd.DataFrame):
        return convert_to_builtin(_flatten_index(value).to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): convert_to_builtin(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return convert_to_builtin(value.tolist())
    if isinstance(value, list | tuple | set | frozenset | range):
        return [convert_to_builtin(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _iter_batches(frames: Iterable[pd.DataFrame], sizes: list[int]) -> Iterator[pd.DataFrame]:
    """Yield the nonempty frames with their index flattened, or one empty frame. Append to `sizes`."""
    frame, columns = pd.DataFrame(), None
    for frame in map(_flatten_index, frames):
        if len(frame):
            if not frame.columns.equals(columns := frame.columns if columns is None else columns):
                raise ValueError(f"the table's columns change after row {sum(sizes):,}")
            sizes.append(len(frame))
            yield frame
    if not sizes:
        yield frame


def _flatten_index(frame: pd.DataFrame) -> pd.DataFrame:
    is_positional = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=is_positional or frame.empty, allow_duplicates=True)
    return frame.set_axis(deduplicate_names([str(name) for name in frame.columns]), axis="columns")


def _escape_formula(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # Python's writer may leave a lone carriage return unquoted, which would start a new row.
    value = re.sub(r"\r(?!\n)", "\n", value) if "\r" in value else value
    return f"'{value}" if FORMULA.match(value) else value


def _write_delimited(frames: Iterator[pd.DataFrame], stream: IO[str], delimiter: str) -> None:
    for index, frame in enumerate(frames):
        for name in frame.columns[[dtype.kind in "OU" for dtype in frame.dtypes]]:
            frame[name] = pd.Series([_escape_formula(value) for value in frame[name]], dtype=object)
        frame = frame.rename(columns=_escape_formula)
        frame.to_csv(stream, sep=delimiter, index=False, header=index == 0, lineterminator="\n")


def _write_json(frames: Iterator[pd.DataFrame], stream: IO[str], is_array: bool) -> None:
    stream.write("[" * is_array)
    for index, record in enumerate(itertools.chain.from_iterable(map(convert_to_builtin, frames))):
        text = json.dumps(record, ensure_ascii=False)
        stream.write(", " * bool(index) + text if is_array else f"{text}\n")
    stream.write("]\n" * is_array)


def _write_parquet(frames: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def convert_frame(frame: pd.DataFrame) -> pa.Table:
        for name in frame.columns[frame.dtypes == np.dtype(object)]:
            if len(set(map(type, frame[name].dropna()))) > 1:  # A Parquet column has one type.
                frame[name] = frame[name].map(str, na_action="ignore")
        return pa.Table.from_pandas(frame, preserve_index=False)

    first = convert_frame(next(frames))
    # The first batch determines the schema. A column in which it has only missing values is a string column.
    fields = [field.with_type(pa.string()) if field.type == pa.null() else field for field in first.schema]
    schema = pa.schema(fields, first.schema.metadata)
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in itertools.chain([first], map(convert_frame, frames)):
            writer.write_table(batch.cast(schema))


def _write_xlsx(frames: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def build_cell(value: Any) -> Any:
        is_date = isinstance(value, datetime.date) and value is not pd.NaT
        if is_date and getattr(value, "tzinfo", None) is None:
            return value
        value = convert_to_builtin(value)
        if not isinstance(value, str | list | dict):
            return value
        text = str(value).encode(errors="replace").decode()
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", text))
        cell.data_type = "s"
        return cell

    row_count = 0
    with closing(sheet):  # A sheet left open after an error raises again when it is collected.
        for frame in frames:
            header = [] if row_count else [frame.columns]
            _check_sheet_limits(frame, row_count := row_count + len(frame))
            for row in itertools.chain(header, frame.itertuples(index=False, name=None)):
                sheet.append([build_cell(value) for value in row])
    book.save(file)


def _check_sheet_limits(frame: pd.DataFrame, row_count: int) -> None:
    if row_count > _MAX_ROWS or frame.shape[1] > _MAX_COLUMNS:
        raise ValueError(f"{row_count:,} rows x {frame.shape[1]:,} columns exceed a worksheet; write .csv")
    texts = frame.loc[:, [dtype.kind in "OU" for dtype in frame.dtypes]].to_numpy().ravel()
    if any(isinstance(text, str) and len(text) > _MAX_CELL_LENGTH for text in texts):
        raise ValueError(f"a text is longer than the {_MAX_CELL_LENGTH:,} characters of a cell; write .csv")


_TEXT_WRITERS: dict[str, Callable[[Iterator[pd.DataFrame], IO[str]], None]] = {
    "csv": partial(_write_delimited, delimiter=","),
    "tsv": partial(_write_delimited, delimiter="\t"),
    "json": partial(_write_json, is_array=True),
    "jsonl": partial(_write_json, is_array=False),
}
_BINARY_WRITERS = {"xlsx": _write_xlsx, "parquet": _write_parquet}
