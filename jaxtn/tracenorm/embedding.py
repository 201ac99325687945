"""Fold-in of any number of rows from the host: a block of rows at a time, through one compiled program."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from jaxtn.linalg.devices import (
    copy_to_devices,
    copy_to_host,
    count_shards,
    get_device,
    is_cpu,
    supports_bfloat16,
    use_dtype,
)
from jaxtn.linalg.padding import MIN_PADDED_SIZE, pad_array, round_term_count, round_to_multiple
from jaxtn.linalg.spectral import matmul
from jaxtn.linalg.threads import map_in_threads
from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.data import Table
from jaxtn.tracenorm.foldin import (
    BFLOAT16_TOLERANCE,
    MAX_STEPS,
    TOLERANCE,
    Basis,
    embed_tiles,
    evaluate_rows,
    score_rows,
)
from jaxtn.tracenorm.programs import compile_program

# Most rows finish in the first round. The others are then gathered, so that slow rows delay no finished ones.
COLD_ROUNDS = 9, 20, MAX_STEPS
WARM_ROUNDS = 6, 20, MAX_STEPS
_MAX_FLOAT64_CELLS = 2**21  # Up to this size, the final losses are computed in float64.
_MIN_BFLOAT16_FACTORS = 2**17  # The number of term factors from which a fold-in uses bfloat16.
_MIN_WIDTH = 48  # Models of a lower rank share the program of this one.


def embed_rows(
    basis: Basis,
    table: Table | sparse.csr_array,
    tol: float,
    left: np.ndarray | None = None,
    mesh: Mesh | None = None,
    rounds: tuple[int, ...] = COLD_ROUNDS,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' embedding and their losses.

    Args:
        basis: in NumPy arrays, with a row for each column of the table.
        table: the documents, or only their counts.
        tol: a row stops when its next step is this fraction of its norm.
        left: the initial embedding, which has the levels' columns too. It is overwritten.
        mesh: the devices.
        rounds: the maximum number of steps in each round.
    """
    table, dtype = table if isinstance(table, Table) else Table(table), basis.right.dtype
    left = np.zeros((table.shape[0], basis.right.shape[1]), dtype) if left is None else left
    losses, is_running = np.zeros(len(left)), np.ones(len(left), bool)
    use_bfloat16 = _should_use_bfloat16(basis, tol, mesh)
    for max_steps in rounds:
        settings = dtype.type(tol), np.int32(max_steps)
        blocks = _map_row_blocks(
            embed_tiles, basis, table, (left,), settings, np.flatnonzero(is_running), mesh, use_bfloat16
        )
        for rows, (block_left, losses[rows], is_running[rows]) in blocks:
            left[rows] = block_left[:, : left.shape[1]]
    return left, losses


def precompile_embedding(basis: Basis, table: Table, tol: float) -> None:
    """Start to compile what `embed_rows` will need for a basis of this shape, and for this table."""
    rows, settings = (
        np.arange(min(table.shape[0], MIN_PADDED_SIZE)),
        (basis.right.dtype.type(tol), np.int32(0)),
    )
    left, use_bfloat16 = np.zeros((len(rows), basis.right.shape[1])), _should_use_bfloat16(basis, tol, None)
    next(
        _map_row_blocks(embed_tiles, basis, table, (left,), settings, rows, None, use_bfloat16, execute=False)
    )


def choose_tolerance(fit_tol: float, factor_count: int, dtype: Any) -> float:
    """Return the fold-in's tolerance for this many term factors. It decreases with the fit's."""
    if fit_tol >= BFLOAT16_TOLERANCE and factor_count >= _MIN_BFLOAT16_FACTORS and dtype == np.float32:
        return BFLOAT16_TOLERANCE
    return float(np.clip(fit_tol**0.5 / 30, 300 * np.finfo(dtype).eps, TOLERANCE))


def compute_exact_losses(basis: Basis, table: Table, left: np.ndarray, mesh: Mesh | None) -> np.ndarray:
    """Return each row's loss with no products in bfloat16, and on a small table in float64."""
    if np.prod(table.shape) <= _MAX_FLOAT64_CELLS:
        basis = jax.tree.map(lambda array: np.asarray(array, np.float64), basis)
    return _concatenate_blocks(_map_row_blocks(_compute_losses, basis, table, (left,), mesh=mesh))


def compute_row_offsets(basis: Basis, table: Table) -> np.ndarray:
    """Return what each row's length, or the user's offset, adds to its logits."""
    if basis.likelihood.is_normalized:
        return np.zeros(table.shape[0])
    basis = basis._replace(right=basis.right[:, :0], free_mask=basis.free_mask[:0])
    return _concatenate_blocks(_map_row_blocks(_compute_offsets, basis, table, ()))


def score_table(basis: Basis, table: Table, left: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the log-probability of each row's cells that are not missing."""
    return _concatenate_blocks(_map_row_blocks(score_rows, basis, table, (left, offsets)))


def compute_cell_log_probabilities(
    basis: Basis, left: np.ndarray, offsets: np.ndarray, counts: sparse.csr_array
) -> np.ndarray:
    """Return the log-probability of every cell of rows that have this embedding and these offsets."""
    dtype = basis.right.dtype
    with use_dtype(dtype):
        return np.array(_evaluate_cells(basis, left, offsets.astype(dtype), counts.astype(dtype).toarray()))


@jax.jit
def _evaluate_cells(basis: Basis, left: Any, offsets: Any, counts: Any) -> Any:
    logits = matmul(left, basis.right.T) + basis.center + offsets[:, None]
    return basis.likelihood.log_probability(counts, logits, *basis.parameters.T)


def _compute_losses(tiles: Tiles, basis: Basis, left: Any) -> Any:
    return evaluate_rows(tiles, basis, left, basis.compute_offsets(tiles)[0])[0]


def _compute_offsets(tiles: Tiles, basis: Basis) -> Any:
    return basis.compute_offsets(tiles)[0]


def _should_use_bfloat16(basis: Basis, tol: float, mesh: Mesh | None) -> bool:
    is_large = basis.right.dtype == np.float32 and basis.right.size >= _MIN_BFLOAT16_FACTORS
    return is_large and tol >= BFLOAT16_TOLERANCE and supports_bfloat16(mesh)


def _concatenate_blocks(blocks: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(values for _, values in blocks)])


def _map_row_blocks(
    function: Callable[..., Any],
    basis: Basis,
    table: Table,
    by_row: tuple[np.ndarray, ...],
    settings: tuple[Any, ...] = (),
    rows: np.ndarray | None = None,
    mesh: Mesh | None = None,
    use_bfloat16: bool = False,
    execute: bool = True,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield blocks of `rows`, each with `function(tiles, basis, *by_row, *settings)` of it."""
    rows = np.arange(table.shape[0]) if rows is None else rows
    if not len(rows):
        return
    dtype, term_count, device = basis.right.dtype, round_term_count(len(basis.right)), get_device()
    width = round_to_multiple(max(basis.right.shape[1], _MIN_WIDTH), 16)
    basis = basis._replace(
        right=pad_array(basis.right, len(basis.right), width), free_mask=pad_array(basis.free_mask, width)
    )
    with use_dtype(dtype):
        basis = basis.map_terms(lambda array: pad_array(array, term_count))
        basis = jax.tree.map(lambda array: copy_to_devices(np.asarray(array, dtype), mesh), basis)
    height = (256 if term_count < 2**14 else MIN_PADDED_SIZE) if is_cpu() else 2048
    # With capacity to spare, the blocks of a table, and similar tables, share one program.
    capacity = int(height * max(term_count / 48, 1.2 * table.counts.nnz / table.shape[0]))
    table = table._replace(designs=(), offsets=None if basis.likelihood.is_normalized else table.offsets)

    def process_block(block: np.ndarray) -> tuple[np.ndarray, Any]:
        with use_dtype(dtype), jax.default_device(device):  # Both settings are local to a thread.
            tiles = table.select_rows(block).to_tiles(
                dtype, mesh, tile_rows=height, min_entry_capacity=capacity
            )
            tiles = replace(tiles, use_bfloat16=use_bfloat16 and not (tiles.has_missing and tiles.row_plan))
            padded = (
                pad_array(array[block], *(tiles.shape[0], width)[: array.ndim]).astype(dtype)
                for array in by_row
            )
            arguments = tiles, basis, *(copy_to_devices(array, mesh, 0) for array in padded), *settings
            program = compile_program(
                function, *arguments, work=max(table.shape[0], height) * term_count // 3
            )
            return block, jax.tree.map(
                lambda array: array[: len(block)], copy_to_host(program(*arguments))
            ) if execute else None

    block_size = height * count_shards(mesh)
    blocks = np.split(rows, range(block_size, len(rows), block_size))
    # One block does not keep a CPU's cores busy. Several hosts must process theirs in the same order.
    yield from (map_in_threads if mesh is None and len(blocks) > 1 else map)(process_block, blocks)
