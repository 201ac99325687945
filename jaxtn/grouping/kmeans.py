"""Deterministic spherical k-means. Rows must have unit length, and be in a pseudo-random order.

Plain restarts often put two groups in one cluster and split another group. Over-clustering and then merging
the closest clusters reaches a better optimum in fewer restarts.
"""

import math

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.utils import gen_batches

_RESTARTS = 4  # The initializations, of which the best is kept.
_OVERCLUSTER_FACTOR, _MAX_EXTRA_CLUSTERS = 3, 200  # The limits on the clusters before merging.
_CONVERGED_FRACTION = 2e-3  # The labels have converged when less than this fraction changes.
_BLOCK_CELLS = 2**23  # The size of a block of cosines, which bounds the memory.
_MAX_CLUSTERS = 64  # The largest number of clusters that is scored.
_FOLDS, _TARGET_HELD_OUT = 5, 1000  # Folds are scored until this many rows have been held out.


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length. A row of zeros is unchanged."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def sum_by_label[T](rows: T, labels: np.ndarray) -> T:
    """Return the sum of the dense or sparse `rows` of each label. `labels` has indices from 0."""
    return sparse.csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))) @ rows


def compute_centers(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each cluster's mean direction."""
    return normalize_rows(sum_by_label(points, labels))


def reassign_labels(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Assign each row to its best cluster, leaving none empty. Also return whether the labels converged."""
    new_labels = scores.argmax(axis=1)
    while len(empty := np.flatnonzero(np.bincount(new_labels, minlength=scores.shape[1]) == 0)):
        members = np.flatnonzero(labels == empty[0])
        new_labels[members[scores[members, empty[0]].argmax()]] = empty[0]
    return new_labels, bool(np.mean(new_labels != labels) < _CONVERGED_FRACTION)


def run_kmeans(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the labels of the best of several restarts: `n_clusters` clusters, if enough rows differ."""
    starts = (_overcluster_points(points, n_clusters, seed) for seed in range(_RESTARTS))
    results = [_run_lloyd(points, _merge_clusters(points, labels, n_clusters)) for labels in starts]
    return max(results, key=lambda labels: np.linalg.norm(sum_by_label(points, labels), axis=1).sum())


def smooth_points(points: np.ndarray, neighbor_count: int) -> np.ndarray:
    """Replace each row, twice, by its mean direction over the symmetrized nearest-neighbor graph."""
    k = min(neighbor_count, len(points))
    blocks = gen_batches(len(points), max(1, _BLOCK_CELLS // len(points)))
    nearest = np.vstack([np.argpartition(points[rows] @ points.T, -k)[:, -k:].copy() for rows in blocks])
    arrays = np.ones(nearest.size, points.dtype), nearest.ravel(), np.arange(len(points) + 1) * k
    graph = sparse.csr_array(arrays, shape=(len(points), len(points)))
    graph = graph + graph.T
    return normalize_rows(graph @ normalize_rows(graph @ points))


def compute_silhouettes(points: np.ndarray, quantiles: np.ndarray) -> dict[int, float]:
    """Score each number of clusters by cross-validation. `quantiles`, in [0, 1), assign the rows to folds.

    With a and b the cosines of a held-out row's nearest two of k centers, the row scores
    (a - b) / (1 - max(b, 0)) times (k - 1) / k. The last factor cancels the bias toward a small k, whose
    centers point away from each other.
    """
    max_clusters = min(_MAX_CLUSTERS, round(1.5 * len(points) ** 0.5))
    scores: dict[int, list[np.ndarray]] = {}
    for fold in range(min(_FOLDS, math.ceil(_FOLDS * _TARGET_HELD_OUT / len(points)))):
        validation_mask = (quantiles * _FOLDS).astype(int) == fold
        if validation_mask.all() or not validation_mask.any():
            continue
        train, validation = points[~validation_mask], points[validation_mask]
        labels = _overcluster_points(train, max_clusters, seed=0)
        for k in range(min(max_clusters, labels.max() + 1), 1, -1):
            labels = _run_lloyd(train, _merge_clusters(train, labels, k), max_steps=3)
            second, first = np.sort(validation @ compute_centers(train, labels).T)[:, -2:].T
            margins = (first - second) / np.clip(1 - second, 1e-4, 1)
            scores.setdefault(k, []).append(margins * (k - 1) / k)
    return {k: float(np.concatenate(scores[k]).mean()) for k in sorted(scores)}


def _overcluster_points(points: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    center_count = min(_OVERCLUSTER_FACTOR * n_clusters, n_clusters + _MAX_EXTRA_CLUSTERS, len(points))
    centers, _ = kmeans_plusplus(points, center_count, random_state=seed)
    labels = np.unique((points @ np.unique(centers, axis=0).T).argmax(axis=1), return_inverse=True)[1]
    return _run_lloyd(points, labels, max_steps=10)


def _run_lloyd(points: np.ndarray, labels: np.ndarray, max_steps: int = 30) -> np.ndarray:
    for _ in range(max_steps):
        labels, converged = reassign_labels(points @ compute_centers(points, labels).T, labels)
        if converged:
            break
    return labels


def _merge_clusters(points: np.ndarray, labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Repeatedly merge the pair of clusters whose union loses the least summed cosine."""
    sums = sum_by_label(points, labels).astype(np.float64)
    gram, groups = sums @ sums.T, np.arange(len(sums))
    pair_mask = np.triu(np.ones(gram.shape, bool), 1)
    for _ in range(len(sums) - n_clusters):
        squares = np.abs(gram.diagonal())
        union = np.sqrt(np.abs(squares[:, None] + squares + 2 * gram))
        loss = np.where(pair_mask, np.sqrt(squares)[:, None] + np.sqrt(squares) - union, np.inf)
        target, source = np.unravel_index(loss.argmin(), loss.shape)
        gram[target] += gram[source]
        gram[:, target] += gram[:, source]
        pair_mask[source] = pair_mask[:, source] = False
        groups[groups == source] = target
    return np.unique(groups, return_inverse=True)[1][labels]
