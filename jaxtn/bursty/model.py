"""The mixture model: fitting its gate on held-out documents, and predicting in blocks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse, special

from jaxtn.bursty.features import GateFeatures, build_features, compute_term_statistics
from jaxtn.bursty.gate import Examples, Gate, fit_gate, initialize_gate
from jaxtn.bursty.neighbors import NeighborIndex
from jaxtn.corpus.splits import compute_hash_quantiles, deal_tokens
from jaxtn.linalg.threads import map_in_threads
from jaxtn.scoring.ranking import find_top_k
from jaxtn.storage import storable
from jaxtn.tracenorm.distributions import Softmax

_MAX_FRACTION = 0.2  # The largest fraction of the rows that is held out to train the gate.
_MIN_ROWS, _MAX_ROWS = 5, 3000  # The limits on their number.
_TARGET_TOKENS, _TARGET_ROWS = 120_000, 600  # Within those limits, both of these are reached.
_VALIDATION_STRIDE = 6  # One held-out document in this many is used for early stopping instead of training.
_MAX_LENGTH_RATIO = 3  # A row's weight is limited to this many times the 90th percentile of the lengths.
_SPLIT_WEIGHTS = (1, 1, 1, 1 / 3, 1 / 8)  # Of the examples that observe 1/2, 1/2, 3/4, 1/4 and 1/16 of a row.
_SAMPLED_TERMS = 192  # The cells per training example.
_BLOCK_CELLS, _BLOCK_ROW_BOUNDS = 2**17, (16, 64)  # A block fits the cache, but has enough rows for BLAS.
_MAX_BLOCK_CELLS = 2**21  # The limit on a block's memory, which takes precedence.


class Context(NamedTuple):
    """What a prediction is conditioned on, row by row."""

    observed: sparse.csr_array
    modeled: Softmax  # The trace-norm model's fold-in of `observed`.
    excluded: np.ndarray | None = None  # A training document to exclude from the neighbors, or -1.


@storable("Mixture", neighbors="neighbours")
class Mixture(NamedTuple):
    """The state for prediction, except the trace-norm model. `terms` is from `compute_term_statistics`."""

    neighbors: NeighborIndex
    terms: np.ndarray
    gate: Gate

    def predict_proba(self, context: Context) -> np.ndarray:
        """Return the rows' distributions. An empty row gets the unigram."""
        result = np.empty(context.observed.shape)

        def fill_rows(rows: slice, mixed: np.ndarray) -> None:
            np.divide(mixed, mixed.sum(axis=1, keepdims=True, dtype=float), out=result[rows])

        self._map_predictions(fill_rows, context)
        return result

    def score_rows(self, context: Context, heldout: sparse.csr_array) -> np.ndarray:
        """Return each row's log-likelihood of `heldout`."""

        def score_block(rows: slice, mixed: np.ndarray) -> np.ndarray:
            cells = heldout[rows].tocoo()
            logs = np.log(mixed[cells.coords] / mixed.sum(axis=1, dtype=float)[cells.row])
            return np.bincount(cells.row, cells.data * logs, len(mixed))

        return np.concatenate(self._map_predictions(score_block, context))

    def _map_predictions[T](self, function: Callable[[slice, np.ndarray], T], context: Context) -> list[T]:
        """Call `function` on each block of rows with its unnormalized distributions, in threads."""
        term_inputs = self.gate.embed_terms(self.terms.T[:, None])

        def predict_block(rows: slice, features: GateFeatures) -> T:
            mixed = self.gate.mix_tiles(features, term_inputs)
            mixed[features.rows[0, :, 0] == 0] = self.terms[:, 0]
            return function(rows, mixed)

        return list(_map_features(predict_block, self.neighbors, self.terms, context))


def select_held_out_rows(counts: sparse.csr_array) -> np.ndarray:
    """Return the rows to train the gate on, ordered by content hash; none if too few differ."""
    rows = np.flatnonzero(np.diff(counts.indptr))
    quantiles = compute_hash_quantiles(counts[rows])
    target_fraction = max(_TARGET_TOKENS / counts.sum(), _TARGET_ROWS / len(rows))
    fraction = min(_MAX_FRACTION, _MAX_ROWS / len(rows), target_fraction)
    order = np.argsort(quantiles, kind="stable")[: np.sum(quantiles < fraction)]
    return rows[order if len(np.unique(quantiles[order])) >= _MIN_ROWS else []]


def fit_mixture(
    counts: sparse.csr_array, rows: np.ndarray, fold_in: Callable[[sparse.csr_array], Softmax]
) -> tuple[Mixture, bool]:
    """Train the gate on `rows`, which must be held out from the model behind `fold_in`.

    Each of them has every other row as a possible neighbor, as a new document would. Also returns whether
    there were enough examples to train; if not, the weights are constants.
    """
    neighbors, terms = NeighborIndex.from_counts(counts), compute_term_statistics(counts)
    if len(rows):
        observed, heldout, source_indices = _split_documents(counts[rows[:_MAX_ROWS]])
        validation_mask = np.unique(source_indices, return_inverse=True)[1] % _VALIDATION_STRIDE == 0
        if not validation_mask.all():
            training_terms = compute_term_statistics(counts[np.setdiff1d(np.arange(counts.shape[0]), rows)])
            context = Context(observed, fold_in(observed), excluded=rows[source_indices])
            examples = _sample_examples(neighbors, training_terms, context, heldout)
            return Mixture(neighbors, terms, fit_gate(examples, validation_mask)), True
    features = build_features(counts[:1], terms[None, :, 0], neighbors.find_neighbors(counts[:1]), terms)
    return Mixture(neighbors, terms, initialize_gate(features)), False


def _map_features[T](
    function: Callable[[slice, GateFeatures], T], index: NeighborIndex, terms: np.ndarray, context: Context
) -> Iterator[T]:
    """Call `function` on each block of rows with its features, in threads, and yield in order."""
    block_rows = int(np.clip(_BLOCK_CELLS // len(terms), *_BLOCK_ROW_BOUNDS))
    block_rows = max(1, min(block_rows, _MAX_BLOCK_CELLS // max(index.counts.shape)))
    left, right, center = (np.asarray(part, np.float32) for part in context.modeled)

    def process_block(start: int) -> T:
        rows = slice(start, start + block_rows)
        counts, modeled = context.observed[rows], special.softmax(left[rows] @ right.T + center, axis=1)
        excluded = None if context.excluded is None else context.excluded[rows]
        return function(rows, build_features(counts, modeled, index.find_neighbors(counts, excluded), terms))

    return map_in_threads(process_block, range(0, context.observed.shape[0], block_rows))


def _split_documents(counts: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
    """Split each row in several ways, so that the gate is trained on short and long contexts.

    Returns the observed counts, the weighted held-out counts, and each example's source row.
    """
    first, second = deal_tokens(counts)
    quarter = deal_tokens(first)[0]
    parts = [first, second, first + deal_tokens(second)[0], quarter, deal_tokens(deal_tokens(quarter)[0])[0]]
    lengths = counts.sum(axis=1)
    weights = np.outer(_SPLIT_WEIGHTS, np.minimum(_MAX_LENGTH_RATIO * np.quantile(lengths, 0.9) / lengths, 1))
    observed, sources = sparse.vstack(parts, format="csr"), np.tile(np.arange(len(lengths)), len(parts))
    heldout = sparse.csr_array(sparse.diags_array(weights.ravel()) @ (counts[sources] - observed).maximum(0))
    keep_mask = (observed.sum(axis=1) > 0) & (heldout.sum(axis=1) > 0)
    return observed[keep_mask], heldout[keep_mask], sources[keep_mask]


def _sample_examples(
    neighbors: NeighborIndex, terms: np.ndarray, context: Context, heldout: sparse.csr_array
) -> Examples:
    def sample_block(rows: slice, features: GateFeatures) -> Examples:
        targets, rng = heldout[rows].astype(np.float32).toarray(), np.random.default_rng(rows.start)
        sizes = features.modeled + features.averages[1] + features.observed / features.rows[0]
        columns, weights = sample_by_priority(sizes + 2 * targets / targets.sum(axis=1, keepdims=True), rng)
        targets = np.take_along_axis(targets, columns, axis=1)
        return Examples(features.take_columns(columns), targets * weights, weights)

    blocks = _map_features(sample_block, neighbors, terms, context)
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-2, dtype=np.float32), *blocks)


def sample_by_priority(
    sizes: np.ndarray, rng: np.random.Generator, sample_size: int = _SAMPLED_TERMS
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `sample_size` distinct columns per row, favoring large `sizes`, with weights for unbiased sums."""
    priorities = np.pad(sizes / (1 - rng.random(sizes.shape, sizes.dtype)), ((0, 0), (0, 1)))
    columns = find_top_k(priorities, sample_size + 1)
    threshold, columns = np.take_along_axis(priorities, columns[:, -1:], axis=1), columns[:, :-1]
    return columns, np.maximum(threshold / np.take_along_axis(sizes, columns, axis=1), 1)
