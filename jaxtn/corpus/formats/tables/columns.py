"""Converting DataFrames to documents, by inferring which columns contain texts, counts, ids and metadata."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.checks import check_counts
from jaxtn.corpus.container import Corpus, ids_of
from jaxtn.corpus.encoder import clean_texts
from jaxtn.corpus.formats import values
from jaxtn.corpus.formats.read_options import (
    ID_NAMES,
    TEXT_NAMES,
    ReadOptions,
    deduplicate_names,
    find_columns,
    find_name,
    find_optional_name,
    format_hint,
    format_names,
    normalize_name,
    split_names,
    to_list,
)
from jaxtn.corpus.formats.tables import validation
from jaxtn.corpus.formats.values import convert_metadata, format_cell, format_cells, is_numeric_column
from jaxtn.corpus.tokens import Text, join_tokens

# Mean words per cell: names have at most the first, prose at least the second, titles fewer than the third.
_MAX_NAME_WORDS, _MIN_PROSE_WORDS, _MAX_TITLE_WORDS = 1.5, 3, 6
_MIN_LENGTH_RATIO = 3  # The text column has this many times the words of any other prose column.
_WIDE_TABLE_COLUMNS = 20  # With this many numeric columns, a table is presumed to contain counts.
_ROW_ID_NAME = re.compile(r"(?i:^(?:sample|doc|document|row|index|site)$|[ _.-]id$)|I[dD]$")
_UNNAMED = re.compile(r"|unnamed:0(?:\.\d+)?|\.\.\.1")  # The column of row names, as R and pandas write it.


class ColumnRoles(NamedTuple):
    """The columns of each role. The `numeric` ones may be terms."""

    text: list[Any]
    ids: Any
    label: Any
    numeric: list[Any]


def wrap_texts(texts: list[Text], **fields: Any) -> Corpus:
    """Return a Corpus of texts or token lists that are not yet counted."""
    tokens = None if set(map(type, texts)) <= {str} else texts
    strings: list[Any] = texts if tokens is None else list(map(join_tokens, texts))
    return Corpus(sparse.csr_array((len(texts), 0)), texts=strings, tokens=tokens, **fields)


def parse_tables(tables: Iterable[pd.DataFrame], options: ReadOptions) -> Iterator[Corpus]:
    """Read one table that arrives in batches. The first batch determines the column roles."""
    roles, terms, sums, row_count = None, list[Any](), np.zeros(1), 0
    for table, next_table in pairwise(chain((table for table in tables if len(table)), [None])):
        table, ignored_ids = _preprocess_table(table, options)
        is_sparse = all(isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes)
        if options.triples or (is_sparse and not options.named_columns):
            yield (_parse_triples if options.triples else _parse_sparse)(table, options)
            return
        roles = roles or _infer_roles(table, options)
        table, is_complete = _align_columns(table, roles), next_table is None and not row_count
        ids = np.asarray(ids_of(table) if roles.ids is None else format_cells(table[roles.ids]), object)
        if unknown := [name for name in ignored_ids if roles.text or (is_complete and name not in ids)]:
            raise ValueError(f"no column {unknown[0]!r} to ignore among {format_names(list(table))}")
        counts = values.parse_counts(table[roles.numeric], options.decimal)
        rows = np.flatnonzero(~np.isin(ids, ignored_ids))
        matrix = np.nan_to_num(counts.to_numpy()[rows])
        sums, row_count = sums + matrix.sum(axis=0), row_count + len(rows)
        if next_table is None and len(rows) and not options.keep_rows:
            if roles.text:
                rows = np.delete(rows, validation.find_summary_row(table, roles.text))
            else:
                rows = np.delete(rows, validation.find_total_row(matrix, sums, row_count, ids[rows]))
        if len(rows):
            table, counts = table.take(rows), counts.take(rows)
            if not (terms or roles.text):
                validation.check_rows_are_documents(roles.ids, table.columns.drop(roles.numeric), options)
                declared_terms = find_columns(options.term_columns, table)
                terms = validation.select_term_columns(counts, list(table), options, declared_terms)
            yield _build_corpus(table, counts[terms], ids[rows], roles, options)
    if not row_count:
        raise ValueError("the corpus is empty: the table has no rows")


def _preprocess_table(table: Any, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Apply the options that precede inference. Also return the names in `ignore` that are not columns."""
    for name in table.index.names:
        if name is not None and name not in table and normalize_name(name) in options.named_columns:
            table = table.assign(**{str(name): table.index.get_level_values(name)})
    if not table.columns.is_unique:
        for name in filter(None, (*options.text, options.label, options.id)):
            find_name(name, table)  # Raises ValueError if two columns have this name.
        table = table.set_axis(deduplicate_names([str(name) for name in table.columns]), axis="columns")
    names = split_names(options.ignore, table)
    ignored_ids = [name for name in names if find_optional_name(name, table) is None]
    table = table.drop(columns=[find_name(name, table) for name in names if name not in ignored_ids])
    if not table.shape[1]:
        raise ValueError("the corpus is empty: the table has no columns")
    return values.mask_missing(table, options), ignored_ids


def _infer_roles(table: pd.DataFrame, options: ReadOptions) -> ColumnRoles:
    """Assign each column the role that `options` gives it, or else infer one from its cells."""
    text = [find_name(name, table) for name in options.text]
    label, ids = (None if name is None else find_name(name, table) for name in (options.label, options.id))
    ids = find_optional_name(options.default_id, table) if ids is None else ids
    assigned = {label, ids, *text, *find_columns(options.metadata, table)}
    names = [name for name in table if name not in assigned]
    row_names = [name for name in table.columns[:2] if name not in assigned and is_unnamed(name)]
    infers_text = not text and not options.expects_counts
    if infers_text and (name := find_optional_name("text", names)) and not is_numeric_column(table[name]):
        text = [name]
    candidates = [] if text else [name for name in names if name not in row_names]
    numeric = [name for name in candidates if is_numeric_column(table[name])]
    if infers_text and not text:
        candidates = names if len(names) == 1 else candidates
        words = {name: values.estimate_word_count(table[name]) for name in pd.Index(candidates).drop(numeric)}
        has_known_term = not options.known_terms.isdisjoint(map(str, numeric))
        if max(words.values(), default=0) < _MIN_PROSE_WORDS and not has_known_term:
            validation.check_not_triples(table[[*to_list(ids), *candidates]], numeric)
        text = _infer_text_column(words, numeric, candidates)
        numeric = [] if text else numeric
    trusted = {*find_columns(options.term_columns, table), *options.known_terms}
    if (first := table.columns[0]) in numeric and first not in trusted and _is_numeric_id(table[first]):
        row_names.append(numeric.pop(0))
    if not text and not numeric:
        raise ValueError("the table has no column of counts")
    remaining = pd.Index(names, dtype=object).difference(numeric + text, sort=False).tolist()
    ids = _infer_id_column(table, remaining, row_names, bool(text)) if ids is None else ids
    return ColumnRoles(text, ids, label, numeric)


def is_unnamed(name: Any) -> bool:
    return _UNNAMED.fullmatch(normalize_name(name)) is not None


def is_id_name(name: Any, cells: Collection[str]) -> bool:
    """Return whether a column's name denotes ids. One such as "sample" does so only if its cells differ."""
    is_key = is_unnamed(name) or _ROW_ID_NAME.search(str(name)) is not None
    return normalize_name(name) in ID_NAMES or (is_key and len(set(cells)) == len(cells))


def _infer_text_column(words: dict[Any, float], numeric: list[Any], names: list[Any]) -> list[Any]:
    """Return [text column], or [] for a count table. `words` has non-numeric columns' mean word counts."""
    lineages = validation.list_taxonomy_columns(words) if len(numeric) > 1 else []
    words = {name: mean for name, mean in words.items() if mean > 0 and name not in lineages}
    by_length = sorted(words, key=words.__getitem__, reverse=True)
    prose = [name for name in by_length if words[name] >= _MIN_PROSE_WORDS]
    # A column called "document" contains names as often as texts.
    conventional = [name for name in words if normalize_name(name) in TEXT_NAMES]
    conventional = [name for name in conventional if normalize_name(name) != "document" or words[name] > 1]
    is_wide = len(numeric) >= _WIDE_TABLE_COLUMNS
    # A narrow table may instead contain short texts with a year and a score.
    has_measurements = len(validation.METADATA_NAMES & set(map(normalize_name, numeric))) > len(numeric) / 5
    may_have_text = conventional or max(words.values(), default=0) > _MAX_NAME_WORDS or has_measurements
    if len(numeric) >= max(len(words), 2) and not prose and (is_wide or not may_have_text):
        return []
    if prose and all(words[prose[0]] >= _MIN_LENGTH_RATIO * words[name] for name in prose[1:]):
        # Next to several numeric columns, a few words may be titles, and any may describe genes or taxa.
        describes_rows = words[prose[0]] < _MAX_TITLE_WORDS or any(map(validation.is_term_name, names))
        may_be_titles = len(numeric) >= 3 and describes_rows and not has_measurements
        if not (is_wide or may_be_titles) or prose[0] in conventional:
            return prose[:1]
    elif len(conventional) == 1 and (not prose or conventional[0] == prose[0]):
        return conventional
    elif len(words) == 1 and len(numeric) < 2 and (words[by_length[0]] > 1 or len(names) == 1):
        return by_length
    hints = [f"name the text column, as in {format_hint(text=by_length[0])}"] if words else []
    hints += [f"pass {format_hint(format='counts')} for a table of counts"] if numeric else []
    hint = ", or ".join(hints) or "name the text column with --text"
    raise ValueError(f"the table is ambiguous; {hint}. Columns with words: {format_names(list(words))}")


def _infer_id_column(table: pd.DataFrame, names: list[Any], row_names: list[Any], has_text: bool) -> Any:
    """Return the column with an id-like name, or else one with unique values. None selects the index."""
    for name in names:
        if normalize_name(name) in ID_NAMES and all(format_cells(table[name])):
            return name
    if not isinstance(table.index, pd.RangeIndex) or table.index.name is not None:
        return None
    candidates = row_names if has_text else names
    unique = [name for name in candidates if len(set(format_cells(table[name])) - {""}) == len(table)]
    if len(unique) > 1 and is_unnamed(unique[0]) and is_numeric_column(table[unique[0]]):
        return unique[1]  # Names are preferred to the row numbers that R and pandas write before them.
    return next(iter(unique if has_text else unique + row_names), None)


def _is_numeric_id(column: pd.Series) -> bool:
    """Distinguish a first column of numeric ids from the counts of a term."""
    cells = format_cells(column)
    is_zero_padded = any(len(cell) > 1 and cell.isdigit() and cell[0] == "0" for cell in cells)
    is_running = all(np.diff(pd.to_numeric(cells, errors="coerce")) == 1)
    is_consecutive = isinstance(column.name, str) and len(cells) >= validation.MIN_TEST_ROWS and is_running
    return is_zero_padded or is_consecutive or is_id_name(column.name, cells)


def _align_columns(table: pd.DataFrame, roles: ColumnRoles) -> pd.DataFrame:
    """Give a batch the columns of the first. Records may lack a field, or spell it differently."""
    for name in {*roles.text, roles.ids, roles.label, *roles.numeric} - {None, *table}:
        alias = find_optional_name(name, table)
        table = table.assign(**{name: None}) if alias is None else table.rename(columns={alias: name})
    return table


def _build_corpus(
    table: pd.DataFrame, counts: pd.DataFrame, ids: np.ndarray, roles: ColumnRoles, options: ReadOptions
) -> Corpus:
    terms = list(counts)
    # In a table of counts, an unnamed column of row numbers is redundant next to the row names.
    assigned = {roles.ids, *terms, *(roles.text or [""])}
    names = [name for name in table if name == roles.label or name not in assigned]
    columns = {name: convert_metadata(table[name], name == roles.label, options).array for name in names}
    fields = {"ids": ids, "metadata": pd.DataFrame(columns, index=range(len(table))), "label": roles.label}
    id_names = to_list(table.index.name if roles.ids is None else roles.ids)
    unlabeled = [name for name in names if name != roles.label]
    other_roles = {"ids": id_names, "label": to_list(roles.label), "metadata": unlabeled}
    if roles.text:
        corpus = wrap_texts(_join_text_columns(table[roles.text]), **fields)
        return corpus.update_account(column_roles={"text": roles.text, **other_roles})
    matrix = values.validate_counts(counts, table, options)
    if options.transpose:
        validation.check_rows_are_terms(matrix, ids, options)
        column_roles = {"terms": id_names, "documents": terms, "unused": names}
        return Corpus(matrix.T, deduplicate_names(ids), terms).update_account(column_roles=column_roles)
    vocabulary = None if terms == list(range(len(terms))) else terms
    return Corpus(matrix, vocabulary, **fields).update_account(column_roles={"terms": terms, **other_roles})


def _join_text_columns(table: pd.DataFrame) -> list[Text]:
    text_types = (str, bytes, list, tuple, np.ndarray)
    columns = [
        clean_texts([cell if isinstance(cell, text_types) else format_cell(cell) for cell in column.tolist()])
        for _, column in table.items()
    ]
    if len(columns) == 1:
        return columns[0]
    return ["\n".join(join_tokens(text) for text in row if text) for row in zip(*columns, strict=True)]


def _parse_sparse(table: pd.DataFrame, options: ReadOptions) -> Corpus:
    """Every column of a sparse DataFrame is counts, and none is made dense."""
    counts, ids, names = check_counts(table), to_list(ids_of(table)), format_cells(table.columns)
    counts, ids, names = (counts.T, names, ids) if options.transpose else (counts, ids, names)
    return Corpus(counts, deduplicate_names(names), ids)


def _parse_triples(table: pd.DataFrame, options: ReadOptions) -> Corpus:
    """Sum the rows of each document and term. Columns that are constant within documents are metadata."""
    names = [find_name(name, table) for name in options.triples]
    if len(set(names)) != len(names) or len(names) not in (2, 3):
        raise ValueError(f"triples must be distinct columns: document, term and optional count; got {names}")
    options.reject_options("a table of triples", "text", "transpose", "term_columns")
    cells = {name: np.array(format_cells(table[name]), object) for name in table if name not in names[2:]}
    for name in names[:2]:
        if (is_blank := cells[name] == "").any():
            raise ValueError(f"row {is_blank.argmax() + 1} of column {name!r} is blank")
    rows, ids = pd.factorize(cells.pop(names[0]))
    columns, terms = pd.factorize(cells.pop(names[1]), sort=True)  # Independent of the order of the rows.
    numbers = values.validate_counts(values.parse_counts(table[names[2:]], options.decimal), table, options)
    counts = sparse.coo_array((numbers[:, 0] if names[2:] else np.ones(len(rows)), (rows, columns)))
    starts = np.unique(rows, return_index=True)[1]
    constant = [name for name, column in cells.items() if (column == column[starts][rows]).all()]
    metadata = {name: convert_metadata(table[name].iloc[starts], False, options).array for name in constant}
    column_roles = {"ids": names[:1], "terms": names[1:2], "counts": names[2:], "metadata": constant}
    column_roles["unused"] = [name for name in cells if name not in constant]
    corpus = Corpus(counts, terms, ids, pd.DataFrame(metadata, index=range(len(ids))))
    return corpus.update_account(column_roles=column_roles)
