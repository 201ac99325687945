import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from jaxtn.report.path import plot_convergence, plot_rank, plot_score, plot_spectrum

TABLE = pd.DataFrame(
    {
        "strength": [1.0, 1.0, 0.1, 0.1],
        "doc_power": [0, 0.5, 0, 0.5],
        "term_power": 1.0,
        "score": [-7, -6.5, np.nan, -6],
        "score_se": [0.1, 0.1, np.nan, 0.1],
        "rank": pd.array([0, 1, None, 2], "Int64"),
    }
)
SPECTRUM = pd.DataFrame({"strength": [1.0, 0.1, 0.1], "component": [0, 0, 1], "singular_value": [1.0, 5, 2]})
HISTORY = pd.DataFrame({"step": [0, 1, 2], "objective": [7, 6.5, 6], "gap": [None, None, 0.01]})


def render_plot(plot, table):
    axis = Figure().subplots()
    plot(axis, table)
    axis.figure.savefig(io.BytesIO(), format="svg")
    return axis


@pytest.mark.parametrize(
    ("plot", "expected"), [(plot_score, [[np.nan, -7], [-6, -6.5]]), (plot_rank, [[np.nan, 0], [2, 1]])]
)
def test_each_combination_of_other_settings_has_a_line(plot, expected):
    axis = render_plot(plot, TABLE)
    assert [text.get_text() for text in axis.get_legend().texts] == ["doc_power 0", "doc_power 0.5"]
    np.testing.assert_array_equal([line.get_ydata() for line in axis.lines], expected)


def test_each_likelihood_has_a_line():
    axis = render_plot(plot_score, TABLE.assign(doc_power=0, likelihood=["poisson", "katz"] * 2))
    assert [text.get_text() for text in axis.get_legend().texts] == ["katz", "poisson"]


def test_best_score_is_marked():
    assert render_plot(plot_score, TABLE).collections[-1].get_offsets().tolist() == [[0.1, -6]]


def test_missing_singular_value_is_plotted_as_zero():
    assert [list(line.get_ydata()) for line in render_plot(plot_spectrum, SPECTRUM).lines] == [[5, 1], [2, 0]]


def test_convergence_plot_shows_excess_and_gap():
    excess, gap = render_plot(plot_convergence, HISTORY).lines
    assert (excess.get_xydata().tolist(), gap.get_xydata().tolist()) == ([[0, 1], [1, 0.5]], [[2, 0.01]])


@pytest.mark.parametrize(
    ("plot", "table"),
    [(plot_score, TABLE), (plot_rank, TABLE), (plot_spectrum, SPECTRUM), (plot_convergence, HISTORY)],
)
def test_empty_table_gives_labeled_axes(plot, table):
    assert render_plot(plot, table[:0]).get_ylabel()
