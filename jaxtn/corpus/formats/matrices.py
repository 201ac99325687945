"""Count matrix files: Matrix Market, UCI bag of words, LDA-C, SVMlight and SciPy's npz."""

import io
import json
import re
import warnings
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.checks import check_size, stack_bags
from jaxtn.corpus.container import Corpus, list_terms
from jaxtn.corpus.formats import files
from jaxtn.corpus.formats.read_options import ReadOptions, deduplicate_names, format_hint, format_names
from jaxtn.storage.values import check_sparse_indices

_TERMS_PER_SURPLUS = 100  # A vocabulary file may have one surplus line for this many terms.
_SAMPLE_LINES = 50  # How much of a file is examined to detect its format.
_UCI_HEADER = re.compile(rb"\s*(\d+)\s*[\r\n]\s*(\d+)\s*[\r\n]\s*(\d+)[ \t]*(?:[\r\n]+|\Z)")
_LDAC_LINE = re.compile(r"\s*\d+(?:\s++\d++:[-+.\deE]++)*+\s*")
_INDEXED_TERM_PATTERNS = (  # gensim writes the index, the term and its document frequency.
    re.compile(r'"?(?P<index>\d+)"?[\t,; ]"?(?P<term>[^\t]+?)"?(?:[\t,;]\d+)*'),
    re.compile(r'"?(?P<term>[^\t]+?)"?[\t,; ](?P<index>\d+)'),
)


class Matrix(NamedTuple):
    """The contents of a count matrix file.

    If it `is_indexed`, it declares no width, and column j has the term of index j. Its `first_index` is then
    0 or 1, or None for a file that neither uses the index 0 nor states whether its indices are zero-based.
    """

    counts: Any
    is_indexed: bool = False
    first_index: int | None = 0
    labels: Any = None


def build_corpus(matrix: Matrix, options: ReadOptions, path: Path | None = None) -> Corpus:
    """Name the columns from `options.vocabulary`, or from a vocabulary file next to `path`."""
    source = _find_vocabulary_file(path) if options.vocabulary is None and path else options.vocabulary
    counts, terms = matrix.counts, None if source is None else load_terms(source, options)
    if matrix.is_indexed:
        first_index = _resolve_first_index(matrix, terms or [], options.first_index)
        counts = counts[:, first_index:]
        if not options.transpose:
            counts.resize(counts.shape[0], max(counts.shape[1], len(terms or [])))
            # The file's own indices keep two files aligned, whichever terms each of them uses.
            terms = terms or list(range(first_index, first_index + counts.shape[1]))
    counts = counts.T if options.transpose else counts
    if terms is not None and len(terms) != counts.shape[1]:
        terms = _reconcile_terms(terms, counts.shape, source, is_explicit=options.vocabulary is not None)
    vocabulary = None if terms is None else deduplicate_names([str(term) for term in terms])
    if matrix.labels is None or options.transpose:
        return Corpus(counts, vocabulary)
    return Corpus(counts, vocabulary, metadata=pd.DataFrame({"label": matrix.labels}), label="label")


def load_terms(source: Any, options: ReadOptions) -> list[Any]:
    """Return the terms in column order. A file has JSON, or one term per line, perhaps with its index."""
    if not isinstance(source, str | PathLike):
        return list(list_terms(source))
    text = files.read_text(path := Path(source), options.encoding)
    options.notes.append(f"terms from {path.name}")
    if files.get_suffix(path) == "json":
        return list_terms(json.loads(text))
    lines = [line.strip() for line in files.split_lines(text)]
    for pattern in _INDEXED_TERM_PATTERNS:
        matches = list(map(pattern.fullmatch, lines))
        indices = {match["term"]: int(match["index"]) for match in matches if match}
        # The first line may be a header. In "OTU 1" and "OTU 2" the numbers are part of the terms.
        if all(matches[1:]) and len(indices) == sum(map(bool, matches)) > 1:
            first_index = min(1, *indices.values())
            return list_terms({term: index - first_index for term, index in indices.items()})
    return lines


def _resolve_first_index(matrix: Matrix, terms: list[Any], requested: int | None) -> int:
    first_index = matrix.first_index if requested is None else requested
    if first_index is None and len(terms) >= matrix.counts.shape[1]:
        raise ValueError(
            f"the file uses neither index 0 nor the vocabulary's last, so index 1 may be {terms[0]!r} or "
            f"{terms[1]!r}; pass {format_hint(first_index=0)} if indices start at 0, as in scikit-learn, or "
            f"{format_hint(first_index=1)} if they start at 1, as in SVMlight"
        )
    if first_index and matrix.counts[:, :1].nnz:
        raise ValueError("--first-index is 1, but the file has a term with index 0")
    return 1 if first_index is None else first_index


def _reconcile_terms(terms: list[Any], shape: Any, source: Any, is_explicit: bool) -> list[Any] | None:
    """Truncate or ignore a vocabulary of the wrong length, with a warning, or raise ValueError."""
    row_count, width = shape
    problem = f"the vocabulary has {len(terms):,} terms, but the counts have {width:,}"
    if len(terms) == row_count:
        raise ValueError(f"{problem}; pass {format_hint(transpose=True)} if and only if terms are in rows")
    if 0 < len(terms) - width <= max(1, width // _TERMS_PER_SURPLUS) and isinstance(source, str | PathLike):
        warnings.warn(f"{problem}; ignored the end of {source}, from {terms[width]!r}", stacklevel=2)
        return terms[:width]
    if is_explicit:
        raise ValueError(problem)
    warnings.warn(f"{problem}; ignored {source}", stacklevel=2)
    return None


def parse_matrix_market(data: bytes) -> Matrix:
    from scipy.io import mminfo, mmread

    # R writes 1e5 in a matrix of type "integer", and SciPy would read that as 1.
    data = re.sub(rb"(?i)\b(?:unsigned-)?integer\b", b"real", data[:100], count=1) + data[100:]
    data = data.rstrip() + b"\n"
    try:
        row_count, column_count, nnz, layout, *_ = mminfo(io.BytesIO(data))
        nnz = nnz if layout == "coordinate" else row_count * column_count
        check_size(row_count, column_count, nnz, len(data))
        return Matrix(mmread(io.BytesIO(data), spmatrix=False))
    except (OverflowError, RuntimeError) as error:
        raise ValueError(f"not a valid Matrix Market file, or a size in it is too large: {error}") from error


def parse_uci(data: bytes) -> Matrix:
    """Below its three lines of sizes, a UCI file is Matrix Market. The comment keeps the line numbers."""
    if (header := _UCI_HEADER.match(data)) is None:
        raise ValueError("a UCI file must start with the numbers of documents, terms and entries")
    banner = b"%%MatrixMarket matrix coordinate real general\n%\n"
    return parse_matrix_market(banner + b" ".join(header.groups()) + b"\n" + data[header.end() :])


def parse_ldac(data: bytes) -> Matrix:
    rows = []
    for line_number, line in enumerate(files.split_lines(data.decode("latin-1")), 1):
        fields = line.replace(":", " ").split()
        if fields and not (_LDAC_LINE.fullmatch(line) and len(fields) == 2 * int(fields[0]) + 1):
            raise ValueError(f"line {line_number} is not LDA-C: expected N, then N pairs of TERM:COUNT")
        rows += [np.array(fields[1:], np.float64).reshape(-1, 2)] * bool(fields)
    return Matrix(stack_bags(rows), is_indexed=True)


def parse_svmlight(data: bytes) -> Matrix:
    from sklearn.datasets import load_svmlight_file

    is_multilabel = re.search(rb"(?m)^(?:[^\s#]*,| +\d+:)", data) is not None
    try:
        counts, labels = load_svmlight_file(io.BytesIO(data), zero_based=True, multilabel=is_multilabel)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"not a valid SVMlight file, or a term's index is too large: {error}") from error
    check_size(counts.shape[0], counts.shape[1], counts.nnz)
    if is_multilabel:
        labels = [",".join(f"{label:g}" for label in row) or None for row in labels]
    elif not (labels % 1).any():
        labels = labels.astype(np.int64)
    declaration = re.search(rb"(?m)^# Column indices are (zero|one)-based", data[:1000])
    first_index = int(declaration[1] == b"one") if declaration else None
    return Matrix(counts, True, 0 if 0 in counts.indices else first_index, labels)


def parse_npz(data: bytes) -> Matrix:
    try:
        counts = sparse.load_npz(io.BytesIO(data))
    except Exception as error:  # SciPy passes on the errors of zipfile, zlib and NumPy.
        raise ValueError("the file is damaged, or was not written by scipy.sparse.save_npz") from error
    if counts.ndim == 2:
        check_size(counts.shape[0], counts.shape[1], counts.nnz)
    return Matrix(check_sparse_indices(counts) if hasattr(counts, "indptr") else counts)


PARSERS = {
    "mtx": parse_matrix_market,
    "uci": parse_uci,
    "ldac": parse_ldac,
    "svmlight": parse_svmlight,
    "npz": parse_npz,
}


def detect_matrix_format(head: bytes) -> str | None:
    """Return the text format of counts that `head`, the start of a file, matches, or None."""
    if head.lstrip().lower().startswith(b"%%matrixmarket"):
        return "mtx"
    if (header := _UCI_HEADER.match(head)) and re.match(rb"\s*\d+\s+\d+[ \t]+\d|\Z", head[header.end() :]):
        return "uci"
    sample = head.splitlines()[:_SAMPLE_LINES]
    lines = [fields for line in sample if (fields := line.partition(b"#")[0].split())]
    pairs = [field for fields in lines for field in fields[1:]]
    if not pairs or not all(re.fullmatch(rb"(?:\d+|qid):[-+.\deE]+", pair) for pair in pairs[:-1] or pairs):
        return None
    ldac_count = sum(fields[0] == b"%d" % (len(fields) - 1) for fields in lines)
    return "ldac" if 2 * ldac_count > len(lines) else "svmlight"


def find_matrix_file(directory: Path) -> Path | None:
    """Return the count matrix in a directory that contains one and a vocabulary file, or None."""
    if not any(path.is_file() for path in directory.glob("*vocab*")):
        return None
    paths = []
    for path in filter(Path.is_file, sorted(directory.iterdir())):
        with files.open_file(path) as stream:
            paths += [path] * bool(detect_matrix_format(stream.peek()))
    if len(paths) > 1:
        raise ValueError(f"found several matrices; pass one of {format_names([path.name for path in paths])}")
    return paths[0] if paths else None


def _find_vocabulary_file(path: Path) -> Path | None:
    name = files.strip_compression(path).name
    stem = Path(name).stem
    names = [f"{name}.vocab", f"{stem}.vocab", f"{stem}.vocab.txt", "vocab.txt"]
    if name.startswith("docword."):
        names.insert(0, name.replace("docword", "vocab", 1))
    return files.find_first_file(path.parent, *names)
