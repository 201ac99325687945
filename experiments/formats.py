"""Published files of counts: each must load with the counts that an independent reader finds, and fit."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from scipy.io import mmread, mmwrite
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import jaxtn
from experiments.figures import bars
from experiments.harness import Context, timed
from jaxtn.corpus import read_corpus, sample_corpus

_QUICK_DOCUMENTS = 60  # The corpus size with --quick.


def run(context: Context) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        if context.quick:
            directory = _write_samples(Path(temporary_directory))
        elif context.data is None or not (directory := context.data / "formats").is_dir():
            raise FileNotFoundError("pass --data DIRECTORY, with files of counts in DIRECTORY/formats")
        rows = [
            {
                "file": path.relative_to(directory).as_posix(),
                "library": library,
                **_compare_readers(path, read),
            }
            for pattern, (library, read) in _READERS.items()
            for path in sorted(directory.rglob(pattern))
        ]
    context.record("formats", rows, _draw_fit_times)


def _draw_fit_times(table: pd.DataFrame) -> Figure:
    return bars("file", "fit_seconds", "seconds")(table.assign(corpus="a default fit"))


def _compare_readers(path: Path, read: Callable[[Path], Any]) -> dict[str, Any]:
    corpus, seconds = timed(read_corpus, path)
    expected, library_seconds = timed(read, path)
    model, fit_seconds = timed(jaxtn.TraceNormModel().fit, corpus)
    return {
        "documents": len(corpus),
        "terms": corpus.shape[1],
        "tokens": int(corpus.counts.sum()),
        "same_counts": corpus.shape == expected.shape
        and (corpus.counts != sparse.csr_array(expected)).nnz == 0,
        "seconds": seconds,
        "library_seconds": library_seconds,
        "rank": model.rank_,
        "converged": model.converged_,
        "fit_seconds": fit_seconds,
    }


def _read_ldac(path: Path) -> sparse.coo_array:
    """A line has the number of its terms, then term:count for each."""
    lines = enumerate(path.read_text("utf-8").splitlines())
    cells = [(row, *pair.split(":")) for row, line in lines for pair in line.split()[1:]]
    rows, columns, counts = np.array(cells, float).T
    return sparse.coo_array((counts, (rows.astype(int), columns.astype(int))))


def _read_uci(path: Path) -> sparse.coo_array:
    """Three lines give the sizes. Each of the rest has a document and a term, from 1, and a count."""
    rows, columns, counts = np.loadtxt(path, skiprows=3).T
    return sparse.coo_array((counts, (rows.astype(int) - 1, columns.astype(int) - 1)))


def _write_samples(directory: Path) -> Path:
    counts = sample_corpus(_QUICK_DOCUMENTS).counts
    mmwrite(directory / "sample.mtx", counts)
    (directory / "sample.mtx").rename(directory / "sample.mm")
    dump_svmlight_file(counts.toarray(), np.zeros(counts.shape[0]), str(directory / "sample.svmlight"))
    return directory


_READERS: dict[str, tuple[str, Callable[[Path], Any]]] = {
    "*.mm": ("scipy", mmread),
    "*.svmlight": ("scikit-learn", lambda path: load_svmlight_file(path)[0]),
    "*.blei": ("numpy", _read_ldac),
    "*.uci": ("numpy", _read_uci),
    "matrix.mtx": ("scipy", lambda path: mmread(path).T),  # 10x has cells in columns.
    "*.dat": ("numpy", _read_ldac),
    "docword.*.txt": ("numpy", _read_uci),
}
