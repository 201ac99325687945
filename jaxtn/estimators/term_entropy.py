"""Powers' term entropy as a sparse weighting of counts."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import normalize

from jaxtn.estimators.base import CountEstimator
from jaxtn.katz import fit_katz, term_entropy_weights
from jaxtn.storage import storable


@storable("TermEntropy")
@dataclass(eq=False, repr=False)
class TermEntropy(OneToOneFeatureMixin, TransformerMixin, CountEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Weigh a count k by TE(k) - TE(0), its surprisal in nats beyond that of absence, under G<m>.

    It replaces scikit-learn's TfidfTransformer, and keeps the sparsity pattern. A weight is
    negative where the count is more probable than 0, which needs a term in most documents.

    Args:
        order: m. From order 1, a term's repeats weigh less than its first occurrence if it is bursty.
        norm: scale each row to unit "l2" or "l1" length, as TfidfTransformer does; None keeps nats.
        length_aware: let the rates depend on document length.
        smoothing: True shrinks the rates by empirical Bayes, and a number sets the prior's strength, in
            trials. With False, a new count may be impossible.
        match_df: with order 0, use Powers' P_0 = df / N. Unsmoothed, the weights are then k log(N / df).

    Attributes:
        katz_: the `KatzFit`.

    Example:
        >>> import jaxtn
        >>> counts = [[2, 0], [0, 1], [0, 1], [0, 0]]
        >>> tf_idf = jaxtn.TermEntropy(order=0, match_df=True, smoothing=False, norm=None)
        >>> tf_idf.fit_transform(counts).toarray()[:2].round(3).tolist()
        [[2.773, 0.0], [0.0, 0.693]]
    """

    order: int = 1
    norm: Literal["l1", "l2"] | None = "l2"
    length_aware: bool = False
    smoothing: bool | float = True
    match_df: bool = False

    _document_attributes = ()

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to integer counts, a Corpus or raw texts.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        self._fit_katz(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the training documents' weights.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        return self._weigh_counts(self._fit_katz(X), X)

    def transform(self, X: Any) -> Any:
        """Return the weights as a CSR array, or as a CSR matrix if `X` is a SciPy sparse matrix.

        Args:
            X: a Corpus, texts or counts.
        """
        return self._weigh_counts(self._validate_new_counts(X), X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the terms, which are the columns of the weights.

        Args:
            input_features: names for the columns, if the fit had none.
        """
        if input_features is None or getattr(self, "encoder_", None):  # Those of texts name their column.
            input_features = getattr(self, "vocabulary_", None)
        return super().get_feature_names_out(input_features)

    def _fit_katz(self, X: Any) -> sparse.csr_array:
        if self.norm not in ("l1", "l2", None):
            raise ValueError(f"norm must be 'l1', 'l2' or None, not {self.norm!r}")
        counts = self._validate_training_counts(X)
        options: dict = {name: getattr(self, name) for name in ("smoothing", "length_aware", "match_df")}
        self.katz_ = fit_katz(counts, self.order, **options)
        return counts

    def _weigh_counts(self, counts: sparse.csr_array, X: Any) -> Any:
        weights = term_entropy_weights(self.katz_, counts)
        if self.norm is not None:
            if not self.smoothing and np.isinf(weights.data).any():
                raise ValueError(
                    "a count is impossible under the unsmoothed fit, so its weight is infinite; "
                    "use smoothing=True, or norm=None to find it"
                )
            weights = normalize(weights, self.norm, copy=False)
        return sparse.csr_matrix(weights) if isinstance(X, sparse.spmatrix) else weights
