import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import jaxtn
from jaxtn import KatzModel, TermEntropy
from jaxtn.corpus import sample_corpus
from jaxtn.katz import distribution

COUNTS = pd.DataFrame(
    {
        "even": [1, 1, 1, 1, 1, 1],
        "bursty": [0, 5, 0, 0, 3, 0],
        "once": [0, 0, 1, 0, 0, 0],
        "unseen": [0, 0, 0, 0, 0, 0],
    }
)


@pytest.fixture(scope="module")
def corpus():
    return sample_corpus()


class RoundingMixin:
    """scikit-learn's checks pass fractions, which a Katz model rejects."""

    def _validate_training_counts(self, X):
        return super()._validate_training_counts(X).ceil()

    def _validate_new_counts(self, X):
        return super()._validate_new_counts(X).ceil()


@pytest.mark.parametrize("cls", [KatzModel, TermEntropy])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks(cls, monkeypatch):
    rounding = type(f"Rounding{cls.__name__}", (RoundingMixin, cls), {"__module__": "jaxtn"})
    monkeypatch.setattr(jaxtn, rounding.__name__, rounding, raising=False)  # So that it can be pickled.
    check_estimator(rounding())


def test_unsmoothed_order_zero_matches_scipy_geometric():
    counts = COUNTS.to_numpy()[:, :3]
    expected = stats.geom.logpmf(counts + 1, 1 / (1 + counts.mean(0))).sum(1)
    model = KatzModel(0, smoothing=False).fit(counts)
    assert_allclose(model.score_samples(counts), expected)
    assert model.score(counts) == pytest.approx(expected.mean())


@pytest.mark.parametrize("length_aware", [False, True])
def test_sparse_input_gives_the_same_scores_and_is_validated(length_aware):
    model = KatzModel(length_aware=length_aware).fit(COUNTS)
    expected = model.score_samples(COUNTS)
    for dtype in (np.uint8, np.int64, np.float32):
        assert_allclose(model.score_samples(sparse.csr_matrix(COUNTS.to_numpy(dtype))), expected)
    split_entry = sparse.csr_array(([1, 2, 3], [0, 1, 1], [0, 3]), shape=(1, 4))
    assert_allclose(model.score_samples(split_entry), expected[1])
    for value in (-1, 0.5, np.nan, np.inf):
        with pytest.raises(ValueError, match="Katz models need"):
            model.score_samples(sparse.csr_array([[1, value, 0, 0]]))
    with pytest.raises(ValueError, match="corrupt"):
        model.score_samples(sparse.csr_array(([1], [9], [0, 1]), shape=(1, 4)))


@pytest.mark.parametrize("rates", [[0.4], [0.2, 0.7], [0.5, 0.1, 0.8]])
def test_auto_order_is_high_enough_and_ignores_row_order(rates):
    counts = distribution.quantile(rates, 1 - np.random.default_rng(0).random((800, 25)))
    model = KatzModel("auto", max_order=3).fit(counts)
    true_order = len(rates) - 1
    assert model.order_ >= true_order
    assert model.order_scores_[model.order_] - model.order_scores_[true_order] < 0.05
    assert_allclose(KatzModel("auto", max_order=3).fit(counts[::-1]).rates_, model.rates_)


def test_auto_order_falls_back_on_one_document():
    with pytest.warns(UserWarning, match="too few documents"):
        assert KatzModel("auto").fit([[1, 2]]).order_ == 2


def test_order_and_length_improve_the_score_of_real_text(corpus):
    train, test = corpus[::2], corpus[1::2]
    models = KatzModel(0), KatzModel(2), KatzModel(2, length_aware=True)
    scores = [model.fit(train).score(test) for model in models]
    assert -np.inf < scores[0] < scores[1] < scores[2]
    assert_allclose(models[2].score_samples(test.texts[:5]), models[2].score_samples(test)[:5], rtol=1e-7)


def test_term_table_and_keywords():
    model = KatzModel().fit(COUNTS)
    table = model.term_table().set_index("term")
    expected = [2, 8, np.log2(3), np.log2(3 * stats.poisson.sf(0, 8 / 6)), 1, 4, 4]
    assert_allclose(table.loc["bursty", "df":"topical_burstiness"], expected)
    assert table.loc["unseen", "idf":"topical_burstiness"].isna().all()
    assert_array_equal(table[["P0", "P1", "P2"]], model.rates_)
    assert list(model.burstiest()["term"]) == ["bursty", "even"]
    assert model.keywords(COUNTS[:3], 2) == [["even"], ["bursty", "even"], ["once", "even"]]
    assert model.keywords(np.zeros((1, 4))) == [[]]
    assert KatzModel().fit(COUNTS.to_numpy()).keywords([[1, 5, 0, 0]], 1) == [[1]]


@pytest.mark.parametrize("length_aware", [False, True])
def test_count_table_accounts_for_every_document(length_aware):
    counts = np.vstack([COUNTS, [1, 40, 0, 0]])
    model = KatzModel(length_aware=length_aware).fit(counts)
    for column in range(4):
        assert_allclose(model.count_table(counts, column).sum(), 7)
    table = model.count_table(counts, 1)
    assert table["observed"][lambda observed: observed > 0].to_dict() == {"0": 4, "3": 1, "5": 1, "36-53": 1}
    rates = model.katz_.compute_rates(counts.sum(1), 1)
    assert table.iloc[3, -1] == pytest.approx(np.exp(distribution.log_pmf(rates, 3)).sum())


def test_powers_fit_gives_tf_idf():
    weights = TermEntropy(0, None, smoothing=False, match_df=True).fit_transform(COUNTS)
    assert_allclose(weights.toarray(), COUNTS * np.log(6 / np.array([6, 2, 1, 1])))


@pytest.mark.parametrize(("norm", "power"), [("l1", 1), ("l2", 2)])
def test_weights_keep_the_sparsity_pattern_and_do_not_modify_the_input(norm, power):
    counts = sparse.csr_array(np.vstack([COUNTS, np.zeros(4)]))
    before = counts.copy()
    weights = TermEntropy(norm=norm).fit_transform(counts)
    assert_allclose(np.linalg.norm(weights.toarray(), power, axis=1), [1] * 6 + [0])
    assert_array_equal(weights.indices, counts.indices)
    weights.indices[:] = 0
    assert_array_equal(counts.toarray(), before.toarray())


def test_term_entropy_replaces_tfidf_in_a_pipeline(corpus):
    pipeline = make_pipeline(CountVectorizer(), TermEntropy())
    weights = pipeline.fit_transform(corpus.texts[:50])
    assert isinstance(weights, sparse.spmatrix) == isinstance(pipeline[0].transform(["a b"]), sparse.spmatrix)
    assert_allclose(pipeline.transform(corpus.texts[:3]).toarray(), weights[:3].toarray())
    assert_array_equal(pipeline.get_feature_names_out(), pipeline[0].get_feature_names_out())
    assert_array_equal(TermEntropy().fit(corpus).get_feature_names_out(), corpus.vocabulary)


def test_saved_models_give_the_same_results(corpus, tmp_path):
    texts, path = corpus.texts[:5], tmp_path / "model.jaxtn"
    model = KatzModel("auto", length_aware=True, max_order=2).fit(corpus[::5])
    model.save(path)
    assert_array_equal(jaxtn.load(path).score_samples(texts), model.score_samples(texts))
    assert jaxtn.load(path).term_table().equals(model.term_table())
    transformer = TermEntropy().fit(corpus)
    transformer.save(path)
    assert_array_equal(jaxtn.load(path).transform(texts).data, transformer.transform(texts).data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KatzModel().fit(COUNTS / 2), "integer counts"),
        (lambda: KatzModel("auto").fit(COUNTS / 2), "integer counts"),
        (lambda: KatzModel(length_aware=True).fit(COUNTS).score(COUNTS / 2), "integer counts"),
        (lambda: TermEntropy().fit(COUNTS).transform(COUNTS / 2), "integer counts"),
        (lambda: KatzModel("best").fit(COUNTS), "order must be"),
        (lambda: KatzModel().fit(COUNTS).burstiest(by="df"), "by must be"),
        (lambda: KatzModel().fit(COUNTS).keywords(COUNTS, -1), "n must be"),
        (lambda: KatzModel().fit(COUNTS).count_table(COUNTS, "other"), "not in the vocabulary"),
        (lambda: TermEntropy(norm="l3").fit(COUNTS), "norm must be"),
        (lambda: TermEntropy(smoothing=False).fit(COUNTS).transform(COUNTS + 1), "impossible"),
    ],
)
@pytest.mark.filterwarnings("ignore:too few documents")
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_a_fit_does_not_import_jax():
    code = (
        "import sys, jaxtn; jaxtn.KatzModel().fit([[1, 2]]).score([[0, 3]]); sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_model_is_unfitted_after_a_failed_first_fit():
    model = KatzModel()
    with pytest.raises(ValueError, match="integer counts"):
        model.fit([[0.5, 1], [2, 0]])
    with pytest.raises(NotFittedError):
        model.keywords([[1, 0]])
