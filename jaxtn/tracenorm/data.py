"""Counts in a canonical order, on the host and on the devices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxtn.corpus import check_counts
from jaxtn.corpus.splits import compute_canonical_order, hash_joined_rows
from jaxtn.linalg.devices import copy_to_devices
from jaxtn.linalg.padding import pad_array
from jaxtn.linalg.tiles import Tiles
from jaxtn.linalg.tiling import build_tiles, stack_tiles

_LARGEST_COUNT_RANGE = 1e-12, 1e15  # Outside it, float32 overflows or underflows.
_MAX_OFFSET = 60  # Of an offset's magnitude: its exponential must be well within float32's range.


class Table(NamedTuple):
    """Counts on the host, with everything else that has a value for each row or cell."""

    counts: sparse.csr_array
    designs: tuple[sparse.csr_array, ...] = ()  # A documents x groups matrix for each level.
    missing: sparse.csr_array | None = None
    offsets: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape

    @property
    def lengths(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    def get_annotations(self) -> list[sparse.csr_array]:
        """Return everything except the counts, as matrices."""
        offsets = None if self.offsets is None else sparse.csr_array(self.offsets[:, None])
        return [matrix for matrix in (*self.designs, self.missing, offsets) if matrix is not None]

    def select_rows(self, rows: np.ndarray | slice) -> Table:
        """Return a copy of some rows."""
        return jax.tree.map(lambda array: array[rows], self)

    def select_terms(self, terms: np.ndarray) -> Table:
        """Return some columns, in the order of `terms`."""
        counts, missing = jax.tree.map(lambda m: m[:, terms].sorted_indices(), (self.counts, self.missing))
        return self._replace(counts=counts, missing=missing)

    def to_tiles(self, dtype: Any, mesh: Mesh | None = None, **options: Any) -> Tiles:
        """Copy the table to the devices. `options` are those of `build_tiles`."""
        options |= {"designs": self.designs, "missing": self.missing, "offsets": self.offsets}
        return build_tiles(self.counts, dtype, mesh=mesh, **options)

    def to_data(self, row_weights: np.ndarray, dtype: Any, mesh: Mesh | None, **options: Any) -> Data:
        """Return `Data` in the table's own order, padded. Tables of similar shapes then share programs."""
        return Data(self.to_tiles(dtype, mesh, **options), None, None, row_weights).with_weights(row_weights)


def sort_table(table: Table, row_mask: np.ndarray | None = None) -> tuple[Table, np.ndarray, np.ndarray]:
    """Sort the rows and columns by content, so that no result depends on their order.

    The rows' order is that of a hash, so every block of them is a random sample. Given a `row_mask`, only
    its rows are kept, and only the terms that occur in them.

    Returns:
        The sorted table, and the original index of each of its rows and columns.
    """
    counts, annotations = table.counts, table.get_annotations()
    if counts.nnz and not _LARGEST_COUNT_RANGE[0] <= counts.data.max() <= _LARGEST_COUNT_RANGE[1]:
        limits = "from {:g} to {:g}".format(*_LARGEST_COUNT_RANGE)
        raise ValueError(f"the largest count must be {limits}, got {counts.data.max():g}")
    # Missing cells are hashed by their columns' original indices, so they may only break the last ties.
    ties = [hash_joined_rows(annotations)] if annotations else []
    keep_mask = np.ones(counts.shape[0], bool) if row_mask is None else row_mask
    rows, terms = compute_canonical_order(normalize_scale(counts), keep_mask, ties)
    if row_mask is not None:
        terms = terms[(row_mask @ counts)[terms] > 0]
    table = table.select_rows(rows)
    if len(terms) < counts.shape[1]:
        return table.select_terms(terms), rows, terms
    for matrix in jax.tree.leaves((table.counts, table.missing)):  # Renumbering in place saves a copy.
        matrix.indices[:] = np.argsort(terms).astype(matrix.indices.dtype)[matrix.indices]
        matrix.has_sorted_indices = False
        matrix.sort_indices()
    return table, rows, terms


def normalize_scale(counts: sparse.csr_array) -> sparse.csr_array:
    """Divide by the smallest count, so that a table and its multiples have the same hashes."""
    if (unit := counts.data.min(initial=np.inf)) in (1, np.inf):
        return counts
    data = (counts.data / unit).astype(np.float32).astype(np.float64)
    return sparse.csr_array((data, counts.indices, counts.indptr), shape=counts.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """The result of `prepare`: a pytree of counts on the device.

    Attributes:
        row_weights: in the caller's order. `dataclasses.replace(data, row_weights=w)` changes them under
            `jit`.
    """

    tiles: Tiles
    # The caller's index of each of the tiles' rows and columns; None if the caller has the tiles' own.
    row_indices: Int[Array, " docs"] | None
    term_indices: Int[Array, " terms"] | None
    row_weights: Float[Any, " docs"]

    @property
    def shape(self) -> tuple[int, int]:
        if self.row_indices is None or self.term_indices is None:
            return self.tiles.shape
        return self.row_indices.shape[-1], self.term_indices.shape[-1]

    def with_weights(self, row_weights: np.ndarray) -> Data:
        """Return the data with other weights, which are padded with zeros and copied to the devices."""
        padded = pad_array(row_weights, self.shape[0]).astype(self.tiles.dtype)
        return replace(self, row_weights=copy_to_devices(padded, self.tiles.mesh, 0))

    def sort_axis(self, array: Array, axis: int) -> Array:
        """Put an array by row (axis 0) or by term (axis 1) in the tiles' order, padded with zeros."""
        if (indices := (self.row_indices, self.term_indices)[axis]) is None:
            return array
        return jnp.pad(
            array[indices], [(0, self.tiles.shape[axis] - len(indices))] + [(0, 0)] * (array.ndim - 1)
        )

    def unsort_axis(self, array: Array, axis: int) -> Array:
        """Undo `sort_axis`."""
        if (indices := (self.row_indices, self.term_indices)[axis]) is None:
            return array
        return (
            jnp.zeros_like(array[: len(indices)]).at[indices].set(array[: len(indices)], unique_indices=True)
        )


def prepare(
    counts: Any,
    row_weights: Any = None,
    missing: Any = None,
    *,
    levels: Sequence[Any] = (),
    offsets: Any = None,
    sample_zeros: bool = False,
) -> Data:
    """Validate counts and copy them to the device for `solve`. The float type is JAX's default.

    Args:
        counts: documents x terms, as a Corpus, an array, a masked array, a DataFrame or any SciPy format.
        row_weights: a row of weight w counts as w copies of it, and 0 excludes it. They may be traced.
        missing: a boolean array or sparse matrix that marks the cells to exclude.
        levels: for each level, every row's group, or a documents x groups design matrix.
        offsets: the logarithm of each row's size factor or exposure. Under a likelihood of independent
            cells, it is added to the row's logits in place of log(length / mean length).
        sample_zeros: whether each block of rows includes only its own terms. On a large and wide table a
            step is then several times faster, but the objective is an estimate, and there is no certificate.

    Example:
        >>> import jaxtn
        >>> jaxtn.prepare([[4, 2, 0], [3, 3, 1]], levels=[["a", "b"]]).shape
        (2, 3)
    """
    table, rows, terms = sort_table(_read_table(counts, missing, levels, offsets))
    dtype, row_weights = jnp.result_type(float), check_row_weights(row_weights, len(rows), "row_weights")
    with jax.ensure_compile_time_eval():
        tiles = table.to_tiles(dtype, sample_zeros=sample_zeros)
        indices = jnp.asarray(rows, jnp.int32), jnp.asarray(terms, jnp.int32)
    return Data(tiles, *indices, jnp.asarray(row_weights, dtype))


def prepare_batch(
    tables: Any,
    row_weights: Any = None,
    missing: Any = None,
    *,
    levels: Sequence[Any] = (),
    offsets: Any = None,
    sample_zeros: bool = False,
) -> Data:
    """Prepare tables of one shape as one pytree with a leading axis, for `jax.vmap` over `solve`.

    Each table is padded to the stored entries of the densest. The other arguments are those of `prepare`.
    They apply to every table, but `row_weights`, `missing` and `offsets` may also list a value for each.

    Args:
        tables: a sequence of anything that `prepare` accepts, or a tables x documents x terms array.

    Example:
        >>> import jax, jaxtn
        >>> batch = jaxtn.prepare_batch([[[9, 0], [0, 9]], [[5, 4], [4, 5]]])
        >>> settings = jaxtn.likelihoods.Multinomial(), jaxtn.penalties.TraceNorm(2.0)
        >>> jax.vmap(lambda data: jaxtn.solve(data, *settings))(batch).rank.tolist()
        [1, 0]
    """
    if getattr(tables, "ndim", 3) != 3:
        raise ValueError(f"tables must be a list of matrices, got one array of shape {np.shape(tables)}")
    tables = list(tables)
    shapes = sorted({np.shape(getattr(table, "counts", table)) for table in tables})
    if len(shapes) != 1 or len(shape := shapes[0]) != 2:
        raise ValueError(f"tables must list one or more matrices of one shape, got the shapes {shapes}")

    def list_by_table(name: str, value: Any, item_shape: tuple[int, ...]) -> list[Any]:
        items = list(value) if np.iterable(value) and not sparse.issparse(value) else []
        if not any(np.shape(item) == item_shape for item in items):
            return [value] * len(tables)
        if len(items) != len(tables) or any(item is None for item in items):
            count = sum(item is not None for item in items)
            raise ValueError(f"{name} must list a value for each of the {len(tables)} tables, got {count}")
        return items

    masks, offsets = list_by_table("missing", missing, shape), list_by_table("offsets", offsets, shape[:1])
    tables = list(map(_read_table, tables, masks, [levels] * len(tables), offsets, strict=True))
    sorted_tables, rows, terms = zip(*map(sort_table, tables), strict=True)
    dtype, weights = jnp.result_type(float), list_by_table("row_weights", row_weights, shape[:1])
    weights = [check_row_weights(item, shape[0], "row_weights") for item in weights]
    with jax.ensure_compile_time_eval():
        batch = [table.to_tiles(dtype, sample_zeros=sample_zeros) for table in sorted_tables]
        sizes = {
            "min_entry_capacity": max(tiles.cells.shape[1] for tiles in batch),
            "min_column_count": max(tiles.column_count for tiles in batch),
        }
        batch = [table.to_tiles(dtype, sample_zeros=sample_zeros, **sizes) for table in sorted_tables]
        arrays = stack_tiles(batch), jnp.asarray(rows, jnp.int32), jnp.asarray(terms, jnp.int32)
    return Data(*arrays, jnp.asarray(weights, dtype))


def _read_table(X: Any, missing: Any, levels: Sequence[Any], offsets: Any) -> Table:
    if isinstance(X, jax.core.Tracer):
        raise TypeError("prepare reads the counts on the host: call it outside jit, and pass its result in")
    X, missing = split_missing(X, missing)
    counts = check_counts(X)
    if missing is not None:
        counts = check_counts(counts - counts.multiply(missing))
    designs = tuple(_build_design(level, counts.shape[0]) for level in levels)
    return Table(counts, designs, missing, check_offsets(offsets, counts.shape[0]))


def split_missing(X: Any, missing: Any = None) -> tuple[Any, sparse.csr_array | None]:
    """Return `X` without a mask, and its cells that are masked or `missing`; None if there are none.

    A dense `X` gets zeros in those cells, which may have contained anything, such as NaN.
    """
    masks = [] if missing is None else [sparse.csr_array(missing) != 0]
    if masks and masks[0].shape != (shape := np.shape(getattr(X, "counts", X))):
        raise ValueError(f"missing must have the shape of the counts, {shape}, got {masks[0].shape}")
    if np.ma.isMaskedArray(X) and X.ndim == 2:
        X, masks = X.filled(0), [*masks, sparse.csr_array(np.ma.getmaskarray(X))]
    if not any(mask.nnz for mask in masks):
        return X, None
    missing = sum(masks[1:], masks[0])
    return np.where(missing.toarray(), 0, X) if isinstance(X, np.ndarray | jax.Array) else X, missing


def densify_counts(counts: Any, dtype: Any) -> Array:
    """Return counts of any kind as a dense array. A masked array gives the values under its mask too."""
    if not isinstance(counts, jax.Array):
        counts = check_counts(np.ma.getdata(counts) if np.ma.isMaskedArray(counts) else counts).toarray()
    return jnp.asarray(counts, dtype)


def check_row_weights(weights: Any, row_count: int, name: str) -> Any:
    """Return a weight for each row; ones by default. `name` is that of the caller's parameter."""
    if weights is None:
        return np.ones(row_count)
    weights = weights if isinstance(weights, jax.core.Tracer) else np.asarray(weights, np.float64)
    if weights.shape != (row_count,):
        raise ValueError(
            f"{name} must have a number for each of the {row_count:,} rows, got shape {weights.shape}"
        )
    if isinstance(weights, np.ndarray):
        if len(invalid := weights[~(np.isfinite(weights) & (weights >= 0))]):
            raise ValueError(f"{name} must be finite and cannot be negative, got {invalid[0]}")
        if row_count and not weights.any():
            raise ValueError(f"{name} must contain at least one non-zero number, but every weight is zero")
    return weights


def check_offsets(offsets: Any, row_count: int) -> np.ndarray | None:
    """Return an offset for each row, or None."""
    if offsets is None:
        return None
    offsets = np.asarray(offsets, np.float64)
    if offsets.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"offsets must have a number for each of the {row_count:,} rows, got shape {offsets.shape}"
        )
    if len(invalid := offsets[~(abs(offsets) <= _MAX_OFFSET)]):
        raise ValueError(
            f"offsets must be from -{_MAX_OFFSET} to {_MAX_OFFSET}, got {invalid[0]:g}: pass the "
            "logarithms of the size factors or exposures"
        )
    return offsets.ravel()


def _build_design(level: Any, row_count: int) -> sparse.csr_array:
    if not sparse.issparse(level) and np.ndim(level) == 1:
        groups = np.unique(np.asarray(level), return_inverse=True)[1]
        level = sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    design = sparse.csr_array(level, dtype=np.float64)
    if design.ndim != 2 or design.shape[0] != row_count or not np.isfinite(design.data).all():
        raise ValueError(
            f"each of levels must have a group, or a row of finite numbers, for each of the "
            f"{row_count:,} rows; got shape {design.shape}"
        )
    return design
