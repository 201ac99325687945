"""Moving the dual variable near the feasible set, by clipping the singular values of its residuals at 1.

The singular vectors that need it are near the span of the factors, and of a few more columns that are found
from the residuals' Gram matrix. A later certificate reuses those.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.linalg.bounds import compute_short_gram, filter_subspace
from jaxtn.linalg.padding import round_to_multiple
from jaxtn.linalg.spectral import (
    divide_or_zero,
    dot_rows,
    eigh,
    matmul,
    orthonormalize_columns,
    sum_weighted_rows,
    transpose_in_memory,
)
from jaxtn.linalg.tiles import Tile, Tiles, gather_groups, sum_by_group
from jaxtn.tracenorm.certificate.dual import Dual, Matrix
from jaxtn.tracenorm.problem import Factors, Problem

# Each clip applies this multiple of its correction, to make up for the cells that cannot fall far enough.
_RELAXATION_FACTORS = 1.0, 1.2, 1.5
_MAX_INCREASE = 0.3  # A clip raises a cell by at most this fraction of it.
_ROW_SHRINKAGE = (
    6  # The last clip also moves each row towards its counts, by this times its correction's norm.
)
_PROXIMAL_WEIGHT, _MAX_PROXIMAL_VALUE = 0.1, 0.3  # Of X in the first clip: see `_scale_factors`.
_EXTRA_FRACTION = 0.35  # The extra columns, relative to the factors' width.
_MIN_SUBSPACE_SIZE = 480  # At a low rank, many singular values outside the factors are near 1.


def count_extra_columns(shape: tuple[int, int], width: int) -> int:
    """Return the number of extra columns; zero if clipping all the singular values costs about the same."""
    count = round_to_multiple(max(_EXTRA_FRACTION * width, _MIN_SUBSPACE_SIZE - width), 16)
    return count if 3 * (width + count) < 2 * min(shape) else 0


def get_known_basis(problem: Problem, factors: Factors) -> Array:
    """Return an orthonormal basis of the weighted factors on the table's shorter side."""
    if len(factors.left) >= len(factors.right):
        return orthonormalize_columns(factors.right * jnp.sqrt(problem.term_weights))
    return orthonormalize_columns(factors.left * jnp.sqrt(problem.blocks[0].weights))


def tighten_dual(
    dual: Dual, expected: Matrix, factors: Factors, mask: Array, extra_columns: Array, is_reused: Array
) -> tuple[Matrix, Array]:
    """Balance the margins and clip the singular values, in turn.

    Args:
        dual: the constants.
        expected: Q.
        factors: the documents' block, with its oversampling columns.
        mask: 1 in its active columns.
        extra_columns: on the table's shorter side; with none, all the singular values are computed.
        is_reused: whether they come from an earlier certificate. Otherwise they are computed first.

    Returns:
        The new Q, and the extra columns.
    """
    tiles, problem, basis = dual.tiles, dual.problem, None
    expected, (left, right) = dual.balance_margins(expected), _scale_factors(problem, factors, mask)
    if extra_columns.shape[1]:
        known = get_known_basis(problem, factors)

        def find_extra_columns(carry: Any) -> Any:
            gram = compute_short_gram(dual.compute_residuals(expected), tiles.multiply)
            return True, filter_subspace(gram, known, carry[1])

        extra_columns = jax.lax.while_loop(
            lambda carry: ~carry[0], find_extra_columns, (is_reused, extra_columns)
        )[1]
        basis = orthonormalize_columns(jnp.hstack([known, extra_columns]))

    def clip_once(index: Array, carry: tuple[Matrix, Any]) -> tuple[Matrix, Any]:
        expected, basis = carry
        excess, basis = _compute_excess(
            tiles, dual.compute_residuals(expected, (index == 0, left, right)), basis
        )
        relaxation_factor = jnp.asarray(_RELAXATION_FACTORS, tiles.dtype)[index]

        def update_tile(tile: Tile, rows: Any, term_scales: Array, *transposed: Array) -> Any:
            expected, observed, row_scales, excess_left, left = rows
            correction = tile.multiply(excess_left, transposed[0])
            correction = jax.lax.cond(
                index == 0, lambda: correction - tile.multiply(left, transposed[1]), lambda: correction
            )
            change = correction * divide_or_zero(relaxation_factor, row_scales) / term_scales
            # A change that could only add to the many cells near zero would upset the margins.
            expected += jnp.clip(change, -expected, _MAX_INCREASE * expected)
            # The remaining excess is in a few rows whose cells cannot fall. Move those to their counts.
            is_last = index == len(_RELAXATION_FACTORS) - 1
            shrinkage = jnp.minimum(
                _ROW_SHRINKAGE * is_last * jnp.sqrt(dot_rows(correction, correction)), 0.5
            )
            moved = tile.broadcast_to_entries(shrinkage, 0) * observed
            return jnp.maximum(tile.add_to_entries(moved, (1 - shrinkage[:, None]) * expected), 0), ()

        by_row = expected, dual.observed, dual.row_scales, excess.left, left
        expected = tiles.scan_tiles(update_tile, by_row, (dual.term_scales,), (excess.right, right))[0]
        for level in range(1, len(problem.blocks)):
            expected = _clip_level(dual, expected, level)
        return dual.balance_margins(expected), basis

    return jax.lax.fori_loop(0, len(_RELAXATION_FACTORS), clip_once, (expected, basis))[0], extra_columns


def _scale_factors(problem: Problem, factors: Factors, mask: Array) -> Factors:
    """Return factors of a multiple of A X B, whose large singular values are capped.

    The first clip adds this matrix to the residuals, and subtracts it afterwards, as a proximal step would.
    That also raises to 1 the residuals' singular values along X, which lose to first order if they are lower.
    """
    block, margins = problem.blocks[0], problem.margins
    left, right = (
        factors.left * mask * jnp.sqrt(block.weights),
        factors.right * mask * jnp.sqrt(problem.term_weights),
    )
    values = jnp.sqrt(jnp.sum(left**2, axis=0) * jnp.sum(right**2, axis=0))
    row_curvature = sum_weighted_rows(margins.row_curvatures, 1 / block.weights) / block.row_count
    term_curvature = (
        sum_weighted_rows(margins.term_shares, 1 / problem.term_weights) / problem.term_mask.sum()
    )
    scale = _PROXIMAL_WEIGHT * row_curvature * term_curvature / block.lam
    return Factors(left * divide_or_zero(jnp.minimum(scale * values, _MAX_PROXIMAL_VALUE), values), right)


def _compute_excess(tiles: Tiles, matrix: Array, basis: Array | None) -> tuple[Factors, Any]:
    """Return factors of the soft threshold of `matrix` at 1, and the basis after one subspace iteration."""
    matrix, is_tall = tiles.cast_operand(matrix), matrix.shape[0] >= matrix.shape[1]

    def multiply_thin(thin: Array, transpose: bool) -> Array:
        if transpose:
            return transpose_in_memory(tiles.multiply(tiles.transpose_operand(thin), matrix))
        return tiles.multiply(matrix, thin)

    if basis is None:
        squares, axes = eigh(compute_short_gram(matrix, tiles.multiply))
        short = matmul(axes * (1 - jax.lax.rsqrt(jnp.maximum(squares, 1))), axes.T)
        long = matrix if is_tall else matrix.T
    else:
        long = multiply_thin(basis, transpose=not is_tall)
        images = multiply_thin(long, transpose=is_tall)
        squares, axes = eigh(matmul(transpose_in_memory(basis), images))
        squares, images = jnp.maximum(squares, 1), matmul(images, axes)
        short = matmul(images * ((1 - jax.lax.rsqrt(squares)) / squares), transpose_in_memory(axes))
        basis = orthonormalize_columns(images[:, ::-1])
    return Factors(long, short) if is_tall else Factors(short, long), basis


def _clip_level(dual: Dual, expected: Matrix, index: int) -> Matrix:
    """Clip a level's singular values, by scaling each group's cells."""
    problem, design, block = dual.problem, dual.tiles.designs[index], dual.problem.blocks[index]
    left, right = _compute_excess(dual.tiles, dual.compute_level_residuals(expected, index), None)[0]
    excess = dual.tiles.multiply(left, right.T) * jnp.sqrt(block.weights) * block.lam / dual.term_scales
    fractions = divide_or_zero(excess, sum_by_group(design, problem.row_weights[:, None] * expected, power=2))
    return expected * (1 + jnp.clip(gather_groups(design, fractions), -1, 1))
