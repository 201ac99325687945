"""Mean against natural parameters, by document completion on a slice small enough for the dense mean model.

Each model chooses its own penalty on held-out training documents. The mean model's smoothed prediction
contains the document's own counts, so the row with almost no penalty shows how much is due to those alone.
The fits share one process, so the first of each kind pays for most of the compiling.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxtn
from experiments.datasets import Split
from experiments.harness import Context, timed
from jaxtn.scoring.perplexity import perplexity, unigram

DOCUMENTS, TERMS = 300, 1000


def compare_models(split: Split, seed: int, size_divisor: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    train = split.train[rng.permutation(split.train.shape[0])[: DOCUMENTS // size_divisor]]
    terms = np.sort(np.argsort(-train.sum(axis=0), kind="stable")[: TERMS // size_divisor])
    test = rng.permutation(split.observed.shape[0])[: DOCUMENTS // size_divisor]
    train, observed, heldout = train[:, terms], split.observed[test][:, terms], split.heldout[test][:, terms]
    rows = [{"model": "unigram", "perplexity": perplexity(unigram(train), heldout)}]
    for name, model in {
        "mean, almost no penalty": jaxtn.MeanModel(lam=0.01),
        "mean": jaxtn.MeanModel(),
        "natural, unweighted": jaxtn.TraceNormModel(doc_power=0, term_power=0),
        "natural": jaxtn.TraceNormModel(),
    }.items():
        _, seconds = timed(model.fit, train)
        rows.append(
            {
                "model": name,
                "perplexity": model.perplexity(observed, heldout),
                "lam": model.lam_,
                "smoothing": getattr(model, "smoothing_", np.nan),
                "rank": model.rank_,
                "exact_zeros": np.mean(model.probabilities_ == 0) if name.startswith("mean") else 0.0,
                "converged": model.converged_,
                "seconds": seconds,
            }
        )
    table = pd.DataFrame(rows)
    table.insert(0, "corpus", split.name)
    return table


def draw_figure(table: pd.DataFrame) -> Figure:
    groups = table.groupby("corpus", sort=False)
    figure = Figure(figsize=(6, 2.2 * len(groups)), layout="constrained")
    for axes, (corpus, rows) in zip(figure.subplots(len(groups), squeeze=False)[:, 0], groups, strict=True):
        axes.bar_label(axes.barh(rows["model"], rows["perplexity"]), fmt=" {:.0f}")
        axes.set_title(f"A slice of {corpus}: held-out perplexity")
        axes.margins(x=0.12)
        axes.invert_yaxis()
    return figure


def run(context: Context) -> None:
    tables = [
        compare_models(split, context.seed, 5 if context.quick else 1) for split in context.splits("bbc")
    ]
    context.record("mean_vs_natural", pd.concat(tables), draw_figure)
