"""Katz's burstiness model of each term's count in a document."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from jaxtn.estimators.base import CountEstimator
from jaxtn.estimators.parameters import check_integer, is_auto
from jaxtn.katz import comparison, document_log_likelihood, fit_katz, term_entropy_weights
from jaxtn.katz.count_statistics import MAX_ORDER, is_canonical_csr
from jaxtn.katz.fitting import fit_orders
from jaxtn.katz.parameters import adaptation, idf, residual_idf
from jaxtn.katz.smoothing import check_smoothing
from jaxtn.katz.trials import burstiness, count_documents, count_excess
from jaxtn.storage import storable

_DEFAULT_ORDER = 2  # Also the result of "auto" if there are too few documents.
_VALIDATION_FRACTION = 0.25  # The documents on which "auto" scores each order.
_MEASURES = ("residual_idf", "adaptation", "burstiness", "topical_burstiness")


@storable("KatzModel")
@dataclass(eq=False, repr=False)
class KatzModel(DensityMixin, CountEstimator):
    """G<m> for every term: after j occurrences, another follows with probability P_min(j, m).

    Args:
        order: m, or "auto" for the order up to `max_order` that best predicts held-out documents.
        length_aware: let the rates depend on document length.
        smoothing: True shrinks the rates by empirical Bayes, so that every count has a finite surprisal.
            A number sets the prior's strength, in trials. False gives maximum likelihood, under which an
            unseen event scores minus infinity.
        max_order: the highest order that "auto" tries. It compares smoothed fits even if `smoothing` is off.

    Attributes:
        katz_: the `KatzFit`, for the functions of `jaxtn.katz`.
        order_: the order in use.
        rates_: P_0..P_m, shaped (terms, m + 1); if length-aware, in a document of typical length.
        slopes_: each level's slope on log length, or None.
        order_scores_: for "auto", each order's mean held-out log-likelihood; otherwise empty.

    Example:
        >>> import jaxtn
        >>> texts = ["oil oil oil price", "price rose", "wheat price", "oil oil rose", "wheat rose"]
        >>> model = jaxtn.KatzModel(order=1).fit(texts)
        >>> model.burstiest(1)["term"].tolist()
        ['oil']
        >>> model.score_samples(["oil oil", "price price"]).argmax().item()  # Only oil tends to repeat.
        0
    """

    order: int | Literal["auto"] = _DEFAULT_ORDER
    length_aware: bool = False
    smoothing: bool | float = True
    max_order: int = comparison.ORDERS[-1]

    _document_attributes = ()
    _fitted_attribute = "katz_"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to integer counts, a Corpus or raw texts.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        counts = self._validate_training_counts(X)
        scores = self._score_orders(counts) if is_auto(self.order) else {}
        order: Any = _DEFAULT_ORDER if is_auto(self.order) else self.order
        order = max(scores, key=scores.__getitem__, default=order)
        self.katz_ = fit_katz(counts, order, smoothing=self.smoothing, length_aware=self.length_aware)
        self.order_scores_ = scores
        return self

    @property
    def order_(self) -> int:
        return self.katz_.order

    @property
    def rates_(self) -> np.ndarray:
        return self.katz_.rates

    @property
    def slopes_(self) -> np.ndarray | None:
        return self.katz_.slopes

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each document's log-likelihood in nats, summed over all terms, absent ones included.

        Args:
            X: a Corpus, texts or counts.
        """
        check_is_fitted(self)
        # Scoring checks each block, so a canonical matrix skips a pass and a float copy.
        is_valid = is_canonical_csr(X) and X.nnz and X.shape[1] == self.n_features_in_
        return document_log_likelihood(self.katz_, X if is_valid else self._validate_new_counts(X))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of a document, in nats.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        return float(self.score_samples(X).mean())

    def term_table(self) -> pd.DataFrame:
        """Return each term's df, cf, IDF and residual IDF (in bits), adaptation, burstiness and rates.

        `burstiness` is B_1, `topical_burstiness` is B_2, and the fitted rates are P0, P1 and so on. A
        statistic is NaN where no document defines it, as is B_2 for a term that never repeats.

        Example:
            >>> import jaxtn
            >>> model = jaxtn.KatzModel(order=1).fit(["oil oil oil price", "oil oil rose", "wheat"])
            >>> model.term_table().set_index("term").loc["oil", ["df", "cf", "burstiness"]].tolist()
            [2.0, 5.0, 2.5]
        """
        check_is_fitted(self)
        trials = self.katz_.trials
        document_counts, bursts = count_documents(trials), burstiness(trials)
        documents, df, cf = document_counts[:, 0], document_counts[:, 1], count_excess(trials)[:, 0]
        columns = {
            "term": self._get_term_names(),
            "df": df.astype(np.int64),
            "cf": cf.astype(np.int64),
            "idf": np.where(df > 0, idf(df, documents) / np.log(2), np.nan),
            "residual_idf": residual_idf(df, cf, documents) / np.log(2),
            "adaptation": adaptation(trials),
            "burstiness": bursts[:, 1],
            "topical_burstiness": bursts[:, 2],
        }
        return pd.DataFrame(columns | {f"P{level}": rates for level, rates in enumerate(self.rates_.T)})

    def burstiest(self, n: int = 20, by: str = "residual_idf", min_df: int = 2) -> pd.DataFrame:
        """Return the corpus's keywords: the `n` rows of `term_table` that rank highest `by` a measure.

        The measures are residual_idf, adaptation, burstiness and topical_burstiness. Only the first
        corrects for the repeats that a frequent term has by chance. Terms in fewer than `min_df` documents
        are excluded.

        Args:
            n: the number of terms.
            by: the measure.
            min_df: the minimum document frequency.
        """
        n = check_integer("n", n, 0)
        if by not in _MEASURES:
            raise ValueError(f"by must be one of {', '.join(_MEASURES)}, not {by!r}")
        table = self.term_table().dropna(subset=by)
        return table[table["df"] >= float(min_df)].sort_values([by, "cf"], ascending=False).head(n)

    def keywords(self, X: Any, n: int = 10) -> list[list]:
        """Return up to `n` terms of each document, by TE(k) - TE(0); column indices if terms are unnamed.

        Args:
            X: a Corpus, texts or counts.
            n: the maximum number of terms per document.

        Example:
            >>> import jaxtn
            >>> model = jaxtn.KatzModel(order=1).fit(["oil oil oil price", "oil oil rose", "wheat"])
            >>> model.keywords(["the price of wheat, wheat, wheat"], 1)
            [['wheat']]
        """
        n = check_integer("n", n, 0)
        counts = self._validate_new_counts(X)
        weights, terms = term_entropy_weights(self.katz_, counts), self._get_term_names()
        return [  # Ties go to the earlier column.
            terms[weights.indices[start + np.argsort(-weights.data[start:stop], kind="stable")[:n]]].tolist()
            for start, stop in pairwise(weights.indptr)
        ]

    def count_table(self, X: Any, term: str | int) -> pd.DataFrame:
        """Return the documents of `X` with each count of a term or column: observed, and as fitted.

        Args:
            X: a Corpus, texts or counts.
            term: a word, or a column index.

        Example:
            >>> import jaxtn
            >>> model = jaxtn.KatzModel(order=1).fit(["oil oil oil price", "oil oil rose", "wheat"])
            >>> model.count_table(["oil oil", "wheat", "price"], "oil")["observed"].to_dict()
            {'0': 2, '1': 0, '2': 1, '3+': 0}
        """
        counts = self._validate_new_counts(X)
        return comparison.build_count_table(self.katz_, counts, self._find_term_column(term))

    def _score_orders(self, counts: sparse.csr_array) -> dict[int, float]:
        orders = range(check_integer("max_order", self.max_order, 0, high=MAX_ORDER) + 1)
        train, validation = comparison.hold_out(counts, _VALIDATION_FRACTION)
        if not train.nnz or not validation.nnz:
            warnings.warn(f"too few documents to choose the order; using {_DEFAULT_ORDER}", stacklevel=3)
            return {}
        smoothing = check_smoothing(self.smoothing) or True
        fits = fit_orders(train, orders, smoothing=smoothing, length_aware=self.length_aware)
        return {fit.order: float(document_log_likelihood(fit, validation).mean()) for fit in fits}
