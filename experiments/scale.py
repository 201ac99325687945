"""Time and peak memory at a tenth of a large corpus's rows and at all of them, against tomotopy's LDA.

Each fit runs in a fresh process, whose peak memory includes the libraries and the counts.
"""

from functools import partial

import numpy as np

from experiments import topic_models
from experiments.figures import plot_against_time
from experiments.harness import Context, isolated
from jaxtn.estimators.tracenorm import TraceNormModel


def run(context: Context) -> None:
    for split in context.splits("arxiv"):
        k, rows = 10 if context.quick else 100, []
        order = np.random.default_rng(context.seed).permutation(split.train.shape[0])
        for method, indices in (("jaxtn", order[::10]), ("jaxtn", order), ("tomotopy LDA", order)):
            if method == "jaxtn":
                fit, compute_perplexity = TraceNormModel(0.5, k).fit, TraceNormModel.perplexity
            else:
                fit = partial(topic_models.fit_gibbs_lda, k=k, seed=context.seed)
                compute_perplexity = topic_models.compute_completion_perplexity
            model, seconds, peak_mb, _ = isolated(fit, split.train[indices])
            perplexity = compute_perplexity(model, split.observed, split.heldout)
            row = {"corpus": split.name, "method": method, "k": k, "documents": len(indices)}
            rows.append(row | {"seconds": seconds, "peak_mb": peak_mb, "perplexity": perplexity})
        context.record("scale", rows, plot_against_time("perplexity", "held-out perplexity"))
