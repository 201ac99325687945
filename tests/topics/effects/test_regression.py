import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, stats

from jaxtn.topics.effects import regression
from jaxtn.topics.effects.regression import Regression


def make_problem(seed):
    rng = np.random.default_rng(seed)
    clusters = rng.permutation(np.repeat(np.arange(12), rng.integers(1, 9, 12)))
    design = np.column_stack(
        [np.ones(len(clusters)), clusters % 2, 1e3 + rng.normal(size=(len(clusters), 2))]
    )
    return design, rng.gamma(0.5, size=(len(clusters), 2)), clusters


def compute_dense_cr2(design, outcome, clusters, columns):
    """Return the estimates, CR2 covariance and degrees of freedom of Pustejovsky and Tipton (2018)."""
    pseudoinverse = np.linalg.pinv(design)
    residual_maker, weights = np.eye(len(design)) - design @ pseudoinverse, pseudoinverse[columns].T
    maps = []
    for mask in (clusters == number for number in np.unique(clusters)):
        root = linalg.fractional_matrix_power(residual_maker[np.ix_(mask, mask)], -0.5).real
        maps.append(residual_maker[:, mask] @ root @ weights[mask])
    scores = np.einsum("gis,i->gs", maps, outcome)
    whitened = np.array(maps) @ linalg.fractional_matrix_power(weights.T @ weights, -0.5)
    blocks = np.einsum("gis,hit->ghst", whitened, whitened)
    total = np.einsum("ghst,ghts->", blocks, blocks) + np.einsum("ghss,ghtt->", blocks, blocks)
    return weights.T @ outcome, scores.T @ scores, len(columns) * (len(columns) + 1) / total


@pytest.mark.parametrize("seed", range(3))
def test_variance_and_dof_match_dense_formulas(seed):
    design, outcomes, clusters = make_problem(seed)
    values, errors = Regression(design, outcomes, clusters).estimate_contrasts(np.eye(4))
    for column in range(4):
        value, covariance, dof = compute_dense_cr2(design, outcomes[:, 1], clusters, [column])
        actual = [array[column, 1] for array in (values, *errors["CR2"][:2])]
        assert_allclose(actual, [value.item(), np.sqrt(covariance.item()), dof], rtol=1e-6)


@pytest.mark.parametrize("columns", [[1], [2, 3], [1, 2, 3]])
def test_joint_test_matches_dense_formulas(columns):
    design, outcomes, clusters = make_problem(0)
    ranks, tests = Regression(design, outcomes, clusters).compute_f_statistics([columns])
    value, covariance, wishart_dof = compute_dense_cr2(design, outcomes[:, 0], clusters, columns)
    dof = wishart_dof - len(columns) + 1
    expected = dof / wishart_dof * value @ np.linalg.solve(covariance, value) / len(columns)
    assert_allclose(
        [array[0, 0] for array in (ranks, *tests["CR2"][:2])], [len(columns), expected, dof], rtol=1e-6
    )


def test_independent_rows_match_statsmodels():
    design, outcomes, _ = make_problem(0)
    actual, model = Regression(design, outcomes, np.arange(len(design))), sm.OLS(outcomes[:, 0], design)
    assert_allclose(actual.estimate_contrasts(np.eye(4))[1]["CR2"].value[:, 0], model.fit(cov_type="HC2").bse)
    pooled_f = actual.compute_f_statistics([[2, 3]])[1]["pooled"].value[0, 0]
    assert pooled_f == pytest.approx(model.fit().f_test(np.eye(4)[2:]).fvalue)


def test_two_equal_groups_match_students_t_test(make_documents):
    values, group = np.random.default_rng(0).gamma(1, size=(20, 1)), np.arange(20) % 2
    actual = make_documents(values, {"group": group}).effects("group", confidence=0.9).iloc[0]
    expected = stats.ttest_ind(values[group == 1, 0], values[group == 0, 0])
    assert_allclose(
        actual[["p", "low", "high"]].tolist(), [expected.pvalue, *expected.confidence_interval(0.9)]
    )


def test_small_group_without_large_share_gets_pooled_error(make_documents):
    shares, group = (np.arange(400) % 20 == 19) + np.arange(400) % 3 / 100, np.arange(400) < 15
    actual = make_documents(shares[:, None], {"group": group}).effects("group").iloc[0]
    model = sm.OLS(shares, sm.add_constant(group.astype(float)))
    assert model.fit(cov_type="HC2").pvalues[1] < 1e-4 and actual["p"] > 0.3
    assert actual["method"] == "pooled" and actual["se"] == pytest.approx(model.fit().bse[1])


@pytest.mark.parametrize("size", [10, 40])
def test_rare_false_positives_are_bounded_and_agree_with_intervals(make_documents, size):
    """Corrections for multiple testing rely on small p-values, which skewness distorts the most."""
    documents = make_documents(
        np.random.default_rng(0).beta(0.15, 2, (400, 4_000)), {"x": np.arange(400) < size}
    )
    for level in (0.2, 0.05, 0.0025):
        table = documents.effects("x", confidence=1 - level)
        assert (table["p"] < level).equals(table["low"] * table["high"] > 0)
        assert (table["p"] < level).mean() <= 1.6 * level


def test_row_sizes_are_equivalent_to_repeated_rows():
    design, outcomes, clusters = make_problem(1)
    sizes = np.random.default_rng(0).integers(1, 5, len(design))
    weighted = Regression(design, outcomes, clusters, sizes).estimate_contrasts(np.eye(4))
    repeated = Regression(*(np.repeat(array, sizes, axis=0) for array in (design, outcomes, clusters)))
    values, errors = repeated.estimate_contrasts(np.eye(4))
    assert_allclose([weighted[0], *weighted[1]["CR2"][:2]], [values, *errors["CR2"][:2]], rtol=1e-5)


def test_memory_limit_barely_changes_dof(monkeypatch):
    rng = np.random.default_rng(0)
    fit = Regression(rng.normal(size=(500, 3)), rng.random((500, 1)), np.arange(500))
    expected = fit.estimate_contrasts(np.eye(3))[1]["CR2"].dof
    monkeypatch.setattr(regression, "_MAX_PAIR_CELLS", 300)
    assert_allclose(fit.estimate_contrasts(np.eye(3))[1]["CR2"].dof, expected, rtol=0.01)
