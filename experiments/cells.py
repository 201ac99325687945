"""Batch correction of single cells: how well the batches mix, and whether the cell lines stay separate.

It needs DATA/cells/mixology.h5ad, with the columns batch and cell_line. `--quick` generates synthetic data.
"""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from experiments.harness import Context, timed
from jaxtn import Corpus, TraceNormModel, read_corpus

NEIGHBOR_COUNT, COMPONENT_COUNT = 15, 30


def load_cells(context: Context) -> Corpus:
    if context.quick:
        rng, batch, line = np.random.default_rng(context.seed), np.arange(60) % 2, np.arange(60) % 3
        counts = rng.poisson(np.exp(1 + rng.normal(size=(2, 40))[batch] + rng.normal(size=(3, 40))[line]))
        return Corpus(counts, metadata=pd.DataFrame({"batch": batch, "cell_line": line}))
    if context.data is None or not (path := context.data / "cells" / "mixology.h5ad").exists():
        raise FileNotFoundError("pass --data with a directory that contains cells/mixology.h5ad")
    return read_corpus(path)


def run(context: Context) -> None:
    cells, rows = load_cells(context), []
    batch, line = (cells.metadata[name].to_numpy() for name in ("batch", "cell_line"))

    def compute_pca() -> np.ndarray:
        logs = np.log1p(1e4 * cells.counts.toarray() / cells.counts.sum(axis=1)[:, None])
        for name in set(batch):
            logs[batch == name] -= logs[batch == name].mean(axis=0)
        return PCA(COMPONENT_COUNT, random_state=context.seed).fit_transform(logs)

    methods = {"PCA of log counts, less each batch's mean": compute_pca}
    for options in ({}, {"max_rank": COMPONENT_COUNT}, {"max_rank": COMPONENT_COUNT, "strength": 0.3}):
        name = " ".join(["jaxtn", *(f"{key}={value}" for key, value in options.items())])
        methods[name] = lambda options=options: TraceNormModel(levels="batch", **options).fit_transform(cells)
    for name, method in methods.items():
        embedding, seconds = timed(method)
        neighbors = NearestNeighbors(n_neighbors=NEIGHBOR_COUNT).fit(embedding).kneighbors()[1]
        fractions = {
            "other_batch": np.mean(batch[neighbors] != batch[:, None]),
            "same_line": np.mean(line[neighbors] == line[:, None]),
        }
        rows.append({"method": name, **fractions, "seconds": seconds})
    context.record("cells", rows)
