"""`BurstyModel` against the strongest baseline, neighbors with a cache, with and without near-duplicates."""

from functools import lru_cache

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import optimize, sparse
from sklearn.feature_extraction.text import TfidfTransformer

from experiments.harness import Context
from jaxtn.corpus.splits import compute_hash_quantiles, deal_tokens
from jaxtn.estimators.bursty import BurstyModel
from jaxtn.scoring.perplexity import compute_row_log_likelihoods, unigram

DUPLICATE_COSINE = 0.9  # A test row at least this close to a training row is a near-duplicate.
TUNING_TOKENS, TUNING_ROWS = 80_000, 1500  # The limits on the sample that tunes the baseline.
BLOCK_ROWS = 500  # The test rows scored at a time, which bounds the memory.
# a, b, c; the unigram's fraction; the log of the neighbors' weight in tokens; the cache's discount.
INITIAL_PARAMETERS = (2, 5, 0.5, 0.05, 5, 0.3)
BOUNDS = ((0, 10), (-20, 40), (-1, 2), (1e-4, 1), (0, 12), (0, 1))


class NeighborBaseline:
    """Training counts averaged with weights cos^a exp(b cos) / length^c, and mixed with the unigram.

    The cache adds a document's own counts, minus a discount. Every training row is a neighbor.
    """

    def __init__(self, train: sparse.csr_array) -> None:
        self.train, self.postings = train, train.T.tocsr()
        self.lengths, self.unigram = train.sum(axis=1), unigram(train)
        self.tfidf = TfidfTransformer(sublinear_tf=True).fit(train)
        self.directions = self.tfidf.transform(train).T.tocsr()

    def compute_cosines(self, counts: sparse.csr_array) -> np.ndarray:
        """Return the rows' cosines with the training rows."""
        return (self.tfidf.transform(counts) @ self.directions).toarray()

    def tune_parameters(self) -> dict[str, np.ndarray]:
        """Return each variant's parameters, fitted to halves of training rows by leave-one-out."""
        fraction = min(TUNING_TOKENS / self.train.sum(), TUNING_ROWS / len(self.lengths))
        rows = np.flatnonzero(compute_hash_quantiles(self.train) < fraction)
        observed, heldout = deal_tokens(self.train[rows])
        cosines = self.compute_cosines(observed)
        cosines[np.arange(len(rows)), rows] = 0
        completion = Completion(self, cosines, observed, heldout)

        def fit_variant(size: int) -> np.ndarray:
            return optimize.minimize(
                lambda parameters: -completion.score_rows(parameters).sum() / heldout.sum(),
                INITIAL_PARAMETERS[:size],
                bounds=BOUNDS[:size],
                options={"ftol": 1e-7},
            ).x

        return {"neighbours": fit_variant(4), "neighbours with a cache": fit_variant(6)}


class Completion:
    """The baseline's predictions at the held-out cells of some rows, for any parameters."""

    def __init__(
        self,
        baseline: NeighborBaseline,
        cosines: np.ndarray,
        observed: sparse.csr_array,
        heldout: sparse.csr_array,
    ) -> None:
        self.baseline, self.observed, self.cells = baseline, observed, heldout.tocoo()
        self.pairs = sparse.csr_array(cosines)
        self.logs = np.log(self.pairs.data), np.log(baseline.lengths[self.pairs.indices])
        self.observed_counts = observed.toarray()[self.cells.coords]
        # A row for each held-out cell, and a column for each pair of a row and a neighbor.
        postings = baseline.postings[self.cells.col].tocoo()
        pair_indices = np.cumsum(cosines > 0).reshape(cosines.shape) * (cosines > 0)  # From 1; 0 is no pair.
        coordinates = postings.row, pair_indices[self.cells.row[postings.row], postings.col]
        shape = self.cells.nnz, self.pairs.nnz + 1
        self.table = sparse.csr_array((postings.data, coordinates), shape)[:, 1:]
        self.get_averages = lru_cache(4)(self._compute_averages)

    def _compute_averages(self, a: float, b: float, c: float) -> np.ndarray:
        weights = np.exp(a * self.logs[0] + b * self.pairs.data - c * self.logs[1])
        pairs = sparse.csr_array((weights, self.pairs.indices, self.pairs.indptr), self.pairs.shape)
        totals = (pairs @ self.baseline.lengths)[self.cells.row]
        return np.divide(
            self.table @ weights, totals, out=self.baseline.unigram[self.cells.col], where=totals > 0
        )

    def score_rows(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's log-likelihood. Four parameters give the variant without a cache."""
        a, b, c, fraction, *cache = parameters
        p = (1 - fraction) * self.get_averages(a, b, c) + fraction * self.baseline.unigram[self.cells.col]
        if cache:
            mass, discount = np.exp(cache[0]), cache[1]
            cache_totals = (self.observed - self.observed.minimum(discount)).sum(axis=1)[self.cells.row]
            p = (np.maximum(self.observed_counts - discount, 0) + mass * p) / (cache_totals + mass)
        return np.bincount(self.cells.row, self.cells.data * np.log(p), self.cells.shape[0])


def draw_figure(table: pd.DataFrame) -> Figure:
    figure = Figure((9, 2.6), layout="constrained")
    for axis, view in zip(figure.subplots(1, 2, sharey=True), ("perplexity", "without_twins"), strict=True):
        for name, rows in table.groupby("corpus", sort=False):
            axis.plot(rows[view] / rows[view].iloc[1], rows["model"], "o", label=name)
        axis.set(xlabel="perplexity over that of neighbours with a cache", title=view.replace("_", " "))
    axis.legend()
    return figure


def run(context: Context) -> None:
    """Record perplexity on all test rows, and on those with no training row at cosine 0.9 or more."""
    for split in context.splits("bbc", "reuters", "20ng", "stackoverflow"):
        baseline = NeighborBaseline(split.train)
        parameters, test = baseline.tune_parameters(), split.test
        blocks, duplicate_masks = [], []
        for rows in (slice(start, start + BLOCK_ROWS) for start in range(0, test.shape[0], BLOCK_ROWS)):
            completion = Completion(
                baseline,
                baseline.compute_cosines(split.observed[rows]),
                split.observed[rows],
                split.heldout[rows],
            )
            blocks.append([completion.score_rows(values) for values in parameters.values()])
            duplicate_masks.append(baseline.compute_cosines(test[rows]).max(axis=1) >= DUPLICATE_COSINE)
        scores = dict(zip(parameters, np.hstack(blocks), strict=True))
        model = (BurstyModel(0.7, 16) if context.quick else BurstyModel()).fit(split.train)
        scores["trace-norm"] = compute_row_log_likelihoods(
            model.model_.distributions(split.observed).probabilities, split.heldout
        )
        scores["BurstyModel"] = model.log_likelihoods(split.observed, split.heldout)
        sizes, unique_mask = split.heldout.sum(axis=1), ~np.concatenate(duplicate_masks)
        table = [
            {
                "corpus": split.name,
                "model": name,
                "perplexity": np.exp(-values.sum() / sizes.sum()),
                "without_twins": np.exp(-values[unique_mask].sum() / sizes[unique_mask].sum()),
                "twins": np.sum(~unique_mask),
                "rows": len(unique_mask),
            }
            for name, values in scores.items()
        ]
        context.record("bursty", table, draw_figure)
