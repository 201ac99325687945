"""For each document and term: the predictions that are mixed, and the features that the gate weighs them by.

The formulas take JAX arrays in training and NumPy arrays in prediction. Features are on the first axis.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from jaxtn.bursty.neighbors import Neighborhood
from jaxtn.katz import fit_katz
from jaxtn.katz.arrays import Array, get_namespace
from jaxtn.scoring.perplexity import unigram

_MIN_PROBABILITY = 1e-20  # Added to the trace-norm probabilities, which are divided by.
_MAX_COUNT, _MIN_RATE = 1e9, 1e-9  # Counts and Katz rates are clipped, so that the logits are finite.


class GateFeatures(NamedTuple):
    """The gate's raw inputs, in float32. The cells are all the terms, or a sample for each row."""

    modeled: Array  # rows x cells: the trace-norm model's probability.
    observed: Array  # rows x cells: the observed count.
    nearest: Array  # rows x cells: the count in the nearest training document.
    averages: Array  # powers x rows x cells: the neighbors' distributions.
    terms: Array  # 4 x (rows, or 1) x cells: from `compute_term_statistics`.
    rows: Array  # 9 x rows x 1: see `build_features`.

    def take_columns(self, columns: np.ndarray) -> GateFeatures:
        """Keep the terms `columns[i]` of each row i."""
        cells = ..., np.arange(len(columns))[:, None], columns
        return GateFeatures._make([*(part[cells] for part in self[:4]), self.terms[:, 0, columns], self.rows])

    def slice_tile(self, rows: slice, cells: slice) -> GateFeatures:
        """Return a rectangle of features whose cells are all the terms."""
        parts = (array[..., rows, cells] for array in self[:4])
        return GateFeatures._make([*parts, self.terms[..., cells], self.rows[:, rows]])


def compute_term_statistics(counts: sparse.csr_array) -> np.ndarray:
    """Return, for each term, its share of the tokens and the logits of Katz's P_0, P_1 and P_2."""
    rates = fit_katz(counts.ceil().minimum(_MAX_COUNT), order=2).rates
    return np.column_stack([unigram(counts), logit(rates.clip(_MIN_RATE, 1 - _MIN_RATE))]).astype(np.float32)


def build_features(
    counts: sparse.csr_array, modeled: np.ndarray, neighborhood: Neighborhood, terms: np.ndarray
) -> GateFeatures:
    """Return the features of a block of observed `counts`, over all terms."""
    averages, nearest, cosines = neighborhood
    observed, modeled = counts.astype(np.float32).toarray(), modeled.astype(np.float32) + _MIN_PROBABILITY
    lengths, nearest_lengths = observed.sum(axis=1), nearest.sum(axis=1)
    overlap = np.minimum(observed, nearest).sum(axis=1)
    repetition = np.log((lengths + 1) / (np.diff(counts.indptr) + 1))
    rows = [lengths, nearest_lengths, repetition, overlap / (lengths + 1), overlap / (nearest_lengths + 1)]
    by_row = np.stack([*rows, *cosines.T], dtype=np.float32)[..., None]
    return GateFeatures(modeled, observed, nearest, averages, terms.T.copy()[:, None], by_row)


def predict_components(features: GateFeatures) -> list[Array]:
    """Return the cells' probabilities under each component: trace-norm, unigram, repeats, nearest, averages.

    "repeats" is the observed share times Katz's probability of another occurrence. "nearest" is the excess of
    the nearest document over the observed counts: the rest of the text, if the two are duplicates.
    """
    xp, (modeled, observed, nearest, averages, terms, rows) = get_namespace(features), features
    repeats = observed / ((1 + xp.exp(-xp.where(observed > 1, terms[3], terms[2]))) * (rows[0] + 1))
    excess = (xp.maximum(nearest, observed) - observed) / (rows[1] + 1)
    return [modeled, terms[0], repeats, excess, *averages]


def encode_cells(features: GateFeatures) -> Array:
    """Return the gate's inputs for each cell."""
    xp, (modeled, observed, nearest, averages, terms, _) = get_namespace(features), features
    ratios = xp.stack([modeled / terms[0], 1 + observed, 1 + nearest])
    logs = xp.log(xp.concatenate([ratios, 0.1 + averages / modeled]))  # The offset keeps the log finite.
    return xp.concatenate([logs[:2], xp.minimum(observed, 1)[None], logs[2:]])


def encode_terms(terms: Array) -> Array:
    """Return the gate's inputs for each term, from `GateFeatures.terms`."""
    xp = get_namespace(terms)
    return xp.concatenate([xp.log(terms[:1]), terms[1:]])


def encode_rows(rows: Array) -> Array:
    """Return the gate's inputs for each row, from `GateFeatures.rows`."""
    xp = get_namespace(rows)
    return xp.concatenate([xp.log1p(rows[:2]), rows[2:]])
