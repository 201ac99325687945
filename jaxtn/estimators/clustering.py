"""Clusters of documents, from the trace-norm model's embedding and code length."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxtn.estimators.base import get_metadata, normalize_input
from jaxtn.estimators.derived import DEFAULT_MAX_RANK, DerivedEstimator
from jaxtn.estimators.parameters import check_integer
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.grouping import clustering
from jaxtn.storage import storable


@storable("TraceNormClustering")
@dataclass(eq=False, repr=False)
class TraceNormClustering(ClusterMixin, DerivedEstimator):
    """Fit a `TraceNormModel`, run k-means on its unit embeddings, and refine the clusters by code length.

    The fit is deterministic, and independent of the row order. Clusters are numbered by decreasing size,
    and empty documents join cluster 0.

    Args:
        n_clusters: None chooses it, from 2 to 64, on held-out documents.
        strength: as in `TraceNormModel`. None sets it from the documents' lengths and number, at no cost;
            "auto" searches for it on held-out documents.
        max_rank: as in `TraceNormModel`. The default favors speed.
        model_params: other parameters of the `TraceNormModel`. With `levels` or `covariates`, clusters come
            from the embedding alone, from which their effects have been removed.

    Attributes:
        labels_, n_clusters_: each training row's cluster, and the number of clusters.
        cluster_centers_: each cluster's mean direction in the embedding.
        model_: the fitted `TraceNormModel`.
        search_: the held-out silhouette of each number of clusters that was tried, or None.

    Example:
        >>> import jaxtn
        >>> texts = ["cats chase mice", "cats eat mice", "mice fear cats", "stocks fell", "stocks rose, fell"]
        >>> jaxtn.TraceNormClustering(2).fit_predict(texts).tolist()
        [0, 0, 0, 1, 1]
    """

    n_clusters: int | None = None
    strength: float | str | None = None
    max_rank: int | str | None = DEFAULT_MAX_RANK
    _: KW_ONLY
    model_params: Mapping[str, Any] | None = None

    _document_attributes = ("labels_",)
    _fitted_attribute = "labels_"
    term_directions_: np.ndarray | None = field(default=None, init=False)

    def fit(self, X: Any, y: Any = None, metadata: Any = None, model: TraceNormModel | None = None) -> Self:
        """Cluster a Corpus, texts or counts.

        Args:
            X: the documents.
            y: ignored.
            metadata: the levels' columns, where `X` has none.
            model: a fitted model that embeds the documents, so that none is fitted here.
        """
        k = None if self.n_clusters is None else check_integer("n_clusters", self.n_clusters, 1, "None")
        self._reset_fit()
        X = normalize_input(X)
        counts = self._validate_training_counts(X) if model is None else model._validate_new_counts(X)
        if k and k > counts.shape[0]:
            raise ValueError(f"n_clusters={k} exceeds the number of documents, n_samples={counts.shape[0]}")
        metadata = get_metadata(X, metadata, counts.shape[0])
        if model is None:
            self._fit_model(model := self._build_model(counts), X, counts, metadata)
            embedding = model.embedding_
        else:
            self.vocabulary_, self.encoder_ = model.vocabulary_, model.encoder_
            self.n_features_in_, self.model_ = model.n_features_in_, model
            embedding = self._embed_counts(counts, metadata)
        if not model.levels_:  # Otherwise the counts, which contain the levels' effects, are not used.
            self.term_directions_ = clustering.compute_directions(model.components_, model.unigram_, counts)
        points = clustering.add_projection(embedding, counts, self.term_directions_)
        result = clustering.cluster_embedding(points, k, counts=None if model.levels_ else counts)
        self.labels_, self.clusters_, silhouettes = result
        self.n_clusters_ = len(self.clusters_.centers)
        self.term_scores_ = clustering.score_marker_terms(counts, self.labels_)
        search = pd.DataFrame(list(silhouettes.items()), columns=["n_clusters", "silhouette"])
        self.search_ = search if silhouettes else None
        if self.n_clusters_ < (k or 2):
            warnings.warn(
                f"there are only {self.n_clusters_} distinct cluster(s), as too few documents differ in the "
                f"embedding of rank {model.rank_}; a lower strength raises the rank",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any, metadata: Any = None) -> np.ndarray:
        """Return the cluster under which each document has the shortest code."""
        counts = self._validate_new_counts(X := normalize_input(X))
        embedding = self._embed_counts(counts, get_metadata(X, metadata, counts.shape[0]))
        points = clustering.add_projection(embedding, counts, self.term_directions_)
        return self.clusters_.score_rows(points, counts).argmax(axis=1)

    def top_terms(self, n_terms: int = 10) -> list[list[Any]]:
        """Return, for each cluster, the terms that contribute most to its divergence from the corpus."""
        check_is_fitted(self)
        return self._find_top_terms(self.term_scores_, n_terms)

    def _embed_counts(self, counts: sparse.csr_array, metadata: pd.DataFrame) -> np.ndarray:
        """Fold in `counts`. Unlike `transform`, this returns an array regardless of `set_output`."""
        return self.model_.distributions(counts, metadata).left[:, : self.model_.rank_]

    @property
    def cluster_centers_(self) -> np.ndarray:
        """Each cluster's mean direction in the embedding."""
        return self.clusters_.centers
