"""Building a corpus's vocabulary: fit a tokenizer to the texts, count the terms, and prune them."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtn.corpus import languages
from jaxtn.corpus.container import Corpus
from jaxtn.corpus.counting import count_terms, resplit_rows, split_words, to_object_array
from jaxtn.corpus.encoder import Encoder, find_terms
from jaxtn.corpus.pruning import choose_terms, find_class_terms, sort_by_term
from jaxtn.corpus.text.cleaning import find_broken_words
from jaxtn.corpus.text.segmentation import TokenStream, lower_turkish_i, normalize_word
from jaxtn.corpus.tokens import Text, Tokenizer


class PruningOptions(NamedTuple):
    """The options of `read_corpus` that select the terms."""

    min_df: float | str
    max_df: float
    max_terms: int | str | None


class LanguageOptions(NamedTuple):
    """The options of `read_corpus` that depend on the language. `stop_languages` may contain "auto"."""

    language: str | Sequence[str] | None
    stop_languages: list[str]
    stop_entries: list[str]
    stem: str | bool | None


def count_texts(
    corpus: Corpus,
    base: Tokenizer,
    options: LanguageOptions,
    pruning: PruningOptions,
    passage_length: int | None,
) -> Corpus:
    """Fit the tokenizer `base` to the texts, and return the corpus with its counts and encoder."""
    texts = corpus.tokens or corpus.texts or []
    stream = split_words(texts, base)
    tokenizer = _fit_tokenizer(stream, base, options)
    if tokenizer.split == "words":
        if tokenizer.segmentation_key != base.segmentation_key:
            stream = split_words(texts, tokenizer)
        compounds, rows = _find_compounds(texts, stream)
        tokenizer = replace(tokenizer, compounds=compounds)
        stream = resplit_rows(stream, texts, rows, tokenizer) if rows else stream
    counts, terms = count_terms(stream, tokenizer)
    if not counts.nnz:
        raise ValueError("the corpus is empty: its texts have only stop words, numbers and single letters")
    columns, is_default = choose_terms(counts, terms, *pruning), pruning == ("auto", 1.0, "auto")
    if is_default and corpus.label is not None:
        columns = np.append(columns, find_class_terms(counts, terms, columns, corpus.labels))
    columns = sort_by_term(columns, terms)
    corpus = _select_terms(corpus, counts, terms, columns, Encoder(tokenizer, terms[columns], passage_length))
    removed_tokens = {"stop words": _count_stop_words(stream, tokenizer), **corpus.account.removed_tokens}
    return corpus.update_account(removed_tokens=removed_tokens, has_default_pruning=is_default)


def prune_counts(corpus: Corpus, pruning: PruningOptions) -> Corpus:
    """Prune a corpus of counts. Here "auto" keeps every term."""
    min_df, max_df, max_terms = pruning
    if min_df == "auto" and max_df == 1.0 and isinstance(max_df, float) and max_terms in ("auto", None):
        return corpus
    min_df = 0 if min_df == "auto" else min_df
    columns = choose_terms(corpus.counts, corpus.vocabulary, min_df, max_df, max_terms)
    return _select_terms(corpus, corpus.counts, corpus.vocabulary, columns, None)


def with_class_terms(corpus: Corpus, labels: Any) -> Corpus:
    """Restore the terms of small classes that default pruning removed, as `read_corpus(label=...)` does.

    Args:
        corpus: texts as `read_corpus` counted them. Any other corpus is returned unchanged.
        labels: a label, or None, for each document.

    Example:
        >>> from jaxtn.corpus import read_corpus
        >>> corpus = read_corpus(["cats chase mice"] * 1000 + ["zebras graze"] * 4)
        >>> corpus.shape[1], with_class_terms(corpus, ["pet"] * 1000 + ["wild"] * 4).shape[1]
        (3, 5)
    """
    encoder = corpus.encoder
    if encoder is None or not corpus.account.has_default_pruning or not corpus.unknown.any():
        return corpus
    tokenizer = encoder.tokenizer
    counts, terms = count_terms(split_words(corpus.tokens or corpus.texts or [], tokenizer), tokenizer)
    columns = np.flatnonzero(find_terms(terms, encoder.vocabulary) >= 0)
    if not len(restored := find_class_terms(counts, terms, columns, labels)):
        return corpus
    columns = sort_by_term(np.append(columns, restored), terms)
    return _select_terms(corpus, counts, terms, columns, replace(encoder, vocabulary=terms[columns]))


def _fit_tokenizer(stream: TokenStream, base: Tokenizer, options: LanguageOptions) -> Tokenizer:
    """Return `base` with the languages, stop words and stemmer that suit the texts."""
    explicit = [name for name in options.stop_languages if name != "auto"]
    if options.language is None:
        hints = [*explicit, languages.get_language_name(str(options.stem)), "english"]
        default = next(name for name in hints if name in languages.LANGUAGES)
        names = languages.detect_languages(stream, default)
    else:
        names = languages.parse_languages(options.language)
    entries = options.stop_entries
    if "turkish" in names:
        entries = entries + list(map(lower_turkish_i, entries))
    global_words = frozenset(normalize_word(entry.strip()) for entry in entries)
    global_words = global_words.union(*map(languages.stop_list, explicit))
    is_auto = "auto" in options.stop_languages and (base.split == "words" or options.language is not None)
    stop_lists = tuple(languages.stop_list(name) - global_words for name in names if is_auto)
    return replace(
        base,
        stop_words=global_words.union(*stop_lists),
        stop_lists=stop_lists if len(stop_lists) > 1 else (),
        stem=languages.resolve_stemmer(options.stem, names[0]),
        languages=names,
    )


def _find_compounds(texts: Sequence[Text], stream: TokenStream) -> tuple[frozenset[str], list[int]]:
    """Find the words hyphenated across lines whose halves occur elsewhere, and whose joined form does not.

    Also return the indices of the documents that contain them.
    """
    rows_by_word = defaultdict(list)
    for row, text in enumerate(texts):
        if isinstance(text, str) and "-" in text and ("\n" in text or "\r" in text):
            for _, _, word in find_broken_words(text):
                rows_by_word[word].append(row)
    frequency = dict(zip(stream.vocabulary, stream.frequencies.tolist(), strict=True)) if rows_by_word else {}
    compounds = frozenset(
        word
        for word, rows in rows_by_word.items()
        if frequency.get(normalize_word(word.replace("-", "")), 0) <= len(rows)
        and all(normalize_word(half) in frequency for half in word.split("-"))
    )
    return compounds, sorted({row for word in compounds for row in rows_by_word[word]})


def _count_stop_words(stream: TokenStream, tokenizer: Tokenizer) -> pd.Series:
    """Return the number of removed tokens of each stop word."""
    words, counts = to_object_array(stream.vocabulary), stream.frequencies
    is_removed = np.fromiter(map(tokenizer.global_stop_words.__contains__, words), bool, len(words))
    if (stop_mask := tokenizer.mask_contextual_stop_words(stream)) is not None:
        counts = np.where(is_removed, counts, np.bincount(stream.ids[stop_mask], minlength=len(words)))
        is_removed = counts > 0
    return pd.Series(counts[is_removed], pd.Index(words[is_removed], dtype=object))


def _select_terms(
    corpus: Corpus, counts: Any, terms: np.ndarray | None, columns: np.ndarray, encoder: Encoder | None
) -> Corpus:
    """Return `corpus` with `counts[:, columns]` as its counts, and record the tokens that were pruned."""
    selected, totals = counts[:, columns].tocsr(), counts.sum(axis=0)
    # Unnamed columns are named by their indices, so that new counts can still be matched to them.
    terms = np.arange(len(totals)) if terms is None else terms
    totals[columns] = 0
    pruned_tokens = pd.Series(totals[totals > 0], pd.Index(terms[totals > 0], dtype=object))
    lengths = selected.sum(axis=1)
    unknown = counts.sum(axis=1) - lengths
    corpus = replace(corpus, counts=selected, vocabulary=terms[columns], encoder=encoder, unknown=unknown)
    if corpus.label is not None:
        sums = pd.DataFrame({"kept": lengths, "pruned": unknown}).groupby(corpus.labels, sort=False).sum()
        if len(erased := sums.index[(sums["kept"] == 0) & (sums["pruned"] > 0)]):
            warnings.warn(
                f"pruning left {len(erased):,} of the labels with no term, first {erased[0]!r}; "
                "decrease --min-df (min_df= in Python), or increase --max-terms",
                stacklevel=2,
            )
    return corpus.update_account(removed_tokens={**corpus.account.removed_tokens, "pruned": pruned_tokens})
