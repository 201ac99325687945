"""Time, memory and accuracy of `LSA(100)` against scikit-learn's TruncatedSVD.

`LSA` starts from the counts and runs its full default pipeline. TruncatedSVD cannot demean a sparse
matrix, so it only scales the rows to unit length. Each is scored on its own matrix, by the worst relative
error among its singular values. The reference is jaxtn's solver at a tolerance of 1e-6, which the row for
ARPACK checks independently.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

from experiments.datasets import Split
from experiments.harness import Context, isolated, timed
from jaxtn.estimators.lsa import LSA

COMPONENTS = 100
MAX_ERROR = 0.01
MAX_WARM_SECONDS = 1


def fit_lsa(counts: sparse.csr_array, k: int, **options: Any) -> np.ndarray:
    model = LSA(k, **options)
    model.fit_transform(counts)
    return model.singular_values_


def fit_baseline(counts: sparse.csr_array, k: int, dtype: str = "float64", **options: Any) -> np.ndarray:
    model = TruncatedSVD(k, **options)
    model.fit_transform(normalize(counts.astype(dtype, copy=False)))
    return model.singular_values_


def compare_methods(split: Split, seed: int, quick: bool) -> pd.DataFrame:
    k = min(COMPONENTS, min(split.train.shape) // 2)

    def measure_method(name: str, method: Callable[..., np.ndarray], exact: np.ndarray) -> dict[str, Any]:
        values, seconds, peak, start = isolated(method, split.train, k)
        warm = timed(method, split.train, k, repeats=2)[1] if seconds < MAX_WARM_SECONDS else np.nan
        return {
            "corpus": split.name,
            "method": name,
            "worst_error": np.max(np.abs(values - exact) / np.where(exact > 0, exact, exact[0])),
            "cold_seconds": seconds,
            "warm_seconds": warm,
            "peak_mb": peak,
            "added_mb": peak - start,
        }

    rows = [measure_method("LSA", fit_lsa, fit_lsa(split.train, k, tol=1e-6))]
    exact = fit_lsa(split.train, k, normalization="l2_rows", tol=1e-6)
    baseline = partial(fit_baseline, random_state=seed)
    rows.append(measure_method("TruncatedSVD, defaults", baseline, exact))
    if not quick:
        # The error falls about as n_iter ** -1.4, so this starts near the minimum that suffices.
        min_iterations = int(np.ceil(5 * (rows[1]["worst_error"] / MAX_ERROR) ** 0.7))
        for n_iter in range(min_iterations, min_iterations + 10, 2):
            method = partial(baseline, dtype="float32", n_iter=n_iter)
            row = measure_method(f"TruncatedSVD, float32, n_iter={n_iter}", method, exact)
            if row["worst_error"] <= MAX_ERROR:
                break
        arpack = partial(baseline, dtype="float32", algorithm="arpack")
        rows += [row, measure_method("TruncatedSVD, float32, ARPACK", arpack, exact)]
    table = pd.DataFrame(rows)
    return table.assign(times_lsa=table["cold_seconds"] / rows[0]["cold_seconds"])


def draw_figure(table: pd.DataFrame) -> Figure:
    groups = table.groupby("corpus", sort=False)
    figure = Figure(figsize=(7, 0.4 + 1.4 * len(groups)), layout="constrained")
    for axes, (corpus, rows) in zip(figure.subplots(len(groups), squeeze=False)[:, 0], groups, strict=True):
        colors = np.where(rows["method"] == "LSA", "C0", "0.7").tolist()
        bars = axes.barh(rows["method"], rows["cold_seconds"], color=colors)
        axes.bar_label(bars, [f" error {error:.2%}" for error in rows["worst_error"]])
        axes.set(title=f"{corpus}: seconds", xlim=(0, 1.3 * rows["cold_seconds"].max()))
        axes.invert_yaxis()
    return figure


def run(context: Context) -> None:
    tables = [
        compare_methods(split, context.seed, context.quick)
        for split in context.splits("bbc", "20ng", "arxiv")
    ]
    context.record("lsa_speed", pd.concat(tables), draw_figure)
