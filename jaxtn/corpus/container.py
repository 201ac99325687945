"""The Corpus: a count matrix, with the data that must stay aligned with its rows and columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.checks import check_counts, convert_to_pandas
from jaxtn.corpus.counting import to_object_array
from jaxtn.corpus.encoder import Encoder, align_columns
from jaxtn.corpus.formats.values import format_cells
from jaxtn.corpus.tokens import Text
from jaxtn.storage import storable


@dataclass(frozen=True)
class ReadReport:
    """How a source was read, for the commands to display. It is never saved.

    Attributes:
        format: the file's format.
        column_roles: the columns of each role: "text", "ids", "metadata" and so on.
        notes: the reader's other decisions, such as which line is the header.
        removed_tokens: the token count of each removed word, under the keys "stop words" and "pruned".
        has_default_pruning: whether `min_df`, `max_df` and `max_terms` all had their defaults.
    """

    format: str | None = None
    column_roles: dict[str, list[Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    removed_tokens: dict[str, pd.Series] = field(default_factory=dict)
    has_default_pruning: bool = False


@storable("Corpus")
@dataclass(eq=False, repr=False)
class Corpus:
    """Documents x terms counts, as `read_corpus` returns them. `corpus[rows]` selects documents.

    Args:
        counts: stored as a float64 CSR array. A DataFrame's index and columns become the ids and terms.
        vocabulary: the term of each column, a mapping between terms and column indices, or None.
        ids: a string for each row; row numbers from 0 by default.
        metadata: the source's other columns, one row for each document.
        texts: the original texts, or None for a source of counts.
        encoder: the Encoder that counts new text identically, or None for a source of counts.
        label: the name of the metadata column that `labels` returns.
        sources: for a passage, the id of the document that it came from; otherwise `ids`.
        unknown: the number of each row's tokens that were excluded as pruned or unknown terms.
        tokens: the token lists, if the documents were passed as token lists.
        account: how the source was read.

    Example:
        >>> corpus = Corpus([[2, 0], [1, 3]], vocabulary=["cat", "dog"], ids=["a", "b"])
        >>> corpus[1], corpus[1].ids.tolist()
        (Corpus(1 documents, 2 terms, 4 tokens), ['b'])
    """

    counts: sparse.csr_array
    vocabulary: np.ndarray | None
    ids: np.ndarray
    metadata: pd.DataFrame
    texts: list[str] | None
    encoder: Encoder | None
    label: str | None
    sources: np.ndarray
    unknown: np.ndarray
    tokens: list[Text] | None
    account: ReadReport = ReadReport()

    def __init__(
        self,
        counts: Any,
        vocabulary: Any = None,
        ids: Any = None,
        metadata: pd.DataFrame | None = None,
        texts: list[str] | None = None,
        encoder: Encoder | None = None,
        label: str | None = None,
        sources: Any = None,
        unknown: np.ndarray | None = None,
        tokens: list[Text] | None = None,
        account: ReadReport | None = None,
    ) -> None:
        counts, metadata = convert_to_pandas(counts), convert_to_pandas(metadata)
        if isinstance(counts, pd.DataFrame):
            has_names = not counts.columns.equals(pd.RangeIndex(counts.shape[1]))
            vocabulary = counts.columns if vocabulary is None and has_names else vocabulary
            ids = ids_of(counts) if ids is None else ids
        self.account = account or ReadReport()
        is_empty = sparse.issparse(counts) and 0 in counts.shape
        self.counts = sparse.csr_array(counts) if is_empty else check_counts(counts)
        row_count, column_count = self.counts.shape
        if ids is None and metadata is not None and len(metadata) == row_count:
            ids = ids_of(metadata)
        self.vocabulary = None if vocabulary is None else _to_string_array(list_terms(vocabulary))
        self.ids = _to_string_array(range(row_count) if ids is None else ids)
        metadata = pd.DataFrame(index=range(row_count)) if metadata is None else metadata
        self.metadata = metadata.reset_index(drop=True)
        self.texts = None if texts is None else list(texts)
        self.sources = self.ids if sources is None else _to_string_array(sources)
        self.unknown = np.zeros(row_count) if unknown is None else unknown
        self.encoder, self.label, self.tokens = encoder, label, tokens
        for name in ("vocabulary", "ids", "metadata", "texts", "sources"):
            values = getattr(self, name)
            size, axis = (column_count, "columns") if name == "vocabulary" else (row_count, "rows")
            if values is not None and len(values) != size:
                raise ValueError(f"counts has {size:,} {axis}, but {name} has length {len(values):,}")

    def _get_stored_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "account"}

    def update_account(self, **changes: Any) -> "Corpus":
        """Replace fields of `account`, and return this corpus."""
        self.account = replace(self.account, **changes)
        return self

    @property
    def labels(self) -> np.ndarray | None:
        """The column named by `label=`, or None. A missing label is None, or NaN among numbers."""
        if self.label is None:
            return None
        column = self.metadata[self.label]
        values = column.to_numpy()
        return np.where(column.isna(), np.array(None), values) if values.dtype == object else values

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Corpus({len(self):,} documents, {self.shape[1]:,} terms, {self.counts.sum():,.0f} tokens)"

    def __getitem__(self, rows: Any) -> "Corpus":
        """Select rows by index, slice or mask. The vocabulary is unchanged."""
        if isinstance(rows, tuple) and rows[1:] in ((...,), (slice(None),)):  # scikit-learn passes these.
            rows = rows[0]
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self,
            counts=self.counts[rows],
            ids=self.ids[rows],
            metadata=self.metadata.iloc[rows],
            texts=self.texts and [self.texts[row] for row in rows],
            sources=self.sources[rows],
            unknown=self.unknown[rows],
            tokens=self.tokens and [self.tokens[row] for row in rows],
        )

    def align_terms(self, vocabulary: np.ndarray | None, encoder: Encoder | None = None) -> "Corpus":
        """Return these documents in the columns of another corpus or model.

        Texts are counted again by `encoder`; counts are matched by term. If either side has no terms,
        columns can be matched only by position, and the corpus is returned unchanged.
        """
        if vocabulary is None or np.array_equal(np.asarray(self.vocabulary), vocabulary):
            return self
        if encoder is not None and self.texts is not None:
            counts, unknown = encoder.encode_with_unknown(self.tokens or self.texts)
        elif self.vocabulary is not None:
            counts, unknown = align_columns(self.counts, self.vocabulary, vocabulary)
            if self.counts.nnz and set(self.vocabulary).isdisjoint(vocabulary):
                raise ValueError(
                    f"these counts share no term with the model: they have {self.vocabulary[:3].tolist()}, "
                    f"and it has {vocabulary[:3].tolist()}"
                )
            unknown += self.unknown
        elif self.shape[1] > len(vocabulary) and set(vocabulary) <= set(map(str, range(self.shape[1]))):
            # The other side is a pruned matrix, whose terms are its original column indices.
            return replace(self, vocabulary=np.arange(self.shape[1])).align_terms(vocabulary)
        else:
            return self
        return replace(self, counts=counts, vocabulary=vocabulary, encoder=encoder, unknown=unknown)


def ids_of(X: Any) -> np.ndarray | None:
    """Return the ids of the documents as strings, or None if they have none.

    Args:
        X: a Corpus, an AnnData, or a DataFrame or Series, whose index is its ids.

    Example:
        >>> ids_of(pd.Series(["a cat", "a dog"], index=[7, 9])).tolist()
        ['7', '9']
    """
    if isinstance(X, Corpus):
        return X.ids
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else getattr(X, "obs_names", None)
    if index is None:
        return None
    levels = [format_cells(index.get_level_values(level).tolist()) for level in range(index.nlevels)]
    return to_object_array(levels[0] if len(levels) == 1 else list(map("/".join, zip(*levels, strict=True))))


def list_terms(vocabulary: Any) -> Any:
    """Return the terms in column order. A mapping may be from terms to column indices, or the reverse."""
    if isinstance(vocabulary, set | frozenset):
        raise ValueError("vocabulary is a set, which has no order; pass a list of the terms in column order")
    is_indexed_by_term = isinstance(vocabulary, pd.Series) and vocabulary.index.inferred_type == "string"
    if not (isinstance(vocabulary, Mapping) or (is_indexed_by_term and vocabulary.dtype.kind in "iu")):
        return vocabulary
    pairs = [(key, value) if isinstance(value, str) else (value, key) for key, value in vocabulary.items()]
    terms = {str(index): term for index, term in pairs}  # In JSON an index that is a key is a string.
    if missing := [index for index in range(len(vocabulary)) if str(index) not in terms]:
        raise ValueError(
            f"vocabulary must pair its {len(vocabulary):,} terms with the column indices from 0, but has no "
            f"term for index {missing[0]}; pass a list of the terms in the order of the columns"
        )
    return [terms[str(index)] for index in range(len(terms))]


def _to_string_array(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype == object and set(map(type, values)) <= {str}:
        return values
    return to_object_array(list(map(str, values)))
