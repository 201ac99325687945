"""Term entropy and log-likelihood of documents, at a cost linear in the non-zeros.

The formulas are in `cells`. This module runs them in NumPy over blocks of rows, and passes JAX arrays to
`traced`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from jaxtn.katz import cells
from jaxtn.katz.arrays import Array, get_namespace
from jaxtn.katz.count_statistics import (
    check_integer_counts,
    compute_lengths,
    convert_to_csr,
    find_repeats,
    map_blocks,
)
from jaxtn.katz.fitting import KatzFit

_BlockFunction = Callable[[sparse.csr_array], np.ndarray]


def term_entropy_weights(fit: KatzFit, counts: Any) -> Any:
    """Return TE(k) - TE(0) in nats, with the sparsity pattern of `counts`.

    A weight is negative where the count is more probable than 0. A smoothed fit gives finite weights.
    Unsmoothed, an impossible count has infinite weight, and a term that was never absent gets TE(k).

    Args:
        fit: from `fit_katz`. Its fields may be JAX arrays, traced or not.
        counts: documents x terms, as for `document_log_likelihood`.

    Returns:
        A SciPy CSR array if neither argument contains a JAX array. Otherwise a JAX array in the format of
        `counts`, or a BCOO for SciPy counts.

    Example:
        >>> from jaxtn.katz import fit_katz, term_entropy_weights
        >>> counts = [[2, 0], [0, 1], [0, 1], [0, 0]]
        >>> idf = fit_katz(counts, order=0, match_df=True, smoothing=False)
        >>> term_entropy_weights(idf, counts).toarray()[:2].round(3).tolist()  # k log(N / df)
        [[2.773, 0.0], [0.0, 0.693]]
    """
    if get_namespace(fit, counts) is not np:
        from jaxtn.katz import traced

        return traced.compute_weights(fit, counts)
    counts, costs = convert_to_csr(counts), cells.compute_costs(fit.rates)
    weights = _map_checked_blocks(_build_entry_scorer(fit, costs), fit, counts)
    return sparse.csr_array((weights, counts.indices.copy(), counts.indptr.copy()), counts.shape)


def document_log_likelihood(fit: KatzFit, counts: Any) -> Array:
    """Return the sum over all terms of log Pr(count), in nats, for each document.

    If either argument contains a JAX array, this is jitted, and works under `jit`, `vmap` and `grad`.
    Otherwise it runs in NumPy, in float64.

    Args:
        fit: from `fit_katz`. Its `rates`, `slopes` and `typical_length` may be JAX arrays, traced or not.
        counts: documents x terms, of integers: any SciPy format, a Corpus, a NumPy or JAX array, a BCOO
            or a BCSR. A JAX array may also be one document's vector. Traced counts cannot raise an error,
            so a negative or fractional one gives NaN.

    Example:
        >>> import jax
        >>> from scipy import sparse
        >>> from jaxtn.katz import document_log_likelihood, fit_katz
        >>> counts = sparse.csc_array([[2, 0], [0, 1], [1, 3], [0, 0]])
        >>> fit = fit_katz(counts, order=1, smoothing=False)
        >>> document_log_likelihood(fit, counts).round(2).tolist()
        [-2.89, -2.08, -3.87, -1.39]
        >>> gradient = jax.grad(lambda r: document_log_likelihood(fit._replace(rates=r), counts).sum())
        >>> bool(abs(gradient(fit.rates)).max() < 1e-5)  # The fit is the maximum.
        True
    """
    if get_namespace(fit, counts) is not np:
        from jaxtn.katz import traced

        return traced.compute_log_likelihoods(fit, counts)
    counts, costs = convert_to_csr(counts), cells.compute_costs(fit.rates)
    surprisal = _map_checked_blocks(_build_row_scorer(fit, costs), fit, counts)
    if costs.certain_mask.any():
        surprisal[cells.get_impossible_mask(costs, (counts[:, costs.certain_mask] > 0).sum(axis=1))] = np.inf
    shifts = None if fit.slopes is None else fit.slopes[0] * fit.compute_log_lengths(compute_lengths(counts))
    return -cells.sum_absence_costs(costs, shifts) - surprisal


def _map_checked_blocks(function: _BlockFunction, fit: KatzFit, counts: sparse.csr_array) -> np.ndarray:
    fit.check_term_count(counts.shape[1])

    def process_block(block: sparse.csr_array) -> np.ndarray:
        if block.nnz and not 0 <= block.indices.min() <= block.indices.max() < block.shape[1]:
            raise ValueError(f"counts is corrupt: it has column indices outside 0 to {block.shape[1] - 1}")
        return function(block)

    return np.concatenate(list(map_blocks(process_block, counts)))


def _build_entry_scorer(fit: KatzFit, costs: cells.Costs) -> _BlockFunction:
    """Return the function from a block to the TE(k) - TE(0) of its stored entries."""
    if fit.slopes is not None:
        logits = costs.logits

        def weigh_with_lengths(block: sparse.csr_array) -> np.ndarray:
            check_integer_counts(block.data)
            x = np.repeat(fit.compute_log_lengths(compute_lengths(block)), np.diff(block.indptr))
            return cells.weigh_by_length(logits, fit.slopes, block.data, block.indices.astype(np.intp), x)

        return weigh_with_lengths
    table, increments = cells.build_weight_table(costs)

    def weigh_from_table(block: sparse.csr_array) -> np.ndarray:
        (indices, values, terms), weights = find_repeats(block), table[1][block.indices]
        weights[indices] = cells.look_up_weights(table, increments, values, terms)
        return weights

    return weigh_from_table


def _build_row_scorer(fit: KatzFit, costs: cells.Costs) -> _BlockFunction:
    """Return the function from a block to its row sums of TE(k) - TE(0)."""
    if fit.slopes is not None or not np.isfinite(costs).all():
        weigh_entries = _build_entry_scorer(fit, costs)
        return lambda block: _sum_segments(weigh_entries(block), block.indptr)
    # With finite weights, one product scores every token as a first occurrence. Repeats are then corrected.
    table, increments = cells.build_weight_table(costs)
    first_weights = table[1]
    table, increments = table - np.arange(len(table))[:, None] * first_weights, increments - first_weights

    def sum_rows(block: sparse.csr_array) -> np.ndarray:
        indices, values, terms = find_repeats(block)
        corrections = cells.look_up_weights(table, increments, values, terms)
        return block @ first_weights + _sum_segments(corrections, np.searchsorted(indices, block.indptr))

    return sum_rows


def _sum_segments(values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    sums, nonempty_mask = np.zeros(len(indptr) - 1), np.diff(indptr) > 0
    sums[nonempty_mask] = np.add.reduceat(values, indptr[:-1][nonempty_mask])
    return sums
