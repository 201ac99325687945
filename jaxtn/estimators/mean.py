"""Rennie's trace-norm model in its mean parameterization."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches

from jaxtn.corpus.splits import deal_tokens, validation_rows
from jaxtn.estimators.base import CountEstimator
from jaxtn.estimators.parameters import check_float_dtype, check_integer, check_number, is_auto
from jaxtn.linalg.devices import copy_to_host, use_dtype
from jaxtn.linalg.svd import fix_signs
from jaxtn.scoring.perplexity import check_same_rows, perplexity, unigram
from jaxtn.storage import storable
from jaxtn.tracenorm import mean

MAX_CELLS = 5_000_000  # The largest accepted table, since each step is a dense SVD.
_BLOCK_ROWS = 16  # The rows per fold-in call, and the minimum padded rank.
_VALIDATION_FRACTION = 0.2  # The rows that the "auto" search holds out.
_SEARCH_TOL = 1e-2  # The minimum tolerance of its fits.
_SEARCH_FRACTIONS = 4.0 ** np.arange(-5, 1)  # The values of lam that it tries, relative to the maximum.
_LOG_SMOOTHING_RADIUS = 7  # It searches log smoothing within this distance of the log mean length.


@storable("MeanModel")
@dataclass(eq=False, repr=False)
class MeanModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CountEstimator):
    """Multinomials whose probabilities, scaled to unit length, have a trace-norm penalty.

    The model is dense and not convex: it takes at most 5,000,000 cells (documents x terms), and reports
    stationarity, not a gap. `TraceNormModel` is faster and predicts better.

    Args:
        lam: the penalty's weight, or "auto" to choose it on held-out training documents.
        smoothing: pseudo-counts of the corpus's unigram that predictions add to each document, or "auto".
            Without them, most terms that a document does not contain get probability 0.
        tol: the stationarity at which a fit, or a new row, stops.
        max_iter: the maximum number of steps from each of the two initializations.
        dtype: "float32", or "float64" for a `tol` below about 1e-5.

    Attributes:
        probabilities_: the training rows' distributions before smoothing; the unigram for an empty row.
        embedding_, components_, singular_values_, rank_: the SVD of the fitted unit rows.
        objective_: the penalized negative log-likelihood, in nats per token.
        stationarity_: the optimality residual per row, as a fraction of `lam_`; 0 at a stationary point.
        lam_, smoothing_: the values used.
        search_: the validation perplexity of each `lam` tried; None if nothing was chosen on held-out rows.

    Example:
        >>> import jaxtn
        >>> model = jaxtn.MeanModel(lam=2.0, smoothing=1.0).fit([[4, 2, 0], [3, 3, 1], [0, 1, 5]])
        >>> int(model.predict_proba([[0, 0, 3]]).argmax())
        2
    """

    lam: float | str = "auto"
    _: KW_ONLY
    smoothing: float | str = "auto"
    tol: float = 1e-3
    max_iter: int = 1000
    dtype: str = "float32"

    _document_attributes = ("embedding_", "probabilities_")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Select the "auto" parameters on a fifth of the documents, then fit all of them."""
        lam = None if is_auto(self.lam) else check_number('lam, unless "auto",', self.lam)
        smoothing = None
        if not is_auto(self.smoothing):
            smoothing = check_number('smoothing, unless "auto",', self.smoothing, zero=True)
        self._check_solver_settings()
        counts = self._validate_training_counts(X)
        if (cells := counts.shape[0] * counts.shape[1]) > MAX_CELLS:
            raise ValueError(
                f"the mean model is dense, and takes at most {MAX_CELLS:,} cells; {counts.shape[0]:,} "
                f"documents x {counts.shape[1]:,} terms is {cells:,}. Use a smaller table, or TraceNormModel"
            )
        self.lam_, self.smoothing_, self.search_ = self._select_parameters(counts, lam, smoothing)
        self._fit_rows(counts, self.lam_)
        if not self.converged_:
            self._warn_unconverged("the fit", self.stationarity_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Fold in each row independently, and return its coordinates on `components_`; zeros if empty."""
        counts = self._validate_new_counts(X)
        blocks = gen_batches(counts.shape[0], max(_BLOCK_ROWS, MAX_CELLS // counts.shape[1]))
        return np.vstack([self._fold_in(counts[rows]) @ self.components_.T for rows in blocks])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's smoothed distribution over terms; the unigram if it is empty."""
        counts = self._validate_new_counts(X)
        return self._smooth_rows(self._fold_in(counts), counts.sum(axis=1), self.smoothing_)

    def perplexity(self, observed: Any, heldout: Any) -> float:
        """Fold in `observed`, and return the perplexity of the same documents' `heldout` tokens."""
        observed, heldout = self._validate_new_counts(observed), self._validate_new_counts(heldout)
        check_same_rows(observed.shape[0], heldout)
        return perplexity(lambda rows: self.predict_proba(observed[rows]), heldout)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log probability of a held-out half of each row's tokens, given the other half."""
        return -float(np.log(self.perplexity(*deal_tokens(self._validate_new_counts(X)))))

    @property
    def _n_features_out(self) -> int:
        return self.rank_

    def _fit_rows(self, counts: sparse.csr_array, lam: float) -> None:
        tol, max_iter, dtype = self._check_solver_settings()
        nonempty_mask = counts.sum(axis=1) > 0
        dense = counts[nonempty_mask].toarray().astype(dtype)
        with use_dtype(dtype):
            result = copy_to_host(mean.solve(dense, lam, tol, max_iter))
        if not np.isfinite(result.objective):
            raise FloatingPointError(f"the fit overflowed at lam={lam:g}; set dtype='float64'")
        rows = np.zeros(counts.shape)
        rows[nonempty_mask] = result.rows
        _, values, components = np.linalg.svd(result.low_rank.astype(np.float64), full_matrices=False)
        components = fix_signs(components)
        self.rank_ = int(np.sum(values > 100 * np.finfo(dtype).eps * values[0]))
        self.singular_values_, self.components_ = values[: self.rank_], components[: self.rank_]
        self.embedding_ = rows @ self.components_.T
        self.background_, self.lam_ = unigram(counts), lam
        self.probabilities_ = self._smooth_rows(rows, nonempty_mask.astype(float), 0.0)
        self.objective_ = float(result.objective / counts.sum())
        self.stationarity_ = float(result.stationarity)
        self.n_iter_, self.converged_ = int(result.n_steps), bool(result.stationarity <= tol)

    def _fold_in(self, counts: sparse.csr_array, warn: bool = True) -> np.ndarray:
        """Return unit rows. Blocks and ranks are padded to a few sizes, to limit recompilation."""
        tol, max_iter, dtype = self._check_solver_settings()
        padding = (0, max(_BLOCK_ROWS, 1 << (self.rank_ - 1).bit_length()) - self.rank_)
        arrays = np.pad(self.components_, (padding, (0, 0))), np.pad(self.singular_values_, padding)
        fitted = mean.Spectrum._make(array.astype(dtype) for array in arrays)
        nonempty_rows = np.flatnonzero(counts.sum(axis=1))
        rows, max_stationarity = np.zeros(counts.shape), 0.0
        for start in range(0, len(nonempty_rows), _BLOCK_ROWS):
            batch = nonempty_rows[start : start + _BLOCK_ROWS]
            block = counts[np.resize(batch, _BLOCK_ROWS)].toarray().astype(dtype)
            with use_dtype(dtype):
                result = copy_to_host(mean.fold_in(block, fitted, self.lam_, tol, max_iter))
            if not np.isfinite(result.rows).all():
                raise FloatingPointError("a new row overflowed; set dtype='float64'")
            rows[batch] = result.rows[: len(batch)]
            max_stationarity = max(max_stationarity, result.stationarity.max())
        if warn and max_stationarity > tol:
            self._warn_unconverged("a new row", max_stationarity)
        return rows

    def _smooth_rows(self, rows: np.ndarray, lengths: np.ndarray, smoothing: float) -> np.ndarray:
        weights = np.divide(lengths, lengths + smoothing, out=np.zeros(len(rows)), where=lengths > 0)
        sums = np.where(lengths > 0, rows.sum(axis=1), 1)
        return rows * (weights / sums)[:, None] + np.outer(1 - weights, self.background_)

    def _select_parameters(
        self, counts: sparse.csr_array, lam: float | None, smoothing: float | None
    ) -> tuple[float, float, pd.DataFrame | None]:
        """Increase lam toward the rank-one solution, until two consecutive values are worse than the best."""
        counts = counts[counts.sum(axis=1) > 0]
        lams = [lam] if lam else mean.estimate_max_lam(counts.toarray()) * _SEARCH_FRACTIONS
        validation_mask = validation_rows(counts, _VALIDATION_FRACTION)
        observed, heldout = deal_tokens(counts[validation_mask])
        if None not in (lam, smoothing) or validation_mask.all() or not (observed.nnz and heldout.nnz):
            mean_length = float(counts.sum() / counts.shape[0])
            return float(lams[0]), mean_length if smoothing is None else smoothing, None
        model = MeanModel(tol=max(float(self.tol), _SEARCH_TOL), max_iter=self.max_iter, dtype=self.dtype)
        table = pd.DataFrame(columns=["lam", "smoothing", "perplexity"], dtype=float)
        for index, candidate in enumerate(map(float, lams)):
            model._fit_rows(counts[~validation_mask], candidate)
            table.loc[index] = [candidate, *model._tune_smoothing(observed, heldout, smoothing)]
            best = table["perplexity"].argmin()
            if index - best >= 2:
                break
        return float(table["lam"][best]), float(table["smoothing"][best]), table

    def _tune_smoothing(
        self, observed: sparse.csr_array, heldout: sparse.csr_array, smoothing: float | None
    ) -> tuple[float, float]:
        """Return the smoothing, the best one if it is None, and its perplexity."""
        rows, lengths = self._fold_in(observed, warn=False), observed.sum(axis=1)

        def compute_loss(pseudo_counts: float) -> float:
            return perplexity(self._smooth_rows(rows, lengths, pseudo_counts), heldout)

        if smoothing is None:
            bounds = np.log(lengths.mean()) + _LOG_SMOOTHING_RADIUS * np.array([-1, 1])
            best = minimize_scalar(lambda x: compute_loss(np.exp(x)), bounds=bounds, options={"xatol": 0.01})
            smoothing = np.exp(best.x)
        return float(smoothing), compute_loss(float(smoothing))

    def _warn_unconverged(self, subject: str, stationarity: float) -> None:
        message = f"{subject} stopped at stationarity={stationarity:.2g} > tol={self.tol}; increase max_iter"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _check_solver_settings(self) -> tuple[float, int, str]:
        tol, max_iter = check_number("tol", self.tol), check_integer("max_iter", self.max_iter)
        return tol, max_iter, check_float_dtype(self.dtype)
