"""A user's `Penalty`, which `jaxtn.solve` fits on the dense table."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxtn
from jaxtn import Status, likelihoods
from jaxtn.penalties import LogDet, Penalty, TraceNorm
from tests.oracles import cvxpy_optimum, planted

MULTINOMIAL = likelihoods.Multinomial()
COUNTS = planted(1, 9, 7, rank=2, length=14) + np.eye(9, 7) + np.eye(9, 7, -2)
WEIGHTS = np.array([1, 2, 0, 1, 3, 1, 1, 1, 2])
MISSING = np.roll(np.eye(9, 7, dtype=bool), 3, axis=1)
LENGTHS = (COUNTS * ~MISSING).sum(axis=1)
# The oracle's offsets. By default, jaxtn would also estimate the tokens of the missing cells.
DATA = jaxtn.prepare(COUNTS, WEIGHTS, MISSING, offsets=np.log(LENGTHS / np.average(LENGTHS, weights=WEIGHTS)))


class L1(Penalty):
    def value(self, matrix):
        return jnp.abs(matrix).sum()

    def prox(self, matrix, threshold):
        return jnp.sign(matrix) * jnp.maximum(jnp.abs(matrix) - threshold, 0)


class GroupLasso(Penalty):
    def value(self, matrix):
        return jnp.linalg.norm(matrix, axis=0).sum()

    def prox(self, matrix, threshold):
        return matrix * (1 - threshold / jnp.maximum(jnp.linalg.norm(matrix, axis=0), threshold))


# The oracle repeats a row of weight w, whereas A scales it by sqrt(w). Only the L1 norm tells them apart.
CVXPY_NORMS = {
    L1: lambda matrix: cp.sum(np.repeat(WEIGHTS, WEIGHTS) ** -0.5 @ cp.abs(matrix)),
    GroupLasso: lambda matrix: cp.sum(cp.norm(matrix, axis=0)),
}


def compute_optimum(penalty_type, lam, **options):
    norm = CVXPY_NORMS[penalty_type]
    return cvxpy_optimum(COUNTS, lam, weights=WEIGHTS, missing=MISSING, norm=norm, **options)


@pytest.mark.parametrize("penalty_type", [L1, GroupLasso])
@pytest.mark.parametrize(
    "name",
    ["multinomial", *(pytest.param(n, marks=pytest.mark.slow) for n in ("poisson", "bernoulli", "katz"))],
)
def test_the_objective_agrees_with_cvxpy_with_weights_and_missing_cells(name, penalty_type):
    for mu in (0.0, 0.3):
        solution = jaxtn.solve(DATA, getattr(likelihoods, name.title())(), penalty_type(0.5, mu=mu), tol=1e-4)
        assert (solution.status, solution.gap) == (Status.UNCERTIFIED, np.inf) and solution.rank > 0
        expected = compute_optimum(penalty_type, 0.5, mu=mu, likelihood=name)
        # A term occurs in every row, so Bernoulli's infimum is not attained.
        assert solution.objective == pytest.approx(expected, abs=5e-5 if name == "bernoulli" else 1e-5)


@pytest.mark.slow
def test_jit_and_vmap_over_lam_and_tables():
    def solve_l1(data, lam):
        return jaxtn.solve(data, MULTINOMIAL, L1(lam), tol=1e-4)

    tables, lams = [COUNTS, COUNTS[::-1], COUNTS], jnp.array([0.5, 1.5, -1])
    batch = jax.jit(jax.vmap(solve_l1))(jaxtn.prepare_batch(tables, WEIGHTS, MISSING), lams)
    assert batch.status.tolist() == [Status.UNCERTIFIED, Status.UNCERTIFIED, Status.FAILED]
    for index in range(2):
        expected = solve_l1(jaxtn.prepare(tables[index], WEIGHTS, MISSING), lams[index])
        np.testing.assert_allclose(batch.logits()[index], expected.logits(), atol=5e-3)


def test_the_history_has_the_objective_of_each_step():
    solution = jaxtn.solve(DATA, MULTINOMIAL, L1(0.5), tol=1e-4)
    objectives, steps = np.asarray(solution.history.objective), int(solution.steps)
    assert np.isfinite(objectives[:steps]).all() and np.isnan(objectives[steps:]).all()
    assert objectives[0] > objectives[steps - 1] == solution.objective
    truncated = jaxtn.solve(DATA, MULTINOMIAL, L1(0.5), tol=1e-4, max_steps=3)
    assert (truncated.status, truncated.objective) == (Status.STEP_LIMIT, pytest.approx(objectives[2]))


@pytest.mark.slow
def test_the_dense_and_factored_solvers_agree_and_warm_start_each_other():
    class DenseTraceNorm(Penalty):
        value, prox = TraceNorm.value, TraceNorm.prox

    data, poisson = jaxtn.prepare(COUNTS, WEIGHTS, MISSING), likelihoods.Poisson()
    factored = jaxtn.solve(data, poisson, TraceNorm(strength=0.5), tol=1e-4)
    dense = jaxtn.solve(data, poisson, DenseTraceNorm(strength=0.5), tol=1e-4, init=factored)
    restarted = jaxtn.solve(data, poisson, TraceNorm(strength=0.5), tol=1e-4, init=dense)
    for solution in (dense, restarted):
        assert solution.rank == factored.rank
        np.testing.assert_allclose(solution.logits(), factored.logits(), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("base", [TraceNorm, LogDet])
def test_a_subclass_of_a_built_in_penalty_uses_its_own_prox(base):
    class Sparse(base):
        value, prox = L1.value, L1.prox

    solution = jaxtn.solve(DATA, MULTINOMIAL, Sparse(0.5), tol=1e-4)
    assert solution.objective == pytest.approx(compute_optimum(L1, 0.5), abs=1e-5)


@pytest.mark.parametrize("base", [TraceNorm, LogDet])
def test_an_overridden_prox_is_called_or_rejected(base):
    class Raising(base):
        def prox(self, matrix, threshold):
            raise RuntimeError("prox was called")

    with pytest.raises(RuntimeError, match="prox was called"):
        jaxtn.solve(DATA, MULTINOMIAL, Raising(0.5))
    with pytest.raises(ValueError, match=r"Raising.*jaxtn\.solve"):
        jaxtn.TraceNormModel(penalty=Raising(0.5)).fit(COUNTS)
    with pytest.raises(ValueError, match=r"Raising.*jaxtn\.solve"):
        jaxtn.sweep(COUNTS, strength=[0.5, 1], penalty=Raising())


def test_unsupported_operations_raise():
    with pytest.raises(ValueError, match="no rule for new documents"):
        jaxtn.heldout_score(jaxtn.solve(DATA, MULTINOMIAL, L1(0.5)), DATA, DATA)
    with pytest.raises(MemoryError, match=r"L1 .* shape \(50000, 50000\)"):
        jaxtn.solve(jaxtn.prepare(sparse.eye_array(50_000)), MULTINOMIAL, L1(0.5))
    with pytest.raises(ValueError, match="levels"):
        jaxtn.solve(jaxtn.prepare(COUNTS, levels=[np.arange(9) % 3]), MULTINOMIAL, L1(0.5))
    with pytest.raises(NotImplementedError, match="no derivative"):
        jax.grad(lambda lam: jaxtn.solve(DATA, MULTINOMIAL, L1(lam)).objective)(0.5)
    with pytest.raises(NotImplementedError, match="Penalty must define prox"):
        jaxtn.solve(DATA, MULTINOMIAL, Penalty(0.5))
