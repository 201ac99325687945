"""Katz models against TfidfTransformer and a per-term SciPy fit: warm, cold, and on a tenth of the rows."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import optimize, sparse
from sklearn.feature_extraction.text import TfidfTransformer

from experiments.harness import Context, isolated, timed
from jaxtn.estimators.katz import KatzModel
from jaxtn.estimators.term_entropy import TermEntropy
from jaxtn.katz import document_log_likelihood, fit_katz

ORDER = 3
SAMPLED_TERMS = 100
BASELINE, PLAIN = "TfidfTransformer", "G<3> fit and score"
JOBS: dict[str, Callable[[Any], Any]] = {
    BASELINE: lambda counts: TfidfTransformer().fit_transform(counts),
    PLAIN: lambda counts: KatzModel(ORDER).fit(counts).score_samples(counts),
    "TermEntropy": lambda counts: TermEntropy().fit_transform(counts),
    "G<3>, length-aware": lambda counts: (
        KatzModel(ORDER, length_aware=True).fit(counts).score_samples(counts)
    ),
}


def _run_job(name: str, counts: sparse.csr_array) -> None:
    JOBS[name](counts)


def _fit_with_scipy(values: np.ndarray, documents: int) -> np.ndarray:
    """Maximize one term's likelihood with L-BFGS-B, on its histogram: the fastest way to use SciPy here."""
    distinct, frequencies = np.unique(values.astype(int), return_counts=True)
    count, weight = np.append(0, distinct), np.append(documents - len(values), frequencies)
    level = np.minimum(count, ORDER)

    def compute_loss(logits: np.ndarray) -> float:
        log_continue, log_stop = -np.logaddexp(0, -logits), -np.logaddexp(0, logits)
        return -weight @ (
            np.append(0, log_continue.cumsum())[level] + log_stop[level] + (count - level) * log_continue[-1]
        )

    return optimize.minimize(compute_loss, np.zeros(ORDER + 1), method="L-BFGS-B").x


def _time_scipy(counts: sparse.csr_array, seed: int) -> float:
    """Time the fits of a sample of terms, without the scoring or the slicing, and scale up to all terms."""
    documents, terms = counts.shape
    sample = counts[:, np.random.default_rng(seed).permutation(terms)[:SAMPLED_TERMS]].tocsc()
    columns = np.split(sample.data, sample.indptr[1:-1])
    return timed(lambda: [_fit_with_scipy(values, documents) for values in columns])[1] * terms / len(columns)


def _time_gradient(counts: sparse.csr_array) -> float:
    """Time the jitted kernel's value and gradient in the rates, warm."""
    import jax
    from jax.experimental.sparse import BCOO

    fit = fit_katz(counts, ORDER)

    def compute_total(rates: jax.Array, cells: BCOO) -> jax.Array:
        return document_log_likelihood(fit._replace(rates=rates), cells).sum()

    return timed(
        jax.jit(jax.value_and_grad(compute_total)), fit.rates, BCOO.from_scipy_sparse(counts), repeats=5
    )[1]


def _measure_peak_mb(name: str, counts: sparse.csr_array) -> float:
    tracemalloc.start()
    _run_job(name, counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def draw_figure(table: pd.DataFrame) -> Figure:
    figure = Figure((7, 3.5), layout="constrained")
    axis = figure.subplots()
    seconds = table.pivot(index="method", columns="corpus", values="seconds")
    seconds.plot.barh(ax=axis, logx=True, xlabel="seconds, warm", ylabel="")
    return figure


def run(context: Context) -> None:
    """Record each method's best of five runs; `cold_seconds` is the first call in a fresh process."""
    rows = []
    for split in context.splits("arxiv", "20ng"):
        counts, tenth = split.train, split.train[::10]
        results: list[dict[str, Any]] = [
            {
                "method": name,
                "seconds": timed(job, counts, repeats=2 if "length" in name else 5)[1],
                "tenth_seconds": timed(job, tenth, repeats=3)[1],
                "peak_mb": _measure_peak_mb(name, counts),
            }
            for name, job in JOBS.items()
        ]
        for row in results[: 0 if context.quick else 2]:
            row["cold_seconds"] = isolated(_run_job, row["method"], counts).seconds
        results.append({"method": "G<3> score and gradient, jitted", "seconds": _time_gradient(counts)})
        results.append({"method": "SciPy, term by term", "seconds": _time_scipy(counts, context.seed)})
        rows += [
            {"corpus": split.name, **row, "ratio": row["seconds"] / results[0]["seconds"]} for row in results
        ]
    context.record("katz_speed", rows, draw_figure)
