"""Each part of the solver alone, against dense NumPy."""

import jax
import numpy as np
import pytest
from scipy import sparse, special

from jaxtn import likelihoods
from jaxtn.linalg import bounds
from jaxtn.linalg.padding import pad_array
from jaxtn.linalg.spectral import balance_factors, generate_signs
from jaxtn.linalg.tiling import build_tiles
from jaxtn.penalties import TraceNorm
from jaxtn.tracenorm import dense, reference
from jaxtn.tracenorm.certificate import bound, tightening
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.problem import Factors, Point, build_problem
from jaxtn.tracenorm.solver import curvature, objective, phases, quasi_newton, schedule
from jaxtn.tracenorm.solver.state import Phase, Status, StoppingCriteria
from tests.oracles import cvxpy_optimum, planted, scales

COUNTS = planted(0)
CRITERIA = StoppingCriteria(1e-4, 100, True, (np.int32(20),))
RNG = np.random.default_rng(0)
LEFT, RIGHT, CENTER = 0.4 * RNG.normal(size=(60, 3)), 0.4 * RNG.normal(size=(40, 3)), RNG.normal(size=40)
POINT = Point((Factors(pad_array(LEFT, 64), pad_array(RIGHT, 64)),), pad_array(CENTER, 64), np.zeros((64, 0)))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def build_tiles_and_problem(counts=COUNTS, lam=8.0, **options):
    tiles = build_tiles(sparse.csr_array(counts), np.float64, **options)
    return tiles, jax.jit(build_problem)(
        tiles, np.ones(tiles.shape[0]), likelihoods.Multinomial(), TraceNorm(lam)
    )


def initialize_state(tiles, problem, criteria, width):
    data = Data(tiles, None, None, problem.row_weights)
    return phases.initialize_state(data, problem, criteria, None, widths=(width,), history_length=128)


@jax.jit
def compute_lower_bound(tiles, problem, point, ranks):
    size, masks = min(tiles.shape), objective.get_active_masks(point, ranks)
    extra_columns = generate_signs(
        (size, tightening.count_extra_columns(tiles.shape, len(masks[0]))), tiles.dtype
    )
    return bound.compute_certificate(
        tiles, problem, point, masks, 1e-4, extra_columns / size**0.5
    ).lower_bound


def compute_dense_objective(point, rank, lam=8.0):
    ((left, right),), (a, b) = point.blocks, scales(COUNTS)
    x = np.asarray(left[:60, :rank] @ right[:40, :rank].T)
    loss = -np.sum(COUNTS * special.log_softmax(x + point.center[:40], axis=1))
    return (loss + lam * np.linalg.norm(a[:, None] * x * b, "nuc")) / COUNTS.sum()


def test_a_pass_gives_the_loss_and_its_gradient_and_excludes_oversampling_columns_from_the_logits():
    losses, gradient = jax.jit(objective.evaluate_loss)(
        *build_tiles_and_problem(), POINT, (np.array([1.0, 1, 0]),)
    )
    logs = special.log_softmax(LEFT[:, :2] @ RIGHT[:, :2].T + CENTER, axis=1)
    slopes = COUNTS.sum(axis=1, keepdims=True) * np.exp(logs) - COUNTS
    np.testing.assert_allclose(losses[:60], -(COUNTS * logs).sum(axis=1))
    np.testing.assert_allclose(gradient.blocks[0].left[:60], slopes @ RIGHT)
    np.testing.assert_allclose(gradient.blocks[0].right[:40], slopes.T @ LEFT)
    np.testing.assert_allclose(gradient.center[:40], slopes.sum(axis=0))


def test_sampled_zeros_stand_for_those_that_are_skipped():
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(10, 4010)
    counts = rng.multinomial(30, shares / shares.sum(), 1536).astype(float)
    counts = counts[:, counts.any(axis=0)]
    (exact, problem), (sampled, _) = (
        build_tiles_and_problem(counts),
        build_tiles_and_problem(counts, sample_zeros=True),
    )
    rows, terms = exact.shape
    factors = Factors(0.3 * rng.normal(size=(rows, 2)), 0.3 * rng.normal(size=(terms, 2)))
    point = Point((factors,), pad_array(np.log(counts.sum(axis=0)), terms), np.zeros((terms, 0)))
    losses = [
        jax.jit(objective.evaluate_loss)(tiles, problem, point, (np.ones(2),))[0]
        for tiles in (exact, sampled)
    ]
    assert sampled.tile_terms.shape[1] < terms / 2
    assert abs(np.mean(losses[1] - losses[0])) / 30 < 0.05 < np.log(terms / sampled.tile_terms.shape[1])


def test_curvature_is_the_hessians_diagonal_under_the_counts(monkeypatch):
    monkeypatch.setattr(curvature, "_OBSERVED_SHARE", 1.0)
    (measured,) = curvature.compute_curvature(*build_tiles_and_problem(), POINT)
    lengths, totals = COUNTS.sum(axis=1, keepdims=True), COUNTS.sum(axis=0)[:, None]
    np.testing.assert_allclose(measured.by_row[:60], COUNTS @ RIGHT**2 - (COUNTS @ RIGHT) ** 2 / lengths)
    np.testing.assert_allclose(measured.term_means[:40], COUNTS.T @ LEFT / totals)
    np.testing.assert_allclose(measured.term_squares[:40], COUNTS.T @ LEFT**2 / totals)


def test_the_quasi_newton_direction_meets_the_newest_secant():
    hessian, pairs = (
        np.diag([1.0, 5, 9, 2]) + 0.5,
        (quasi_newton.SecantPair(np.zeros(4), np.zeros(4), np.zeros(())),) * 3,
    )
    for step in RNG.normal(size=(2, 4)):
        pairs = quasi_newton.push_secant_pair(pairs, step, hessian @ step, True, jax.numpy.dot)
    direction = quasi_newton.compute_direction(
        hessian @ step, pairs, lambda g: g / 3, np.ones(()), jax.numpy.dot
    )[0]
    np.testing.assert_allclose(direction, step)
    assert not any(
        pair.weight for pair in quasi_newton.push_secant_pair(pairs, step, step, False, jax.numpy.dot)
    )


def test_the_start_the_steps_and_the_threshold_each_lower_the_objective():
    tiles, problem = build_tiles_and_problem()
    run = jax.jit(phases.run_phase, static_argnames="phase")
    state = jax.jit(initialize_state, static_argnums=3)(tiles, problem, CRITERIA, 24)
    null = -np.sum(COUNTS * np.log(COUNTS.sum(axis=0) / COUNTS.sum())) / COUNTS.sum()
    best = reference.solve(COUNTS, dense.Penalty(8.0, 0.0, *scales(COUNTS)), 1e-7)[0]
    optimum = (
        dense.objective(COUNTS, best.x, best.centre, dense.Penalty(8.0, 0.0, *scales(COUNTS))) / COUNTS.sum()
    )
    assert compute_dense_objective(state.trial, state.trial_ranks[0]) < (null + optimum) / 2
    while (phase := Phase(int(state.progress.phase))) != Phase.CERTIFICATE:
        before, state = state.progress.objective, run(tiles, problem, CRITERIA, state, 100, phase=phase)
        assert state.progress.objective <= before + 0.1 * CRITERIA.tol
    assert abs(state.progress.ranks[0] / np.linalg.matrix_rank(best.x, 1e-6) - 1) <= 0.1
    assert state.progress.objective == pytest.approx(
        compute_dense_objective(state.point, state.progress.ranks[0]), abs=1e-5
    )
    assert state.progress.objective == pytest.approx(float(optimum), abs=1e-4)

    short = schedule.record_certificate(state.progress, CRITERIA, optimum, optimum - 1e-3)
    assert short.phase == Phase.STEP and short.certificate_ratio < 0.1 * state.progress.certificate_ratio
    done = schedule.record_certificate(short, CRITERIA, optimum, optimum - 5e-5)
    assert (done.phase, done.status) == (Phase.DONE, Status.OPTIMAL)


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_at_any_point_with_levels_and_missing_cells(seed):
    rng = np.random.default_rng(seed)
    missing = np.roll(np.eye(8, 6, dtype=bool), seed, axis=1)
    counts, design = (planted(seed, 8, 6, length=20) + 1) * ~missing, np.eye(2)[np.arange(8) % 2]
    optimum = cvxpy_optimum(counts, 2.0, designs=[design], missing=missing) * counts.sum()
    tiles, problem = build_tiles_and_problem(
        counts, 2.0, designs=[sparse.csr_array(design)], missing=sparse.csr_array(missing)
    )
    lower_bounds, level = [], Factors(np.zeros((len(problem.blocks[1].weights), 1)), np.zeros((64, 1)))
    for spread in np.geomspace(0.01, 5, 12):
        logits = pad_array(np.log(counts + 2) + spread * rng.normal(size=counts.shape), 64, 6)
        point = Point((Factors(logits, np.eye(64, 6)), level), np.zeros(64), np.zeros((64, 0)))
        lower_bounds.append(compute_lower_bound(tiles, problem, point, (6, 0)))
    assert 0.97 * optimum < max(lower_bounds) <= optimum + 1e-6


@pytest.mark.slow
def test_clipping_in_a_subspace_tightens_the_bound_and_float32_stays_below_float64(monkeypatch):
    monkeypatch.setattr(tightening, "_MIN_SUBSPACE_SIZE", 128)  # A small table would be clipped whole.
    counts = planted(0, 500, 450, rank=6, length=100, scale=0.4)
    with jax.enable_x64(False):
        tiles = build_tiles(sparse.csr_array(counts), np.float32)
        problem = jax.jit(build_problem)(
            tiles, np.ones(512), likelihoods.Multinomial(), TraceNorm(strength=1.1)
        )
        criteria = StoppingCriteria(np.float32(1e-2), 5, False, (np.int32(28),))
        run = jax.jit(lambda *a: phases.run_to_completion(*a, initialize_state(*a, 32), False))
        state = jax.device_get(run(tiles, problem, criteria))
        best = run(tiles, problem, criteria._replace(tol=np.float32(1e-6), max_steps=100))
        optimum = float(best.progress.objective)
        single = compute_lower_bound(tiles, problem, state.point, state.progress.ranks) / counts.sum()
    assert tightening.count_extra_columns(tiles.shape, 32) > 0
    point = jax.tree.map(np.float64, state.point)
    exact = *build_tiles_and_problem(counts, float(problem.blocks[0].lam)), point, state.progress.ranks
    double = compute_lower_bound(*exact) / counts.sum()
    monkeypatch.setattr(bound, "tighten_dual", lambda dual, expected, _, mask, extra, __: (expected, extra))
    jax.clear_caches()
    untightened = compute_lower_bound(*exact) / counts.sum()
    jax.clear_caches()
    assert double - 1e-4 < single < double < optimum and optimum - double < (optimum - untightened) / 5


def test_the_bound_is_tight_where_the_logits_are_too_large():
    """The residuals' singular values are then below lam, which alone would cost 1.5% of the penalty."""
    penalty, (a, b) = dense.Penalty(8.0, 0.0, *scales(COUNTS)), scales(COUNTS)
    best = reference.solve(COUNTS, penalty, 1e-7)[0]
    optimum = float(dense.objective(COUNTS, best.x, best.centre, penalty))
    left, values, right = balance_factors(1.015 * np.asarray(best.x), np.eye(40), (a**2, b**2))
    factors = Factors(pad_array(left, 64), pad_array(right, 64))
    point = Point((factors,), pad_array(np.asarray(best.centre), 64), np.zeros((64, 0)))
    lower_bound = compute_lower_bound(*build_tiles_and_problem(), point, (np.sum(values > 1e-6),))
    assert 0 < optimum - lower_bound < 0.015 * 8 * values.sum() / 3


def test_an_eigenvalue_bound_is_never_below():
    columns = RNG.normal(size=(450, 500))
    largest = np.linalg.eigvalsh(columns @ columns.T)[-1]
    assert largest <= bounds.bound_largest_eigenvalue(columns @ columns.T, 1e-3) <= 1.01 * largest
    assert bounds.bound_largest_eigenvalue(np.zeros((450, 450)), 1e-3) == 0


def test_balanced_factors_are_the_weighted_svd():
    a, b = scales(COUNTS)
    left, values, right = balance_factors(LEFT, RIGHT, (a**2, b**2))
    np.testing.assert_allclose(left @ right.T, LEFT @ RIGHT.T, atol=1e-12)
    np.testing.assert_allclose(values, np.linalg.svd(a[:, None] * (LEFT @ RIGHT.T) * b)[1][:3])
    np.testing.assert_allclose(right.T @ (b[:, None] ** 2 * right), np.diag(values), atol=1e-12)
