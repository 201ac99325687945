"""The effect of the center and the penalty weights on Rennie's model, at a common `max_rank`.

The paper uses lam = 1. Every other variant selects its strength on held-out training documents.
"""

from experiments.figures import bars
from experiments.harness import Context
from jaxtn.estimators.tracenorm import TraceNormModel

UNWEIGHTED = {"doc_power": 0, "term_power": 0}
VARIANTS = {
    "no centre, no weights, lam=1": UNWEIGHTED | {"center": False, "lam": 1},
    "multi-prior, lam=mu=1": UNWEIGHTED | {"mu": 1, "lam": 1},
    "no centre, no weights": UNWEIGHTED | {"center": False},
    "centre, no weights": UNWEIGHTED,
    "no centre, powers 0.5, 1": {"center": False},
    "powers 0.5, 0.5": {"term_power": 0.5},
    "powers 1, 1": {"doc_power": 1},
    "powers 0.5, 1 (default)": {},
}


def run(context: Context) -> None:
    for split in context.splits("bbc"):
        rows = []
        for name, settings in VARIANTS.items():
            model = TraceNormModel(max_rank=10 if context.quick else 100, **settings).fit(split.train)
            row = {"corpus": split.name, "model": name}
            row["perplexity"] = model.perplexity(split.observed, split.heldout)
            rows.append(row | {"strength": model.strength_, "rank": model.rank_, "status": model.status_})
        context.record("penalty", rows, bars("model", "perplexity", "held-out perplexity", "{:.0f}"))
