"""Conversion of a SciPy matrix to tiles, on the host."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from jaxtn.linalg.devices import copy_to_devices, count_shards, is_cpu
from jaxtn.linalg.padding import MIN_PADDED_SIZE, pad_array, round_term_count, round_to_multiple, round_up
from jaxtn.linalg.segments import PADDING_INDEX, build_segment_plans
from jaxtn.linalg.tiles import MISSING, CompressedIndex, Design, Tiles

SAMPLED_TILE_ROWS = 128
"""The height of a tile that includes only the terms of its own rows."""
_ACCELERATOR_TILE_CELLS = 2**27  # Enough work to hide the cost of launching a tile's kernels.
_ROW_MULTIPLE = 32
_MIN_ENTRY_CAPACITY = 4096
_MAX_SPARSE_DENSITY = 0.1  # Above this, dense products are faster than sparse ones,
_SMALL_TABLE_CELLS = 2**19  # except on a table this small, where they take longer to compile.


def get_max_tile_rows(term_count: int) -> int:
    """Return the maximum height of a tile, which should fit in a CPU's cache, or fill an accelerator."""
    if is_cpu():
        return 512 if term_count < 2**13 else 256 if term_count < 2**15 else 64
    return max(round_to_multiple(_ACCELERATOR_TILE_CELLS / term_count, 256), 256)


def choose_tile_shape(row_count: int, max_rows: int, shard_count: int = 1) -> tuple[int, int]:
    """Return the number and height of equal tiles that cover `row_count`, with as many on each device."""
    shard_rows = max(-(-row_count // shard_count), MIN_PADDED_SIZE)
    tile_count = -(-shard_rows // max_rows)
    return tile_count * shard_count, round_to_multiple(shard_rows / tile_count, _ROW_MULTIPLE)


def build_tiles(
    counts: sparse.csr_array,
    dtype: Any,
    *,
    designs: Sequence[sparse.csr_array] = (),
    missing: sparse.csr_array | None = None,
    offsets: np.ndarray | None = None,
    mesh: Mesh | None = None,
    sample_zeros: bool = False,
    tile_rows: int | None = None,
    min_entry_capacity: int = 0,
    min_column_count: int = 0,
) -> Tiles:
    """Copy a table to the devices, in its order.

    Args:
        counts: in canonical CSR form, and zero where `missing` is true.
        dtype: the float type on the devices.
        designs: a documents x groups matrix for each level.
        missing: marks the missing cells.
        offsets: a number to add to each row's logits, in place of that of its length.
        mesh: the devices.
        sample_zeros: whether each tile includes only the terms of its own rows.
        tile_rows: if given, each device gets one tile of this height.
        min_entry_capacity: the minimum padded number of entries in a tile. Tables with the same capacity
            share a compiled program.
        min_column_count: the minimum padded number of terms in a tile, with `sample_zeros`.
    """
    term_count, shard_count = round_term_count(counts.shape[1]), count_shards(mesh)
    max_rows = SAMPLED_TILE_ROWS if sample_zeros else get_max_tile_rows(term_count)
    tile_count, height = choose_tile_shape(counts.shape[0], max_rows, shard_count)
    tile_count, height = (shard_count, tile_rows) if tile_rows else (tile_count, height)
    row_count = tile_count * height
    lengths = pad_array(counts.sum(axis=1), row_count)
    if missing is not None:
        counts = sparse.csr_array(counts + MISSING * missing.astype(counts.dtype))
    row_starts = pad_array(counts.indptr, row_count + 1, value=counts.nnz)
    spans = [slice(*row_starts[[first, first + height]]) for first in range(0, row_count, height)]
    capacity = max(*(span.stop - span.start for span in spans), min_entry_capacity, _MIN_ENTRY_CAPACITY)
    capacity = round_up(capacity, 1 if tile_rows else 4)

    tile_terms, zero_weights = None, pad_array(np.ones(counts.shape[1]), term_count)
    if sample_zeros:
        tile_terms, zero_weights = _sample_terms(counts.indices, spans, lengths, term_count, min_column_count)
    column_count = term_count if tile_terms is None else tile_terms.shape[1]
    cells = np.tile(np.arange(capacity, dtype=np.int32) + height * column_count, (tile_count, 1))
    values = np.full(cells.shape, MISSING, dtype)
    column_indices = np.arange(term_count + column_count, dtype=np.int32)
    for tile, span in enumerate(spans):
        if tile_terms is not None:
            column_indices[tile_terms[tile]] = np.arange(column_count)
        row_sizes = np.diff(row_starts[tile * height : (tile + 1) * height + 1])
        row_cells = np.repeat(np.arange(height) * column_count, row_sizes)
        cells[tile, : len(row_cells)] = row_cells + column_indices[counts.indices[span]]
        values[tile, : len(row_cells)] = counts.data[span]

    arrays: dict[str, Any] = {"cells": cells, "counts": values, "tile_terms": tile_terms}
    arrays["lengths"] = lengths.astype(dtype)
    arrays["offsets"] = None if offsets is None else pad_array(offsets, row_count).astype(dtype)
    is_sparse = capacity <= _MAX_SPARSE_DENSITY * height * term_count and cells.size < 2**31
    if is_cpu() and (is_sparse or row_count * term_count <= _SMALL_TABLE_CELLS):
        arrays["compressed_index"] = _compress(
            counts.indices, row_starts, cells.shape, term_count, shard_count
        )
    elif is_sparse and not sample_zeros:
        is_padding = cells >= height * term_count
        rows, terms = (np.where(is_padding, -1, indices) for indices in np.divmod(cells, term_count))
        arrays["row_plan"] = build_segment_plans(rows, height)
        arrays["term_plan"] = build_segment_plans(terms.reshape(shard_count, -1), term_count)
    return Tiles(
        **jax.tree.map(lambda array: copy_to_devices(array, mesh, 0), arrays),
        zero_weights=copy_to_devices(zero_weights.astype(dtype), mesh),
        levels=tuple(_build_design(design, row_count, dtype, mesh) for design in designs),
        has_missing=missing is not None,
        mesh=mesh,
    )


def stack_tiles(batch: Sequence[Tiles]) -> Tiles:
    """Stack tables on one device that have the same shape, levels, entry capacity and column count."""

    def stack_arrays(path: Any, *arrays: Any) -> jax.Array:
        if len({array.shape for array in arrays}) > 1:  # Only a segment plan's shape depends on the counts.
            plan_count = len(batch[0].cells) if path[0].name == "row_plan" else 1
            levels = [np.asarray(array).reshape(plan_count, -1, array.shape[1]) for array in arrays]
            shape = np.max([level.shape for level in levels], axis=0)
            arrays = tuple(np.vstack(list(pad_array(level, *shape, value=PADDING_INDEX))) for level in levels)
        return copy_to_devices(np.stack(arrays), None)

    has_missing = any(tiles.has_missing for tiles in batch)
    return jax.tree.map_with_path(stack_arrays, *(replace(tiles, has_missing=has_missing) for tiles in batch))


def _build_design(matrix: sparse.csr_array, row_count: int, dtype: Any, mesh: Mesh | None) -> Design:
    row_sizes, group_count = np.diff(matrix.indptr), matrix.shape[1]
    slot_count = max(row_sizes.max(initial=1), min(group_count, 1))
    is_filled = pad_array(np.arange(slot_count) < row_sizes[:, None], row_count)
    groups, values = np.zeros(is_filled.shape, np.int32), np.zeros(is_filled.shape, dtype)
    groups[is_filled], values[is_filled] = matrix.indices, matrix.data
    plan = None
    if not is_cpu():
        levels = build_segment_plans(np.where(is_filled, groups, -1).reshape(1, -1), group_count)
        plan = tuple(copy_to_devices(level, mesh) for level in levels)
    return Design(copy_to_devices(groups, mesh, 0), copy_to_devices(values, mesh, 0), plan, group_count)


def _compress(
    terms: np.ndarray, row_starts: np.ndarray, shape: tuple[int, ...], term_count: int, shard_count: int
) -> CompressedIndex:
    """Index entry arrays of this `shape`. A tile's padding counts as part of its last row."""
    tile_count, capacity = shape[0] // shard_count, shape[1]
    row_count, shards = (len(row_starts) - 1) // shard_count, []
    for first in range(0, shard_count * row_count, row_count):
        starts = (row_starts[first : first + row_count + 1] - row_starts[first]).astype(np.int32)
        tile_starts = starts[:: row_count // tile_count]
        shifts = np.arange(tile_count, dtype=np.int32) * capacity - tile_starts[:-1]
        entries = np.arange(starts[-1], dtype=np.int32) + np.repeat(shifts, np.diff(tile_starts))
        shard_terms = terms[row_starts[first] : row_starts[first + row_count]]
        by_term = sparse.csr_array((entries, shard_terms, starts), shape=(row_count, term_count)).tocsc()
        padded_starts = np.append(
            starts[:-1] + np.repeat(shifts, row_count // tile_count), np.int32(tile_count * capacity)
        )
        shards.append((padded_starts, pad_array(by_term.data, tile_count * capacity), by_term.indptr))
    return CompressedIndex(*(np.concatenate(arrays, dtype=np.int32) for arrays in zip(*shards, strict=True)))


def _sample_terms(
    terms: np.ndarray, spans: list[slice], lengths: np.ndarray, term_count: int, min_column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's terms, and for each term all the tokens over those of the tiles that include it."""
    term_lists = [np.flatnonzero(np.bincount(terms[span])).astype(np.int32) for span in spans]
    column_count = round_up(max(min_column_count, *map(len, term_lists)))
    tile_terms = np.tile(np.arange(column_count, dtype=np.int32) + term_count, (len(spans), 1))
    tile_tokens, covered_tokens = lengths.reshape(len(spans), -1).sum(axis=1), np.zeros(term_count)
    for row, term_list, token_count in zip(tile_terms, term_lists, tile_tokens, strict=True):
        row[: len(term_list)] = term_list
        covered_tokens[term_list] += token_count
    zero_weights = np.divide(
        lengths.sum(), covered_tokens, out=np.zeros(term_count), where=covered_tokens > 0
    )
    return tile_terms, zero_weights
