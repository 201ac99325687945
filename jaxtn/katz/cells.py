"""The formulas that score the non-zero cells of a count matrix, for NumPy and for JAX.

The dense matrix TE(k) is the sparse matrix TE(k) - TE(0) plus TE(0), whose row sums have a closed form. Cells
are passed as vectors of their `values` and `terms`. A term with P_0 = 1 has an infinite TE(0): that is
replaced by 0 here, and `Costs.certain_mask` marks the term.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxtn.katz.arrays import Array, dispatch_kernel, get_namespace, softplus
from jaxtn.katz.interpolation import map_interpolated

_TABLE_TAIL_COUNTS = 4  # A weight table lists this many counts from the order up; few cells exceed them.


class Costs(NamedTuple):
    """The surprisal of each outcome in nats, shaped (order + 1, terms)."""

    continuing: Array  # -log P_j
    stopping: Array  # -log(1 - P_j)

    @property
    def logits(self) -> Array:
        """The logits of the rates."""
        return self.stopping - self.continuing

    @property
    def certain_mask(self) -> Array:
        """True for the terms with P_0 = 1, which every document must contain."""
        return get_namespace(self).isinf(self.stopping[0])


@dispatch_kernel
def compute_costs(rates: Array, /) -> Costs:
    """Return the costs of `rates`, shaped (terms, order + 1). An infinite cost has a zero gradient."""
    xp = get_namespace(rates)
    rates = rates.T.copy()
    is_zero, is_one = rates == 0, rates == 1
    return Costs(
        xp.where(is_zero, xp.inf, -xp.log(xp.where(is_zero, 1.0, rates))),
        xp.where(is_one, xp.inf, -xp.log1p(-xp.where(is_one, 0.0, rates))),
    )


def build_weight_table(costs: Costs) -> tuple[Array, Array]:
    """Return TE(k) - TE(0) for the small counts (counts x terms), and the increment per further count."""
    xp, order = get_namespace(costs), len(costs.continuing) - 1
    cumulative = xp.zeros_like(costs.continuing[0])
    rows, zero_cost = [cumulative], xp.where(costs.certain_mask, 0, costs.stopping[0])
    for count in range(1, order + _TABLE_TAIL_COUNTS):
        cumulative = cumulative + costs.continuing[min(count - 1, order)]
        rows.append(cumulative + (costs.stopping[min(count, order)] - zero_cost) if order else cumulative)
    return xp.stack(rows), costs.continuing[-1]


def look_up_weights(table: Array, increments: Array, values: Array, terms: Array) -> Array:
    """Return the cells' TE(k) - TE(0) from the result of `build_weight_table`."""
    xp, last = get_namespace(values), len(table) - 1
    weights = table.ravel()[xp.minimum(values, last).astype(int) * table.shape[1] + terms]
    return _add_where(weights, values > last, lambda k, term: (k - last) * increments[term], values, terms)


def weigh_by_length(logits: Array, slopes: Array, values: Array, terms: Array, x: Array) -> Array:
    """Return the cells' TE(k) - TE(0), where `x` is the log length of each cell's document.

    `logits` are those of the rates at x = 0, shaped (order + 1, terms).
    """
    xp, order = get_namespace(values), len(logits) - 1

    def compute_cost(level: int, count: Array, term: Array, x: Array) -> Array:
        z, excess = logits[level][term] + slopes[level] * x, count - level
        if level == order:
            repeat_cost = excess * softplus(-xp.where(excess > 0, z, 0))
            return repeat_cost + softplus(z) if level else repeat_cost
        if level:
            return softplus(xp.where(excess > 0, -z, z))
        return xp.where(z == xp.inf, 0, -z)  # -log P_0 - TE(0) equals -z.

    weights = xp.zeros_like(x)
    for level in range(order + 1):
        weights = _add_where(weights, values >= max(level, 1), partial(compute_cost, level), values, terms, x)
    return weights


def sum_absence_costs(costs: Costs, shifts: Array | None) -> Array:
    """Return the sum of TE(0) over the terms. `shifts`, one per document, are added to the logits of P_0."""
    xp = get_namespace(costs)
    if shifts is None:
        return xp.where(costs.certain_mask, 0, costs.stopping[0]).sum()
    logits = xp.where(costs.certain_mask, -xp.inf, costs.logits[0])
    # Rare terms share a few rates, so NumPy evaluates each distinct logit once.
    logits, copies = np.unique(logits, return_counts=True) if xp is np else (logits, 1)
    return map_interpolated(lambda points: (softplus(points[:, None] + logits) * copies).sum(axis=1), shifts)


def get_impossible_mask(costs: Costs, observed_certain_counts: Array) -> Array:
    """Mark the documents that lack a term with P_0 = 1. At order 0 such a term makes all impossible."""
    certain_count = costs.certain_mask.sum()
    return (observed_certain_counts < certain_count) | ((certain_count > 0) & (len(costs.continuing) == 1))


def _add_where(total: Array, mask: Array, function: Callable[..., Array], *columns: Array) -> Array:
    """Add `function(*columns)` to the vector `total` where `mask` is true.

    NumPy evaluates only those entries, and updates `total` in place. JAX evaluates all, for fixed shapes.
    """
    if (xp := get_namespace(total)) is not np:
        return total + xp.where(mask, function(*columns), 0)
    indices = slice(None) if mask.all() else np.flatnonzero(mask)
    total[indices] += function(*(column[indices] for column in columns))
    return total
