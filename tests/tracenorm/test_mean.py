import jax
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy import optimize

from jaxtn.tracenorm import mean

Y = np.array([[4, 2, 0, 0, 1], [3, 3, 1, 0, 0], [0, 1, 5, 2, 0], [0, 0, 2, 6, 4]], dtype=float)


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def solve_exactly(lam, counts=Y):
    return jax.tree.map(np.asarray, mean.solve(counts, float(lam), 1e-9, 5000))


def compute_spectrum(solution):
    _, values, components = np.linalg.svd(solution.low_rank, full_matrices=False)
    return mean.Spectrum(components, values)


def compute_objective(flat, counts, lam):
    rows = flat.reshape(counts.shape) / norm(flat.reshape(counts.shape), axis=1, keepdims=True)
    theta = rows / rows.sum(axis=1, keepdims=True)
    return lam * norm(rows, "nuc") - counts[counts > 0] @ np.log(theta[counts > 0])


@pytest.mark.parametrize(("lam", "expected"), [(1, 36.526787), (8, 59.550559), (20, 94.206076)])
def test_reference_values(lam, expected):
    solution = solve_exactly(lam)
    assert solution.stationarity <= 1e-9
    assert solution.objective == pytest.approx(expected, abs=1e-6)
    assert compute_objective(solution.rows, Y, lam) == pytest.approx(expected, abs=1e-6)
    assert solution.rows.min() >= 0
    assert_allclose(norm(solution.rows, axis=1), 1)


@pytest.mark.parametrize("seed", range(3))
def test_scipy_cannot_improve_a_solution(seed):
    counts = np.random.default_rng(seed).poisson(2, Y.shape) + np.eye(4, 5)
    solution = solve_exactly(3, counts)
    start = solution.rows.ravel() + 0.01
    baseline = optimize.minimize(
        compute_objective, start, (counts, 3), "L-BFGS-B", bounds=[(1e-12, None)] * 20
    )
    assert solution.objective - 1e-6 <= baseline.fun < solution.objective + 0.1


def test_unobserved_terms_get_exactly_zero_at_small_lam():
    solution = solve_exactly(1)
    assert np.all(Y.sum(axis=1) / solution.rows.sum(axis=1) > 1)
    assert np.array_equal(solution.rows > 0, Y > 0)


def test_large_lam_gives_every_row_the_unigram():
    solution = solve_exactly(1.5 * mean.estimate_max_lam(Y))
    assert_allclose(solution.rows, np.tile(Y.sum(axis=0) / norm(Y.sum(axis=0)), (4, 1)), atol=1e-6)
    assert np.linalg.matrix_rank(solve_exactly(mean.estimate_max_lam(Y) / 4).rows, 1e-6) > 1


@pytest.mark.parametrize("lam", [1, 8, 40])
def test_fold_in_reproduces_the_training_rows(lam):
    solution = solve_exactly(lam)
    assert_allclose(
        mean.fold_in(Y, compute_spectrum(solution), float(lam), 1e-9, 5000).rows, solution.rows, atol=1e-5
    )


def test_a_new_rows_penalty_bounds_the_growth_of_the_trace_norm():
    solution = solve_exactly(8)
    rows = np.random.default_rng(0).random((20, 5)) ** 3
    bounds = jax.jit(jax.vmap(mean.bound_added_norm, (0, None)))(rows, compute_spectrum(solution))
    growth = [norm(np.vstack([solution.rows, row]), "nuc") - norm(solution.rows, "nuc") for row in rows]
    assert np.all(growth <= np.asarray(bounds) + 1e-7)
    assert np.all(bounds <= norm(rows, axis=1) + 1e-7)


def test_every_product_uses_highest_precision():
    counts = np.ones((3, 4), np.float32)
    fitted = mean.Spectrum(counts[:2], counts[0, :2])
    for program in (mean.solve.trace(counts, 1.0), mean.fold_in.trace(counts, fitted, 1.0)):
        products = [line for line in program.lower().as_text().splitlines() if "dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)
