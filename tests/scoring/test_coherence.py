import itertools

import numpy as np
import pytest

from jaxtn.scoring.coherence import diversity, npmi


def test_npmi_is_the_mean_over_pairs():
    counts = np.random.default_rng(0).poisson(0.6, (50, 6))
    present, expected = counts > 0, []
    for a, b in itertools.combinations([0, 2, 5], 2):
        joint = np.mean(present[:, a] & present[:, b])
        expected.append(np.log(joint / present[:, a].mean() / present[:, b].mean()) / -np.log(joint))
    assert npmi([[0, 2, 5]], counts)[0] == pytest.approx(np.mean(expected))


def test_extreme_values_and_invalid_columns():
    counts = np.array([[1, 3, 0], [0, 0, 2]])
    np.testing.assert_allclose(npmi([[0, 1], [0, 2], [1]], counts), [1, -1, np.nan])
    assert diversity([["a", "b"], ["b", "c"]]) == 0.75
    with pytest.raises(ValueError, match="columns from 0 to 2"):
        npmi([[0, 3]], counts)
