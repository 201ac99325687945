import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from jaxtn.linalg.operator import SparsePlusLowRank
from jaxtn.linalg.svd import truncated_svd


def build_centered_matrix(rows, columns, density=0.05):
    rng = np.random.default_rng(0)
    cells = sparse.random_array((rows, columns), density=density, rng=rng) / np.arange(1, columns + 1) ** 0.3
    return SparsePlusLowRank.from_matrix(cells).T.demean_rows().T


@pytest.mark.parametrize("shape", [(40, 25), (25, 40), (700, 450, 0.4), (450, 700)])
def test_matches_lapack(shape):
    matrix = build_centered_matrix(*shape)
    dense = matrix.toarray()
    _, values, right = np.linalg.svd(dense, full_matrices=False)
    actual = truncated_svd(matrix, 20)
    assert_allclose(actual.singular_values, values[:20], rtol=1e-3)
    assert_allclose(np.abs(actual.components[:3] @ right[:3].T), np.eye(3), atol=1e-3)
    assert_allclose(actual.components @ actual.components.T, np.eye(20), atol=1e-4)
    assert_allclose(actual.scores, dense @ actual.components.T, atol=1e-12)
    assert_array_equal(actual.components.argmax(axis=1), np.abs(actual.components).argmax(axis=1))


@pytest.mark.parametrize("shape", [(500, 450), (450, 500)])
def test_is_deterministic_and_independent_of_row_order(shape):
    matrix, order = build_centered_matrix(*shape), np.random.default_rng(1).permutation(shape[0])
    actual = truncated_svd(matrix, 10)
    assert_array_equal(truncated_svd(matrix, 10).scores, actual.scores)
    assert_allclose(truncated_svd(matrix.select_rows(order), 10).scores, actual.scores[order], atol=1e-3)


@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (500, 450), (450, 500)])
def test_components_beyond_the_rank_are_zero(shape):
    rng = np.random.default_rng(0)
    dense = rng.random((shape[0], 3)) @ (rng.random((3, shape[1])) * (np.arange(shape[1]) < 30))
    scores, values, components = truncated_svd(dense, 20)
    assert (scores.shape, components.shape) == ((shape[0], 20), (20, shape[1]))
    assert np.count_nonzero(values) == 3 and not components[3:].any()
    assert_allclose(scores @ components, dense, atol=1e-9)


@pytest.mark.parametrize(
    "spectrum",
    [
        np.ones(500),
        np.r_[np.full(40, 2.0), np.linspace(1.9, 0.1, 460)],
        np.r_[1e5, np.linspace(2, 1, 499)],
        1e-30 / np.arange(1, 501),
        1e30 / np.arange(1, 501),
    ],
    ids=["identity", "repeated", "one-huge", "tiny", "huge"],
)
def test_ill_conditioned_spectra(spectrum):
    assert_allclose(truncated_svd(sparse.diags_array(spectrum), 50).singular_values, spectrum[:50], rtol=2e-3)


def test_a_matrix_that_cancels_has_no_components():
    for dense in (np.zeros((3, 4)), np.tile([0.1, 0.7, 0.3], (7, 1))):
        assert not any(
            part.any() for part in truncated_svd(SparsePlusLowRank.from_matrix(dense).T.demean_rows().T, 2)
        )


def test_rejects_nan():
    with pytest.raises(ValueError, match="NaN"):
        truncated_svd(np.array([[1.0, np.nan]]), 1)
