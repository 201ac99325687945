"""A classifier built on the trace-norm model's class level."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxtn.corpus import Corpus, is_text_input, read_corpus, with_class_terms
from jaxtn.corpus.splits import hash_rows
from jaxtn.estimators.base import normalize_input
from jaxtn.estimators.derived import DEFAULT_MAX_RANK, DerivedEstimator
from jaxtn.estimators.labels import UNLABELED, build_class_table, encode_labels, get_labeled_mask, get_labels
from jaxtn.grouping import classification
from jaxtn.grouping.classification import Features, Head
from jaxtn.lsa.weights import compute_idf
from jaxtn.storage import storable

_MIN_REFIT_FRACTION = 0.125  # With at most this fraction of the labels hidden, the model is not refitted.
_DEFAULT_SHARPNESS = 5.0  # Used if no label can be held out. It is slightly below typical fitted values.


@storable("TraceNormClassifier")
@dataclass(eq=False, repr=False)
class TraceNormClassifier(ClassifierMixin, DerivedEstimator):
    """Fit a `TraceNormModel` with a level for the classes, then a linear model of its embedding and tf-idf.

    The fit is deterministic, and independent of the row order.

    Args:
        strength: as in `TraceNormModel`. None sets it from the documents' lengths and number, at no cost;
            "auto" searches for it on held-out documents.
        max_rank, level_penalty: as in `TraceNormModel`. The default `max_rank` favors speed.
        hierarchy: the separator in labels such as "rec.sport.hockey", or a mapping from each class (and
            each parent) to its parent. Every depth adds a level.
        model_params: other parameters of the `TraceNormModel`.

    Attributes:
        classes_, class_prior_: the sorted classes, and their shares of the labeled rows.
        model_: the fitted `TraceNormModel`. Its last level is "class".
        sharpness_: the inverse temperature that calibrates the scores.
        heldout_accuracy_, n_heldout_: the accuracy on the rows whose labels were hidden to find
            `sharpness_`, and their number. The accuracy is None if every class has one document.

    Example:
        >>> import jaxtn
        >>> texts = ["cats chase mice", "cats eat mice", "stocks fell", "stocks rose, bonds fell"]
        >>> classifier = jaxtn.TraceNormClassifier().fit(texts, ["pets", "pets", "cash", "cash"])
        >>> classifier.predict(["mice and cats"]).tolist()
        ['pets']
    """

    strength: float | str | None = None
    max_rank: int | str | None = DEFAULT_MAX_RANK
    _: KW_ONLY
    level_penalty: float = 1.0
    hierarchy: str | Mapping[Any, Any] | None = None
    model_params: Mapping[str, Any] | None = None

    _document_attributes = ()
    _fitted_attribute = "head_"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a Corpus, texts or counts. Rows labeled None, NaN or "" help to learn the embedding.

        Texts keep the terms of small classes that default pruning would drop.

        Args:
            X: the documents.
            y: the labels, or the name of a column of a Corpus's metadata; by default, the Corpus's labels.
        """
        self._reset_fit()
        X = normalize_input(X)
        X = read_corpus(X) if is_text_input(X) else X
        if isinstance(X, Corpus):
            y = get_labels(X, y, len(X))
            X = with_class_terms(X, np.where(get_labeled_mask(y), y, np.array(None)))
        counts = self._validate_training_counts(X)
        self.classes_, codes = encode_labels(get_labels(X, y, counts.shape[0]))
        self.class_prior_ = np.bincount(codes[codes != UNLABELED]) / np.sum(codes != UNLABELED)
        self.term_weights_ = compute_idf(counts)
        class_table = build_class_table(self.classes_, self.hierarchy)
        model = self._build_model(counts, level_penalty=self.level_penalty)
        if model.levels or model.covariates:
            raise ValueError("model_params cannot set levels or covariates: the labels define the levels")
        model.set_params(levels=list(class_table))

        hashes = hash_rows(counts)
        rows = np.lexsort([codes, hashes])
        rows = rows[(codes[rows] != UNLABELED) & (np.diff(counts.indptr)[rows] > 0)]
        if not len(rows):
            raise ValueError("every labeled document is empty")

        def fit_features(hidden_rows: Any) -> Features:
            """Fit all the counts without the labels of `hidden_rows`, and return the features of `rows`."""
            visible_codes = codes.copy()
            visible_codes[hidden_rows] = UNLABELED
            with warnings.catch_warnings():  # With one document per class, the class level is excluded.
                warnings.filterwarnings("ignore", "the column .* the levels$")
                self._fit_model(model, X, counts, class_table.reindex(visible_codes))
            return self._compute_features(counts[rows])

        folds = classification.split_folds(hashes[rows], codes[rows], counts.shape)
        refit = len(folds) != 1 or folds[0].mean() > _MIN_REFIT_FRACTION
        checkpoint, scores = model.checkpoint, []
        for fold in folds:
            model.set_params(checkpoint=None if refit else checkpoint)  # Only the last fit uses the file.
            features = fit_features(hidden_rows=rows[fold])
            head = self._fit_head(features.select_rows(~fold), codes[rows[~fold]], class_table)
            scores.append(head.score_classes(features.select_rows(fold)))
            model.set_params(strength=model.strength_)
        if refit:
            model.set_params(checkpoint=checkpoint)
            features = fit_features(hidden_rows=[])
        self._fit_calibration(scores, [codes[rows[fold]] for fold in folds])
        self.head_ = self._fit_head(features, codes[rows], class_table)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`."""
        features = self._compute_features(self._validate_new_counts(X))
        logits = self.sharpness_ * self.head_.score_classes(features)
        logits[np.diff(features.tfidf.indptr) == 0] = np.log(self.class_prior_)
        return special.log_softmax(logits, axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return documents x `classes_`. A document with no known term gets `class_prior_`."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log probabilities or, with two classes, the log odds of the second."""
        result = self.predict_log_proba(X)
        return result[:, 1] - result[:, 0] if len(self.classes_) == 2 else result

    def predict(self, X: Any) -> np.ndarray:
        """Return each document's most probable class."""
        codes = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the labeled rows. `y` is as in `fit`."""
        predicted = self.predict(X := normalize_input(X))
        labels = get_labels(X, y, len(predicted))
        if not (labeled_mask := get_labeled_mask(labels)).any():
            raise ValueError("y has no label for any document")
        weights = None if sample_weight is None else np.asarray(sample_weight)[labeled_mask]
        return float(np.average(predicted[labeled_mask] == labels[labeled_mask], weights=weights))

    def top_terms(self, n_terms: int = 10) -> list[list[Any]]:
        """Return, for each of `classes_`, the terms with the largest weights relative to the mean."""
        check_is_fitted(self)
        weights = np.zeros((len(self.classes_), self.n_features_in_))
        weights[:, self.model_.unigram_ > 0] = self.head_.by_term.T
        return self._find_top_terms(weights - weights.mean(axis=0), n_terms)

    def _compute_features(self, counts: sparse.csr_array) -> Features:
        basis, terms = self.model_._get_basis()
        return classification.compute_features(basis, counts[:, terms], self.term_weights_[terms])

    def _fit_head(self, features: Features, codes: np.ndarray, class_table: pd.DataFrame) -> Head:
        pairs = zip(self.model_.levels_, self.model_.effects_, strict=True)
        parts = [level.build_design(class_table) @ effect.left for level, effect in pairs]
        coordinates = np.hstack([np.zeros((len(class_table), 0)), *parts])
        return classification.fit_head(features, codes, self.model_._get_basis()[0], coordinates)

    def _fit_calibration(self, scores: list[np.ndarray], codes: list[np.ndarray]) -> None:
        self.sharpness_, self.n_heldout_ = _DEFAULT_SHARPNESS, sum(map(len, codes))
        self.heldout_accuracy_: float | None = None
        if not scores:
            warnings.warn("no document can be held out, so probabilities are not calibrated", stacklevel=3)
            return
        pooled, expected = np.vstack(scores), np.concatenate(codes)
        self.sharpness_ = classification.fit_sharpness(pooled, expected)
        self.heldout_accuracy_ = float(np.mean(pooled.argmax(axis=1) == expected))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # As MultinomialNB, on points that are not counts.
        return tags
