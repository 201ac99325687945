"""The corpora that experiments run on: frozen splits, or any texts, split as they are loaded."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from experiments.corpora.recipe import MIN_TRAINING_DOCUMENTS, Split
from experiments.corpora.sources import read_newsgroups

if TYPE_CHECKING:
    from jaxtn.corpus import Corpus

SAMPLE = "sample"
NEWSGROUPS = "20ng"
QUICK_DOCUMENTS = 300  # The corpus size with --quick.
TEST_FRACTION = 0.3  # For a corpus with no `split` column.
MIN_TOKENS = 2  # Shorter documents are excluded.


def get_short_name(source: str) -> str:
    """Return the name under which a corpus is recorded: a path without its directories and suffixes."""
    return Path(source).name.lstrip(".").split(".")[0] or "corpus"


def has_text(source: str, data: Path | None) -> bool:
    """Return whether `load_corpus` can find `source`."""
    return (
        source == SAMPLE
        or (source == NEWSGROUPS and data is None)
        or _resolve_text_path(source, data).exists()
    )


def has_split(source: str, data: Path | None) -> bool:
    """Return whether `load_split` can find `source`."""
    return _find_frozen_split(source, data) is not None or has_text(source, data)


def load_corpus(source: str, data: Path | None = None, quick: bool = False) -> "Corpus":
    """Read `sample`, the data directory's text/NAME.jsonl.gz, a path, or scikit-learn's `20ng`."""
    import jaxtn.corpus

    if source == SAMPLE:
        return jaxtn.corpus.sample_corpus(QUICK_DOCUMENTS if quick else None)
    if source == NEWSGROUPS and data is None:
        corpus = jaxtn.corpus.read_corpus(read_newsgroups(), text="text", label="label")
    else:
        corpus = jaxtn.corpus.read_corpus(_resolve_text_path(source, data))
        if "label" in corpus.metadata:
            corpus.label = "label"
    if quick and len(corpus) > QUICK_DOCUMENTS:
        return corpus[np.linspace(0, len(corpus) - 1, QUICK_DOCUMENTS).astype(int)]
    return corpus


def load_split(source: str, data: Path | None = None, quick: bool = False) -> Split:
    """Load the data directory's frozen splits/NAME.npz, or else split what `load_corpus` reads."""
    frozen_path = _find_frozen_split(source, data)
    return (
        Split.load(frozen_path)
        if frozen_path
        else split_corpus(get_short_name(source), load_corpus(source, data, quick))
    )


def split_corpus(name: str, corpus: "Corpus") -> Split:
    """Split by the corpus's own `split` column (train, test), or else by a hash of each row's content.

    Terms in fewer than five training documents are excluded, then documents with fewer than two tokens.
    """
    from jaxtn.corpus.splits import deal_tokens, validation_rows

    counts = sparse.csr_array(corpus.counts, dtype=np.float64)
    split_names, labels = (
        _get_string_column(corpus, "split"),
        _get_string_column(corpus, corpus.label or "label"),
    )
    is_test = (
        split_names == "test"
        if set(split_names) == {"train", "test"}
        else validation_rows(counts, TEST_FRACTION)
    )
    terms = np.flatnonzero((counts[~is_test] > 0).sum(axis=0) >= MIN_TRAINING_DOCUMENTS)
    counts = counts[:, terms]
    is_long_enough = counts.sum(axis=1) >= MIN_TOKENS
    train, test = is_long_enough & ~is_test, is_long_enough & is_test
    if not (train.any() and test.any()):
        raise ValueError(f"{name} is too small to split into training and test documents")
    observed, heldout = deal_tokens(counts[test])
    vocabulary = (terms if corpus.vocabulary is None else np.asarray(corpus.vocabulary)[terms]).astype(str)
    return Split(name, counts[train], observed, heldout, labels[train], labels[test], vocabulary)


def _get_string_column(corpus: "Corpus", name: str) -> np.ndarray:
    if name not in corpus.metadata:
        return np.full(corpus.counts.shape[0], "")
    return corpus.metadata[name].astype("string").fillna("").to_numpy(dtype=str)


def _find_frozen_split(source: str, data: Path | None) -> Path | None:
    if data is None:
        return None
    path = data / "splits" / f"{source}.npz"
    return path if path.is_file() else None


def _resolve_text_path(source: str, data: Path | None) -> Path:
    named_path = data / "text" / f"{source}.jsonl.gz" if data else None
    return named_path if named_path and named_path.is_file() else Path(source)
