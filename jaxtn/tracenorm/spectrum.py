"""The spectrum of the gradient at X = 0, for estimates of the rank and the range of strengths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.bounds import compute_ritz_values
from jaxtn.linalg.operator import SparsePlusLowRank
from jaxtn.penalties import Penalty
from jaxtn.tracenorm import sizing
from jaxtn.tracenorm.data import Data, Table
from jaxtn.tracenorm.driver import compute_problem
from jaxtn.tracenorm.problem import Problem

_LANCZOS_STEPS = 20
# The optimum's rank is a fraction of the number of the gradient's singular values above lam. That fraction is
# about this linear function of the root of the table's density, within these limits.
_RANK_INTERCEPT, _RANK_SLOPE, _RANK_FRACTION_LIMITS = 0.08, 1.4, (0.22, 0.8)
_SMALL_TABLE_CELLS, _SMALL_TABLE_FRACTION = 15_000_000, 0.32  # Extra columns cost little on a small table.


class Spectrum(NamedTuple):
    """Estimated singular values of one block, ascending, and how many others exceed each."""

    values: np.ndarray
    counts: np.ndarray
    rank_fraction: float

    def estimate_rank(self, lam: float) -> float:
        """Estimate the rank of the optimum."""
        return self.rank_fraction * float(np.interp(lam, self.values, self.counts))

    def find_value(self, count: float) -> float:
        """Estimate the singular value that `count` others exceed."""
        return float(np.interp(count, self.counts[::-1], self.values[::-1]))


def estimate_spectra(table: Table, problem: Problem) -> list[Spectrum]:
    """Estimate each block's spectrum by Lanczos quadrature. `problem` is on the host."""
    (row_count, term_count), counts = table.shape, table.counts
    entry_weights = np.repeat(problem.row_weights[:row_count], np.diff(counts.indptr))
    curvatures = np.asarray(problem.likelihood.curvature(counts.data)) * entry_weights
    observed = sparse.csr_array((curvatures, counts.indices, counts.indptr), shape=counts.shape)
    row_totals = problem.margins.row_curvatures[:row_count, None].astype(np.float64)
    shares = np.asarray(problem.margins.term_shares[:term_count, None], np.float64)
    spectra = []
    for design, block in zip((None, *table.designs), problem.blocks, strict=True):
        by_group = (
            (observed, -row_totals)
            if design is None
            else ((design.T @ observed).tocsr(), -design.T @ row_totals)
        )
        matrix = SparsePlusLowRank(*by_group, shares)
        matrix = matrix.scale_rows(block.weights[: matrix.shape[0], 0] ** -0.5).T
        matrix = matrix.scale_rows(problem.term_weights[:term_count, 0] ** -0.5)
        tall = matrix if matrix.shape[0] > matrix.shape[1] else matrix.T
        squares, weights = compute_ritz_values(lambda x, a=tall: a.T @ (a @ x), tall.shape[1], _LANCZOS_STEPS)  # type: ignore[misc]
        order = np.argsort(-squares)
        counts_above = np.cumsum(weights[order]) - weights[order] / 2
        values = np.sqrt(squares[order].clip(min=0))
        rank_fraction = _estimate_rank_fraction(abs(by_group[1][:, 0]), shares[:, 0])
        spectra.append(Spectrum(values[::-1], counts_above[::-1], rank_fraction))
    return spectra


def _estimate_rank_fraction(row_totals: np.ndarray, shares: np.ndarray) -> float:
    levels = np.linspace(0.0025, 0.9975, 200)
    means = np.outer(np.quantile(row_totals, levels), np.quantile(shares, levels))
    density = np.mean(means / (1 + means))
    fraction = float(np.clip(_RANK_INTERCEPT + _RANK_SLOPE * density**0.5, *_RANK_FRACTION_LIMITS))
    is_small = len(row_totals) * len(shares) < _SMALL_TABLE_CELLS
    return max(fraction, _SMALL_TABLE_FRACTION) if is_small else fraction


def estimate_widths(
    table: Table,
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    max_rank: int | None,
    spectra: Sequence[Spectrum] | None = None,
) -> tuple[int, ...]:
    """Return a width for each block that should exceed the optimum's rank."""
    block_count = len(data.tiles.designs)
    narrowest, widest = (
        sizing.choose_widths(data.tiles, [rank] * block_count, max_rank) for rank in (0, np.inf)
    )
    if narrowest == widest:
        return widest
    problem = compute_problem(data, likelihood, penalty)
    pairs = zip(spectra or estimate_spectra(table, problem), problem.blocks, strict=True)
    ranks = [spectrum.estimate_rank(block.lam) for spectrum, block in pairs]
    return sizing.choose_widths(data.tiles, ranks, max_rank)
