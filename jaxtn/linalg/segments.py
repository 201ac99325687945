"""Sparse products for an accelerator, as trees of gathers and sums.

A scatter-add with repeated indices is slow on a GPU, and its order is not deterministic. So each segment (a
row or a column of the sparse matrix) is cut into chunks of equal size. XLA compiles the gather and the sum
over a chunk to one kernel with no temporary, and two more such levels sum each segment's chunks.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

SegmentPlan = tuple[Int[Array, "chunks chunk_size"], ...]
"""For each level, the indices of the previous level's items (at first, the entries) that each chunk sums."""

PADDING_INDEX = 2**31 - 1
_CHUNK_SIZES = 4, 32  # The range of the first level's chunk size, which follows the mean segment's size.
_MIN_FAN_IN = 4  # Of the other two levels.


def build_segment_plans(segment_indices: Int[np.ndarray, "plans entries"], segment_count: int) -> Any:
    """Return a plan for each row of entries' segments, concatenated. A negative segment marks padding."""
    entry_count = segment_indices.shape[1]
    sizes = [np.bincount(indices[indices >= 0], minlength=segment_count) for indices in segment_indices]
    chunk_size = int(np.clip(_round_to_power_of_two(entry_count / segment_count / 2), *_CHUNK_SIZES))
    fan_in = max(_round_to_power_of_two(math.sqrt(np.max(sizes) / chunk_size)), _MIN_FAN_IN)
    # The heights are upper bounds that depend only on shapes, so that similar tables share a program.
    first_height = entry_count // chunk_size + segment_count
    shapes = (
        (first_height, chunk_size),
        (first_height // fan_in + segment_count, fan_in),
        (segment_count, fan_in),
    )
    levels = [np.full((len(sizes), height * size), PADDING_INDEX, np.int32) for height, size in shapes]
    for plan, (indices, item_counts) in enumerate(zip(segment_indices, sizes, strict=True)):
        narrow_indices = indices.astype(np.min_scalar_type(-segment_count - 1))  # For NumPy's radix sort.
        items = np.argsort(narrow_indices, kind="stable")[entry_count - item_counts.sum() :]
        for level, (_, size) in zip(levels, shapes, strict=True):
            chunk_counts = np.maximum(-(-item_counts // size), level is levels[-1])
            padding = chunk_counts * size - item_counts
            level[plan, np.arange(len(items)) + np.repeat(np.cumsum(padding) - padding, item_counts)] = items
            items, item_counts = np.arange(chunk_counts.sum()), chunk_counts
    return tuple(level.reshape(-1, size) for level, (_, size) in zip(levels, shapes, strict=True))


def _round_to_power_of_two(value: float) -> int:
    return 2 ** math.ceil(math.log2(max(value, 1)))


def sum_segments(plan: SegmentPlan, values: Float[Array, "entries ..."]) -> Float[Array, "segments ..."]:
    """Sum the entries' values by segment."""
    for indices in plan:
        values = _gather_or_zero(values, indices).sum(axis=1)
    return values


def multiply_segments(
    plan: SegmentPlan,
    values: Float[Array, " entries"],
    indices: Int[Array, " entries"],
    dense: Float[Array, "rows width"],
) -> Float[Array, "segments width"]:
    """Sum `values[e] * dense[indices[e]]` over each segment's entries e, in the dtype of `values`."""
    rows = dense.at[_gather_or_zero(indices, plan[0])].get(mode="clip", wrap_negative_indices=False)
    products = _gather_or_zero(values, plan[0])[..., None] * rows.astype(values.dtype)
    return sum_segments(plan[1:], jnp.sum(products, axis=1))


def _gather_or_zero(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)
