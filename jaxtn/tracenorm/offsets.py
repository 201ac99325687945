"""Row offsets: what a row's length adds to its logits under a likelihood of independent cells.

The offset is log(length / mean length). A row with missing cells has an unknown length, which is estimated.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtn.linalg.products import sum_by_term
from jaxtn.linalg.spectral import divide_or_zero, dot
from jaxtn.linalg.tiles import Tile, Tiles
from jaxtn.storage import storable

_SCALING_ITERATIONS = 20  # Of iterative proportional fitting, for the terms' shares.
_PRIOR_WEIGHT_RANGE = 1e-6, 1e3


@storable("LengthPrior")
class LengthPrior(NamedTuple):
    """A gamma prior on a row's full length."""

    mean: Any
    weight: Any = _PRIOR_WEIGHT_RANGE[0]  # It counts as much as observing this fraction of a row.


def compute_offsets(tiles: Tiles, shares: Array, prior: LengthPrior | None) -> tuple[Array, Array]:
    """Return each row's offset, and whether the row has information: tokens, missing cells or a given offset.

    Args:
        tiles: the rows.
        shares: each term's expected fraction of a row's tokens.
        prior: None if the model takes its offsets from the user.
    """
    if (prior is None) != (tiles.offsets is not None):
        cause = "with offsets, so these rows need them too" if prior is None else "without offsets"
        raise ValueError(f"the model was fitted {cause}")
    if prior is None:
        return jnp.asarray(tiles.offsets), jnp.ones(tiles.lengths.shape, bool)
    lengths = tiles.lengths
    if tiles.has_missing:
        missing_shares = _sum_missing_shares(tiles, shares)
        evidence = jnp.maximum(1 - missing_shares, 0) + prior.weight
        lengths += missing_shares * (lengths + prior.weight * prior.mean) / evidence
    return jnp.log(jnp.where(lengths > 0, lengths, 0.5) / prior.mean), lengths > 0  # Empty is half a token.


def fit_length_prior(tiles: Tiles, row_weights: Array, term_totals: Array) -> tuple[Array, LengthPrior]:
    """Return the terms' shares and the prior on lengths, from a rank-one Poisson fit."""
    lengths, token_count = tiles.lengths, term_totals.sum()
    shares = term_totals / token_count
    if not tiles.has_missing:
        return shares, LengthPrior(
            token_count / jnp.sum(row_weights * (lengths > 0)), jnp.zeros_like(token_count)
        )

    def rescale_shares(_: Any, shares: Array) -> Array:
        full_lengths = divide_or_zero(lengths, 1 - _sum_missing_shares(tiles, shares))
        shares = divide_or_zero(term_totals, sum_over_observed_rows(tiles, row_weights * full_lengths))
        return shares / shares.sum()

    shares = jax.lax.fori_loop(0, _SCALING_ITERATIONS, rescale_shares, shares)
    observed_shares = jnp.maximum(1 - _sum_missing_shares(tiles, shares), 0)
    row_weights = row_weights * ((lengths > 0) | (observed_shares < 1))
    mean = token_count / dot(row_weights, observed_shares)

    # By the method of moments, split the variance of the observed lengths into sampling noise, which is the
    # mean times Pearson's dispersion, and the variance of the true lengths. All are relative to the mean.
    def sum_squares(tile: Tile, _: Any, shares: Array) -> Any:
        squares = divide_or_zero((tile.observed_counts / mean) ** 2, tile.broadcast_to_entries(shares, 1))
        missing_cells = tile.missing_mask * (tile.broadcast_to_entries(shares, 1) > 0)
        return (tile.sum_entries(squares), tile.sum_entries(missing_cells)), ()

    squares, missing_cells = tiles.scan_tiles(sum_squares, by_term=(shares,))[0]
    relative_lengths = lengths / mean
    pearson = dot(row_weights, divide_or_zero(squares * observed_shares, relative_lengths) - relative_lengths)
    freedom = dot(row_weights * (lengths > 0), jnp.sum(shares > 0) - missing_cells - 1)
    noise = divide_or_zero(pearson, freedom)
    excess = dot(row_weights, (relative_lengths - observed_shares) ** 2 - noise * observed_shares)
    variance = jnp.maximum(excess / dot(row_weights, observed_shares**2), 1e-9)
    return shares, LengthPrior(mean, jnp.clip(noise / variance, *_PRIOR_WEIGHT_RANGE))


def sum_over_observed_rows(tiles: Tiles, values: Float[Array, " docs"]) -> Float[Array, " terms"]:
    """For each term, sum `values` over the rows in which its cell is not missing."""
    if not tiles.has_missing:
        return jnp.full(tiles.shape[1], values.sum())
    missing = tiles.scan_tiles(
        lambda tile, rows: (tile.missing_mask * tile.broadcast_to_entries(rows, 0), ()), values
    )
    return values.sum() - sum_by_term(tiles, missing[0][:, None])[:, 0]


def _sum_missing_shares(tiles: Tiles, shares: Array) -> Array:
    def sum_tile(tile: Tile, _: Any, shares: Array) -> Any:
        return tile.sum_entries(tile.missing_mask * tile.broadcast_to_entries(shares, 1)), ()

    return tiles.scan_tiles(sum_tile, by_term=(shares,))[0]
