import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import jaxtn
from jaxtn.estimators.derived import estimate_strength
from jaxtn.grouping.clustering import add_projection, cluster_embedding
from tests.oracles import SUBJECTS, posts

TRAIN, NEW = posts(0), posts(1)


@pytest.fixture(scope="module")
def model():
    return jaxtn.TraceNormClustering().fit(list(TRAIN["body"]))


def test_finds_the_planted_groups_and_their_number(model):
    assert model.n_clusters_ == 3 and adjusted_rand_score(TRAIN["group"], model.labels_) == 1
    assert adjusted_rand_score(NEW["group"], model.predict(list(NEW["body"]))) == 1
    assert_array_equal(model.predict(list(TRAIN["body"])), model.labels_)
    for label, terms in enumerate(model.top_terms(8)):
        assert set(terms) <= set(SUBJECTS[TRAIN["group"][model.labels_ == label].iloc[0]].split())


def test_is_deterministic_and_labels_empty_rows(model):
    labels = clone(model).fit_predict([*TRAIN["body"][::-1], ""])
    assert_array_equal(labels, [*model.labels_[::-1], 0])


def test_saves_and_loads(model, tmp_path):
    model.save(tmp_path / "model")
    texts = list(NEW["body"])
    assert_array_equal(jaxtn.load(tmp_path / "model").predict(texts), model.predict(texts))


def test_many_uneven_clusters_of_an_embedding():
    rng = np.random.default_rng(0)
    expected = rng.choice(12, 900, p=rng.dirichlet([5] * 12))
    points = rng.normal(size=(12, 30))[expected] + 0.6 * rng.normal(size=(900, 30))
    assert adjusted_rand_score(expected, cluster_embedding(points).labels) > 0.99


@pytest.mark.parametrize(
    ("n_clusters", "cause"), [(0, "at least 1"), (500, "exceeds the number of documents")]
)
def test_invalid_n_clusters_is_named_in_the_error(n_clusters, cause):
    with pytest.raises(ValueError, match=cause):
        jaxtn.TraceNormClustering(n_clusters).fit(list(TRAIN["body"]))


def test_identical_rows_make_one_cluster():
    with pytest.warns(UserWarning, match="only 1 distinct cluster"):
        assert not jaxtn.TraceNormClustering(2).fit_predict(np.ones((6, 4))).any()


@pytest.mark.parametrize(
    ("documents", "length", "low", "high"),
    [(15_000, 5, 0.7, 0.9), (2_000, 100, 0.45, 0.55), (500, 5_000, 0.25, 0.35), (6, 3, 0.25, 0.5)],
    ids=["titles", "articles", "cells", "tiny"],
)
def test_default_strength_is_in_the_documented_range(documents, length, low, high):
    counts = np.random.default_rng(0).multinomial(length, np.full(200, 1 / 200), documents)
    strength = estimate_strength(sparse.csr_array(counts))
    assert low <= strength <= high
    assert estimate_strength(sparse.csr_array(np.vstack([counts, 0 * counts]))) == strength


def test_default_strength_is_estimated_from_the_counts(model):
    assert model.model_.strength_ == estimate_strength(jaxtn.read_corpus(list(TRAIN["body"])).counts) != 0.6


def test_projection_weight_decreases_with_document_length():
    counts = sparse.csr_array(np.arange(500) < np.array([[5], [500], [0]]), dtype=float)
    points = add_projection(np.array([[2.0, 0], [2, 0], [0, 0]]), counts, np.tile([0.0, 3], (500, 1)))
    np.testing.assert_allclose(points, [[1, 1], [1, 0.01], [0, 0]])
