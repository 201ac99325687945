"""The dual's value at a feasible point."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.likelihoods import Multinomial
from jaxtn.likelihoods.base import compute_slopes
from jaxtn.linalg.bounds import bound_largest_eigenvalue, compute_short_gram, filter_subspace
from jaxtn.linalg.products import sum_by_term
from jaxtn.linalg.spectral import dot, matmul, norm, sum_weighted_rows
from jaxtn.linalg.tiles import MISSING, Tile, Tiles
from jaxtn.tracenorm.certificate.dual import Dual, Matrix
from jaxtn.tracenorm.certificate.tightening import get_known_basis, tighten_dual
from jaxtn.tracenorm.problem import MEAN_PRECISION, Point, Problem
from jaxtn.tracenorm.solver.objective import Masks, apply_masks, concatenate_blocks

_ROUNDING_ERROR = 30  # The allowance for the rounding of a sum, in units of the dtype's epsilon.
_MARGIN_ERROR_COST = 10  # The allowance for a rounding error in a margin, in nats for each token of error.
_MAX_MARGIN_ERROR = 1e3  # In units of epsilon times the loss's scale. A larger error voids the bound.
_NEWTON_STEPS = 4  # For the mean of the likelihood's parameters.


class Certificate(NamedTuple):
    """Values in nats."""

    loss: Array  # At the point, with the best mean of any parameters, and with no product in bfloat16.
    lower_bound: Array
    extra_columns: Array  # For the next certificate.


class _Entries(NamedTuple):
    """The stored entries of the rows in the fit. A weight of zero marks those that have no tokens."""

    weights: Array
    counts: Array
    logits: Array
    parameters: Array


def compute_certificate(
    tiles: Tiles,
    problem: Problem,
    point: Point,
    masks: Masks,
    slack: Any,
    extra_columns: Array,
    is_reused: Any = False,
    required_bound: Any = -jnp.inf,
) -> Certificate:
    """Return a number that no point's objective is below.

    Args:
        tiles: the table.
        problem: built from it.
        point: any point; the nearer to the optimum, the tighter the bound.
        masks: of its active columns.
        slack: the fraction by which the operator norm may be overestimated.
        extra_columns: as in `tighten_dual`, like `is_reused`.
        is_reused: whether an earlier certificate returned them.
        required_bound: if the bound is lower, the extra columns are refined for the next certificate.
    """
    likelihood, weights, eps = problem.likelihood, problem.row_weights, jnp.finfo(tiles.dtype).eps
    exact_tiles = replace(tiles, use_bfloat16=False)

    def evaluate_tile(tile: Tile, logits: _TileLogits, _: Any, parameters: Array) -> Any:
        expected = jnp.where(logits.is_observed, likelihood.expected(logits.counts, logits.natural), 0)
        entry_weights = tile.broadcast_to_entries(logits.row_weights, 0) * (tile.counts > 0)
        entry_logits = jnp.where(entry_weights > 0, tile.gather_entries(logits.natural), 0)
        return expected, _Entries(
            entry_weights, tile.observed_counts, entry_logits, tile.broadcast_to_entries(parameters, 1)
        )

    expected, entries = _scan_logits(exact_tiles, problem, point, masks, evaluate_tile)
    if likelihood.n_parameters:
        shift = _optimize_parameter_mean(problem, entries, point.parameters)
        point = point._replace(parameters=point.parameters + problem.term_mask[:, None] * shift)
        entries = entries._replace(parameters=entries.parameters + shift)
    observed = jnp.where(
        entries.weights > 0, likelihood.observed(entries.counts, entries.logits, *entries.parameters.T), 0
    )
    totals = sum_by_term(tiles, (entries.weights * observed)[:, None])[:, 0]
    excess = matmul(weights, expected) - totals
    totals += excess * jnp.minimum(problem.mu * (1 - 10 * eps) / (norm(excess) + 1e-30), 1)
    dual = Dual(tiles, problem, observed, totals)
    expected, extra_columns = tighten_dual(
        dual, expected, point.blocks[0], masks[0], extra_columns, jnp.bool_(is_reused)
    )

    dual = dual._replace(tiles=exact_tiles)
    expected = dual.repair_margins(expected)
    error = jnp.sum(abs(sum_weighted_rows(weights, expected) - totals))
    error += dot(weights, abs(expected.sum(axis=1) - tiles.lengths)) if likelihood.is_normalized else 0
    residuals = (
        dual.compute_residuals(expected),
        *(dual.compute_level_residuals(expected, k) for k in range(1, len(masks))),
    )
    grams = [compute_short_gram(matrix, matmul) for matrix in residuals]
    norms = (
        jnp.sqrt(bound_largest_eigenvalue(gram, 2 * slack)) * (1 + 4 * eps * max(matrix.shape) ** 0.5)
        for gram, matrix in zip(grams, residuals, strict=True)
    )
    t = 1 / jnp.max(jnp.stack([jnp.ones_like(error), *norms]))

    loss, decrement, mismatch = _sum_dual_terms(dual, point, masks, expected, t)
    bound = loss - decrement - _compute_parameter_terms(dual, entries, point.parameters, t)
    bound -= _ROUNDING_ERROR * eps * (abs(loss) + problem.loss_scale) + _MARGIN_ERROR_COST * (
        error + mismatch
    )
    bound = jnp.where(error + mismatch <= _MAX_MARGIN_ERROR * eps * problem.loss_scale, bound, -jnp.inf)
    if extra_columns.shape[1]:
        extra_columns = jax.lax.while_loop(
            lambda carry: ~carry[0],
            lambda carry: (
                True,
                filter_subspace(grams[0], get_known_basis(problem, point.blocks[0]), carry[1]),
            ),
            (bound >= required_bound, extra_columns),
        )[1]
    return Certificate(loss, bound, extra_columns)


class _TileLogits(NamedTuple):
    row_weights: Array
    counts: Array
    is_observed: Array
    natural: Array  # The argument of the loss. For the multinomial, the logarithm of the expected counts.
    variable: Array  # The same without the offsets, which are constants.


def _scan_logits(
    tiles: Tiles, problem: Problem, point: Point, masks: Masks, function: Any, by_row: Any = ()
) -> Any:
    """Return `function(tile, logits, rows, parameters)` of all the tiles."""
    left, right = concatenate_blocks(tiles, apply_masks(point, masks).blocks)

    def process_tile(
        tile: Tile, rows: Any, term_mask: Array, center: Array, parameters: Array, right_transposed: Array
    ) -> Any:
        left, offsets, weights, other_rows = rows
        counts = jnp.where(
            (weights[:, None] > 0) & (term_mask > 0), tile.scatter_entries(tile.counts), MISSING
        )
        variable = tile.multiply(left, right_transposed) + center
        natural = variable + offsets[:, None]
        if problem.likelihood.is_normalized:
            natural = variable = Multinomial.compute_log_means(counts, variable)
        logits = _TileLogits(weights, jnp.maximum(counts, 0), counts >= 0, natural, variable)
        return function(tile, logits, other_rows, parameters), ()

    by_term = problem.term_mask, point.center, point.parameters
    return tiles.scan_tiles(
        process_tile, (left, problem.offsets, problem.row_weights, by_row), by_term, (right,)
    )[0]


def _sum_dual_terms(dual: Dual, point: Point, masks: Masks, expected: Matrix, t: Array) -> tuple[Array, ...]:
    """Return the loss, what the dual at t (Q - Y) lacks of it, and the error of taking Y to be sparse.

    Writing the dual's value as the loss less small terms avoids cancellation between large sums.
    """
    likelihood = dual.problem.likelihood

    def sum_tile(tile: Tile, logits: _TileLogits, rows: Any, parameters: Array) -> Any:
        (expected, entry_observed), arguments = rows, (logits.counts, logits.natural)
        if likelihood.is_normalized:
            losses = logits.counts * (jnp.log(jnp.maximum(tile.lengths, 1e-30))[:, None] - logits.natural)
        else:
            losses = likelihood.loss(*arguments, *parameters.T)
        observed = likelihood.observed(*arguments, *parameters.T)
        decrements = likelihood.divergence(*arguments, expected, t, *parameters.T)
        decrements += t * (expected - observed) * logits.variable
        mismatches = abs(observed - tile.scatter_entries(entry_observed))
        return tuple(
            jnp.where(logits.is_observed, cells, 0).sum(axis=1) for cells in (losses, decrements, mismatches)
        )

    by_row = _scan_logits(dual.tiles, dual.problem, point, masks, sum_tile, (expected, dual.observed))
    return tuple(dot(dual.problem.row_weights, sums) for sums in by_row)


def _optimize_parameter_mean(problem: Problem, entries: _Entries, parameters: Array) -> Array:
    """Return the best common shift of all the terms' parameters, to which the dual is very sensitive."""
    mean = sum_weighted_rows(problem.term_mask, parameters) / problem.term_mask.sum()

    def compute_objective(shift: Array) -> Array:
        losses = problem.likelihood.loss(entries.counts, entries.logits, *(entries.parameters + shift).T)
        return jnp.sum(entries.weights * losses) + MEAN_PRECISION * jnp.sum((mean + shift) ** 2) / 2

    def take_newton_step(_: Any, shift: Array) -> Array:
        slopes, curvatures = jax.jvp(jax.grad(compute_objective), (shift,), (jnp.ones_like(shift),))
        return shift - jnp.clip(slopes / curvatures, -1, 1)

    return jax.lax.fori_loop(0, _NEWTON_STEPS, take_newton_step, jnp.zeros_like(mean))


def _compute_parameter_terms(dual: Dual, entries: _Entries, parameters: Array, t: Array) -> Any:
    """Return what the likelihood's parameters subtract from the dual, mainly their prior's conjugate."""
    likelihood, mask = dual.problem.likelihood, dual.problem.term_mask[:, None]
    if not likelihood.n_parameters:
        return 0
    # The zero counts of a certified likelihood do not depend on its parameters.
    entry_slopes = compute_slopes(likelihood.loss, entries.counts, entries.logits, *entries.parameters.T)[1][
        1:
    ]
    slopes = t * sum_by_term(dual.tiles, entries.weights[:, None] * jnp.stack(entry_slopes, axis=1))
    sums = slopes.sum(axis=0)
    deviations = mask * (slopes - sums / mask.sum())
    conjugate = dot(deviations, deviations) / likelihood.precision + dot(sums, sums) / MEAN_PRECISION
    return conjugate / 2 + dot(slopes, parameters)
