import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

from experiments.effects import compute_cr2_p_values


@pytest.fixture
def documents(make_documents, speeches):
    return make_documents(*speeches)


def test_coefficients_match_least_squares(documents):
    formula = "party + applause + bs(year, df=4)"
    table = documents.effects(formula, cluster="president")
    expected = smf.ols(f"y ~ {formula}", documents.corpus.metadata.assign(y=documents.shares[:, 3])).fit()
    topic_rows = table.query("topic == 3")
    assert_allclose(topic_rows["estimate"], expected.params.iloc[1:], atol=1e-10)
    assert list(table)[:8] == ["topic", "name", "term", "estimate", "low", "high", "p", "p_adjusted"]
    assert topic_rows.iloc[0][["name", "term", "sources", "cluster"]].tolist() == [
        *("subject 3", "party[T.right]", 14, "president")
    ]


@pytest.mark.parametrize(("correction", "method"), [("holm", "holm"), ("fdr", "fdr_bh")])
def test_correction_covers_topics_and_coefficients_of_one_term(documents, correction, method):
    table = documents.effects("applause + bs(year, df=3)", False, correction=correction)
    for _, family in table.groupby(table["term"] == "applause"):
        assert_allclose(family["p_adjusted"], multipletests(family["p"], method=method)[1])


def test_contrasts_and_margins_average_over_other_variables(documents):
    formula, data = "party * applause + year + I(year**2)", documents.corpus.metadata
    fit = smf.ols(f"y ~ {formula}", data.assign(y=documents.shares[:, 0])).fit()
    left, right = (fit.predict(data.assign(party=party)).mean() for party in ("left", "right"))
    assert_allclose(documents.margins(formula, "party", "president")["estimate"][:2], [left, right])
    row = documents.effects(formula, "president", contrasts="party").iloc[0]
    assert row["term"] == "party: right - left" and row["estimate"] == pytest.approx(right - left)
    years = documents.effects(formula, "president", contrasts={"year": ["1960", 1990.5]})
    assert_allclose(
        years["estimate"][0], np.diff([fit.predict(data.assign(year=y)).mean() for y in (1960, 1990.5)])
    )
    assert documents.margins("cr(year, df=3)", "year", False)["estimate"].notna().sum() == 8 * 25


def test_dates_are_converted_to_years(documents):
    by_date, by_year = (documents.effects(name, False)["estimate"] for name in ("date", "year"))
    assert_allclose(by_date, by_year, rtol=1e-3)
    assert (
        len(documents.effects("bs(date, df=3)", False, contrasts={"date": ["1960-01-01", "1980-01-01"]})) == 8
    )


def test_clusters_are_inferred_from_coarser_column_with_warning(documents, make_documents, speeches):
    for call in (lambda: documents.effects("year + party"), lambda: documents.prevalence("party")):
        with pytest.warns(UserWarning, match=r"'party' is constant within 'president'.*14 clusters"):
            assert set(call()["cluster"]) == {"president"}
    shares, metadata, speech = speeches
    switched = np.where(speech == 5, "other", metadata["party"])
    with pytest.warns(UserWarning, match="within 'president'"):
        make_documents(shares, metadata | {"party": switched}, speech).effects("I(party == 'left')")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for formula in ("applause", "bs(year, df=4)"):
            assert documents.effects(formula).iloc[0][["sources", "cluster"]].tolist() == [
                *(speech.max() + 1, "source document")
            ]
        renamed = {
            "arm": metadata["party"],
            "arm_code": metadata["party"] == "left",
            "notes": [[]] * len(shares),
        }
        assert set(make_documents(shares, renamed).effects("arm")["cluster"]) == {"document"}


def compute_false_positive_rate(documents, units, size, n_trials):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(n_trials):
        documents.corpus.metadata["placebo"] = (rng.permutation(units.max() + 1) < size)[units]
        p_values.append(documents.effects("placebo")["p"])
    return np.mean(np.array(p_values) < 0.05)


@pytest.mark.parametrize(("size", "min_rate"), [(100, 0.03), (60, 0.03), (20, 0.005)])
def test_false_positive_rate_is_nominal_for_independent_documents(make_documents, size, min_rate):
    """The test is conservative for a small group, where a plain robust test rejects over 10%."""
    shares = np.random.default_rng(0).dirichlet(np.full(20, 0.15), 200)
    assert min_rate <= compute_false_positive_rate(make_documents(shares), np.arange(200), size, 50) <= 0.07


@pytest.mark.filterwarnings("ignore:.*is constant within")
@pytest.mark.parametrize("size", [7, 4])
def test_false_positive_rate_is_bounded_for_14_clusters(documents, size):
    assert (
        compute_false_positive_rate(
            documents, pd.factorize(documents.corpus.metadata["president"])[0], size, 50
        )
        <= 0.07
    )


@pytest.mark.parametrize("formula", ["s(x)", "factor(group)"])
def test_false_positive_rate_of_joint_test_is_bounded(make_documents, formula):
    rng = np.random.default_rng(0)
    metadata = {"x": rng.normal(size=200), "group": rng.choice(5, 200, p=[0.4, 0.3, 0.15, 0.1, 0.05])}
    documents = make_documents(
        rng.dirichlet(np.full(20, 0.15), (50, 200)).transpose(1, 0, 2).reshape(200, -1), metadata
    )
    assert (documents.effects(formula, joint=True)["p"] < 0.05).mean() <= 0.07


@pytest.mark.parametrize(("n_clusters", "size"), [(6, 3), (10, 5), (14, 4), (200, 100), (200, 60)])
def test_power_is_close_to_plain_cr2(make_documents, n_clusters, size):
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(n_clusters), rng.integers(2, 9, n_clusters))
    shares = rng.gamma(rng.gamma(2, 1, (n_clusters, 400))[clusters]) / 20
    arms = clusters < size
    shares += 0.25 * np.sqrt(1 / size + 1 / (n_clusters - size)) * arms[:, None]
    expected = np.mean(compute_cr2_p_values(shares, clusters, arms) < 0.05)
    actual = make_documents(shares, {"arm": arms}).effects("arm", cluster=clusters)["p"]
    assert np.mean(actual < 0.05) >= 0.9 * expected > 0.2


def test_excluded_rows_are_counted_in_warning(make_documents, speeches):
    shares, metadata, _ = speeches
    counts, party = np.ones((len(shares), 1)), metadata["party"].astype(object)
    counts[0], party[1:4] = 0, [None, " ", np.nan]
    with pytest.warns(UserWarning, match="4 of .* excluded: 1 have no terms, 3 have no 'the party'"):
        table = make_documents(shares, {"the party": party}, counts=counts).effects("C(`the party`)")
    expected = make_documents(shares[4:], {"party": party[4:]}).effects("party")
    assert_allclose(table[["estimate", "p", "documents"]], expected[["estimate", "p", "documents"]])


@pytest.mark.parametrize("dtype", ["string", "category", "Int64", "boolean", "bool", "object"])
def test_estimates_do_not_depend_on_column_dtype(make_documents, speeches, dtype):
    shares, metadata, _ = speeches
    flag = pd.Series(metadata["party"] == "right")
    table = make_documents(shares, {"x": flag.astype(dtype)}).effects("x", contrasts="x")
    assert_allclose(table["estimate"], shares[flag].mean(axis=0) - shares[~flag].mean(axis=0))


def test_inestimable_contrasts_have_no_interval(documents):
    with pytest.warns(UserWarning, match="no interval for president.*only one cluster"):
        assert documents.effects("president", cluster="president")["p"].isna().all()
    with pytest.warns(UserWarning, match=r"no estimate for party\[T.right\]"):
        table = documents.effects("party + president + applause", cluster=False)
    assert table.query("term == 'applause'")["p"].notna().all()


def test_constant_shares_have_no_effect(make_documents):
    table = make_documents(np.tile([0.3, 0.7, 0], (30, 1)), {"x": np.arange(30) % 4}).effects("x")
    assert (table["p"] > 0.99).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("parti", {}, "no column 'parti'"),
        ("bs(yaer, df=4)", {}, "no column 'yaer'"),
        ("share ~ party", {}, "only the right-hand side"),
        ("party +* year", {}, "cannot evaluate"),
        ("wiggle(year)", {}, "wiggle"),
        ("1", {}, "names no column"),
        ("log(year - 1950)", {}, "not finite"),
        ("C(applause)", {}, "coefficients"),
        ("party", {"cluster": "king"}, "no column 'king'"),
        ("party", {"contrasts": {"party": ["left", "up"]}}, "never 'up'"),
        ("year", {"contrasts": "year"}, "list those to compare"),
        ("party", {"contrasts": "year"}, "not in the formula"),
        ("party", {"contrasts": "party", "joint": True}, "contrasts cannot be"),
        ("party", {"correction": "none"}, "holm or fdr"),
        ("party", {"confidence": 95}, "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(documents, formula, options, message):
    with pytest.raises(ValueError, match=message):
        documents.effects(formula, **{"cluster": False} | options)
