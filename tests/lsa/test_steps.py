import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import matrix_rank, norm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.feature_extraction.text import TfidfTransformer

from jaxtn.linalg.svd import truncated_svd
from jaxtn.lsa import (
    STEPS,
    apply_steps,
    compute_length_correlation,
    correlation,
    covariance,
    fit_lsa,
    fit_steps,
)

NORMS = {
    "l1": lambda a, axis: np.abs(a).sum(axis=axis, keepdims=True),
    "l2": lambda a, axis: norm(a, axis=axis, keepdims=True),
    "std": lambda a, axis: a.std(axis=axis, keepdims=True),
}
LINEAR = [name for name, step in STEPS.items() if not step.elementwise]


def apply_dense_step(name, a, train):
    """Apply the step to the dense rows `a`, with its statistics taken from the dense rows `train`."""
    kind, target = name.split("_")
    if kind == "double":
        a = a - train.mean(axis=0)
        return a - a.mean(axis=1, keepdims=True)
    if target == "demean":
        means = {"vector": train.mean(axis=0), "orthogonal": a.mean(axis=1)[:, None], "matrix": train.mean()}
        return a - means[kind]
    size = NORMS[kind](*{"rows": (a, 1), "columns": (train, 0), "matrix": (train, None)}[target])
    return a / np.where(size > 1e-9, size, 1)


def run_steps(a, steps):
    return fit_steps(a, steps)[0].toarray()


def compute_spectrum(a):
    return np.linalg.svd(a, compute_uv=False)


def draw_matrix(rows, columns, seed=0):
    return np.random.default_rng(seed).gamma(1, size=(rows, columns))


@pytest.fixture
def counts():
    counts = np.random.default_rng(0).poisson(0.8, size=(12, 9)).astype(float)
    counts[0] += 1
    counts[:, 0] += 1
    return counts


@settings(max_examples=150)
@given(st.lists(st.sampled_from(LINEAR), max_size=5), st.integers(0, 99))
def test_steps_in_any_order_match_dense_numpy_on_training_and_new_rows(names, seed):
    rows = draw_matrix(12, 7, seed) * (draw_matrix(12, 7, seed + 1) > 0.6)
    rows[0], rows[:, 3] = 0, 0
    train, new = rows[:9], rows[9:]
    result, fitted = fit_steps(train, names)
    transformed = apply_steps(new, fitted)
    assert result.cells.nnz == np.count_nonzero(train)
    for name in names:
        train, new = apply_dense_step(name, train, train), apply_dense_step(name, new, train)
    assert_allclose(result.toarray(), train, atol=1e-7)
    assert_allclose(transformed.toarray(), new, atol=1e-7)


def test_a_zero_column_stays_zero_after_redundant_matrix_demeaning():
    rows = draw_matrix(9, 7) * (draw_matrix(9, 7, 1) > 0.6)
    rows[0], rows[:, 3] = 0, 0
    assert_allclose(run_steps(rows, "vector_demean,matrix_demean,l1_columns")[:, 3], 0, atol=1e-7)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("", [6.341675, 3.112240, 2.024134]),
        ("vector_demean", [4.699245, 2.432508, 0]),
        ("orthogonal_demean", [4.844225, 2.535233, 0.325700]),
        ("double_demean", [4.430222, 2.388820, 0]),
        ("matrix_demean", [5.058618, 2.540781, 0.788344]),
        ("l1_rows, vector_demean", [0.750649, 0.477695, 0]),
        ("L1-rows,vector_demean,l2_rows", [1.372908, 1.055994, 0]),
    ],
)
def test_reference_singular_values(steps, expected):
    matrix, _ = fit_steps(np.array([[2, 0, 1, 1], [0, 3, 1, 0], [1, 1, 0, 6]]), steps)
    assert_allclose(truncated_svd(matrix, 3).singular_values, expected, atol=1e-6)


def test_conditional_information_follows_its_rule_for_zeros(counts):
    train, new = counts[:8], counts[8:]
    n, b = new.sum(axis=1, keepdims=True), train.sum(axis=0) / train.sum()
    tau = train.sum() / 8
    for step, p in {
        "information_observed": np.where(new > 0, new / n, 1),
        "information_dirichlet:3": (new + 3 * b) / (n + 3),
        "information_dirichlet": (new + tau * b) / (n + tau),
        "information_interpolated:0.2": 0.8 * new / n + 0.2 * b,
        "l1_rows,information_dirichlet": (new / n + np.mean(train / train.sum(axis=1)[:, None], axis=0)) / 2,
    }.items():
        assert_allclose(apply_steps(new, fit_steps(train, step)[1]).toarray(), -np.log(p), atol=1e-12)


@pytest.mark.parametrize("step", ["information_dirichlet", "information_interpolated"])
def test_double_demeaning_removes_the_low_rank_terms_of_information(counts, step):
    sparse_part = fit_steps(counts, step)[0].cells
    assert_allclose(
        run_steps(counts, [step, "double_demean"]), run_steps(sparse_part, "double_demean"), atol=1e-12
    )


def test_weights_match_their_definitions(counts):
    assert_allclose(run_steps(counts, "tfidf"), TfidfTransformer(norm=None).fit_transform(counts).toarray())
    assert_allclose(
        run_steps(counts, "log_entropy"), np.log1p(counts) * (1 - stats.entropy(counts) / np.log(13))
    )
    assert_allclose(run_steps(counts, "sqrt,log1p"), np.log1p(np.sqrt(counts)))


@pytest.mark.parametrize("step", STEPS)
def test_empty_rows_and_unseen_or_constant_terms_stay_finite(counts, step):
    train = np.column_stack([counts, np.zeros(12), np.ones(12), np.eye(12)[1]])
    result, fitted = fit_steps(np.vstack([train, np.zeros(12)]), [step, "l2_rows"])
    assert np.isfinite(result.toarray()).all()
    assert np.isfinite(apply_steps(np.ones((1, 12)), fitted).toarray()).all()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("vector_demean,sqrt", "sqrt cannot follow vector_demean.*dense"),
        ("information_dirichlet,tfidf", "tfidf cannot follow information_dirichlet"),
        ("center", "unknown step 'center'"),
        ("l1_rows:2", "takes no number"),
        ("information_dirichlet:much", "needs a number"),
        ("information_dirichlet:0", "positive"),
        ("information_interpolated:1", "between 0 and 1"),
    ],
)
def test_invalid_steps_raise_with_the_reason(counts, steps, message):
    with pytest.raises(ValueError, match=message):
        fit_steps(counts, steps)


def test_elementwise_maps_reject_negative_values(counts):
    with pytest.raises(ValueError, match="non-negative"):
        fit_steps(-counts, "sqrt")


def test_normalizes_a_matrix_too_large_to_densify():
    result, _ = fit_steps(
        sparse.eye_array(100_000), "information_dirichlet,double_demean,std_columns,l2_rows"
    )
    assert_allclose(result.select_rows(slice(0, 3)).toarray().std(axis=1), 100_000**-0.5, rtol=1e-6)


def test_gram_matrices_of_demeaned_vectors_are_covariances_and_correlations(counts):
    centered, orthogonal = run_steps(counts, "vector_demean"), run_steps(counts, "orthogonal_demean")
    unit = run_steps(counts, "vector_demean,l2_columns")
    assert_allclose(centered.T @ centered / 11, np.cov(counts.T), atol=1e-12)
    assert_allclose(orthogonal @ orthogonal.T / 8, np.cov(counts), atol=1e-12)
    assert_allclose(unit.T @ unit, np.corrcoef(counts.T), atol=1e-12)
    matrix, _ = fit_steps(counts)
    for side in (matrix, matrix.T):
        assert_allclose(covariance(side), np.cov(side.toarray().T), atol=1e-12)
        assert_allclose(correlation(side), np.corrcoef(side.toarray().T), atol=1e-12)


def test_constant_column_correlation_and_the_size_limit():
    assert_allclose(correlation(np.array([[0.1, 1], [0.1, 2], [0.1, 4]])), np.eye(2))
    with pytest.raises(ValueError, match="at most 25,000"):
        covariance(sparse.eye_array(30_000))


@pytest.mark.parametrize(("n", "m"), [(4, 7), (7, 4), (5, 5)])
def test_ranks_of_a_generic_matrix(n, m):
    ranks = {"vector": min(n - 1, m), "orthogonal": min(n, m - 1), "double": min(n, m) - 1}
    for step in LINEAR:
        assert matrix_rank(run_steps(draw_matrix(n, m), step), 1e-9) == ranks.get(
            step.split("_")[0], min(n, m)
        )


def test_demeaning_lowers_the_rank_only_if_the_span_contains_the_constant_vector():
    no_constant = draw_matrix(8, 3) @ draw_matrix(3, 6, 1)
    with_constant = np.column_stack([draw_matrix(8, 2), np.ones(8)]) @ draw_matrix(3, 6, 1)
    for a, rank in [(no_constant, 3), (with_constant, 2)]:
        assert matrix_rank(run_steps(a, "vector_demean"), 1e-9) == rank
        assert matrix_rank(run_steps(a.T, "orthogonal_demean"), 1e-9) == rank
    assert matrix_rank(run_steps(no_constant, "matrix_demean"), 1e-9) == 4


@given(st.integers(0, 99))
def test_singular_values_interlace_and_squares_add_up(seed):
    a = draw_matrix(7, 5, seed)
    vector, orthogonal, double = (
        run_steps(a, f"{kind}_demean") for kind in ("vector", "orthogonal", "double")
    )
    for before, after in [(a, vector), (a, orthogonal), (vector, double), (orthogonal, double)]:
        assert np.all(compute_spectrum(before) >= compute_spectrum(after) - 1e-12)
        assert np.all(compute_spectrum(after)[:-1] >= compute_spectrum(before)[1:] - 1e-12)
    removed = 7 * norm(a.mean(axis=0)) ** 2 + 5 * norm(a.mean(axis=1)) ** 2 - 35 * a.mean() ** 2
    assert_allclose(norm(double) ** 2, norm(a) ** 2 - removed)
    assert_allclose(run_steps(a, "orthogonal_demean,vector_demean"), double, atol=1e-12)


def test_orthogonal_demeaning_is_redundant_only_while_rows_sum_to_one(counts):
    def is_redundant(a, first):
        return np.allclose(run_steps(a, f"{first},double_demean"), run_steps(a, f"{first},vector_demean"))

    assert is_redundant(counts, "l1_rows")
    assert not is_redundant(counts, "l1_rows,sqrt")
    assert not is_redundant(np.vstack([counts, np.zeros(9)]), "l1_rows")


def test_only_the_last_of_row_and_column_scaling_is_preserved(counts):
    result = run_steps(counts, "l1_rows,l1_columns")
    assert_allclose(result.sum(axis=0), 1)
    assert not np.allclose(result.sum(axis=1), result.sum(axis=1).mean())
    assert_allclose(run_steps(counts, ["l1_rows", "l1_columns"] * 30).sum(axis=1), 9 / 12)


def test_length_dominates_without_row_scaling_and_after_nonlinear_maps():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(200, 2.0), size=3)
    lengths = np.exp(rng.uniform(3, 7, size=300)).astype(int)
    counts = rng.multinomial(lengths, rng.dirichlet(np.ones(3), size=300) @ topics)

    def correlate_with_length(steps):
        return np.abs(compute_length_correlation(fit_lsa(counts, 5, steps)[1], lengths))

    for steps in ["", "vector_demean", "information_observed,vector_demean"]:
        assert correlate_with_length(steps)[0] > 0.9
    assert correlate_with_length("l1_rows,sqrt,vector_demean").max() > 0.8
    assert correlate_with_length("l1_rows,vector_demean").max() < 0.25


def test_length_correlation_matches_spearman(counts):
    lengths = counts.sum(axis=1)
    expected = [stats.spearmanr(column, lengths).statistic for column in counts.T]
    padded = np.pad(counts, [(0, 1), (0, 1)])
    assert_allclose(compute_length_correlation(padded, np.r_[lengths, 0]), [*expected, 0], atol=1e-12)
