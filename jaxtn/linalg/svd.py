"""Truncated SVD of a sparse-plus-low-rank matrix, by block Lanczos on its shorter side.

Lanczos keeps every block that it has multiplied, where the randomized power method keeps only the last,
so it reaches a given accuracy in far fewer products. The products are SciPy's, in float32, over blocks of
rows in threads: as fast on a CPU as JAX's, with no transposed copy and nothing to compile.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from jaxtn.linalg.operator import Matrix, SparsePlusLowRank
from jaxtn.linalg.threads import limit_blas_threads

_BLOCK_SIZE = 16  # The vectors per Lanczos block.
_MAX_EXACT_SIDE = 400  # Up to this shorter side, the Gram matrix is decomposed directly.
_NNZ_PER_THREAD = 50_000  # The minimum work that pays for a thread.
_ROWS_PER_TASK = 8192  # The rows that a thread multiplies at a time.
# The Gram matrix squares the spectrum: these are the smallest singular values, relative to the largest,
# that float32 computes accurately and that float64 distinguishes from zero.
_FLOAT32_RTOL, _FLOAT64_RTOL = 1e-2, 1e-7

_Mapper = Callable[..., Iterator[Any]]
_get_controller = cache(ThreadpoolController)


class SVD(NamedTuple):
    """The best rank-k approximation `scores @ components`, where `scores` is U times the singular values."""

    scores: np.ndarray
    singular_values: np.ndarray
    components: np.ndarray


def truncated_svd(matrix: Matrix, k: int, tol: float = 1e-3) -> SVD:
    """Return the `k` leading singular triplets, the same on every run.

    It stops when further products change no singular value by more than the fraction `tol`. A matrix whose
    shorter side is at most max(400, 3k) is solved exactly. `scores` is `matrix @ components.T`. Each
    component's largest entry is positive (the first, among equals). Components beyond the rank are zero.

    Args:
        matrix: a SciPy or NumPy matrix, or a `SparsePlusLowRank`.
        k: the number of triplets.
        tol: the relative accuracy of the singular values.

    Example:
        >>> import numpy as np
        >>> from jaxtn.linalg.svd import truncated_svd
        >>> scores, values, components = truncated_svd(np.diag([2.0, 5.0, 3.0]), 2)
        >>> values.round(6).tolist(), components.argmax(axis=1).tolist()
        ([5.0, 3.0], [1, 2])
    """
    matrix, k, tol = SparsePlusLowRank.from_matrix(matrix), operator.index(k), float(tol)
    rank = min(k, *matrix.shape)
    # The scale of the parts, not of their sum: if they cancel, the rounding error still depends on them.
    outer_norms = np.linalg.norm(matrix.left, axis=0) * np.linalg.norm(matrix.right, axis=0)
    scale = max(np.abs(matrix.cells.data).max(initial=0), outer_norms.max(initial=0))
    if not np.isfinite(scale):
        raise ValueError("matrix contains NaN or infinite values")
    if scale == 0 or rank == 0:
        return SVD(np.zeros((matrix.shape[0], k)), np.zeros(k), np.zeros((k, matrix.shape[1])))

    components = np.zeros((k, matrix.shape[1]))
    components[:rank] = fix_signs(_compute_right_vectors(matrix, rank, scale, tol))
    scores = project_rows(matrix, components)
    values = np.sqrt(np.einsum("ik,ik->k", scores, scores))
    null_mask = values <= _FLOAT64_RTOL * max(scale, values.max())
    scores[:, null_mask], values[null_mask], components[null_mask] = 0, 0, 0
    if np.any(np.diff(values) > 0):
        order = np.argsort(-values, kind="stable")
        return SVD(scores[:, order], values[order], components[order])
    return SVD(scores, values, components)


def fix_signs(components: np.ndarray) -> np.ndarray:
    """Make each row's largest entry positive. Of entries equal up to rounding, the first is used."""
    result = np.array(components, order="C")
    for row in result:
        magnitudes = np.abs(row)
        row *= np.sign(row[np.argmax(magnitudes >= (1 - 1e-6) * magnitudes.max())])
    return result


def project_rows(matrix: SparsePlusLowRank, components: np.ndarray) -> np.ndarray:
    """Return `matrix @ components.T`, using every core and little memory besides the result."""
    matrix = matrix._replace(cells=matrix.cells.tocsr())
    cells, low_rank = matrix.cells, np.einsum("km,mr->rk", components, matrix.right)
    if cells.nnz < cells.shape[1]:  # A few new rows need only their non-zero columns of the components.
        terms = np.unique(cells.indices)
        cells, components = cells[:, terms], components[:, terms]
    columns, scores = np.ascontiguousarray(components.T), np.empty((cells.shape[0], len(components)))

    def fill_rows(rows: slice) -> None:
        scores[rows] = cells[rows] @ columns
        if not matrix.is_sparse:
            scores[rows] += np.dot(matrix.left[rows], low_rank)

    with _open_thread_pool(matrix) as (mapper, worker_count):
        list(mapper(fill_rows, _split_rows(matrix, worker_count, _ROWS_PER_TASK)))
    return scores


def _compute_right_vectors(matrix: SparsePlusLowRank, k: int, scale: float, tol: float) -> np.ndarray:
    is_wide = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if is_wide else matrix
    tall = tall._replace(cells=tall.cells.tocsr())
    side = tall.shape[1]
    rng = np.random.default_rng(0)

    def draw_block(width: int) -> np.ndarray:
        """Draw over the columns, so that the result does not depend on the order of the rows."""
        draws = rng.standard_normal((matrix.shape[1], width))
        return matrix @ draws / scale if is_wide else draws

    if side <= max(_MAX_EXACT_SIDE, 3 * k):
        with _open_gram_product(tall, scale, np.float64) as gram:
            products = gram(np.eye(side))
        vectors = np.linalg.eigh(products).eigenvectors[:, ::-1][:, :k]
    else:
        with _open_gram_product(tall, scale, np.float32) as gram:
            values, vectors = _run_lanczos(gram, draw_block(_BLOCK_SIZE).astype(np.float32), k, tol)
        # A block can find no more copies of a repeated singular value than it has columns.
        span = _BLOCK_SIZE - 1
        is_tied = values[span:] > (1 - tol) * values[:-span]
        has_repeats = np.any(is_tied & (values[span:] > values[-1] / (1 - tol)))
        if has_repeats or values[-1] < _FLOAT32_RTOL * max(1, values[0]):
            with _open_gram_product(tall, scale, np.float64) as gram:
                _, vectors = _run_lanczos(gram, draw_block(k if has_repeats else _BLOCK_SIZE), k, tol)
    if not is_wide:
        return vectors.T
    right = project_rows(tall, vectors.T).T
    lengths = np.linalg.norm(right, axis=1, keepdims=True)
    return right / np.where(lengths > _FLOAT64_RTOL * max(scale, lengths.max()), lengths, np.inf)


def _run_lanczos(
    gram: Callable[[np.ndarray], np.ndarray], block: np.ndarray, k: int, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the square roots of the `k` largest eigenvalues of `gram`, and their vectors as columns."""
    side, width = block.shape
    rng = np.random.default_rng(1)
    basis, projected = np.empty((0, side), block.dtype), np.empty((0, 0))
    basis_size, next_check, previous = 0, k, np.full(k, -np.inf)
    while True:
        if basis_size + width > len(basis):
            capacity = max(4 * k + 8 * width, basis_size)
            basis = np.concatenate([basis, np.empty((capacity, side), block.dtype)])
            projected = np.pad(projected, (0, capacity))
        block = _orthonormalize_block(block[:, : side - basis_size], basis[:basis_size], rng)
        new = slice(basis_size, basis_size + block.shape[1])
        basis[new], basis_size = block.T, new.stop
        block = gram(block)
        coefficients = basis[:basis_size] @ block
        projected[new, :basis_size] = coefficients.T
        block -= basis[:basis_size].T @ coefficients
        if basis_size >= min(next_check, side):
            squares = np.linalg.eigvalsh(projected[:basis_size, :basis_size])
            values = np.sqrt(abs(squares))[::-1][:k]
            noise = np.sqrt(np.finfo(block.dtype).eps) * max(1, values[0])
            if basis_size == side or np.all((values - previous <= tol * values) | (values < 4 * noise)):
                break
            previous, next_check = values, basis_size + max(2 * _BLOCK_SIZE, k // 4)
    rotation = np.linalg.eigh(projected[:basis_size, :basis_size]).eigenvectors[:, ::-1][:, :k]
    return values, basis[:basis_size].T @ rotation.astype(basis.dtype)


def _orthonormalize_block(block: np.ndarray, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orthonormalize `block`'s columns against `basis`'s rows. Dependent columns are randomized."""
    while True:
        block = scipy.linalg.qr(block, mode="economic", check_finite=False)[0]
        block -= basis.T @ (basis @ block)
        squares, axes = np.linalg.eigh(block.T @ block)
        if squares[0] > 0.25:  # Otherwise the projection removed most of some direction.
            return block @ (axes / np.sqrt(squares))
        block += 1e-3 * rng.standard_normal(block.shape) / np.sqrt(len(block))


@contextmanager
def _open_gram_product(
    tall: SparsePlusLowRank, scale: float, dtype: type
) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Yield the map from x to Z'Z x, for Z = `tall / scale` rounded to `dtype`."""
    with _open_thread_pool(tall) as (mapper, worker_count):
        blocks = _split_rows(tall, worker_count, max(_ROWS_PER_TASK, tall.shape[1]))
        parts = list(mapper(lambda rows: tall.select_rows(rows).scale_rows(1 / scale).astype(dtype), blocks))
        pairs = [(part.T, part) for part in parts]
        yield lambda x: reduce(operator.iadd, mapper(lambda pair: pair[0] @ (pair[1] @ x), pairs))


@contextmanager
def _open_thread_pool(matrix: SparsePlusLowRank) -> Iterator[tuple[_Mapper, int]]:
    """Yield a `map` and its number of threads, keeping idle BLAS threads from spinning on their cores.

    Lanczos makes dozens of short products, which are 40% slower if each starts its own threads.
    """
    worker_count = matrix.cells.nnz // _NNZ_PER_THREAD
    blas = _get_controller().select(user_api="blas")
    if worker_count > 1:  # A limit that the user set on BLAS applies here too.
        worker_count = min(worker_count, cpu_count(), *(library["num_threads"] for library in blas.info()))
    with limit_blas_threads(single=True), ThreadPoolExecutor(max(worker_count, 1)) as pool:
        yield (pool.map, worker_count) if worker_count > 1 else (map, 1)


def _split_rows(matrix: SparsePlusLowRank, worker_count: int, max_rows: int) -> list[slice]:
    """Split the rows into blocks of equal work and about `max_rows` rows, equally many per worker."""
    work = matrix.cells.indptr + np.arange(matrix.shape[0] + 1)
    block_count = worker_count * -(-matrix.shape[0] // (worker_count * max_rows))
    edges = np.unique(np.searchsorted(work, np.linspace(0, work[-1], block_count + 1)))
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
