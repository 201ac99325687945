"""Term distributions of documents, in factored form."""

from typing import NamedTuple

import numpy as np


class Softmax(NamedTuple):
    """Documents x terms distributions, stored as softmax(left @ right.T + center)."""

    left: np.ndarray
    right: np.ndarray
    center: np.ndarray

    def probabilities(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the distributions of some rows, in float64."""
        logits = self.left[rows].astype(np.float64) @ self.right.T
        logits += self.center
        logits -= logits.max(axis=1, keepdims=True)
        weights = np.exp(logits, out=logits)
        return np.divide(weights, weights.sum(axis=1, keepdims=True), out=weights)
