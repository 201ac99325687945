"""Held-out splits determined by a hash of each row's content.

No seed is involved: a split does not depend on the order of the rows, and duplicates stay on one side.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from jaxtn.corpus.checks import check_counts

_HASH_BITS = 64  # One bit assigns each token. A larger count uses the normal approximation to the binomial.
_CHUNK_SIZE = 2**20  # Entries hashed at a time, which bounds the temporary arrays.
_UNIT_QUANTILE = 0.25  # The quantile of a very sparse row's nonzero counts that estimates its unit.
_MIN_UNIT_SCORE = 12  # A row's estimated unit is accepted if `row_nnz * (unit - 1)` reaches this.


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit words with the SplitMix64 finalizer."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _map_to_uniform(hashes: np.ndarray) -> np.ndarray:
    return ((hashes >> np.uint64(12)) + 0.5) / 2.0**52


def _hash_cells(counts: sparse.csr_array) -> np.ndarray:
    return _mix_bits(_mix_bits(counts.indices.astype(np.uint64)) ^ counts.data.view(np.uint64))


def hash_rows(counts: sparse.sparray | np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row's counts, the same on every machine."""
    counts = check_counts(counts)
    cumulative = np.concatenate([np.zeros(1, np.uint64), np.cumsum(_hash_cells(counts))])
    return _mix_bits(np.diff(cumulative[counts.indptr]))


def _hash_values(counts: sparse.csr_array) -> sparse.csr_array:
    """Return a hash of each count. Sums of hashes wrap around exactly, so their order does not matter."""
    hashes, data = np.empty(counts.nnz, np.uint64), counts.data.astype(np.float64, copy=False)
    for start in range(0, counts.nnz, _CHUNK_SIZE):
        hashes[start : start + _CHUNK_SIZE] = _mix_bits(data[start : start + _CHUNK_SIZE].view(np.uint64))
    return sparse.csr_array((hashes, counts.indices, counts.indptr), shape=counts.shape)


def hash_joined_rows(matrices: Sequence[sparse.csr_array]) -> np.ndarray:
    """Return a hash of each row of the horizontally concatenated matrices."""
    hashes = np.zeros(matrices[0].shape[0], np.uint64)
    for matrix in matrices:
        column_hashes = _mix_bits(np.arange(matrix.shape[1], dtype=np.uint64))
        hashes = _mix_bits(hashes + _hash_values(matrix) @ column_hashes)
    return hashes


def compute_canonical_order(
    counts: sparse.csr_array, keep_mask: np.ndarray, tie_breakers: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows in `keep_mask`, and the columns, by content alone, whatever their input order.

    Rows and columns are hashed alternately, each from the other's hashes. Rows are sorted by hash, then by
    `tie_breakers`. Columns are sorted by decreasing document frequency.
    """
    hashed, columns = _hash_values(counts), np.ones(counts.shape[1], np.uint64)
    for _ in range(2):
        columns = _mix_bits(hashed.T @ (keep_mask * _mix_bits(hashed @ columns)))
    rows = np.lexsort([*tie_breakers, _mix_bits(hashed @ columns)])
    hashed.data[:] = 1
    document_frequencies = (hashed.T @ keep_mask.astype(np.uint64)).astype(np.int64)
    return rows[keep_mask[rows]], np.lexsort([columns, -document_frequencies])


def compute_hash_quantiles(counts: sparse.sparray | np.ndarray) -> np.ndarray:
    """Return each row's quantile in [0, 1): the fraction of distinct rows that have a smaller hash."""
    distinct, ranks = np.unique(hash_rows(counts), return_inverse=True)
    return ranks / len(distinct)


def validation_rows(counts: sparse.sparray | np.ndarray, fraction: float = 0.1) -> np.ndarray:
    """Return a mask of `fraction` of the distinct rows, and at least one, with all their duplicates."""
    return compute_hash_quantiles(counts) < fraction


def sample_cell_mask(counts: sparse.sparray | np.ndarray, fraction: float) -> np.ndarray:
    """Return a dense mask of about `fraction` of all the cells, zeros included."""
    columns = _mix_bits(np.arange(counts.shape[1], dtype=np.uint64))
    return _map_to_uniform(_mix_bits(hash_rows(counts)[:, None] ^ columns)) < fraction


def _estimate_row_units(counts: sparse.csr_array) -> np.ndarray:
    """Return the count that one occurrence has in each row.

    Independent tokens leave many ones in a row that has many zeros. So the unit is a low quantile of the
    nonzero counts, proportional to the fraction of zeros. It is 1 if a row has no zeros or too few nonzeros.
    """
    row_nnz, units = np.diff(counts.indptr), np.ones(counts.shape[0])
    ranks = (row_nnz * (1 - row_nnz / counts.shape[1]) * _UNIT_QUANTILE).astype(int)
    ones = np.diff(np.concatenate([[0], np.cumsum(counts.data == 1)])[counts.indptr])
    for row in np.flatnonzero((ones <= ranks) & (row_nnz > 0) & (row_nnz < counts.shape[1])):
        values = counts.data[counts.indptr[row] : counts.indptr[row + 1]]
        unit = np.partition(values, ranks[row])[ranks[row]]
        units[row] = unit if row_nnz[row] * (unit - 1) >= _MIN_UNIT_SCORE else 1
    return units


def deal_tokens(counts: sparse.sparray | np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Assign each token to one of two halves, with probability 1/2. The halves sum to `counts`.

    Counts that were multiplied by a constant are assigned in units of that constant, since single tokens
    would give two nearly equal halves. The same applies to rows that were scaled and then rounded. In a row
    of fractional counts the unit is the smallest count.
    """
    counts = check_counts(counts)
    row_nnz, values = np.diff(counts.indptr), counts.data
    if np.all((values == np.round(values)) & (values < 2**62)):
        common_divisor = np.gcd.reduce(values.astype(np.int64))
        unit = np.repeat(np.maximum(_estimate_row_units(counts), common_divisor), row_nnz)
    else:
        unit = np.repeat(np.minimum.reduceat(values, counts.indptr[:-1][row_nnz > 0]), row_nnz[row_nnz > 0])
    tokens = np.maximum(np.round(values / unit), 1)
    random_bits = _mix_bits(_hash_cells(counts) ^ np.repeat(hash_rows(counts), row_nnz))
    unused_bits = (_HASH_BITS - np.minimum(tokens, _HASH_BITS)).astype(np.uint64)
    successes = np.bitwise_count(random_bits >> unused_bits).astype(float)
    is_large = tokens > _HASH_BITS
    deviation = special.ndtri(_map_to_uniform(random_bits[is_large])) * np.sqrt(tokens[is_large]) / 2
    successes[is_large] = np.clip(np.round(tokens[is_large] / 2 + deviation), 0, tokens[is_large])
    first = np.where(successes == tokens, values, successes * (values / tokens))
    first_half = sparse.csr_array((first, counts.indices, counts.indptr), shape=counts.shape, copy=True)
    first_half.eliminate_zeros()
    return first_half, counts - first_half
