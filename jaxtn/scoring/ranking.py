"""Rankings and their quality, by trec_eval's definitions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

Run = Mapping[str, Mapping[str, float]]
"""For each query id, the scores of the retrieved documents by id."""
_DEPTH = 10  # The cutoff of nDCG and precision.
_MEASURES = ["AP", f"nDCG@{_DEPTH}", f"P@{_DEPTH}", "RR"]


def find_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of each row's `k` highest scores, best first. Ties go to the earlier column.

    Args:
        scores: rows x columns.
        k: the number of columns to return.

    Example:
        >>> import numpy as np
        >>> from jaxtn.scoring.ranking import find_top_k
        >>> find_top_k(np.array([[1.0, 7.0, 3.0, 7.0]]), 3).tolist()
        [[1, 3, 2]]
    """
    k = min(k, scores.shape[1])
    columns = np.empty((len(scores), k), np.intp)
    for row, values in zip(columns, scores, strict=True):
        candidates = np.flatnonzero(values >= np.partition(values, -k)[-k])
        row[:] = candidates[np.argsort(-values[candidates], kind="stable")[:k]]
    return columns


def find_top_positive(weights: np.ndarray, names: np.ndarray, k: int) -> list[list]:
    """Return for each row the `names` of up to `k` columns with the largest positive weights."""
    pairs = zip(weights, find_top_k(weights, k), strict=True)
    return [names[columns[row[columns] > 0]].tolist() for row, columns in pairs]


def evaluate(run: Run, qrels: Mapping[str, Mapping[str, int]]) -> pd.DataFrame:
    """Return AP, nDCG@10, P@10 and RR for each judged query. The mean of AP is the MAP.

    A document is relevant if its judgment is above 0. A query with no results scores 0. As in trec_eval,
    scores are compared in single precision, and ties go to the later id.

    Args:
        run: for each query id, the scores of its results by document id.
        qrels: for each query id, the judgments by document id.

    Example:
        >>> from jaxtn.scoring.ranking import evaluate
        >>> evaluate({"q": {"a": 2.0, "b": 1.0}}, {"q": {"b": 1}})["AP"].tolist()
        [0.5]
    """
    rows = [_score_query(run.get(query, {}), judgments) for query, judgments in qrels.items()]
    return pd.DataFrame(rows, pd.Index(list(qrels), name="query"), _MEASURES, dtype=float)


def _score_query(scores: Mapping[str, float], judgments: Mapping[str, int]) -> tuple[float, ...]:
    rounded_scores = np.array(list(scores.values()), np.float32).tolist()
    ranking = sorted(zip(rounded_scores, scores, strict=True), reverse=True)
    gains = [max(judgments.get(name, 0), 0) for _, name in ranking]
    ranks = np.flatnonzero(gains) + 1
    if not len(ranks):
        return (0.0,) * len(_MEASURES)
    ideal = sorted((gain for gain in judgments.values() if gain > 0), reverse=True)
    average_precision = np.sum(np.arange(1, len(ranks) + 1) / ranks) / len(ideal)
    ndcg = _compute_dcg(gains) / _compute_dcg(ideal)
    return average_precision, ndcg, np.sum(ranks <= _DEPTH) / _DEPTH, 1 / ranks[0]


def _compute_dcg(gains: list[int]) -> float:
    return sum(gain / np.log2(rank + 1) for rank, gain in enumerate(gains[:_DEPTH], 1))
