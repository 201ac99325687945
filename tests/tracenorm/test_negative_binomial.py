import jax
import numpy as np
import pytest
from scipy import stats

from jaxtn.likelihoods import Likelihood, NegativeBinomial

COUNTS, MEANS, SIZES = np.meshgrid([0, 1, 2, 7, 30, 1000.0], [1e-3, 1, 8, 900], [0.01, 1, 7.5, 50, 1e6])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-6)])
def test_log_probability_agrees_with_scipy(dtype, tolerance):
    arguments = (array.astype(dtype) for array in (COUNTS, np.log(MEANS), np.log(SIZES)))
    with jax.enable_x64(dtype is np.float64):
        actual = jax.jit(NegativeBinomial().log_probability)(*arguments)
    expected = stats.nbinom.logpmf(COUNTS, SIZES, SIZES / (SIZES + MEANS))
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_zero_loss_agrees_with_automatic_differentiation():
    with jax.enable_x64(True):
        arguments = NegativeBinomial(), np.log(MEANS), np.log(SIZES)
        actual, expected = (jax.jit(kind.zero_loss)(*arguments) for kind in (NegativeBinomial, Likelihood))
    np.testing.assert_allclose(jax.tree.leaves(actual), jax.tree.leaves(expected), atol=1e-9)
