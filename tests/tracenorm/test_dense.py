import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from jaxtn import likelihoods
from jaxtn.linalg.spectral import soft_threshold, trace_norm
from jaxtn.tracenorm import dense, reference
from jaxtn.tracenorm.foldin import fold_in
from tests.oracles import PAPER, cvxpy_optimum

ROOTS = np.sqrt(PAPER.sum(axis=1) / PAPER.sum()), np.sqrt(PAPER.sum(axis=0) / PAPER.sum())
ONES = np.ones(4), np.ones(5)
REFERENCE_CASES = [
    (dense.Penalty(1.0, 0.0, *ONES), 41.897432, [4.0879, 1.8787], 6.618663),
    (dense.Penalty(1.0, 0.1, *ONES), 41.940404, [4.0821, 1.8723], 6.620783),
    (dense.Penalty(1.0, 1.0, *ONES), 42.039485, [4.0359, 1.9729], 6.645406),
    (dense.Penalty(8.0, 0.0, *ROOTS), 46.055599, [0.7084, 0.2892], 28.605234),
    (dense.Penalty(8.0, 1.0, *ROOTS), 46.266954, [0.7214, 0.2998], 28.608667),
]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(("penalty", "minimum", "values", "lam_max"), REFERENCE_CASES)
def test_reference_solver_reaches_the_known_optimum(penalty, minimum, values, lam_max):
    state, gap = reference.solve(PAPER, penalty, 1e-9)
    assert gap <= 1e-9
    assert dense.objective(PAPER, state.x, state.centre, penalty) == pytest.approx(minimum, abs=2e-6)
    actual = np.linalg.svd(state.x * penalty.cell_scales, compute_uv=False)
    np.testing.assert_allclose(actual, [*values, 0, 0], atol=2e-4)
    assert dense.lam_max(PAPER, penalty) == pytest.approx(lam_max, abs=2e-6)


@pytest.mark.parametrize(("penalty", "minimum"), [case[:2] for case in REFERENCE_CASES])
def test_gap_is_never_below_the_true_error(penalty, minimum):
    rng, best = np.random.default_rng(0), reference.solve(PAPER, penalty, 1e-9)[0]
    for spread in np.geomspace(1e-3, 5, 20):
        x, center = best.x + spread * rng.normal(size=(4, 5)), best.centre + spread * rng.normal(size=5)
        error = dense.objective(PAPER, x, center, penalty) - minimum
        assert dense.duality_gap(PAPER, x, center, penalty) >= error - 1e-6


def test_log_likelihood_and_its_gradient():
    logits = np.random.default_rng(1).normal(size=PAPER.shape)
    shares, lengths = special.softmax(logits, axis=1), PAPER.sum(axis=1)
    constant = dense.log_multinomial_coefficient(PAPER)
    expected = stats.multinomial.logpmf(PAPER, lengths, shares)
    np.testing.assert_allclose(dense.log_likelihood(PAPER, logits) + constant, expected)
    assert constant.sum() == pytest.approx(24.256329, abs=1e-6)
    gradient = jax.grad(lambda z: dense.log_likelihood(PAPER, z).sum())(logits)
    np.testing.assert_allclose(gradient, PAPER - lengths[:, None] * shares)


@pytest.mark.parametrize("threshold", [0.1, 1.5, 10.0])
def test_soft_threshold_meets_its_optimality_conditions(threshold):
    matrix = np.random.default_rng(2).normal(size=(6, 4))
    result = np.asarray(soft_threshold(matrix, threshold))
    assert np.linalg.norm(matrix - result, 2) <= threshold + 1e-12
    assert np.sum((matrix - result) * result) == pytest.approx(
        threshold * float(trace_norm(result)), abs=1e-10
    )


def test_fold_in_matches_scipy_for_each_ridge_under_vmap():
    rng = np.random.default_rng(3)
    components, center, ridges = rng.normal(size=(2, 5)), rng.normal(size=5), np.array([0.3, 4.0])
    counts = np.vstack([PAPER, np.zeros(5)])
    actual = jax.vmap(lambda ridge: fold_in(counts, components, center, ridge, 1e-7))(ridges)
    for index, row in np.ndindex(2, 5):

        def compute_cost(u, y=counts[row], ridge=ridges[index]):
            return ridge * u @ u / 2 - y @ special.log_softmax(u @ components + center)

        np.testing.assert_allclose(
            actual[index, row], optimize.minimize(compute_cost, np.zeros(2)).x, atol=1e-4
        )


@pytest.mark.parametrize("name", ["poisson", "katz"])
def test_reference_solver_takes_other_likelihoods_integers_and_empty_columns(name):
    counts, likelihood = np.insert(PAPER, 2, 0, axis=1).astype(int), getattr(likelihoods, name.title())()
    state, gap = reference.solve(counts, dense.Penalty(0.5), 1e-4, likelihood=likelihood)
    value = dense.objective(counts, state.x, state.centre, dense.Penalty(0.5), likelihood, state.parameters)
    assert -1e-7 <= value / PAPER.sum() - cvxpy_optimum(PAPER, 0.5, 0, 0, likelihood=name) <= gap <= 1e-4


def test_reference_solver_takes_any_prox():
    state, gap = reference.solve(PAPER, dense.Penalty(1.0), 1e-7, prox=lambda x, t: x / (1 + t))
    expected = PAPER.sum(axis=1, keepdims=True) * special.softmax(state.x + state.centre, axis=1)
    np.testing.assert_allclose(state.x, PAPER - expected, atol=1e-5)  # The ridge's optimality condition.
    assert gap == np.inf
