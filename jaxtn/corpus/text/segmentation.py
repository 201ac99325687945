"""Word segmentation and normalization for any script, and the token stream that they produce."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import regex

Word = tuple[str, int, int]
"""A normalized word, with its start and end offsets."""
BOUNDARY = ""
"""The token that represents punctuation. No phrase crosses it."""

_HAN = r"\p{Han}"
_KATAKANA = r"\p{Katakana}\u30fc\uff70\uff9e\uff9f"
_OTHER_UNSPACED = r"\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED = _HAN + _KATAKANA + _OTHER_UNSPACED  # The scripts that put no spaces between words.
_LETTERS = rf"[[\p{{L}}\p{{Nd}}]--[{UNSPACED}]]"
_JOINER = r"['\u2019\u00ad\u200c\u200d]"
_SPACED_WORD = rf"(?:{_LETTERS}+\p{{M}}*(?:{_JOINER}(?={_LETTERS}))?)+"
_PICTOGRAPH = r"[\p{Extended_Pictographic}--[©®™]][\ufe0f\p{Emoji_Modifier}]*"
EMOJI = regex.compile(rf"{_PICTOGRAPH}(?:\u200d{_PICTOGRAPH})*|\p{{Regional_Indicator}}{{2}}", regex.V1)
_WORD = regex.compile(
    rf"{_SPACED_WORD}|(?P<unspaced>(?:[[{UNSPACED}]&&[\p{{L}}\p{{Nl}}]]\p{{M}}*)+)|(?P<emoji>{EMOJI.pattern})"
    r"|(?P<boundary>[[\p{P}\p{S}\p{Cs}]--['\u2019\u2010\u2011\-]])",
    regex.V1,
)
_ONLY_HAN = regex.compile(rf"{_HAN}+")
_EMOJI_MODIFIER = regex.compile(r"[\ufe0f\p{Emoji_Modifier}]")
# Arabic vowel marks and tatweel, and Hebrew points, all of which are optional in writing.
_OPTIONAL_MARKS = re.compile(r"[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670]")
# NFKC decomposes a Thai and a Lao vowel that are typed as one character. Alef wasla is a variant of alef.
_PREFERRED_FORMS = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3", "\u0671": "\u0627"}
_V1_WORD = regex.compile(
    rf"{_SPACED_WORD}|[[{_KATAKANA}]&&\p{{L}}][[{_KATAKANA}\p{{M}}]&&\w]*"
    rf"|(?:([[{_HAN}]&&\w]\p{{M}}*))+|(?:([[{_OTHER_UNSPACED}]&&\p{{L}}]\p{{M}}*))+",
    regex.V1,
)


@dataclass(frozen=True)
class TokenStream:
    """Documents as token sequences: document i is `vocabulary[j] for j in ids[offsets[i]:offsets[i + 1]]`."""

    vocabulary: list[Any]
    ids: np.ndarray
    offsets: np.ndarray

    @cached_property
    def frequencies(self) -> np.ndarray:
        return np.bincount(self.ids, minlength=len(self.vocabulary))

    @property
    def document_lengths(self) -> np.ndarray:
        """The number of tokens in each document, excluding BOUNDARY."""
        if BOUNDARY not in self.vocabulary:
            return np.diff(self.offsets)
        boundaries = np.flatnonzero(self.ids == self.vocabulary.index(BOUNDARY))
        return np.diff(self.offsets - np.searchsorted(boundaries, self.offsets))

    def find_rows(self, positions: np.ndarray) -> np.ndarray:
        """Return the document index of each of the sorted `positions` in `ids`."""
        lengths = np.diff(np.searchsorted(positions, self.offsets))
        return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def mask_phrases(stream: TokenStream, phrases: Iterable[Sequence[str]]) -> np.ndarray:
    """Return a mask of the tokens inside `phrases`. Only a phrase that contains a BOUNDARY can cross one."""
    word_ids = {word: index for index, word in enumerate(stream.vocabulary)}
    positions = np.flatnonzero(stream.ids != word_ids.get(BOUNDARY, -1))
    ids, rows = stream.ids[positions], stream.find_rows(positions)
    patterns = [
        ([word_ids[word] for word in phrase if word != BOUNDARY], BOUNDARY in phrase)
        for phrase in phrases
        if all(word == BOUNDARY or word in word_ids for word in phrase)
    ]
    # One pass finds the possible starts of all phrases, so the cost barely grows with their number.
    candidates = np.flatnonzero(np.isin(ids, [pattern[0] for pattern, _ in patterns]))
    candidates = candidates[np.argsort(ids[candidates], kind="stable")]
    candidate_ids = ids[candidates]
    mask = np.zeros(len(stream.ids), bool)
    for pattern, has_boundary in patterns:
        last = len(pattern) - 1
        starts = candidates[slice(*np.searchsorted(candidate_ids, [pattern[0], pattern[0] + 1]))]
        starts = starts[starts + last < len(ids)]
        for offset, word_id in enumerate(pattern):
            starts = starts[ids[starts + offset] == word_id]
        starts = starts[rows[starts] == rows[starts + last]]
        if not has_boundary:
            starts = starts[positions[starts + last] - positions[starts] == last]
        mask[positions[starts[:, None] + np.arange(last + 1)]] = True
    return mask


def fold_case(word: str) -> str:
    """Return the lower-case NFKC form."""
    if word.isascii():
        return word.lower()
    word = unicodedata.normalize("NFKC", word.replace("\u00ad", "")).lower()
    return word.replace("\u2019", "'").replace("i\u0307", "i")


def normalize_word(word: str) -> str:
    """Return the canonical form, which is the same for every way of typing a word."""
    if (word := fold_case(word)).isascii():
        return word
    for variant, preferred in _PREFERRED_FORMS.items():
        word = word.replace(variant, preferred)
    return _OPTIONAL_MARKS.sub("", word)


def lower_turkish_i(text: str) -> str:
    """Replace the capital I by the dotless lower-case letter. The length is unchanged."""
    return re.sub("I(?!\u0307)", "ı", text)


def find_words(text: str, is_japanese: bool = False) -> Iterator[Word]:
    """Yield the words, the emoji, and a BOUNDARY for each punctuation mark.

    Scripts without spaces are segmented by dictionary: jieba's for Chinese, and ICU's for the others. A run
    of Han characters with no kana is treated as Chinese, unless `is_japanese` is true.
    """
    for run in _WORD.finditer(text):
        if run.lastgroup is None:
            yield normalize_word(run[0]), run.start(), run.end()
        elif run.lastgroup == "unspaced":
            start = run.start()
            for word in _segment_run(run[0], is_japanese):
                yield normalize_word(word), start, (start := start + len(word))
        else:
            token = _EMOJI_MODIFIER.sub("", run[0]) if run.lastgroup == "emoji" else BOUNDARY
            yield token, run.start(), run.end()


def _segment_run(run: str, is_japanese: bool) -> list[str]:
    if not is_japanese and _ONLY_HAN.fullmatch(run):
        import rjieba

        return rjieba.cut(run)
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(run, "und"))


def find_v1_words(text: str) -> Iterator[Word]:
    """Yield the words under the rules of models saved in format version 1.

    In a script without spaces, a run of more than two characters yields its overlapping bigrams, and also
    each Han character.
    """
    for run in _V1_WORD.finditer(text):
        characters = run.spans(run.lastindex) if run.lastindex else []
        if len(characters) <= 2:
            yield fold_case(run[0]), run.start(), run.end()
            continue
        normalize = str if unicodedata.is_normalized("NFKC", run[0]) else fold_case
        is_han = run.lastindex == 1
        for (start, middle), (_, end) in pairwise(characters):
            if is_han:
                yield normalize(text[start:middle]), start, middle
            yield normalize(text[start:end]), start, end
        if is_han:
            yield normalize(text[middle:end]), middle, end
