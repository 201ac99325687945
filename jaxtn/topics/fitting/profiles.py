"""Document profiles: the terms that are more probable under the fitted distribution p than the unigram u.

    profile_j = max(0, log((1 + L p_j) / (1 + L u_j))) / u_j^0.2,   scaled to unit length

with L twice the median document length. The topics are initialized from a factorization of the profiles.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from jaxtn.grouping.kmeans import sum_by_label
from jaxtn.linalg.spectral import balance_factors
from jaxtn.linalg.threads import map_in_threads
from jaxtn.tracenorm.distributions import Softmax

_MAX_TERMS = 10_000  # Less frequent terms are not in the profiles. EM still assigns them to topics.
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 2**20, 64  # Target size and minimum row count of a dense block.
_LENGTH_BOUNDS = 5, 300  # The median length is clipped to this interval.
_RARITY_POWER = 0.2  # The exponent of u above.
_MIN_NORM = 1e-3  # A profile with a smaller norm is rounding error, and is set to zero.
_SUBSPACE_ITERATIONS = 4  # Passes over the profiles in `compute_svd_factors`.


def split_row_blocks(rows: np.ndarray, n_terms: int) -> list[np.ndarray]:
    """Split `rows` into blocks that are small enough to store densely."""
    block_size = max(_BLOCK_CELLS // n_terms, _MIN_BLOCK_ROWS)
    return [rows[start : start + block_size] for start in range(0, len(rows), block_size)]


class Profiles:
    """The profiles of documents after nuisance tokens were subtracted, computed in blocks of rows.

    `distributions` were fitted to all the `counts`. So each term's probability in a document is first
    multiplied by the fraction of the term's tokens that remain in `cleaned` for the document's group.

    Attributes:
        columns: the term indices of the profiles.
    """

    def __init__(
        self, distributions: Softmax, counts: sparse.csr_array, cleaned: sparse.csr_array, groups: np.ndarray
    ) -> None:
        totals, lengths = cleaned.sum(axis=0), cleaned.sum(axis=1)
        threshold = np.sort(totals)[-_MAX_TERMS - 1] if len(totals) > _MAX_TERMS else 0
        self.columns = np.flatnonzero((totals > threshold) | (totals == totals.max()))
        self._left, right, center = distributions.left, distributions.right, distributions.center
        self._right = np.vstack([right[self.columns].T, center[self.columns]], dtype=np.float32)
        unigram = totals[self.columns] / totals[self.columns].sum()
        self._offset = 1 / (2 * float(np.clip(np.median(lengths[lengths > 0]), *_LENGTH_BOUNDS)))
        self._inverse_unigram = (1 / (self._offset + unigram)).astype(np.float32)
        self._term_weights = (unigram**-_RARITY_POWER).astype(np.float32)
        self._row_weights = np.sqrt(lengths / np.maximum(counts.sum(axis=1), 1e-300)).astype(np.float32)
        self._groups, self._group_totals = groups, None
        if cleaned is not counts:
            self._group_totals = [sum_by_label(table, groups)[:, self.columns] for table in (cleaned, counts)]
            self._remaining_fractions = (totals / np.maximum(counts.sum(axis=0), 1e-300))[self.columns]

    def compute_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the profiles of `rows`, in order. The norm is below 1 for a document that lost tokens."""
        return map_in_threads(self._compute_block, split_row_blocks(rows, len(self.columns)))

    def _compute_block(self, rows: np.ndarray) -> np.ndarray:
        block = np.column_stack([self._left[rows], np.ones(len(rows))]).astype(np.float32) @ self._right
        block -= block.max(axis=1, keepdims=True)
        np.exp(block, out=block)
        block *= 1 / block.sum(axis=1, keepdims=True)
        if self._group_totals:
            groups, indices = np.unique(self._groups[rows], return_inverse=True)
            remaining, original = (totals[groups].toarray() for totals in self._group_totals)
            block *= ((remaining + self._remaining_fractions) / (original + 1)).astype(np.float32)[indices]
            block *= 1 / np.maximum(block.sum(axis=1, keepdims=True), 1e-30)
        block += self._offset
        block *= self._inverse_unigram
        np.log(np.maximum(block, 1, out=block), out=block)
        block *= self._term_weights
        norms = np.sqrt(np.vecdot(block, block))
        block *= (self._row_weights[rows] * (norms > _MIN_NORM) / np.maximum(norms, _MIN_NORM))[:, None]
        return block


def compute_svd_factors(blocks: list[np.ndarray], rank: int, extra: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return U sqrt(d) and V sqrt(d) of the truncated SVD of the stacked `blocks`, by subspace iteration.

    The rows of `extra` are additional directions over the terms, which the result represents exactly.
    """
    n_terms = blocks[0].shape[1]
    basis = np.random.default_rng(0).standard_normal((n_terms, min(rank, n_terms)), np.float32)

    def apply_gram(block: np.ndarray) -> np.ndarray:
        return block.T @ (block @ basis)

    for _ in range(_SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(sum(map_in_threads(apply_gram, blocks), np.zeros_like(basis)))[0]
    basis = np.linalg.qr(np.hstack([basis, extra.T], dtype=np.float32))[0]
    left = np.vstack(list(map_in_threads(lambda block: block @ basis, blocks)))
    if not left.any():
        return left[:, :0], basis[:, :0]
    left, _, right = balance_factors(left, basis)
    return left.astype(np.float32), right.astype(np.float32)
