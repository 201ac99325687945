"""Likelihoods of independent cells: masked cells, offsets, and rows with very many tokens."""

import numpy as np
import pytest
from scipy import special

import jaxtn
from jaxtn import TraceNormModel

SHAPE = 60, 40
GROUP_RATES = np.where(np.arange(60)[:, None] % 3 == np.arange(40) % 3, 0.9, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.8])
@pytest.mark.parametrize("name", ["poisson", "bernoulli", "katz"])
def test_masked_cells_get_their_true_rate_in_the_fit_and_in_fold_in(name, fraction):
    rng, rate = np.random.default_rng(0), 3 if name == "poisson" else 0.7
    train, test = rng.poisson(rate, (2, 240, 120)).astype(float)
    mask = rng.random(train.shape) < fraction
    model = TraceNormModel(likelihood=name).fit(np.ma.array(train, mask=mask))
    for counts in (train, test):
        log_zero = model.log_probabilities(np.ma.array(counts * ~mask, mask=mask))[mask]
        if name == "poisson":
            assert -log_zero.mean() == pytest.approx(rate, rel=0.05)
        else:
            assert -np.expm1(log_zero).mean() == pytest.approx(-np.expm1(-rate), rel=0.05)


def test_a_masked_block_adds_no_rank():
    counts, mask = np.random.default_rng(0).poisson(3, SHAPE), np.zeros(SHAPE, bool)
    mask[:30, :20] = True
    assert TraceNormModel(1.1, likelihood="poisson").fit(np.ma.array(counts, mask=mask)).rank_ == 0


@pytest.mark.slow
def test_offsets_replace_the_lengths():
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=60)
    counts = rng.poisson(np.exp(offsets[:, None] + rng.normal(1, 0.5, 40)))
    model = TraceNormModel(2.0, likelihood="poisson", tol=1e-4).fit(counts, offsets=offsets)
    expected = np.outer(np.exp(offsets), counts.sum(axis=0) / np.exp(offsets).sum())  # The rank-0 optimum.
    assert model.rank_ == 0
    np.testing.assert_allclose(-model.log_probabilities(0 * counts, offsets=offsets), expected, rtol=0.01)
    data = jaxtn.prepare(counts, offsets=offsets)
    solution = jaxtn.solve(data, model.likelihood_, jaxtn.penalties.TraceNorm(strength=2.0), tol=1e-4)
    np.testing.assert_allclose(np.exp(solution.logits()), expected, rtol=0.01)
    with pytest.raises(ValueError, match="fitted with offsets"):
        model.log_probabilities(counts)


@pytest.mark.slow
def test_a_multiple_of_a_table_gets_the_same_bernoulli_fit():
    counts = 1.0 * (np.random.default_rng(0).random(SHAPE) < GROUP_RATES)
    small, large = (TraceNormModel(likelihood="bernoulli").fit(scale * counts) for scale in (1, 20_000))
    assert small.rank_ == large.rank_ >= 2
    np.testing.assert_allclose(
        large.log_probabilities(20_000 * counts), small.log_probabilities(counts), atol=1e-3
    )
    assert 20_000 * large.objective_ == pytest.approx(small.objective_, rel=1e-4)  # Both are per token.


@pytest.mark.slow
def test_katz_reaches_the_optimum_on_long_rows():
    rng = np.random.default_rng(0)
    counts = (rng.random(SHAPE) < GROUP_RATES) * rng.geometric(
        special.expit(rng.normal(-7.5, 0.5, 40)), SHAPE
    )
    model = TraceNormModel(0.5, likelihood="katz").fit(counts)
    tight = TraceNormModel(0.5, likelihood="katz", tol=1e-5, dtype="float64").fit(counts)
    assert model.converged_ and model.objective_ <= 1.01 * (tight.objective_ - tight.gap_)
