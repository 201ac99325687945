"""Products with a matrix that is zero outside a table's stored entries.

This is the only arithmetic that differs by platform. A sparse table uses the compressed-row kernel on a CPU
and segment plans on an accelerator; a dense one is multiplied tile by tile. `values` has a number for each
entry of each tile, which must be zero for padding.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.sparse import BCSR
from jaxtyping import Array, Float

from jaxtn.linalg.devices import map_shards, serialize_vmap
from jaxtn.linalg.segments import multiply_segments, sum_segments
from jaxtn.linalg.tiles import Tile, Tiles


def multiply_sparse(
    tiles: Tiles, values: Float[Array, " entries"], right: Float[Array, "terms width"]
) -> Float[Array, "docs width"]:
    """Return the matrix times `right`."""

    def multiply_tiles() -> Array:
        def multiply_tile(tile: Tile, values: Array, right: Array) -> Any:
            return tile.multiply_entries(values, right), ()

        return tiles.scan_tiles(multiply_tile, values, (tiles.cast_operand(right),))[0]

    def multiply_shard(sharded: Any, right: Array) -> Any:
        cells, tile_terms, index, values = sharded
        columns = jax.lax.rem(cells, jnp.int32(tiles.column_count))
        if tile_terms is not None:
            columns = jnp.minimum(jnp.take_along_axis(tile_terms, columns, 1, mode="clip"), len(right) - 1)
        return _multiply_compressed(values, columns.ravel(), index.row_starts, right), ()

    if tiles.compressed_index is None:
        return multiply_tiles()
    sharded = tiles.cells, tiles.tile_terms, tiles.compressed_index, values
    return jax.lax.platform_dependent(
        cpu=lambda: map_shards(multiply_shard, tiles.mesh, sharded, right)[0], default=multiply_tiles
    )


def multiply_sparse_transposed(
    tiles: Tiles, values: Float[Array, " entries"], left: Float[Array, "docs width"]
) -> Float[Array, "terms width"]:
    """Return the matrix's transpose times `left`."""

    def multiply_tiles() -> Array:
        def multiply_tile(tile: Tile, rows: Any) -> Any:
            values, left = rows
            return (), (tile.multiply(tiles.transpose_operand(left), tile.scatter_entries(values)),)

        return tiles.scan_tiles(multiply_tile, (values, left), total_widths=(left.shape[1],))[1][0]

    def multiply_shard(sharded: Any, _: Any) -> Any:
        cells, index, plan, values, left = sharded
        height = len(left) // len(cells)
        rows = jnp.minimum(jax.lax.div(cells, jnp.int32(tiles.column_count)), height - 1)
        rows = jnp.ravel(rows + height * jax.lax.broadcasted_iota(jnp.int32, cells.shape, 0))
        if plan is not None:
            return (), multiply_segments(plan, values, rows, tiles.cast_operand(left))
        values, rows = (
            array.at[index.entries_by_term].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for array in (values, rows)
        )
        return (), _multiply_compressed(values, rows, index.term_starts, left)

    def multiply_shards() -> Array:
        sharded = tiles.cells, tiles.compressed_index, tiles.term_plan, values, left
        return map_shards(multiply_shard, tiles.mesh, sharded, ())[1]

    if tiles.compressed_index is not None:
        return jax.lax.platform_dependent(cpu=multiply_shards, default=multiply_tiles)
    return multiply_tiles() if tiles.term_plan is None else multiply_shards()


def sum_by_term(tiles: Tiles, values: Float[Array, "entries width"]) -> Float[Array, "terms width"]:
    """Return the column sums of the matrix, for each column of `values`."""
    if tiles.term_plan is not None:
        return map_shards(
            lambda shard, _: ((), sum_segments(*shard)), tiles.mesh, (tiles.term_plan, values), ()
        )[1]

    def sum_tile(tile: Tile, values: Array) -> Any:
        return (), (jnp.stack([tile.sum_entries(column, axis=1) for column in values.T]),)

    return tiles.scan_tiles(sum_tile, values, total_widths=(values.shape[1],))[1][0]


def _multiply_compressed(values: Array, indices: Array, starts: Array, dense: Array) -> Array:
    def multiply_unbatched(values: Array, indices: Array, starts: Array, dense: Array) -> Array:
        return BCSR((values, indices, starts), shape=(len(starts) - 1, len(dense))) @ dense

    # JAX uses the kernel only for an unbatched product.
    return serialize_vmap(multiply_unbatched)(values.astype(dense.dtype), indices, starts, dense)
