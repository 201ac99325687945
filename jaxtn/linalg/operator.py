"""A matrix stored as sparse plus low rank, so that demeaning does not densify it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_BLOCK_CELLS = 2**18  # The size of a dense block, which bounds the memory.
_CANCELLATION_RTOL = 1e-12  # A sum this small relative to its terms is rounding error, and is set to zero.

type Matrix = SparsePlusLowRank | sparse.sparray | np.ndarray


class SparsePlusLowRank(NamedTuple):
    """The N x M matrix `cells + left @ right.T`. No method changes it in place.

    Methods are written for rows; use `.T`, which copies nothing, for columns.

    Args:
        cells: the sparse part, N x M.
        left: N x rank.
        right: M x rank.

    Example:
        >>> import numpy as np
        >>> from jaxtn.linalg.operator import SparsePlusLowRank
        >>> demeaned = SparsePlusLowRank.from_matrix(np.array([[4, 0], [0, 2]])).demean_rows()
        >>> demeaned.cells.nnz, demeaned.toarray().tolist()
        (2, [[2.0, -2.0], [-1.0, 1.0]])
    """

    cells: sparse.csr_array | sparse.csc_array
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> SparsePlusLowRank:
        """Wrap a sparse or dense matrix, in float64, with no low-rank part."""
        if isinstance(matrix, SparsePlusLowRank):
            return matrix
        cells = sparse.csr_array(matrix, dtype=np.float64)
        if not (cells.has_canonical_format and cells.data.all()):
            cells = cells.copy()
            cells.sum_duplicates()
            cells.eliminate_zeros()
        return cls(cells, np.zeros((cells.shape[0], 0)), np.zeros((cells.shape[1], 0)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape

    @property
    def is_sparse(self) -> bool:
        """Whether there is no low-rank part."""
        return self.left.shape[1] == 0

    @property
    def T(self) -> SparsePlusLowRank:
        return SparsePlusLowRank(self.cells.T, self.right, self.left)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        product = self.cells @ other
        if not self.is_sparse:
            product += np.dot(self.left, self.right.T @ other)
        return product

    def toarray(self) -> np.ndarray:
        """Return the dense matrix."""
        return self.cells.toarray() + self.left @ self.right.T

    def select_rows(self, rows: slice | np.ndarray) -> SparsePlusLowRank:
        """Return the submatrix of `rows`."""
        return SparsePlusLowRank(self.cells[rows], self.left[rows], self.right)

    def astype(self, dtype: type) -> SparsePlusLowRank:
        """Round every part to `dtype`."""
        cells = self.replace_values(self.cells.data.astype(dtype, copy=False)).cells
        return SparsePlusLowRank(cells, self.left.astype(dtype), self.right.astype(dtype))

    def replace_values(self, values: np.ndarray) -> SparsePlusLowRank:
        """Replace the stored values of the sparse part, sharing its pattern."""
        cells = self.cells
        return self._replace(cells=type(cells)((values, cells.indices, cells.indptr), shape=cells.shape))

    def broadcast_rows(self, per_row: np.ndarray) -> np.ndarray:
        """Return, for each stored value, the entry of `per_row` for its row."""
        if self.cells.format == "csr":
            return np.repeat(per_row, np.diff(self.cells.indptr))
        return per_row[self.cells.indices]

    def sum_by_row(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, one per stored cell, within each row."""
        return self.replace_values(values).cells @ np.ones(self.shape[1])

    def add_outer(self, per_row: np.ndarray | float, per_column: np.ndarray | float) -> SparsePlusLowRank:
        """Add `per_row[i] * per_column[j]` to every cell. A scalar is broadcast."""
        left = np.column_stack([self.left, np.broadcast_to(per_row, self.shape[0])])
        right = np.column_stack([self.right, np.broadcast_to(per_column, self.shape[1])])
        return SparsePlusLowRank(self.cells, left, right)

    def scale_rows(self, factors: np.ndarray | float) -> SparsePlusLowRank:
        """Multiply each row by its factor."""
        factors = np.broadcast_to(np.asarray(factors, dtype=np.float64), self.shape[0])
        values = self.broadcast_rows(factors)
        values *= self.cells.data
        return self.replace_values(values)._replace(left=self.left * factors[:, None])

    def compute_row_means(self) -> np.ndarray:
        return self @ np.ones(self.shape[1]) / self.shape[1]

    def demean_rows(self) -> SparsePlusLowRank:
        """Subtract from each row its own mean."""
        return self.add_outer(-self.compute_row_means(), 1.0)

    def compute_l2_norms(self) -> np.ndarray:
        """Return each row's L2 norm, in time linear in the stored values."""
        sparse_squares = self.sum_by_row(self.cells.data**2)
        if self.is_sparse:
            return np.sqrt(sparse_squares)
        # An orthonormal right factor lets the low-rank terms cancel before they are squared.
        basis, triangle = np.linalg.qr(self.right)
        left = self.left @ triangle.T
        squares = sparse_squares + np.sum(left * (2 * (self.cells @ basis) + left), axis=1)
        scale = sparse_squares + _CANCELLATION_RTOL * (self.left**2 @ np.sum(self.right**2, axis=0))
        return np.sqrt(np.where(squares > _CANCELLATION_RTOL * scale, squares, 0.0))

    def compute_l1_norms(self) -> np.ndarray:
        """Return each row's L1 norm. Above rank one this visits every cell, in blocks."""
        values = self.cells.data
        if self.is_sparse:
            return self.sum_by_row(values if values.min(initial=0) >= 0 else np.abs(values))
        low_rank_norms = scale = np.abs(self.left) @ np.abs(self.right).sum(axis=0)
        if self.left.shape[1] > 1:
            blocks = np.array_split(self.left, 1 + self.shape[0] * self.shape[1] // _BLOCK_CELLS)
            low_rank_norms = np.concatenate([np.abs(block @ self.right.T).sum(axis=1) for block in blocks])
        low_rank = np.zeros_like(values)
        for per_row, per_column in zip(self.left.T, self.right.T, strict=True):
            low_rank += self.broadcast_rows(per_row) * self.T.broadcast_rows(per_column)
        norms = low_rank_norms + self.sum_by_row(np.abs(values + low_rank) - np.abs(low_rank))
        return np.where(norms > _CANCELLATION_RTOL * scale, norms, 0.0)

    def compute_gram(self) -> np.ndarray:
        """Return the dense N x N matrix of inner products of the rows."""
        half = self.cells @ self.right + self.left @ (self.right.T @ self.right) / 2
        products = np.hstack([half, self.left]) @ np.hstack([self.left, half]).T
        transposed = self.cells.T.tocsr()
        block_rows = max(256, _BLOCK_CELLS // self.shape[0])
        for start in range(0, self.shape[0], block_rows):
            block = slice(start, start + block_rows)
            products[block] += (self.cells[block] @ transposed).toarray()
        return products
