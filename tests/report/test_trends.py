import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from jaxtn.corpus import Corpus
from jaxtn.report.topics import plot_prevalence, plot_trend
from jaxtn.topics.effects.clusters import Clusters
from jaxtn.topics.effects.tables import estimate_prevalence
from jaxtn.topics.groups import assign_groups


def build_prevalence_table(times, period="auto"):
    size = len(times)
    groups = (
        assign_groups(Corpus(np.ones((size, 1))), None, times, period)
        if period
        else pd.DataFrame(index=range(size))
    )
    shares = np.random.default_rng(0).dirichlet([1, 1], size)
    table = estimate_prevalence(
        shares, groups, Clusters(pd.DataFrame({"document": range(size)})), np.ones(size, bool)
    )
    table.attrs["over"] = "$when^$"
    return table.assign(name=table["topic"].map({0: "Economy", 1: "$x^$"}))


def render_trend(times, period="auto"):
    plot_trend(axis := Figure().subplots(), build_prevalence_table(times, period), 1)
    axis.figure.draw_without_rendering()
    return axis


def test_trend_shows_midpoints_gaps_and_hollow_markers():
    axis = render_trend(
        np.repeat(["2021-01-02", "2021-02-27", "2021-03-05", "2021-06-01"], [9, 9, 2, 9]), "month"
    )
    dotted, solid = axis.lines
    is_finite = ~np.isnan(dotted.get_ydata())
    midpoints = np.array(["2021-01-16T12", "2021-02-15", "2021-03-16T12", "2021-06-16"], "datetime64[s]")
    assert_array_equal(dotted.get_xdata()[is_finite], midpoints)
    assert is_finite.tolist() == [True, True, True, False, True] and dotted.get_markerfacecolor() == "white"
    assert np.isfinite(solid.get_ydata()).tolist() == [True, True, False, False, True]
    assert (axis.get_xlabel(), axis.get_ylabel(), axis.get_title()) == (
        "$when^$, by month",
        "mean share",
        "1: $x^$",
    )


@pytest.mark.parametrize(
    ("period", "label", "expected_x"),
    [
        ("auto", "$when^$", [1952, 1956, 1960, None, 1984]),
        (10, "$when^$, in steps of 10", [1955, 1965, None, 1985]),
    ],
)
def test_numeric_trend_breaks_only_at_missing_steps(period, label, expected_x):
    axis = render_trend(np.repeat([1952, 1956, 1960, 1984], 6), period)
    assert [None if np.isnan(y) else x for x, y in axis.lines[0].get_xydata()] == expected_x
    assert axis.get_xlabel() == label


def test_trend_marks_exactly_the_intervals_that_it_cuts():
    columns = {
        "topic": 0,
        "period": [1, 2, 3],
        "period_end": [2, 3, 4],
        "prevalence": 0.1,
        "low": 0,
        "sources": 9,
    }
    for high, expected in ([0.2, 0.27, np.nan], []), ([0.2, 0.9, 0.4], [2.5, 3.5]):
        plot_trend(axis := Figure().subplots(), pd.DataFrame(columns | {"high": high}), 0)
        marks = [x for item in axis.collections if item.get_gid() == "cuts" for x, _ in item.get_offsets()]
        assert (
            marks == expected == [row + 1.5 for row, value in enumerate(high) if value > axis.get_ylim()[1]]
        )
        assert ("interval cut" in axis.get_xlabel()) == bool(expected)


def test_single_period_is_plotted():
    assert (
        len(render_trend([2020]).lines[0].get_xdata())
        == len(render_trend(["2020-01-01"]).lines[0].get_xdata())
        == 1
    )


def test_prevalence_plot_has_labeled_bar_per_topic():
    plot_prevalence(axis := Figure().subplots(), table := build_prevalence_table(range(9), None))
    assert_allclose([bar.get_width() for bar in axis.patches], table["prevalence"])
    assert [label.get_text() for label in axis.get_yticklabels()] == ["0: Economy", "1: $x^$"]
