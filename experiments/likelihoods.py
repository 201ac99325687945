"""Cell likelihoods at rank 100: their score on held-out cells, fitting time, clustering and classification.

A fifth of the cells of 1,000 training rows are masked. Each low-rank model selects its strength with "auto",
and is fitted without them. `KatzModel` supports no mask, so it has the advantage of training on them. Times
are of a fresh process, on the full table, at the selected strength.
"""

from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.metrics import normalized_mutual_info_score as nmi

from experiments.classification import select_labeled_rows
from experiments.datasets import Split
from experiments.figures import bars
from experiments.harness import Context, isolated
from jaxtn import KatzModel, TraceNormClassifier, TraceNormClustering, TraceNormModel
from jaxtn.katz.distribution import log_pmf
from jaxtn.likelihoods import NegativeBinomial

MASKED_FRACTION, N_SCORED_ROWS = 0.2, 1000
LIKELIHOODS = {"poisson": "poisson", "negative binomial": NegativeBinomial(), "katz": "katz"}


def score_katz_cells(counts: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    """Return the log-probability of each cell of `rows` under the length-aware G<2>."""
    model, log_lengths = KatzModel(2, length_aware=True).fit(counts), np.log(counts.sum(axis=1))
    offsets = (log_lengths[rows] - log_lengths.mean())[:, None, None] * model.slopes_
    scores = log_pmf(special.expit(special.logit(model.rates_) + offsets), counts[rows].toarray())
    np.testing.assert_allclose(scores.sum(axis=1), model.score_samples(counts[rows]), rtol=1e-3)
    return scores


def evaluate_downstream_tasks(split: Split, likelihood: str) -> dict[str, float]:
    """Return the clustering's normalized mutual information and the classifier's accuracy."""
    train, train_labels, test, test_labels = select_labeled_rows(split)
    options: Any = {"model_params": {"likelihood": likelihood}}
    clusters = TraceNormClustering(len(set(train_labels)), **options).fit_predict(split.train)
    return {
        "nmi": nmi(train_labels, clusters[split.train_labels != ""]),
        "accuracy": TraceNormClassifier(**options).fit(train, train_labels).score(test, test_labels),
    }


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters", "20ng"):
        rng, counts, max_rank = np.random.default_rng(context.seed), split.train, 8 if context.quick else 100
        rows, mask = rng.permutation(counts.shape[0])[:N_SCORED_ROWS], np.zeros(counts.shape, bool)
        mask[rows] = rng.random((len(rows), counts.shape[1])) < MASKED_FRACTION
        masked_counts = np.ma.array(counts.astype(np.float32).toarray(), mask=mask)
        baseline_score = score_katz_cells(counts, rows)[mask[rows]].sum() / len(rows)
        results = {"length-aware KatzModel": {"nats_per_row": baseline_score}}
        for name, likelihood in LIKELIHOODS.items():
            model = TraceNormModel(max_rank=max_rank, likelihood=likelihood).fit(masked_counts)
            score = model.log_probabilities(masked_counts[rows])[mask[rows]].sum(dtype=np.float64) / len(rows)
            results[name] = {"nats_per_row": score, "strength": model.strength_}
        for name, strength in (("katz", results["katz"]["strength"]), ("multinomial", 0.5)):
            seconds = isolated(TraceNormModel(strength, max_rank, likelihood=name).fit, counts).seconds
            metrics = {"strength": strength, "seconds": seconds} | evaluate_downstream_tasks(split, name)
            results[name] = results.get(name, {}) | metrics
        table = [{"corpus": split.name, "method": name} | row for name, row in results.items()]
        plot = bars("method", "nats_per_row", "log-probability of a row's hidden cells")
        context.record("likelihoods", table, plot)
