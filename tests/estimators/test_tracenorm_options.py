"""Weights, warm starts, other likelihoods, and counts that are not independent tokens."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import jaxtn
from jaxtn import TraceNormModel, likelihoods
from jaxtn.corpus import sample_corpus
from jaxtn.corpus.splits import deal_tokens
from jaxtn.katz import distribution
from jaxtn.scoring.perplexity import perplexity, unigram
from tests.oracles import planted, posts

COUNTS = planted(0, 360)
TRAIN, TEST = COUNTS[:60], COUNTS[60:]


def test_column_order_changes_nothing_not_even_the_strength():
    order = np.random.default_rng(0).permutation(40)
    model, other = TraceNormModel().fit(TRAIN), TraceNormModel().fit(TRAIN[:, order])
    assert other.strength_ == model.strength_
    np.testing.assert_array_equal(other.components_, model.components_[:, order])


@pytest.mark.slow
def test_a_weight_is_a_number_of_copies():
    weights = np.arange(60) % 3
    model = TraceNormModel(jnp.float32(0.5), jnp.int32(50)).fit(TRAIN, sample_weight=weights)
    copies = TraceNormModel(0.5, 50).fit(np.repeat(TRAIN, weights, axis=0))
    np.testing.assert_array_equal(model.components_, copies.components_)
    np.testing.assert_allclose(model.embedding_, model.transform(TRAIN), atol=0.01)


@pytest.mark.slow
def test_very_uneven_weights_still_beat_the_unigram_on_text():
    counts = sample_corpus(600).counts
    weights, (observed, heldout) = (
        10 ** np.random.default_rng(0).uniform(-3, 3, 400),
        deal_tokens(counts[400:]),
    )
    model = TraceNormModel().fit(counts[:400], sample_weight=weights)
    assert model.rank_ > 0 and model.perplexity(observed, heldout) < perplexity(
        unigram(counts[:400]), heldout
    )


def test_masked_cells_do_not_affect_the_fit():
    mask = np.random.default_rng(0).random(TRAIN.shape) < 0.2
    first, second = (
        TraceNormModel(0.7).fit(np.ma.array(np.where(mask, v, TRAIN), mask=mask)) for v in (0, np.nan)
    )
    np.testing.assert_array_equal(first.embedding_, second.embedding_)
    np.testing.assert_allclose(first.transform(np.ma.array(TRAIN, mask=mask)), first.embedding_, atol=0.01)
    assert abs(first.objective_ - TraceNormModel(0.7).fit(TRAIN * ~mask).objective_) > 0.03


@pytest.mark.slow
def test_a_models_lam_gives_the_same_problem(tmp_path):
    counts, metadata = TRAIN.copy(), {"group": np.arange(60) % 3, "salary": np.arange(60) ** 1.5}
    counts[3, 7] = 1e6
    model = TraceNormModel(0.7, levels="group", covariates="salary", tol=1e-3).fit(counts, metadata=metadata)
    model.save(tmp_path / "model")
    loaded = jaxtn.load(tmp_path / "model")
    again = (
        clone(model)
        .set_params(strength="auto", lam=loaded.lam_, level_penalty=loaded.level_penalty_)
        .fit(counts, metadata=metadata)
    )
    assert again.objective_ == pytest.approx(model.objective_, abs=1e-5)
    assert model.designs_[1].nnz == 60 and not loaded.designs_[1].nnz  # The file holds nobody's salary.


def test_warm_start_for_more_steps_another_strength_and_more_documents():
    def fit_cold(strength, counts):
        return TraceNormModel(strength, tol=1e-3).fit(counts)

    with pytest.warns(ConvergenceWarning, match="warm_start"):
        model = TraceNormModel(0.5, tol=1e-3, max_iter=4, warm_start=True).fit(TRAIN)
    for strength, counts in [(0.5, TRAIN), (0.6, TRAIN), (0.6, COUNTS[:64])]:
        model.set_params(strength=strength, max_iter=99).fit(counts)
        assert model.status_ == "optimal" and model.n_iter_ < fit_cold(strength, counts).n_iter_
        assert model.objective_ == pytest.approx(fit_cold(strength, counts).objective_, abs=1e-3)


@pytest.mark.slow
def test_the_rank_is_stable_after_a_warm_start_and_without_one_document():
    counts = planted(0, 500, 400, rank=10, scale=0.3)
    cold, model = TraceNormModel(0.6).fit(counts), TraceNormModel(0.6, 30, warm_start=True).fit(counts)
    model.set_params(max_rank=None).fit(counts)
    assert model.status_ == "optimal" and model.n_iter_ <= cold.n_iter_
    for rank in (model.rank_, TraceNormModel(0.6).fit(counts[1:]).rank_):
        assert rank == pytest.approx(cold.rank_, rel=0.1)


def test_warm_start_matches_terms_by_name_and_a_failure_keeps_the_model():
    table = pd.DataFrame(TRAIN).add_prefix("term")
    model = TraceNormModel(0.5, tol=1e-3, warm_start=True).fit(table.iloc[:, 2:])
    model.fit(table.iloc[:, ::-1])
    assert model.objective_ == pytest.approx(TraceNormModel(0.5, tol=1e-3).fit(table).objective_, abs=1e-3)
    with pytest.raises(ValueError, match="warm_start needs"):
        model.fit(TRAIN[:, 1:])
    assert model.n_features_in_ == 40 and model.transform(table).shape == (60, model.rank_)


def test_an_active_rank_limit_is_reported():
    model = TraceNormModel(0.3, 2).fit(TRAIN)
    assert "capped at 2" in repr(model) and "not certified" in repr(model)
    assert model.objective_ - TraceNormModel(0.3, 2, tol=1e-6).fit(TRAIN).objective_ <= max(
        model.remaining_, model.tol
    )


@pytest.mark.slow
def test_katz_chooses_a_strength_scores_cells_and_is_saved(tmp_path):
    corpus = jaxtn.read_corpus(posts(0, 60), text="body")
    TraceNormModel(likelihood=likelihoods.Katz(order=2)).fit(corpus).save(tmp_path / "model")
    model, text = jaxtn.load(tmp_path / "model"), ["cat dog dog kitten puppy collar leash paw fur comet"]
    assert model.status_ == "optimal" and model.rank_ >= 2 and model.path_["score"].idxmax() > 0
    entropy, counts = model.term_entropy(text), model._validate_new_counts(text).toarray()[0]
    assert model.vocabulary_[entropy.argmax()] == "comet"
    z = (
        model.transform(text)[0] @ model.components_
        + model.center_
        + np.log(10 / corpus.counts.sum(axis=1).mean())
    )
    rates = special.expit(np.column_stack([z, 0.3 * z[:, None] + model.term_parameters_]))
    np.testing.assert_allclose(
        model.log_probabilities(text)[0], distribution.log_pmf(rates, counts), atol=1e-4
    )
    assert -3 < model.score(corpus) < 0


def test_poisson_log_probabilities_are_scipys():
    counts, logits = np.arange(6.0), np.linspace(-2, 2, 6)
    actual = likelihoods.Poisson().log_probability(counts, logits)
    np.testing.assert_allclose(actual, stats.poisson.logpmf(counts, np.exp(logits)), atol=1e-5)


def scale_rows(counts, rng):
    return np.round(counts * 10_000 / counts.sum(axis=1, keepdims=True))


def make_near_duplicates(counts, rng):
    copies = np.tile(counts[:20], (6, 1))
    return copies + rng.poisson(0.003, copies.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    "distort",
    [scale_rows, make_near_duplicates, lambda c, rng: make_near_duplicates(scale_rows(c, rng), rng)],
)
def test_the_search_is_robust_to_tokens_that_are_not_independent(distort):
    all_counts = planted(0, 400, 180, rank=3, length=25, scale=0.4)
    counts, (observed, heldout) = (
        distort(all_counts[:120], np.random.default_rng(0)),
        deal_tokens(all_counts[120:]),
    )
    term_mask = counts.any(axis=0)
    model, observed, heldout = (
        TraceNormModel().fit(counts[:, term_mask]),
        observed[:, term_mask],
        heldout[:, term_mask],
    )
    scale = 400 if counts.max() > 99 else 1
    assert model.perplexity(observed * scale, heldout) <= 1.001 * perplexity(
        unigram(counts[:, term_mask]), heldout
    )
