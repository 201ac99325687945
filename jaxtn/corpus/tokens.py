"""Tokenization: a text is split into words, and each word becomes a term or is dropped."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import regex

from jaxtn.corpus.languages import STEMMER_VERSION, mask_language_stop_words, stem_words, stop_list
from jaxtn.corpus.text import cleaning, segmentation
from jaxtn.corpus.text.segmentation import BOUNDARY, EMOJI, UNSPACED, TokenStream, Word
from jaxtn.storage import storable

Text = str | Sequence[str]
"""A document: raw text, or its tokens."""
Splitter = str | Callable[[str], Iterable[str]]

_MAX_NGRAMS = 5  # The largest allowed `ngrams`.
_MAX_TOKEN_GAP = 200  # Characters after one custom token in which `spans` searches for the next.
_ONE_CHARACTER_WORD = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")
_HIRAGANA = regex.compile(r"\p{Hiragana}")
# English endings (Mary's, we'll), and French and Italian elisions (l'eau, dell'arte).
_CLITIC = regex.compile(r"'(?:[sdm]|ll|re|ve)$|^(?:[cdjlmnst]|un|\w*(?:ll|qu))'(?!(?:[sdm]|ll|re|ve)$)")
_TURKISH_SUFFIX = re.compile(r"(?<=\w\w)'.*")  # A proper noun's suffixes follow an apostrophe (Ankara'da).
_TURKISH_LETTER = re.compile("[ğışĞİŞ]")


class Span(NamedTuple):
    """A term, and the characters `text[start:end]` that it came from.

    Example:
        >>> Tokenizer().spans("Two cats")[1]
        Span(term='cats', start=4, end=8)
    """

    term: str
    start: int
    end: int


def join_tokens(text: Text) -> str:
    """Return raw text unchanged, and tokens joined by spaces."""
    return text if isinstance(text, str) else " ".join(text)


@storable("Tokenizer", version="edition")
@dataclass(frozen=True)
class Tokenizer:
    """The settings that convert text to terms. `read_corpus` builds one, and models store it.

    Args:
        split: "words", "whitespace", or a function from a text to its tokens.
        stop_words: normalized words and phrases to remove.
        stem: the name of a Snowball stemmer, or None.
        ngrams: the maximum number of terms in a phrase.
        numbers: keep words that are all digits.
        min_length: the minimum number of characters in a word.
        emoji: keep emoji.
        languages: the texts' languages, main language first. Turkish and Japanese have their own rules.
        stop_lists: in a multilingual corpus, each language's subset of `stop_words`, applied per document.
        compounds: words such as "well-known", which are not joined when a line ends at their hyphen.
        stemmer_version: the PyStemmer release that built the vocabulary, if known.
        version: the version of the tokenization rules. Models saved in format version 1 keep using 1.

    Example:
        >>> tokenizer = Tokenizer(stop_words=frozenset({"the"}), stem="english", ngrams=2)
        >>> [span.term for span in tokenizer.spans("The cats sleep. Dogs")]
        ['cat', 'sleep', 'dog', 'cat sleep']
    """

    split: Splitter = "words"
    stop_words: frozenset[str] = frozenset()
    stem: str | None = None
    ngrams: int = 1
    numbers: bool = False
    min_length: int = 2
    emoji: bool = False
    languages: tuple[str, ...] = ()
    stop_lists: tuple[frozenset[str], ...] = ()
    compounds: frozenset[str] = frozenset()
    stemmer_version: str | None = STEMMER_VERSION
    version: int = 2

    def __post_init__(self) -> None:
        if not callable(self.split) and self.split not in ("words", "whitespace"):
            raise ValueError(f"tokenizer must be 'words', 'whitespace' or a function, got {self.split!r}")
        if not isinstance(self.ngrams, int) or not 1 <= self.ngrams <= _MAX_NGRAMS:
            raise ValueError(f"ngrams must be an integer from 1 to {_MAX_NGRAMS}, got {self.ngrams!r}")

    _validate_state = __post_init__

    @staticmethod
    def _migrate_state(state: dict[str, Any], version: int) -> dict[str, Any]:
        return vars(Tokenizer(stemmer_version=None, version=1)) | state

    def __repr__(self) -> str:
        names = ("split", "stem", "ngrams", "numbers", "min_length", "languages")
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"Tokenizer({settings}, stop_words={len(self.stop_words)})"

    @property
    def uses_boundaries(self) -> bool:
        """Whether punctuation affects the terms, as it does with n-grams and stop phrases."""
        return self.version > 1 and (self.ngrams > 1 or bool(self._stop_phrases))

    @property
    def segmentation_key(self) -> tuple[Any, ...]:
        """The settings that determine the words. Tokenizers with equal keys differ only in their terms."""
        turkish = "turkish" in self.languages, self.languages[:1] == ("turkish",)
        return (self.split, self.version, self.compounds, self.uses_boundaries, self._is_japanese, turkish)

    @property
    def global_stop_words(self) -> frozenset[str]:
        """The stop words that apply to every document, whatever its language."""
        return self.stop_words.difference(*self.stop_lists) if self.stop_lists else self.stop_words

    def preprocess_texts(self, texts: list[str]) -> str:
        """Remove markup and join hyphenated words. Return the texts joined by TEXT_SEPARATOR."""
        texts = [text.replace("\0", "\1") if "\0" in text else text for text in texts]
        text = cleaning.clean_text(cleaning.TEXT_SEPARATOR.join(texts), self._cleaning_steps)
        return "\0".join(map(self._adjust_case, text.split("\0"))) if "turkish" in self.languages else text

    def find_words(self, text: str) -> Iterator[Word]:
        """Yield the words of a preprocessed text, or of a substring of one."""
        if self.version == 1:
            return segmentation.find_v1_words(text)
        return segmentation.find_words(text, self._is_japanese)

    def split_custom_tokens(self, text: Text) -> Iterable[str]:
        """Return the user-defined tokens of `text`, when `split` is not "words"."""
        if not isinstance(text, str):
            return text
        tokens = self.split(text) if callable(self.split) else text.split()
        if isinstance(tokens, str) or tokens is None:
            raise ValueError(f"tokenizer must return a list of strings, got {type(tokens).__name__}")
        return tokens

    def map_to_terms(self, words: Sequence[str]) -> list[str]:
        """Return each word's term, or the empty string for a word that is dropped in every context."""
        stop_words, forms = self.global_stop_words, self._normalize_words(words)
        if self.split == "words":
            min_length, is_term = self.min_length, self._is_term
            # Nearly every word passes the inline test, which avoids the call to `is_term`.
            terms = [
                form
                if form not in stop_words and ((form.isalpha() and len(form) >= min_length) or is_term(form))
                else ""
                for form in forms
            ]
        else:
            terms = ["" if form in stop_words else word for form, word in zip(forms, words, strict=True)]
        return stem_words(terms, self.stem, self.stemmer_version) if self.stem else terms

    def mask_contextual_stop_words(self, stream: TokenStream) -> np.ndarray | None:
        """Return a mask of the tokens that are stop words in their context, or None if none can be."""
        if not self.stop_lists and not self._stop_phrases:
            return None
        forms = np.array(self._normalize_words(stream.vocabulary), object)
        forms, form_ids = np.unique(forms, return_inverse=True)
        stream = TokenStream(forms.tolist(), form_ids[stream.ids], stream.offsets)
        mask = segmentation.mask_phrases(stream, map(self._normalize_words, self._stop_phrases))
        return mask | mask_language_stop_words(stream, self.stop_lists) if self.stop_lists else mask

    def spans(self, text: str) -> list[Span]:
        """Return every term of `text` with its offsets: single words in order, then longer phrases."""
        if self.split == "words":
            text, offsets = cleaning.clean_text_with_offsets(text, self._cleaning_steps)
            text = self._adjust_case(text)
            words = [(word, offsets[start], offsets[end]) for word, start, end in self.find_words(text)]
        else:
            words = list(self._locate_custom_tokens(text))
        word_ids: dict[str, int] = {}
        ids = [word_ids.setdefault(word, len(word_ids)) for word, _, _ in words]
        stream = TokenStream(list(word_ids), np.array(ids, int), np.array([0, len(words)]))
        terms, stop_mask = self.map_to_terms(stream.vocabulary), self.mask_contextual_stop_words(stream)
        positions = [i for i in range(len(ids)) if terms[ids[i]] and (stop_mask is None or not stop_mask[i])]
        spans = [Span(terms[ids[i]], *words[i][1:]) for i in positions]
        for size in range(2, self.ngrams + 1):
            for first, last in enumerate(range(size - 1, len(positions))):
                if self.version == 1 or positions[last] - positions[first] == size - 1:
                    phrase = " ".join(span.term for span in spans[first : last + 1])
                    spans.append(Span(phrase, spans[first].start, spans[last].end))
        return spans

    @property
    def _cleaning_steps(self) -> list[cleaning.Step]:
        if self.version == 1:
            return cleaning.build_v1_cleaning_steps()
        return cleaning.build_cleaning_steps(self.compounds, self.uses_boundaries)

    @property
    def _is_japanese(self) -> bool:
        return "japanese" in self.languages and "chinese" not in self.languages

    @property
    def _stop_phrases(self) -> list[tuple[str, ...]]:
        if self.version == 1:
            return []
        return _find_stop_phrases(self.stop_words, self.languages, self.split == "words", self._is_japanese)

    def _adjust_case(self, text: str) -> str:
        if "turkish" in self.languages and (self.languages[0] == "turkish" or _TURKISH_LETTER.search(text)):
            return segmentation.lower_turkish_i(text)
        return text

    def _normalize_words(self, words: Sequence[str]) -> list[str]:
        """Return the words in the form that stop lists use."""
        if self.split != "words":
            normalize = segmentation.normalize_word if self.version > 1 else segmentation.fold_case
            return list(map(normalize, words))
        return [self._strip_clitics(word) if "'" in word else word for word in words]

    def _strip_clitics(self, word: str) -> str:
        if word in self.stop_words:
            return word
        word = _CLITIC.sub("", word)
        return _TURKISH_SUFFIX.sub("", word) if "turkish" in self.languages else word

    def _is_term(self, word: str) -> bool:
        if word.isdigit():
            return self.numbers
        if word.isascii():
            return len(word) >= self.min_length
        if self.version > 1 and EMOJI.match(word):
            return self.emoji
        if len(word) >= self.min_length:
            return True
        return bool(_ONE_CHARACTER_WORD.match(word)) and (self.version == 1 or not _HIRAGANA.fullmatch(word))

    def _locate_custom_tokens(self, text: str) -> Iterator[Word]:
        """Find the custom tokens in `text`. A token that does not occur there gets an empty span."""
        lowered = text.lower() if len(text.lower()) == len(text) else text
        end = 0
        for token in self.split_custom_tokens(text):
            start = lowered.find(token.lower(), end, end + len(token) + _MAX_TOKEN_GAP)
            start, end = (end, end) if start < 0 else (start, start + len(token))
            yield token, start, end


@lru_cache(maxsize=16)
def _find_stop_phrases(
    stop_words: frozenset[str], languages: tuple[str, ...], split_words: bool, is_japanese: bool
) -> list[tuple[str, ...]]:
    """Return the words of each user-supplied entry that has more than one, such as "et al."."""
    phrases = []
    for entry in stop_words.difference(*map(stop_list, languages)):
        matches = segmentation.find_words(entry, is_japanese)
        words = [word for word, _, _ in matches] if split_words else entry.split()
        if sum(word != BOUNDARY for word in words) > 1:
            phrases.append(tuple(words))
    return phrases
