"""Recovery of a planted rank, and the KL divergence from the true distributions, on simulated counts.

`rank_recovery` varies the signal, and solves all its tables in one `vmap`. The baselines are given the true
rank. `rank_recovery_defaults` fits the estimator at its defaults. Its seconds include any compilation.
"""

from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special
from sklearn.decomposition import NMF

import jaxtn
from experiments.harness import Context, timed
from jaxtn.likelihoods import Multinomial
from jaxtn.penalties import LogDet, TraceNorm

SIGNALS, TRUE_RANK = (0.0, 0.15, 0.2, 0.25, 0.3, 0.5, 0.75, 1.0), 5
PENALTIES = {
    "TraceNorm, strength 0.5": TraceNorm(strength=0.5),
    "TraceNorm, strength 1": TraceNorm(strength=1.0),
    "LogDet": LogDet(),
}
PLANTED_RANKS = 3, 5, 10, 20, 0  # Rank 0 is pure noise.
TOKENS_PER_RANK, MIN_LENGTH = 60, 300  # A row's length grows with the rank, to keep each component clear.
NMF_PSEUDOCOUNT = 0.01  # Added to each fitted mean, since a mean of zero has an infinite divergence.


def simulate_counts(shape: tuple[int, int], rank: int, signal: float, seed: int) -> tuple[Any, Any]:
    """Return multinomial counts and their probabilities. `signal` is the low-rank logits' deviation."""
    rng = np.random.default_rng(seed)
    low_rank = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) / np.sqrt(max(rank, 1))
    probabilities = special.softmax(signal * low_rank + 0.5 * rng.normal(size=shape[1]), axis=1)
    return rng.multinomial(max(TOKENS_PER_RANK * rank, MIN_LENGTH), probabilities), probabilities


def compute_divergence(probabilities: np.ndarray, logits: Any) -> float:
    """Return the mean over the rows of KL(probabilities || softmax(logits)), in nats."""
    estimates = special.softmax(np.asarray(logits, float), axis=1)
    return special.rel_entr(probabilities, estimates).sum(axis=1).mean()


def fit_log_svd(counts: np.ndarray) -> np.ndarray:
    """Return logits from the truncated SVD of log(counts + 1/2), centered by row and by column."""
    logs = np.log(counts + 0.5)
    logs -= logs.mean(axis=1, keepdims=True)
    left, values, right = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)
    return logs.mean(axis=0) + (left * values)[:, :TRUE_RANK] @ right[:TRUE_RANK]


def fit_poisson_factorization(counts: np.ndarray) -> np.ndarray:
    """Return logits from NMF under the KL divergence."""
    model = NMF(TRUE_RANK, solver="mu", beta_loss="kullback-leibler", max_iter=1000, random_state=0)
    return np.log(model.fit_transform(counts) @ model.components_ + NMF_PSEUDOCOUNT)


def sweep_signals(shape: tuple[int, int], signals: tuple[float, ...], seeds: range) -> pd.DataFrame:
    grid = list(product(signals, seeds))
    tables, truths = zip(*(simulate_counts(shape, TRUE_RANK, *point) for point in grid), strict=True)
    batch, frames = jaxtn.prepare_batch(tables), []
    fits: dict[str, tuple[Any, Any]] = {}  # Each method's ranks and logits.
    solve_batch = jax.jit(jax.vmap(partial(jaxtn.solve, tol=1e-4, certify=False), (0, None, None)))
    for method, penalty in PENALTIES.items():
        solutions = solve_batch(batch, Multinomial(), penalty)
        fits[method] = np.asarray(solutions.rank), np.asarray(solutions.logits())
    for method, fit in {"SVD of log counts": fit_log_svd, "KL-NMF": fit_poisson_factorization}.items():
        fits[method] = np.nan, map(fit, tables)
    for method, (ranks, logits) in fits.items():
        divergences = list(map(compute_divergence, truths, logits, strict=True))
        columns = {"method": method, "rank": ranks, "kl": divergences}
        frames.append(pd.DataFrame(grid, columns=["signal", "seed"]).assign(**columns))
    return pd.concat(frames)


def draw_figure(table: pd.DataFrame) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    rank_axis, kl_axis = figure.subplots(1, 2)
    for method, rows in table.groupby("method", sort=False):
        means = rows.groupby("signal")[["rank", "kl"]].mean()
        rank_axis.plot(means["rank"], "o-", ms=4)
        kl_axis.plot(means["kl"], "o-", ms=4, label=method)
    rank_axis.axhline(TRUE_RANK, color="grey", linestyle=":")
    rank_axis.set(xlabel="signal", ylabel=f"mean rank (planted: {TRUE_RANK})")
    kl_axis.set(xlabel="signal", ylabel="KL from the truth, in nats", yscale="log")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def compare_defaults(shape: tuple[int, int], ranks: tuple[int, ...], seeds: range) -> list[dict[str, Any]]:
    rows = []
    for rank, seed, penalty in product(ranks, seeds, ("tracenorm", "logdet")):
        counts, truth = simulate_counts(shape, rank, 1.0, seed)
        model, seconds = timed(jaxtn.TraceNormModel(penalty=penalty).fit, counts)
        divergence = compute_divergence(truth, model.embedding_ @ model.components_ + model.center_)
        row = {"planted_rank": rank, "seed": seed, "penalty": penalty}
        rows.append(row | {"rank": model.rank_, "kl": divergence, "seconds": seconds})
    return rows


def run(context: Context) -> None:
    seeds = range(context.seed, context.seed + (1 if context.quick else 5))
    shape, signals = ((60, 40), (0.0, 1.0)) if context.quick else ((100, 150), SIGNALS)
    context.record("rank_recovery", sweep_signals(shape, signals, seeds), draw_figure)
    shape, ranks = ((60, 40), (3,)) if context.quick else ((200, 300), PLANTED_RANKS)
    context.record("rank_recovery_defaults", compare_defaults(shape, ranks, seeds))
