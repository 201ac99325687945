"""Clusters of an existing embedding: k-means on its unit rows, then refinement by code length.

Under cluster k, a document with unit embedding z and damped counts y costs, up to a constant,

    - _CONCENTRATION z . center_k  -  sum_j y_j log(q_kj / p_j)      nats,

where q_k is the cluster's term distribution and p the corpus's. The first part dominates for short documents,
and the second for long ones.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxtn.corpus.splits import hash_rows
from jaxtn.grouping import kmeans
from jaxtn.grouping.kmeans import compute_centers, normalize_rows
from jaxtn.lsa.weights import compute_idf
from jaxtn.storage import storable

_CONCENTRATION = 50.0  # The weight of the embedding relative to the counts.
_PRIOR_FRACTION = 0.1  # The prior of each q_k is p, with this fraction of a mean cluster's tokens.
_NEIGHBOR_COUNT = 30  # The neighbors averaged for the second initialization.
_SAMPLE_SIZE = 12_000  # The rows used for the initializations, since the neighbor search is quadratic.
_REFINEMENT_ROUNDS = 5  # The maximum number of reassignments by code length.
_PROJECTION_TERMS = 5  # At this many terms, a document's projection has the same weight as its embedding.


@storable("Clusters", centers="centres")
class Clusters(NamedTuple):
    """The parameters that assign documents to clusters, which are numbered by decreasing size."""

    centers: np.ndarray  # clusters x rank, of unit length.
    effects: np.ndarray | None  # clusters x terms: log(q / p). None if fitted without counts.

    def score_rows(self, embedding: np.ndarray, counts: sparse.csr_array | None = None) -> np.ndarray:
        """Return documents x clusters: minus the code length, in nats."""
        scores = _CONCENTRATION * normalize_rows(embedding) @ self.centers.T
        return scores if self.effects is None else scores + _damp_counts(counts) @ self.effects.T


class Clustering(NamedTuple):
    """The result of `cluster_embedding`. `silhouettes` has the score of each number of clusters tried."""

    labels: np.ndarray
    clusters: Clusters
    silhouettes: dict[int, float]


def cluster_embedding(
    embedding: np.ndarray, n_clusters: int | None = None, counts: sparse.csr_array | None = None
) -> Clustering:
    """Label every row of an embedding. The result is deterministic, and independent of the row order.

    `counts`, the same rows' counts, improve the clusters. If `n_clusters` is None, it is chosen on held-out
    rows. Rows of zeros join cluster 0. If too few rows differ, there are fewer than `n_clusters` clusters.
    """
    embedding = np.asarray(embedding, np.float32)
    if not len(rows := np.flatnonzero(embedding.any(axis=1))):
        clusters = Clusters(np.zeros((1, embedding.shape[1]), np.float32), None)
        return Clustering(np.zeros(len(embedding), np.intp), clusters, {})
    hashes = hash_rows(embedding - embedding.min() if counts is None else counts)
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    points = normalize_rows(embedding[rows])
    damped = None if counts is None else _damp_counts(counts[rows])
    sample, silhouettes = points[: max(_SAMPLE_SIZE, n_clusters or 0)], {}
    if n_clusters is None:
        distinct, hash_ranks = np.unique(hashes[rows[: len(sample)]], return_inverse=True)
        silhouettes = kmeans.compute_silhouettes(sample, hash_ranks / len(distinct))
        n_clusters = max(silhouettes, key=silhouettes.__getitem__, default=1)

    starts = [kmeans.run_kmeans(sample, n_clusters)]
    if (neighbor_count := min(_NEIGHBOR_COUNT, len(sample) // (4 * n_clusters))) > 1:
        starts.append(kmeans.run_kmeans(kmeans.smooth_points(sample, neighbor_count), n_clusters))
    results = [_refine_clusters(points, damped, start) for start in starts]
    _, clusters = max(results, key=lambda result: (len(result[1].centers), result[0]))

    scores = clusters.score_rows(embedding, counts)
    sizes = np.bincount(scores[rows].argmax(axis=1))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    effects = None if clusters.effects is None else clusters.effects[order]
    clusters = Clusters(clusters.centers[order], effects)
    return Clustering(scores[:, order].argmax(axis=1), clusters, silhouettes)


def _damp_counts(counts: sparse.csr_array) -> sparse.csr_array:
    """Return log2(1 + count), since a term's repeats are less informative than its first occurrence."""
    return counts.log1p() / np.log(2)


def compute_directions(components: np.ndarray, shares: np.ndarray, counts: sparse.csr_array) -> np.ndarray:
    """Return terms x rank: the components at unit length under the weights `shares`, multiplied by IDF."""
    centered = components - (components @ shares)[:, None]
    return (normalize_rows(centered * np.sqrt(shares)).T * compute_idf(counts)[:, None]).astype(np.float32)


def add_projection(points: np.ndarray, counts: sparse.csr_array, directions: np.ndarray | None) -> np.ndarray:
    """Add to each unit embedding the projection of its counts, weighted inversely to their number of terms.

    The penalty shrinks a short document onto the leading components. That predicts its words well, but
    separates groups poorly. Projecting its terms on `directions`, as LSA would, weighs components equally.
    """
    if directions is None:
        return points
    weights = points.any(axis=1) * _PROJECTION_TERMS / np.maximum(np.diff(counts.indptr), 1)
    return normalize_rows(points) + weights[:, None] * normalize_rows(_damp_counts(counts) @ directions)


def score_marker_terms(counts: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """Return groups x terms: each term's part, q log(q / p), of the group's divergence from the corpus."""
    damped = _damp_counts(counts)
    effects = _count_clusters(damped, labels).compute_effects()
    return damped.sum(axis=0) / damped.sum() * np.exp(effects) * effects


class _ClusterCounts(NamedTuple):
    """The clusters' damped counts divided by the term shares p, and their totals. Both include the prior."""

    by_term: np.ndarray
    totals: np.ndarray
    inverse_shares: np.ndarray

    def compute_effects(self) -> np.ndarray:
        ratios: np.ndarray = self.by_term / self.totals[:, None]
        return np.log(ratios) * (self.inverse_shares > 0)

    def score_members(self, damped: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
        """Score the counted rows, each excluded from its cluster's counts, which would bias it to stay."""
        scores, lengths = damped @ self.compute_effects().T, damped.sum(axis=1)
        rows, terms = np.repeat(np.arange(len(labels)), np.diff(damped.indptr)), damped.indices
        others = self.by_term[labels[rows], terms] - damped.data * self.inverse_shares[terms]
        log_sums = np.bincount(rows, damped.data * np.log(others), len(labels))
        scores[np.arange(len(labels)), labels] = log_sums - lengths * np.log(self.totals[labels] - lengths)
        return scores


def _count_clusters(damped: sparse.csr_array, labels: np.ndarray) -> _ClusterCounts:
    sums = kmeans.sum_by_label(damped, labels).toarray()
    totals, prior = sums.sum(axis=0), _PRIOR_FRACTION * sums.sum() / len(sums)
    inverse_shares = np.divide(totals.sum(), totals, out=np.zeros_like(totals), where=totals > 0)
    return _ClusterCounts(sums * inverse_shares + prior, sums.sum(axis=1) + prior, inverse_shares)


def _refine_clusters(
    points: np.ndarray, damped: sparse.csr_array | None, start: np.ndarray
) -> tuple[float, Clusters]:
    """Reassign rows by code length, from labels `start` of the first rows. Also return the total score."""
    nearest = (points[len(start) :] @ compute_centers(points[: len(start)], start).T).argmax(axis=1)
    labels, total_score = np.concatenate([start, nearest]), 0.0
    for _ in range(_REFINEMENT_ROUNDS):
        scores = _CONCENTRATION * points @ compute_centers(points, labels).T
        if damped is not None:
            scores = scores + _count_clusters(damped, labels).score_members(damped, labels)
        total_score = float(scores.max(axis=1).sum(dtype=np.float64))
        labels, converged = kmeans.reassign_labels(scores, labels)
        if converged:
            break
    effects = None if damped is None else _count_clusters(damped, labels).compute_effects()
    return total_score, Clusters(compute_centers(points, labels), effects)
