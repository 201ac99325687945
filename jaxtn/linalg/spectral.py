"""The trace norm, its proximal map, and the dense kernels that the solver builds on."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, ScalarLike

from jaxtn.linalg.devices import serialize_vmap
from jaxtn.linalg.threads import map_in_threads

HIGHEST = jax.lax.Precision.HIGHEST
_GRAM_BLOCK_ROWS = 2048  # The host converts this many rows to float64 at a time.
_CHOLESKY_JITTER = 100  # Added to a Gram matrix's diagonal, relative to it, in units of the dtype's epsilon.


def matmul(a: Array, b: Array) -> Array:
    """Multiply at the arrays' full precision, where a GPU would otherwise round to TF32."""
    return jnp.matmul(a, b, precision=HIGHEST)


def dot_rows(a: Array, b: Array) -> Array:
    """Return sum(a * b) along the last axis, in the form that a CPU compiles and runs fastest."""
    return matmul(a * b, jnp.ones(a.shape[-1], a.dtype))


def dot(a: Array, b: Array) -> Array:
    """Return sum(a * b) for two vectors or two matrices."""
    return matmul(a, b) if a.ndim == 1 else matmul(dot_rows(a, b), jnp.ones(len(a), a.dtype))


def norm(vector: Array) -> Array:
    """Return a vector's Euclidean norm. At zero, its derivative is zero."""
    squares = dot(vector, vector)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def divide_or_zero(numerator: Any, denominator: Array) -> Array:
    """Return the quotient where `denominator` is positive, and zero elsewhere."""
    return jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1), 0)


def replace_zeros(values: Any) -> Any:
    """Replace each zero by one, for use as a denominator."""
    return values + (values == 0)


def transpose_in_memory(matrix: Array) -> Array:
    """Transpose a matrix. If XLA folds a transposition into a product, a CPU takes three times as long."""
    return jax.lax.platform_dependent(
        matrix,
        cpu=lambda matrix: jax.lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1]),
        default=jnp.transpose,
    )


def compute_gram(a: Array, b: Array) -> Array:
    """Return a.T @ b."""
    return matmul(transpose_in_memory(a), b)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, ascending, and the eigenvectors of a matrix's symmetric part."""
    return tuple(serialize_vmap(jnp.linalg.eigh)(matrix))  # type: ignore[return-value]


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD."""
    return tuple(serialize_vmap(partial(jnp.linalg.svd, full_matrices=False))(matrix))  # type: ignore[return-value]


def generate_signs(shape: tuple[int, int], dtype: Any) -> Array:
    """Return a fixed matrix of pseudorandom signs. Hashing the indices compiles faster than `jax.random`."""
    rows, columns = (jax.lax.broadcasted_iota(jnp.uint32, shape, axis) for axis in (0, 1))
    bits = rows * np.uint32(0x9E3779B1) + columns * np.uint32(0x7FEB352D) + np.uint32(0x2545F491)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return 1 - 2 * (bits >> 31).astype(dtype)


def sum_weighted_rows(weights: Array, matrix: Array) -> Array:
    """Return weights @ matrix, which on a CPU is three times faster as a sum."""
    return jnp.sum(weights[:, None] * matrix, axis=0)


@jax.jit
def trace_norm(matrix: Float[Array, "rows cols"]) -> Float[Array, ""]:
    """Return the sum of the singular values. At deficient rank its gradient is one of many subgradients."""
    return serialize_vmap(lambda matrix: jnp.linalg.svd(matrix, compute_uv=False))(matrix).sum()


def shrink_values(values: Array, threshold: ScalarLike | Array) -> Array:
    """Lower each value by `threshold`, stopping at zero."""
    return jnp.maximum(values - threshold, 0)


@jax.jit
def soft_threshold(matrix: Float[Array, "rows cols"], threshold: ScalarLike) -> Float[Array, "rows cols"]:
    """Lower each singular value by `threshold` (>= 0), stopping at zero.

    This is argmin_X ||X - matrix||_F^2 / 2 + threshold ||X||_*. It costs one thin SVD. Its derivative is
    finite everywhere, including at repeated and zero singular values.
    """
    matrix = jnp.asarray(matrix, jnp.result_type(matrix, float))
    return _shrink_singular_values(matrix, jnp.asarray(threshold, matrix.dtype))


@jax.custom_jvp
def _shrink_singular_values(matrix: Array, threshold: Array) -> Array:
    left, values, right = svd(matrix)
    return matmul(left * shrink_values(values, threshold), right)


@_shrink_singular_values.defjvp
def _differentiate_shrinkage(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Use divided differences (Candes, Sing-Long and Trzasko, 2013), not the SVD's unbounded derivative."""
    (matrix, threshold), (matrix_tangent, threshold_tangent) = primals, tangents
    left, values, right = svd(matrix)
    shrunk, slopes = shrink_values(values, threshold), (values >= threshold).astype(matrix.dtype)

    def divide_or_limit(numerator: Array, denominator: Array, is_limit: Array) -> Array:
        return jnp.where(is_limit, slopes, numerator / jnp.where(is_limit, 1, denominator))

    # Where two values are on the same side of the threshold, their divided difference is exactly the slope.
    differences = divide_or_limit(
        shrunk[:, None] - shrunk, values[:, None] - values, slopes[:, None] == slopes
    )
    sums = divide_or_limit(shrunk[:, None] + shrunk, values[:, None] + values, values[:, None] + values == 0)
    ratios = divide_or_limit(shrunk, values, values == 0)
    by_left, by_right = matmul(left.T, matrix_tangent), matmul(matrix_tangent, right.T)
    core = matmul(by_left, right.T)
    inner = (differences * (core + core.T) + sums * (core - core.T)) / 2 - jnp.diag(
        slopes * threshold_tangent
    )
    tangent = matmul(matmul(left, inner) + (by_right - matmul(left, core)) * ratios, right)
    tangent += matmul(left * ratios, by_left - matmul(core, right))
    return matmul(left * shrunk, right), tangent


def shrink_norm(vector: Array, threshold: ScalarLike | Array) -> Array:
    """Shorten a vector by `threshold`, stopping at zero: the soft threshold of a matrix with one row."""
    length = norm(vector)
    return vector * (shrink_values(length, threshold) / replace_zeros(length))


def factorize_gram(gram: Float[Array, "width width"]) -> tuple[Array, Array]:
    """Given the Gram matrix of some columns, return the R of their QR decomposition, and its inverse.

    Unlike Householder QR, Cholesky QR reduces over rows only by a sum, so it shards and batches well. A
    column that depends on earlier ones gets a norm below 1 in Q, instead of NaN.
    """
    return serialize_vmap(_invert_cholesky)(gram)


def orthonormalize_columns(columns: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    """Return the Q of `factorize_gram`."""
    return matmul(columns, factorize_gram(compute_gram(columns, columns))[1])


def _invert_cholesky(gram: Array) -> tuple[Array, Array]:
    squares, eps = jnp.diag(gram), jnp.finfo(gram.dtype).eps

    def factorize_with_jitter(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        jitter = carry[0] * _CHOLESKY_JITTER
        jittered = gram + jnp.diag(jnp.where(squares > 0, squares * jitter, 1))
        return jitter, jax.lax.linalg.cholesky(jittered, symmetrize_input=False).T

    # With many dependent columns, rounding can make the matrix indefinite by more than the first jitter.
    initial = jnp.asarray(eps, gram.dtype), jnp.full_like(gram, jnp.nan)
    triangle = jax.lax.while_loop(
        lambda carry: jnp.isnan(carry[1][-1, -1]) & (carry[0] < 1), factorize_with_jitter, initial
    )[1]
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    return triangle, jax.lax.linalg.triangular_solve(triangle, identity, left_side=True, lower=False)


def balance_factors(
    left: np.ndarray, right: np.ndarray, weights: tuple[Any, Any] = (1.0, 1.0)
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For A left right' B = U diag(d) V', return A^-1 U sqrt(d), d and B^-1 V sqrt(d), on the host.

    `weights` are the diagonals of A^2 and B^2. Singular values are in descending order, without those below
    the rounding error. The largest entry of each column of V is positive.
    """
    if not left.shape[1]:
        return left, np.zeros(0), right
    left_root, left_inverse = _compute_gram_root(left, weights[0])
    right_root, right_inverse = _compute_gram_root(right, weights[1])
    left_axes, values, right_axes = np.linalg.svd(left_root @ right_root.T, full_matrices=False)
    keep_mask = values > max(1e-9, np.finfo(left.dtype).eps) * values.max(initial=0)
    roots = np.sqrt(values[keep_mask])
    right = right @ (right_inverse @ right_axes[keep_mask].T * roots).astype(right.dtype)
    largest_rows = (right**2 * np.reshape(weights[1], (-1, 1))).argmax(axis=0)
    signs = np.sign(right[largest_rows, np.arange(len(roots))])
    left = left @ (left_inverse @ left_axes[:, keep_mask] * (roots * signs)).astype(left.dtype)
    return left, values[keep_mask], right * signs


def compute_singular_values(left: np.ndarray, right: np.ndarray, weights: tuple[Any, Any]) -> np.ndarray:
    """Return the d of `balance_factors`, with a zero for each column past the rank."""
    values = np.zeros(left.shape[1])
    if len(values):
        core = _compute_gram_root(left, weights[0])[0] @ _compute_gram_root(right, weights[1])[0].T
        values[: min(core.shape)] = np.linalg.svd(core, compute_uv=False)
    return values


def _compute_gram_root(columns: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return R with R'R = columns' diag(weights) columns, and its pseudo-inverse, in float64."""
    scales = np.broadcast_to(np.sqrt(weights, dtype=np.float64), len(columns))

    def compute_block_gram(first: int) -> np.ndarray:
        rows = slice(first, first + _GRAM_BLOCK_ROWS)
        scaled = columns[rows] * scales[rows, None]
        return scaled.T @ scaled

    gram = sum(map_in_threads(compute_block_gram, range(0, len(columns), _GRAM_BLOCK_ROWS)))
    squares, axes = np.linalg.eigh(gram)
    keep_mask = squares > 1e-14 * squares[-1]
    norms = np.sqrt(squares[keep_mask])
    return (axes[:, keep_mask] * norms).T, axes[:, keep_mask] / norms
