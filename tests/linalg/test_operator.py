import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from jaxtn.linalg.operator import SparsePlusLowRank


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 9), st.integers(0, 3), st.booleans())
def test_every_method_agrees_with_the_dense_matrix(seed, rows, columns, rank, transposed):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.4)
    matrix = SparsePlusLowRank.from_matrix(dense)
    for _ in range(rank):
        left, right = rng.normal(size=rows), rng.normal(size=columns)
        matrix, dense = matrix.add_outer(left, right), dense + np.outer(left, right)
    if transposed:
        matrix, dense = matrix.T, dense.T
    vectors, factors = rng.normal(size=(dense.shape[1], 2)), rng.normal(size=len(dense))
    for actual, expected in [
        (matrix @ vectors, dense @ vectors),
        (matrix.compute_l1_norms(), np.abs(dense).sum(axis=1)),
        (matrix.compute_l2_norms(), np.linalg.norm(dense, axis=1)),
        (matrix.scale_rows(factors).toarray(), dense * factors[:, None]),
        (matrix.demean_rows().toarray(), dense - dense.mean(axis=1, keepdims=True)),
        (matrix.select_rows(slice(0, 2)).toarray(), dense[:2]),
        (matrix.compute_gram(), dense @ dense.T),
        (matrix.toarray(), dense),
    ]:
        assert_allclose(actual, expected, atol=1e-10)


def test_duplicates_and_zeros_are_removed_without_modifying_the_input():
    cells = sparse.csr_array(([1.0, 2.0, 0.0], [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    matrix = SparsePlusLowRank.from_matrix(cells)
    assert matrix.compute_l2_norms().tolist() == [3, 0]
    assert (matrix.cells.nnz, cells.nnz) == (1, 3)


@pytest.mark.parametrize("norms", [SparsePlusLowRank.compute_l1_norms, SparsePlusLowRank.compute_l2_norms])
def test_rows_that_cancel_have_norm_exactly_zero(norms):
    copies = SparsePlusLowRank.from_matrix(np.tile(np.random.default_rng(0).random(50), (7, 1)))
    assert not norms(copies.T.demean_rows().T).any()
