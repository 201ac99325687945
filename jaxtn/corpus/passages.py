"""Splitting long documents into passages."""

from dataclasses import replace
from itertools import pairwise
from numbers import Integral

import numpy as np
import regex

from jaxtn.corpus.container import Corpus
from jaxtn.corpus.text.segmentation import UNSPACED
from jaxtn.corpus.tokens import Text, join_tokens

_WORD = regex.compile(rf"[{UNSPACED}][\p{{M}}\p{{Po}}\p{{Pe}}]*|[^\s{UNSPACED}]+")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*\s*$|\n\s*\n")
_MAX_SHIFT = 0.25  # The fraction of a passage by which its boundary can move to reach a sentence end.


def split_passages(corpus: Corpus, length: int) -> Corpus:
    """Return one row per passage of about `length` words, with the ids "SOURCE#1", "SOURCE#2" and so on."""
    if not isinstance(length, Integral) or length < 1:
        raise ValueError(f"passage_length must be a positive integer, got {length!r}")
    if corpus.texts is None:
        raise ValueError(f"passage_length={length} requires texts, but the source contains counts")
    documents = [_split_text(text, length) for text in corpus.tokens or corpus.texts]
    passages, sizes = [passage for document in documents for passage in document], list(map(len, documents))
    return replace(
        corpus[np.repeat(np.arange(len(corpus)), sizes)],
        ids=[f"{name}#{n + 1}" for name, size in zip(corpus.ids, sizes, strict=True) for n in range(size)],
        texts=[join_tokens(passage) for passage in passages],
        tokens=corpus.tokens and passages,
    )


def _split_text(text: Text, length: int) -> list[Text]:
    """Split into nearly equal passages, at the end of a sentence if one is near."""
    starts = [word.start() for word in _WORD.finditer(text)] if isinstance(text, str) else range(len(text))
    passage_count = int(len(starts) / length + 0.5)
    boundaries = [len(starts) * index // passage_count for index in range(1, passage_count)]
    if not isinstance(text, str):
        return [text[start:end] for start, end in pairwise([0, *boundaries, len(text)])]
    shifts = sorted(range(-int(_MAX_SHIFT * length), int(_MAX_SHIFT * length) + 1), key=abs)

    def find_offset(boundary: int) -> int:
        nearby = (boundary + shift for shift in shifts)
        sentence_starts = (i for i in nearby if _SENTENCE_END.search(text[starts[i - 1] : starts[i]]))
        return starts[next(sentence_starts, boundary)]

    return [text[start:end].strip() for start, end in pairwise([0, *map(find_offset, boundaries), len(text)])]
