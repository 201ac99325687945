"""The initial point: an earlier solution or X = 0, plus a soft-thresholding step in the unused columns.

Nearly all the columns start active, and a later threshold removes those that the optimum does not need. The
rank converges far sooner from above than from below, where each new direction must first be found.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtn.linalg.products import multiply_sparse, multiply_sparse_transposed
from jaxtn.linalg.spectral import (
    compute_gram,
    divide_or_zero,
    dot,
    dot_rows,
    eigh,
    generate_signs,
    matmul,
    norm,
    orthonormalize_columns,
    replace_zeros,
    sum_weighted_rows,
)
from jaxtn.linalg.tiles import Tile, Tiles, gather_groups, select_terms, sum_by_group
from jaxtn.penalties import NO_CENTRE
from jaxtn.tracenorm.problem import Block, Factors, Point, Problem
from jaxtn.tracenorm.solver.curvature import append_squares, compute_entry_curvatures
from jaxtn.tracenorm.solver.objective import apply_masks, concatenate_blocks, get_active_masks
from jaxtn.tracenorm.solver.quasi_newton import add_scaled, select_tree

_SUBSPACE_ITERATIONS = 4
_PSEUDOCOUNT = 0.05  # In tokens. Counts far above their expectation plus this enter by their logarithm.
_CANDIDATE_SCALES = 1.5 * 0.7 ** np.arange(14)  # Of the line search along the new columns,
_LINE_SEARCH_ROWS = 512  # which evaluates at most this many rows.
_MAX_LOGIT = 40  # The new columns are scaled down if their norms allow a larger entry of X.
_WARM_SCALE = 0.25  # Of a warm start's new columns. Much smaller ones would vanish before they have turned.
_MIN_SLOPE = 0.5  # The directions are approximate, so those above this fraction of lam become active,
_MIN_EXCESS = 0.1  # and are scaled as if they exceeded lam by at least this fraction.


def compute_null_point(problem: Problem) -> Point:
    """Return a good point of rank 0. For the multinomial with a free center, it is the best."""
    mask, curvatures, likelihood = problem.term_mask, problem.margins.term_curvatures, problem.likelihood
    mean_exposure = dot(problem.row_weights, jnp.exp(problem.offsets)) / problem.row_weights.sum()
    rates = divide_or_zero(curvatures, problem.term_exposures / mean_exposure)
    center, *parameters = likelihood.initial(jnp.where(rates > 0, rates, 1e-30))
    center -= dot(center, mask) / mask.sum() if likelihood.is_normalized else jnp.log(mean_exposure)
    empty = jnp.zeros((len(center), 0), center.dtype)
    blocks = tuple(Factors(jnp.zeros((len(b.weights), 0), center.dtype), empty) for b in problem.blocks)
    return Point(blocks, center * mask, jnp.column_stack([empty, *parameters]) * mask[:, None])


def build_warm_start(problem: Problem, point: Point, widths: tuple[int, ...]) -> Point:
    """Adapt an earlier point to this problem and these widths. A center of -inf marks a term as new."""
    null_point, mask, is_known = compute_null_point(problem), problem.term_mask, jnp.isfinite(point.center)
    differences = jnp.where(is_known, point.center - null_point.center, 0)
    new_center = null_point.center + dot(differences, problem.term_totals) / problem.token_count
    center = jnp.where(is_known, point.center, new_center)
    center = jnp.where(is_known.any() & (problem.mu > NO_CENTRE / 10), 0, center)
    parameters = jnp.where(is_known[:, None], point.parameters, null_point.parameters)
    blocks = [_resize_factors(factors, width) for factors, width in zip(point.blocks, widths, strict=True)]
    blocks[0] = blocks[0]._replace(left=blocks[0].left * (problem.row_weights > 0)[:, None])
    balanced = (
        _balance_columns(problem, block, left, right * mask[:, None])
        for block, (left, right) in zip(problem.blocks, blocks, strict=True)
    )
    return Point(tuple(balanced), center * mask, parameters * mask[:, None])


def _balance_columns(problem: Problem, block: Block, left: Array, right: Array) -> Factors:
    """Rescale each pair of columns to equal weighted norms, which minimizes the penalty."""
    left_squares = sum_weighted_rows(block.weights[:, 0], left**2)
    ratios = divide_or_zero(sum_weighted_rows(problem.term_weights[:, 0], right**2), left_squares)
    scales = replace_zeros(ratios) ** 0.25
    return Factors(left * scales, right / scales)


def _resize_factors(factors: Factors, width: int) -> Factors:
    """Truncate factors to a width, or extend them with zeros."""
    padding = [(0, 0), (0, max(width - factors.right.shape[1], 0))]
    return Factors(*(jnp.pad(side[:, :width], padding) for side in factors))


def fill_unused_columns(
    tiles: Tiles,
    problem: Problem,
    point: Point,
    ranks: tuple[Array, ...],
    max_ranks: tuple[Array, ...],
    may_grow: Array,
) -> tuple[Point, tuple[Array, ...]]:
    """Replace the columns past each rank by spectral directions, and return the point and its new ranks.

    The directions are those of the counts' excess over the unigram, damped by a logarithm as the logits
    will be. Each is scaled by its own Newton step, less the threshold. Unless the rank `may_grow`,
    they become oversampling columns.
    """
    masks, blocks, new_ranks = get_active_masks(point, ranks), [], []
    known = apply_masks(point, masks)
    for index, (design, block) in enumerate(zip(tiles.designs, problem.blocks, strict=True)):
        left, right = _find_leading_directions(tiles, problem, index, known.blocks[index], ranks[index])
        slopes, curvatures = _compute_directional_derivatives(
            tiles, problem, gather_groups(design, left), right
        )
        is_new = (slopes > _MIN_SLOPE * block.lam) & (may_grow | (ranks[index] == 0))
        rank = ranks[index] + jnp.sum(is_new, dtype=jnp.int32)
        new_ranks.append(
            jnp.maximum(ranks[index], jnp.minimum(rank, jnp.minimum(max_ranks[index], block.full_rank)))
        )
        is_active = jnp.arange(left.shape[1]) < new_ranks[-1]
        values = divide_or_zero(jnp.maximum(slopes - block.lam, _MIN_EXCESS * block.lam), curvatures)
        scaled = _clip_row_norms(
            problem, block, *(side * jnp.sqrt(values) * is_active for side in (left, right))
        )
        blocks.append(select_tree(is_active, scaled, Factors(left, right)))
    addition = point._replace(blocks=tuple(blocks))
    scale = _search_scale(tiles, problem, apply_masks(addition, get_active_masks(point, tuple(new_ranks))))
    scale *= jnp.where(jnp.stack(ranks).any(), _WARM_SCALE, 1)
    return point._replace(blocks=add_scaled(known.blocks, jnp.sqrt(scale), addition.blocks)), tuple(new_ranks)


def _find_leading_directions(
    tiles: Tiles, problem: Problem, index: int, known: Factors, rank: Array
) -> Factors:
    """Return approximate singular vectors of the damped residual, over A and B, by subspace iteration.

    They are orthogonal to the first `rank` columns of `known`, and are zero in those columns.
    """
    design, block, likelihood = tiles.designs[index], problem.blocks[index], problem.likelihood
    weights, mask = problem.row_weights[:, None], problem.term_mask[:, None]
    pseudocount = _PSEUDOCOUNT * jnp.min(
        jnp.where(tiles.counts > 0, likelihood.curvature(tiles.counts), 1e30)
    )

    def damp_entries(tile: Tile, row_totals: Array, shares: Array) -> Any:
        expected = (
            tile.broadcast_to_entries(row_totals, 0) * tile.broadcast_to_entries(shares, 1) + pseudocount
        )
        values = expected * jnp.log1p(likelihood.curvature(tile.observed_counts) / expected)
        return (values, tile.sum_entries(values)), ()

    row_totals = problem.margins.row_curvatures / replace_zeros(problem.row_weights)
    entries, row_sums = tiles.scan_tiles(damp_entries, row_totals, (problem.margins.term_shares,))[0]
    row_sums, term_scales = row_sums * problem.row_weights, mask * jax.lax.rsqrt(problem.term_weights)
    is_new = jnp.arange(known.left.shape[1]) >= rank

    def iterate_subspace(_: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Map the terms' side to the rows' and back. The residual is centered both ways."""
        right = jnp.where(
            is_new, _scale_to_unit_range(carry[1]), known.right * jnp.sqrt(problem.term_weights)
        )
        left = multiply_sparse(tiles, entries, orthonormalize_columns(right) * is_new * term_scales) * weights
        left = (
            sum_by_group(design, left - row_sums[:, None] * (left.sum(axis=0) / row_sums.sum()))
            / block.weights
        )
        by_document = gather_groups(design, left)
        by_document = weights * (by_document - sum_weighted_rows(row_sums, by_document) / row_sums.sum())
        return left, multiply_sparse_transposed(
            tiles, entries, _scale_to_unit_range(by_document)
        ) * term_scales

    signs = generate_signs(known.right.shape, tiles.dtype) * mask
    left, right = jax.lax.fori_loop(
        0, _SUBSPACE_ITERATIONS, iterate_subspace, (jnp.zeros_like(known.left), signs)
    )
    left = _scale_to_unit_range(left)
    axes = jnp.roll(eigh(-compute_gram(left * block.weights, left))[1], rank, axis=1)
    left, right = matmul(left, axes), matmul(right, axes)
    left_squares, right_squares = sum_weighted_rows(block.weights[:, 0], left**2), jnp.sum(right**2, axis=0)
    is_resolved = left_squares > 1e3 * jnp.finfo(tiles.dtype).eps ** 1.5 * left_squares.max()
    left = jnp.where(is_resolved, left * jax.lax.rsqrt(left_squares + 1e-30), 0)
    right = jnp.where(is_resolved, right * jax.lax.rsqrt(right_squares + 1e-30), signs * len(mask) ** -0.5)
    return Factors(left * is_new, right * is_new * term_scales)


def _scale_to_unit_range(array: Array) -> Array:
    return array / (jnp.max(abs(array)) + 1e-30)


def _compute_directional_derivatives(
    tiles: Tiles, problem: Problem, left: Array, right: Array
) -> tuple[Array, Array]:
    """Return minus the loss's slope, and its curvature, along each pair of columns at X = 0."""
    by_row = multiply_sparse(
        tiles, compute_entry_curvatures(tiles, problem.likelihood), append_squares(right)
    )
    observed, curvatures = jnp.split(sum_weighted_rows(problem.row_weights, append_squares(left) * by_row), 2)
    margins = problem.margins
    expected = sum_weighted_rows(margins.row_curvatures, left) * sum_weighted_rows(margins.term_shares, right)
    return observed - expected, curvatures


def _clip_row_norms(problem: Problem, block: Block, left: Array, right: Array) -> Factors:
    """Clip each row's norm to the mean, as the logits of longer rows would dominate the first steps."""
    sides, max_logit = [], jnp.ones((), left.dtype)
    for side, row_count in ((left, block.row_count), (right, problem.term_mask.sum())):
        squares = dot_rows(side, side)
        mean_square = squares.sum() / row_count + 1e-30
        sides.append(side * jax.lax.rsqrt(jnp.maximum(squares / mean_square, 1))[:, None])
        max_logit *= jnp.sqrt(mean_square)
    return Factors(*(side * jax.lax.rsqrt(jnp.maximum(max_logit / _MAX_LOGIT, 1)) for side in sides))


def _search_scale(tiles: Tiles, problem: Problem, addition: Point) -> Array:
    """Search along the new columns on a few rows. They overlap, so the sum of their steps is too long."""
    left, right = concatenate_blocks(tiles, addition.blocks)
    all_totals = problem.margins.row_curvatures.reshape(len(tiles.cells), -1)
    index = jnp.argmax(jnp.sum(all_totals[:, :_LINE_SEARCH_ROWS] > 0, axis=1))
    left, weights, lengths, row_totals = jax.tree.map(
        lambda array: array.reshape(*all_totals.shape, *array.shape[1:])[index, :_LINE_SEARCH_ROWS],
        (left, problem.row_weights, tiles.lengths, problem.margins.row_curvatures),
    )
    by_term = right, problem.margins.term_shares, tiles.zero_weights
    right, shares, zero_weights = (
        by_term if tiles.tile_terms is None else select_terms(by_term, tiles.tile_terms[index])
    )
    tile = Tile(tiles.cells[index], tiles.counts[index], lengths, zero_weights, None, tiles.use_bfloat16)
    direction = tile.multiply(left, right.T)
    entries = tile.broadcast_to_entries(weights, 0) * problem.likelihood.curvature(tile.observed_counts)
    pairs = zip(problem.blocks, addition.blocks, strict=True)
    penalty = sum(block.lam * dot(block.weights * left, left) for block, (left, _) in pairs)
    slope = penalty * row_totals.sum() / all_totals.sum() - dot(entries, tile.gather_entries(direction))

    def compute_objective(scale: Array) -> Array:
        normalizers = matmul(jnp.exp(scale * direction), shares * zero_weights)
        return scale * slope + dot(row_totals, jnp.log(normalizers))

    scales = jnp.asarray(_CANDIDATE_SCALES[::-1].copy(), tiles.dtype)
    return scales[jnp.argmin(jnp.nan_to_num(jax.lax.map(compute_objective, scales), nan=jnp.inf))]


def move_center_to_factors(
    problem: Problem, point: Point, rank: Array, max_rank: Array, is_cold: Array
) -> tuple[Point, Array]:
    """Where `mu` fixes the center at zero, move a cold start's center into an active column of X."""
    curvatures, mask, block = problem.margins.term_curvatures, problem.term_mask, problem.blocks[0]
    uniform = curvatures.sum() / mask.sum() if problem.likelihood.is_normalized else problem.row_weights.sum()
    is_fixed = is_cold & (problem.mu > 0) & (problem.mu >= norm(curvatures - uniform * mask))
    row_mask = (problem.row_weights > 0).astype(mask.dtype)
    scale = (dot(problem.term_weights[:, 0], point.center**2) / dot(block.weights[:, 0], row_mask)) ** 0.25
    is_moved = is_fixed & (scale > 1e-6)
    rank = jnp.where(is_moved, jnp.minimum(rank + 1, jnp.minimum(max_rank, block.full_rank)), rank)
    (left, right), *levels = point.blocks
    is_target = is_moved & (jnp.arange(left.shape[1]) == rank - 1)
    left = jnp.where(is_target, (row_mask * scale)[:, None], left)
    right = jnp.where(is_target, (point.center / (scale + 1e-30))[:, None], right)
    return Point((Factors(left, right), *levels), point.center * ~is_fixed, point.parameters), rank
