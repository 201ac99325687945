import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from jaxtn.katz import distribution as katz
from jaxtn.katz import trials as tr

K = np.arange(1500)
RATES = st.lists(st.just(0.0) | st.floats(0.01, 0.95), min_size=1, max_size=7).map(np.array)


def compute_reference_pmf(rates):
    survival, probabilities = 1.0, []
    for count in K:
        rate = rates[min(count, len(rates) - 1)]
        probabilities.append(survival * (1 - rate))
        survival *= rate
    return np.array(probabilities)


@given(RATES)
def test_every_quantity_matches_the_summed_pmf(rates):
    pmf = compute_reference_pmf(rates)
    actual = np.exp(katz.log_pmf(rates, K))
    assert_allclose(actual, pmf, atol=1e-14)
    assert actual.sum() == pytest.approx(1)
    assert_allclose(katz.survival(rates, K), pmf[::-1].cumsum()[::-1], atol=1e-12)
    assert katz.mean(rates) == pytest.approx(K @ pmf)
    assert katz.variance(rates) == pytest.approx(K**2 @ pmf - (K @ pmf) ** 2)
    assert katz.entropy(rates) == pytest.approx(stats.entropy(pmf))
    for level, value in enumerate(tr.burstiness(katz.compute_expected_trials(rates))):
        mass = pmf[level:].sum()
        assert value == pytest.approx(K[level:] @ pmf[level:] / mass if mass else np.nan, nan_ok=True)


@given(RATES, st.floats(1e-6, 0.999999))
def test_quantile_inverts_survival(rates, upper):
    count = katz.quantile(rates, upper)
    assert katz.survival(rates, count) * (1 + 1e-9) >= upper > katz.survival(rates, count + 1) * (1 - 1e-9)


def test_order_zero_is_geometric_with_integer_support():
    counts = np.array([-1, 0, 0.5, 1, 7])
    assert_allclose(katz.log_pmf([0.3], counts), stats.geom.logpmf(counts + 1, 0.7))
    assert_allclose(katz.survival([0.3], counts), [1, 1, 0.3, 0.3, 0.3**7])


def test_repeating_the_last_rate_preserves_the_distribution():
    assert_allclose(katz.log_pmf([0.2, 0.6], K), katz.log_pmf([0.2, 0.6, 0.6, 0.6], K))
    assert_allclose(
        tr.burstiness(katz.compute_expected_trials([0.2, 0.6, 0.6, 0.6]))[1:], np.arange(1, 4) + 1.5
    )


def test_predictive_pmf_equals_the_plug_in_below_the_order_with_a_power_law_tail():
    posterior = tr.Trials(np.array([3.0, 2.0, 2.5]), np.array([9.0, 4.0, 6.0]))
    rates, actual = tr.fit_rates(posterior), np.exp(katz.predictive_log_pmf(posterior, K))
    assert_allclose(actual[:2], np.exp(katz.log_pmf(rates, K[:2])))
    tail = actual[2:] / (rates[0] * rates[1])
    assert_allclose(tail, stats.betanbinom.pmf(K[:-2], 1, 6.0, 2.5), rtol=1e-8)
    assert actual.sum() == pytest.approx(1)
    assert tail @ K[:-2] == pytest.approx(2.5 / (6 - 1))


def test_fit_recovers_the_rates_of_sampled_counts_under_jit_and_vmap():
    rates = jnp.array([[0.3, 0.5, 0.7], [0.9, 0.2, 0.5], [1.0, 0.4, 0.0]])

    def fit_column(counts):
        return tr.fit_rates(tr.Trials(*(part.sum(0) for part in tr.count_trials(counts, order=2))))

    @jax.jit
    def draw_and_fit(key):
        counts = katz.sample(key, rates, (40_000,))
        return counts, jax.vmap(fit_column, 1)(counts)

    counts, fitted = draw_and_fit(jax.random.key(0))
    assert counts.dtype.kind == "i"
    assert_allclose(fitted, rates, atol=0.02)
    assert_allclose(np.var(np.asarray(counts), axis=0), katz.variance(np.asarray(rates)), rtol=0.08)


def test_jax_matches_numpy_and_does_not_retrace_for_new_rates():
    rng = np.random.default_rng(0)
    rates, counts = rng.uniform(0.05, 0.9, (33_000, 3)), rng.integers(0, 9, 33_000)

    def compute_quantities(rates, count):
        moments = katz.mean(rates), katz.variance(rates), katz.entropy(rates)
        return katz.term_entropy(rates, count), katz.survival(rates, count), *moments

    batched = jax.jit(jax.vmap(chex.assert_max_traces(compute_quantities, 1)))
    for scale in (1, 0.5):
        assert_allclose(batched(rates * scale, counts), compute_quantities(rates * scale, counts), rtol=2e-4)
    assert isinstance(katz.mean(jnp.asarray(rates[0])), jax.Array)


def test_gradients_are_correct_and_finite_at_rates_of_zero_and_one():
    gradient = jax.jit(jax.grad(katz.log_pmf))
    assert_allclose(gradient(jnp.array([0.2, 0.5, 0.8]), 5), [5, 2, 3 / 0.8 - 5], rtol=1e-5)
    assert_allclose(gradient(jnp.array([1.0, 0.0, 0.0]), 1), [1, -1, 0])
