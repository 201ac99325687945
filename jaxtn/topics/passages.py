"""Quotations: the excerpts of the original texts with the largest total weight of a topic's terms."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import regex

from jaxtn.corpus import Corpus, Span

_SENTENCE_BREAK = regex.compile(
    r"(\p{STerm}[\p{Pe}\p{Pf}\"']*)\s+(?![\s\p{Ll}])|([\u3002\uff01\uff1f])\s*|()\n\s*\n\s*"
)
_LAST_SPACE = regex.compile(r"(?r)\s")
_UNPRINTABLE = regex.compile(r"[\p{Cc}\p{Cs}\ufffe\uffff\s]+")
_NON_WORD = regex.compile(r"\W+")
_CANDIDATES_PER_PASSAGE = 3  # Documents that are scored for each passage returned.
_MAX_DUPLICATES = 300  # Near-duplicates that are skipped for one topic before the search stops.
_SHINGLE_BYTES = 24  # About four words.
_DUPLICATE_OVERLAP = 0.6  # Fraction of shared shingles from which two excerpts are near-duplicates.
_MAX_TERM_OFFSET = 0.8  # An excerpt starts mid-sentence if its term would lie past this fraction of it.
_MID_SENTENCE_FACTOR = 0.7  # Scales the weight of such an excerpt.
_COLUMNS = ["topic", "rank", "row", "id", "share", "start", "end", "passage"]


def format_single_line(value: Any, width: int | None = None) -> str:
    """Return a term, group or text without line breaks or control characters, truncated to `width`."""
    text = "(missing)" if pd.isna(value) else _UNPRINTABLE.sub(" ", str(value))
    return text if width is None or len(text) <= width else text[: width - 1] + "\u2026"


def select_passages(
    corpus: Corpus, shares: np.ndarray, terms: pd.DataFrame, n: int, length: int
) -> pd.DataFrame:
    """Quote the documents with the largest share of each topic. `terms` has topic, term and weight.

    Of excerpts that are near-duplicates, such as retweets, only the first is kept.
    """
    lengths, n_candidates = corpus.counts.sum(axis=1), _CANDIDATES_PER_PASSAGE * n
    length_factors = lengths / (lengths + np.median(lengths) / 2 + 1e-300)  # Penalizes short documents.
    records = []
    for topic, topic_terms in terms[terms["weight"] > 0].groupby("topic"):
        weights = dict(zip(topic_terms["term"], np.sqrt(topic_terms["weight"]), strict=True))
        scores = shares[:, topic] * length_factors
        rows = islice(_rank_distinct_rows(corpus, scores), n_candidates + _MAX_DUPLICATES)
        candidates = islice(_extract_distinct_excerpts(corpus, rows, weights, length), n_candidates)
        best = sorted(candidates, key=lambda candidate: -scores[candidate[0]] * candidate[1])[:n]
        for rank, (row, _, *excerpt) in enumerate(best, 1):
            records.append((topic, rank, row, corpus.ids[row], shares[row, topic], *excerpt))
    return pd.DataFrame(records, columns=_COLUMNS).astype({"start": "Int64", "end": "Int64"})


def _rank_distinct_rows(corpus: Corpus, scores: np.ndarray) -> Iterator[int]:
    """Yield the rows with a non-zero score, best first, skipping repeated sources and repeated counts."""
    sources, contents = set(), set()
    for row in np.argsort(-scores.round(5), kind="stable")[: np.count_nonzero(scores.round(5))]:
        entries = slice(*corpus.counts.indptr[row : row + 2])
        content = corpus.counts.indices[entries].tobytes(), corpus.counts.data[entries].tobytes()
        if corpus.sources[row] not in sources and content not in contents:
            sources.add(corpus.sources[row])
            contents.add(content)
            yield int(row)


def _extract_distinct_excerpts(
    corpus: Corpus, rows: Iterator[int], weights: Mapping[str, float], length: int
) -> Iterator[tuple[Any, ...]]:
    """Yield the row, weight, start, end and text of each row's best excerpt, skipping near-duplicates."""
    previous: list[set[bytes]] = []
    for row in rows:
        if corpus.texts is None:
            yield row, 1.0, None, None, None
            continue
        text = corpus.texts[row]
        spans = corpus.encoder.spans(text) if corpus.encoder else []
        start, end, weight = _find_best_excerpt(text, spans, weights, length)
        data = _NON_WORD.sub(" ", text[start:end].casefold()).strip().encode(errors="replace")
        shingles = {data[i : i + _SHINGLE_BYTES] for i in range(max(len(data) - _SHINGLE_BYTES, 0) + 1)}
        if all(len(shingles & old) < _DUPLICATE_OVERLAP * min(len(shingles), len(old)) for old in previous):
            previous.append(shingles)
            yield row, weight + 1e-9, start, end, text[start:end]


def _find_best_excerpt(
    text: str, spans: Sequence[Span], weights: Mapping[str, float], length: int
) -> tuple[int, int, float]:
    """Return the start, end and weight of the excerpt whose distinct terms have the largest total weight.

    It has at most `length` characters, and is aligned to sentence boundaries where one is near.
    """
    breaks = list(_SENTENCE_BREAK.finditer(text))
    starts = [len(text) - len(text.lstrip()), *(match.end() for match in breaks)]
    ends = [match.end(match.lastindex or 0) for match in breaks] + [len(text.rstrip())]
    matches = sorted((span for span in spans if span.term in weights), key=lambda span: span.start)
    offsets = [span.start for span in matches]

    def choose_start(offset: int) -> int:
        sentence_start = starts[max(bisect_right(starts, offset) - 1, 0)]
        return sentence_start if offset - sentence_start < _MAX_TERM_OFFSET * length else offset

    def score_excerpt(start: int) -> tuple[int, int, float]:
        limit = start + length
        end = ends[max(bisect_right(ends, limit) - 1, 0)] if ends[-1] > limit else ends[-1]
        if end > limit or (end < start + length // 3 and end != ends[-1]):
            space = _LAST_SPACE.search(text, start + length // 2, limit + 1)
            end = space.start() if space else limit
        inside = matches[bisect_left(offsets, start) : bisect_left(offsets, end)]
        weight = sum(weights[term] for term in sorted({span.term for span in inside if span.end <= end}))
        return start, start + len(text[start:end].rstrip()), weight

    factors = dict.fromkeys(starts, 1.0)
    excerpts = map(score_excerpt, sorted(set(map(choose_start, offsets))) or starts[:1])
    return max(excerpts, key=lambda excerpt: excerpt[2] * factors.get(excerpt[0], _MID_SENTENCE_FACTOR))
