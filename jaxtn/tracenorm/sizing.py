"""The width of the factors, and whether a fit fits in memory. Only shapes decide, never elapsed time."""

import math
from collections.abc import Sequence

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import count_shards, is_cpu
from jaxtn.linalg.memory import get_available_device_bytes, get_available_host_bytes
from jaxtn.linalg.padding import round_to_multiple
from jaxtn.linalg.tiles import Tiles
from jaxtn.linalg.tiling import SAMPLED_TILE_ROWS
from jaxtn.penalties import LogDet, Penalty
from jaxtn.tracenorm.solver.phases import MIN_OVERSAMPLING

MAX_UNCAPPED_CELLS = 64_000_000
"""Above this many cells, `max_rank="auto"` limits the rank."""
AUXILIARY_FIT_MAX_CELLS = 8_000_000
"""The same for a fit that is only a step towards another result, and so not worth certifying."""
_CHEAP_RANK = 128  # Up to this rank, the factors are always as wide as the rank can be.
_MIN_SAMPLED_CELLS, _MIN_SAMPLED_ROWS = 150_000_000, 4000  # Of a table whose zeros are sampled.
_FACTOR_COPIES = 13  # In the state and in a step's temporaries.
_TABLE_COPIES = 3  # In the certificate; levels need one more.
_HOST_FACTOR_COPIES = 5  # On the host, while it balances and reorders the final factors.
_WIDTH_MARGIN = 1.1  # The factors are this much wider than the estimated rank.
_CLEAR_SHORTFALL = 1.5  # An early estimate of the rank counts only if it is this many times the width.
_MIN_NARROWING_FRACTION = 0.3  # Of the width, to repay restarting L-BFGS.
_MIN_NARROWING_WORK = 1e10  # Cells x columns that narrowing must save in each pass, to repay compiling.


def choose_max_rank(
    shape: tuple[int, int], nnz: int, max_uncapped_cells: int = MAX_UNCAPPED_CELLS
) -> int | None:
    """Return the limit of `max_rank="auto"`, which is None up to `max_uncapped_cells`.

    The limit decreases with `row_count * term_count`, and is lower for very sparse counts, which gain little
    from a higher rank.
    """
    cell_count = shape[0] * shape[1]
    if cell_count <= max_uncapped_cells or min(shape) <= _CHEAP_RANK:
        return None
    by_cost, by_sparsity = 400 * (56e6 / cell_count) ** 0.38, min(0.5 * nnz**0.5, 20 * nnz / shape[0])
    return max(50, 10 * round(min(by_cost, max(by_sparsity, 100)) / 10))


def should_sample_zeros(shape: tuple[int, int], nnz: int, max_rank: int | None) -> bool:
    """Return whether a table is so large and sparse that a rank-limited fit should sample its zeros.

    An accelerator never does: its exact pass is faster than one over many small tiles.
    """
    row_count, term_count = shape
    is_sparse = (
        SAMPLED_TILE_ROWS * nnz / row_count <= 1.5 * term_count
    )  # A tile then has under half the terms.
    is_large = row_count * term_count >= _MIN_SAMPLED_CELLS and row_count >= _MIN_SAMPLED_ROWS
    return max_rank is not None and is_large and is_sparse and is_cpu()


def get_full_ranks(tiles: Tiles) -> list[int]:
    """Return an upper bound on the rank of each block."""
    row_counts = tiles.shape[0], *(design.group_count for design in tiles.levels)
    return [min(row_count, tiles.shape[1]) for row_count in row_counts]


def choose_widths(tiles: Tiles, ranks: Sequence[float], max_rank: int | None) -> tuple[int, ...]:
    """Return a width for each block that exceeds its rank, from a short list so that programs are reused."""
    widths = []
    for rank, full_rank in zip(ranks, get_full_ranks(tiles), strict=True):
        max_width = round_to_multiple(min(max_rank or full_rank, full_rank) + MIN_OVERSAMPLING, 8)
        width = max(round_to_multiple(min(rank, max_width) + 16, 32), 64)
        widths.append(max_width if max_width <= max(_CHEAP_RANK + 8, 1.15 * width) else width)
    return tuple(widths)


def adapt_widths(
    tiles: Tiles,
    widths: tuple[int, ...],
    estimated_ranks: Sequence[int],
    max_rank: int | None,
    is_rank_limited: bool,
) -> tuple[int, ...]:
    """Return the widths with which to continue, given a threshold's estimates of the ranks."""
    fitting = choose_widths(tiles, [_WIDTH_MARGIN * rank for rank in estimated_ranks], max_rank)
    if is_rank_limited or any(
        rank > _CLEAR_SHORTFALL * width for rank, width in zip(estimated_ranks, widths, strict=True)
    ):
        return tuple(map(max, widths, fitting, strict=True))
    narrower = tuple(map(min, widths, fitting, strict=True))
    saved = sum(widths) - sum(narrower)
    is_worthwhile = (
        saved >= _MIN_NARROWING_FRACTION * sum(widths)
        and saved * math.prod(tiles.shape) >= _MIN_NARROWING_WORK
    )
    return narrower if is_worthwhile else widths


def has_certificate(tiles: Tiles, likelihood: Likelihood, penalty: Penalty) -> bool:
    """Return whether the problem is convex, and its passes are exact."""
    return likelihood.has_certificate and not (tiles.samples_zeros or isinstance(penalty, LogDet))


def _estimate_certificate_bytes(tiles: Tiles) -> int:
    table_size = (_TABLE_COPIES + bool(tiles.levels)) * math.prod(tiles.shape) // count_shards(tiles.mesh)
    return (table_size + 3 * min(tiles.shape) ** 2) * tiles.dtype.itemsize


def can_certify(tiles: Tiles, batch_size: int) -> bool:
    """Return whether the certificate, which stores the dense table, fits in memory."""
    return batch_size * _estimate_certificate_bytes(tiles) <= get_available_device_bytes(tiles.mesh)


def check_memory(tiles: Tiles, widths: Sequence[int], certify: bool) -> int:
    """Return the maximum batch size that fits in memory. Raise `MemoryError` if a single fit does not."""
    (row_count, term_count), width, item_size = tiles.shape, sum(widths), tiles.dtype.itemsize
    tile_size = (
        row_count
        // len(tiles.cells)
        * (term_count if tiles.tile_terms is None else tiles.tile_terms.shape[1])
    )
    factor_size = (row_count // count_shards(tiles.mesh) + term_count) * width
    factor_bytes = (_FACTOR_COPIES * factor_size + 4 * tile_size + 20 * width**2) * item_size
    device_bytes = factor_bytes + certify * _estimate_certificate_bytes(tiles)
    available_bytes = get_available_device_bytes(tiles.mesh)
    host_bytes = _HOST_FACTOR_COPIES * (row_count + term_count) * width * item_size
    for location, needed, scalable, available in (
        ("on each device", device_bytes, factor_bytes, available_bytes),
        ("on the host", host_bytes, host_bytes, get_available_host_bytes(tiles.mesh)),
    ):
        if needed > available:
            rank = min(int(widths[0] * 0.9 * available / scalable) - 8, widths[0])
            hint = f"set max_rank (--max-rank) to {rank} or less" if rank > 0 else "use fewer documents"
            raise MemoryError(
                f"this fit needs about {needed / 2**30:.2f} GiB {location} at rank {widths[0]}, and "
                f"{available / 2**30:.2f} GiB is available: {hint}, keep fewer terms, or use more devices"
            )
    return max(1, available_bytes * 3 // 4 // device_bytes)
