"""Clusters against the labels of the training rows, by normalized mutual information.

Each method but the last is given the number of classes. LSA is TruncatedSVD of sublinear tf-idf with unit
rows, and gets the better of 100 and 300 dimensions as judged by the labels themselves.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.preprocessing import normalize

from experiments import topic_models
from experiments.figures import bars
from experiments.harness import Context, timed
from jaxtn.corpus.splits import hash_rows
from jaxtn.estimators.clustering import TraceNormClustering
from jaxtn.grouping.kmeans import compute_centers, normalize_rows, run_kmeans

KMEANS_SAMPLE_SIZE = 12_000  # As in `cluster_embedding`.


def run_plain_kmeans(embedding: np.ndarray, k: int) -> np.ndarray:
    """Return the labels of the first initialization of `cluster_embedding`, without its refinement."""
    embedding = embedding.astype(np.float32)
    order = np.argsort(hash_rows(embedding - embedding.min()), kind="stable")
    points = normalize_rows(embedding[order[embedding[order].any(axis=1)]])
    labels = run_kmeans(sample := points[:KMEANS_SAMPLE_SIZE], k)
    labels = np.append(labels, (points[len(sample) :] @ compute_centers(sample, labels).T).argmax(axis=1))
    centers = compute_centers(points, labels)[np.argsort(-np.bincount(labels), kind="stable")]
    return (embedding @ centers.T).argmax(axis=1)


def run_methods(train: sparse.csr_array, k: int, seed: int) -> Iterator[tuple[str, np.ndarray, float]]:
    def cluster_lsa(n_components: int) -> np.ndarray:
        weights = TfidfTransformer(sublinear_tf=True).fit_transform(train)
        embedding = TruncatedSVD(min(n_components, *train.shape), random_state=seed).fit_transform(weights)
        return KMeans(k, n_init=5, random_state=seed).fit_predict(normalize(embedding))

    for n_components in (100, 300):
        yield "LSA, k-means", *timed(cluster_lsa, n_components)
    topics, seconds = timed(lambda: topic_models.fit_gibbs_lda(train, k, seed=seed))
    yield "tomotopy LDA, largest topic", topic_models.fold_in_documents(topics, train).argmax(axis=1), seconds
    model, seconds = timed(TraceNormClustering(k).fit, train)
    yield "jaxtn, k-means only", run_plain_kmeans(model.model_.embedding_, k), np.nan
    yield "jaxtn", model.labels_, seconds
    yield "jaxtn, number chosen", *timed(TraceNormClustering().fit_predict, train)


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters", "20ng", "stackoverflow"):
        labeled_mask = split.train_labels != ""
        if not labeled_mask.any():
            raise FileNotFoundError(f"{split.name} has no column named label")
        expected, best = split.train_labels[labeled_mask], {}
        for name, labels, seconds in run_methods(split.train, len(set(expected)), context.seed):
            row = {
                "method": name,
                "nmi": nmi(expected, labels[labeled_mask]),
                "clusters": len(set(labels)),
                "seconds": seconds,
            }
            best[name] = max(best.get(name, row), row, key=lambda result: result["nmi"])
        context.record(
            "clustering", [{"corpus": split.name} | row for row in best.values()], bars("method", "nmi")
        )
