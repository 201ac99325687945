"""Test accuracy and calibration, against linear models of sublinear tf-idf, tuned on validation rows.

`calibration_error` is the mean distance between confidence and accuracy, over ten bins of confidence.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from experiments.datasets import Split
from experiments.figures import bars
from experiments.harness import Context, timed
from jaxtn.corpus.splits import validation_rows
from jaxtn.estimators.classifier import TraceNormClassifier


def select_labeled_rows(split: Split) -> tuple[sparse.csr_array, np.ndarray, sparse.csr_array, np.ndarray]:
    """Return the training and test rows that have a label, each with its labels."""
    train, test = split.train_labels != "", split.test_labels != ""
    if not train.any():
        raise FileNotFoundError(f"{split.name} has no column named label")
    return split.train[train], split.train_labels[train], split.test[test], split.test_labels[test]


def build_tfidf_pipeline(classifier: Any) -> Pipeline:
    return Pipeline([("weights", TfidfTransformer(sublinear_tf=True)), ("classifier", classifier)])


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    bins = np.minimum(10 * confidence, 9).astype(int)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct)


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters", "20ng", "stackoverflow"):
        train, labels, test, test_labels = select_labeled_rows(split)
        folds, rows = PredefinedSplit(validation_rows(train, 0.15) - 1), []
        for name, model in {
            "linear SVM": GridSearchCV(
                build_tfidf_pipeline(LinearSVC()), {"classifier__C": [0.1, 0.3, 1, 3]}, cv=folds
            ),
            "logistic regression": GridSearchCV(
                build_tfidf_pipeline(LogisticRegression(max_iter=500)),
                {"classifier__alpha": [1 / 3, 0.1, 1 / 30, 0.01]},
                cv=folds,
            ),
            "jaxtn": TraceNormClassifier(),
        }.items():
            seconds = timed(model.fit, train, labels)[1]
            is_correct = model.predict(test) == test_labels
            row = {"corpus": split.name, "method": name, "accuracy": is_correct.mean(), "seconds": seconds}
            if hasattr(model, "predict_proba"):
                row["calibration_error"] = compute_calibration_error(
                    model.predict_proba(test).max(axis=1), is_correct
                )
            rows.append(row)
        context.record("classification", rows, bars("method", "accuracy"))
