"""The JSON data of the page's search, document list and map."""

import base64
import zlib
from typing import Any

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from jaxtn.corpus import Corpus
from jaxtn.report.style import PALETTE
from jaxtn.report.tables import NO_TEXT_MIN_DF, Report, Tables
from jaxtn.topics.fitting.mixture import normalize_rows_l1
from jaxtn.topics.groups import get_column, mask_blanks
from jaxtn.topics.model import TopicDocuments, get_terms
from jaxtn.topics.passages import format_single_line

# Above these sizes the page would load slowly, so only the documents on the map are previewed, or indexed.
MAX_PREVIEWS, _MAX_INDEXED_ROWS, _MAX_INDEXED_NNZ = 20_000, 200_000, 15_000_000
_PREVIEW_LENGTH = 280  # Characters from the beginning of each text.
_TOPICS_PER_TERM = 5  # Topics that a search lists for a term.
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")


def build_explorer_data(report: Report, tables: Tables) -> dict[str, Any]:
    """Return the listed documents, their map coordinates, their colorings, and the search index.

    Without `report.text`, there is no data on any document's terms, and the ids are row indices.
    """
    documents = report.documents
    corpus, points = documents.corpus, tables.get("map", pd.DataFrame(columns=["row", "x", "y"], dtype=int))
    map_rows, rows = points["row"].to_numpy(), np.arange(len(corpus))
    if len(corpus) > _MAX_INDEXED_ROWS or corpus.counts.nnz > _MAX_INDEXED_NNZ:
        rows = map_rows
    has_preview = np.isin(rows, map_rows) | (len(rows) <= MAX_PREVIEWS)
    previews = None
    if report.text and (texts := corpus.texts):
        starts = (texts[row][: 4 * _PREVIEW_LENGTH * has_preview[i]].strip() for i, row in enumerate(rows))
        previews = [format_single_line(start, _PREVIEW_LENGTH) for start in starts]
    return {
        "ids": tables["shares"].iloc[rows, 0].astype(str).tolist(),
        "texts": previews,
        "shares": _round_percent(documents.shares[rows].max(axis=1)).tolist(),
        "unexplained": _round_percent(tables["shares"]["unexplained"].to_numpy()[rows]).tolist(),
        "mapRows": np.searchsorted(rows, map_rows).tolist(),
        "x": points["x"].round(2).tolist(),
        "y": points["y"].round(2).tolist(),
        "views": _build_colorings(documents, tables, report.by, rows),
        "palette": PALETTE,
        "index": _pack_counts(corpus.counts[rows]) if report.text else None,
    } | _build_term_data(documents, report.text)


def _build_colorings(documents: TopicDocuments, tables: Tables, by: Any, rows: np.ndarray) -> dict[str, Any]:
    """Return the names of the topics, clusters and groups, and each document's index into them, or -1."""
    main_topics = np.where(documents.has_terms[rows], documents.shares[rows].argmax(axis=1), -1)
    views = {"topic": ([format_single_line(label) for label in documents.topics.labels], main_topics)}
    if (clusters := tables.get("clusters")) is not None:
        names = [f"{row.cluster}: {format_single_line(row.terms, 30)}" for row in clusters.itertuples()]
        views["cluster"] = names, tables["members"]["cluster"].iloc[rows].to_numpy(int, na_value=-1)
    if by is not None:
        groups = mask_blanks(get_column(documents.corpus, by)).iloc[rows]
        codes, values = pd.factorize(groups, sort=True, use_na_sentinel=False)
        views["group"] = [format_single_line(value, 40) for value in values], codes
    return {view: {"names": names, "codes": codes.tolist()} for view, (names, codes) in views.items()}


def _build_term_data(documents: TopicDocuments, text: bool) -> dict[str, Any]:
    """Return the terms, their document frequencies, and the topics with most of each term's tokens."""
    corpus, topics = documents.corpus, documents.topics
    frequencies = (corpus.counts > 0).sum(axis=0)
    columns = np.flatnonzero(frequencies >= (0 if text else NO_TEXT_MIN_DF))
    posterior = normalize_rows_l1((topics.probabilities[:, columns] * topics.prevalence[:, None]).T)
    top_topics = np.argsort(-posterior, axis=1, kind="stable")[:, :_TOPICS_PER_TERM]
    return {
        "terms": list(map(str, get_terms(corpus.vocabulary, columns))),
        "wordForms": _list_word_forms(corpus) if text else [],
        "frequencies": _pack_integers(frequencies[columns]),
        "termTopics": _pack_integers(top_topics),
        "termPercents": _pack_integers(_round_percent(np.take_along_axis(posterior, top_topics, axis=1))),
    }


def _list_word_forms(corpus: Corpus) -> list[tuple[str, int]]:
    """Return the words of the texts that differ from their stem, each with the stem's column."""
    if corpus.texts is None or corpus.encoder is None or not corpus.encoder.tokenizer.stem:
        return []
    words = sorted({word for text in corpus.texts for word in _WORD.findall(text.lower())})
    entries, terms = zip(*corpus.encoder.encode(words).tocoo().coords, strict=True), corpus.encoder.vocabulary
    return [(words[row], int(column)) for row, column in entries if words[row] != terms[column]]


def _pack_counts(counts: sparse.csr_array) -> dict[str, Any]:
    """Return the CSR arrays of `counts`. Column indices are delta-encoded, which compresses better."""
    counts = counts.sorted_indices()
    deltas, row_starts = np.diff(counts.indices, prepend=0), counts.indptr[:-1][np.diff(counts.indptr) > 0]
    deltas[row_starts] = counts.indices[row_starts]
    arrays = {"indptr": counts.indptr, "deltas": deltas, "counts": np.ceil(counts.data)}
    return {name: _pack_integers(array) for name, array in arrays.items()}


def _pack_integers(values: np.ndarray) -> dict[str, Any]:
    """Return integers as deflated little-endian bytes, in the narrowest unsigned type that fits them."""
    values = values.astype(np.int64).clip(0, 2**32 - 1)
    dtype = np.min_scalar_type(int(values.max(initial=0))).newbyteorder("<")
    compressed = zlib.compress(values.astype(dtype).tobytes(), 3)
    return {"itemSize": dtype.itemsize, "base64": base64.b64encode(compressed).decode()}


def _round_percent(shares: np.ndarray) -> np.ndarray:
    return np.rint(100 * np.nan_to_num(shares)).astype(int)
