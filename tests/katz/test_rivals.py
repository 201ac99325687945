import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from jaxtn.katz import distribution, rival_fits, rivals
from jaxtn.katz.comparison import BASELINES, compare_models

K = np.arange(200)
MODELS = {
    "Poisson": (rivals.Poisson(1.7), stats.poisson.pmf(K, 1.7)),
    "two-Poisson": (
        rivals.TwoPoisson(0.2, 6.0, 0.3),
        0.2 * stats.poisson.pmf(K, 6) + 0.8 * stats.poisson.pmf(K, 0.3),
    ),
    "negative binomial": (rivals.NegativeBinomial(1.5, 2.0), stats.nbinom.pmf(K, 0.5, 0.25)),
}


def build_histogram(*columns):
    return rival_fits.count_histogram(sparse.csr_array(np.column_stack(columns).astype(float)))


@pytest.mark.parametrize("name", BASELINES)
def test_pmf_matches_scipy_in_numpy_and_jax(name):
    (model, expected), log_pmf = MODELS[name], BASELINES[name][1]
    assert_allclose(np.exp(log_pmf(model, K)), expected, atol=1e-15)
    assert np.exp(log_pmf(model, K)).sum() == pytest.approx(1)
    values, gradient = jax.jit(jax.vmap(jax.value_and_grad(log_pmf), (None, 0)))(model, K)
    assert_allclose(np.exp(values), expected, atol=1e-6)
    assert_allclose(np.array(gradient) @ expected, 0, atol=1e-4)  # A score has mean zero.


@pytest.mark.parametrize("smoothing", [False, True])
@pytest.mark.parametrize("name", BASELINES)
def test_fits_recover_the_parameters_of_sampled_counts(name, smoothing):
    model, pmf = MODELS[name]
    counts = np.random.default_rng(0).choice(K, 20_000, p=pmf / pmf.sum())
    assert_allclose(np.ravel(BASELINES[name][0](build_histogram(counts), smoothing)), model, rtol=0.06)


def test_reference_fits():
    sample = build_histogram(np.repeat(range(8), [80, 10, 4, 3, 2, 0, 0, 1]))
    fits = {name: fit(sample, False) for name, (fit, _) in BASELINES.items()}
    likelihoods = [sample.score_terms(BASELINES[name][1], fit)[0] for name, fit in fits.items()]
    assert_allclose(likelihoods, [-101.464160, -79.194199, -79.250876], atol=1e-6)
    assert_allclose(np.ravel(fits["two-Poisson"]), [0.132785, 2.548521, 0.094088], atol=2e-6)
    assert 1 / fits["negative binomial"].dispersion[0] == pytest.approx(0.19684, abs=1e-5)


def test_terms_that_share_a_histogram_match_separate_fits():
    columns = np.random.default_rng(1).negative_binomial(0.5, 0.6, (20, 6))
    joint = build_histogram(*columns)
    assert len(set(joint.deduplicate_terms()[1])) == len({tuple(sorted(column)) for column in columns}) < 20
    separate = [np.ravel(rival_fits.fit_two_poisson(build_histogram(column))) for column in columns]
    assert_allclose(np.transpose(rival_fits.fit_two_poisson(joint)), separate, atol=5e-3)


def test_negative_binomial_contains_the_poisson_and_g0():
    fit = rival_fits.fit_negative_binomial(build_histogram([1, 1, 2, 0]), smoothing=False)
    assert fit.dispersion[0] == 0
    assert_allclose(rivals.negative_binomial_log_pmf(fit, K), stats.poisson.logpmf(K, 1))
    geometric = rivals.negative_binomial_log_pmf(rivals.NegativeBinomial(3, 1), K)
    assert_allclose(geometric, distribution.log_pmf([0.75], K))


@pytest.mark.parametrize("name", BASELINES)
def test_degenerate_terms_have_finite_scores(name):
    fit, log_pmf = BASELINES[name]
    train = build_histogram([0, 0, 0, 0], [1, 0, 0, 0], [2, 2, 2, 2], [0, 0, 0, 10**6])
    assert np.isfinite(train.score_terms(log_pmf, fit(train, False))).all()
    assert np.isfinite(build_histogram(*[[0, 1, 50]] * 4).score_terms(log_pmf, fit(train))).all()


def test_comparison_prefers_the_generating_order():
    rng = np.random.default_rng(0)
    counts = sparse.csr_array(distribution.quantile([0.3, 0.15, 0.8], 1 - rng.random((1500, 12))))
    bits = compare_models(counts[:1000], counts[1000:], range(3)).set_index("model")["bits"]
    assert bits[~bits.index.str.contains("length")].idxmin() == "G''"
    assert bits["G''"] == pytest.approx(12 * distribution.entropy([0.3, 0.15, 0.8]) / np.log(2), rel=0.05)
    with pytest.raises(ValueError, match="train and test must have rows"):
        compare_models(counts, counts[:0])
