"""The document map: a projection to two dimensions that preserves nearest neighbors in the embedding."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from jaxtn.grouping.kmeans import normalize_rows
from jaxtn.linalg.svd import fix_signs

_N_NEIGHBORS, _N_NEGATIVES = 10, 20  # For each point: attracting neighbors, and repelling random points.
_N_STEPS, _LEARNING_RATE, _BETA_1, _BETA_2 = 300, 1.0, 0.9, 0.99  # Of Adam. The rate decays linearly to 0.
_EARLY_EXAGGERATION = 4.0  # Scales the attraction in the first third, so that clusters do not fragment.


def document_map(embedding: np.ndarray) -> np.ndarray:
    """Return documents x 2 coordinates. Proximity is meaningful; the axes and long distances are not.

    Starting from the two principal components, each document is attracted to its ten nearest by cosine, with
    the loss d / (10 + d), and repelled from random others, with 6 / (1 + d), where d is 1 + the squared
    distance. The neighbor search takes time quadratic in the number of documents.

    Args:
        embedding: documents x dimensions, such as a model's `embedding_`.

    Example:
        >>> document_map(np.random.default_rng(0).normal(size=(30, 5))).shape
        (30, 2)
    """
    if len(embedding) < 2 or not np.any(embedding):
        return np.zeros((len(embedding), 2))
    normalized = normalize_rows(np.asarray(embedding, np.float64))
    centered = normalized - normalized.mean(axis=0)
    axes = fix_signs(np.linalg.eigh(centered.T @ centered)[1].T[::-1][:2]).T
    points = centered @ axes @ np.array([1, 1j])[: axes.shape[1]]
    if len(points) > 2 * _N_NEIGHBORS:
        search = NearestNeighbors(n_neighbors=_N_NEIGHBORS, algorithm="brute").fit(np.float32(normalized))
        points = _optimize_points(points, search.kneighbors(return_distance=False))
    return np.column_stack([points.real, points.imag]).astype(np.float64)


def _optimize_points(points: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Minimize the loss of `document_map` by Adam. `points` are complex numbers."""
    size, rng = len(points), np.random.default_rng(0)
    points = (points + 1e-3 * np.exp(2j * np.pi * rng.random(size))).astype(np.complex64)
    mean, variance = np.zeros_like(points), np.zeros(size, np.float32)
    for step in range(_N_STEPS):
        offsets = points[:, None] - points[neighbors]
        forces = offsets * (20 / (11 + offsets.real**2 + offsets.imag**2) ** 2)
        real, imag = (np.bincount(neighbors.ravel(), f.ravel(), size) for f in (forces.real, forces.imag))
        exaggeration = _EARLY_EXAGGERATION if step < _N_STEPS // 3 else 1
        gradient = (forces.sum(axis=1) - real - 1j * imag) * exaggeration
        offsets = points[:, None] - points[rng.integers(size, size=(size, _N_NEGATIVES))]
        gradient -= (offsets * (12 / (2 + offsets.real**2 + offsets.imag**2) ** 2)).sum(axis=1)
        mean += (1 - _BETA_1) * (gradient - mean)
        variance += (1 - _BETA_2) * (np.abs(gradient) ** 2 - variance)
        scale = np.sqrt(variance / (1 - _BETA_2 ** (step + 1))) + 1e-7
        points -= _LEARNING_RATE * (1 - step / _N_STEPS) * mean / scale
    return points
