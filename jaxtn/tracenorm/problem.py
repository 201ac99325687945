"""The problem as the solver reads it: padded arrays in the tiles' order, with every setting traced."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtn.likelihoods import Likelihood
from jaxtn.likelihoods.base import compute_slopes
from jaxtn.linalg.products import sum_by_term
from jaxtn.linalg.spectral import divide_or_zero, dot, norm, replace_zeros, sum_weighted_rows
from jaxtn.linalg.tiles import Design, Tile, Tiles, sum_by_group
from jaxtn.penalties import LogDet, Penalty
from jaxtn.storage import storable
from jaxtn.tracenorm.offsets import LengthPrior, compute_offsets, fit_length_prior, sum_over_observed_rows

MEAN_PRECISION = 0.1
"""The precision of the weak prior that keeps the mean of a likelihood's parameters finite."""


@storable("Factors")
class Factors(NamedTuple):
    """One block's matrix, X = left @ right.T."""

    left: Any
    right: Any


@storable("Point")
class Point(NamedTuple):
    """The variables. Gradients and search directions have this structure too."""

    blocks: tuple[Factors, ...]  # The documents' own, then each level's.
    center: Float[Any, " terms"]
    parameters: Float[Any, "terms n"]  # The likelihood's, for each term.


class Block(NamedTuple):
    """The penalty lam sum(f(sigma)) on the singular values of one matrix A X B.

    For the trace norm f is the identity, and for log-det it is log(1 + concavity sigma) / concavity.
    """

    weights: Float[Any, "rows 1"]  # The diagonal of A^2; 1 for a row without tokens.
    lam: Float[Any, ""]
    edge: Float[Any, ""]  # The largest singular value that sampling noise gives the gradient.
    row_count: Int[Any, ""]  # Of the rows that have a weight.
    full_rank: Int[Any, ""]
    concavity: Float[Any, ""] | None

    def transform_values(self, values: Any) -> Any:
        """Return f(values), for NumPy or JAX arrays."""
        if self.concavity is None:
            return values
        return values.__array_namespace__().log1p(self.concavity * values) / self.concavity

    def compute_slopes(self, values: Any) -> Any:
        """Return f'(values), which scale the ridge of the factors' columns."""
        return 1 if self.concavity is None else 1 / (1 + self.concavity * values)


class Margins(NamedTuple):
    """Weighted sums of the likelihood's `curvature` over each row and each column.

    A peak share is about the fraction of such a sum that its largest cell has.
    """

    row_curvatures: Float[Any, " docs"]
    row_peak_shares: Float[Any, " docs"]
    term_curvatures: Float[Any, " terms"]
    term_peak_shares: Float[Any, " terms"]
    parameter_curvatures: Float[Any, "terms n"]  # Of the loss in the likelihood's parameters.

    @property
    def term_shares(self) -> Array:
        return self.term_curvatures / self.term_curvatures.sum()


class Problem(NamedTuple):
    """Everything that a step reads, except the counts."""

    likelihood: Likelihood
    row_weights: Float[Any, " docs"]  # Zero for padding, and for empty and held-out rows.
    offsets: Float[Any, " docs"]
    length_prior: LengthPrior | None  # None where the user gives the offsets.
    term_totals: Float[Any, " terms"]
    unigram: Float[Any, " terms"]  # Each term's expected fraction of a row's tokens.
    term_exposures: Float[Any, " terms"]  # The weighted sum of exp(offset) over the term's observed cells.
    term_weights: Float[Any, "terms 1"]  # The diagonal of B^2.
    margins: Margins
    blocks: tuple[Block, ...]
    mu: Float[Any, ""]
    doc_power: Float[Any, ""]
    mean_length: Float[Any, ""]
    token_count: Float[Any, ""]
    # The solver divides the objective by this, not by the tokens, which a loss such as Bernoulli's ignores.
    loss_scale: Float[Any, ""]

    @property
    def per_token(self) -> Any:
        """The factor that converts the solver's values to nats per token."""
        return self.loss_scale / self.token_count

    @property
    def term_mask(self) -> Array:
        """1 for each term that has tokens, else 0."""
        return (self.term_totals > 0).astype(self.term_totals.dtype)

    @property
    def is_convex(self) -> bool:
        """Whether the penalty is the trace norm."""
        return self.blocks[0].concavity is None

    def scale_concavity(self, factor: Any) -> Problem:
        """Return the problem with another concavity. Near zero, its penalty is the trace norm."""
        return self._replace(blocks=tuple(b._replace(concavity=b.concavity * factor) for b in self.blocks))

    def compute_column_values(self, block: Block, factors: Factors) -> Array:
        """Return each column's mean weighted squared norm. At an optimum, these are the singular values."""
        left_squares = sum_weighted_rows(block.weights[:, 0], factors.left**2)
        return (left_squares + sum_weighted_rows(self.term_weights[:, 0], factors.right**2)) / 2

    def compute_ridges(self, block: Block, factors: Factors) -> Array:
        """Return the weight of each column's ridge, or one weight for all."""
        if self.is_convex:
            return block.lam
        return block.lam * block.compute_slopes(self.compute_column_values(block, factors))

    def compute_prior_gradient(self, parameters: Array) -> Array:
        """Return the gradient of the Gaussian prior on the likelihood's parameters."""
        mask = self.term_mask[:, None]
        mean = jnp.sum(mask * parameters, axis=0) / mask.sum()
        return mask * (self.likelihood.precision * (parameters - mean) + MEAN_PRECISION * mean / mask.sum())

    def compute_term_penalty(self, point: Point) -> Array:
        """Return the penalty on the center and on the likelihood's parameters."""
        center_penalty = self.mu * norm(point.center)
        if not self.likelihood.n_parameters:
            return center_penalty
        return center_penalty + dot(point.parameters, self.compute_prior_gradient(point.parameters)) / 2


def build_problem(tiles: Tiles, row_weights: Array, likelihood: Likelihood, penalty: Penalty) -> Problem:
    """Compute the penalty's weights. A row of weight w counts as w copies of that row, in every respect."""
    is_logdet = isinstance(penalty, LogDet)  # It has a default strength, which lam replaces.
    if (penalty.lam is None) == (penalty.strength is None) and not (is_logdet and penalty.lam is not None):
        raise ValueError(f"{type(penalty).__name__} needs exactly one of lam and strength")
    level_count, level_factors = len(tiles.levels), jnp.asarray(penalty.level_penalty, tiles.dtype)
    if level_factors.ndim and level_factors.shape != (level_count,):
        raise ValueError(
            f"level_penalty must be one number, or one for each of the {level_count} levels, "
            f"got shape {level_factors.shape}"
        )
    row_weights = row_weights.astype(tiles.dtype)
    term_totals, margins = _compute_margins(tiles, row_weights, likelihood)
    unigram, length_prior = term_totals / term_totals.sum(), None
    offsets, is_informative = jnp.zeros_like(row_weights), tiles.lengths > 0
    if not likelihood.is_normalized:
        unigram, length_prior = fit_length_prior(tiles, row_weights, term_totals)
        length_prior = length_prior if tiles.offsets is None else None
        offsets, is_informative = compute_offsets(tiles, unigram, length_prior)
    row_weights = jnp.where(is_informative, row_weights, 0)
    token_count, term_count = dot(row_weights, tiles.lengths), jnp.sum(term_totals > 0, dtype=jnp.int32)
    doc_power, term_power = (jnp.asarray(p, tiles.dtype) for p in (penalty.doc_power, penalty.term_power))
    term_weights = _divide_by_mean(term_totals, token_count / term_count) ** term_power
    term_variance = jnp.sum(margins.term_shares / term_weights)

    def build_block(design: Design | None, level_factor: Any) -> Block:
        by_row = jnp.stack([row_weights * tiles.lengths, margins.row_curvatures], axis=1)
        sizes, curvatures = sum_by_group(design, by_row, power=2).T
        copies = row_weights if design is None else (sizes > 0).astype(tiles.dtype)
        copy_count = jnp.maximum(copies.sum(), jnp.finfo(tiles.dtype).tiny)
        row_count = jnp.maximum(jnp.sum(copies > 0, dtype=jnp.int32), 1)
        copies = replace_zeros(copies)
        weights = copies * _divide_by_mean(sizes / copies, sizes.sum() / copy_count) ** doc_power
        variance = jnp.sum(copies * curvatures / weights) * term_variance
        edge = jnp.sqrt(variance) * (copy_count**-0.5 + term_count.astype(tiles.dtype) ** -0.5)
        edge = jnp.where(variance > 0, edge, 1)
        lam = level_factor * (penalty.strength * edge if penalty.lam is None else penalty.lam)
        full_rank = jnp.minimum(row_count, term_count)
        concavity = None
        if isinstance(penalty, LogDet):
            mean_curvature = replace_zeros(variance / (copy_count * term_count))
            concavity = mean_curvature / (penalty.scale * edge)
        return Block(weights[:, None], jnp.asarray(lam, tiles.dtype), edge, row_count, full_rank, concavity)

    return Problem(
        likelihood=likelihood,
        row_weights=row_weights,
        offsets=offsets,
        length_prior=length_prior,
        term_totals=term_totals,
        unigram=unigram,
        term_exposures=sum_over_observed_rows(tiles, row_weights * jnp.exp(offsets)),
        term_weights=term_weights[:, None],
        margins=margins,
        blocks=tuple(
            map(build_block, tiles.designs, (1, *jnp.broadcast_to(level_factors, level_count)), strict=True)
        ),
        mu=jnp.asarray(penalty.mu, tiles.dtype),
        doc_power=doc_power,
        mean_length=token_count / row_weights.sum(),
        token_count=token_count,
        loss_scale=jnp.minimum(token_count, margins.term_curvatures.sum()),
    )


def _divide_by_mean(sizes: Array, mean: Array) -> Array:
    """Return sizes / mean, and 1 for a size of zero."""
    return jnp.where(sizes > 0, sizes, replace_zeros(mean)) / replace_zeros(mean)


def _compute_margins(tiles: Tiles, row_weights: Array, likelihood: Likelihood) -> tuple[Array, Margins]:
    """Return each term's weighted total, and the margins of the curvature."""
    token_count, parameter_count = dot(row_weights, tiles.lengths), likelihood.n_parameters

    def sum_tile(tile: Tile, row_weights: Array) -> Any:
        weights = tile.broadcast_to_entries(row_weights, 0) * (tile.counts > 0)
        curvatures = weights * likelihood.curvature(tile.observed_counts)
        cubes = (curvatures / token_count) ** 3  # Dividing first prevents overflow.
        by_entry = [weights * tile.observed_counts, curvatures, cubes]
        for argument in range(1, parameter_count + 1):

            def compute_slope(counts: Array, *arguments: Array, argument: int = argument) -> Array:
                return compute_slopes(likelihood.loss, counts, *arguments)[1][argument]

            zeros = [jnp.zeros_like(weights)] * (parameter_count + 1)
            by_entry.append(
                weights * abs(compute_slopes(compute_slope, tile.observed_counts, *zeros)[1][argument])
            )
        return (tile.sum_entries(curvatures), tile.sum_entries(cubes), jnp.stack(by_entry, axis=1)), ()

    def compute_peak_shares(cubes: Array, curvatures: Array) -> Array:  # The 3-norm is a smooth maximum.
        return divide_or_zero(jnp.where(cubes > 0, cubes, 1e-30) ** (1 / 3) * token_count, curvatures)

    row_curvatures, row_cubes, by_entry = tiles.scan_tiles(sum_tile, row_weights)[0]
    by_term = sum_by_term(tiles, by_entry)
    term_totals, term_curvatures, term_cubes = by_term[:, :3].T
    return term_totals, Margins(
        row_curvatures=row_curvatures,
        row_peak_shares=compute_peak_shares(row_cubes, row_curvatures),
        term_curvatures=term_curvatures,
        term_peak_shares=compute_peak_shares(term_cubes, term_curvatures),
        parameter_curvatures=by_term[:, 3:],
    )
