"""Tokens that topics must not be fitted to: boilerplate, duplicates and group-specific terms.

They are subtracted before the fit. They then become nuisance components of the mixture, which absorb similar
tokens in any document, so that computing its shares needs neither its text nor its group.

Boilerplate, such as a license, a footer or a signature, is text that recurs verbatim. A sentence, or any 12
consecutive words, recurs if at least five sources contain it, and at least one in 500. Letter case,
punctuation and years are ignored. Adjacent recurring words form a segment.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from jaxtn.corpus import Corpus
from jaxtn.corpus.tokens import UNSPACED
from jaxtn.grouping.kmeans import sum_by_label

_MAX_COMPONENTS = 40  # Nuisance components for boilerplate, and as many for groups.
_ALLOWED_RATIO, _ALLOWED_TOKENS = 1.1, 1.0  # Slope and intercept of the limit in `remove_group_terms`.
_SCALING_ROUNDS = 20  # Fixed-point iterations for that limit.
_PLACEHOLDER_FRACTION = 0.9  # A segment with this fraction of its terms' tokens is a placeholder.
_MIN_SOURCES, _MIN_SOURCE_FRACTION = 5, 1 / 500  # The thresholds for recurrence.
_SHINGLE_WORDS = 12  # Length of the word sequences that are compared across sentence boundaries.
_MIN_SEGMENT_WORDS = 4  # A shorter segment is a common phrase, unless it is the entire text.
_MIN_OTHER_WORDS = 5  # With fewer other words, the segment is the document's content, as in a retweet.
_PARAGRAPH_BREAK = regex.compile(r"\n\s*\n|(?<=[\u3002\uff01\uff1f])")
_SENTENCE_END = regex.compile(r"\p{STerm}[\p{Pe}\p{Pf}\"']*$")
_IGNORED = regex.compile(r"\W+|(?<!\d)(?:19|20)\d\d(?!\d)")
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Base of the polynomial hash of a shingle.


class CleanedCounts(NamedTuple):
    """Counts after the subtraction of nuisance tokens."""

    counts: sparse.csr_array
    groups: np.ndarray  # A group index for each row. The rows of one group lost about the same terms.
    nuisance_counts: np.ndarray  # Components x terms: the subtracted tokens.


def remove_boilerplate(corpus: Corpus, counts: sparse.csr_array) -> CleanedCounts:
    """Subtract the boilerplate of `corpus` from `counts`, and down-weight texts with many duplicates."""
    unchanged = CleanedCounts(counts, np.zeros(len(corpus), int), np.zeros((0, counts.shape[1]), np.float32))
    if corpus.texts is None or corpus.encoder is None:
        return unchanged
    texts, occurrences, weights = find_recurring_segments(corpus.texts, corpus.sources)
    if not texts:
        return unchanged
    segment_counts = corpus.encoder.encode(texts)
    copies, lengths = occurrences.sum(axis=0), segment_counts.sum(axis=1)
    if (copies * lengths) @ (weights > 0) < counts.sum() / 2:
        # A text whose terms occur nowhere else, such as "[No abstract available]", is a placeholder.
        term_totals = (segment_counts > 0) @ counts.sum(axis=0)
        weights = weights * (copies * lengths < _PLACEHOLDER_FRACTION * term_totals)
    remaining = counts - counts.minimum(occurrences @ (segment_counts * (1 - weights[:, None])).tocsr())
    if np.count_nonzero(remaining.sum(axis=1)) < np.count_nonzero(counts.sum(axis=1)) / 2:
        return unchanged  # Most texts consist of recurring phrases, so those are the content.
    groups = np.where(occurrences.sum(axis=1) > 0, (occurrences * lengths).argmax(axis=1) + 1, 0)
    boilerplate_counts = segment_counts * (copies * (weights == 0))[:, None]
    return CleanedCounts(remaining, groups, _pool_components(boilerplate_counts.tocsr()))


def remove_group_terms(cleaned: CleanedCounts, groups: np.ndarray) -> CleanedCounts:
    """Scale each group's count of a term down to a limit set by the other groups' counts of that term.

    The limit is one token, plus 1.1 times the group's length times the term's frequency in the other groups
    after their scaling. A term that is frequent in only a few groups so keeps almost no tokens.
    """
    totals = sum_by_label(cleaned.counts, groups).tocoo()
    lengths = totals.sum(axis=1)
    length_ratios = (lengths / np.maximum(lengths.sum() - lengths, 1e-300))[totals.row]
    allowed = totals.data
    for _ in range(_SCALING_ROUNDS):
        other_counts = np.bincount(totals.col, allowed, totals.shape[1])[totals.col] - allowed
        allowed = np.minimum(totals.data, _ALLOWED_RATIO * length_ratios * other_counts + _ALLOWED_TOKENS)
    factors = sparse.csr_array((allowed / totals.data, totals.coords), shape=totals.shape)
    factors.sort_indices()
    counts = cleaned.counts.copy()
    counts.data *= factors[np.repeat(groups, np.diff(counts.indptr)), counts.indices]
    excess = sparse.csr_array((totals.data - allowed, totals.coords), shape=totals.shape)
    crossed_groups = np.unique(cleaned.groups * len(lengths) + groups, return_inverse=True)[1]
    # The pooled component of the small groups is discarded: it would absorb tokens from every topic.
    group_components = _pool_components(excess)[:_MAX_COMPONENTS]
    return CleanedCounts(counts, crossed_groups, np.vstack([cleaned.nuisance_counts, group_components]))


def _pool_components(components: sparse.csr_array) -> np.ndarray:
    """Return the `_MAX_COMPONENTS` largest components, followed by the sum of any others."""
    sizes = components.sum(axis=1)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    if not len(order):
        return np.zeros((0, components.shape[1]), np.float32)
    pools = np.minimum(np.arange(len(order)), _MAX_COMPONENTS)
    return sum_by_label(components[order], pools).toarray().astype(np.float32)


def find_recurring_segments(texts: Sequence[str], sources: np.ndarray) -> tuple[list[str], Any, np.ndarray]:
    """Return the recurring segments' texts, their documents x segments counts, and their weights.

    An occurrence weighs 0 for boilerplate, and up to 1 for duplicated content. Passages with the same value
    in `sources` count once.
    """
    words, word_ids, rows = _index_words(texts)
    source_ids, unique_sources = pd.factorize(sources)
    min_sources = max(_MIN_SOURCES, _MIN_SOURCE_FRACTION * len(unique_sources))
    forms = np.array([_IGNORED.sub("", word.casefold()) for word in words], object)
    hashes = pd.util.hash_array(forms, categorize=False)[word_ids]
    ends_sentence = np.array([bool(_SENTENCE_END.search(word)) for word in words], bool)[word_ids]
    word_sizes = np.array([max(len(_UNSPACED.findall(form)) / 2, bool(form)) for form in forms])[word_ids]
    ends_text = np.diff(rows, append=-1) != 0
    mask = _mark_sentences(hashes, ends_sentence | ends_text, source_ids[rows], min_sources)
    mask |= _mark_shingles(hashes, rows, source_ids, min_sources)

    continues = np.append(False, mask[:-1] & mask[1:] & ~ends_text[:-1])[: len(word_ids)]
    starts, stops = np.flatnonzero(mask & ~continues), np.flatnonzero(mask & ~np.roll(continues, -1)) + 1
    lengths = _sum_ranges(word_sizes, starts, stops)
    other_words = np.bincount(rows, word_sizes * ~mask)[rows[starts]]
    keep_mask = (lengths >= _MIN_SEGMENT_WORDS) | ((lengths > 0) & (other_words == 0))
    starts, stops, other_words = starts[keep_mask], stops[keep_mask], other_words[keep_mask]
    _, first, segments = np.unique(_sum_ranges(hashes, starts, stops), return_index=True, return_inverse=True)
    copies = np.bincount(segments)
    is_content = np.bincount(segments, other_words < _MIN_OTHER_WORDS) > copies / 2
    return (
        [" ".join(words[word_id] for word_id in word_ids[starts[index] : stops[index]]) for index in first],
        sparse.csr_array((np.ones(len(starts)), (rows[starts], segments)), shape=(len(texts), len(first))),
        is_content * np.minimum(min_sources / copies, 1),
    )


def _index_words(texts: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the distinct words, and the id and row of each occurrence. Each paragraph ends with a period."""
    id_by_word: defaultdict[str, int] = defaultdict(count().__next__)
    word_ids = []
    for text in texts:
        is_one_paragraph = text.isascii() and "\n" not in text
        words = (text if is_one_paragraph else _PARAGRAPH_BREAK.sub(" . ", text)).split()
        word_ids.append(np.fromiter(map(id_by_word.__getitem__, words), np.int32, len(words)))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), [len(ids) for ids in word_ids])
    return list(id_by_word), np.concatenate(word_ids), rows


def _sum_ranges(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    prefix_sums = np.cumulative_sum(values, include_initial=True)
    return prefix_sums[stops] - prefix_sums[starts]


def _mark_recurring_keys(keys: np.ndarray, source_ids: np.ndarray, min_sources: float) -> np.ndarray:
    """Return a mask of the keys that occur in at least `min_sources` sources."""
    sorted_keys, lag = np.sort(keys), int(np.ceil(min_sources)) - 1
    later, earlier = sorted_keys[lag:], sorted_keys[: max(len(keys) - lag, 0)]
    frequent_keys = np.unique(later[later == earlier])
    indices = np.flatnonzero(pd.Index(frequent_keys).get_indexer(keys) >= 0)
    mask = np.zeros(len(keys), bool)
    mask[indices] = pd.Series(source_ids[indices]).groupby(keys[indices]).transform("nunique") >= min_sources
    return mask


def _mark_sentences(
    hashes: np.ndarray, end_mask: np.ndarray, source_ids: np.ndarray, min_sources: float
) -> np.ndarray:
    """Return a mask of the words in recurring sentences. `source_ids` has one entry per word."""
    stops = np.flatnonzero(end_mask) + 1
    starts = np.append(0, stops)[:-1]
    positions = (np.arange(len(hashes)) - np.repeat(starts, stops - starts)).astype(np.uint64)
    keys = _sum_ranges(hashes * (2 * positions + 1), starts, stops)
    return np.repeat(_mark_recurring_keys(keys, source_ids[starts], min_sources), stops - starts)


def _mark_shingles(
    hashes: np.ndarray, rows: np.ndarray, source_ids: np.ndarray, min_sources: float
) -> np.ndarray:
    """Return a mask of the words in recurring shingles. `source_ids` has one entry per text."""
    n_shingles = max(len(hashes) - _SHINGLE_WORDS + 1, 0)
    keys, mask = np.zeros(n_shingles, np.uint64), np.zeros(len(hashes), bool)
    for shift in range(_SHINGLE_WORDS):
        keys *= _HASH_MULTIPLIER
        keys += hashes[shift : shift + n_shingles]
    starts = np.flatnonzero(rows[:n_shingles] == rows[_SHINGLE_WORDS - 1 :])
    is_recurring = _mark_recurring_keys(keys[starts], source_ids.take(rows[starts]), min_sources)
    starts = starts[is_recurring]
    for shift in range(_SHINGLE_WORDS):
        mask[starts + shift] = True
    return mask
