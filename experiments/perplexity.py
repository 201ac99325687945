"""Held-out perplexity against fitting time: rank-limited, default and certified fits, and tomotopy's LDA.

Each fit runs in a fresh process, so its time includes compilation and any search for the strength. LDA
with K=300 has fixed, conventional settings, and is the baseline for time. The figure adds the recorded
`rivals`, if they ran on the same hardware.
"""

import json

import pandas as pd
from matplotlib.figure import Figure

from experiments import rivals, topic_models
from experiments.figures import plot_against_time
from experiments.harness import RESULTS, Context, describe_hardware, isolated
from jaxtn.estimators.tracenorm import TraceNormModel

CERTIFIED_STRENGTHS = {"reuters": 0.5, "20ng": 0.52, "stackoverflow": 0.74}
FIT_ATTRIBUTES = ("strength", "rank", "status", "gap", "n_iter")


def draw_figure(table: pd.DataFrame) -> Figure:
    runs, baselines = json.loads((RESULTS / "rivals.json").read_text()), pd.read_csv(RESULTS / "rivals.csv")
    comparable_corpora = [
        name for name in set(table["corpus"]) & set(runs) if runs[name]["hardware"] == describe_hardware()
    ]
    table = pd.concat([table, baselines[baselines["corpus"].isin(comparable_corpora)]])
    return plot_against_time("perplexity", "held-out perplexity")(table)


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters", "20ng", "stackoverflow"):
        k = 10 if context.quick else 100
        rows = [
            rivals.measure_method(split, "tomotopy LDA", topic_models.fit_gibbs_lda, context.seed, k=3 * k)
        ]
        models = {f"max_rank={k} strength=0.5": TraceNormModel(0.5, k), "defaults": TraceNormModel()}
        if strength := CERTIFIED_STRENGTHS.get(split.name):
            models[f"max_rank=None strength={strength}"] = TraceNormModel(strength, None)
        for label, model in models.items():
            model, seconds, *_ = isolated(model.fit, split.train)
            metrics = {"perplexity": model.perplexity(split.observed, split.heldout), "seconds": seconds}
            metrics |= {name: getattr(model, f"{name}_") for name in FIT_ATTRIBUTES}
            rows.append({"corpus": split.name, "method": "jaxtn", "settings": label} | metrics)
        table = pd.DataFrame(rows)
        table = table.assign(
            perplexity_over_lda=table["perplexity"] / table["perplexity"][0],
            time_over_lda=table["seconds"] / table["seconds"][0],
        )
        context.record("perplexity", table, draw_figure)
