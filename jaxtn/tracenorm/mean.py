"""Rennie's mean parameterization: probabilities are non-negative unit rows, divided by their sums.

    minimize  sum_i (n_i log ||x_i||_1 - y_i . log x_i) + lam ||X||_*    over X >= 0, ||x_i||_2 = 1

The problem is dense and not convex, so a solution is a stationary point and has no duality gap. It is
solved by three-operator splitting: the penalty by its prox, the smooth term n log ||x||_1 by its gradient,
and the barrier -y . log x together with the constraints by theirs. Keeping the barrier out of the gradient
allows a large step size, and keeps every observed term's probability positive.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int, ScalarLike

from jaxtn.linalg.spectral import matmul, soft_threshold, trace_norm

Rows = Float[Array, "docs words"]
Row = Float[Array, " words"]
# The step size times lam. Below 1, the multiplier of a row's length stays positive at a stationary point.
_THRESHOLD = 0.2
_NEWTON_STEPS = 8  # The iterations for the multiplier of a new row's dual.
_MIN_SHIFT, _MIN_MULTIPLIER = 1e-6, 1e-3  # Lower bounds that keep the two Newton iterations finite.


class MeanSolution(NamedTuple):
    """The result of the splitting.

    `rows` satisfies the constraints, and `low_rank` is the output of the penalty's prox. They are equal at a
    stationary point. `stationarity` is their root-mean-square distance per row, divided by the step size and
    lam: the norm of the optimality residual, on a scale where the penalty's subgradient is at most 1.
    """

    rows: Rows
    low_rank: Rows
    objective: Float[Array, ""]
    stationarity: Float[Array, ""]
    n_steps: Int[Array, ""]


class Spectrum(NamedTuple):
    """The right singular vectors and values of fitted rows. Zero padding has no effect."""

    components: Float[Array, "rank words"]
    singular_values: Float[Array, " rank"]


class _Penalty(NamedTuple):
    lam: ScalarLike
    value: Callable[[Array], Array]
    prox: Callable[[Array], Array]  # Of `_THRESHOLD * value`.


class _State(NamedTuple):
    point: Rows
    rows: Rows
    low_rank: Rows
    multiplier: Float[Array, "docs 1"]
    stationarity: Float[Array, ""]
    n_steps: Int[Array, ""]


def compute_loss(rows: Rows, counts: Rows) -> Float[Array, ""]:
    """Return -sum y log theta, for theta = x / ||x||_1. The multinomial coefficient is omitted."""
    return -jnp.sum(xlogy(counts, jnp.where(counts > 0, rows, 1) / rows.sum(axis=-1, keepdims=True)))


def estimate_max_lam(counts: np.ndarray) -> float:
    """Return about the smallest lam at which the rank-one solution, the unigram in every row, is stationary.

    It is the operator norm of the likelihood's gradient there, or the longest row's total if that is larger.
    """
    totals, lengths = counts.sum(axis=0), counts.sum(axis=1, keepdims=True)
    row = totals[totals > 0] / np.linalg.norm(totals)
    gradient = lengths / row.sum() - counts[:, totals > 0] / row
    return float(max(np.linalg.norm(gradient, 2), lengths.max()))


@jax.jit
def solve(
    counts: Rows, lam: ScalarLike, tol: ScalarLike = 1e-3, max_steps: ScalarLike = 1000
) -> MeanSolution:
    """Start from the normalized counts and from the rank-one solution, and keep the better result.

    Every row of `counts` needs a token, and `lam` must be positive.
    """
    penalty = _Penalty(lam, trace_norm, partial(soft_threshold, threshold=_THRESHOLD))
    starts = jnp.stack([counts, jnp.broadcast_to(counts.sum(axis=0), counts.shape)])
    return _solve_from_starts(starts, counts, penalty, tol, max_steps)


@jax.jit
def fold_in(
    counts: Rows, fitted: Spectrum, lam: ScalarLike, tol: ScalarLike = 1e-3, max_steps: ScalarLike = 1000
) -> MeanSolution:
    """Fit each new row separately, with `bound_added_norm` as its penalty. Each field has one entry per row.

    The training rows are stationary points of this problem. Every row of `counts` needs a token.
    """
    leading_row = jnp.abs(fitted.components[0])

    def shrink_row(row: Row) -> Row:
        return row - _THRESHOLD * _solve_dual_row(row, fitted, _THRESHOLD)

    def solve_row(row: Row) -> MeanSolution:
        penalty = _Penalty(lam, partial(bound_added_norm, fitted=fitted), shrink_row)
        return _solve_from_starts(jnp.stack([row, leading_row]), row, penalty, tol, max_steps)

    return jax.vmap(solve_row)(counts)


def bound_added_norm(row: Row, fitted: Spectrum) -> Float[Array, ""]:
    """Bound from above how much the trace norm of the fitted rows grows when `row` is appended.

    For singular values d and vectors V, the bound is the minimum of sum(c^2 / 2d) + ||row - V c|| over c: a
    ridge penalty on the part of `row` that the components explain, plus the norm of the residual.
    """
    dual = _solve_dual_row(row, fitted, 0.0)
    return matmul(dual, row) - matmul(fitted.singular_values, matmul(fitted.components, dual) ** 2) / 2


def _solve_dual_row(row: Row, fitted: Spectrum, shift: float) -> Row:
    """Return (V d V' + (shift + e) I)^-1 row, with the smallest e >= 0 that makes its length at most 1."""
    inside = matmul(fitted.components, row)
    outside = row - matmul(inside, fitted.components)
    squares = jnp.append(inside**2, matmul(outside, outside))
    poles = jnp.append(fitted.singular_values, 0.0) + shift

    def take_newton_step(_: int, extra: Array) -> Array:  # On 1 / length: concave, so it is monotone.
        terms = squares / (poles + extra) ** 2
        length = jnp.sqrt(terms.sum())
        return extra + jnp.maximum(length - 1, 0) * length**2 / jnp.sum(terms / (poles + extra))

    min_shift = jnp.maximum(jnp.max(jnp.sqrt(squares) - poles), _MIN_SHIFT)
    scales = 1 / (poles + jax.lax.fori_loop(0, _NEWTON_STEPS, take_newton_step, min_shift))
    return matmul(inside * scales[:-1], fitted.components) + outside * scales[-1]


def _solve_from_starts(
    starts: Array, counts: Array, penalty: _Penalty, tol: ScalarLike, max_steps: ScalarLike
) -> MeanSolution:
    """Run the splitting from each of `starts`, on a matrix or on one row, and return the best solution."""
    scaled = counts * (_THRESHOLD / penalty.lam)
    lengths = scaled.sum(axis=-1, keepdims=True)

    def take_step(state: _State) -> _State:
        low_rank = penalty.prox(state.point)
        target = 2 * low_rank - state.point - lengths / state.rows.sum(axis=-1, keepdims=True)
        rows, multiplier = _apply_barrier_prox(target, scaled, state.multiplier)
        distance = jnp.sqrt(jnp.sum((rows - low_rank) ** 2) / lengths.size)
        point = state.point + rows - low_rank
        return _State(point, rows, low_rank, multiplier, distance / _THRESHOLD, state.n_steps + 1)

    def run_splitting(start: Array) -> MeanSolution:
        rows = _normalize_rows(start)
        state = _State(rows, rows, rows, jnp.ones_like(lengths), jnp.array(jnp.inf, rows.dtype), jnp.int32(0))
        end = jax.lax.while_loop(lambda s: (s.stationarity > tol) & (s.n_steps < max_steps), take_step, state)
        objective = compute_loss(end.rows, counts) + penalty.lam * penalty.value(end.rows)
        return MeanSolution(end.rows, end.low_rank, objective, end.stationarity, end.n_steps)

    solutions = jax.lax.map(run_splitting, starts)
    return jax.tree.map(lambda field: field[jnp.nanargmin(solutions.objective)], solutions)


def _apply_barrier_prox(target: Array, weights: Array, multiplier: Array) -> tuple[Array, Array]:
    """Minimize ||x - target||^2 / 2 - weights . log x over non-negative unit rows.

    Each entry solves m x^2 - target x - weight = 0, for its row's multiplier m. One Newton step moves m
    toward unit length; the splitting keeps it in its state, so the two converge together.
    """

    def solve_entries(m: Array) -> tuple[Array, Array]:
        root = jnp.sqrt(target**2 + 4 * m * weights) + jnp.finfo(target.dtype).tiny
        return jnp.where(target > 0, (target + root) / (2 * m), 2 * weights / (root - target)), root

    rows, root = solve_entries(multiplier)
    length = jnp.linalg.norm(rows, axis=-1, keepdims=True)
    change = (length - 1) * length**2 / jnp.sum(rows**3 / root, axis=-1, keepdims=True)
    multiplier = jnp.maximum(multiplier + change, jnp.maximum(multiplier / 4, _MIN_MULTIPLIER))
    return _normalize_rows(solve_entries(multiplier)[0]), multiplier


def _normalize_rows(rows: Array) -> Array:
    return rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)
