"""Powers' grid of scalings and demeanings, by reconstruction error, clustering and correlation with length.

`error` is the residual of the leading components on the scaled matrix, once any means removed after the last
scaling are added back, as a fraction of its Frobenius norm. It compares demeanings under one scaling, not
scalings. `nmi` is that of k-means on the unit-length embeddings of the labeled training rows.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

from experiments.datasets import Split
from experiments.harness import Context
from jaxtn import lsa
from jaxtn.lsa.model import select_nonempty_rows

COMPONENTS = 50
RESTARTS = 5
SCALINGS = ["none", "l1_rows", "l2_rows", "std_rows", "l2_columns", "l1_columns,l1_rows"]
DEMEANINGS = ["none", "vector_demean", "orthogonal_demean", "double_demean", "matrix_demean"]
# Each is followed by vector demeaning and unit rows. The first is the default.
PIPELINES = [
    "l1_rows",
    "l1_rows,sqrt",
    "information_observed",
    "information_dirichlet",
    "information_interpolated",
    "information_dirichlet,orthogonal_demean",
    *(f"{weighting},l1_rows" for weighting in lsa.WEIGHTINGS),
    "log1p,tfidf,l1_rows",
]


def evaluate_steps(split: Split, scaling: str, demeaning: str, seed: int) -> dict[str, Any]:
    fit, embedding = lsa.fit_lsa(split.train, COMPONENTS, [*scaling.split(","), demeaning])
    scaled, _ = lsa.fit_steps(select_nonempty_rows(split.train)[0], scaling)
    residual = max(fit.squared_norm - np.sum(fit.singular_values**2), 0)
    length_correlations = np.abs(lsa.compute_length_correlation(embedding[:, :10], split.train.sum(axis=1)))
    labeled_mask = split.train_labels != ""
    labels, nmi = split.train_labels[labeled_mask], np.nan
    if len(set(labels)) > 1:
        kmeans = KMeans(len(set(labels)), n_init=RESTARTS, random_state=seed)
        nmi = normalized_mutual_info_score(labels, kmeans.fit_predict(normalize(embedding[labeled_mask])))
    return {
        "corpus": split.name,
        "scaling": scaling,
        "demeaning": demeaning,
        "error": np.sqrt(residual) / np.linalg.norm(scaled.compute_l2_norms()),
        "nmi": nmi,
        "length_first": length_correlations[0],
        "length_worst_of_10": length_correlations.max(),
    }


def draw_figure(table: pd.DataFrame) -> Figure:
    groups = table[table["scaling"].isin(SCALINGS)].groupby("corpus", sort=False)
    figure = Figure(figsize=(11, 0.4 + 2 * len(groups)), layout="constrained")
    titles = {"error": "error", "nmi": "k-means NMI", "length_first": "component 1 and length"}
    panels = figure.subplots(len(groups), 3, sharex=True, sharey=True, squeeze=False)
    for panel_row, (corpus, rows) in zip(panels, groups, strict=True):
        for axes, (column, title) in zip(panel_row, titles.items(), strict=True):
            grid = rows.pivot(index="scaling", columns="demeaning", values=column).reindex(SCALINGS)
            values = grid.reindex(columns=DEMEANINGS).to_numpy()
            axes.imshow(values, cmap="Blues", vmin=0, vmax=1.6, aspect="auto")
            for (row, index), value in np.ndenumerate(values):
                axes.text(index, row, f"{value:.2f}", ha="center", va="center", size=9)
            axes.set_xticks(range(len(DEMEANINGS)), [name.split("_")[0] for name in DEMEANINGS], size=9)
            axes.set_yticks(range(len(SCALINGS)), SCALINGS)
            axes.set_title(f"{corpus}: {title}")
    return figure


def run(context: Context) -> None:
    pipelines = list(itertools.product(SCALINGS, DEMEANINGS))
    pipelines += [(f"{steps},vector_demean,l2_rows", "none") for steps in PIPELINES]
    rows = []
    for split in context.splits("bbc", "20ng", "stackoverflow"):
        is_integer = not np.any(split.train.data % 1)
        selected = [steps for steps in pipelines if is_integer or "term_entropy" not in steps[0]]
        rows += [
            evaluate_steps(split, *steps, context.seed) for steps in selected[:: 3 if context.quick else 1]
        ]
    context.record("normalization", rows, draw_figure)
