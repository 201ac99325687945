"""Held-out perplexity and fitting time of LDA and NMF in several forms, each in a fresh process.

The tuned LDA chooses K and eta on validation rows, and averages ten samples; its time excludes that search.
Every baseline's fold-in prior is chosen on validation tokens.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from experiments import topic_models
from experiments.datasets import Split
from experiments.harness import Context, isolated
from jaxtn.scoring.perplexity import perplexity, unigram


def tune_lda(train: sparse.csr_array, k: int, seed: int) -> dict[str, Any]:
    """Return the best settings on validation rows, by short runs: eta first, then K."""
    fit_counts, observed, heldout = topic_models.split_validation_task(train)

    def score_settings(k: int, eta: float) -> tuple[float, int, float]:
        topics = topic_models.fit_gibbs_lda(fit_counts, k, eta, sweeps=100, seed=seed, samples=3)
        return topic_models.compute_completion_perplexity(topics, observed, heldout), k, eta

    best = min(score_settings(k, eta) for eta in (0.005, 0.02, 0.08))
    _, k, eta = min(best, score_settings(k // 3, best[2]), score_settings(2 * k, best[2]))
    return {"k": k, "eta": eta, "samples": 10}


def measure_method(
    split: Split, name: str, method: Callable[..., np.ndarray], seed: int, **settings: Any
) -> dict[str, Any]:
    topics, seconds, *_ = isolated(partial(method, seed=seed, **settings), split.train)
    score = topic_models.compute_completion_perplexity(topics, split.observed, split.heldout)
    description = " ".join(f"{key}={value}" for key, value in settings.items())
    return {
        "corpus": split.name,
        "method": name,
        "settings": description,
        "perplexity": score,
        "seconds": seconds,
    }


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters", "20ng", "stackoverflow"):
        k, seed = 10 if context.quick else 100, context.seed
        tuned = tune_lda(split.train, 3 * k, seed)
        rows = [
            measure_method(split, "tomotopy LDA", topic_models.fit_gibbs_lda, seed, k=k),
            measure_method(split, "tomotopy LDA, tuned", topic_models.fit_gibbs_lda, seed, **tuned),
            measure_method(
                split, "scikit-learn LDA", topic_models.fit_variational_lda, seed, k=k, eta=tuned["eta"]
            ),
            measure_method(split, "KL-NMF", topic_models.fit_kl_nmf, seed, k=k, eta=tuned["eta"]),
        ]
        context.record(
            "rivals", [row | {"unigram": perplexity(unigram(split.train), split.heldout)} for row in rows]
        )
