"""Closed-form fits, statistics and parameterizations, on one reference histogram and on degenerate ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from jaxtn.katz import distribution as katz
from jaxtn.katz import parameters as par
from jaxtn.katz import trials as tr

HISTOGRAM = np.array([80, 10, 4, 3, 2, 0, 0, 1])
NATS_PER_BIT = np.log(2)


def fit_histogram(histogram, order):
    return tr.fit_rates(tr.histogram_trials(histogram, order=order))


@pytest.mark.parametrize(
    ("rates", "likelihood", "variance", "bits_at_three"),
    [
        ([21 / 71], -86.228300, 0.5964, 5.778180),
        ([0.2, 11 / 21], -79.104787, 1.1676, 5.258089),
        ([0.2, 0.5, 6 / 11], -79.061389, 1.2116, 5.333901),
        ([0.2, 0.5, 0.6, 0.5], -78.951069, 1.1636, 5.058894),
    ],
)
def test_reference_fits(rates, likelihood, variance, bits_at_three):
    trials = tr.histogram_trials(HISTOGRAM, order=len(rates) - 1)
    assert_allclose(tr.fit_rates(trials), rates)
    assert tr.compute_log_likelihood(rates, trials) == pytest.approx(likelihood, abs=1e-6)
    assert katz.variance(rates) == pytest.approx(variance, abs=1e-4)
    assert katz.term_entropy(rates, 3) / NATS_PER_BIT == pytest.approx(bits_at_three, abs=1e-6)
    search = optimize.minimize(
        lambda p: -HISTOGRAM @ katz.log_pmf(p, range(8)), np.full(len(rates), 0.4), bounds=[(0.01, 0.99)]
    )
    assert_allclose(search.x, rates, atol=1e-4)


def test_reference_statistics():
    trials = tr.histogram_trials(HISTOGRAM, order=3)
    assert_allclose(tr.burstiness(trials), [0.42, 2.1, 3.2, 4])
    assert_allclose(tr.pooled_repeat_rates(trials), 1 - 1 / (tr.burstiness(trials) - np.arange(4) + 1))
    assert_allclose(par.to_k_mixture(fit_histogram(HISTOGRAM, 1)), [0.381818, 1.1], atol=1e-6)
    assert_allclose(par.to_katz_parameters(fit_histogram(HISTOGRAM, 2)), [0.2, 0.5, 3.2])
    assert par.residual_idf(20, 42, 100) / NATS_PER_BIT == pytest.approx(0.778012, abs=1e-6)
    assert par.adaptation(trials) == 0.5


@given(st.lists(st.integers(0, 30), min_size=2, max_size=9).filter(any))
def test_fits_match_the_sample_and_likelihood_increases_with_order(histogram):
    counts, likelihoods = np.repeat(np.arange(len(histogram)), histogram), []
    for order in range(6):
        rates = fit_histogram(histogram, order)
        levels = np.arange(order + 1)
        assert_allclose(katz.survival(rates, levels), (counts >= levels[:, None]).mean(1))
        assert katz.mean(rates) == pytest.approx(counts.mean())
        pooled = tr.lower_order(tr.histogram_trials(histogram, order=5), order=order)
        assert_allclose(pooled, tr.histogram_trials(histogram, order=order))
        likelihoods.append(katz.log_pmf(rates, counts).sum())
    assert np.diff(likelihoods).min() > -1e-9


def test_pooled_rate_averages_the_one_step_rates_and_is_biased_below_the_order():
    trials = tr.histogram_trials(HISTOGRAM, order=7)
    steps, reached, pooled = (
        tr.fit_rates(trials),
        tr.count_documents(trials),
        tr.pooled_repeat_rates(trials),
    )
    assert_allclose(pooled, [np.average(steps[j:], weights=reached[j:]) for j in range(8)])
    assert abs(katz.survival(pooled[:3], 1) - 0.2) > 0.05
    assert abs(katz.mean(pooled[:3]) - 0.42) > 0.05


@pytest.mark.parametrize(
    ("df", "cf", "expected", "residual_bits"),
    [
        (21744, 23533, [20091.0, 1527.3, 116.1, 8.8], -0.095),
        (807, 840, [775.3, 30.5, 1.2, 0.0], 0.050),
        (8204, 35337, [1904.7, 1462.5, 1122.9, 862.2], 1.797),
        (4953, 15925, [1540.5, 1061.4, 731.3, 503.8], 1.542),
        (9191, 11175, [7559.2, 1342.1, 238.3, 42.3], 0.182),
        (395, 611, [255.4, 90.3, 31.9, 11.3], 0.624),
    ],
)
def test_k_mixture_of_a_term_in_79291_documents(df, cf, expected, residual_bits):
    rates = tr.fit_rates(tr.Trials([df, cf - df], [79291 - df, df]))
    assert_allclose(79291 * np.exp(katz.log_pmf(rates, [1, 2, 3, 4])), expected, atol=0.051)
    assert par.residual_idf(df, cf, 79291) / NATS_PER_BIT == pytest.approx(residual_bits, abs=1e-3)
    assert par.to_k_mixture(rates).alpha == pytest.approx(cf / 79291 / (cf / df - 1))


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99), st.floats(0.01, 0.99))
def test_parameters_round_trip_and_itf_satisfies_the_term_entropy_identity(first, second, tail):
    rates, k = [first, second], np.arange(8)
    alpha, beta = mixture = par.to_k_mixture(rates)
    pmf = (1 - alpha) * (k == 0) + alpha / (1 + beta) * (beta / (1 + beta)) ** k
    assert_allclose(np.exp(katz.log_pmf(rates, k)), pmf)
    assert_allclose(par.from_k_mixture(mixture), rates)
    assert katz.variance(rates) == pytest.approx(alpha * beta * (1 + 2 * beta - alpha * beta))
    identity = (k + 1) * par.idf(first, 1) - par.itf(mixture, k)
    assert_allclose(katz.term_entropy(rates, k)[1:], identity[1:])
    assert_allclose(par.from_katz_parameters(par.to_katz_parameters([*rates, tail])), [*rates, tail])


def test_itf_with_the_corpus_rate_as_exponent_is_not_term_entropy():
    printed = 4 * par.idf(20, 100) - par.itf(par.to_k_mixture(fit_histogram(HISTOGRAM, 1)), 0.42)
    assert printed / NATS_PER_BIT == pytest.approx(8.84, abs=0.005)


def test_powers_fit_makes_term_entropy_tf_idf_plus_a_constant():
    rates, k = tr.powers_rates(tr.histogram_trials(HISTOGRAM, order=1)), np.arange(6)
    assert_allclose(katz.term_entropy(rates, k), k * np.log(5) - np.log(0.8))
    assert HISTOGRAM @ katz.log_pmf(rates, range(8)) < HISTOGRAM @ katz.log_pmf(
        fit_histogram(HISTOGRAM, 0), range(8)
    )


def test_predicted_adaptation():
    first, second = fit_histogram(HISTOGRAM, 1), fit_histogram(HISTOGRAM, 2)
    assert par.adaptation(katz.compute_expected_trials([*first, first[1]])) == pytest.approx(1 - 20 / 42)
    assert par.adaptation(katz.compute_expected_trials(second)) == pytest.approx(0.5)
    poisson = tr.histogram_trials(stats.poisson.pmf(range(40), 0.42), order=2)
    assert par.adaptation(poisson) == pytest.approx(1 - 0.42 / np.expm1(0.42))


def test_degenerate_terms():
    unseen, everywhere, once = [9, 0, 0], [0, 6, 3], [6, 3, 0]
    assert_allclose(fit_histogram(unseen, 2), 0)
    assert_allclose(katz.log_pmf(fit_histogram(unseen, 2), [0, 1]), [0, -np.inf])
    assert_allclose(tr.burstiness(tr.histogram_trials(unseen, order=1)), [0, np.nan])
    assert par.idf(0, 9) == np.inf and np.isnan(par.residual_idf(0, 0, 9))
    assert_allclose(np.exp(katz.log_pmf(fit_histogram(everywhere, 2), range(4))), [0, 2 / 3, 1 / 3, 0])
    assert par.idf(9, 9) == 0
    assert tuple(par.to_k_mixture(fit_histogram(once, 1))) == (np.inf, 0)
    assert_allclose(katz.term_entropy(fit_histogram(once, 1), [1, 2]), [par.idf(3, 9), np.inf])


@pytest.mark.parametrize("function", [tr.powers_rates, par.adaptation])
def test_statistics_reject_order_zero(function):
    with pytest.raises(ValueError, match="order"):
        function(tr.histogram_trials(HISTOGRAM, order=0))


def test_conversions_reject_a_different_order():
    with pytest.raises(ValueError, match="must have order 1, not order 2"):
        par.to_k_mixture([0.1, 0.2, 0.3])
