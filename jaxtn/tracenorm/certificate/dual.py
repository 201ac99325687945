"""Operations on the dual variable Q, a dense table of expected counts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtn.linalg.spectral import divide_or_zero, matmul, shrink_values, sum_weighted_rows
from jaxtn.linalg.tiles import Tile, Tiles, sum_by_group
from jaxtn.tracenorm.problem import Problem

Matrix = Float[Array, "docs terms"]
_SINKHORN_ITERATIONS = 6
_RELAXATION_FACTOR = 1.4  # Overshooting each of Sinkhorn's corrections, but the last, converges faster.


class Dual(NamedTuple):
    """The constants of the dual problem."""

    tiles: Tiles
    problem: Problem
    observed: Float[Array, " entries"]  # Y, at the stored entries.
    term_totals: Float[Array, " terms"]  # The weighted column sums that Q must have.

    @property
    def row_scales(self) -> Array:
        """A column of the factors that, with `term_scales`, turn G into A^-1 G B^-1 / lam."""
        block = self.problem.blocks[0]
        return self.problem.row_weights[:, None] * jax.lax.rsqrt(block.weights) / block.lam

    @property
    def term_scales(self) -> Array:
        return jax.lax.rsqrt(self.problem.term_weights[:, 0])

    def sum_columns(self, matrix: Matrix) -> Array:
        return matmul(self.problem.row_weights, matrix)

    def compute_residuals(self, expected: Matrix, low_rank: Any = None) -> Matrix:
        """Return A^-1 (Y - Q) B^-1 / lam, which is feasible when its operator norm is at most 1.

        `low_rank` is a flag, and the left and right factors of a matrix to add if the flag is true.
        """
        is_added, left, right = low_rank or (False, None, None)

        def compute_tile(tile: Tile, rows: Any, term_scales: Array, *right_transposed: Array) -> Any:
            expected, observed, row_scales, left = rows
            residuals = tile.add_to_entries(observed, -expected) * row_scales * term_scales
            if left is not None:
                residuals = jax.lax.cond(
                    is_added, lambda r: r + tile.multiply(left, *right_transposed), lambda r: r, residuals
                )
            return self.tiles.cast_operand(residuals), ()  # A later cast would store the table once more.

        by_row = expected, self.observed, self.row_scales, left
        return self.tiles.scan_tiles(
            compute_tile, by_row, (self.term_scales,), () if right is None else (right,)
        )[0]

    def compute_level_residuals(self, expected: Matrix, index: int) -> Array:
        """Return `compute_residuals` for the block of a level, which has a row for each group."""
        block, inverse_scales = (
            self.problem.blocks[index],
            jnp.sqrt(self.problem.blocks[0].weights) * self.problem.blocks[0].lam,
        )
        by_group = sum_by_group(self.tiles.designs[index], self.compute_residuals(expected) * inverse_scales)
        return by_group * jax.lax.rsqrt(block.weights) / block.lam

    def mask_unobserved(self, matrix: Matrix) -> Matrix:
        """Set to zero the cells that are missing, or whose row or column is not in the fit."""
        matrix = matrix * (self.problem.row_weights > 0)[:, None] * self.problem.term_mask

        def mask_tile(tile: Tile, matrix: Array) -> Any:
            return tile.scatter_entries(tile.gather_entries(matrix) * (tile.counts >= 0), matrix), ()

        return self.tiles.scan_tiles(mask_tile, matrix)[0] if self.tiles.has_missing else matrix

    def balance_margins(self, expected: Matrix) -> Matrix:
        """Scale Q so that its margins are nearly right."""
        if self.problem.likelihood.is_normalized:
            return self._run_sinkhorn(expected, self.tiles.lengths, self.term_totals, _RELAXATION_FACTOR)
        expected = jnp.minimum(expected, self.problem.likelihood.ceiling)
        return expected * divide_or_zero(shrink_values(self.term_totals, 0), self.sum_columns(expected))

    def repair_margins(self, expected: Matrix) -> Matrix:
        """Make the margins exact: scale down those that are too high, then add the deficits."""
        likelihood, targets = self.problem.likelihood, self.term_totals
        if not likelihood.is_normalized and likelihood.ceiling == jnp.inf:
            return self.balance_margins(expected)
        expected = jnp.clip(expected, 0, likelihood.ceiling)
        totals = self.sum_columns(expected)
        scales = jnp.clip(divide_or_zero(targets, totals), 0, 1)
        if not likelihood.is_normalized:
            headroom = self.mask_unobserved(likelihood.ceiling - expected)
            fractions = divide_or_zero(shrink_values(targets, totals), self.sum_columns(headroom))
            return expected * scales + headroom * jnp.minimum(fractions, 1)
        if self.tiles.has_missing:  # Leave every margin a deficit, so that the observed cells can fill it.
            scales *= 1 - jnp.minimum(2 * jnp.sum(abs(totals - targets)) / self.problem.token_count + 1e-6, 1)
        expected *= scales
        expected *= jnp.minimum(divide_or_zero(self.tiles.lengths, expected.sum(axis=1)), 1)[:, None]
        row_deficits = shrink_values(
            self.tiles.lengths * (self.problem.row_weights > 0), expected.sum(axis=1)
        )
        term_deficits = shrink_values(targets, sum_weighted_rows(self.problem.row_weights, expected))
        addition = row_deficits[:, None] * divide_or_zero(term_deficits, term_deficits.sum())
        if self.tiles.has_missing:
            addition = self._run_sinkhorn(self.mask_unobserved(addition), row_deficits, term_deficits, 1, 8)
        return expected + addition

    def _run_sinkhorn(
        self,
        matrix: Matrix,
        lengths: Array,
        totals: Array,
        relaxation_factor: float,
        iterations: int = _SINKHORN_ITERATIONS,
    ) -> Matrix:
        """Scale the rows towards `lengths`, and the weighted columns towards `totals`."""

        def update_scales(index: Array, scales: tuple[Array, Array]) -> tuple[Array, Array]:
            power = jnp.where((index > 0) & (index < iterations - 2), relaxation_factor, 1).astype(
                matrix.dtype
            )
            rows, columns = scales
            columns *= (
                divide_or_zero(totals, columns * matmul(self.problem.row_weights * rows, matrix)) ** power
            )
            return rows * divide_or_zero(lengths, rows * matmul(matrix, columns)) ** power, columns

        rows, columns = jax.lax.fori_loop(
            0, iterations, update_scales, (jnp.ones_like(lengths), jnp.ones_like(totals))
        )
        return matrix * rows[:, None] * columns
