"""Fold-in: the embedding of a document under fixed term factors.

For each row this minimizes the loss at the logits `center + right u`, plus ridge |u|^2 / 2. Each row runs its
own L-BFGS and has its own stopping test, so its result does not depend on its batch.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxtn.likelihoods import Likelihood, Multinomial
from jaxtn.linalg.products import multiply_sparse
from jaxtn.linalg.spectral import dot_rows, sum_weighted_rows
from jaxtn.linalg.tiles import Tile, Tiles, wrap_dense_counts
from jaxtn.tracenorm.offsets import LengthPrior, compute_offsets
from jaxtn.tracenorm.solver.curvature import append_squares, compute_entry_curvatures, compute_row_curvature
from jaxtn.tracenorm.solver.implicit import differentiate_implicitly
from jaxtn.tracenorm.solver.objective import TileColumns, compute_tile_loss, scan_with_terms
from jaxtn.tracenorm.solver.quasi_newton import (
    SecantPair,
    adapt_step_size,
    compute_direction,
    is_improvement,
    push_secant_pair,
    select_tree,
)

TOLERANCE = 1e-3
"""A row stops when its next step is this fraction of its embedding's norm."""
BFLOAT16_TOLERANCE = 4e-3
"""The smallest tolerance that products in bfloat16 can resolve."""
MAX_STEPS = 400
_SECANT_PAIR_COUNT = 4
_MIN_STEP_SIZE = 1e-12
# Near its optimum a row stops once gradient / ridge, an upper bound on its error, is within the first number
# of tolerances, or its step size is below the second. Rounding to bfloat16 leaves a larger gradient.
_STOPPING_LIMITS = {False: (8, _MIN_STEP_SIZE), True: (32, 0.05)}


class Basis(NamedTuple):
    """The part of a fit that embeds new documents. A term whose share is zero had no training token."""

    likelihood: Likelihood
    right: Float[Any, "terms width"]  # The documents' own columns, then those of each level.
    free_mask: Float[Any, " width"]  # 1 in the columns that a fold-in optimizes.
    center: Float[Any, " terms"]
    parameters: Float[Any, "terms n"]
    shares: Float[Any, " terms"]  # The training unigram.
    lam: Any
    doc_power: Any
    mean_length: Any
    length_prior: LengthPrior | None = None

    def map_terms(self, function: Callable[[Any], Any]) -> Basis:
        """Apply a function to each array that has a row for each term."""
        names = "right", "center", "parameters", "shares"
        return self._replace(**{name: function(getattr(self, name)) for name in names})

    def compute_ridge(self, lengths: Array) -> Array:
        """Return a column of the weights of |u|^2 / 2 for documents of these lengths."""
        return self.lam * (jnp.where(lengths > 0, lengths / self.mean_length, 1) ** self.doc_power)[:, None]

    def compute_offsets(self, tiles: Tiles) -> tuple[Array, Array]:
        """Return each row's offset, and whether the row has any information."""
        if self.likelihood.is_normalized:
            return jnp.zeros_like(tiles.lengths), tiles.lengths > 0
        return compute_offsets(tiles, self.shares, self.length_prior)

    def scan_tiles(self, tiles: Tiles, function: Callable[..., Any], by_row: Any) -> Any:
        """Return `function(tile, rows, columns)` of all the tiles."""
        center = self.center
        if self.likelihood.is_normalized:  # This keeps the exponentials in range.
            center -= jnp.max(jnp.where(tiles.zero_weights > 0, jax.lax.stop_gradient(center), -jnp.inf))
        by_term = jnp.where(tiles.zero_weights > 0, center, 0), self.parameters, self.right
        return scan_with_terms(tiles, lambda *arguments: (function(*arguments), ()), by_row, by_term)[0]


class _RowState(NamedTuple):
    """The L-BFGS state of each row of a tile."""

    left: Array
    losses: Array
    gradient: Array
    trial: Array
    secant_pairs: tuple[SecantPair, ...]
    preconditioner_scale: Array
    step_size: Array
    steps: Array
    is_running: Array


@jax.jit
def fold_in(
    counts: Float[Array, "docs terms"],
    components: Float[Array, "rank terms"],
    centre: Float[Array, " terms"],
    ridge: Float[Array, " docs"] | ScalarLike,
    tol: ScalarLike = TOLERANCE,
) -> Float[Array, "docs rank"]:
    """Embed dense counts under the multinomial. It works under `vmap` and `grad`.

    Args:
        counts: the documents.
        components: the term factors.
        centre: the logits that all the rows share.
        ridge: lam times each row's squared weight, lam (n / mean n)^doc_power.
        tol: a row stops when its next step is this fraction of its norm.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxtn.tracenorm.foldin import fold_in
        >>> fold_in(jnp.array([[3.0, 1]]), jnp.array([[1.0, -1]]), jnp.zeros(2), 1e-6).round(2)
        Array([[0.55]], dtype=float32)
    """
    tiles, right = wrap_dense_counts(counts.astype(components.dtype)), components.T
    basis = Basis(
        likelihood=Multinomial(),
        right=right,
        free_mask=jnp.ones_like(right[0]),
        center=centre,
        parameters=right[:, :0],
        shares=jax.nn.softmax(centre),
        lam=jnp.where(tiles.lengths > 0, ridge, 1).astype(right.dtype)[:, None],
        doc_power=0,
        mean_length=1,
    )
    return embed_differentiably(tiles, basis, jnp.zeros((len(counts), len(components)), right.dtype), tol)


def embed_tiles(
    tiles: Tiles, basis: Basis, left: Array, tol: Any, max_steps: Any
) -> tuple[Array, Array, Array]:
    """Fold in every row, starting from `left`. The tiles must contain only the basis's terms.

    Returns:
        The embedding, each row's loss, and whether the row was still running after `max_steps`.
    """

    def embed_tile(tile: Tile, rows: Any, columns: TileColumns) -> Any:
        left, inverse_curvature, ridge, offsets, is_informative = rows

        def evaluate_rows(left: Array) -> tuple[Array, Array]:
            losses, gradient = _evaluate_tile(tile, basis.likelihood, left, offsets, columns)
            return losses[:, None], basis.free_mask * (gradient + ridge * left)

        zeros, zero = jnp.zeros_like(left), jnp.zeros_like(offsets)[:, None]
        initial = _RowState(
            left=left,
            losses=zero,
            gradient=zeros,
            trial=_round_to_operand(tile, left),
            secant_pairs=(SecantPair(zeros, zeros, zero),) * _SECANT_PAIR_COUNT,
            preconditioner_scale=zero + 0.5,
            step_size=zero + 1,
            steps=jnp.int32(0),
            is_running=is_informative[:, None],
        )
        final = jax.lax.while_loop(
            lambda state: state.is_running.any() & (state.steps < max_steps),
            lambda state: _take_row_step(tile, state, evaluate_rows, inverse_curvature, ridge, tol),
            initial,
        )
        return final.left, final.losses[:, 0], final.is_running[:, 0]

    ridge = basis.compute_ridge(tiles.lengths)
    by_row = left, _invert_curvature(tiles, basis), ridge, *basis.compute_offsets(tiles)
    return basis.scan_tiles(tiles, embed_tile, by_row)


def embed_differentiably(
    tiles: Tiles, basis: Basis, left: Array, tol: Any, max_steps: Any = MAX_STEPS
) -> Array:
    """Like `embed_tiles`, but return only the embedding, with its implicit derivative in the basis."""
    fixed_tiles, fixed_basis, fixed_left = jax.lax.stop_gradient((tiles, basis, left))
    is_free = basis.free_mask > 0

    def compute_gradient(free_left: Array) -> Array:
        offsets = basis.compute_offsets(tiles)[0]
        gradient = evaluate_rows(tiles, basis, jnp.where(is_free, free_left, left), offsets)[1]
        return basis.free_mask * (gradient + basis.compute_ridge(tiles.lengths) * free_left)

    minimizer = embed_tiles(fixed_tiles, fixed_basis, fixed_left, tol, max_steps)[0] * is_free
    inverse = _invert_curvature(fixed_tiles, fixed_basis)
    minimizer = differentiate_implicitly(
        compute_gradient, minimizer, lambda array: array * inverse, _dot_by_row, 5 * tol, MAX_STEPS
    )
    return jnp.where(is_free, minimizer, left)


def evaluate_rows(tiles: Tiles, basis: Basis, left: Array, offsets: Array) -> tuple[Array, Array]:
    """Return each row's loss, and its gradient with respect to `left`."""
    return basis.scan_tiles(
        tiles,
        lambda tile, rows, columns: _evaluate_tile(tile, basis.likelihood, rows[0], rows[1], columns),
        (left, offsets),
    )


def score_rows(tiles: Tiles, basis: Basis, left: Array, offsets: Array) -> Array:
    """Return the log-probability of each row's observed cells. Every held-out score sums these."""
    likelihood = basis.likelihood

    def sum_constants(tile: Tile, _: Any) -> Any:  # What the loss omits, such as Poisson's log y!.
        arguments = tile.observed_counts, *[jnp.zeros_like(tile.counts)] * (1 + likelihood.n_parameters)
        constants = likelihood.log_probability(*arguments) + likelihood.loss(*arguments)
        return tile.sum_entries(jnp.where(tile.counts > 0, constants, 0)), ()

    losses = evaluate_rows(replace(tiles, use_bfloat16=False), basis, left, offsets)[0]
    return -losses if likelihood.is_normalized else tiles.scan_tiles(sum_constants)[0] - losses


def _evaluate_tile(
    tile: Tile, likelihood: Likelihood, left: Array, offsets: Array, columns: TileColumns
) -> tuple[Array, Array]:
    loss = compute_tile_loss(tile, likelihood, left, offsets, columns)
    return loss.losses, loss.slopes.multiply(columns.right) * loss.scales[:, None]


def _invert_curvature(tiles: Tiles, basis: Basis) -> Array:
    """Return the inverse of the diagonal of each row's Hessian, and zero in the columns that are not free."""
    columns = jnp.concatenate([append_squares(basis.right), jnp.ones_like(basis.shares)[:, None]], axis=1)
    sums = multiply_sparse(tiles, compute_entry_curvatures(tiles, basis.likelihood), columns)
    background = sum_weighted_rows(basis.shares, basis.right**2)
    curvature = compute_row_curvature(basis.likelihood, sums[:, :-1], sums[:, -1], background)
    return basis.free_mask / (curvature + basis.compute_ridge(tiles.lengths))


def _dot_by_row(a: Array, b: Array) -> Array:
    return dot_rows(a, b)[:, None]


def _round_to_operand(tile: Tile, left: Array) -> Array:
    """Round to a point that the products represent exactly, so that the loss is exact there."""
    return jax.lax.reduce_precision(left, 8, 7) if tile.use_bfloat16 else left


def _take_row_step(
    tile: Tile,
    state: _RowState,
    evaluate: Callable[..., Any],
    inverse_curvature: Array,
    ridge: Array,
    tol: Any,
) -> _RowState:
    losses, gradient = evaluate(state.trial)
    displacement, is_first = state.trial - state.left, state.steps == 0
    increase = losses - state.losses + _dot_by_row(displacement, ridge * (state.left + displacement / 2))
    rounding_error = 30 * jnp.finfo(increase.dtype).eps * (abs(losses) + ridge[:, :1])
    improved = is_improvement(
        increase, rounding_error, _dot_by_row(displacement, gradient + state.gradient) <= 0
    )
    accepted = (
        state.is_running & jnp.isfinite(increase + _dot_by_row(gradient, gradient)) & (improved | is_first)
    )

    gradient_change = gradient - state.gradient
    pairs = push_secant_pair(
        state.secant_pairs, displacement, gradient_change, accepted & ~is_first, _dot_by_row
    )
    left, losses, gradient = select_tree(accepted, (state.trial, losses, gradient), tuple(state[:3]))
    direction, scale = compute_direction(
        gradient, pairs, lambda array: array * inverse_curvature, state.preconditioner_scale, _dot_by_row
    )
    step_size = adapt_step_size(state.step_size, accepted, 1)

    slack, min_step_size = _STOPPING_LIMITS[tile.use_bfloat16]
    error_bound = gradient / (slack * ridge)
    squared_error = jnp.maximum(_dot_by_row(direction, direction), _dot_by_row(error_bound, error_bound))
    squared_norm = _dot_by_row(left, (inverse_curvature > 0) * left) + 1e-6
    step_size_limit = jnp.where(squared_error < 1e-3 * squared_norm, min_step_size, _MIN_STEP_SIZE)
    is_running = state.is_running & (squared_error > tol**2 * squared_norm) & (step_size > step_size_limit)
    is_running &= (_dot_by_row(displacement, displacement) > 0) | is_first
    trial = _round_to_operand(tile, left - step_size * direction)
    return _RowState(left, losses, gradient, trial, pairs, scale, step_size, state.steps + 1, is_running)
