"""The trace-norm model mixed with burstiness and neighbors, as a scikit-learn estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from jaxtn.bursty.model import Context, fit_mixture, select_held_out_rows
from jaxtn.corpus.splits import deal_tokens
from jaxtn.estimators.derived import DerivedEstimator
from jaxtn.estimators.parameters import is_auto
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.scoring.perplexity import check_same_rows, compute_mean_log_probability
from jaxtn.storage import storable
from jaxtn.tracenorm.sizing import AUXILIARY_FIT_MAX_CELLS, choose_max_rank

_MIN_REFIT_FRACTION = 0.02  # With a smaller fraction of held-out rows, the trace-norm model is not refitted.


@storable("BurstyModel")
@dataclass(eq=False, repr=False)
class BurstyModel(DerivedEstimator):
    """Predict the rest of a document from its topic, its repeated terms, and its nearest neighbors.

    The trace-norm model, Katz's repeat rates and the nearest training documents each give a prediction.
    Their weights depend on the row and the term, and are learned on held-out training rows. The fit is
    deterministic. A fitted model, and so its saved file, contains the training counts.

    Args:
        strength: the trace-norm penalty, or "auto" to choose it on held-out documents.
        max_rank: a limit on the trace-norm rank; "auto" sets one above 8 million cells, and None sets none.
        doc_power, term_power: the exponents of document length and term frequency in the penalty.
        tol: the tolerance of the trace-norm fit, in nats per token.
        verbose: whether that fit shows its progress. None leaves the choice to `TraceNormModel`.

    Attributes:
        model_: the fitted `TraceNormModel`, which takes counts. Where the held-out rows are under 2% of the
            corpus, it is not refitted with them.
        held_out_: the indices of the training rows that the weights were learned on.
        mixture_: the training counts and their index, the terms' statistics, and the weights.

    Example:
        >>> import jaxtn
        >>> from jaxtn.corpus import sample_corpus
        >>> corpus = sample_corpus(120)
        >>> model = jaxtn.BurstyModel(strength=1.0, max_rank=8).fit(corpus[::2])
        >>> model.predict_proba(["solve a sparse linear system"]).sum().round(6).item()
        1.0
        >>> model.score(corpus[1::2]) > model.model_.score(corpus.counts[1::2])
        True
    """

    strength: float | str = "auto"
    max_rank: int | str | None = "auto"
    doc_power: float = 0.5
    term_power: float = 1.0
    tol: float = 1e-2
    _: KW_ONLY
    verbose: bool | None = None

    _needs_documents = "it predicts from the training counts"
    _fitted_attribute = "model_"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a Corpus, texts or counts. After Ctrl-C the model is unfitted.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        self._reset_fit()
        counts = self._validate_training_counts(X)
        self.held_out_ = select_held_out_rows(counts)
        model = TraceNormModel(**self.get_params())
        if is_auto(self.max_rank):
            max_rank = choose_max_rank(counts.shape, counts.nnz, AUXILIARY_FIT_MAX_CELLS)
            model.set_params(max_rank=max_rank or "auto")
        model.fit(counts[np.setdiff1d(np.arange(counts.shape[0]), self.held_out_)])
        self.mixture_, is_trained = fit_mixture(counts, self.held_out_, model.distributions)
        if not is_trained:
            message = "too few distinct documents of several tokens to train the weights; using constants"
            warnings.warn(message, stacklevel=2)
        if len(self.held_out_) > _MIN_REFIT_FRACTION * counts.shape[0]:
            model.set_params(strength=model.strength_).fit(counts)
        self.model_ = model
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return, for each document, the distribution of a further token. Pass documents not in the fit.

        Args:
            X: a Corpus, texts or counts.
        """
        counts = self._validate_new_counts(X)
        return self.mixture_.predict_proba(Context(counts, self.model_.distributions(counts)))

    def log_likelihoods(self, observed: Any, heldout: Any) -> np.ndarray:
        """Return each row's log-likelihood of `heldout` given `observed`, in nats, in bounded memory.

        If most rows of `observed + heldout` are training documents, each is excluded from its own neighbors.
        Otherwise the rows are treated as new, and a duplicate among the training documents may be a neighbor.

        Args:
            observed: the documents' first parts, as a Corpus, texts or counts.
            heldout: their other parts, row for row.
        """
        observed, heldout = self._validate_new_counts(observed), self._validate_new_counts(heldout)
        check_same_rows(observed.shape[0], heldout)
        duplicates = self.mixture_.neighbors.find_duplicates(observed + heldout)
        excluded = duplicates if np.mean(duplicates >= 0) > 0.5 else None
        context = Context(observed, self.model_.distributions(observed), excluded)
        return self.mixture_.score_rows(context, heldout)

    def perplexity(self, observed: Any, heldout: Any) -> float:
        """Return exp of minus the mean log probability of a token of `heldout`, given `observed`.

        Args:
            observed: the documents' first parts, as a Corpus, texts or counts.
            heldout: their other parts, row for row.
        """
        heldout = self._validate_new_counts(heldout)
        return float(np.exp(-compute_mean_log_probability(self.log_likelihoods(observed, heldout), heldout)))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log probability of half of each document's tokens, given the other half.

        A row with the counts of a training document is excluded from its own neighbors.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        counts = self._validate_new_counts(X)
        observed, heldout = deal_tokens(counts)
        excluded = self.mixture_.neighbors.find_duplicates(counts)
        context = Context(observed, self.model_.distributions(observed), excluded)
        return compute_mean_log_probability(self.mixture_.score_rows(context, heldout), heldout)
