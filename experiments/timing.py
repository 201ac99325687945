"""Every estimator and command, cold and warm, on inputs of several sizes and shapes.

The texts are drawn from a low-rank model with Zipf's law and bursts, so no data is needed. Cold is a fresh
process after its imports, and warm a second call in it. A command's time is that of the whole process.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxtn
from experiments.figures import bars
from experiments.harness import Context, isolated, timed
from jaxtn.corpus import Corpus

# Documents, mean length, terms. `SHAPES` keep every term, and run only `CORE_ESTIMATORS`.
SIZES = {"tiny": (50, 100, 5000), "usual": (1000, 100, 5000), "ten times": (10_000, 100, 5000)}
SHAPES = {
    "few long": (60, 20_000, 10_000),
    "many short": (50_000, 6, 2000),
    "wide": (2000, 200, 60_000),
    "single cells": (2000, 2500, 8000),
}
ESTIMATORS = {
    "TraceNormModel": ["transform", "topics"],
    "LSA": ["transform"],
    "KatzModel": ["score_samples"],
    "TermEntropy": ["transform"],
    "TraceNormClustering": ["predict"],
    "TraceNormClassifier": ["predict"],
    "BurstyModel": ["score"],
    "Searcher": ["search"],
}
CORE_ESTIMATORS = ("TraceNormModel", "LSA", "KatzModel")
COMMANDS = (
    "fit --out model",
    "transform --model model",
    "topics --model model",
    "report --model model",
    "sweep --max-rank 64",
    "cluster",
    "classify",
    "search --query wab",
    "katz",
    "lsa",
)
N_GROUPS, RANK = 10, 30
MAX_REPEATED_SECONDS = 15  # A slower call has no warm timing.


def generate_texts(n_documents: int, mean_length: int, n_terms: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    words = np.array(["w" + "".join(chr(97 + int(digit)) for digit in str(n)) for n in range(n_terms)])
    loadings = rng.normal(size=(RANK, n_terms)) / np.sqrt(2 + np.arange(RANK))[:, None]
    centers, groups, texts = rng.normal(size=(N_GROUPS, RANK)), rng.integers(N_GROUPS, size=n_documents), []
    for group in groups:
        weights = np.exp((0.7 * centers[group] + 0.6 * rng.normal(size=RANK)) @ loadings)
        weights *= rng.exponential(size=n_terms) / (np.arange(n_terms) + 20)
        size = 1 + int(mean_length * rng.gamma(3, 1 / 3))
        texts.append(" ".join(rng.choice(words, size, p=weights / weights.sum())))
    return pd.DataFrame({"text": texts, "label": groups})


def time_cold_and_warm(call: Callable[[], Any]) -> tuple[float, float]:
    cold_seconds = timed(call)[1]
    return cold_seconds, timed(call)[1] if cold_seconds < MAX_REPEATED_SECONDS else np.nan


def time_estimator(name: str, corpus: Corpus) -> dict[str, tuple[float, float]]:
    model = getattr(jaxtn, name)()
    times = {f"{name}.fit": time_cold_and_warm(lambda: model.fit(corpus))}
    for method in ESTIMATORS[name]:
        argument = {"topics": N_GROUPS, "search": "wab wcd"}.get(method, corpus)
        times[f"{name}.{method}"] = time_cold_and_warm(partial(getattr(model, method), argument))
    return times


def measure_calls(
    table: pd.DataFrame, is_extreme: bool, quick: bool
) -> Iterator[tuple[str, float, float, float]]:
    options = {"min_df": 1} if is_extreme else {}
    corpus, seconds = timed(partial(jaxtn.read_corpus, table, label="label", **options))
    yield "read_corpus", seconds, np.nan, np.nan
    for name in CORE_ESTIMATORS if is_extreme or quick else ESTIMATORS:
        times, _, peak_mb, _ = isolated(time_estimator, name, corpus)
        yield from ((call, *pair, peak_mb) for call, pair in times.items())
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "texts.csv"), index=False)
        for command, *flags in map(str.split, () if is_extreme else COMMANDS[:2] if quick else COMMANDS):
            arguments = [sys.executable, "-m", "jaxtn", command, "texts.csv", *flags]
            run_command = partial(subprocess.run, arguments, cwd=directory, check=True, capture_output=True)
            seconds = timed(run_command)[1]
            yield f"jaxtn {command}", seconds, np.nan, np.nan


def run(context: Context) -> None:
    requested_names = [name for name in context.requested_corpora if name in SIZES | SHAPES]
    for name in requested_names or (["tiny"] if context.quick else [*SIZES, *SHAPES]):
        texts = generate_texts(*(SIZES | SHAPES)[name], context.seed)
        rows = measure_calls(texts, name in SHAPES, context.quick)
        table = pd.DataFrame(rows, columns=["call", "cold_seconds", "warm_seconds", "peak_mb"])
        table.insert(0, "corpus", name)
        context.record("timing", table, bars("call", "cold_seconds", "seconds, cold"))
