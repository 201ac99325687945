"""Sums of many logistic curves at many points, without evaluating each curve at each point."""

import math
from collections.abc import Callable

import numpy as np

from jaxtn.katz.arrays import Array, get_namespace

_STENCIL = np.arange(-2, 4)  # Each point is interpolated from the three nodes on either side of it.
_GRID_SPACING = 0.1  # The distance between nodes in NumPy, which sets the accuracy.
_JAX_NODE_COUNT = 128  # The size of the grid in JAX, where shapes are fixed.
_BATCH_SIZE = 32  # The nodes per call in NumPy, which bounds the memory.


def map_interpolated(function: Callable[[Array], Array], points: Array) -> Array:
    """Evaluate `function` at a vector of points, by interpolating on a grid if that takes fewer evaluations.

    `function` maps a vector to an array with one row per entry, and its derivatives grow no faster than those
    of exp(x). The relative error is then about 1e-8; in JAX, while the points span a range of at most 12.
    """
    if get_namespace(points) is not np:
        is_small = len(points) <= _JAX_NODE_COUNT
        return function(points) if is_small else _interpolate_lagrange(function, points, _JAX_NODE_COUNT)

    def map_batches(nodes: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(function, np.array_split(nodes, len(nodes) // _BATCH_SIZE + 1))))

    distinct, inverse = np.unique(points, return_inverse=True)
    node_count = math.ceil(np.ptp(distinct) / _GRID_SPACING) + len(_STENCIL) if distinct.size else 0
    if len(distinct) <= 2 * node_count:
        return map_batches(distinct)[inverse]
    return _interpolate_lagrange(map_batches, distinct, node_count)[inverse]


def _interpolate_lagrange(function: Callable[[Array], Array], points: Array, node_count: int) -> Array:
    """Apply Lagrange's formula on a uniform grid that covers `points`."""
    xp, low = get_namespace(points), points.min()
    spacing = xp.maximum((points.max() - low) / (node_count - len(_STENCIL)), _GRID_SPACING / 2)
    values = function(low + spacing * (xp.arange(node_count) + _STENCIL[0]))
    position = (points - low) / spacing
    floor = xp.floor(position)
    total = 0
    for index, node in enumerate(_STENCIL.tolist()):
        others = np.delete(_STENCIL, index).tolist()
        weight = math.prod((position - floor - other) / (node - other) for other in others)
        total = total + weight * values[floor.astype(int) + index].T
    return xp.transpose(total)
