"""Choosing the reader for a source."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.checks import check_counts, convert_to_pandas, is_bag_of_words, is_text_input
from jaxtn.corpus.container import Corpus, ids_of
from jaxtn.corpus.encoder import clean_texts
from jaxtn.corpus.formats import files, matrices, plain_text, single_cell
from jaxtn.corpus.formats.delimited import is_delimited, read_csv_tables
from jaxtn.corpus.formats.parquet import find_parquet_files, read_parquet_tables
from jaxtn.corpus.formats.read_options import ReadOptions, find_columns, find_name, find_optional_name
from jaxtn.corpus.formats.records import extract_records, read_json_tables
from jaxtn.corpus.formats.tables.columns import parse_tables, wrap_texts
from jaxtn.corpus.formats.tables.join import join_metadata, replace_ids
from jaxtn.corpus.formats.workbook import parse_workbook

Content = tuple[str, Corpus | Iterable[pd.DataFrame]]
"""A source's format, and either its documents or the batches of a table whose columns have no roles yet."""

_IN_MEMORY = "data in memory"  # The format that is reported for a Python object.
_SAMPLE_LINES = 1_000  # How much of a text file is examined to detect its format.
_MAX_PREAMBLE_LINES = 10  # Publishers put a few lines above the first RIS record.
_TEXT_FORMATS = ("csv", "tsv", "json", "jsonl", "lines", "paragraphs", "ris")
_FILE_FORMATS = (*_TEXT_FORMATS, "xlsx", "parquet", *matrices.PARSERS, "h5ad", "h5")
_FORMATS = (*_FILE_FORMATS, "counts", "10x", "beir", "folder")
_FORMAT_ALIASES = {
    "tab": "tsv", "xlsm": "xlsx", "pq": "parquet", "ndjson": "jsonl", "mm": "mtx", "lda-c": "ldac",
    "blei": "ldac", "svm": "svmlight", "libsvm": "svmlight",
}  # fmt: skip
_UNKNOWN_FORMAT = f"cannot detect the file's format; set --format to one of {', '.join(_FILE_FORMATS)}"
_SIGNATURES = {b"PAR1": "parquet", b"\x89HDF": "h5ad", b"PK\x03\x04": "xlsx"}
# The options that only some formats have, with those formats.
_FORMAT_OPTIONS = {
    ("delimiter", "quote"): ("csv", "tsv"),
    ("columns", "header", "skip_rows"): ("csv", "tsv", "xlsx"),
    ("first_index",): ("svmlight", "ldac"),
    ("barcodes", "features"): ("10x",),
}


def load_source(source: Any, options: ReadOptions) -> Corpus:
    """Return the source's documents. Texts are not yet counted, so their count matrix has no columns."""
    if options.metadata_table is None:
        (corpus,) = load_batches(source, options, None)
        return corpus
    table_options = ReadOptions(encoding=options.encoding, keep_rows=True, has_header=True)
    with _open_source(options.metadata_table, table_options, None) as (format_name, content):
        if isinstance(content, Corpus):
            raise ValueError(f"metadata must be a table with named columns, got {format_name}")
        (table,) = content
    source_options = replace(options, metadata_table=None)
    if find_optional_name(options.label, table):
        source_options.label = None
    if find_optional_name(options.id, table):
        source_options.id, source_options.default_id = None, options.id
    return join_metadata(load_source(source, source_options), table, options)


def load_batches(source: Any, options: ReadOptions, size: int | None) -> Iterator[Corpus]:
    """Yield the documents about `size` at a time if the format allows it, and otherwise all at once."""
    if options.metadata_table is not None:
        yield load_source(source, options)
        return
    size = None if options.transpose or options.triples else size
    with _open_source(source, options, size) as (format_name, content):
        for names, formats in _FORMAT_OPTIONS.items():
            if format_name not in formats:
                options.reject_options(format_name, *names)
        for corpus in _assign_roles(content, options):
            if corpus.texts is None and options.text:
                raise ValueError(f"--text is {options.text!r}, but the source contains counts, not texts")
            if corpus.texts is not None and (options.transpose or options.vocabulary is not None):
                raise ValueError("--transpose and --vocabulary require counts, but the source contains texts")
            if options.vocabulary is not None and corpus.account.column_roles.get("terms"):  # A table.
                terms = matrices.load_terms(options.vocabulary, options)
                corpus = replace(corpus, vocabulary=np.array(terms, object))
            if options.label is not None:
                corpus.label = find_name(options.label, corpus.metadata.columns)
            yield corpus.update_account(format=format_name, notes=tuple(dict.fromkeys(options.notes)))


def _assign_roles(corpus: Corpus | Iterable[pd.DataFrame], options: ReadOptions) -> Iterable[Corpus]:
    """Apply the options that name columns. A source that is not a table has only columns of metadata."""
    if not isinstance(corpus, Corpus):
        return parse_tables(corpus, options)
    options.reject_options("a source that is not a table", "triples", "term_columns", "missing")
    find_columns(options.metadata, corpus.metadata.columns)
    if options.id is not None:
        corpus = replace_ids(corpus, corpus.metadata[find_name(options.id, corpus.metadata)])
    ignored = find_columns(options.ignore, corpus.metadata.columns)
    return [replace(corpus, metadata=corpus.metadata.drop(columns=ignored))]


@contextmanager
def _open_source(source: Any, options: ReadOptions, size: int | None) -> Iterator[Content]:
    """Keep the source's files open during the block, and add its path to any ValueError."""
    if options.format is not None:
        name = options.format.lower().lstrip(".")
        options.format = _FORMAT_ALIASES.get(name, name)
        if options.format not in _FORMATS:
            raise ValueError(f"unknown format {name!r}; the formats are: {', '.join(_FORMATS)}")
    if isinstance(source, str | os.PathLike) and os.fspath(source) == "-":
        source = getattr(sys.stdin, "buffer", sys.stdin)
    if hasattr(source, "read") and not isinstance(source, pd.DataFrame | pd.Series):
        if not isinstance(source, io.BufferedIOBase):
            if isinstance(data := source.read(), str):
                data, options.encoding = data.encode(errors="replace"), "utf-8"
            source = io.BytesIO(data)
    elif not isinstance(source, str | os.PathLike):
        yield _IN_MEMORY, _read_object(convert_to_pandas(source), options)
        return
    elif not os.path.exists(source := Path(source).expanduser()):
        raise FileNotFoundError(f"there is no file or directory {str(source)!r:.200}")
    try:
        with ExitStack() as stack:
            yield (_read_path if isinstance(source, Path) else _read_file)(source, options, size, stack)
    except ValueError as error:
        raise ValueError(f"{source}: {error}" if isinstance(source, Path) else str(error)) from error


def _read_object(source: Any, options: ReadOptions) -> Corpus | list[pd.DataFrame]:
    if isinstance(source, Corpus | pd.DataFrame):
        return source if isinstance(source, Corpus) else [source]
    if hasattr(source, "obs_names"):
        return single_cell.convert_anndata(source)
    if isinstance(source, Mapping):
        return [extract_records(dict(source), options)]
    if not sparse.issparse(source) and not hasattr(source, "__array__"):
        if not isinstance(source, Iterable) or isinstance(source, bytes):
            raise ValueError(f"cannot read a corpus from {type(source).__name__}")
        source = list(source)
        if source and isinstance(source[0], dict):
            return [extract_records(source, options)]
        if all(item is None or item is np.nan for item in source):
            raise ValueError("the corpus is empty: it has no text")
    if is_text_input(source):
        return wrap_texts(clean_texts(source), ids=ids_of(source))
    matrix = matrices.Matrix(check_counts(source), is_indexed=is_bag_of_words(source))
    return matrices.build_corpus(matrix, options)


def _read_path(path: Path, options: ReadOptions, size: int | None, stack: ExitStack) -> Content:
    format_name = options.format
    if matrix := single_cell.find_10x(path, options):
        return "10x", single_cell.read_10x(matrix, options)
    if not path.is_dir():
        return _read_file(path, options, size, stack)
    if format_name in (None, "beir") and (documents := files.find_first_file(path, "corpus.jsonl")):
        (table,) = read_json_tables(iter([files.read_text(documents, options.encoding)]), options, None)
        options.text = options.text or [name for name in ("title", "text") if name in table]
        options.default_id = options.default_id or "_id"
        return "beir", [table]
    if format_name in (None, "parquet", "counts") and (parts := find_parquet_files(path)):
        return "parquet", read_parquet_tables(path, parts, size)
    if format_name is None and (matrix := matrices.find_matrix_file(path)):
        return _read_file(matrix, options, size, stack)
    if format_name not in (None, "folder"):
        raise ValueError(f"the directory does not have the files of format={format_name!r}")
    options.text = ["text"]
    return "folder", [plain_text.read_directory(path, options)]


def _read_file(source: Any, options: ReadOptions, size: int | None, stack: ExitStack) -> Content:
    stream, path = stack.enter_context(files.open_file(source)), source if isinstance(source, Path) else None
    if not (head := stream.peek().removeprefix(codecs.BOM_UTF8)).strip():
        raise ValueError("the corpus is empty: the file is blank")
    suffix = files.get_suffix(path) if path else ""
    is_detected = options.format in (None, "counts", "10x")
    format_name = _detect_format(head, suffix) if is_detected else options.format
    if format_name in matrices.PARSERS:
        matrix = matrices.PARSERS[format_name](stream.read().removeprefix(codecs.BOM_UTF8))
        return format_name, matrices.build_corpus(matrix, options, path)
    if format_name == "xlsx":
        return format_name, parse_workbook(stream.read(), options)
    if format_name in ("h5ad", "h5", "parquet"):  # These need random access.
        path = stack.enter_context(files.spool_to_path(stream, path))
        if format_name == "parquet":
            return format_name, read_parquet_tables(path, [path], size)
        return format_name, single_cell.read_hdf5(path)
    # In JSON a carriage return is whitespace, and lines are several times faster to find without it.
    newline = {"json": "\n" if size else None, "jsonl": "\n"}.get(format_name or "", "")
    lines = files.read_lines(stream, options.encoding, newline)
    sample = list(islice(lines, _SAMPLE_LINES))
    format_name, lines = format_name or _detect_text_format(sample, suffix, options), chain(sample, lines)
    if format_name in ("lines", "paragraphs"):
        options.text = ["text"]
        return format_name, plain_text.read_line_tables(lines, format_name == "paragraphs", size)
    if format_name == "ris":
        table = plain_text.parse_ris("".join(lines))
        options.text = options.text or [name for name in ("title", "abstract") if name in table]
        return format_name, [table]
    if format_name not in _TEXT_FORMATS:
        raise ValueError(f"format={format_name!r} requires a directory, got a file")
    if head.startswith(b"```"):  # The Markdown code fence around a table that was pasted from a page.
        lines = io.StringIO(re.sub(r"\A```.*|```\s*\Z", "", "".join(lines)), newline="")
    return format_name, (read_json_tables if "json" in format_name else read_csv_tables)(lines, options, size)


def _detect_format(head: bytes, suffix: str) -> str | None:
    """Detect the format from the file's suffix, or else from its first bytes. None means other text."""
    if (format_name := _FORMAT_ALIASES.get(suffix, suffix)) in _FILE_FORMATS:
        return format_name
    if suffix in ("xls", "ods", "numbers"):
        raise ValueError(f"cannot read .{suffix} files; save the sheet as .xlsx or .csv")
    if head[:4] in _SIGNATURES and (suffix in ("", "dat") or head[:2] != b"PK"):
        return "npz" if b".npy" in head[:100] else _SIGNATURES[head[:4]]
    if b"\0" in head[:1000] and suffix not in ("", "txt", "text", "dat"):
        raise ValueError(_UNKNOWN_FORMAT)
    return "json" if re.match(rb'\s*(?:\{\s*"|\[\s*[\[{"])', head) else matrices.detect_matrix_format(head)


def _detect_text_format(lines: list[str], suffix: str, options: ReadOptions) -> str:
    if any(line.startswith("TY  - ") for line in lines[:_MAX_PREAMBLE_LINES]):
        return "ris"
    has_table_option = options.named_columns or options.columns or options.header or options.delimiter
    if has_table_option or options.has_header or options.expects_counts or is_delimited(lines, options):
        return "csv"
    plain_text.check_lines(lines)
    if suffix not in ("", "txt", "text", "dat"):
        raise ValueError(_UNKNOWN_FORMAT)
    return "lines"
