"""Tokenization for search, which keeps rare terms because a query may contain them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxtn.corpus import Corpus, Encoder, Tokenizer, is_text_input, read_corpus

KEEP_RARE_TERMS: dict[str, Any] = {"min_df": 1, "numbers": True, "min_length": 1}
_INHERITED_OPTIONS = ("tokenizer", "language", "stop_words", "stem", "ngrams", "emoji")
TERM_OPTIONS = (*KEEP_RARE_TERMS, *_INHERITED_OPTIONS, "max_df", "max_terms")


def count_for_search(X: Any, options: Mapping[str, Any]) -> Any:
    """Count texts, or a Corpus that has them, with stems and every rare term. Counts are not changed.

    A Corpus keeps its tokenizer, language, stop words, stemmer and n-grams, unless `options` set them.
    """
    if unknown := sorted(set(options) - set(TERM_OPTIONS)):
        raise ValueError(f"tokens cannot set {unknown[0]!r}; valid keys are: {', '.join(TERM_OPTIONS)}")
    if is_text_input(X):
        stem = options.get("tokenizer") in (None, "words") and any(isinstance(text, str) for text in X)
        return read_corpus(X, **{**KEEP_RARE_TERMS, "stem": stem, **options})
    if isinstance(X, Corpus) and X.texts is not None:
        tokenizer = X.encoder.tokenizer if X.encoder else None
        return read_corpus(X, **KEEP_RARE_TERMS | _get_inherited_options(tokenizer) | dict(options))
    X = read_corpus(X, **options) if options else X
    if isinstance(X, Corpus) and X.vocabulary is not None and X.encoder is None:
        return replace(X, encoder=Encoder(Tokenizer(numbers=True, min_length=1), X.vocabulary))
    return X


def _get_inherited_options(source: Tokenizer | None) -> dict[str, Any]:
    if source is None:
        return {"stem": True}
    # In a multilingual corpus, only the stop words of a document's language are removed from it.
    extra = source.stop_words.difference(*source.stop_lists)
    return {
        "tokenizer": source.split,
        "language": source.languages or None,
        **({"stop_words": "auto", "extra_stop_words": extra} if source.stop_lists else {"stop_words": extra}),
        "stem": source.stem or source.split == "words",
        "ngrams": source.ngrams,
        "emoji": source.emoji,
    }
