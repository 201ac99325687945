import pickle

import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import jaxtn
from jaxtn import TraceNormModel
from jaxtn.corpus.splits import deal_tokens
from jaxtn.scoring.perplexity import perplexity, unigram
from tests.oracles import planted, scales

COUNTS = planted(0, 360)
TRAIN, TEST = COUNTS[:60], COUNTS[60:]
OBSERVED, HELDOUT = deal_tokens(TEST)
TEXTS = ["cats purr softly", "dogs bark loudly", "cats nap softly", "dogs fetch loudly"] * 5


@pytest.fixture(scope="module")
def model():
    return TraceNormModel(tol=1e-3).fit(TRAIN)


def test_auto_strength_is_nearly_the_best_for_unseen_rows(model):
    fixed = [TraceNormModel(s).fit(TRAIN).perplexity(OBSERVED, HELDOUT) for s in (0.3, 0.5, 0.8, 1.2, 2)]
    assert model.perplexity(OBSERVED, HELDOUT) < min(
        1.02 * min(fixed), 0.8 * perplexity(unigram(TRAIN), HELDOUT)
    )
    assert model.path_["rank"].iloc[0] == 0 and model.path_["strength"].is_monotonic_decreasing


def test_factors_are_the_weighted_svd(model):
    a, b = scales(TRAIN)
    values = np.linalg.svd(a[:, None] * (model.embedding_ @ model.components_) * b, compute_uv=False)
    np.testing.assert_allclose(model.singular_values_, values[: model.rank_], atol=1e-4)
    np.testing.assert_allclose(((model.components_ * b) ** 2).sum(axis=1), model.singular_values_, atol=1e-2)
    v, w = TRAIN.sum(axis=1) / a**2, TRAIN.sum(axis=0) / TRAIN.sum() / b**2
    edge = np.sqrt(v.mean() * w.sum()) + np.sqrt(v.sum() * w.mean())
    assert model.lam_ == pytest.approx(model.strength_ * edge)


def test_row_order_changes_nothing(model):
    order = np.random.default_rng(0).permutation(len(TRAIN))
    other = clone(model).fit(sparse.coo_matrix(TRAIN[order]))
    np.testing.assert_array_equal(other.predict_proba(TEST), model.predict_proba(TEST))
    np.testing.assert_array_equal(other.embedding_, model.embedding_[order])


def test_transform_gives_the_embedding_whatever_the_batch(model):
    errors = np.linalg.norm(model.transform(TRAIN) - model.embedding_, axis=1)
    assert np.all(errors < 0.01 * np.linalg.norm(model.embedding_, axis=1))
    np.testing.assert_allclose(model.transform(TEST)[[290, 7]], model.transform(TEST[[290, 7]]), atol=1e-6)


@pytest.mark.parametrize("row", [TEST[0], 1e7 * TEST[1], 0.01 * TEST[2], 1e6 * np.eye(40)[3] + TEST[3]])
def test_transform_solves_the_ridge_problem(model, row):
    ridge = model.lam_ * (row.sum() / TRAIN.sum(axis=1).mean()) ** 0.5

    def compute_cost(u):
        logs = special.log_softmax(u @ model.components_ + model.center_)
        slope = ridge * u + model.components_ @ (row.sum() * np.exp(logs) - row)
        return (ridge * u @ u / 2 - row @ logs) / row.sum(), slope / row.sum()

    best = optimize.minimize(compute_cost, np.zeros(model.rank_), jac=True, tol=1e-12).x
    assert np.linalg.norm(model.transform([row])[0] - best) < 0.01 * np.linalg.norm(best)


def test_scores_agree_with_the_probabilities(model):
    logs = np.log(model.predict_proba(OBSERVED))
    np.testing.assert_allclose(np.exp(logs).sum(axis=1), 1)
    assert model.score(TEST) == pytest.approx(HELDOUT.multiply(logs).sum() / HELDOUT.sum())
    assert model.perplexity(OBSERVED, HELDOUT) == pytest.approx(np.exp(-model.score(TEST)))


def test_a_loaded_model_predicts_exactly_as_the_saved_one(model, tmp_path):
    model.save(tmp_path / "model.jaxtn")
    for copy in (jaxtn.load(tmp_path / "model.jaxtn"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(TEST), model.predict_proba(TEST))
        assert vars(copy).keys() == vars(model).keys() and copy.path_.equals(model.path_)


def test_empty_rows_and_unseen_terms_keep_their_indices():
    padded = np.insert(np.insert(TRAIN, [0, 9], 0, axis=0), 5, 0, axis=1)
    plain, model = (TraceNormModel(0.7).fit(counts) for counts in (TRAIN, padded))
    np.testing.assert_array_equal(np.delete(model.embedding_, [0, 10], axis=0), plain.embedding_)
    assert not model.embedding_[[0, 10]].any() and not model.transform(np.eye(41)[[5]]).any()
    assert 0 < model.predict_proba(padded)[:, 5].min() <= model.predict_proba(padded)[:, 5].max() < 1e-3


@pytest.mark.parametrize("counts", [TRAIN[:1], np.tile(TRAIN[0], (9, 1)), TRAIN[:, :1], np.ones((1, 1))])
def test_rows_that_do_not_differ_give_the_unigram(counts):
    model = TraceNormModel().fit(counts)
    assert model.rank_ == 0 and model.converged_
    np.testing.assert_allclose(model.predict_proba(counts)[0], unigram(counts), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_noise_gives_rank_zero_or_nearly(seed):
    counts = planted(seed, 360, scale=0)
    model, (observed, heldout) = TraceNormModel().fit(counts[:60]), deal_tokens(counts[60:])
    assert model.rank_ <= 2
    assert model.perplexity(observed, heldout) < 1.003 * perplexity(unigram(counts[:60]), heldout)


def test_a_count_of_a_million_affects_no_other_row(model):
    with_outlier = TRAIN.copy()
    with_outlier[3, 7] = 1e6
    other = TraceNormModel().fit(with_outlier)
    assert other.n_outliers_ == 1 and np.flatnonzero(other.sample_weight_ < 1).tolist() == [3]
    assert "1 outlier" in repr(other) and "outlier" not in repr(model)
    assert other.perplexity(OBSERVED, HELDOUT) < 1.03 * model.perplexity(OBSERVED, HELDOUT)
    assert other.predict_proba(with_outlier[3:4])[0, 7] > 0.9
    np.testing.assert_allclose(other.transform(with_outlier[3:4])[0], other.embedding_[3], atol=0.1)


def test_a_total_above_two_to_the_31(model):
    large = TraceNormModel().fit((TRAIN * 10**6).astype(np.int64))
    assert large.converged_ and large.lengths_.sum() > 2**31
    assert large.perplexity(OBSERVED * 1e6, HELDOUT) < 1.03 * model.perplexity(OBSERVED, HELDOUT)


@pytest.mark.parametrize(
    "setting",
    [
        *({"strength": value} for value in (0, -1, "best", np.nan, None)),
        *({"max_rank": value} for value in (0, 2.5, "all")),
        *({"lam": 0}, {"mu": -1}, {"tol": 0}, {"dtype": "int8"}, {"doc_power": 9}, {"devices": 99}),
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        TraceNormModel(**setting).fit(TRAIN)


def test_bad_counts_are_named(model):
    for value, cause in [(-1, "egative"), (np.nan, "NaN"), (np.inf, "infinit"), (1e30, "largest count")]:
        with pytest.raises(ValueError, match=cause):
            TraceNormModel().fit(np.where(TRAIN == 3, value, TRAIN))
    with pytest.raises(ValueError, match="39 features"):
        model.transform(TEST[:, 1:])
    with pytest.raises(ValueError, match="rows"):
        model.perplexity(OBSERVED, HELDOUT[:5])


def test_texts_pipelines_and_grid_search():
    model = TraceNormModel(0.5).fit(jaxtn.read_corpus(TEXTS))
    np.testing.assert_allclose(
        model.transform(["Cats purr softly, zebra"])[0], model.embedding_[0], atol=1e-2
    )
    pipeline = make_pipeline(CountVectorizer(), TraceNormModel(0.5), LogisticRegression())
    assert list(pipeline.fit(TEXTS, ["cat", "dog"] * 10).predict(["bark", "purr"])) == ["dog", "cat"]
    search = GridSearchCV(TraceNormModel(), {"strength": [0.7, 30]}, cv=2).fit(TRAIN)
    assert search.best_params_ == {"strength": 0.7}


@pytest.mark.slow
def test_scikit_learns_checks():
    reason = "it takes predict_proba for a classifier's"
    skipped = {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    check_estimator(TraceNormModel(0.1), expected_failed_checks=skipped)
