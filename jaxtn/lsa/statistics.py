"""Covariance and correlation of a normalized matrix, and the correlation of components with length."""

import numpy as np

from jaxtn.linalg.operator import Matrix, SparsePlusLowRank
from jaxtn.linalg.threads import map_in_threads

MAX_DENSE_SIDE = 25_000  # The largest covariance or correlation matrix, which takes 5 GB.


def covariance(matrix: Matrix) -> np.ndarray:
    """Return the covariance of the columns, with divisor N - 1. Pass `matrix.T` for that of the rows.

    Args:
        matrix: a SciPy or NumPy matrix, or a `SparsePlusLowRank`.

    Example:
        >>> import numpy as np
        >>> from jaxtn.lsa import covariance
        >>> covariance(np.array([[1, 0], [3, 4]])).round(3).tolist()
        [[2.0, 4.0], [4.0, 8.0]]
    """
    columns = _center_columns(matrix)
    return columns.scale_rows(max(columns.shape[1] - 1, 1) ** -0.5).compute_gram()


def correlation(matrix: Matrix) -> np.ndarray:
    """Return the correlation of the columns. A constant column has 0 with every other, and 1 with itself.

    Args:
        matrix: a SciPy or NumPy matrix, or a `SparsePlusLowRank`.

    Example:
        >>> import numpy as np
        >>> from jaxtn.lsa import correlation
        >>> correlation(np.array([[1, 5], [2, 3], [3, 1]])).round(3).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    columns = _center_columns(matrix)
    norms = columns.compute_l2_norms()
    products = columns.scale_rows(1 / np.where(norms > 0, norms, np.inf)).compute_gram()
    np.fill_diagonal(products, 1.0)
    return np.clip(products, -1, 1, out=products)


def compute_length_correlation(embedding: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return each column's Spearman correlation with `lengths`, over the rows that are not empty.

    It is 0 where the column, or the length, is constant.

    Args:
        embedding: documents x components.
        lengths: the documents' totals.

    Example:
        >>> import numpy as np
        >>> from jaxtn.lsa import compute_length_correlation
        >>> compute_length_correlation(np.array([[1, 9], [2, 5], [7, 0]]), np.array([10, 20, 30])).round(3)
        array([ 1., -1.])
    """

    def compute_unit_ranks(values: np.ndarray) -> np.ndarray:
        # SciPy's rankdata makes a stable sort, which is several times slower.
        _, inverse, ties = np.unique(values[lengths > 0], return_inverse=True, return_counts=True)
        ranks = (ties.cumsum() - (ties + len(inverse)) / 2)[inverse]
        return ranks / (np.sqrt(np.sum(ranks**2)) or 1.0)

    length_ranks = compute_unit_ranks(lengths)
    results = map_in_threads(lambda column: np.sum(compute_unit_ranks(column) * length_ranks), embedding.T)
    return np.fromiter(results, float)


def _center_columns(matrix: Matrix) -> SparsePlusLowRank:
    columns = SparsePlusLowRank.from_matrix(matrix).T
    side = columns.shape[0]
    if side > MAX_DENSE_SIDE:
        raise ValueError(
            f"a dense {side:,} x {side:,} matrix needs {8e-9 * side**2:.0f} GB; select at most "
            f"{MAX_DENSE_SIDE:,} terms or documents"
        )
    return columns._replace(cells=columns.cells.tocsr()).demean_rows()
