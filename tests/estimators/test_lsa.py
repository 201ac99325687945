import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxtn
from jaxtn import LSA
from jaxtn.katz import fit_katz, term_entropy_weights

COUNTS = np.random.default_rng(0).poisson(0.7, size=(30, 12)) + np.eye(30, 12)
TEXTS = ["cats chase mice", "cats eat mice mice", "stocks fell sharply", "stocks rose sharply", "cats rose"]


@parametrize_with_checks([LSA(2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_default_is_l1_centroid_l2_then_svd():
    train, new = COUNTS[:20], COUNTS[20:]
    centroid = normalize(train, "l1").mean(axis=0)
    left, values, right = np.linalg.svd(normalize(normalize(train, "l1") - centroid), full_matrices=False)
    signs = np.sign(right[np.arange(12), np.abs(right).argmax(axis=1)])[:4]
    model = LSA(4)
    assert_allclose(model.fit_transform(train), left[:, :4] * values[:4] * signs, atol=1e-10)
    assert_allclose(model.transform(train), model.embedding_, atol=1e-12)
    assert_allclose(model.transform(new), normalize(normalize(new, "l1") - centroid) @ right[:4].T * signs)


def test_vector_demeaning_alone_is_pca():
    model, pca = LSA(4, normalization=["vector_demean"]).fit(COUNTS), PCA(4).fit(COUNTS)
    assert_allclose(model.transform(COUNTS), pca.transform(COUNTS), atol=1e-9)
    assert_allclose(model.explained_ratio_, pca.explained_variance_ratio_)


def test_term_entropy_weights_are_those_of_the_katz_fit():
    counts = jaxtn.Corpus(COUNTS).counts
    weights = term_entropy_weights(fit_katz(counts, 2), counts).toarray()
    model = LSA(4, weighting="term_entropy:2", normalization=None).fit(counts)
    assert_allclose(model.singular_values_, np.linalg.svd(weights, compute_uv=False)[:4])
    with pytest.raises(ValueError, match="integer counts"):
        model.fit(COUNTS / 2)


@pytest.mark.parametrize("weighting", [None, "tf-idf", "log_entropy", "term_entropy"])
def test_a_saved_model_transforms_new_texts_identically(tmp_path, weighting):
    model = LSA(3, weighting=weighting).fit(jaxtn.read_corpus(TEXTS, min_df=1))
    model.save(tmp_path / "lsa.jaxtn")
    loaded, new = jaxtn.load(tmp_path / "lsa.jaxtn"), ["mice fell", "unheard"]
    assert_array_equal(loaded.transform(new), model.transform(new))
    assert loaded.transform(new).any(axis=1).tolist() == [True, False]
    assert loaded.summary().equals(model.summary())


def test_empty_rows_keep_their_index_and_do_not_affect_the_fit():
    padded = LSA(4).fit_transform(np.insert(COUNTS, [0, 5], 0, axis=0))
    assert_allclose(padded, np.insert(LSA(4).fit_transform(COUNTS), [0, 5], 0, axis=0))


@pytest.mark.parametrize(
    ("counts", "rank"),
    [(COUNTS[:3], 2), (COUNTS[:1], 0), (np.outer([1, 3, 7], [1, 2, 4]), 0), (np.ones((4, 1)), 0)],
)
def test_more_components_than_the_rank(counts, rank):
    model = LSA().fit(counts)
    assert model.embedding_.shape == (len(counts), 100)
    assert np.count_nonzero(model.embedding_.any(axis=0)) == np.count_nonzero(model.singular_values_) == rank
    assert np.isfinite(model.summary().select_dtypes("number")).all(axis=None)


def test_covariance_and_correlation_of_the_normalized_matrix():
    model, shares = LSA(2, normalization="l1_rows").fit(COUNTS), normalize(COUNTS, "l1")
    assert_allclose(model.covariance(np.vstack([COUNTS, np.zeros(12)])), np.cov(shares.T), atol=1e-14)
    assert_allclose(model.correlation(COUNTS, terms=[5, 2]), np.corrcoef(shares.T[[5, 2]]))
    assert_allclose(model.correlation(COUNTS, "documents"), np.corrcoef(shares), atol=1e-12)
    with pytest.raises(ValueError, match="not in the vocabulary: 12"):
        model.covariance(COUNTS, terms=[12])


@pytest.mark.parametrize(
    "setting", [{"n_components": 0}, {"n_components": 2.5}, {"tol": 0}, {"weighting": "bm25"}]
)
def test_invalid_parameters_are_named_in_the_error(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LSA(**setting).fit(COUNTS)
