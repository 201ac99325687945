"""Seed words: the terms that a user requests a topic for.

A few words are too weak a constraint to keep a topic on its subject. So they are extended by the terms that
occur near them far more often than by chance, each weighted by the fraction of its tokens that do.
"""

import fnmatch
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, sparse

from jaxtn.corpus import Corpus, Encoder

_WINDOW_RADIUS = 10  # Terms on each side of a seed word that count as near it.
_MAX_TEXTS = 500  # Texts that are tokenized again to find those terms.
_AFFINITY_SMOOTHING = 5  # Pseudo-tokens that shrink the affinity of rare terms.
_PRIOR_STRENGTH = 3  # Pseudo-counts per token of a seed word.
_MAX_SHARE_RATIO = 5  # Limit on a document's initial share, relative to its mean affinity.
_MIN_AFFINITY = 0.02  # Added when ranking terms, so that none has a zero score.


class Seed(NamedTuple):
    """The prior of one seeded topic."""

    affinity: np.ndarray  # For each term, the fraction of its tokens in the topic: 1 for a seed word.
    term_totals: np.ndarray  # Each term's token count.

    @property
    def score_weights(self) -> np.ndarray:
        """Factors for the topic's term scores, which favor the seed words and the terms near them."""
        return (self.affinity + _MIN_AFFINITY) ** 2

    def compute_pseudo_counts(self, term_totals: np.ndarray) -> np.ndarray:
        """Return what EM adds to the topic's term counts, in a corpus with these `term_totals`."""
        return _PRIOR_STRENGTH * self.affinity**2 * term_totals

    def compute_max_shares(self, counts: sparse.csr_array) -> np.ndarray:
        """Return the upper bound on the topic's initial share of each document."""
        return _MAX_SHARE_RATIO * (counts @ self.affinity) / np.maximum(counts.sum(axis=1), 1e-300)

    def compute_loading(self, columns: np.ndarray) -> np.ndarray:
        """Return the topic's unit direction in the space of profiles with these `columns`."""
        loading = (self.affinity * np.sqrt(self.term_totals))[columns]
        return loading / max(float(np.linalg.norm(loading)), 1e-300)


def build_seeds(seeds: Mapping[str, Any] | None, corpus: Corpus, k: int) -> dict[str, Seed]:
    """Return the prior of each seeded topic. Warn about words that do not occur in `corpus`."""
    if seeds is None:
        return {}
    if not isinstance(seeds, Mapping) or not all(isinstance(name, str) and name.strip() for name in seeds):
        raise ValueError(f'seeds must map names to words, such as {{"Tax": ["tax", "levy"]}}, not {seeds!r}')
    if len(seeds) > k:
        raise ValueError(f"seeds has {len(seeds)} entries, but there are only {k} topics")
    observed_mask, priors = corpus.counts.sum(axis=0) > 0, {}
    for name, value in seeds.items():
        words = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        matches = [[index for index in _match_word(word, corpus) if observed_mask[index]] for word in words]
        missing = [word for word, columns in zip(words, matches, strict=True) if not columns]
        if len(missing) == len(words):
            raise ValueError(
                f"none of the seeds of {name!r}, {words}, is in the vocabulary: they may be too rare, stop "
                "words, or phrases, which require ngrams"
            )
        if missing:
            warnings.warn(f"these seeds of {name!r} are not in the vocabulary: {missing}", stacklevel=3)
        priors[name] = _build_seed(np.unique([index for columns in matches for index in columns]), corpus)
    return priors


def _build_seed(columns: np.ndarray, corpus: Corpus) -> Seed:
    counts = corpus.counts
    seed_counts, lengths, totals = counts[:, columns].sum(axis=1), counts.sum(axis=1), counts.sum(axis=0)
    rows = np.flatnonzero(seed_counts)
    # Without the texts, all the tokens of a document are equally likely to be near a seed word.
    nearby = np.minimum(2 * _WINDOW_RADIUS * seed_counts[rows] / lengths[rows], 1) @ counts[rows]
    if corpus.texts is not None and corpus.encoder is not None:
        rows = np.array(sorted(rows, key=corpus.texts.__getitem__))[:: 1 + len(rows) // _MAX_TEXTS]
        index = {term: column for column, term in enumerate(corpus.encoder.vocabulary)}
        sampled = sum(_count_nearby_terms(corpus.texts[row], corpus.encoder, index, columns) for row in rows)
        nearby = np.minimum(sampled * seed_counts.sum() / seed_counts[rows].sum(), totals)
    expected = totals * nearby.sum() / totals.sum()
    affinity = np.maximum(nearby - expected - 2 * np.sqrt(expected), 0) / (totals + _AFFINITY_SMOOTHING)
    affinity[columns] = 1
    return Seed(affinity, totals)


def _count_nearby_terms(text: str, encoder: Encoder, index: dict[str, int], seeds: np.ndarray) -> np.ndarray:
    """Count the terms of `text` within `_WINDOW_RADIUS` of a seed word. `index` maps terms to columns."""
    spans = sorted(encoder.spans(text), key=lambda span: span.start)
    columns = np.array([index[span.term] for span in spans if span.term in index], int)
    is_nearby = ndimage.maximum_filter1d(np.isin(columns, seeds), 2 * _WINDOW_RADIUS + 1, mode="constant")
    return np.bincount(columns[is_nearby], minlength=len(index))


def _match_word(word: Any, corpus: Corpus) -> list[int]:
    """Return the columns that match `word` exactly, as a pattern such as "immigra*", or once tokenized."""
    if corpus.vocabulary is None:
        return [int(word)] if str(word).isdecimal() and int(word) < corpus.shape[1] else []
    terms, word = corpus.vocabulary.tolist(), str(word).strip()
    if word in terms:
        return [terms.index(word)]
    if "*" in word:
        matches = set(fnmatch.filter(terms, word) or fnmatch.filter(terms, word.lower()))
        return [column for column, term in enumerate(terms) if term in matches]
    if corpus.encoder is None:
        return [column for column, term in enumerate(terms) if term.casefold() == word.casefold()]
    spans = corpus.encoder.spans(word)
    covering = [s for s in spans if all(s.start <= other.start and other.end <= s.end for other in spans)]
    return [terms.index(span.term) for span in covering if span.term in terms]
