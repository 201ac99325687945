import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import matrix_rank, norm
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from experiments.geometry import blend_natural_parameters, compute_pair_chord, compute_pair_trace_norm
from jaxtn.linalg.spectral import trace_norm

POINTS = np.array([[0.9, 0.07, 0.03], [0.07, 0.03, 0.9], [0.03, 0.9, 0.07]])
ANGLES = np.radians(np.linspace(0, 360, 3601))


def test_pair_trace_norm_matches_table_1():
    pairs = [[[1, 0], [np.cos(t), np.sin(t)]] for t in ANGLES]
    exact = np.asarray(compute_pair_trace_norm(ANGLES))
    assert_allclose(exact, norm(pairs, "nuc", axis=(1, 2)), atol=1e-6)
    assert_allclose(exact[:1801:450], [1.414214, 1.847759, 2, 1.847759, 1.414214], atol=1e-6)


def test_the_papers_line_is_a_chord_below_the_curve():
    line = np.asarray(compute_pair_chord(ANGLES))
    error = np.asarray(compute_pair_trace_norm(ANGLES)) - line
    assert line[450] == pytest.approx(1.828427, abs=1e-6)
    assert_allclose(error[::900], 0, atol=1e-6)
    assert error.min() > -1e-6
    assert (error.max(), error[272]) == pytest.approx((0.025126, 0.025126), abs=1e-6)


@given(st.integers(0, 99), st.integers(1, 4))
def test_the_trace_norm_of_unit_rows_bounds_their_rank(seed, rank):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(6, rank)) @ rng.normal(size=(rank, 4))
    rows /= norm(rows, axis=1, keepdims=True)
    value = float(trace_norm(rows))
    assert np.sqrt(6) - 1e-5 <= value <= np.sqrt(6 * rank) + 1e-5
    assert value / norm(rows, 2) <= matrix_rank(rows) + 1e-5


@given(st.integers(0, 99))
def test_the_trace_norm_ball_is_the_hull_of_low_rank_contractions(seed):
    rng = np.random.default_rng(seed)
    left, _, right = np.linalg.svd(rng.normal(size=(3, 6, 4)), full_matrices=False)
    blend = np.tensordot(rng.dirichlet(np.ones(3)), left[:, :, :2] @ right[:, :2], 1)
    assert float(trace_norm(blend)) <= 2 + 1e-5 and norm(blend, 2) <= 1 + 1e-9
    # Conversely, such a matrix is a mixture of its own singular directions taken two or fewer at a time.
    subsets = np.array([bits for bits in np.ndindex(2, 2, 2, 2) if sum(bits) <= 2])
    spectrum = np.linalg.svd(blend, compute_uv=False)
    assert linprog(np.zeros(11), A_eq=np.vstack([subsets.T, np.ones(11)]), b_eq=[*spectrum, 1]).success


def test_natural_mixtures_lie_inside_the_triangle():
    midpoint = np.asarray(blend_natural_parameters(np.array([0.5, 0.5, 0]), POINTS))
    assert_allclose(midpoint, [0.544298, 0.099375, 0.356327], atol=1e-6)
    assert np.linalg.solve(POINTS.T, midpoint).min() > 0.05
    # Not convex: the plain average of two of the points needs a negative natural weight on the third.
    logits = np.column_stack([np.log(POINTS).T, np.ones(3)])
    weights = np.linalg.solve(np.vstack([logits, [1, 1, 1, 0]]), [*np.log(POINTS[:2].mean(axis=0)), 1])
    assert weights[2] < 0
