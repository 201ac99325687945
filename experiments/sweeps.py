"""The time of a sweep of 32 settings relative to one compiled fit, and its scores against separate fits."""

from functools import partial

import numpy as np

from experiments.figures import bars
from experiments.harness import Context, timed
from jaxtn.estimators.sweeping import sweep
from jaxtn.estimators.tracenorm import TraceNormModel

GRID = {"strength": [0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.35, 0.3], "doc_power": [0, 0.5], "term_power": [0.5, 1]}
VARIANTS = {"default": {}, "prune=True": {"prune": True}, "warm_starts=False": {"warm_starts": False}}


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters"):
        max_rank, rows = 8 if context.quick else 64, []
        single_fit_seconds = timed(TraceNormModel(0.5, max_rank).fit, split.train, repeats=4)[1]
        run_sweep = partial(sweep, split.train, **GRID, max_rank=max_rank)
        run_sweep(strength=0.9)  # Compile before timing.
        results = {name: timed(partial(run_sweep, **options)) for name, options in VARIANTS.items()}
        # With lanes=1 and no warm starts, each setting is an independent fit to the same rows.
        results["a loop of single fits"] = timed(partial(run_sweep, lanes=1, warm_starts=False))
        reference_scores = results["a loop of single fits"][0].table["score"]
        for name, (result, seconds) in results.items():
            rows.append(
                {
                    "corpus": split.name,
                    "variant": name,
                    "seconds": seconds,
                    "single_fits": seconds / single_fit_seconds,
                    "steps": result.table["steps"].sum(),
                    "worst_score_change": np.abs(result.table["score"] / reference_scores - 1).max(),
                    "best": " ".join(f"{key}={result.best_params[key]}" for key in GRID),
                }
            )
        context.record("sweeps", rows, bars("variant", "single_fits", "cost, in warm single fits"))
