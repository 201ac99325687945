import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

from jaxtn.report.effects import draw_effects_figure, plot_margins

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "age": (18 + RNG.gamma(3, 8, 300)).clip(18, 90).astype(np.int8),
        "wave": RNG.integers(1, 4, 300),
        "party": RNG.choice(["left", "right"], 300),
        "female": RNG.random(300) < 0.5,
        "s": RNG.random(300),
        "pid.rep": RNG.random(300),
        "date": pd.Timestamp("2008-01-01") + pd.to_timedelta(RNG.integers(0, 366, 300), "D"),
    }
)
AGE = DATA["age"].to_numpy(float)
SHARE = ((AGE - 45) / 60) ** 2 + RNG.random(300) / 10
WAVES = np.eye(3)[DATA["wave"] - 1].T


def build_natural_spline(age, df):
    knots = np.quantile(AGE, np.linspace(0, 1, df + 1))
    return CubicSpline(knots, np.eye(df + 1), bc_type="natural")(age).T


def build_b_spline(age, df):
    knots = np.pad(np.quantile(AGE, np.linspace(0, 1, df - 1)), 3, "edge")
    return BSpline.design_matrix(age, knots, 3).toarray().T


@pytest.fixture(scope="module")
def documents(make_documents):
    return make_documents(np.column_stack([SHARE, 1 - SHARE]), DATA.to_dict("series"))


@pytest.mark.parametrize(
    ("formula", "build_columns"),
    [
        ("age + I(age^2)", lambda age: [age, age**2]),
        ("I(age^12)", lambda age: [(age / 50) ** 12]),
        ("I((age - age.mean())**2)", lambda age: [(age - AGE.mean()) ** 2]),
        ("I((log(age) - mean(log(age)))^2)", lambda age: [(np.log(age) - np.log(AGE).mean()) ** 2]),
        ("I(age > np.quantile(age, [0.3, 0.6])[1])", lambda age: [age > np.quantile(AGE, 0.6)]),
        ("I(scale(age)^2)", lambda age: [(age - AGE.mean()) ** 2]),
        ("~ age + factor(wave)", lambda age: [age, *WAVES]),
        ("(age + as.factor(wave))^2", lambda age: [*WAVES, *(WAVES * age)]),
        ("ns(age, 3)", lambda age: build_natural_spline(age, 3)),
        ("ns(age)", lambda age: [age]),
        ("s(age) + s", lambda age: [*build_b_spline(age, 10), DATA["s"]]),
        ("s(age, df=5)", lambda age: build_b_spline(age, 5)),
        ("age + s(wave)", lambda age: [age, *WAVES]),
        ("poly(age, 2, raw=TRUE) + sqrt(pid.rep)", lambda age: [age, age**2, DATA["pid.rep"] ** 0.5]),
        ("I(female + (age > 30))", lambda age: [DATA["female"] * 1 + (age > 30)]),
        ("ifelse((age > 30) & female, 1, 0)", lambda age: [DATA["female"] & (age > 30)]),
    ],
)
def test_margins_and_contrasts_match_direct_calculation(documents, formula, build_columns):
    def build_design(age):
        return np.column_stack([np.ones(len(age)), *build_columns(age)])

    coefficients, at = np.linalg.lstsq(build_design(AGE), SHARE)[0], {"age": [25, 60.5]}
    expected = [build_design(np.full(300, float(age))).mean(axis=0) @ coefficients for age in at["age"]]
    assert_allclose(documents.margins(formula, at)["estimate"][:2], expected)
    assert documents.effects(formula, contrasts=at)["estimate"][0] == pytest.approx(expected[1] - expected[0])


def test_terms_keep_their_names_and_strings(documents):
    table = documents.effects("I(age^2) + relevel(factor(party), ref='right') + Q('pid.rep')")
    expected = ["I(age ** 2)", "relevel(factor(party), ref='right')[T.left]", "pid.rep"]
    assert table["term"][:3].tolist() == expected


def test_caret_in_quotes_is_not_translated(make_documents):
    documents = make_documents(SHARE[:, None], {"a^b": np.where(DATA["female"], "x^y", "z")})
    expected = SHARE[DATA["female"]].mean() - SHARE[~DATA["female"]].mean()
    assert documents.effects("I(`a^b` == 'x^y')")["estimate"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(age.rank())", "depends on other documents"),
        ("I(age.cumsum())", "depends on other documents"),
        ("I(age > 30 & female)", "needs parentheses"),
        ("log(age)", "null values"),
        ("I(1 / (age + 1))", "infs or NaNs"),
    ],
)
def test_margins_reject_terms_that_would_be_wrong(documents, formula, message):
    with pytest.raises(ValueError, match=message):
        documents.margins(formula, {"age": [-1]})


def test_margins_have_row_for_each_combination_and_curve_for_each_group(documents):
    table = documents.margins("party * age", {"party": None, "age": [20, 50, 80]})
    assert list(table)[:5] == ["topic", "name", "party", "age", "estimate"] and len(table) == 2 * 6
    plot_margins(axis := Figure().subplots(), table, 0)
    assert [text.get_text() for text in axis.get_legend().texts] == ["left", "right"]
    for party, line in zip(["left", "right"], axis.lines, strict=True):
        mask, rows = DATA["party"] == party, table.query("topic == 0 and party == @party")
        expected = np.polyval(np.polyfit(AGE[mask], SHARE[mask], 1), [20, 50, 80])
        assert_allclose([rows["estimate"], line.get_ydata()], [expected, expected])
    assert len(documents.margins("party * age", ["age", "party"])) == 2 * 25 * 2


@pytest.mark.parametrize("at", [{"age": [-200, 0, 50]}, {"age": [-200, 50]}, ["party", "female"]])
def test_margins_plot_shows_whole_intervals(documents, at):
    table = documents.margins("age + party * female", at)
    axis, rows = draw_effects_figure(table).axes[0], table.query("topic == 0")
    low, high = axis.get_ylim() if axis.lines else axis.get_xlim()
    assert low <= rows["low"].min() and rows["high"].max() <= high


def test_margins_and_contrasts_show_dates(documents):
    table = documents.margins("s(date)", "date")
    assert table["date"].iloc[[0, -1]].tolist() == [DATA["date"].min(), DATA["date"].max()]
    assert table["value"].equals(table["date"].dt.normalize()) and set(table["variable"]) == {"date"}
    assert draw_effects_figure(table).axes[0].lines[0].get_xdata().dtype.kind == "M"
    row = documents.effects("date", contrasts={"date": [2008, "2008-03-01"]}).iloc[0]
    slope = np.polyfit((DATA["date"] - DATA["date"].min()).dt.days, SHARE, 1)[0]
    assert row["term"] == "date: 2008-03-01 - 2008-01-01" and row["estimate"] == pytest.approx(60 * slope)


def test_variable_named_like_result_column_gets_suffix(make_documents):
    documents = make_documents(SHARE[:, None], {"topic": DATA["party"], "value": DATA["wave"]})
    table = documents.margins("topic + value", ["topic", "value"])
    assert list(table)[:4] == ["topic", "name", "topic-1", "value-1"] and set(table["topic"]) == {0}


def test_joint_test_detects_curve_and_equals_t_test_for_one_coefficient(documents):
    formula = "s + cr(age, df=4) + factor(wave)"  # This spline also spans the intercept.
    table = documents.effects(formula, joint=True).query("topic == 0").set_index("term")
    assert table["coefficients"].tolist() == [1, 3, 2]
    assert table.loc["cr(age, df=4)", "p"] < 1e-9 and table.loc["factor(wave)", "p"] > 0.01
    expected = documents.effects("s + cr(age, df=3, constraints='center') + factor(wave)").iloc[0]
    assert table.loc["s", "p"] == pytest.approx(expected["p"])


def test_joint_test_needs_more_clusters_than_coefficients(documents):
    with pytest.warns(UserWarning, match=r"no joint test for s\(age\)"):
        table = documents.effects("s(age) + s", cluster=np.arange(300) % 6, joint=True)
    assert table["p"].isna().tolist() == [True, False] * 2
