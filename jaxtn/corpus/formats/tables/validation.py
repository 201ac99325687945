"""Detecting what in a numeric table is not a term's counts: totals, row numbers, measurements and triples."""

import warnings
from itertools import permutations, takewhile
from typing import Any

import numpy as np
import pandas as pd

from jaxtn.corpus.formats.read_options import ReadOptions, format_hint, format_names, normalize_name, to_list
from jaxtn.corpus.formats.values import format_cells, parse_counts

METADATA_NAMES = frozenset(
    ("year", "month", "date", "rating", "score", "stars", "age", "label", "class", "target", "group",
     "cluster", "batch", "length", "depth", "weight", "treatment", "sex", "gender", "wordcount")
)  # fmt: skip
_TOTAL_NAMES = {"total", "totals", "grandtotal", "sum", "all", "rowtotal", "columntotal", "margin"}
_TAXONOMY_NAMES = {"taxonomy", "lineage", "consensuslineage", "taxon", "cladename", "kingdom", "phylum"}
_TERM_NAMES = {"term", "word", "token", "feature", "lemma", "gene", "otu", "species", "taxon", "asv"}
_COUNT_NAMES = {"count", "counts", "n", "freq", "frequency", "value", "abundance"}
MIN_TEST_ROWS = 5  # Most tests on a column's values need this many rows.
_MIN_TOTAL_ROWS = 3  # A total can be detected with this many rows; one more if it is not named as a total.
_MIN_SORTED_COLUMNS = 5  # Fewer column names may be in alphabetical order by chance.
_MAX_OUTLIER_COLUMNS = 5  # At most this many columns are flagged as dominant, or as the only fractional ones.
_MIN_DOMINATED_FRACTION = 0.8  # A dominant column has most of the tokens in this fraction of the rows.
_MIN_YEAR, _MAX_YEAR = 1800, 2100  # A column of integers in this range contains years.
_MIN_TRIPLE_ROWS, _MAX_TRIPLE_COLUMNS = 4, 10  # The tables that are tested for triples.
_MAX_DOCUMENTS_PER_ROW = 0.8  # In a table of triples, document ids repeat at least this much.


def is_term_name(name: Any) -> bool:
    return normalize_name(name).strip("#").removesuffix("id") in _TERM_NAMES


def list_taxonomy_columns(names: Any) -> list[Any]:
    return [name for name in names if normalize_name(name) in _TAXONOMY_NAMES]


def _is_total_name(name: Any) -> bool:
    return normalize_name(name).rstrip(":") in _TOTAL_NAMES


def _is_metadata_name(name: Any) -> bool:
    return normalize_name(name) in METADATA_NAMES or _is_total_name(name)


def _warn_excluded_total(name: str, hint: str) -> None:
    warnings.warn(f"excluded the {name}, which contains totals; {hint} keeps it", stacklevel=3)


def find_summary_row(table: pd.DataFrame, text: list[Any]) -> list[int]:
    """Return the last row of a table of texts if it is named as a total and its `text` columns are empty."""
    row = table.iloc[-1]
    if len(table) < _MIN_TOTAL_ROWS or not _is_total_name(row.iloc[0]) or any(format_cells(row[text])):
        return []
    _warn_excluded_total("last row", format_hint(keep_rows=True))
    return [len(table) - 1]


def find_total_row(counts: np.ndarray, sums: np.ndarray, row_count: int, ids: np.ndarray) -> list[int]:
    """Return the row that is named as a total and equals one. Raise ValueError if a row does only one.

    `counts` is the last batch of a table that has `row_count` rows and the column sums `sums`.
    """
    if row_count < _MIN_TOTAL_ROWS:
        return []
    sum_rows = np.flatnonzero(np.isclose(2 * counts, sums).all(axis=1)).tolist() if sums.any() else []
    for row in sum_rows:
        if _is_total_name(ids[row]):
            name = "last" if row == len(ids) - 1 else repr(ids[row])
            _warn_excluded_total(f"{name} row", format_hint(keep_rows=True))
            return [row]
    ambiguous = sum_rows if row_count > _MIN_TOTAL_ROWS and len(sums) > 2 else []
    if _is_total_name(ids[-1]) and (counts[-1] >= counts.max(axis=0)).all():
        ambiguous = [len(ids) - 1]
    for row in ambiguous:
        raise ValueError(
            f"the row {ids[row]!r} looks like the total of the others; pass {format_hint(ignore=[ids[row]])} "
            f"to exclude it, or {format_hint(keep_rows=True)} if it is not a total"
        )
    return []


def select_term_columns(
    counts: pd.DataFrame, columns: list[Any], options: ReadOptions, declared_terms: list[Any]
) -> list[Any]:
    """Return the columns that are terms, excluding a total. Raise ValueError if any is ambiguous.

    Args:
        counts: the numeric columns.
        columns: the names of all the table's columns, in order.
        options: the user's options.
        declared_terms: the columns in `options.term_columns`.
    """
    names, values = list(counts), np.nan_to_num(counts.to_numpy().T)
    trusted = {*declared_terms, *(name for name in names if str(name) in options.known_terms)}
    is_sum = np.isclose(2 * values, values.sum(axis=0)).all(axis=1) & values.any(axis=1) & (len(names) > 2)
    for index in np.flatnonzero(is_sum).tolist():
        if _is_total_name(names[index]) and names[index] not in trusted:
            name = "last" if index == len(names) - 1 else repr(names[index])
            _warn_excluded_total(f"{name} column", format_hint(term_columns=[names.pop(index)]))
            values, is_sum = np.delete(values, index, 0), np.delete(is_sum, index)
            break
    reasons = _diagnose_columns(names, values, is_sum, columns)
    ambiguous = [name for name in names if name in reasons and name not in trusted]
    terms = [name for name in names if name not in reasons or name in trusted]
    # A fitted model ignores unknown columns, so their ambiguity does not matter.
    if not ambiguous or (terms and options.known_terms and not options.transpose):
        return terms
    raise ValueError(
        f"these columns may not be {'documents' if options.transpose else 'terms'}: "
        + "; ".join(f"{name!r} {reasons[name]}" for name in ambiguous)
        + f". Pass {format_hint(metadata=to_list(options.metadata) + ambiguous)} if they are metadata, or "
        f"{format_hint(term_columns=declared_terms + ambiguous)} if they are counts, or use --ignore"
    )


def _diagnose_columns(
    names: list[Any], values: np.ndarray, is_sum: np.ndarray, columns: list[Any]
) -> dict[Any, str]:
    """Return the reason why each ambiguous column may not be a term. `values` is columns x rows."""
    width, row_count = values.shape
    minima, maxima = values.min(axis=1), values.max(axis=1)
    has_fractions = (values != np.round(values)).any(axis=1)
    is_year = (minima >= _MIN_YEAR) & (maxima <= _MAX_YEAR) & ~has_fractions & (row_count > 2)
    masks = {"contains only years": is_year} if is_year.mean() <= 0.5 else {}
    if row_count >= _MIN_TOTAL_ROWS:
        masks["is the sum of the others"] = is_sum
    if row_count >= MIN_TEST_ROWS:
        masks["contains consecutive integers"] = _mask_consecutive(values)
        masks["is constant"] = (minima == maxima) & (minima > 0) & ((minima == maxima).mean() < 0.5)
        are_fractions_rare = has_fractions.sum() <= min(_MAX_OUTLIER_COLUMNS, width / 4)
        masks["has fractions, unlike the others"] = has_fractions & are_fractions_rare
        masks["contains most of the tokens"] = _mask_dominant(values)
    reasons: dict[Any, str] = {}
    # Columns in alphabetical order were written by a program, and "year" is then a term.
    if width < _MIN_SORTED_COLUMNS or list(map(str, names)) != sorted(map(str, names)):
        for ordered in (names, names[::-1]):
            reasons |= dict.fromkeys(takewhile(_is_metadata_name, ordered), "is named like metadata")
    non_numeric, first_half = set(columns).difference(names), columns[: len(columns) // 2 + 1]
    metadata_end = max((i for i, name in enumerate(first_half) if name in non_numeric), default=0)
    reasons |= dict.fromkeys(set(columns[:metadata_end]) - non_numeric, "is among metadata columns")
    for reason, mask in masks.items():
        reasons |= {names[index]: reason for index in np.flatnonzero(mask)}
    return reasons


def _mask_consecutive(values: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `values` that are consecutive integers. Long rows may be shuffled."""
    mask = np.ptp(values, axis=1) == values.shape[1] - 1
    candidates = np.sort(values[mask]) if values.shape[1] >= 2 * MIN_TEST_ROWS else values[mask]
    mask[mask] = (np.diff(candidates) == 1).all(axis=1)
    return mask


def _mask_dominant(values: np.ndarray) -> np.ndarray:
    """Return a mask of the few rows of `values` that each exceed the sum of the rest in most columns."""
    order, mask = np.argsort(-values.sum(axis=1), kind="stable"), np.zeros(len(values), bool)
    remaining = values.sum(axis=0)
    for count in range(1, min(_MAX_OUTLIER_COLUMNS, len(values) - 2) + 1):
        remaining = remaining - (row := values[order[count - 1]])
        # With few terms, one can legitimately have over half of the tokens, so the ratio must be larger.
        min_ratio = 1 if len(values) - count >= 4 * count else 10
        if row.sum() > min_ratio * remaining.sum() > 0:
            mask[order[:count]] |= np.mean(row > remaining) >= _MIN_DOMINATED_FRACTION
    return mask


def check_rows_are_documents(id_column: Any, other_columns: Any, options: ReadOptions) -> None:
    """Raise ValueError if the rows are named by a column such as "gene" or "term", or have a taxonomy."""
    names = [id_column] * is_term_name(id_column) + list_taxonomy_columns(other_columns)
    if names and not (options.transpose or options.id or options.named_columns & _TAXONOMY_NAMES):
        raise ValueError(
            f"the rows are named by {names[0]!r}, so they may be terms; pass {format_hint(transpose=True)} "
            f"if so, or {format_hint(id=id_column or names[0])} if they are the documents"
        )


def check_rows_are_terms(counts: np.ndarray, ids: np.ndarray, options: ReadOptions) -> None:
    """Raise ValueError if a few rows of a transposed table have most of its tokens, as unmapped reads do."""
    dominant = [name for name in ids[_mask_dominant(counts)] if name not in options.known_terms]
    if dominant and len(ids) >= MIN_TEST_ROWS and not options.keep_rows:
        raise ValueError(
            f"the rows {format_names(dominant)} contain most of the tokens, so they may not be terms; pass "
            f"{format_hint(ignore=to_list(options.ignore) + dominant)} to exclude them, or "
            f"{format_hint(keep_rows=True)} if they are"
        )


def check_not_triples(table: pd.DataFrame, numeric: list[Any]) -> None:
    """Raise ValueError if a table of single words and numbers has one row per document and term."""
    if not 2 <= table.shape[1] <= _MAX_TRIPLE_COLUMNS or (row_count := len(table)) < _MIN_TRIPLE_ROWS:
        return
    codes = {name: pd.factorize(np.array(format_cells(table[name]), object))[0] for name in table}
    numbers = parse_counts(table[numeric], ".")
    count_columns = [name for name, values in numbers.items() if ((values >= 0) & (values % 1 == 0)).all()]
    count_columns.sort(key=lambda name: normalize_name(name) not in _COUNT_NAMES)
    candidates = []
    for document, term in permutations(table, 2):
        document_count = codes[document].max() + 1
        has_other_role = is_term_name(document) or normalize_name(document) in _COUNT_NAMES
        if has_other_role or not 1 < document_count <= _MAX_DOCUMENTS_PER_ROW * row_count:
            continue
        count = [name for name in count_columns if name not in (document, term)][:1]
        is_grouped = np.count_nonzero(np.diff(codes[document])) < document_count
        has_one_number = len(set(numbers) - {document, term}) == 1
        has_term_name = is_term_name(term)
        is_match = has_term_name and (has_one_number or not count or normalize_name(count[0]) in _COUNT_NAMES)
        has_unique_pairs = len(np.unique(codes[document] * row_count + codes[term])) == row_count
        if count and has_one_number and has_unique_pairs and codes[term].max() < row_count - 1:
            has_words = term not in numbers and (is_grouped or document not in numbers)
            is_coordinate_list = is_grouped and len(codes) == 3 and row_count >= 2 * MIN_TEST_ROWS
            is_match = is_match or has_words or (is_coordinate_list and all(numbers[count[0]]))
        if is_match:
            candidates.append((not has_term_name, not is_grouped, [document, term, *count]))
    if candidates:
        triples = min(candidates, key=lambda candidate: candidate[:2])[2]
        raise ValueError(
            "the table appears to have one row per document and term; if so, pass "
            f"{format_hint(triples=triples)}, in the order document, term, count. Otherwise name the text "
            f"column with --text, or pass {format_hint(format='counts')} for one column per term"
        )
