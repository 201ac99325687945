"""The proximal step: singular-value soft-thresholding within the span of the factors' columns.

The oversampling columns follow the gradient's leading singular directions by power iteration, so the step can
raise the rank as well as lower it. Stack the two factors as Z = [A U; B W]. The penalty is then the trace of
Z Z', and the soft threshold acts on the eigenvalues of a small symmetric matrix, so no SVD is needed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.linalg.products import multiply_sparse
from jaxtn.linalg.spectral import (
    compute_gram,
    dot,
    eigh,
    factorize_gram,
    matmul,
    norm,
    shrink_norm,
    shrink_values,
    sum_weighted_rows,
)
from jaxtn.linalg.tiles import Tiles, gather_groups
from jaxtn.tracenorm.problem import Factors, Problem
from jaxtn.tracenorm.solver.curvature import compute_entry_curvatures
from jaxtn.tracenorm.solver.quasi_newton import select_tree
from jaxtn.tracenorm.solver.schedule import ThresholdResult, record_threshold
from jaxtn.tracenorm.solver.state import INITIAL_CERTIFICATE_RATIO, State, StoppingCriteria

_LARGE_VALUE_DAMPING = 4  # Shortens the step of large singular values, which the factor steps fit better.
_PRUNING_FACTOR = 0.4  # A direction is dropped if its excess over lam is below this times sqrt(tol).
_MAX_RANK_GROWTH = 3  # Limits the estimate of a rank that exceeds the width.
_CLEAR_EXCESS = 0.4  # An excess this large at the maximum rank shows that the rank constraint is active.


class _Subspace(NamedTuple):
    """A block in the orthonormal basis of its stacked columns in which Z Z' is diagonal."""

    directions: Factors  # The two sides of each basis vector, divided by A and by B.
    values: Array  # The singular values of A X B, descending; zero for oversampling columns.
    projected_gradient: Array  # Minus the loss's gradient, between each pair of directions.


def apply_threshold(tiles: Tiles, problem: Problem, criteria: StoppingCriteria, state: State) -> State:
    """Make the trial a point with thresholded singular values, and record whether its rank is limited."""
    point, progress = state.point, state.progress
    tol = criteria.tol * progress.certificate_ratio / INITIAL_CERTIFICATE_RATIO
    min_excess = _PRUNING_FACTOR * jnp.sqrt(jnp.minimum(tol, 1e-2))
    blocks, results = [], []
    for index, block in enumerate(problem.blocks):
        subspace = _diagonalize_block(problem, state, index)
        mixing, scales, excess = _threshold_core(tiles, problem, index, subspace, state.proximal_step_size)
        columns = jnp.arange(len(excess), dtype=jnp.int32)
        requested_rank = jnp.max(jnp.where(excess > min_excess, columns + 1, 0))
        max_rank = jnp.minimum(criteria.max_ranks[index], block.full_rank)
        rank = jnp.minimum(requested_rank, max_rank)
        mixing *= jnp.where(columns < rank, scales, 1)
        blocks.append(Factors(*(matmul(side, mixing) for side in subspace.directions)))
        is_limited = (requested_rank > max_rank) & (max_rank < block.full_rank)
        estimated_rank = jnp.where(rank == max_rank, _extrapolate_rank(excess, rank), rank)
        results.append((rank, estimated_rank, is_limited, is_limited & (excess[rank - 1] > _CLEAR_EXCESS)))
    trial = point._replace(blocks=tuple(blocks), center=_threshold_center(problem, state))
    ranks, estimated_ranks, *flags = zip(*results, strict=True)
    result = ThresholdResult(ranks, estimated_ranks, *(jnp.stack(flag).any() for flag in flags))
    progress, is_proximal = record_threshold(progress, criteria, result)
    # After a failed decomposition, the step evaluates the previous trial.
    is_finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(trial)))
    trial, trial_ranks = select_tree(
        is_proximal & is_finite, (trial, ranks), (state.trial, state.trial_ranks)
    )
    return state._replace(progress=progress, trial=trial, trial_ranks=trial_ranks, is_proximal=is_proximal)


def _extrapolate_rank(excess: Array, rank: Array) -> Array:
    """Estimate where the excess would reach zero with more columns. Its square root is nearly linear."""
    first, second = (jnp.sqrt(excess[rank * tenths // 10]) for tenths in (7, 9))
    ratio = jnp.clip(0.9 + 0.2 * second / jnp.maximum(first - second, 1e-30), 1, _MAX_RANK_GROWTH)
    return jnp.ceil(rank * ratio).astype(jnp.int32)


def _threshold_center(problem: Problem, state: State) -> Array:
    step_size, center = state.proximal_step_size / norm(problem.margins.term_curvatures), state.point.center
    if problem.likelihood.is_normalized:
        center = problem.term_mask * (center - dot(center, problem.term_mask) / problem.term_mask.sum())
    center = shrink_norm(center - step_size * state.gradient.center, step_size * problem.mu)
    return jnp.where(problem.mu > 0, center, state.point.center)


def _diagonalize_block(problem: Problem, state: State, index: int) -> _Subspace:
    factors, term_scales = state.point.blocks[index], jnp.sqrt(problem.term_weights)
    a, b = jnp.sqrt(problem.blocks[index].weights), term_scales * problem.term_mask[:, None]
    columns = jnp.arange(factors.left.shape[1], dtype=jnp.int32)
    is_active = columns < state.progress.ranks[index]
    right, images = b * factors.right, -state.gradient.blocks[index].left / a
    if problem.likelihood.is_normalized:  # A constant may be added to a row of X: remove the cheapest.
        right -= b * (sum_weighted_rows(b[:, 0], right) / dot(b, b))
    # The left side of an oversampling column is the image of its right side, at the same norm.
    image_scales = jnp.sqrt(jnp.sum(right**2, axis=0) / (jnp.sum(images**2, axis=0) + 1e-30))
    left = jnp.where(is_active, a * factors.left, images * image_scales)

    triangle, inverse = factorize_gram((compute_gram(left, left) + compute_gram(right, right)) / 2)
    core = matmul(triangle * is_active, triangle.T)
    # Distinct negative entries sort the oversampling columns last, and keep them out of the active ones.
    separators = jnp.where(is_active, 0, (1 + columns / len(columns)) * (core[0, 0] + 1e-3))
    negated_values, axes = eigh(jnp.diag(separators) - core)
    basis = matmul(inverse, axes)
    return _Subspace(
        directions=Factors(matmul(left, basis) / a, matmul(right, basis) / term_scales),
        values=shrink_values(-negated_values, 0) * is_active,
        projected_gradient=matmul(basis.T, matmul(compute_gram(left, images), basis)),
    )


def _threshold_core(
    tiles: Tiles, problem: Problem, index: int, subspace: _Subspace, step_size: Array
) -> tuple[Array, Array, Array]:
    """Take a proximal step on the core matrix of a subspace.

    One step size for all directions would be that of the highest curvature, and hundreds of times too small.
    So cell (k, l) of the core gets the step size (root_k root_l)^2. In a metric of that form, the proximal
    map of the trace over positive semidefinite cores is still a soft threshold, of the rescaled core.

    Returns:
        The eigenvectors of the new core; the scales that turn them into factors; and for each, about the
        fraction by which its gradient would exceed lam if it were dropped.
    """
    block, (left, right) = problem.blocks[index], subspace.directions
    by_row = multiply_sparse(tiles, compute_entry_curvatures(tiles, problem.likelihood), right**2)
    curvatures = sum_weighted_rows(
        problem.row_weights, gather_groups(tiles.designs[index], left) ** 2 * by_row
    )
    # A column that depends on others has a tiny norm. Its curvature would dominate the decomposition.
    squared_norms = sum_weighted_rows(block.weights[:, 0], left**2)
    squared_norms *= sum_weighted_rows(problem.term_weights[:, 0], right**2)
    curvatures = jnp.where(squared_norms > 1e-20, curvatures / squared_norms, 0)
    curvatures += curvatures * (_LARGE_VALUE_DAMPING * subspace.values * curvatures / block.lam)
    roots = jnp.where(curvatures > 0, step_size / curvatures, 0) ** 0.25
    thresholds = block.lam * block.compute_slopes(subspace.values)
    diagonal = jnp.where(roots > 0, subspace.values / roots**2 - thresholds * roots**2, -1)
    negated_values, axes = eigh(-jnp.diag(diagonal) - roots[:, None] * subspace.projected_gradient * roots)
    values = shrink_values(-negated_values, 0)
    excess = values * jnp.sqrt(sum_weighted_rows(curvatures, axes**2) / step_size) / block.lam
    return axes, roots[:, None] * jnp.sqrt(values), excess
