"""The formulas of `cells` as jitted kernels, on dense and sparse JAX arrays."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR

from jaxtn.katz import cells
from jaxtn.katz.arrays import Array, is_jax_sparse, is_traced
from jaxtn.katz.count_statistics import check_integer_counts, convert_to_bcoo, convert_to_csr
from jaxtn.katz.fitting import KatzFit


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Entries:
    """The stored entries of a count matrix, in row order. Padding has the value 0."""

    values: Array
    rows: Array
    terms: Array
    row_count: int = field(metadata={"static": True})

    def sum_by_row(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.rows, self.row_count, indices_are_sorted=True)


def compute_weights(fit: KatzFit, counts: Any) -> Any:
    """Return TE(k) - TE(0) in the format of `counts`, or as a BCOO if `counts` is a SciPy matrix."""
    table = _convert_counts(fit, counts)
    weights = _weigh_entries(cells.compute_costs(fit.rates), fit, _list_entries(table))
    if not is_jax_sparse(table):
        return weights.reshape(table.shape)
    result = BCOO((weights, table.indices), shape=table.shape, indices_sorted=True, unique_indices=True)
    return BCSR.from_bcoo(result) if isinstance(counts, BCSR) else result


def compute_log_likelihoods(fit: KatzFit, counts: Any) -> jax.Array:
    """Return each document's log-likelihood; a scalar for a vector of counts."""
    table = _convert_counts(fit, counts)
    return _score_rows(cells.compute_costs(fit.rates), fit, _list_entries(table)).reshape(table.shape[:-1])


@jax.jit
def _weigh_entries(costs: cells.Costs, fit: KatzFit, entries: _Entries) -> jax.Array:
    values, terms = entries.values, entries.terms
    if fit.slopes is None:
        weights = cells.look_up_weights(*cells.build_weight_table(costs), values, terms)
    else:
        x = fit.compute_log_lengths(entries.sum_by_row(values))[entries.rows]
        weights = cells.weigh_by_length(costs.logits, fit.slopes, values, terms, x)
    return jnp.where((values >= 0) & (values == jnp.floor(values)), weights, jnp.nan)


@jax.jit
def _score_rows(costs: cells.Costs, fit: KatzFit, entries: _Entries) -> jax.Array:
    lengths = entries.sum_by_row(entries.values)
    shifts = None if fit.slopes is None else fit.slopes[0] * fit.compute_log_lengths(lengths)
    surprisal = entries.sum_by_row(_weigh_entries(costs, fit, entries))
    surprisal += cells.sum_absence_costs(costs, shifts)
    certain_counts = jax.lax.cond(
        costs.certain_mask.any(),
        lambda: entries.sum_by_row((costs.certain_mask[entries.terms] & (entries.values > 0)).astype(int)),
        lambda: jnp.zeros(entries.row_count, int),
    )
    return jnp.where(cells.get_impossible_mask(costs, certain_counts), -jnp.inf, -surprisal)


def _convert_counts(fit: KatzFit, counts: Any) -> Any:
    """Return a dense array, or a sorted BCOO without duplicates. Values are checked unless traced."""
    if is_jax_sparse(counts):
        table = convert_to_bcoo(counts)
        values = table.data
    elif isinstance(counts, jax.Array | np.ndarray):
        values, table = counts, jnp.asarray(counts, float)
    else:
        coo = convert_to_csr(counts).tocoo()
        values, table = coo.data, BCOO.from_scipy_sparse(coo.astype(float))
    if not is_traced(values):
        check_integer_counts(np.asarray(values))
    if table.ndim not in (1, 2):
        raise ValueError(f"counts must be documents x terms or one document, not {table.ndim}D; use vmap")
    fit.check_term_count(table.shape[-1])
    is_canonical = not is_jax_sparse(counts) or (table.indices_sorted and table.unique_indices)
    return table if is_canonical else _sum_duplicates(table)


@jax.jit
def _sum_duplicates(counts: BCOO) -> BCOO:
    """Sort the entries and sum duplicates. The sort is slow, so it is skipped for already sorted entries."""
    data, indices = jax.lax.optimization_barrier((counts.data.astype(float), counts.indices))
    counts = BCOO((data, indices), shape=counts.shape)
    if counts.nse < 2:
        return counts
    before, after = indices[:-1].astype(int), indices[1:].astype(int)
    ascends = (after[:, 0] > before[:, 0]) | ((after[:, 0] == before[:, 0]) & (after[:, -1] > before[:, -1]))

    def sort_entries() -> tuple[jax.Array, jax.Array]:
        result = counts.sum_duplicates(nse=counts.nse)
        return result.data, result.indices.astype(indices.dtype)

    is_sorted = jnp.all(ascends | (after[:, 0] >= counts.shape[0]))
    return BCOO(jax.lax.cond(is_sorted, lambda: (data, indices), sort_entries), shape=counts.shape)


@jax.jit
def _list_entries(table: Any) -> _Entries:
    table = jax.lax.optimization_barrier(table)  # XLA takes seconds to constant-fold closed-over counts.
    row_count, term_count = (1, *table.shape)[-2:]
    if not is_jax_sparse(table):
        rows, terms = jnp.indices((row_count, term_count)).reshape(2, -1)
        return _Entries(table.ravel(), rows, terms, row_count)
    indices = table.indices.astype(int)
    values = jnp.where((indices < jnp.array(table.shape)).all(axis=1), table.data.astype(float), 0)
    rows = jnp.minimum(indices[:, 0], row_count - 1) if table.ndim == 2 else jnp.zeros(table.nse, int)
    return _Entries(values, rows, jnp.minimum(indices[:, -1], term_count - 1), row_count)
