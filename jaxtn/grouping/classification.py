"""A linear classifier on top of a model with a class level.

The generative rule, the class of minimum code length, needs a fold-in per class and is less accurate than a
linear SVM. Here a document is folded in once, with the class level's coordinates free. A class's score is the
sum of a ridge regression on that embedding and the tf-idf weights; the cosine between the document's class
coordinates and the class's; and the class's term effects, under those weights.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import linalg

from jaxtn.grouping.kmeans import normalize_rows
from jaxtn.lsa.weights import compute_unit_tfidf
from jaxtn.storage import storable
from jaxtn.tracenorm.embedding import embed_rows
from jaxtn.tracenorm.foldin import Basis

# Tuned together on validation rows of four corpora. Halving or doubling any of them changes little.
_EMBEDDING_WEIGHT, _COSINE_WEIGHT, _EFFECTS_WEIGHT = 0.5, 0.1, 0.01  # Relative to the tf-idf weights.
_RIDGE_PENALTY, _INTERCEPT_SCALE = 1.0, 0.3  # The intercept is a constant feature of this value.
_FOLD_IN_TOL, _RIDGE_RTOL = 3e-2, 3e-3  # The stopping tolerances of the embedding and of conjugate gradients.
_SHARPNESS_BOUNDS = 1e-2, 1e2  # The range of the inverse temperature.
_FOLDS, _MAX_FOLD_ROWS = 5, 700  # A calibration fold has a fifth of the rows, up to this limit.
_TARGET_HELD_OUT = 200  # Folds are added until this many rows are held out.
_MAX_CROSS_VALIDATION_CELLS = 2_000_000  # A larger table gets one fold, since each fold is a fit.


class Features(NamedTuple):
    """The classifier's inputs. Both parts have rows of unit length."""

    tfidf: sparse.csr_array
    embedding: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Features:
        """Return the features of `rows`."""
        return Features(self.tfidf[rows], self.embedding[rows])


@storable("Head")
class Head(NamedTuple):
    """The classifier's weights, with a column for each class."""

    by_term: np.ndarray
    by_dimension: np.ndarray
    intercepts: np.ndarray
    directions: np.ndarray  # Of unit length, in the last dimensions of the embedding: those of the levels.

    def score_classes(self, features: Features) -> np.ndarray:
        """Return documents x classes, before calibration."""
        coordinates = features.embedding[:, len(self.by_dimension) - len(self.directions) :]
        linear = features.tfidf @ self.by_term + features.embedding @ self.by_dimension + self.intercepts
        return linear + _COSINE_WEIGHT * normalize_rows(coordinates) @ self.directions


def compute_features(basis: Basis, counts: sparse.csr_array, idf: np.ndarray) -> Features:
    """Fold in `counts` with no label, and compute their tf-idf. The columns are the terms of `basis`."""
    embedding = embed_rows(basis._replace(free_mask=np.ones_like(basis.free_mask)), counts, _FOLD_IN_TOL)[0]
    return Features(compute_unit_tfidf(counts, idf), normalize_rows(embedding))


def fit_head(features: Features, codes: np.ndarray, basis: Basis, coordinates: np.ndarray) -> Head:
    """Fit the classifier. `coordinates` has each class's rows of the levels' left factors, concatenated."""
    tfidf = features.tfidf
    dense = np.column_stack([_EMBEDDING_WEIGHT * features.embedding, np.full(len(codes), _INTERCEPT_SCALE)])
    targets = np.equal.outer(codes, np.arange(len(coordinates))).astype(np.float64)

    def apply_kernel(flat: np.ndarray) -> np.ndarray:
        dual = flat.reshape(targets.shape)
        return (tfidf @ (tfidf.T @ dual) + dense @ (dense.T @ dual) + _RIDGE_PENALTY * dual).ravel()

    kernel = linalg.LinearOperator((targets.size, targets.size), apply_kernel, dtype=np.float64)
    dual = linalg.cg(kernel, targets.ravel(), rtol=_RIDGE_RTOL)[0].reshape(targets.shape)
    weights = dense.T @ dual
    effects = basis.right[:, basis.free_mask == 0] @ coordinates.T
    by_term = tfidf.T @ dual + _EFFECTS_WEIGHT * (effects - basis.shares @ effects)
    by_dimension, intercepts = _EMBEDDING_WEIGHT * weights[:-1], _INTERCEPT_SCALE * weights[-1]
    return Head(by_term, by_dimension, intercepts, normalize_rows(coordinates).T)


def split_folds(hashes: np.ndarray, codes: np.ndarray, shape: tuple[int, int]) -> list[np.ndarray]:
    """Return disjoint masks of the labeled rows for calibration. The rows are sorted by their `hashes`.

    Duplicates stay together, and each class's first row is in no fold. `shape` is that of the counts.
    """
    eligible_mask = ~np.isin(hashes, hashes[np.unique(codes, return_index=True)[1]])
    distinct, ranks = np.unique(hashes[eligible_mask], return_inverse=True)
    fold_size = min(math.ceil(len(distinct) / _FOLDS), _MAX_FOLD_ROWS) or 1
    folds = np.full(len(codes), -1)
    folds[eligible_mask] = ranks // fold_size
    max_folds = _FOLDS if math.prod(shape) <= _MAX_CROSS_VALIDATION_CELLS else 1
    fold_count = min(math.ceil(_TARGET_HELD_OUT / fold_size), max_folds, folds.max() + 1)
    return [folds == fold for fold in range(fold_count)]


def fit_sharpness(scores: np.ndarray, codes: np.ndarray) -> float:
    """Return the inverse temperature at which the softmax of held-out `scores` best predicts `codes`.

    As in Platt scaling, the labels are smoothed by one pseudo-row, so that a few correctly classified rows do
    not give probability 1.
    """
    smoothing = 1 / (len(codes) + 1)
    target = (1 - smoothing) * scores[np.arange(len(codes)), codes] + smoothing * scores.mean(axis=1)

    def compute_loss(log_scale: float) -> float:
        return np.mean(special.logsumexp(np.exp(log_scale) * scores, axis=1) - np.exp(log_scale) * target)

    return float(np.exp(optimize.minimize_scalar(compute_loss, bounds=np.log(_SHARPNESS_BOUNDS)).x))
