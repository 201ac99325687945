"""Joining a separate table of metadata to the documents."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxtn.corpus.container import Corpus, ids_of
from jaxtn.corpus.formats.read_options import ReadOptions, find_name, find_optional_name, format_hint
from jaxtn.corpus.formats.tables.columns import is_id_name, is_unnamed
from jaxtn.corpus.formats.values import convert_metadata, format_cells, mask_missing


def join_metadata(corpus: Corpus, table: pd.DataFrame, options: ReadOptions) -> Corpus:
    """Add the columns of `table`. Rows are matched by id if both sides have ids, or else by position."""
    if not table.index.equals(pd.RangeIndex(len(table))) or table.index.name is not None:
        table = table.assign(**{str(table.index.name or ""): ids_of(table)})
    ids, row_numbers = corpus.ids.tolist(), list(map(str, range(len(corpus))))
    has_ids = ids != row_numbers or not all(map(is_unnamed, corpus.account.column_roles.get("ids", [])))
    key = _find_key_column(table, ids if has_ids else [], options)
    if key is not None and has_ids:
        table = table.iloc[_find_rows(pd.Index(format_cells(table[key])), ids, key)]
    elif len(table) != len(corpus):
        raise ValueError(f"there are {len(ids):,} documents, but metadata has {len(table):,} rows and no ids")
    elif ids != row_numbers and set(ids) == set(row_numbers):
        raise ValueError("the ids are shuffled row numbers, so metadata needs a column of ids to match them")
    elif key is not None:
        corpus = replace_ids(corpus, table[key])
    label = options.label and find_name(options.label, {*corpus.metadata, *table})
    names = [name for name in table if name == label or not (name == key or is_unnamed(name))]
    table = mask_missing(table, options)
    columns = {name: convert_metadata(table[name], name == label, options).array for name in names}
    metadata = pd.DataFrame(dict(corpus.metadata.items()) | columns, corpus.metadata.index)
    note = f"metadata matched by {repr(key or 'row names') if key is not None and has_ids else 'position'}"
    corpus = replace(corpus, metadata=metadata, label=label or corpus.label)
    return corpus.update_account(notes=(*corpus.account.notes, note))


def replace_ids(corpus: Corpus, column: pd.Series) -> Corpus:
    ids = np.array(format_cells(column), object)
    return replace(corpus, ids=ids, sources=ids)


def _find_key_column(table: pd.DataFrame, ids: list[str], options: ReadOptions) -> Any:
    """Return the column that has the most of `ids`, or else one that is named like ids, or None."""
    if requested := find_optional_name(options.id, table):
        return requested
    cells = {name: pd.Index(format_cells(table[name])) for name in table}
    named = [name for name in table if is_id_name(name, cells[name]) or name == table.index.name]
    # Any column may have the documents' names, while a column of numbers may match by chance.
    candidates = named if all(map(str.isdigit, ids)) else [*named, *table]
    if matches := [name for name in candidates if cells[name].isin(ids).any()]:
        return max(matches, key=lambda name: len(cells[name].intersection(ids)))
    # R and pandas write row numbers in an unnamed column.
    return next((name for name in named if not (is_unnamed(name) and cells[name].str.isdigit().all())), None)


def _find_rows(keys: pd.Index, ids: list[str], column: Any) -> list[int]:
    if len(duplicates := keys[keys.duplicated() & keys.isin(ids)]):
        raise ValueError(f"metadata has several rows with the id {duplicates[0]!r} in column {column!r}")
    rows = {key: row for row, key in enumerate(keys)}
    if missing := [name for name in ids if name not in rows]:
        raise ValueError(
            f"column {column!r} of metadata lacks {len(missing):,} of the {len(ids):,} documents' ids, first "
            f"{missing[0]!r}; add their rows, or pass {format_hint(id='COLUMN')} to match by another column"
        )
    return [rows[name] for name in ids]
