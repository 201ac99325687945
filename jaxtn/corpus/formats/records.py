"""JSON and JSON Lines."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pandas as pd

from jaxtn.corpus.formats.files import split_batches
from jaxtn.corpus.formats.read_options import TEXT_NAMES, ReadOptions, format_hint, normalize_name

_VALUE_START = re.compile(r"[^\s\ufeff]")
_MAX_DENSE_FIELDS = 200  # With more distinct fields, the rare ones can be dropped.
_MIN_FIELD_FRACTION = 0.05  # A field is rare if a smaller fraction of the records has it.
_MAX_CELLS = 10_000_000  # The largest dense table of counts that is built from sparse records.


def read_json_tables(lines: Iterator[str], options: ReadOptions, size: int | None) -> Iterator[pd.DataFrame]:
    """Yield tables of `size` records from JSON Lines. A single JSON value is read as one table."""
    for start, batch in split_batches(_decode_values(lines), size):
        is_single = len(batch) == 1 and not start
        yield extract_records(batch[0], options) if is_single else _build_table(batch, options, start)


def _decode_values(lines: Iterator[str]) -> Iterator[Any]:
    """Yield the consecutive values. From a line that ends inside one, the rest is parsed at once."""
    decoder = json.JSONDecoder(strict=False)
    for number, text in enumerate(lines):
        position = 0
        while match := _VALUE_START.search(text, position):
            try:
                value, position = decoder.raw_decode(text, match.start())
            except json.JSONDecodeError as error:
                if (error.pos == len(text) or "Unterminated" in error.msg) and (rest := "".join(lines)):
                    text += rest
                    continue
                raise ValueError(f"line {number + error.lineno} is not valid JSON: {error.msg}") from None
            except RecursionError:
                raise ValueError("the JSON is nested too deeply") from None
            yield value


def extract_records(value: Any, options: ReadOptions) -> pd.DataFrame:
    """Find the records in one JSON value. Nested fields become columns such as "user.name"."""
    if not isinstance(value, dict):
        return _build_table(value if isinstance(value, list) else [value], options)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas' "split".
        return pd.DataFrame(value["data"], value.get("index"), value["columns"], dtype=object)
    if isinstance(value.get("text"), str):
        return _build_table([value], options)
    items, types = list(value.values()), set(map(type, value.values()))
    tables = [name for name, item in value.items() if type(item) is list and item and type(item[0]) is dict]
    if len(tables) > 1:
        raise ValueError(f"the JSON has several lists of records ({', '.join(tables)}); save one separately")
    if tables:
        return _build_table(value[tables[0]], options)
    if types == {list} and len(set(map(len, items))) == 1:
        return pd.DataFrame(value, dtype=object)
    if types == {dict} or (types == {str} and TEXT_NAMES.isdisjoint(map(normalize_name, value))):
        by_key = _build_table(items, options).set_axis(list(value))
        # Either records by id, or pandas' default: columns, each keyed by row number.
        return by_key.T if all(str(name).isdigit() for name in by_key.columns) else by_key
    return _build_table([value], options)


def _build_table(records: Any, options: ReadOptions, start: int = 0) -> pd.DataFrame:
    if len({isinstance(record, dict) for record in records}) > 1:
        invalid = next(row for row, record in enumerate(records, start + 1) if not isinstance(record, dict))
        raise ValueError(f"record {invalid} is not a JSON object, as the others are")
    rows = [_flatten_record(record) if isinstance(record, dict) else {"text": record} for record in records]
    table = pd.DataFrame(rows, range(start, start + len(rows)), _select_fields(rows, options), dtype=object)
    first_spellings: dict[str, Any] = {}
    for name in list(table):  # Merge fields such as "Text" and "text", unless some record has both.
        target = first_spellings.setdefault(normalize_name(name), name)
        if target != name and not (table[target].notna() & table[name].notna()).any():
            table[target] = table[target].where(table[target].notna(), table.pop(name))
    return table


def _select_fields(rows: list[dict[str, Any]], options: ReadOptions) -> list[str]:
    """If the keys are data, such as ids or dates, one column for each would need records x records cells."""
    fields, min_count = Counter(chain.from_iterable(rows)), _MIN_FIELD_FRACTION * len(rows)
    if len(fields) <= _MAX_DENSE_FIELDS or min_count * len(fields) <= fields.total():
        return list(fields)
    if not options.expects_counts:  # Otherwise each field is a term.
        required = options.named_columns | TEXT_NAMES
        rare = [name for name in fields if fields[name] < min_count and normalize_name(name) not in required]
        hint = f"keep one with {format_hint(metadata='FIELD')}"
        warnings.warn(f"excluded {len(rare):,} rare fields, such as {rare[:2]!s:.80}; {hint}", stacklevel=2)
        return pd.Index(list(fields)).drop(rare).tolist()
    if len(rows) * len(fields) > _MAX_CELLS:
        raise ValueError(
            f"{len(rows):,} records with {len(fields):,} distinct fields exceed {_MAX_CELLS:,} cells; "
            f"save one row per count, and pass {format_hint(triples=['DOC', 'TERM', 'COUNT'])}"
        )
    return list(fields)


def _flatten_record(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    if not prefix and dict not in map(type, record.values()):
        return record
    flat: dict[str, Any] = {}
    for name, value in record.items():
        path = f"{prefix}{name}"
        flat |= _flatten_record(value, f"{path}.") if isinstance(value, dict) else {path: value}
    return flat
