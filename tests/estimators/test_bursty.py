from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import jaxtn
from jaxtn.bursty.model import Context
from jaxtn.corpus.splits import deal_tokens
from jaxtn.scoring.perplexity import unigram

ROWS, TERMS = 125, 64


def draw_documents(seed, rows):
    """Three topics. The first half of the terms is bursty, and the last term never occurs."""
    topics = np.random.default_rng(0).dirichlet(np.full(TERMS, 0.5), 3) * (np.arange(TERMS) < TERMS - 1)
    rng = np.random.default_rng(seed)
    shape = np.where(np.arange(TERMS) < TERMS // 2, 0.1, 1000)
    return rng.poisson(60 * topics[rng.integers(3, size=rows)] * rng.gamma(shape, 1 / shape, (rows, TERMS)))


@pytest.fixture(scope="module")
def train():
    return draw_documents(1, ROWS)


@pytest.fixture(scope="module")
def model(train):
    words = [f"w{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(TERMS)]
    encoder = jaxtn.corpus.Encoder(jaxtn.corpus.Tokenizer(), np.array(words, dtype=object))
    return jaxtn.BurstyModel(strength=2.0).fit(jaxtn.Corpus(train, words, encoder=encoder))


@pytest.fixture(scope="module")
def halves():
    return deal_tokens(draw_documents(2, 150))


def test_beats_the_trace_norm_model_on_bursty_text(model, halves):
    assert model.perplexity(*halves) < 0.9 * model.model_.perplexity(*halves)
    assert len(model.model_.embedding_) == ROWS and 0 < len(model.held_out_) <= ROWS / 5


def test_observing_a_term_raises_its_probability_only_if_it_is_bursty(model, halves, train):
    observed, predicted = halves[0].toarray(), model.predict_proba(halves[0])
    gains = []
    for terms in np.split(np.arange(TERMS), 2):
        frequent = terms[train[:, terms].sum(axis=0) > 75]
        is_observed, p = (
            observed[:, frequent] > 0,
            predicted[:, frequent] / predicted[:, frequent].mean(axis=0),
        )
        gains.append(p[is_observed].mean() / p[~is_observed].mean())
    assert gains[0] > 3 * gains[1]


def test_scores_match_the_predicted_distributions(model, halves):
    observed, heldout = halves
    predicted = model.predict_proba(observed)
    assert predicted.min() > 0
    assert_allclose(predicted.sum(axis=1), 1, rtol=1e-12)
    expected = (heldout.toarray() * np.log(predicted)).sum(axis=1)
    assert_allclose(model.log_likelihoods(observed, heldout), expected, rtol=1e-6)
    assert model.perplexity(observed, heldout) == pytest.approx(np.exp(-expected.sum() / heldout.sum()))
    assert model.score(observed + heldout) == pytest.approx(expected.sum() / heldout.sum())


def test_a_training_row_is_not_its_own_neighbor(model, train):
    rows, mixture = train[[7, 100]], model.mixture_
    observed, heldout = deal_tokens(rows)
    expected = 0.0
    for index, row in enumerate([7, 100]):  # The oracle erases the row from the index.
        postings = sparse.csr_array(mixture.neighbors.postings * (np.arange(len(train)) != row))
        ablated = mixture._replace(neighbors=mixture.neighbors._replace(postings=postings))
        predicted = ablated.predict_proba(Context(observed, model.model_.distributions(observed)))
        expected += heldout.toarray()[index] @ np.log(predicted[index]) / heldout.sum()
    assert model.score(rows) == pytest.approx(expected, rel=1e-5)
    assert model.perplexity(observed, heldout) == pytest.approx(np.exp(-expected), rel=1e-5)
    assert model.score(train) == pytest.approx(model.score(draw_documents(3, 8 * ROWS)), abs=0.1)


def test_a_duplicate_among_new_rows_may_be_a_neighbor(model, train, halves):
    observed, heldout = deal_tokens(np.vstack([train[:1], draw_documents(2, 150)[:3]]))
    expected = (heldout.toarray() * np.log(model.predict_proba(observed))).sum(axis=1)
    assert_allclose(model.log_likelihoods(observed, heldout), expected, rtol=1e-6)


def test_keyboard_interrupt_propagates_and_leaves_the_model_unfitted(model, train, monkeypatch):
    def raise_interrupt(self, X):
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxtn.TraceNormModel, "fit", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        (refitted := copy(model)).fit(train[:, :50])
    with pytest.raises(NotFittedError):
        refitted.score(train[:, :50])


def test_a_prediction_does_not_depend_on_its_batch(model, halves):
    assert_allclose(
        model.predict_proba(halves[0][[140, 3]]), model.predict_proba(halves[0])[[140, 3]], rtol=1e-3
    )


def test_texts_empty_rows_and_huge_rows(model, train):
    counts = np.zeros((3, TERMS))
    counts[0, :2], counts[2, 5] = (2, 1), 1e9
    predicted = model.predict_proba(counts)
    assert_allclose(model.predict_proba(["waa wab waa unknown", ""]), predicted[:2], rtol=1e-3)
    assert_allclose(predicted[1], unigram(train), rtol=1e-5)
    assert predicted[2].min() > 0 and predicted[2].argmax() == 5


def test_saves_and_loads_exactly(model, halves, tmp_path):
    model.save(tmp_path / "m.jaxtn")
    loaded = jaxtn.load(tmp_path / "m.jaxtn")
    assert_array_equal(loaded.predict_proba(halves[0]), model.predict_proba(halves[0]))
    assert loaded.get_params() == model.get_params()


def test_fit_is_independent_of_row_order(model, train, halves):
    assert clone(model).fit(train[::-1]).perplexity(*halves) == pytest.approx(
        model.perplexity(*halves), rel=2e-3
    )


@pytest.mark.slow
def test_a_tiny_fractional_corpus_warns_and_still_predicts(train):
    with pytest.warns(UserWarning, match="too few"):
        model = jaxtn.BurstyModel(strength=50).fit(train[:4] / 3)
    assert np.isfinite(model.score(train[4:9]))


def test_invalid_input_is_named_in_the_error(model, halves):
    with pytest.raises(NotFittedError):
        jaxtn.BurstyModel().predict_proba(halves[0])
    with pytest.raises(ValueError, match="150 rows, but heldout has 2"):
        model.perplexity(halves[0], halves[1][:2])
    with pytest.raises(ValueError, match="no held-out tokens"):
        model.perplexity(halves[0], 0 * halves[1])
    with pytest.raises(ValueError, match="strength"):
        jaxtn.BurstyModel(strength=-1).fit(halves[0])


@pytest.mark.slow
def test_auto_max_rank_applies_at_fewer_cells_than_in_trace_norm_model(monkeypatch):
    counts = np.random.default_rng(0).poisson(0.3, (170, 140))
    monkeypatch.setattr("jaxtn.estimators.bursty.AUXILIARY_FIT_MAX_CELLS", counts.size - 1)
    assert jaxtn.BurstyModel(2.0).fit(counts).model_.max_rank_ == 100
    assert jaxtn.BurstyModel(2.0, max_rank=None).fit(counts).model_.max_rank_ is None
