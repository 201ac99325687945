"""The base class of the estimators that wrap a `TraceNormModel`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from jaxtn.corpus import ids_of
from jaxtn.estimators.base import CountEstimator
from jaxtn.estimators.tracenorm import TraceNormModel

DEFAULT_MAX_RANK = 100  # Of the classifier and the clustering, which favor speed over a certificate.


def estimate_strength(counts: sparse.csr_array) -> float:
    """Approximate the strength that "auto" would select, from the documents' mean length and number.

    Longer documents support a higher rank, and so a lower strength. With few documents it is limited, since
    the rank would be 0. The constants were fitted to "auto" on titles, posts and news articles.
    """
    row_nnz = np.diff(counts.indptr)
    # Rows of shares or weights have small totals, so a row's length is at least its number of terms.
    length = np.maximum(counts.sum(axis=1), row_nnz)[row_nnz > 0].mean()
    by_length, by_number = 0.93 * length**-0.14, 0.38 + 0.09 * np.log10(np.count_nonzero(row_nnz))
    return round(float(max(min(by_length, by_number), 0.25)), 2)


class DerivedEstimator(CountEstimator):
    """A subclass stores its fitted model in `model_`. `_build_model` reads the parameters below."""

    strength: float | str | None
    max_rank: int | str | None
    model_params: Mapping[str, Any] | None
    model_: TraceNormModel

    def _build_model(self, counts: sparse.csr_array, **defaults: Any) -> TraceNormModel:
        """Return an unfitted model. `model_params` take precedence."""
        strength = estimate_strength(counts) if self.strength is None else self.strength
        model = TraceNormModel(strength, self.max_rank, **defaults)
        return model.set_params(**(self.model_params or {}))

    def _reset_fit(self) -> None:
        """Delete the fitted attributes, so that an interrupted refit cannot leave those of two fits."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _fit_model(self, model: TraceNormModel, X: Any, counts: sparse.csr_array, metadata: Any) -> None:
        """Fit `model` to the counts of `X`. After Ctrl-C, the exception's `partial` can read texts too."""
        try:
            self.model_ = model.fit(counts, metadata=metadata)
        finally:
            model.vocabulary_, model.encoder_, model.ids_ = self.vocabulary_, self.encoder_, ids_of(X)
