"""Reading and counting raw text, against scikit-learn's CountVectorizer with the same pruning."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from experiments.harness import Context, timed
from jaxtn.corpus import read_corpus, write_table

_REPEATS = 3  # The minimum time of this many runs is recorded.
_MIN_DF = 2  # The pruning that both libraries apply.
_SHORT_TEXT_LENGTH = 60  # Characters per text in the "short csv" task.


def run(context: Context) -> None:
    rows = []
    for name, corpus in context.corpora("bbc", "reuters", "brown"):
        assert corpus.texts is not None
        with tempfile.TemporaryDirectory() as directory:
            for task, run_jaxtn, run_baseline in _build_tasks(corpus.texts, Path(directory)):
                # Alternating the two makes background load affect both equally.
                timings = [
                    (timed(run_jaxtn), timed(run_baseline)) for _ in range(1 if context.quick else _REPEATS)
                ]
                seconds, baseline_seconds = (
                    min(time for _, time in series) for series in zip(*timings, strict=True)
                )
                (counts, _), (baseline_counts, _) = timings[0]
                rows.append(
                    {
                        "corpus": name,
                        "task": task,
                        "tokens": int(counts.sum()),
                        "rival_tokens": int(baseline_counts.sum()),
                        "seconds": seconds,
                        "rival_seconds": baseline_seconds,
                        "speedup": baseline_seconds / seconds,
                    }
                )
    context.record("reading", rows)


def _build_tasks(
    texts: list[str], directory: Path
) -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    """Yield each task's name, then the functions that compute its counts with jaxtn and scikit-learn."""
    table = pd.DataFrame({"id": range(len(texts)), "text": texts})
    csv, jsonl = directory / "a.csv", directory / "a.jsonl"
    write_table(table, csv)
    write_table(table, jsonl)
    yield "list", partial(_count_with_jaxtn, texts), partial(_count_with_sklearn, texts)
    yield "csv", partial(_count_with_jaxtn, csv), lambda: _count_with_sklearn(_read_csv(csv))
    yield (
        "jsonl",
        partial(_count_with_jaxtn, jsonl),
        lambda: _count_with_sklearn(pd.read_json(jsonl, lines=True)["text"]),
    )
    # Tweets and titles: the cost of each row matters more than that of each word.
    lines = [
        text[start : start + _SHORT_TEXT_LENGTH]
        for text in texts
        for start in range(0, len(text), 2 * _SHORT_TEXT_LENGTH)
    ]
    short_csv = directory / "short.csv"
    write_table(pd.DataFrame({"id": range(len(lines)), "text": lines, "year": 2020}), short_csv)
    yield (
        "short csv",
        partial(_count_with_jaxtn, short_csv),
        lambda: _count_with_sklearn(_read_csv(short_csv)),
    )
    yield "bigrams", partial(_count_with_jaxtn, texts, 2), partial(_count_with_sklearn, texts, 2)
    encoder, vectorizer = (
        read_corpus(texts, min_df=_MIN_DF, numbers=True).encoder,
        _build_vectorizer().fit(texts),
    )
    assert encoder is not None
    yield "new text", partial(encoder.encode, texts), partial(vectorizer.transform, texts)


def _read_csv(path: Path) -> pd.Series:
    return pd.read_csv(path, keep_default_na=False)["text"]


def _count_with_jaxtn(source: Any, ngrams: int = 1) -> Any:
    return read_corpus(source, ngrams=ngrams, min_df=_MIN_DF, numbers=True).counts


def _count_with_sklearn(texts: Any, ngrams: int = 1) -> Any:
    return _build_vectorizer(ngrams).fit_transform(texts)


def _build_vectorizer(ngrams: int = 1) -> CountVectorizer:
    return CountVectorizer(stop_words="english", ngram_range=(1, ngrams), min_df=_MIN_DF)
