"""Least squares for many outcomes at once, with cluster-robust tests. docs/mathematics.md has the formulas.

The variance is CR2, with Satterthwaite's degrees of freedom (Bell and McCaffrey, 2002), and a joint test is
the approximate Hotelling test of Pustejovsky and Tipton (2018). Both reject too often for a small group with
skewed outcomes, whose sample often has no large value. So such a contrast also gets the pooled variance of
Moulton (1986), and the caller reports the less significant result, as in Angrist and Pischke (2009).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, sparse, special

_EPSILON = 1e-8  # Relative size below which a value is rounding error.
_MAX_SKEWNESS = 0.35  # By the Edgeworth expansion, a 5% t-test then rejects about 8% of true hypotheses.
_MAX_PAIR_CELLS = 16_000_000  # Size limit of each of the two arrays in `_compute_dof`.


class Statistic(NamedTuple):
    """One method's results. Each field broadcasts to rows x outcomes."""

    value: np.ndarray  # A standard error, or an F statistic.
    dof: np.ndarray | int
    max_level: np.ndarray | float = 1.0  # The method applies at significance levels up to this one.


Statistics = dict[str, Statistic]  # By the name of the method.


def compute_skewed_level(variance: np.ndarray, third_cumulant: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the significance level below which an estimate is too skewed for CR2 alone.

    The relative error of a normal tail at z grows with skewness x z^3. The skewness is reduced by a margin
    for its sampling error in few clusters.
    """
    skewness = np.abs(third_cumulant) / np.maximum(variance, 1e-100) ** 1.5 - 3 / max(n_clusters, 1)
    quantile = special.ndtri(0.025) * np.cbrt(_MAX_SKEWNESS / np.maximum(skewness, _EPSILON))
    return np.where(skewness > _MAX_SKEWNESS, 1, 2 * special.ndtr(quantile))


class Regression:
    """The least-squares fit of each outcome on one design, whose columns need not be independent.

    Args:
        design: rows x coefficients.
        outcomes: rows x outcomes.
        clusters: each row's cluster. Rows of different clusters are assumed to be independent.
        sizes: how many observations each row is the mean of. By default, one.
    """

    def __init__(
        self,
        design: Float[np.ndarray, "rows coefficients"],
        outcomes: Float[np.ndarray, "rows outcomes"],
        clusters: Int[np.ndarray, " rows"],
        sizes: np.ndarray | None = None,
    ) -> None:
        self._row_scales = np.ones(len(design)) if sizes is None else np.sqrt(sizes)
        labels, codes = np.unique(clusters, return_inverse=True)
        self._n_clusters = len(labels)
        self._pooled_dof = self._n_clusters - 1
        self._membership = sparse.csr_array((np.ones(len(design)), (codes, np.arange(len(design)))))
        design, outcomes = design * self._row_scales[:, None], outcomes * self._row_scales[:, None]
        self._column_norms = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        left, values, right = np.linalg.svd(design / self._column_norms, full_matrices=False)
        mask = values > _EPSILON * values[0]
        self._basis, self._singular_values, self._row_space = left[:, mask], values[mask], right[mask]
        self._projected = self._basis.T @ outcomes
        self._residuals = outcomes - self._basis @ self._projected
        self._adjusted_basis, self._saturated_directions = self._adjust_for_leverage()
        self._cumulants = {order: self._estimate_cumulants(order) for order in (2, 3)}

    def estimate_contrasts(self, contrasts: np.ndarray) -> tuple[np.ndarray, Statistics]:
        """Return the estimates and standard errors of the rows of `contrasts`, or NaN where there is none."""
        values, robust, dof, pooled, level = np.full((5, len(contrasts), self._residuals.shape[1]), np.nan)
        for row, contrast in enumerate(contrasts / self._column_norms):
            projection = self._row_space @ contrast
            if not projection.any() or _exceeds_rounding(contrast - projection @ self._row_space, contrast):
                continue  # The contrast is not estimable from this design.
            coordinates = projection / self._singular_values
            values[row] = coordinates @ self._projected
            dof[row] = self._compute_dof(coordinates[:, None])
            scores = self._sum_by_cluster(self._adjusted_basis @ coordinates, self._residuals)
            # The floor keeps the rounding error of a constant outcome from being significant.
            robust[row] = np.maximum(np.linalg.norm(scores, axis=0), _EPSILON * np.linalg.norm(coordinates))
            pooled[row], level[row] = self._compute_pooled_error(coordinates)
        return values, {"CR2": Statistic(robust, dof), "pooled": Statistic(pooled, self._pooled_dof, level)}

    def compute_f_statistics(self, column_sets: list[list[int]]) -> tuple[np.ndarray, Statistics]:
        """Return the rank that each set of columns adds to the others, and the F statistics of that gain."""
        ranks, robust, dof, pooled, level = np.full((5, len(column_sets), self._residuals.shape[1]), np.nan)
        for row, columns in enumerate(column_sets):
            others = np.delete(self._singular_values[:, None] * self._row_space, columns, axis=1)
            coordinates = linalg.null_space(others.T, _EPSILON)
            ranks[row] = rank = coordinates.shape[1]
            if not rank or not (wishart_dof := self._compute_dof(coordinates)) > rank - 1 + _EPSILON:
                continue
            dof[row], adjusted = wishart_dof - rank + 1, self._adjusted_basis @ coordinates
            totals, identity = self._membership @ (self._basis @ coordinates), np.eye(rank)
            for outcome, (within, between) in enumerate(zip(*self._cumulants[2], strict=True)):
                scores = self._sum_by_cluster(self._residuals[:, outcome], adjusted)
                covariances = np.array([scores.T @ scores, within * identity + between * totals.T @ totals])
                value = coordinates.T @ self._projected[:, outcome]
                wald = np.linalg.solve(covariances + _EPSILON**2 * identity, value) @ value
                robust[row, outcome], pooled[row, outcome] = wald / rank
            robust[row] *= dof[row] / wishart_dof
            # Several coefficients nearly always have some skewed combination.
            level[row] = self._compute_pooled_error(coordinates[:, 0])[1] if rank == 1 else 1
        return ranks, {"CR2": Statistic(robust, dof), "pooled": Statistic(pooled, self._pooled_dof, level)}

    def _sum_by_cluster(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the weighted sum of each cluster's rows."""
        indices, indptr = self._membership.indices, self._membership.indptr
        return sparse.csr_array((weights[indices], indices, indptr), self._membership.shape) @ rows

    def _adjust_for_leverage(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (I - H)^(-1/2) times each cluster's rows of the basis, and the directions of leverage 1.

        H is the cluster's block of the hat matrix. Clusters of one size share one batched SVD.
        """
        adjusted, saturated = np.empty_like(self._basis), []
        starts, lengths = self._membership.indptr[:-1], np.diff(self._membership.indptr)
        for length in np.unique(lengths):
            rows = self._membership.indices[starts[lengths == length, None] + np.arange(length)]
            left, values, right = np.linalg.svd(self._basis[rows], full_matrices=False)
            complement = 1 - values**2
            scaled = np.where(complement > _EPSILON, values / np.sqrt(np.maximum(complement, _EPSILON)), 0)
            adjusted[rows] = (left * scaled[:, None, :]) @ right
            saturated.append(right[complement <= _EPSILON])
        return adjusted, np.concatenate(saturated)

    def _compute_dof(self, coordinates: np.ndarray) -> float:
        """Return the degrees of freedom of the CR2 covariance of contrasts that are orthogonal columns.

        It is NaN if they depend on a single cluster, whose error does not appear in the residuals, or if they
        are too many. Pairs of clusters are summed for those with the most weight, up to a memory limit.
        """
        if coordinates.size**2 > _MAX_PAIR_CELLS:
            return np.nan
        if _exceeds_rounding(self._saturated_directions @ coordinates, coordinates):
            return np.nan
        coordinates = coordinates / np.linalg.norm(coordinates, axis=0)
        weights, adjusted = self._basis @ coordinates, self._adjusted_basis @ coordinates
        traces = self._membership @ np.vecdot(weights, weights)
        total = traces @ traces + sum(np.sum(self._sum_by_cluster(w, weights) ** 2) for w in weights.T)
        leading = np.argsort(-traces, kind="stable")[: _MAX_PAIR_CELLS // coordinates.size]
        overlaps = np.stack([self._sum_by_cluster(w, self._basis)[leading] for w in adjusted.T], axis=2)
        pairs, blocks = np.tensordot(overlaps, overlaps, (0, 0)), overlaps.mT @ overlaps
        total += np.sum(pairs * (pairs + pairs.transpose(2, 1, 0, 3)))
        total -= np.sum(blocks**2) + np.sum(np.linalg.trace(blocks) ** 2)  # A cluster paired with itself.
        return float(weights.shape[1] * (weights.shape[1] + 1) / total)

    def _estimate_cumulants(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the cumulant of a row's own error, and of the error that the rows of a cluster share."""
        correction = np.sqrt(len(self._basis) / max(len(self._basis) - len(self._singular_values), 1))
        totals, sizes = self._residuals * (correction * self._row_scales[:, None]), self._row_scales**2
        row_sum, row_norm = _sum_powers(totals, order), np.sum(sizes**order)
        cross_sum = _sum_powers(self._membership @ totals, order) - row_sum
        between = cross_sum / max(np.sum((self._membership @ sizes) ** order) - row_norm, _EPSILON * row_norm)
        if order == 2:
            between = between.clip(0, row_sum / row_norm)
        return row_sum / row_norm - between, between

    def _compute_pooled_error(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a contrast's error if all the rows have one distribution, and `compute_skewed_level`."""
        weights = self._basis @ coordinates * self._row_scales
        variance, third_cumulant = (
            within * _sum_powers(weights, order) + between * _sum_powers(self._membership @ weights, order)
            for order, (within, between) in self._cumulants.items()
        )
        return np.sqrt(variance), compute_skewed_level(variance, third_cumulant, self._n_clusters)


def _sum_powers(values: np.ndarray, order: int) -> np.ndarray:
    return np.einsum(",".join(["i..."] * order) + "->...", *[values] * order)  # A cube by ** is slow.


def _exceeds_rounding(part: np.ndarray, reference: np.ndarray) -> bool:
    return bool(np.sum(part**2) > _EPSILON * np.sum(reference**2))
