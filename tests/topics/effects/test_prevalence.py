import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxtn.topics.groups import compute_period_bounds


def test_repeated_passages_of_a_source_do_not_narrow_interval(make_documents):
    values = np.random.default_rng(0).uniform(0, 0.5, 30)
    values = np.concatenate([values, 1 - values])  # Symmetric, so that Student's interval is exact.
    table = make_documents(np.repeat(values, 9)[:, None], sources=np.repeat(np.arange(60), 9)).prevalence()
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert_allclose(table.loc[0, ["low", "high"]].tolist(), expected)
    assert table.loc[0, ["documents", "sources", "cluster"]].tolist() == [540, 60, "source document"]


@pytest.mark.parametrize("n_authors", [3, 7, 40])
def test_interval_coverage_with_few_skewed_clusters(make_documents, n_authors):
    rng = np.random.default_rng(0)
    author = np.repeat(np.arange(60 * n_authors), rng.integers(1, 8, 60 * n_authors))
    documents = make_documents(rng.dirichlet(np.full(10, 0.5), 60 * n_authors)[author])
    table = documents.prevalence(author // n_authors, cluster=author)
    coverage = ((table["low"] < 0.1) & (table["high"] > 0.1)).mean()
    assert coverage >= 0.925 and (n_authors < 40 or coverage <= 0.975)  # Conservative for few clusters.
    assert (table["low"] >= 0).all() and (table["high"] <= 1).all()


def test_intervals_match_margins_and_are_narrow_for_three_clusters(make_documents):
    blog = np.repeat(np.arange(6), [120, 140, 70, 80, 90, 100])
    shares = np.array([0.026, 0.009, 0.024, 0.05, 0.02, 0.03])[blog, None]
    documents = make_documents(shares, {"rating": blog // 3, "blog": blog})
    actual, expected = (
        documents.prevalence("rating", cluster="blog"),
        documents.margins("rating", "rating", "blog"),
    )
    assert_allclose(actual[["prevalence", "high"]], expected[["estimate", "high"]])
    assert 0.04 < actual["high"][0] < 0.06 and set(expected["method"]) == {"CR2"}


def test_missing_groups_and_single_sources_keep_their_rows(make_documents):
    shares = np.array([[0.2], [0.4], [0.9], [0.5], [0.1], [0.7]])
    counts = np.array([[1], [1], [1], [1], [1], [0]])
    table = make_documents(shares, {"Side": ["a", "a", "b", None, "", "c"]}, counts=counts).prevalence("side")
    assert_allclose(table["prevalence"], [0.3, 0.9, np.nan, 0.3])
    assert table["low"].isna().tolist() == [False, True, True, False]
    assert table["documents"].tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize(
    "dates",
    [
        ["2021-03-04", "2021-04-25"],
        ["04/03/2021", "25/04/2021"],
        ["March 4, 2021", "4/25/2021"],
        [202103, 202104],
    ],
)
def test_common_date_formats_are_parsed(make_documents, dates):
    table = make_documents(np.ones((3, 1)), {"when": [*dates, None]}).prevalence(over="when", period="month")
    assert table["period"].dt.month.tolist()[:2] == [3, 4] and pd.isna(table["period"][2])
    assert table["period_end"].dt.month.tolist()[:2] == [4, 5]


def test_ambiguous_dates_raise(make_documents):
    documents = make_documents(np.ones((4, 1)), {"when": ["03/04/2021", "05/06/2021"] * 2})
    for call in (lambda: documents.prevalence(over="when"), lambda: documents.effects("when")):
        with pytest.raises(ValueError, match="day or the month"):
            call()


def test_period_end_is_start_of_next_period():
    starts, ends = compute_period_bounds(pd.Series(pd.to_datetime(["1957-06-01", "1960-01-01"])), "decade")
    assert (starts.dt.year.tolist(), ends.dt.year.tolist()) == ([1950, 1960], [1960, 1970])
    starts, ends = compute_period_bounds(pd.Series([0.3, 0.79]), 0.1)
    assert (starts.tolist(), ends.tolist()) == ([0.3, 0.7], [0.4, 0.8])
