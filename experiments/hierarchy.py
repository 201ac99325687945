"""Whether a hierarchy of classes helps, with all the labels and with ten documents per class.

A class's parent is its name up to the first dot, as in rec.sport.hockey. Perplexity is of the test documents
with their classes given, at rank 100 and strength 0.5; accuracy is `TraceNormClassifier`'s. With ten per
class, only those rows are fitted, each model chooses its strength for perplexity, and the results are the
means of five draws.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.svm import LinearSVC

from experiments.classification import build_tfidf_pipeline, select_labeled_rows
from experiments.datasets import Split
from experiments.figures import bars
from experiments.harness import Context
from jaxtn.estimators.classifier import TraceNormClassifier
from jaxtn.estimators.tracenorm import TraceNormModel

ROWS_PER_CLASS, DRAWS, TEST_ROWS = 10, 5, 2500
LEVELS = {"no levels": None, "classes": ["class"], "parents and classes": ["parent", "class"]}


def build_metadata(labels: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"parent": [label.split(".")[0] for label in labels], "class": labels})


def compare_levels(
    split: Split, rows: np.ndarray, strength: float | str, max_rank: int
) -> Iterator[dict[str, Any]]:
    train, labels, test, test_labels = select_labeled_rows(split)
    train, labels = train[rows], labels[rows]
    test_rows = slice(None, None, 1 + len(split.test_labels) // TEST_ROWS)
    for name, levels in LEVELS.items():
        model = TraceNormModel(strength, max_rank, levels=levels).fit(train, metadata=build_metadata(labels))
        score = model.perplexity(
            split.observed[test_rows], split.heldout[test_rows], build_metadata(split.test_labels[test_rows])
        )
        row = {"model": name, "perplexity": score}
        if levels:
            classifier = TraceNormClassifier(max_rank=max_rank, hierarchy="." if "parent" in levels else None)
            row["accuracy"] = classifier.fit(train, labels).score(test, test_labels)
        yield row
    yield {
        "model": "linear SVM",
        "accuracy": build_tfidf_pipeline(LinearSVC(C=0.5)).fit(train, labels).score(test, test_labels),
    }


def draw_figure(table: pd.DataFrame) -> Figure:
    table = table.dropna(subset="accuracy")
    return bars("case", "accuracy")(table.assign(case=table["model"] + ", " + table["labels"]))


def run(context: Context) -> None:
    for split in context.splits("20ng"):
        labels, max_rank = pd.Series(select_labeled_rows(split)[1]), 10 if context.quick else 100
        rows = [
            {"labels": "all"} | row for row in compare_levels(split, np.arange(len(labels)), 0.5, max_rank)
        ]
        for draw in range(1 if context.quick else DRAWS):
            sample = (
                labels.sample(frac=1, random_state=context.seed + draw)
                .groupby(labels)
                .head(ROWS_PER_CLASS)
                .index.to_numpy()
            )
            rows += [
                {"labels": f"{ROWS_PER_CLASS} a class"} | row
                for row in compare_levels(split, sample, "auto", max_rank)
            ]
        table = pd.DataFrame(rows).groupby(["labels", "model"], sort=False, as_index=False).mean()
        table.insert(0, "corpus", split.name)
        context.record("hierarchy", table, draw_figure)
