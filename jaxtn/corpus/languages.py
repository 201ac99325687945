"""Language detection, and each language's stop words and Snowball stemmer."""

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import ascii_letters

import numpy as np
import Stemmer
from scipy import sparse

from jaxtn.corpus.formats.files import read_text, split_lines
from jaxtn.corpus.text.segmentation import TokenStream, normalize_word

StopWords = str | os.PathLike[str] | Iterable[str] | None

_CODES = {
    "ar": "arabic", "bg": "bulgarian", "ca": "catalan", "zh": "chinese", "cs": "czech", "da": "danish",
    "nl": "dutch", "en": "english", "fi": "finnish", "fr": "french", "de": "german", "el": "greek",
    "gu": "gujarati", "he": "hebrew", "hi": "hindi", "hu": "hungarian", "id": "indonesian", "it": "italian",
    "ja": "japanese", "ko": "korean", "ms": "malaysian", "nb": "norwegian", "fa": "persian", "pl": "polish",
    "pt": "portuguese", "ro": "romanian", "ru": "russian", "sk": "slovak", "es": "spanish", "sv": "swedish",
    "th": "thai", "tr": "turkish", "uk": "ukrainian", "vi": "vietnamese",
}  # fmt: skip
LANGUAGES = tuple(_CODES.values())
STEMMER_VERSION: str = Stemmer.version()
_MAX_PHRASE_WORDS = 4  # A stop-word file whose only entry is longer is a list of words, not a phrase.
_MIN_LANGUAGE_FRACTION = 0.1  # A document has another language if its own stop words cover this fraction.
_MIN_LANGUAGE_TOKENS = 4  # They must also cover this many tokens.
# A language's score counts its distinct stop words that occur, with non-ASCII words counted twice.
_MIN_SCORE = 5  # Needed by the main language.
_HIGH_COVERAGE, _MIN_SCORE_AT_HIGH_COVERAGE = 0.25, 3  # A list that covers more of the tokens needs less.
_MIN_COVERAGE, _MIN_COVERAGE_RATIO = 0.05, 1.5  # Coverage, absolute and relative, to displace the default.
_MIN_DOCUMENT_SCORE, _MIN_DOCUMENT_TOKENS = 4, 3  # Needed by a secondary language in one document.
_DOCUMENTS_PER_LANGUAGE = 1_000  # A secondary language must occur in more than one in this many documents.


def get_language_name(language: str) -> str:
    """Return a language's English name, given that name or its two-letter code."""
    return _CODES.get(language.lower(), language.lower())


@cache
def stop_list(language: str) -> frozenset[str]:
    """Return the function words of a language, given by its English name or two-letter code."""
    (language,) = parse_languages([language])
    resource = files("jaxtn.corpus.text") / "stop_words" / f"{language}.txt"
    return frozenset(normalize_word(resource.read_text(encoding="utf-8")).split())


def parse_languages(language: str | Iterable[str]) -> tuple[str, ...]:
    """Return the English names of one or more languages, given as a list or a comma-separated string."""
    entries = language.split(",") if isinstance(language, str) else language
    names = tuple(dict.fromkeys(get_language_name(entry.strip()) for entry in entries))
    if not names or set(names) - set(LANGUAGES):
        raise ValueError(f"{language=} is not one of: {', '.join(LANGUAGES)}")
    return names


def detect_languages(stream: TokenStream, default: str = "english") -> tuple[str, ...]:
    """Return the languages whose stop words cover the texts, with the main language first.

    The main language is `default` unless another has clearly higher coverage. A secondary language must cover
    _MIN_LANGUAGE_FRACTION of enough documents, with words that are not in the main language's list.
    """
    stop_lists = list(map(stop_list, LANGUAGES))
    candidate_words = set().union(*stop_lists) - set(ascii_letters)
    stop_ids = np.flatnonzero(np.fromiter(map(candidate_words.__contains__, stream.vocabulary), bool))
    stop_words = [stream.vocabulary[index] for index in stop_ids]
    membership, lengths = _build_membership(stop_words, stop_lists), stream.document_lengths
    # A short ASCII word is ambiguous, while a word with other letters belongs to few languages.
    weights = np.array([1 if word.isascii() else 2 for word in stop_words], int)
    coverage = stream.frequencies[stop_ids] @ membership / max(1, lengths.sum())
    min_scores = np.where(coverage > _HIGH_COVERAGE, _MIN_SCORE_AT_HIGH_COVERAGE, _MIN_SCORE)
    coverage[weights @ membership < min_scores] = 0
    main = LANGUAGES.index(default)
    if coverage.max() > max(_MIN_COVERAGE, _MIN_COVERAGE_RATIO * coverage[main]):
        main = int(coverage.argmax())

    columns = np.full(len(stream.vocabulary), -1, np.int16)
    columns[stop_ids[~membership[:, main]]] = np.flatnonzero(~membership[:, main])
    positions = np.flatnonzero((columns >= 0).take(stream.ids))
    coordinates = stream.find_rows(positions), columns[stream.ids[positions]]
    foreign = sparse.csr_array((np.ones(len(positions)), coordinates), shape=(len(lengths), len(stop_ids)))
    min_hits = _MIN_LANGUAGE_FRACTION * lengths
    candidates = np.flatnonzero(foreign.sum(axis=1) >= np.maximum(_MIN_DOCUMENT_TOKENS, min_hits))
    foreign = foreign[candidates]
    hits, scores = foreign @ membership, (foreign > 0) @ (membership * weights[:, None])
    best = hits.argmax(axis=1)
    qualifies = (scores >= _MIN_DOCUMENT_SCORE) & (hits >= min_hits[candidates, None])
    votes = np.bincount(best[qualifies[np.arange(len(best)), best]], minlength=len(LANGUAGES))
    ranking = np.argsort(-votes, kind="stable")
    secondary = ranking[votes[ranking] > len(lengths) // _DOCUMENTS_PER_LANGUAGE]
    return tuple(LANGUAGES[index] for index in [main, *secondary])


def _build_membership(words: Sequence[str], stop_lists: Sequence[frozenset[str]]) -> np.ndarray:
    """Return a words x stop lists mask of the lists that contain each word."""
    return np.column_stack([np.fromiter(map(entries.__contains__, words), bool) for entries in stop_lists])


def mask_language_stop_words(stream: TokenStream, stop_lists: Sequence[frozenset[str]]) -> np.ndarray:
    """Return a mask of the tokens that are stop words in a language of their own document.

    English documents thus keep "war" and "die" in a corpus that also has German ones. A document's languages
    are the one whose list covers most of it, and any other that covers a further _MIN_LANGUAGE_FRACTION.
    """
    membership = _build_membership(stream.vocabulary, stop_lists)
    positions = np.flatnonzero(membership.sum(axis=1)[stream.ids])
    rows, in_list = stream.find_rows(positions), membership[stream.ids[positions]]
    lengths, ones = stream.document_lengths, np.ones(len(rows), np.int32)
    row_indicator = sparse.csr_array((ones, (rows, np.arange(len(rows)))), shape=(len(lengths), len(rows)))
    coverage = row_indicator @ in_list
    has_language = coverage == coverage.max(axis=1, keepdims=True)
    extra_coverage = row_indicator @ (in_list & ~(in_list & has_language[rows]).any(axis=1, keepdims=True))
    min_coverage = np.maximum(_MIN_LANGUAGE_TOKENS, _MIN_LANGUAGE_FRACTION * lengths)
    has_language |= extra_coverage >= min_coverage[:, None]
    mask = np.zeros(len(stream.ids), bool)
    mask[positions] = (in_list & has_language[rows]).any(axis=1)
    return mask


def resolve_stop_words(stop_words: StopWords) -> tuple[list[str], list[str]]:
    """Return the languages in `stop_words`, including "auto", and its explicit words and phrases."""
    if isinstance(stop_words, os.PathLike):
        return [], _read_stop_words(Path(stop_words))
    if not isinstance(stop_words, str):
        return [], [] if stop_words is None else [str(entry) for entry in stop_words]
    languages, entries = [], []
    for item in [stop_words] if os.path.isfile(stop_words) else map(str.strip, stop_words.split(",")):
        if (name := get_language_name(item)) in (*LANGUAGES, "auto"):
            languages.append(name)
        elif os.path.isfile(path := os.path.expanduser(item)):
            entries += _read_stop_words(Path(path))
        elif name != "none":
            raise ValueError(f"stop_words={item!r} must be a file or auto, none, {', '.join(LANGUAGES)}")
    return languages, entries


def _read_stop_words(path: Path) -> list[str]:
    """Read entries separated by newlines, commas, semicolons or tabs, or the words of one long line."""
    lines = [line for line in split_lines(read_text(path, "utf-8")) if not line.startswith("# ")]
    entries = [entry.strip(' "') for line in lines for entry in re.split("[,;\t]", line) if entry.strip(' "')]
    is_word_list = len(entries) == 1 and len(entries[0].split()) > _MAX_PHRASE_WORDS
    return entries[0].split() if is_word_list else entries


def resolve_stemmer(stem: str | bool | None, language: str) -> str | None:
    """Return the name of a Snowball stemmer, or None. True and "auto" select that of `language`."""
    if not stem or stem == "none":
        return None
    if stem is True or stem == "auto":
        return language if language in Stemmer.algorithms() else None
    if get_language_name(stem) not in Stemmer.algorithms():
        raise ValueError(f"{stem=} is not one of: {', '.join(Stemmer.algorithms())}")
    return get_language_name(stem)


def stem_words(words: Sequence[str], stemmer: str, version: str | None = STEMMER_VERSION) -> list[str]:
    """Return the stems. Warn if `version`, the PyStemmer release that built the vocabulary, is different."""
    if (version or "").split(".")[:2] != STEMMER_VERSION.split(".")[:2]:
        release = f"PyStemmer {version}" if version else "a PyStemmer release that it did not record"
        hint = f", or install pystemmer=={version}" if version else ""
        warnings.warn(
            f"this model was fitted with {release}, and {STEMMER_VERSION} may produce stems that are not in "
            f"its vocabulary; refit the model{hint}",
            stacklevel=2,
        )
    return Stemmer.Stemmer(stemmer, 0).stemWords(words)


def detect_dutch_stemmer(stems: Sequence[str]) -> str:
    """Return the stemmer that built a Dutch vocabulary: PyStemmer 2's "dutch" is "dutch_porter" in 3.

    Each stemmer leaves more of its own stems unchanged than the other does.
    """

    def count_unchanged(stemmer: str) -> int:
        return sum(map(str.__eq__, stems, stem_words(stems, stemmer), strict=True))

    return max(("dutch", "dutch_porter"), key=count_unchanged)
