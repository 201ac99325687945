"""Elementwise maps of a sparse, non-negative matrix: term weights and conditional information."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from jaxtn.katz import KatzFit, fit_katz, term_entropy_weights
from jaxtn.linalg.operator import Matrix, SparsePlusLowRank

WEIGHTINGS = ("tfidf", "log_entropy", "term_entropy")


def compute_idf(counts: Matrix) -> np.ndarray:
    """Return 1 + log((1 + N) / (1 + df)) for each term, as scikit-learn does."""
    counts = SparsePlusLowRank.from_matrix(counts)
    df = counts.T.sum_by_row((counts.cells.data > 0).astype(np.float64))
    return 1 + np.log((1 + counts.shape[0]) / (1 + df))


def compute_unit_tfidf(counts: sparse.csr_array, idf: np.ndarray) -> sparse.csr_array:
    """Return log(1 + count) times `idf`, with rows scaled to unit length."""
    values, sizes = np.log1p(counts.data) * idf[counts.indices], np.diff(counts.indptr)
    rows = np.repeat(np.arange(len(sizes)), sizes)
    norms = np.sqrt(np.bincount(rows, values**2))[rows]
    values /= np.where(norms > 0, norms, 1)
    return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)


def scale_columns(counts: SparsePlusLowRank, weights: np.ndarray) -> SparsePlusLowRank:
    """Multiply each count by its term's weight."""
    return counts.T.scale_rows(weights).T


def compute_entropy_weights(counts: SparsePlusLowRank) -> np.ndarray:
    """Return 1 - H / log(N + 1) for each term, where H is the entropy of its distribution over documents."""
    shares = _compute_row_shares(counts.T)
    return 1 + counts.T.sum_by_row(xlogy(shares, shares)) / np.log(counts.shape[0] + 1)


def apply_log_entropy(counts: SparsePlusLowRank, weights: np.ndarray) -> SparsePlusLowRank:
    """Multiply log(1 + count) by its term's weight."""
    return scale_columns(counts.replace_values(np.log1p(counts.cells.data)), weights)


def fit_term_model(counts: SparsePlusLowRank, order: float = 1) -> KatzFit:
    """Fit a smoothed G<order> to each term's integer counts."""
    return fit_katz(counts.cells, int(order) if float(order).is_integer() else order)  # type: ignore[arg-type]


def apply_term_entropy(counts: SparsePlusLowRank, fit: KatzFit) -> SparsePlusLowRank:
    """Replace each count by its surprisal, minus that of 0. It is negative for a rarely absent term."""
    return SparsePlusLowRank.from_matrix(term_entropy_weights(fit, counts.cells))


def apply_observed(counts: SparsePlusLowRank) -> SparsePlusLowRank:
    """Return -log(y / n) where y > 0, and 0 elsewhere: an absent term gets the value of probability 1."""
    shares = _compute_row_shares(counts)
    return counts.replace_values(-xlogy(shares > 0, shares))


def fit_dirichlet_prior(counts: SparsePlusLowRank, tau: float | None = None) -> np.ndarray:
    """Return the pseudo-counts tau b. By default tau is the mean row total."""
    if tau is not None and not 0 < tau < np.inf:
        raise ValueError(f"information_dirichlet needs positive pseudo-counts, not {tau:g}")
    return (tau or counts.cells.data.sum() / counts.shape[0] or 1.0) * _compute_background(counts)


def apply_dirichlet(counts: SparsePlusLowRank, prior: np.ndarray) -> SparsePlusLowRank:
    """Return -log((y + tau b) / (n + tau)), which is sparse plus rank two."""
    part = counts.replace_values(-np.log1p(counts.cells.data / counts.T.broadcast_rows(prior)))
    return part.add_outer(np.log(counts.compute_l1_norms() + prior.sum()), 1.0).add_outer(1.0, -np.log(prior))


def fit_interpolation(counts: SparsePlusLowRank, weight: float = 0.5) -> np.ndarray:
    """Return the background's part w b of each probability."""
    if not 0 < weight < 1:
        raise ValueError(f"information_interpolated needs a weight between 0 and 1, not {weight:g}")
    return weight * _compute_background(counts)


def apply_interpolated(counts: SparsePlusLowRank, floor: np.ndarray) -> SparsePlusLowRank:
    """Return -log((1 - w) y / n + w b), which is sparse plus rank one."""
    ratios = (1 - floor.sum()) * _compute_row_shares(counts) / counts.T.broadcast_rows(floor)
    return counts.replace_values(-np.log1p(ratios)).add_outer(1.0, -np.log(floor))


def _compute_row_shares(counts: SparsePlusLowRank) -> np.ndarray:
    """Return each stored value as a share of its row's total."""
    totals = counts.compute_l1_norms()
    return counts.cells.data / counts.broadcast_rows(np.where(totals > 0, totals, 1.0))


def _compute_background(counts: SparsePlusLowRank) -> np.ndarray:
    """Return the terms' shares of the corpus. An unobserved term gets half the smallest positive total."""
    totals = counts.T.compute_l1_norms()
    totals[totals == 0] = totals[totals > 0].min() / 2 if totals.any() else 1.0
    return totals / totals.sum()
