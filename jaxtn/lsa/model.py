"""Latent semantic analysis as two plain functions: normalize and decompose, then embed new rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtn.linalg.operator import Matrix, SparsePlusLowRank
from jaxtn.linalg.svd import project_rows, truncated_svd
from jaxtn.lsa.steps import RECOMMENDED, FittedStep, apply_steps, fit_steps
from jaxtn.storage import storable


@storable("LsaFit")
class LsaFit(NamedTuple):
    """A fitted analysis. `squared_norm` is that of the full normalized training matrix.

    Args:
        steps: the fitted steps.
        components: components x terms, with orthonormal rows.
        singular_values: in decreasing order.
        squared_norm: the sum of squares that the components explain a part of.

    Example:
        >>> from jaxtn.lsa import fit_lsa
        >>> fit, _ = fit_lsa([[3, 0], [0, 4]], 1, steps="none")
        >>> fit.singular_values.round(6).tolist(), fit.squared_norm
        ([4.0], 25.0)
    """

    steps: tuple[FittedStep, ...]
    components: np.ndarray
    singular_values: np.ndarray
    squared_norm: float


def fit_lsa(
    counts: Matrix, n_components: int, steps: Sequence[str] | str = RECOMMENDED, tol: float = 1e-3
) -> tuple[LsaFit, np.ndarray]:
    """Run `steps` and a truncated SVD. Return the fit, and the rows' embedding: U times the singular values.

    Empty rows get a zero embedding and have no effect on the fit. Demeaned, they would all point away from
    the centroid and form a spurious component.

    Args:
        counts: documents x terms.
        n_components: the embedding's width.
        steps: names from `STEPS`, as for `fit_steps`.
        tol: as for `truncated_svd`.

    Example:
        >>> from jaxtn.lsa import fit_lsa
        >>> fit, embedding = fit_lsa([[3, 1], [0, 0], [1, 3]], 1)
        >>> embedding.ravel().round(3).tolist()
        [1.0, 0.0, -1.0]
    """
    matrix, nonempty_mask = select_nonempty_rows(counts)
    if not nonempty_mask.any():
        raise ValueError("counts has no non-empty document to decompose")
    normalized, fitted = fit_steps(matrix, steps)
    squared_norm = float(np.sum(normalized.compute_l2_norms() ** 2))
    scores, values, components = truncated_svd(normalized, n_components, tol)
    return LsaFit(fitted, components, values, squared_norm), _restore_rows(scores, nonempty_mask)


def apply_lsa(fit: LsaFit, counts: Matrix) -> np.ndarray:
    """Normalize new rows with the training statistics, and project them on the components.

    Args:
        fit: from `fit_lsa`.
        counts: documents x terms.

    Example:
        >>> from jaxtn.lsa import apply_lsa, fit_lsa
        >>> fit, _ = fit_lsa([[3, 1], [1, 3]], 1)
        >>> apply_lsa(fit, [[9, 0], [0, 1]]).ravel().round(3).tolist()
        [1.0, -1.0]
    """
    matrix, nonempty_mask = select_nonempty_rows(counts)
    if not nonempty_mask.any():
        return np.zeros((len(nonempty_mask), len(fit.components)))
    return _restore_rows(project_rows(apply_steps(matrix, fit.steps), fit.components), nonempty_mask)


def select_nonempty_rows(counts: Matrix) -> tuple[SparsePlusLowRank, np.ndarray]:
    """Return the non-empty rows, and their mask."""
    matrix = SparsePlusLowRank.from_matrix(counts)
    nonempty_mask = np.diff(matrix.cells.indptr) > 0
    return (matrix if nonempty_mask.all() else matrix.select_rows(nonempty_mask)), nonempty_mask


def _restore_rows(scores: np.ndarray, nonempty_mask: np.ndarray) -> np.ndarray:
    if nonempty_mask.all():
        return scores
    embedding = np.zeros((len(nonempty_mask), scores.shape[1]))
    embedding[nonempty_mask] = scores
    return embedding
