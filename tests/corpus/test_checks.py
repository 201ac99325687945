import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxtn.corpus import Corpus, check_counts

DENSE = np.array([[1, 0, 2], [0, 0, 0], [0, 3, 1]])


def build_sparse_frame(values):
    return pd.DataFrame(values).astype(pd.SparseDtype(int, 0))


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        np.ndarray.tolist,
        pd.DataFrame,
        build_sparse_frame,
        Corpus,
        sparse.csr_matrix,
        sparse.coo_array,
        sparse.dok_array,
    ],
)
def test_every_input_type_gives_the_same_csr_array(convert):
    counts = check_counts(convert(DENSE))
    assert type(counts) is sparse.csr_array and counts.dtype == np.float64
    np.testing.assert_array_equal(counts.toarray(), DENSE)


def test_noncanonical_input_is_copied_and_canonicalized():
    noncanonical = sparse.csr_array(([1.0, 0.0, 2.0, 4.0], [2, 1, 0, 2], [0, 4]), shape=(1, 3))
    counts = check_counts(noncanonical)
    assert (counts.indices.tolist(), counts.data.tolist()) == ([0, 2], [2, 5])
    assert (noncanonical.indices.tolist(), noncanonical.data.tolist()) == ([2, 1, 0, 2], [1, 0, 2, 4])


def test_canonical_input_is_not_copied():
    canonical = sparse.csr_matrix(DENSE.astype(float))
    assert np.shares_memory(check_counts(canonical).data, canonical.data)


def test_duplicates_do_not_overflow_a_small_type():
    duplicated = sparse.coo_array((np.array([200, 200], np.uint8), ([0, 0], [0, 0])))
    assert check_counts(duplicated)[0, 0] == 400


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1, 2], [3, -1]], "negative, but row 1, column 1"),
        ([[1, np.nan]], "NaN"),
        (sparse.csr_array([[np.inf, 1]]), "infinite"),
        ([[1j]], "Complex"),
        (np.zeros((0, 3)), "empty"),
        (np.zeros((3, 0)), "empty"),
        ([1, 2], "2D"),
        ("posts.csv", "read_corpus"),
        (pd.DataFrame({"text": ["a cat"]}), "read_corpus"),
        (sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 3)), "outside"),
    ],
)
def test_errors_name_the_cause(value, message):
    with pytest.raises(ValueError, match=message):
        check_counts(value)
