"""Topics from a fitted `TraceNormModel`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from jaxtn.corpus import Corpus, ids_of, is_text_input
from jaxtn.corpus.encoder import clean_texts
from jaxtn.corpus.splits import deal_tokens
from jaxtn.corpus.tokens import join_tokens
from jaxtn.estimators.base import CountEstimator, get_metadata, normalize_input
from jaxtn.estimators.parameters import check_integer, is_auto
from jaxtn.scoring.perplexity import perplexity
from jaxtn.storage import storable
from jaxtn.topics.fitting.fitter import TopicFitter, build_fitter, compute_sampling_keys
from jaxtn.topics.fitting.mixture import TopicMixture, normalize_rows_l1
from jaxtn.topics.fitting.seeds import build_seeds
from jaxtn.topics.groups import get_column, mask_blanks
from jaxtn.topics.model import MAX_TOPICS, Topics, fit_topics
from jaxtn.tracenorm.distributions import Softmax

_FALLBACK_STRENGTH = 0.7  # For the refit when `strength="auto"` left too low a rank.
_VALIDATION_FRACTION = 0.2  # Of the documents, in `compare_topic_counts`.


@storable("TermReader")
class TermReader(CountEstimator):
    """A model's vocabulary and encoder. `Topics` stores one, to read any input as its model would."""

    def fit(self, model: CountEstimator) -> TermReader:
        """Copy the vocabulary and encoder of a fitted model."""
        self.n_features_in_ = model.n_features_in_
        self.vocabulary_, self.encoder_ = model.vocabulary_, model.encoder_
        return self

    def build_corpus(self, X: Any, metadata: Any = None) -> Corpus:
        """Convert a Corpus, texts or counts to a Corpus in this vocabulary, with `metadata` if it is set."""
        X = normalize_input(X)
        if is_text_input(X) and self.encoder_ is not None:
            counts, unknown = self.encoder_.encode_with_unknown(X)
            texts = [join_tokens(text) for text in clean_texts(X)]
            corpus = Corpus(counts, self.vocabulary_, ids_of(X), None, texts, self.encoder_, unknown=unknown)
        elif isinstance(X, Corpus):
            X = X.align_terms(self.vocabulary_, self.encoder_)
            corpus = replace(X, counts=self._validate_new_counts(X), vocabulary=self.vocabulary_)
        else:
            corpus = Corpus(self._validate_new_counts(X), self.vocabulary_, ids_of(X))
            if isinstance(X, pd.DataFrame):
                corpus.unknown = np.maximum(X.to_numpy(float).sum(axis=1) - corpus.counts.sum(axis=1), 0)
        if metadata is None:
            return corpus
        return replace(corpus, metadata=get_metadata(X, metadata, len(corpus)), label=None)


def extract_topics(model: Any, k: int, seeds: Mapping[str, Any] | None, without: Any, corpus: Any) -> Topics:
    """Implement `TraceNormModel.topics`."""
    k = check_integer("the number of topics k", k, high=MAX_TOPICS)
    reader, corpus = _resolve_corpus(model, corpus)
    priors, groups = build_seeds(seeds, corpus, k), _encode_groups(corpus, without)
    distributions = _compute_distributions(model, corpus, _is_rank_too_low(model, k))
    return fit_topics(reader, build_fitter(corpus, distributions, groups), k, priors)


def compare_topic_counts(
    model: Any, ks: Sequence[int], seeds: Mapping[str, Any] | None, without: Any, corpus: Any
) -> pd.DataFrame:
    """Implement `TraceNormModel.compare_topics`."""
    values = ks if isinstance(ks, Iterable) and not isinstance(ks, str) else [ks]
    if not (ks := [check_integer("each number of topics in ks", k, high=MAX_TOPICS) for k in values]):
        raise ValueError("ks is empty: pass at least one number of topics")
    reader, corpus = _resolve_corpus(model, corpus)
    priors, groups = build_seeds(seeds, corpus, min(ks)), _encode_groups(corpus, without)
    nonempty_mask = corpus.counts.sum(axis=1) > 0
    test_mask = nonempty_mask & (compute_sampling_keys(corpus.counts) >= 1 - _VALIDATION_FRACTION)
    if not test_mask.any() or not (nonempty_mask & ~test_mask).any():
        raise ValueError("the corpus has too few distinct documents for a validation split")

    @cache
    def build_fitters(use_fallback: bool) -> tuple[TopicFitter, TopicFitter]:
        train, strength = corpus[~test_mask], _FALLBACK_STRENGTH if use_fallback else model.strength_
        distributions = _refit_distributions(model, train.counts, strength=strength, lam=None)
        train_fitter = build_fitter(train, distributions, None if groups is None else groups[~test_mask])
        return build_fitter(corpus, _compute_distributions(model, corpus, use_fallback), groups), train_fitter

    rows = []
    for k in ks:
        fitter, train_fitter = build_fitters(_is_rank_too_low(model, k))
        score = _compute_perplexity(train_fitter.fit(k, list(priors.values())), corpus.counts[test_mask])
        topics = fit_topics(reader, fitter, k, priors)
        metrics = {"coherence": topics.coherence(corpus.counts), "exclusivity": topics.exclusivity()}
        metrics = {name: values[: topics.n_found].mean() for name, values in metrics.items()}
        stability = topics.stability[: topics.n_found]
        metrics |= {"stability": stability.mean(), "least_stability": stability.min()}
        rows.append({"topics": k, "perplexity": score, **metrics, "found": topics.n_found})
    return pd.DataFrame(rows)


def select_topic_corpus(model: Any, X: Any) -> Corpus | None:
    """Return `corpus=` for the topics of `X`: None if the model has its documents, or else `X`."""
    if model._training is not None:
        return None
    if not _has_training_totals(model, corpus := _resolve_corpus(model, X)[1]):
        warnings.warn(
            "these are not the training documents, so the topics are fitted to them, and may differ from "
            "the training documents'. To keep one set of topics, save them (--save-topics, --use-topics)",
            stacklevel=3,
        )
    return corpus


def has_training_rows(model: Any, corpus: Corpus) -> bool:
    """Return whether `corpus`, in the model's vocabulary, has the training documents in their order."""
    if (training := model._training) is not None:
        return training.counts.shape == corpus.shape and not (training.counts != corpus.counts).nnz
    lengths = corpus.counts.sum(axis=1)  # They reveal a permutation only if they vary.
    has_same_order = np.array_equal(lengths, model.lengths_) and np.mean(lengths != np.roll(lengths, 1)) > 0.5
    return bool(has_same_order) and _has_training_totals(model, corpus)


def _has_training_totals(model: Any, corpus: Corpus) -> bool:
    totals = corpus.counts.sum(axis=0)
    return np.allclose(totals, model.unigram_ * totals.sum(), rtol=1e-5, atol=0)


def _resolve_corpus(model: Any, X: Any) -> tuple[TermReader, Corpus]:
    """Return `X` as a Corpus; or, if it is None, the training documents."""
    check_is_fitted(model, "embedding_")
    reader, metadata = TermReader().fit(model), None
    if X is None:
        if (training := model._training) is None:
            raise ValueError(
                "topics are fitted to the documents' counts, which a loaded model lacks: pass them as "
                "corpus=, or load topics that Topics.save wrote"
            )
        X, metadata = training.corpus or training.counts, training.metadata
    if not (corpus := reader.build_corpus(X, metadata)).counts.nnz:
        raise ValueError("corpus has none of the model's terms")
    return reader, corpus


def _encode_groups(corpus: Corpus, without: Any) -> np.ndarray | None:
    if without is None:
        return None
    groups, names = pd.factorize(mask_blanks(get_column(corpus, without)), use_na_sentinel=False)
    if len(names) < 2:
        raise ValueError(f"without= requires two or more groups, not only {names.tolist()}")
    return groups


def _is_rank_too_low(model: Any, k: int) -> bool:
    """Return whether `strength="auto"` selected a rank that is too low to initialize `k` topics."""
    is_auto_high = is_auto(model.strength) and model.lam is None and model.strength_ > _FALLBACK_STRENGTH
    return is_auto_high and model.rank_ < min(k - 1, model.max_rank_ or k)


def _compute_distributions(model: Any, corpus: Corpus, use_fallback: bool) -> Softmax:
    """Return the documents' distributions under a model that does not use their metadata."""
    if use_fallback:
        return _refit_distributions(model, corpus.counts, strength=_FALLBACK_STRENGTH)
    if model.levels_:
        return _refit_distributions(model, corpus.counts)
    return model.distributions(None if has_training_rows(model, corpus) else corpus.counts)


def _refit_distributions(model: Any, counts: Any, **overrides: Any) -> Softmax:
    defaults = {"levels": None, "covariates": None, "level_penalty": 1.0, "checkpoint": None}
    return clone(model).set_params(**defaults, **overrides).fit(counts).distributions()


def _compute_perplexity(mixture: TopicMixture, counts: sparse.csr_array) -> float:
    """Return the perplexity of half of each document's tokens, given the other half.

    Terms with no training token are excluded, since they score equally for every number of topics.
    """
    observed, heldout = deal_tokens((counts * mixture.observed_mask).tocsr())
    shares = normalize_rows_l1(mixture.assign_tokens(observed).tokens + mixture.alpha)
    probabilities = mixture.probabilities
    return perplexity(lambda rows: shares[rows] @ probabilities, heldout)
