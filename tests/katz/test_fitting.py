"""Fits and scores of sparse matrices, against dense NumPy and SciPy's optimizers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import betaln, expit, log_expit, logit

from jaxtn.katz import (
    count_statistics,
    distribution,
    document_log_likelihood,
    fit_katz,
    length,
    term_entropy_weights,
)
from jaxtn.katz import trials as tr
from jaxtn.katz.fitting import fit_orders
from jaxtn.katz.interpolation import map_interpolated
from jaxtn.katz.smoothing import MIN_GROUP_SIZE, fit_beta, fit_prior, group_by_frequency


@pytest.fixture(scope="module")
def dense():
    """Bursty counts in documents of varied length, with an empty row and unseen, single and huge terms."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1, (120, 1)) * rng.lognormal(-1.5, 1.3, 90) * rng.gamma(0.5, 2, (120, 90))
    counts = rng.poisson(rates).astype(float)
    counts[:, :2] = counts[7] = 0
    counts[3, 1], counts[5, 2] = 1, 400
    return counts


@pytest.mark.parametrize("order", [0, 1, 4])
def test_outcome_counts_match_dense_counts_across_blocks(dense, order, monkeypatch):
    monkeypatch.setattr(count_statistics, "_MIN_BLOCK_NNZ", 100)
    expected = [part.sum(0) for part in tr.count_trials(dense, order=order)]
    assert_allclose(count_statistics.count_outcomes(sparse.csr_array(dense), order), expected)


@pytest.mark.parametrize("length_aware", [False, True])
@pytest.mark.parametrize("smoothing", [False, True])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_scores_and_weights_match_the_dense_pmf(dense, order, smoothing, length_aware, monkeypatch):
    monkeypatch.setattr(count_statistics, "_MIN_BLOCK_NNZ", 100)
    dense = np.column_stack([dense, np.arange(120) < 100])  # This term is in every training row.
    counts = sparse.csr_array(dense)
    fit = fit_katz(counts[:100], order, smoothing=smoothing, length_aware=length_aware)
    rates = fit.compute_rates(dense.sum(1))
    surprisal, at_zero = distribution.term_entropy(rates, dense), distribution.term_entropy(rates, 0)
    scores = document_log_likelihood(fit, counts)
    assert_allclose(scores, -surprisal.sum(1), rtol=1e-7)
    assert np.isfinite(scores[: None if smoothing else 100]).all()
    expected = np.where(dense > 0, surprisal - np.where(np.isinf(at_zero), 0, at_zero), 0)
    assert_allclose(term_entropy_weights(fit, counts).toarray(), expected, atol=1e-8)


def test_stored_zeros_and_integer_dtypes_give_the_same_fit(dense):
    full = sparse.csr_array(np.minimum(dense, 200).astype(np.uint8) + 1)
    full.data -= 1
    clean = sparse.csr_array(np.minimum(dense, 200))
    for length_aware in (False, True):
        fits = [fit_katz(counts, length_aware=length_aware) for counts in (full, clean)]
        assert_allclose(fits[0].rates, fits[1].rates)
        assert_allclose(document_log_likelihood(fits[0], full), document_log_likelihood(fits[1], clean))


def test_beta_priors_maximize_the_penalized_marginal_likelihood():
    rng = np.random.default_rng(1)
    totals = rng.integers(0, 60, (4, 200))
    probabilities = [rng.beta(2, 5, 200), rng.beta(0.02, 0.02, 200), np.full(200, 0.3), np.zeros(200)]
    continued = rng.binomial(totals, probabilities)
    outcomes = tr.Trials(continued.ravel(), (totals - continued).ravel())
    priors = np.transpose(fit_beta(outcomes, np.repeat(range(4), 200)))
    for (a, b), u, n in zip(priors, continued, totals, strict=True):

        def compute_loss(point, u=u, n=n):
            p, total = expit(point[0]), np.exp(point[1])
            a, b = p * total, (1 - p) * total
            return -np.sum(betaln(a + u, b + n - u) - betaln(a, b)) - np.log(p * (1 - p)) / 2

        best = optimize.minimize(
            compute_loss, [0, 1], method="Nelder-Mead", bounds=[(-20, 20), np.log([0.1, 1000])]
        )
        assert compute_loss([np.log(a / b), np.log(a + b)]) <= best.fun + 1e-4
        assert 0.0999 < a + b < 1000.1
    assert_allclose(priors[0], [2, 5], rtol=0.25)


def test_a_level_without_data_gets_jeffreys_prior():
    prior = fit_prior(count_statistics.count_outcomes(sparse.csr_array(np.eye(4)), 2))
    assert_allclose([part[:, 2] for part in prior], 0.5)


def test_groups_follow_octaves_of_df_and_have_the_minimum_size():
    df = np.repeat([0, 1, 2, 3, 4, 9, 500], [20, 20, 20, 20, 5, 28, 3])
    groups = group_by_frequency(df)
    assert [set(df[groups == group]) for group in range(3)] == [{9, 500}, {2, 3, 4}, {0, 1}]
    assert np.bincount(groups).min() >= MIN_GROUP_SIZE


@pytest.mark.parametrize("order", [0, 2])
def test_length_aware_fit_matches_a_dense_logistic_regression(dense, order):
    dense = dense[dense.sum(1) > 0, 3:15]
    counts, x = sparse.csr_array(dense), np.linspace(-2, 2, len(dense))[dense.sum(1).argsort().argsort()]
    trials = count_statistics.count_outcomes(counts, order)
    prior, by_count = fit_prior(trials), tr.count_trials(dense, order=order)
    logits, slopes = length.fit_slopes(counts, x, trials, prior, cache={})
    for level in range(order + 1):
        u, v, a, b = (part[..., level] for part in (*by_count, *prior))
        center = np.average(x, weights=(u + v).sum(1)) if level else x.mean()

        def compute_loss(point, u=u, v=v, a=a, b=b, center=center):
            z, at_center = point[:-1] + point[-1] * x[:, None], point[:-1] + point[-1] * center
            data = np.sum(u * log_expit(z) + v * log_expit(-z))
            return point[-1] ** 2 / 2 - data - a @ log_expit(at_center) - b @ log_expit(-at_center)

        best = optimize.minimize(compute_loss, np.zeros(13), jac="3-point")
        assert_allclose([*logits[:, level], slopes[level]], best.x, atol=1e-3)


def test_length_aware_fit_recovers_slopes_through_buckets():
    rng = np.random.default_rng(2)
    x, logits, slopes = rng.normal(size=3000), rng.normal(-0.5, 0.5, (20, 3)), np.array([1.0, 0.3, 0.6])
    rates = expit(logits + x[:, None, None] * slopes)
    counts = sparse.csr_array(distribution.quantile(rates, 1 - rng.random((3000, 20))))
    trials = count_statistics.count_outcomes(counts, 2)
    actual = length.fit_slopes(counts, x, trials, fit_prior(trials), cache={})
    assert_allclose(actual[1], slopes, atol=0.05)
    assert np.abs(actual[0] - logits).mean() < 0.08


@pytest.mark.parametrize("smoothing", [False, True])
def test_orders_fitted_together_equal_separate_fits(dense, smoothing):
    orders, options = [1, 0, 4, 2, 5], {"smoothing": smoothing, "length_aware": True}
    for order, fit in zip(orders, fit_orders(dense, orders, **options), strict=True):
        separate = fit_katz(dense, order, **options)
        assert_allclose(fit.rates, separate.rates, rtol=1e-6)
        assert_allclose(fit.slopes, separate.slopes, rtol=1e-6)
        assert_allclose(fit.trials, separate.trials)


def test_equal_lengths_give_the_plain_fit_and_empty_rows_are_excluded():
    counts = np.random.default_rng(3).multinomial(30, np.arange(1, 21) / 210, 50)
    padded = sparse.csr_array(np.vstack([counts, np.zeros((5, 20))]))
    fit = fit_katz(padded, length_aware=True)
    assert_allclose(fit.slopes, 0, atol=1e-9)
    assert_allclose(fit.rates, fit_katz(padded[:50]).rates)
    assert fit.typical_length == pytest.approx(30)


def test_interpolation_agrees_with_direct_sums():
    offsets, points = logit(np.linspace(0.001, 0.9, 50)), np.random.default_rng(4).normal(size=5000)

    def sum_softplus(x):
        return np.logaddexp(0, x[:, None] + offsets).sum(1)

    assert_allclose(map_interpolated(sum_softplus, points), sum_softplus(points), rtol=5e-8)


@pytest.mark.parametrize("length_aware", [False, True])
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize(
    "rows",
    [[[1, 0]], [[0, 0], [0, 0]], [[3, 3], [3, 3]], [[1e12, 1], [0, 2], [1, 0]], [[1e9, 1e9], [2e9, 1e8]]],
    ids=["one token", "no tokens", "constant", "one huge", "all huge"],
)
def test_smoothing_keeps_every_count_finite(rows, order, length_aware):
    fit = fit_katz(sparse.csr_array(np.array(rows, float)), order, length_aware=length_aware)
    assert ((fit.rates > 0) & (fit.rates < 1)).all()
    new = sparse.csr_array(np.array([[0, 0], [0, 1], [7, 1e12]]))
    assert np.isfinite(document_log_likelihood(fit, new)).all()


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (1.5, {}, "integer counts.*1.5"),
        (-1, {}, "counts from 0"),
        (1e13, {}, "counts from 0"),
        (1, {"order": -1}, "order must be"),
        (1, {"order": 1.5}, "order must be"),
        (1, {"order": 10**6}, "order must be"),
        (1, {"order": 1, "match_df": True}, "needs order=0"),
    ],
)
def test_invalid_input_raises_value_error(value, options, message):
    with pytest.raises(ValueError, match=message):
        fit_katz(sparse.csr_array([[value, 2]]), **options)
