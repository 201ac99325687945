"""Latent semantic analysis, with Powers' normalization before the SVD."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from jaxtn import lsa
from jaxtn.estimators.base import CountEstimator
from jaxtn.estimators.parameters import check_integer, check_number
from jaxtn.linalg.operator import SparsePlusLowRank
from jaxtn.lsa.model import select_nonempty_rows
from jaxtn.lsa.steps import split_steps
from jaxtn.storage import storable

MAX_COMPONENTS = 10_000  # The largest accepted `n_components`.


@storable("LSA")
@dataclass(eq=False, repr=False)
class LSA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CountEstimator):
    """Weight, demean and normalize counts without densifying them, then take a truncated SVD.

    The result is the same on every run. Empty documents get a zero embedding and do not affect the fit.

    Args:
        n_components: the width of the embedding. Components beyond the rank are zero.
        weighting: None, "tfidf", "log_entropy" or "term_entropy"; it comes before `normalization`.
        normalization: names from `jaxtn.lsa.STEPS`, in order. The default is Powers' recommendation.
        tol: the SVD stops when no singular value changes by more than this fraction.

    Attributes:
        components_: orthonormal rows, each with its largest entry positive.
        singular_values_: in decreasing order.
        embedding_: the training rows' U times the singular values.
        explained_ratio_: each component's share of the normalized matrix's sum of squares.
        steps_: the steps, with their training statistics.
        lengths_: the training rows' totals.

    Example:
        >>> import jaxtn
        >>> model = jaxtn.LSA(2, weighting="tfidf").fit(["cats chase mice", "dogs chase cats", "stocks fell"])
        >>> model.transform(["mice and cats"]).shape
        (1, 2)
    """

    n_components: int = 100
    _: KW_ONLY
    weighting: str | None = None
    normalization: Sequence[str] | str | None = lsa.RECOMMENDED
    tol: float = 1e-3

    _document_attributes = ("embedding_", "lengths_")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the normalization and the components."""
        n_components = check_integer("n_components", self.n_components, high=MAX_COMPONENTS)
        tol, steps = check_number("tol", self.tol, high=1), self._check_steps()
        counts = self._validate_training_counts(X)
        fit, self.embedding_ = lsa.fit_lsa(counts, n_components, steps, tol)
        self.steps_, self.components_, self.singular_values_, self.squared_norm_ = fit
        self.explained_ratio_ = fit.singular_values**2 / (fit.squared_norm or 1.0)
        self.lengths_ = counts.sum(axis=1)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the training rows' embedding."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: Any) -> np.ndarray:
        """Embed documents, independently, with the training centroid, weights and column scales."""
        counts = self._validate_new_counts(X)
        fit = lsa.LsaFit(self.steps_, self.components_, self.singular_values_, self.squared_norm_)
        return lsa.apply_lsa(fit, counts)

    @property
    def length_correlation_(self) -> np.ndarray:
        """Each component's Spearman correlation with the training documents' lengths."""
        self._check_documents("the correlation with length")
        return lsa.compute_length_correlation(self.embedding_, self.lengths_)

    def summary(self, n_terms: int = 5) -> pd.DataFrame:
        """Return a row for each component: its size, its correlation with length, and its extreme terms."""
        table = pd.DataFrame({"component": self.get_feature_names_out()}).assign(
            singular_value=self.singular_values_,
            explained=self.explained_ratio_,
            length_correlation=self.length_correlation_ if self.has_documents_ else np.nan,
        )
        for name, weights in (("positive_terms", self.components_), ("negative_terms", -self.components_)):
            table[name] = [", ".join(map(str, terms)) for terms in self._find_top_terms(weights, n_terms)]
        return table

    def covariance(self, X: Any, between: str = "terms", terms: Sequence[Any] | None = None) -> np.ndarray:
        """Return the dense covariance matrix of the normalized `X`, between "terms" or "documents".

        `terms` keeps only those columns, in that order (column indices where there is no vocabulary).
        """
        return lsa.covariance(self._select_variables(X, between, terms))

    def correlation(self, X: Any, between: str = "terms", terms: Sequence[Any] | None = None) -> np.ndarray:
        """Like `covariance`, but return correlations."""
        return lsa.correlation(self._select_variables(X, between, terms))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _select_variables(self, X: Any, between: str, terms: Sequence[Any] | None) -> SparsePlusLowRank:
        """Return the normalized matrix with the variables to compare as its columns."""
        if between not in ("terms", "documents"):
            raise ValueError(f"between must be 'terms' or 'documents', not {between!r}")
        counts = self._validate_new_counts(X)
        nonempty, nonempty_mask = select_nonempty_rows(counts)
        if not nonempty_mask.any():
            raise ValueError("X has no non-empty document")
        matrix = lsa.apply_steps(nonempty if between == "terms" else counts, self.steps_)
        if terms is not None:
            columns = {str(term): column for column, term in enumerate(self._get_term_names())}
            if unknown := [str(term) for term in terms if str(term) not in columns]:
                raise ValueError(f"terms not in the vocabulary: {', '.join(unknown[:10])}")
            matrix = matrix.T.select_rows(np.array([columns[str(term)] for term in terms], dtype=int)).T
        return matrix if between == "terms" else matrix.scale_rows(nonempty_mask).T

    def _check_steps(self) -> list[str]:
        weighting = [name.replace("tf_idf", "tfidf") for name in split_steps([str(self.weighting)])]
        if weighting and weighting[0].partition(":")[0] not in lsa.WEIGHTINGS:
            raise ValueError(f"weighting must be none, {', '.join(lsa.WEIGHTINGS)}; not {self.weighting!r}")
        return weighting + split_steps(() if self.normalization is None else self.normalization)
