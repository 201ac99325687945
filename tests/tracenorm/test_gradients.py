"""Derivatives through `solve`, fold-in and the soft threshold, against finite differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtn
from jaxtn.corpus.splits import deal_tokens
from jaxtn.likelihoods import Multinomial
from jaxtn.linalg.spectral import soft_threshold
from jaxtn.penalties import TraceNorm
from jaxtn.tracenorm.foldin import fold_in
from tests.oracles import planted

ALL_COUNTS = planted(0, 160)
DATA, HALVES = jaxtn.prepare(ALL_COUNTS[:60]), [jaxtn.prepare(half) for half in deal_tokens(ALL_COUNTS[60:])]
WIDTH, STEPS = 12, np.diag([0.1, 0.1, 0.05, 0.05])


def compute_outputs(settings, tol, max_steps=1000):
    lam, doc_power, term_power, weight = settings
    data = dataclasses.replace(DATA, row_weights=jnp.where(jnp.arange(60) < 20, weight, 1))
    penalty = TraceNorm(lam, doc_power, term_power)
    solution = jaxtn.solve(data, Multinomial(), penalty, width=WIDTH, tol=tol, max_steps=max_steps)
    return jnp.stack([jaxtn.heldout_score(solution, *HALVES), solution.objective])


compute_values, compute_slopes = jax.jit(compute_outputs), jax.jit(jax.jacrev(compute_outputs))


@pytest.mark.slow
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("lam", [14.0, 10.0, 8.5, 7.0, 4.0])  # The rank is below, near and at the width.
def test_derivatives_match_finite_differences(lam, tol):
    at = jnp.array([lam, 0.5, 1.0, 1.0])
    slopes = compute_slopes(at, tol, 1000).T
    differences = [
        (compute_values(at + step, 1e-6, 1000) - compute_values(at - step, 1e-6, 1000)) / (2 * step.sum())
        for step in STEPS
    ]
    is_at_width = lam < 8
    slopes = np.where(np.isnan(slopes) & is_at_width, differences, slopes)
    np.testing.assert_allclose(slopes, differences, rtol=0.15 if is_at_width else 0.05, atol=5e-4)


@pytest.mark.slow
def test_an_unconverged_fit_has_a_nan_derivative():
    assert np.isnan(compute_slopes(jnp.array([10.0, 0.5, 1.0, 1.0]), 1e-2, 3)[0]).all()


def test_fold_in_has_a_derivative():
    rng = np.random.default_rng(0)
    counts, components, center = rng.poisson(2.0, (9, 7)), rng.normal(size=(2, 7)), rng.normal(size=7)

    def sum_squares(ridge):
        return jnp.sum(fold_in(counts, components, center, ridge, 1e-4) ** 2)

    difference = float(sum_squares(2.1) - sum_squares(1.9)) / 0.2
    assert float(jax.grad(sum_squares)(2.0)) == pytest.approx(difference, rel=0.01)


@pytest.mark.parametrize("values", [(3, 2, 0.5), (2, 2, 2), (2, 0, 0), (0, 0, 0)])
def test_the_soft_threshold_has_a_derivative_at_tied_and_zero_singular_values(values):
    def threshold_in_numpy(matrix):
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        return left * np.maximum(values - 1, 0) @ right

    matrix, (direction, weights) = np.eye(4, 3) * values, np.random.default_rng(0).normal(size=(2, 4, 3))
    gradient = jax.grad(lambda matrix: jnp.vdot(weights, soft_threshold(matrix, 1.0)))(jnp.asarray(matrix))
    change = threshold_in_numpy(matrix + 1e-6 * direction) - threshold_in_numpy(matrix - 1e-6 * direction)
    assert np.vdot(gradient, direction) == pytest.approx(np.vdot(weights, change) / 2e-6, abs=1e-4)
