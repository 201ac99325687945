"""Term entropy against tf-idf as the features of a linear classifier."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from experiments.harness import Context
from jaxtn.estimators.term_entropy import TermEntropy

WEIGHTS = {
    "tf-idf": TfidfTransformer(),
    "sublinear tf-idf": TfidfTransformer(sublinear_tf=True),
    "G0, P0 = DF": TermEntropy(0, match_df=True),
    "G'": TermEntropy(1),
    "G''": TermEntropy(2),
    "G', length-aware": TermEntropy(1, length_aware=True),
}


def draw_figure(table: pd.DataFrame) -> Figure:
    figure = Figure((6, 3), layout="constrained")
    axis = figure.subplots()
    for name, rows in table.groupby("corpus", sort=False):
        axis.plot(rows["accuracy"], rows["weights"], "o", label=name)
    axis.set_xlabel("test accuracy of a linear SVM")
    axis.legend()
    return figure


def run(context: Context) -> None:
    """Record test accuracy on the labeled rows, with unit-length rows and the SVM's default settings."""
    rows = []
    for split in context.splits("reuters", "20ng"):
        train_mask, test_mask = split.train_labels != "", split.test_labels != ""
        if len(np.unique(split.train_labels[train_mask])) < 2 or not test_mask.any():
            print(f"{split.name} has no classes to learn")
            continue
        for name, weights in WEIGHTS.items():
            model = make_pipeline(clone(weights), LinearSVC(dual=True, random_state=context.seed))
            model.fit(split.train[train_mask], split.train_labels[train_mask])
            accuracy = model.score(split.test[test_mask], split.test_labels[test_mask])
            rows.append({"corpus": split.name, "weights": name, "accuracy": accuracy})
    if rows:
        context.record("katz_weights", rows, draw_figure)
