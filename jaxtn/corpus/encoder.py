"""Encoding new text as counts over a fixed vocabulary."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.counting import count_terms, remap_columns, split_words
from jaxtn.corpus.languages import detect_dutch_stemmer
from jaxtn.corpus.tokens import Span, Text, Tokenizer
from jaxtn.storage import storable

NO_ENCODER_MESSAGE = "this model was fitted on counts, so it cannot read raw texts; pass counts"


@storable("Encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """A tokenizer and the vocabulary that it produced. Models store one, so that they can read raw text.

    Args:
        tokenizer: how text becomes terms.
        vocabulary: the term of each column.
        passage_length: the words per passage, if the documents were split. `read_like` then splits new ones.

    Example:
        >>> encoder = Encoder(Tokenizer(), np.array(["cats", "mice"], object))
        >>> encoder.encode(["Mice, mice and zebras"]).toarray()
        array([[0., 2.]])
    """

    tokenizer: Tokenizer
    vocabulary: np.ndarray
    passage_length: int | None = None

    @staticmethod
    def _migrate_state(state: dict[str, Any], version: int) -> dict[str, Any]:
        tokenizer = state["tokenizer"]
        if tokenizer.stem == "dutch" and tokenizer.stemmer_version is None:
            stems = [stem for term in state["vocabulary"] for stem in term.split()]
            state = state | {"tokenizer": replace(tokenizer, stem=detect_dutch_stemmer(stems))}
        return {"passage_length": None} | state

    def encode(self, texts: Iterable[Text]) -> sparse.csr_array:
        """Return texts x vocabulary counts. Unknown words are ignored."""
        return self.encode_with_unknown(texts)[0]

    def encode_with_unknown(self, texts: Iterable[Text]) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the counts, and the number of each text's tokens that are not in the vocabulary."""
        counts, terms = count_terms(split_words(clean_texts(texts), self.tokenizer), self.tokenizer)
        return align_columns(counts, terms, self.vocabulary)

    def spans(self, text: str) -> list[Span]:
        """Return the (term, start, end) of each term in `text`, including those not in the vocabulary."""
        return self.tokenizer.spans(text)


def find_terms(terms: Any, vocabulary: np.ndarray) -> np.ndarray:
    """Return each term's index in `vocabulary`, or -1."""
    index = pd.Index(vocabulary, dtype=object)
    if not index.is_unique:
        raise ValueError(f"cannot match columns by name: {index[index.duplicated()][0]!r} is a duplicate")
    return index.get_indexer(pd.Index(terms, dtype=object))


def align_columns(
    counts: Any, terms: np.ndarray, vocabulary: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Reorder columns named `terms` to match `vocabulary`. Also return the row sums of the dropped ones."""
    targets = find_terms(terms, vocabulary)
    return remap_columns(counts, targets, len(vocabulary)), counts @ (targets < 0).astype(np.float64)


def clean_texts(texts: Iterable[Any]) -> list[Text]:
    """Return a list of strings and token lists, in which a missing value is an empty text."""
    if isinstance(texts, str | bytes):
        raise ValueError("expected a list of texts, got a single string; wrap it in a list")
    return [text if type(text) is str else _coerce_text(text, row) for row, text in enumerate(texts)]


def _coerce_text(text: Any, row: int) -> Text:
    if isinstance(text, list | tuple | np.ndarray) and all(isinstance(token, str) for token in text):
        return [str(token) for token in text]
    if isinstance(text, str | int | float | np.number) or text is None or text is pd.NA:
        return "" if pd.isna(text) else str(text)
    raise ValueError(f"document {row} is neither a string nor a list of strings: {text!r:.60}")
