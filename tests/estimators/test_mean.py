import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import jaxtn
from jaxtn import MeanModel
from jaxtn.corpus.splits import deal_tokens

RNG = np.random.default_rng(0)
TOPICS = RNG.dirichlet(np.full(11, 0.3), size=3)
TRAIN, OBSERVED, HELDOUT = np.pad(
    RNG.multinomial(15, TOPICS[np.arange(30) % 3], (3, 30)), [(0, 0)] * 2 + [(0, 1)]
)


@pytest.fixture(scope="module")
def model():
    return MeanModel().fit(TRAIN)


def test_defaults_are_selected_on_held_out_rows_and_beat_the_unigram(model):
    best = model.search_.loc[model.search_["perplexity"].idxmin()]
    assert (model.lam_, model.smoothing_) == (best["lam"], best["smoothing"])
    assert model.converged_ and model.stationarity_ <= model.tol
    unigram = np.exp(-np.sum(HELDOUT * np.log(model.background_)) / HELDOUT.sum())
    assert model.perplexity(OBSERVED, HELDOUT) < 0.8 * unigram


def test_scores_match_the_predicted_distributions(model):
    probabilities = model.predict_proba(OBSERVED)
    assert probabilities.min() > 0
    assert_allclose(probabilities.sum(axis=1), 1)
    expected = np.exp(-np.sum(HELDOUT * np.log(probabilities)) / HELDOUT.sum())
    assert model.perplexity(OBSERVED, HELDOUT) == pytest.approx(expected)
    assert model.score(OBSERVED) == pytest.approx(-np.log(model.perplexity(*deal_tokens(OBSERVED))))
    with pytest.raises(ValueError, match="heldout has 5"):
        model.perplexity(OBSERVED, HELDOUT[:5])


def test_fold_in_is_independent_per_row_and_recovers_training_rows(model):
    assert_allclose(model.transform(TRAIN), model.embedding_, atol=0.01)
    assert_allclose(model.transform(OBSERVED[[20]]), model.transform(OBSERVED)[[20]], atol=1e-5)
    empty, unseen = model.predict_proba(np.outer([0, 50], np.eye(12)[11]))
    assert_allclose(empty, model.background_)
    assert unseen.argmax() == 11


def test_empty_rows_keep_their_index_and_the_objective_is_per_token():
    padded = MeanModel(5, smoothing=1).fit(np.insert(TRAIN, 3, 0, axis=0))
    assert not padded.embedding_[3].any() and padded.search_ is None
    theta = np.delete(padded.probabilities_, 3, axis=0)
    penalty = 5 * np.linalg.norm(theta / np.linalg.norm(theta, axis=1, keepdims=True), "nuc")
    expected = (penalty - TRAIN[TRAIN > 0] @ np.log(theta[TRAIN > 0])) / TRAIN.sum()
    assert padded.objective_ == pytest.approx(expected, rel=1e-5)


def test_saves_loads_and_clones(model, tmp_path):
    model.save(tmp_path / "mean.jaxtn")
    for other in (jaxtn.load(tmp_path / "mean.jaxtn"), clone(model).fit(sparse.csr_array(TRAIN))):
        assert_array_equal(other.predict_proba(OBSERVED), model.predict_proba(OBSERVED))


def test_too_few_rows_to_validate():
    single = MeanModel().fit([[3, 1, 0]])
    assert single.search_ is None
    assert_allclose(single.probabilities_, [[0.75, 0.25, 0]], atol=1e-3)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not MeanModel(5, smoothing=1, max_iter=2).fit(TRAIN).converged_


def test_too_many_cells_raise():
    with pytest.raises(ValueError, match="at most 5,000,000 cells"):
        MeanModel().fit(sparse.eye_array(100_000))


@pytest.mark.parametrize(
    "setting", [{"lam": 0}, {"smoothing": -1}, {"tol": "x"}, {"max_iter": 0}, {"dtype": "int"}]
)
def test_invalid_parameters_are_named_in_the_error(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        MeanModel(**setting).fit(TRAIN)
