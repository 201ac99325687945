"""The preconditioner and the trust region of the steps on the factors.

Curvature is measured under a mixture of the observed counts and the unigram, not under the model. That
already includes the high-curvature cells that the model has yet to fit, and it changes slowly, so it is
measured only every few steps.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.products import multiply_sparse, multiply_sparse_transposed
from jaxtn.linalg.spectral import dot, dot_rows, matmul, norm, replace_zeros, sum_weighted_rows
from jaxtn.linalg.tiles import Tiles, sum_by_group
from jaxtn.tracenorm.problem import Factors, Point, Problem
from jaxtn.tracenorm.solver.objective import Masks, concatenate_blocks, split_by_block
from jaxtn.tracenorm.solver.state import Curvature, Phase, State, StoppingCriteria

_OBSERVED_SHARE = 0.9  # The weight of the observed counts in the mixture.
_MAX_EIGENVALUE = 2  # Of a row's preconditioned Hessian. A row whose estimate is higher is damped.
_RELATIVE_RADIUS = 0.25  # A row may move by this fraction of a typical row's norm,
_LOGIT_RADIUS = 1.5  # or far enough to change a logit by about this much.


def compute_entry_curvatures(tiles: Tiles, likelihood: Likelihood) -> Array:
    """Return the likelihood's curvature in each entry that has tokens, and zero in the others."""
    return jnp.where(tiles.counts > 0, likelihood.curvature(jnp.maximum(tiles.counts, 0)), 0).ravel()


def compute_row_curvature(likelihood: Likelihood, moments: Array, totals: Array, background: Array) -> Array:
    """Return the diagonal of each row's Hessian.

    Args:
        likelihood: of the fit.
        moments: the entries' curvatures times [right, right^2].
        totals: the sum of each row's curvatures.
        background: the mean of right^2 under the unigram.
    """
    first, second = jnp.split(moments, 2, axis=1)
    if likelihood.is_normalized:  # The softmax depends only on the variance.
        second = abs(second - _OBSERVED_SHARE * first * (first / replace_zeros(totals)[:, None]))
    return _OBSERVED_SHARE * second + (1 - _OBSERVED_SHARE) * totals[:, None] * background


def append_squares(factors: Array) -> Array:
    return jnp.concatenate([factors, factors**2], axis=1)


def compute_curvature(tiles: Tiles, problem: Problem, point: Point) -> tuple[Curvature, ...]:
    """Measure each block's curvature."""
    (left, right), margins = concatenate_blocks(tiles, point.blocks), problem.margins
    entries, weights = compute_entry_curvatures(tiles, problem.likelihood), problem.row_weights[:, None]
    moments = weights * multiply_sparse(tiles, entries, append_squares(right))
    background = sum_weighted_rows(margins.term_shares, right**2)
    by_row = compute_row_curvature(problem.likelihood, moments, margins.row_curvatures, background)
    first, second = jnp.split(
        multiply_sparse_transposed(tiles, entries, weights * append_squares(left)), 2, axis=1
    )
    scales = _OBSERVED_SHARE / replace_zeros(margins.term_curvatures)[:, None]
    squares = scales * second + (1 - _OBSERVED_SHARE) * second.sum(axis=0) / margins.term_curvatures.sum()
    by_block = (split_by_block(array, point) for array in (by_row, scales * first, squares))
    return tuple(
        Curvature(sum_by_group(design, by_row, power=2), means, squares)
        for design, by_row, means, squares in zip(tiles.designs, *by_block, strict=True)
    )


def update_curvature(tiles: Tiles, problem: Problem, criteria: StoppingCriteria, state: State) -> State:
    """Measure the curvature at the trial point."""
    curvature = compute_curvature(tiles, problem, state.trial)
    return state._replace(
        progress=state.progress._replace(phase=jnp.int32(Phase.STEP)),
        curvature=jax.tree.map(lambda new, old: new.astype(old.dtype), curvature, state.curvature),
    )


def build_preconditioner(
    problem: Problem, curvature: tuple[Curvature, ...], point: Point, loss_gradient: Point, masks: Masks
) -> Callable[[Point], Point]:
    """Return the map from a gradient to the Newton step of a nearly diagonal Hessian.

    The only off-diagonal terms are those between a term's factors and its entry of the center: a rare term's
    few documents have a mean far from zero, which makes that its direction of highest curvature.
    """
    margins, center_norm = problem.margins, norm(point.center)
    totals = replace_zeros(margins.term_curvatures)
    # Where too many tokens are expected, the logarithmic mean makes the center's step exact.
    excess = jnp.maximum(loss_gradient.center / totals, 1e-3)
    term_curvatures = totals * excess / jnp.log1p(excess)
    is_fixed = (problem.mu > 0) & (center_norm == 0)  # Only a proximal step can leave the kink.
    center_inverse = (
        problem.term_mask * ~is_fixed / (term_curvatures + problem.mu / replace_zeros(center_norm))
    )
    inverses = []
    for index, (block, measured, mask) in enumerate(zip(problem.blocks, curvature, masks, strict=True)):
        by_row, means, squares = (array.astype(totals.dtype) for array in measured)
        ridges = problem.compute_ridges(block, point.blocks[index])
        left = _invert_diagonal(by_row, ridges * block.weights, mask, 0 if index else margins.row_peak_shares)
        coupling = means * (term_curvatures * center_inverse)[:, None]
        by_term = term_curvatures[:, None] * abs(squares - means * coupling)
        right = _invert_diagonal(by_term, ridges * problem.term_weights, mask, margins.term_peak_shares)
        inverses.append((left, right, coupling))

    def precondition(gradient: Point) -> Point:
        center, blocks = gradient.center * center_inverse, []
        for factors, (left, right, coupling) in zip(gradient.blocks, inverses, strict=True):
            by_term = (factors.right - coupling * gradient.center[:, None]) * right
            blocks.append(Factors(factors.left * left, by_term))
            center -= dot_rows(coupling, by_term)
        return Point(tuple(blocks), center, _precondition_parameters(problem, gradient.parameters))

    return precondition


def _precondition_parameters(problem: Problem, gradient: Array) -> Array:
    """The prior does not resist a shift of all the terms' parameters, so that gets a separate step."""
    curvatures = problem.margins.parameter_curvatures
    by_term = gradient / (curvatures + problem.likelihood.precision)
    shared = gradient.sum(axis=0) / (curvatures.sum(axis=0) + 1)
    return problem.term_mask[:, None] * (by_term + shared / 2)


def _invert_diagonal(curvature: Array, ridge: Array, mask: Array, peak_shares: Any) -> Array:
    """Invert a diagonal Hessian, damping the rows for which the diagonal is a poor approximation.

    A cell that dominates its row gives that row one direction of far higher curvature than the diagonal's.
    """
    largest_eigenvalues = peak_shares * matmul(curvature / (curvature + ridge), mask)
    return mask / ((curvature + ridge) * jnp.maximum(largest_eigenvalues / _MAX_EIGENVALUE, 1)[:, None])


def clip_direction(problem: Problem, point: Point, masks: Masks, direction: Point) -> Point:
    """Shorten each document's and each term's step to a trust radius.

    The loss is exponential in a few rows, which would otherwise limit the step size of all the others.
    """
    lefts, term_lengths = [], direction.center**2 / _LOGIT_RADIUS**2  # Squared, in units of the radius.
    for block, factors, step, mask in zip(problem.blocks, point.blocks, direction.blocks, masks, strict=True):
        left_squares = dot(factors.left, factors.left * mask) / block.row_count
        right_squares = dot(factors.right, factors.right * mask) / problem.term_mask.sum()
        squared_radius = jnp.maximum(_RELATIVE_RADIUS**2 * left_squares * right_squares, _LOGIT_RADIUS**2)
        row_lengths = dot_rows(step.left, step.left) * (right_squares / squared_radius)
        lefts.append(step.left * jax.lax.rsqrt(jnp.maximum(row_lengths, 1))[:, None])
        term_lengths += dot_rows(step.right, step.right) * (left_squares / squared_radius)
    scales = jax.lax.rsqrt(jnp.maximum(term_lengths, 1))
    rights = (step.right * scales[:, None] for step in direction.blocks)
    parameters = jnp.clip(direction.parameters, -_LOGIT_RADIUS, _LOGIT_RADIUS)
    return Point(tuple(map(Factors, lefts, rights, strict=True)), direction.center * scales, parameters)
