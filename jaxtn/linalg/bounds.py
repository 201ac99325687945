"""The top of a positive semidefinite matrix's spectrum: estimates, a subspace, and an upper bound."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtn.linalg.devices import serialize_vmap
from jaxtn.linalg.spectral import (
    dot,
    eigh,
    generate_signs,
    matmul,
    norm,
    orthonormalize_columns,
    replace_zeros,
    transpose_in_memory,
)

_MAX_EXACT_SIZE = 400  # Up to this size, all the eigenvalues are computed.
_LANCZOS_STEPS = 48  # For the estimate that the Cholesky factorization then verifies.
_LANCZOS_STARTS = 2  # Random vectors over which the host's estimate of a spectrum is averaged.
_CUTOFF_RANGE = 0.7, 0.97  # Of the eigenvalue below which the Chebyshev filter damps.
_FILTER_COUNT = 4  # Applications of that filter.
_GRAM_BLOCKS, _MIN_BLOCKED_SIZE = 4, 1024  # Along each side of a Gram matrix of at least this size.
_SLACK_GROWTH = 3  # After a failed Cholesky factorization.


def _take_lanczos_step(operator: Callable[[Any], Any], previous: Any, vector: Any, length: Any) -> Any:
    """Return a diagonal entry of the tridiagonal matrix, and the next vector before it is normalized."""
    image = operator(vector) - length * previous
    diagonal = (vector * image).sum(axis=0)
    return diagonal, image - diagonal * vector


def compute_ritz_values(
    operator: Callable[[np.ndarray], np.ndarray], size: int, step_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Lanczos on the host from fixed random vectors; return the Ritz values and their weights.

    The largest value approaches the largest eigenvalue from below. The weights sum to `size`, and those of
    the values above a threshold estimate how many eigenvalues exceed it.
    """
    step_count = min(step_count, size)
    vectors = np.random.default_rng(0).standard_normal((size, _LANCZOS_STARTS))
    vectors /= np.linalg.norm(vectors, axis=0)
    previous, lengths = np.zeros_like(vectors), np.zeros(_LANCZOS_STARTS)
    tridiagonal = np.zeros((_LANCZOS_STARTS, step_count, step_count))
    for step in range(step_count):
        tridiagonal[:, step, step], images = _take_lanczos_step(operator, previous, vectors, lengths)
        tridiagonal[:, step, step - 1] += lengths
        lengths = np.linalg.norm(images, axis=0)
        lengths[lengths <= 1e-12 * np.abs(tridiagonal).max()] = 0
        previous, vectors = vectors, images / np.where(lengths > 0, lengths, np.inf)
    values, axes = np.linalg.eigh(tridiagonal)
    return values.ravel(), axes[:, 0].ravel() ** 2 * (size / _LANCZOS_STARTS)


def compute_short_gram(matrix: Array, multiply: Callable[[Array, Array], Array]) -> Array:
    """Return the Gram matrix of the shorter side. On a large one, symmetry saves 3/8 of the products."""
    axis = int(matrix.shape[0] >= matrix.shape[1])
    size = matrix.shape[axis]
    block_count = _GRAM_BLOCKS if size >= _MIN_BLOCKED_SIZE and size % _GRAM_BLOCKS == 0 else 1
    block_size = size // block_count

    def multiply_blocks(starts: Any) -> Array:
        a, b = (jax.lax.dynamic_slice_in_dim(matrix, start, block_size, axis) for start in starts)
        return multiply(transpose_in_memory(a), b) if axis else multiply(a, transpose_in_memory(b))

    if block_count == 1:
        return multiply_blocks((0, 0))
    pairs = np.stack(np.tril_indices(block_count), axis=1)
    blocks = dict(
        zip(map(tuple, pairs.tolist()), jax.lax.map(multiply_blocks, pairs * block_size), strict=True)
    )
    indices = range(block_count)
    return jnp.block([[blocks[i, j] if i >= j else blocks[j, i].T for j in indices] for i in indices])


def filter_subspace(
    matrix: Float[Array, "size size"], known: Float[Array, "size known"], vectors: Float[Array, "size width"]
) -> Float[Array, "size width"]:
    """Move `vectors` towards the leading eigenvectors outside the span of the orthonormal columns `known`.

    The eigenvalues of interest are about 1 or more. The result is orthonormal.
    """
    known_transposed = transpose_in_memory(known)

    def deflate_known(vectors: Array) -> Array:
        return vectors - matmul(known, matmul(known_transposed, vectors))

    def apply_filter(_: Any, vectors: Array) -> Array:
        # Chebyshev's polynomial of degree 3 is small from 0 to the cutoff, and grows fastest beyond it.
        first = deflate_known(matmul(matrix, vectors))
        cutoff = jnp.clip(dot(first[:, -1], vectors[:, -1]), *_CUTOFF_RANGE)  # The last column's eigenvalue.
        first = 2 / cutoff * first - vectors
        second = 4 / cutoff * deflate_known(matmul(matrix, first)) - 2 * first - vectors
        return orthonormalize_columns(deflate_known(4 / cutoff * matmul(matrix, second) - 2 * second - first))

    return jax.lax.fori_loop(0, _FILTER_COUNT, apply_filter, deflate_known(vectors))


def bound_largest_eigenvalue(matrix: Float[Array, "size size"], slack: Any) -> Float[Array, ""]:
    """Return an upper bound on the largest eigenvalue, up to rounding, about the fraction `slack` above it.

    A Cholesky factorization of bound * I - matrix exists only if the bound holds.
    """
    size, trace = len(matrix), jnp.trace(matrix)
    if size <= _MAX_EXACT_SIZE:
        return jnp.maximum(serialize_vmap(jnp.linalg.eigvalsh)(matrix)[-1], 0)

    def run_lanczos_step(carry: Any, _: None) -> Any:
        diagonal, image = _take_lanczos_step(lambda vector: matmul(matrix, vector), *carry)
        length = norm(image)
        return (carry[1], image / replace_zeros(length), length), (diagonal, length)

    vector = generate_signs((size, 1), matrix.dtype)[:, 0] * size**-0.5
    initial = jnp.zeros_like(vector), vector, jnp.zeros_like(trace)
    diagonal, off_diagonal = jax.lax.scan(run_lanczos_step, initial, length=_LANCZOS_STEPS)[1]
    estimate = eigh(jnp.diag(diagonal) + 2 * jnp.diag(off_diagonal[:-1], 1))[0][-1]

    def try_larger_slack(carry: Any) -> Any:
        slack = _SLACK_GROWTH * carry[0]
        bound = estimate * (1 + slack)
        shifted = bound * jnp.eye(size, dtype=matrix.dtype) - matrix
        factor = serialize_vmap(lambda a: jax.lax.linalg.cholesky(a, symmetrize_input=False))(shifted)
        return slack, jnp.isfinite(factor[-1, -1]) | ~((bound > 0) & (bound < trace))

    min_slack = jnp.maximum(slack, 10 * jnp.finfo(matrix.dtype).eps).astype(matrix.dtype)
    slack = jax.lax.while_loop(lambda carry: ~carry[1], try_larger_slack, (min_slack / _SLACK_GROWTH, False))[
        0
    ]
    bound = estimate * (1 + slack)
    return jnp.where((bound > 0) & (bound < trace), bound, trace)
