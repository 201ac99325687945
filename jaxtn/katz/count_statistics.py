"""Input checks, and the host pass over a count matrix's non-zeros. Zeros are never visited."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from jaxtn.corpus.checks import check_counts
from jaxtn.katz.arrays import is_jax_sparse, is_traced
from jaxtn.katz.trials import Trials, lower_order
from jaxtn.linalg.threads import map_in_threads

MAX_COUNT = 1e12  # The largest accepted count.
MAX_ORDER = 100  # The largest accepted order.
_MIN_BLOCK_NNZ = 1 << 18  # The entries per block: enough that threads rarely wait for the GIL.


def check_order(order: Any) -> int:
    """Return `order` as an int. Raise ValueError unless it is an integer from 0 to `MAX_ORDER`."""
    if is_traced(order):
        raise ValueError("order sets the shape of the fit, so it cannot be traced; make it static")
    value = np.asarray(order)
    if value.ndim or value.dtype.kind not in "iu" or not 0 <= value <= MAX_ORDER:
        raise ValueError(f"order must be an integer from 0 to {MAX_ORDER}, not {order!r}")
    return int(value)


def is_canonical_csr(counts: Any) -> bool:
    """Return whether `counts` is a numeric SciPy CSR matrix with sorted indices and no duplicates."""
    is_csr = sparse.issparse(counts) and counts.format == "csr" and counts.ndim == 2
    return is_csr and counts.dtype.kind in "iuf" and counts.has_canonical_format


def convert_to_csr(counts: Any) -> sparse.csr_array:
    """Return SciPy, NumPy or JAX counts as canonical CSR. Counts in that format are not copied."""
    if is_traced(counts.data if is_jax_sparse(counts) else counts):
        raise ValueError(
            "counts are read on the host, so they cannot be traced; fit outside jit and vmap, or use the "
            "kernels of jaxtn.katz.trials"
        )
    if is_jax_sparse(counts):
        counts = convert_to_bcoo(counts)
        values, indices = np.asarray(counts.data, float), np.asarray(counts.indices)
        keep_mask = (indices < counts.shape).all(axis=1)  # JAX pads with out-of-range indices.
        counts = sparse.coo_array((values[keep_mask], tuple(indices[keep_mask].T)), shape=counts.shape)
    if not is_canonical_csr(counts):
        return check_counts(counts)
    return counts if isinstance(counts, sparse.csr_array) else sparse.csr_array(counts)


def convert_to_bcoo(counts: Any) -> Any:
    """Return a JAX sparse array as a BCOO with no batch or dense dimensions."""
    from jax.experimental.sparse import BCOO, BCSR

    if not isinstance(counts, BCOO | BCSR):
        raise ValueError(f"sparse JAX counts must be a BCOO or a BCSR, not a {type(counts).__name__}")
    counts = counts.to_bcoo() if isinstance(counts, BCSR) else counts
    return counts.update_layout(n_batch=0, n_dense=0) if counts.n_batch or counts.n_dense else counts


def check_integer_counts(values: np.ndarray) -> None:
    """Raise ValueError unless every value is an integer from 0 to `MAX_COUNT`."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not 0 <= low <= high <= MAX_COUNT:
        invalid = high if low >= 0 else low
        raise ValueError(f"Katz models need counts from 0 to {MAX_COUNT:g}, but found {invalid:g}")
    if values.dtype.kind == "f" and (fractional_mask := np.rint(values) != values).any():
        raise ValueError(
            f"Katz models need integer counts, but found {values[fractional_mask][0]:.10g}; pass raw counts, "
            "not tf-idf or normalized values"
        )


def map_blocks[T](function: Callable[[Any], T], counts: sparse.csr_array, min_nnz: int = 0) -> Iterator[T]:
    """Apply `function` in threads to row blocks of at least `min_nnz` entries, and yield in order."""
    if counts.nnz <= (block_nnz := max(min_nnz, _MIN_BLOCK_NNZ)):
        return map(function, [counts])
    offsets = np.arange(block_nnz, counts.nnz, block_nnz, dtype=counts.indptr.dtype)
    blocks = []
    for start, stop in pairwise(np.unique([0, *np.searchsorted(counts.indptr, offsets), counts.shape[0]])):
        block, indptr = sparse.csr_array((stop - start, counts.shape[1])), counts.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])  # SciPy's constructor would copy these slices.
        block.data, block.indices = counts.data[entries], counts.indices[entries]
        block.indptr = indptr - indptr[0]
        blocks.append(block)
    return map(function, blocks) if len(blocks) == 1 else map_in_threads(function, blocks)


def find_repeats(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Check the entries other than 1, and return their indices in `counts.data`, values and terms.

    In text they are a small fraction of the entries, and only they need a check or a level.
    """
    indices = np.flatnonzero(counts.data != 1)
    values = counts.data.take(indices)
    check_integer_counts(values)
    return indices, values.astype(float, copy=False), counts.indices.take(indices)


def count_outcomes(counts: Any, order: int) -> Trials:
    """Return each term's outcomes, shaped (terms, order + 1), from documents x terms counts."""
    counts, order = convert_to_csr(counts), check_order(order)
    row_count, term_count = counts.shape
    max_level = max(order, 2)

    def build_histogram(block: sparse.csr_array) -> np.ndarray:
        """Return rows of cf, of the occurrences above `max_level`, and of the stops at each level from 2."""
        (_, values, terms), table = find_repeats(block), np.zeros((max_level + 1, term_count))
        np.add.at(table.ravel(), np.minimum(values, max_level).astype(np.intp) * term_count + terms, 1.0)
        large = np.flatnonzero(values > max_level)
        np.add.at(table[1], terms[large], values[large] - max_level)
        table[0] = block.T @ np.ones(block.shape[0])
        return table

    stopped = reduce(np.add, map_blocks(build_histogram, counts, min_nnz=4 * (max_level + 1) * term_count))
    cf, excess = stopped[:2].copy()
    stopped[1] = cf - excess - (np.arange(2, max_level + 1)[:, None] * stopped[2:]).sum(0)
    stopped[0] = row_count - stopped[1:].sum(0)
    continued = row_count - stopped.cumsum(0)
    continued[-1] = excess
    return lower_order(Trials(continued.T, stopped.T), order=order)


def compute_lengths(counts: sparse.csr_array) -> np.ndarray:
    """Return each row's total, in float64."""
    return counts @ np.ones(counts.shape[1])
