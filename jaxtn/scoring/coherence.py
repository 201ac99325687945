"""Topic quality: the co-occurrence of each topic's terms, and the diversity across topics."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxtn.corpus.checks import check_counts


def npmi(topics: Sequence[Sequence[int]], counts: Any) -> np.ndarray:
    """Return each topic's mean normalized pointwise mutual information, over pairs of its columns.

    With P the fraction of the documents of `counts` that contain the terms, a pair scores
    log(P(a, b) / P(a) P(b)) / -log P(a, b): -1 if they never co-occur, 0 if independent, 1 if they always do.
    A topic of fewer than two terms scores NaN.
    """
    counts = check_counts(counts)
    columns = [np.asarray(topic) if len(topic) else np.zeros(0, int) for topic in topics]
    for topic in columns:
        if topic.dtype.kind not in "iu" or ((topic < 0) | (topic >= counts.shape[1])).any():
            raise ValueError(f"topics must list columns from 0 to {counts.shape[1] - 1}: {topic.tolist()}")
    terms = np.unique(np.concatenate([np.zeros(0, int), *columns]).astype(int))
    occurrences = sparse.csc_array(counts[:, terms] > 0, dtype=np.float64)
    return np.array([_compute_mean_npmi(occurrences[:, np.searchsorted(terms, topic)]) for topic in columns])


def _compute_mean_npmi(occurrences: sparse.csc_array) -> float:
    if occurrences.shape[1] < 2:
        return np.nan
    shares = (occurrences.T @ occurrences).toarray() / occurrences.shape[0]
    first, second = np.triu_indices(len(shares), 1)
    independent = shares[first, first] * shares[second, second]
    return float(compute_pair_npmi(shares[first, second], independent).mean())


def compute_pair_npmi(joint: np.ndarray, independent: np.ndarray) -> np.ndarray:
    """Return the NPMI of pairs from their `joint` probability and the product of their marginals."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.select([joint <= 0, joint >= 1], [-1, 1], np.log(joint / independent) / -np.log(joint))


def diversity(topics: Sequence[Sequence[Hashable]]) -> float:
    """Return the fraction of the topics' terms that are distinct: 1 if no term is listed twice."""
    terms = [term for topic in topics for term in topic]
    return len(set(terms)) / len(terms) if terms else np.nan
