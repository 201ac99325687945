"""The objective on factors X = U W', and its gradient, in one pass over the tiles.

The penalty is lam (|A U|^2 + |B W|^2) / 2, whose minimum over the factorizations of X is the trace norm;
log-det applies its logarithm to each column's share of that sum. In each block only the first `rank` columns
are active. The others are oversampling columns: they are excluded from the logits, but the pass multiplies
them by the loss's gradient too.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtn.likelihoods.base import Likelihood, TileInputs, TileLoss
from jaxtn.linalg.products import multiply_sparse_transposed, sum_by_term
from jaxtn.linalg.spectral import dot, dot_rows, norm, replace_zeros, sum_weighted_rows
from jaxtn.linalg.tiles import Tile, Tiles, gather_groups, sum_by_group
from jaxtn.tracenorm.problem import Factors, Point, Problem

Masks = tuple[Array, ...]
"""For each block, 1 in its active columns and 0 in its oversampling columns."""


class TileColumns(NamedTuple):
    """A tile's part of the variables by term, in the order in which `scan_with_terms` passes them."""

    center: Array
    parameters: Array
    right: Array
    right_transposed: Array


def get_active_masks(point: Point, ranks: tuple[Array, ...]) -> Masks:
    pairs = zip(point.blocks, ranks, strict=True)
    return tuple((jnp.arange(f.left.shape[1]) < rank).astype(f.left.dtype) for f, rank in pairs)


def apply_masks(point: Point, masks: Masks) -> Point:
    """Set the oversampling columns to zero."""
    pairs = zip(point.blocks, masks, strict=True)
    return point._replace(blocks=tuple(Factors(f.left * mask, f.right * mask) for f, mask in pairs))


def concatenate_blocks(tiles: Tiles, blocks: tuple[Factors, ...]) -> Factors:
    """Return factors, by document and by term, of the sum of all the blocks."""
    left = [
        gather_groups(design, factors.left) for design, factors in zip(tiles.designs, blocks, strict=True)
    ]
    return Factors(jnp.concatenate(left, axis=1), jnp.concatenate([f.right for f in blocks], axis=1))


def split_by_block(array: Array, point: Point) -> list[Array]:
    """Split the columns of concatenated factors into those of each block."""
    return jnp.split(array, np.cumsum([f.left.shape[1] for f in point.blocks])[:-1], axis=1)


def scan_with_terms(
    tiles: Tiles, function: Any, by_row: Any, by_term: tuple[Array, ...], total_widths: tuple[int, ...] = ()
) -> Any:
    """Scan `function(tile, rows, TileColumns)`. `by_term` has the center, parameters and right factors."""
    center, parameters, right = by_term
    return tiles.scan_tiles(
        lambda tile, rows, *columns: function(tile, rows, TileColumns(*columns)),
        by_row,
        by_term=(center, parameters, tiles.cast_operand(right)),
        transposed=(right,),
        total_widths=total_widths,
    )


def compute_tile_loss(
    tile: Tile, likelihood: Likelihood, left: Array, offsets: Array, columns: TileColumns
) -> TileLoss:
    """Return the loss of a tile whose rows have the factors `left`."""
    logits = tile.multiply(left, columns.right_transposed) + columns.center
    if not likelihood.is_normalized:
        logits += offsets[:, None]
    if tile.row_plan is None:
        entry_logits = tile.gather_entries(logits)
    else:  # Reading them from `logits` would force XLA to write the whole block to memory.
        shifts = tile.broadcast_to_entries(offsets, 0) + tile.broadcast_to_entries(columns.center, 1)
        entry_logits = tile.sample_product(left, columns.right) + shifts
    return likelihood.evaluate_tile(tile, TileInputs(logits, entry_logits, columns.parameters, columns.right))


def evaluate_loss(tiles: Tiles, problem: Problem, point: Point, masks: Masks) -> tuple[Array, Point]:
    """Return each document's weighted loss, and the loss's gradient, in 6 x cells x width operations."""
    left, right = concatenate_blocks(tiles, point.blocks)
    likelihood, mask = problem.likelihood, jnp.concatenate(masks)
    width, parameter_count = len(mask), likelihood.n_parameters

    def append_ones(left: Array) -> Array:  # The product with a column of ones is the center's gradient.
        return jnp.pad(left, [(0, 0), (0, 1)], constant_values=1)

    def evaluate_tile(tile: Tile, rows: Any, columns: TileColumns) -> Any:
        left, offsets, weights = rows
        loss = compute_tile_loss(tile, likelihood, left * mask, offsets, columns)
        slopes, scales = (
            loss.slopes._replace(dense=tiles.cast_operand(loss.slopes.dense)),
            weights * loss.scales,
        )
        totals = [tile.multiply(tiles.transpose_operand(append_ones(left) * scales[:, None]), slopes.dense)]
        for dense, _ in loss.parameter_slopes:
            totals.append((0 * columns.center if dense is None else sum_weighted_rows(weights, dense))[None])
        corrections = [tile.broadcast_to_entries(weights, 0) * entry for _, entry in loss.parameter_slopes]
        entry_slopes = None
        if slopes.corrections is not None:
            entry_slopes = slopes.corrections * tile.broadcast_to_entries(scales, 0)
        left_gradient = slopes.multiply(columns.right) * scales[:, None]
        return (weights * loss.losses, left_gradient, entry_slopes, corrections), tuple(totals)

    center = point.center - (jnp.max(jax.lax.stop_gradient(point.center)) if likelihood.is_normalized else 0)
    (losses, by_row, entry_slopes, corrections), (by_term, *by_parameter) = scan_with_terms(
        replace(tiles, zero_weights=tiles.zero_weights * problem.term_mask),
        evaluate_tile,
        by_row=(left, problem.offsets, problem.row_weights),
        by_term=(center, point.parameters, right),
        total_widths=(width + 1, *[1] * parameter_count),
    )
    if entry_slopes is not None:
        by_term += multiply_sparse_transposed(tiles, entry_slopes, append_ones(left))
    parameters = point.parameters
    if parameter_count:
        parameters = jnp.hstack(by_parameter) + sum_by_term(tiles, jnp.stack(corrections, axis=1))
    sides = tiles.designs, split_by_block(by_row, point), split_by_block(by_term[:, :width], point)
    blocks = (Factors(sum_by_group(design, left), right) for design, left, right in zip(*sides, strict=True))
    return losses, Point(tuple(blocks), by_term[:, width], parameters)


def compute_penalty_terms(problem: Problem, point: Point, masks: Masks) -> Array:
    """Return the penalty as one term for each row of the factors, so that differences stay accurate."""
    terms = [problem.compute_term_penalty(point)[None]]
    for block, factors, mask in zip(problem.blocks, point.blocks, masks, strict=True):
        if not problem.is_convex:
            terms.append(
                block.lam * block.transform_values(problem.compute_column_values(block, factors) * mask)
            )
            continue
        for weights, side in zip((block.weights, problem.term_weights), factors, strict=True):
            terms.append(block.lam / 2 * weights[:, 0] * dot_rows(side, side * mask))
    return jnp.concatenate(terms)


def add_penalty_gradient(problem: Problem, point: Point, loss_gradient: Point, masks: Masks) -> Point:
    """Return the whole objective's gradient, given the loss's. It is zero in the oversampling columns."""
    blocks = []
    for block, factors, gradient in zip(problem.blocks, point.blocks, loss_gradient.blocks, strict=True):
        ridges = problem.compute_ridges(block, factors)
        left = gradient.left + ridges * block.weights * factors.left
        blocks.append(Factors(left, gradient.right + ridges * problem.term_weights * factors.right))
    center = loss_gradient.center + problem.mu * (point.center / replace_zeros(norm(point.center)))
    parameters = loss_gradient.parameters + problem.compute_prior_gradient(point.parameters)
    return apply_masks(Point(tuple(blocks), center, parameters), masks)


def dot_points(a: Point, b: Point) -> Array:
    """Return the inner product of two points."""
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    first, *rest = (dot(x, y) for x, y in pairs if x.size)
    return sum(rest, first)
