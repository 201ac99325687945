"""Sparse counts on the devices, as tiles: blocks of rows that a pass processes one at a time.

A matrix on a tile is a dense block, computed as if every count were zero, and a value for each stored entry.
A CPU scatters those values into the block, and multiplies once. That would cost an accelerator four times the
memory traffic, so there the entries stay separate, as a sparse correction. `TileMatrix` hides the difference.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxtn.linalg.devices import map_shards
from jaxtn.linalg.segments import SegmentPlan, multiply_segments, sum_segments
from jaxtn.linalg.spectral import HIGHEST, transpose_in_memory

MISSING = -1.0
"""The count that marks a missing cell, and a padding entry."""

_UNIQUE_INDICES: Any = {"unique_indices": True, "wrap_negative_indices": False}
_STATIC = {"static": True}


@dataclass(frozen=True)
class Tile:
    """One block of rows. A cell with no stored entry has the count zero."""

    cells: Int[Array, " entries"]  # row * column_count + column; out of range for padding.
    counts: Float[Array, " entries"]
    lengths: Float[Array, " rows"]
    zero_weights: Float[Array, " columns"]  # How many of the table's zeros a cell with no entry stands for.
    row_plan: SegmentPlan | None  # If there is one, entries are never scattered into a dense block.
    use_bfloat16: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lengths), len(self.zero_weights)

    @property
    def observed_counts(self) -> Array:
        """The entries' counts, with zero for those that are missing."""
        return jnp.maximum(self.counts, 0)

    @property
    def missing_mask(self) -> Array:
        """1 for each entry that is a missing cell, and 0 for the others and for padding."""
        return ((self.counts < 0) & (self.indices[0] < self.shape[0])).astype(self.counts.dtype)

    @property
    def indices(self) -> tuple[Array, Array]:
        """Each entry's row and column."""
        column_count = np.int32(self.shape[1])
        return jax.lax.div(self.cells, column_count), jax.lax.rem(self.cells, column_count)

    def multiply(self, a: Array, b: Array) -> Array:
        """Multiply two dense matrices at the table's precision."""
        return multiply_dense(a, b, self.use_bfloat16, self.counts.dtype)

    def gather_entries(self, dense: Array) -> Array:
        """Return the entries' cells of a dense block, and zero for padding."""
        return dense.at[self.indices].get(mode="fill", fill_value=0, **_UNIQUE_INDICES)

    def scatter_entries(self, values: Array, dense: Array | None = None) -> Array:
        """Return a dense block, zero by default, with `values` in the entries' cells."""
        dense = jnp.zeros(self.shape, values.dtype) if dense is None else dense
        return dense.at[self.indices].set(values, mode="drop", **_UNIQUE_INDICES)

    def add_to_entries(self, values: Array, dense: Array) -> Array:
        """Return a dense block with `values` added to the entries' cells."""
        return dense.at[self.indices].add(values, mode="drop", **_UNIQUE_INDICES)

    def broadcast_to_entries(self, values: Array, axis: int) -> Array:
        """Return the value of each entry's row (axis 0) or column (axis 1)."""
        return values.at[self.indices[axis]].get(mode="clip", wrap_negative_indices=False)

    def sample_product(self, left: Array, right: Array) -> Array:
        """Return the entries' cells of left @ right.T, without computing the other cells."""
        rows, columns = (
            self.broadcast_to_entries(cast_operand(factors, self.use_bfloat16), axis).astype(left.dtype)
            for axis, factors in enumerate((left, right))
        )
        return jnp.sum(rows * columns, axis=1)

    def sum_entries(self, values: Array, axis: int = 0) -> Array:
        """Sum the entries' values by row (axis 0) or by column (axis 1). Padding must have the value zero."""
        if self.row_plan is not None and axis == 0:
            return sum_segments(self.row_plan, values)

        def scatter_add(values: Array) -> Array:  # Only a CPU does this quickly and in a fixed order.
            zeros = jnp.zeros(self.shape[axis], values.dtype)
            return zeros.at[self.indices[axis]].add(values, mode="drop", wrap_negative_indices=False)

        return jax.lax.platform_dependent(
            values, cpu=scatter_add, default=lambda values: self.scatter_entries(values).sum(axis=1 - axis)
        )

    def multiply_entries(self, values: Array, right: Array) -> Array:
        """Multiply the matrix that has `values` in the entries' cells, and zero elsewhere, by `right`."""
        if self.row_plan is None:
            return self.multiply(self.scatter_entries(values), right)
        operand = cast_operand(right, self.use_bfloat16)
        return multiply_segments(self.row_plan, values, self.indices[1], operand)

    def compute_corrections(self, values: Array, zero_values: Array) -> Array:
        """Return what turns each entry's cell from the weighted value of a zero count into `values`."""
        corrections = values - zero_values * self.broadcast_to_entries(self.zero_weights, 1)
        return jnp.where(self.indices[0] < self.shape[0], corrections, 0)

    def build_matrix(self, dense: Array, values: Array, zero_values: Array) -> TileMatrix:
        """Return `dense` times the zeros' weights, with `values` in the entries' cells.

        `zero_values` are the entries' cells of `dense`, computed without reading it.
        """
        dense *= self.zero_weights
        if self.row_plan is None:
            return TileMatrix(self, self.scatter_entries(values, dense), None)
        return TileMatrix(self, dense, self.compute_corrections(values, zero_values))


class TileMatrix(NamedTuple):
    """A matrix of a tile's shape: `dense`, plus `corrections` in the entries' cells."""

    tile: Tile
    dense: Float[Array, "rows columns"]
    corrections: Float[Array, " entries"] | None

    def add_to_entries(self, values: Array) -> TileMatrix:
        """Return the matrix with `values` added to the entries' cells."""
        if self.corrections is not None:
            return self._replace(corrections=self.corrections + values)
        return self._replace(dense=self.tile.add_to_entries(values, self.dense))

    def sum_rows(self, right: Array | None = None) -> Array:
        """Return the row sums. Given the `right` of a later `multiply`, an accelerator shares its product."""
        if self.corrections is None:
            return self.dense.sum(axis=1)
        dense_sums = self.dense.sum(axis=1) if right is None else self._multiply_with_ones(right)[:, -1]
        return dense_sums + self.tile.sum_entries(self.corrections)

    def multiply(self, right: Array) -> Array:
        """Return the matrix times `right`."""
        if self.corrections is None:
            return self.tile.multiply(self.dense, right)
        dense_product = self._multiply_with_ones(right)[:, : right.shape[1]]
        return dense_product + self.tile.multiply_entries(self.corrections, right)

    def _multiply_with_ones(self, right: Array) -> Array:
        ones_count = 8 - right.shape[1] % 8  # Tensor cores need a width that is a multiple of 8.
        return self.tile.multiply(self.dense, jnp.pad(right, [(0, 0), (0, ones_count)], constant_values=1))


def cast_operand(array: Array, use_bfloat16: bool) -> Array:
    """Convert an array to the dtype in which `multiply_dense` reads it."""
    return array.astype(jnp.bfloat16) if use_bfloat16 else array


def multiply_dense(a: Array, b: Array, use_bfloat16: bool, dtype: Any) -> Array:
    """Multiply two matrices. The products accumulate in `dtype`, whatever that of the operands."""
    if not use_bfloat16:
        return jnp.matmul(a, b, precision=HIGHEST, preferred_element_type=dtype)
    product = jnp.matmul(cast_operand(a, True), cast_operand(b, True), preferred_element_type=dtype)
    # XLA cannot run a bfloat16 product on a CPU once it has folded a later transposition into it.
    return jax.lax.platform_dependent(product, cpu=jax.lax.optimization_barrier, default=lambda array: array)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """A sparse documents x groups matrix, which has `values` in the columns `groups` of each row."""

    groups: Int[Array, "docs slots"]
    values: Float[Array, "docs slots"]
    group_plan: SegmentPlan | None  # On an accelerator.
    group_count: int = field(metadata=_STATIC)


def gather_groups(design: Design | None, by_group: Array) -> Array:
    """Multiply by a design matrix. None stands for the identity."""
    return by_group if design is None else (design.values[..., None] * by_group[design.groups]).sum(axis=1)


def sum_by_group(design: Design | None, by_document: Array, power: int = 1) -> Array:
    """Multiply by a transposed design matrix whose entries are raised to `power`."""
    if design is None:
        return by_document
    values = design.values**power
    if design.group_plan is not None:
        rows = jax.lax.broadcasted_iota(jnp.int32, values.shape, 0)
        return multiply_segments(design.group_plan, values.ravel(), rows.ravel(), by_document)
    zeros = jnp.zeros((design.group_count, by_document.shape[1]), by_document.dtype)
    return zeros.at[design.groups].add(values[..., None] * by_document[:, None])


class CompressedIndex(NamedTuple):
    """Each device's entries as compressed rows and columns, for the CPU's sparse kernel."""

    row_starts: Int[Any, " docs_and_ends"]
    entries_by_term: Int[Any, " entries"]
    term_starts: Int[Any, " terms_and_ends"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiles:
    """A documents x terms table, padded to `shape`. The tiles are sharded across the devices of `mesh`.

    With sampled zeros, a tile's columns are only the `tile_terms` that occur in its rows. Each zero that it
    includes stands for those that other tiles skip, so the cost of a pass follows the tokens.
    """

    cells: Int[Array, "tiles entries"]
    counts: Float[Array, "tiles entries"]
    lengths: Float[Array, " docs"]
    zero_weights: Float[Array, " terms"]
    tile_terms: Int[Array, "tiles columns"] | None = None
    levels: tuple[Design, ...] = ()
    offsets: Float[Array, " docs"] | None = None  # The user's, in place of those of the rows' lengths.
    compressed_index: CompressedIndex | None = None  # For a sparse table on a CPU.
    row_plan: SegmentPlan | None = None  # For a sparse table on an accelerator: that of each tile,
    term_plan: SegmentPlan | None = None  # and that of each device.
    has_missing: bool = field(default=False, metadata=_STATIC)
    use_bfloat16: bool = field(default=False, metadata=_STATIC)  # For the operands of products.
    mesh: Mesh | None = field(default=None, metadata=_STATIC)

    @property
    def shape(self) -> tuple[int, int]:
        return self.lengths.shape[-1], self.zero_weights.shape[-1]

    @property
    def column_count(self) -> int:
        """The number of columns of each tile."""
        return self.shape[1] if self.tile_terms is None else self.tile_terms.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.counts.dtype

    @property
    def designs(self) -> tuple[Design | None, ...]:
        """The design of each penalized matrix: the documents' own, then each level's."""
        return (None, *self.levels)

    @property
    def samples_zeros(self) -> bool:
        return self.tile_terms is not None

    @property
    def has_sparse_products(self) -> bool:
        """Whether the cost of a product with the entries follows their number, not that of the cells."""
        return self.compressed_index is not None or self.row_plan is not None

    def cast_operand(self, array: Array) -> Array:
        """Convert an array to the dtype in which `multiply` reads it."""
        return cast_operand(array, self.use_bfloat16)

    def multiply(self, a: Array, b: Array) -> Array:
        """Multiply two dense matrices at the table's precision."""
        return multiply_dense(a, b, self.use_bfloat16, self.dtype)

    def transpose_operand(self, array: Array) -> Array:
        """Cast an array as an operand, and transpose it in memory."""
        return transpose_in_memory(self.cast_operand(array))

    def scan_tiles(
        self,
        tile_function: Callable[..., tuple[Any, tuple[Array, ...]]],
        by_row: Any = (),
        by_term: tuple[Array, ...] = (),
        transposed: tuple[Array, ...] = (),
        total_widths: tuple[int, ...] = (),
    ) -> tuple[Any, tuple[Array, ...]]:
        """Call `tile_function(tile, rows, *columns)` on each tile.

        Args:
            tile_function: returns a pytree of arrays by row or by entry, and a tuple of totals.
            by_row: a pytree of arrays by row or by entry. `rows` is the tile's part of it.
            by_term: arrays by term. `columns` starts with the tile's part of each.
            transposed: more arrays by term, which `columns` has as transposed operands.
            total_widths: each total is an array of width x columns.

        Returns:
            The arrays by row of all the tiles, and the totals summed over the tiles, as terms x width.
        """
        is_exact, term_count = not self.samples_zeros, self.shape[1]

        def process_tile(replicated: Any, totals: Any, part: Any) -> Any:
            cells, counts, terms, lengths, row_plan, rows = part
            (zero_weights, *columns), transposed = replicated
            if not is_exact:
                (zero_weights, *columns), transposed = select_terms(replicated, terms)
                transposed = map(self.transpose_operand, transposed)
            tile = Tile(cells, counts, lengths, zero_weights, row_plan, self.use_bfloat16)
            results, sums = tile_function(tile, rows, *columns, *transposed)
            pairs = zip(totals, sums, strict=True)
            if is_exact:
                return tuple(total + addend for total, addend in pairs), results
            added = (total.at[terms].add(addend.T, mode="drop", **_UNIQUE_INDICES) for total, addend in pairs)
            return tuple(added), results

        def scan_shard(sharded: Any, replicated: Any) -> Any:
            stacked, flat = sharded
            tile_count = len(stacked[0])
            flat = jax.tree.map(lambda a: a.reshape(tile_count, len(a) // tile_count, *a.shape[1:]), flat)
            shapes = ((width, term_count) if is_exact else (term_count, width) for width in total_widths)
            zeros = tuple(jnp.zeros(shape, self.dtype) for shape in shapes)
            # A reverse-mode derivative then recomputes each tile, instead of storing them all.
            body = jax.checkpoint(lambda *carry: process_tile(replicated, *carry), prevent_cse=False)
            totals, results = jax.lax.scan(body, zeros, (*stacked, *flat))
            return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), results), totals

        replicated = (self.zero_weights, *by_term), transposed
        if is_exact:
            replicated = replicated[0], tuple(map(self.transpose_operand, transposed))
        else:  # To gather from bfloat16, a CPU would convert the whole array for each tile.
            replicated = jax.tree.map(lambda array: array.astype(self.dtype), replicated)
        sharded = (self.cells, self.counts, self.tile_terms), (self.lengths, self.row_plan, by_row)
        results, totals = map_shards(scan_shard, self.mesh, sharded, replicated)
        return results, tuple(total.T if is_exact else total for total in totals)

    def to_dense(self) -> Float[Array, "docs terms"]:
        """Return the whole table, with `MISSING` in its missing cells."""
        return self.scan_tiles(lambda tile, _: (tile.scatter_entries(tile.counts), ()))[0]

    def restrict_terms(self, term_mask: Array) -> Tiles:
        """Return the table in which every cell is missing unless `term_mask` is 1 for its term."""

        def mask_entries(tile: Tile, _: Any, term_mask: Array) -> Any:
            counts = jnp.where(tile.broadcast_to_entries(term_mask, 1) > 0, tile.counts, MISSING)
            return (counts, tile.sum_entries(jnp.maximum(counts, 0))), ()

        counts, lengths = self.scan_tiles(mask_entries, by_term=(term_mask,))[0]
        zero_weights = self.zero_weights * term_mask
        return replace(
            self, counts=counts.reshape(self.counts.shape), lengths=lengths, zero_weights=zero_weights
        )


def select_terms(by_term: Any, terms: Array) -> Any:
    """Return a sampled tile's part of a pytree of arrays by term, with zeros for its padding columns."""
    return jax.tree.map(lambda array: array.at[terms].get(mode="fill", fill_value=0), by_term)


def wrap_dense_counts(counts: Float[Array, "docs terms"]) -> Tiles:
    """Return dense counts, which may be traced, as one tile with an entry for every cell."""
    counts, cells = (
        counts.astype(jnp.result_type(counts, float)),
        jnp.arange(counts.size, dtype=jnp.int32)[None],
    )
    return Tiles(cells, counts.reshape(1, -1), jnp.maximum(counts, 0).sum(axis=1), jnp.ones_like(counts[0]))
