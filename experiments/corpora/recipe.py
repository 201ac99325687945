"""The recipe of the frozen splits, and their file format. It uses none of jaxtn's own tokenization."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.storage import atomic_path

_MATRIX_FIELDS = ("train", "observed", "heldout")
TOKEN_PATTERN = r"(?u)\b[^\W\d_]{3,}\b"
MIN_TRAINING_DOCUMENTS = 5  # The minimum document frequency of a term.
_TRAINING_FRACTION = 0.7  # For a corpus with no standard split.
_SHORT_TEXT_TOKENS = 20  # Below this median length, a corpus has short texts.
_MIN_TOKENS, _MIN_TOKENS_IF_SHORT = (5, 10), (2, 4)  # The shortest training and test documents that are kept.


class Split(NamedTuple):
    """A document-completion task: fit on `train`, fold in `observed`, score `heldout`.

    Counts are float64 CSR arrays. A label is the empty string if a document has none.
    """

    name: str
    train: sparse.csr_array
    observed: sparse.csr_array
    heldout: sparse.csr_array
    train_labels: np.ndarray
    test_labels: np.ndarray
    vocabulary: np.ndarray

    @property
    def test(self) -> sparse.csr_array:
        """The complete test documents."""
        return self.observed + self.heldout

    def compute_checksum(self) -> str:
        """Return the SHA-256 of the contents, which does not depend on how a file stores them."""
        digest = hashlib.sha256(json.dumps([strings.tolist() for strings in self[4:]]).encode())
        for matrix in self[1:4]:
            for array in (matrix.indptr, matrix.indices, matrix.data):
                digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Write a compressed .npz file, atomically."""
        arrays = dict(zip(self._fields[4:], self[4:], strict=True))
        for name, matrix in zip(_MATRIX_FIELDS, self[1:4], strict=True):
            for field in ("data", "indices"):
                values = getattr(matrix, field)
                arrays[f"{name}_{field}"] = values.astype(np.uint16 if values.max() < 2**16 else np.uint32)
            arrays[f"{name}_indptr"] = matrix.indptr
        with atomic_path(path) as temporary_path, temporary_path.open("wb") as stream:
            np.savez_compressed(stream, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Split":
        """Read what `save` wrote."""
        with np.load(path) as stored:
            vocabulary = stored["vocabulary"]

            def load_matrix(name: str) -> sparse.csr_array:
                indptr = stored[f"{name}_indptr"].astype(np.int32)
                cells = stored[f"{name}_data"].astype(np.float64), stored[f"{name}_indices"].astype(np.int32)
                return sparse.csr_array((*cells, indptr), shape=(len(indptr) - 1, len(vocabulary)))

            return cls(
                path.stem,
                *map(load_matrix, _MATRIX_FIELDS),
                stored["train_labels"],
                stored["test_labels"],
                vocabulary,
            )


def split_texts(name: str, texts: pd.DataFrame, term_count: int, tie_mask: str = "") -> Split:
    """Split a table with a `text` column, and optionally `label` and `split` (train or test), in its order.

    `tie_mask` selects among the terms that are tied at the cutoff: see `select_frequent_terms`.
    """
    from sklearn.feature_extraction.text import CountVectorizer

    texts = texts.reindex(columns=["text", "label", "split"]).astype("string").fillna("")
    is_test = (texts["split"] == "test").to_numpy(bool)
    if set(texts["split"]) != {"train", "test"}:
        is_test = np.random.default_rng(0).random(len(texts)) >= _TRAINING_FRACTION
    vectorizer = CountVectorizer(
        stop_words="english", token_pattern=TOKEN_PATTERN, min_df=MIN_TRAINING_DOCUMENTS
    )
    too_small_message = f"{name} is too small to split: it needs test texts, and words in five training texts"
    try:
        totals = vectorizer.fit_transform(texts["text"][~is_test]).sum(axis=0)
    except ValueError as error:
        raise ValueError(too_small_message) from error
    columns = select_frequent_terms(np.asarray(totals).ravel(), term_count, tie_mask)
    counts = sparse.csr_array(vectorizer.transform(texts["text"])[:, columns]).sorted_indices()

    lengths = counts.sum(axis=1)
    is_short = np.median(lengths[~is_test]) < _SHORT_TEXT_TOKENS
    min_train_tokens, min_test_tokens = _MIN_TOKENS_IF_SHORT if is_short else _MIN_TOKENS
    train, test = ~is_test & (lengths >= min_train_tokens), is_test & (lengths >= min_test_tokens)
    if not (train.any() and test.any()):
        raise ValueError(too_small_message)
    observed = counts[test]
    observed.data = np.random.default_rng(0).binomial(observed.data, 0.5)
    observed.eliminate_zeros()
    matrices = (matrix.astype(np.float64) for matrix in (counts[train], observed, counts[test] - observed))
    labels, terms = texts["label"].to_numpy(str), vectorizer.get_feature_names_out()[columns].astype(str)
    return Split(name, *matrices, labels[train], labels[test], terms)


def select_frequent_terms(totals: np.ndarray, term_count: int, tie_mask: str = "") -> np.ndarray:
    """Return the columns of the `term_count` largest totals, sorted. Ties go to the earlier column.

    scikit-learn's `max_features`, which made the published splits, breaks ties by an unstable sort whose
    result depends on the processor. `tie_mask` reproduces its choice on every machine: in hexadecimal, one
    bit for each term that is tied at the cutoff.
    """
    priority = np.zeros(len(totals))
    if tie_mask and len(totals) > term_count:
        is_tied, bits = totals == np.sort(totals)[-term_count], np.unpackbits(bytearray.fromhex(tie_mask))
        priority[is_tied] = np.resize(bits, is_tied.sum())
    return np.sort(np.lexsort((-priority, -totals))[:term_count])
