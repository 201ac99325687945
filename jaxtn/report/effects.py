"""Plots of effects, margins and wording. Each draws on a matplotlib axis."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtn.report import style
from jaxtn.report.style import get_color, get_label, select_rows
from jaxtn.report.topics import MAX_GROUPS, MAX_PANELS, draw_topics_figure
from jaxtn.topics.effects.tables import SIGNIFICANCE_LEVEL
from jaxtn.topics.passages import format_single_line

_WORDING_TERMS, _MAX_EFFECT_PANELS = 15, 12  # Rows of a wording plot; formula terms or groups in a figure.


def plot_effects(axis: Axes, effects: pd.DataFrame, term: str | None = None) -> None:
    """Draw one term of `TopicDocuments.effects`: each topic's estimate and interval, sorted by estimate.

    A point is filled where the adjusted p-value is below 0.05.

    Args:
        axis: where to draw.
        effects: the table.
        term: a value of its column `term`. By default, the first.

    Example:
        >>> columns = {"topic": [0, 1], "estimate": [0.1, 0.2], "low": 0.05, "high": 0.3, "p_adjusted": 0.01}
        >>> plot_effects(Figure().subplots(), pd.DataFrame(columns | {"term": "treated"}))
    """
    term = effects["term"].iloc[0] if term is None else term
    rows = select_rows(effects, "term", term).head(MAX_PANELS).sort_values("estimate", ascending=False)
    _draw_differences(axis, rows, [get_label(rows, topic) for topic in rows["topic"]], "difference in share")
    style.set_title(axis, term)


def plot_margins(axis: Axes, margins: pd.DataFrame, topic: int) -> None:
    """Draw one topic of `TopicDocuments.margins`, with its intervals.

    The numeric or date variable with the most values, if it has three, is the x axis, and each combination of
    the others is a curve. Otherwise each row is a point.

    Args:
        axis: where to draw.
        margins: the table.
        topic: the topic's number.

    Example:
        >>> columns = {"topic": 0, "estimate": [0.1, 0.2], "low": 0.05, "high": 0.3, "variable": "party"}
        >>> plot_margins(Figure().subplots(), pd.DataFrame(columns | {"value": ["left", "right"]}), 0)
    """
    rows = select_rows(margins, "topic", topic)
    keys = rows.loc[:, :"estimate"].drop(columns=["topic", "name", "estimate"], errors="ignore")
    if "variable" in rows:
        keys = rows["value"].to_frame(rows["variable"].iloc[0])
    sizes = keys.select_dtypes(["number", "datetime"]).nunique()
    if sizes.max() > 2:
        x, lines = keys.pop(sizes.idxmax()).sort_values(), []
        curves = list(rows.loc[x.index].groupby(_describe_combinations(keys), sort=False))
        for index, (_, curve) in enumerate(curves):
            times, color = x[curve.index], get_color(index if keys.shape[1] else topic)
            lines += axis.plot(times, curve["estimate"], color=color)
            axis.fill_between(times, curve["low"], curve["high"], color=color, alpha=0.22, linewidth=0)
        if keys.shape[1]:
            style.add_legend(axis, lines, [name for name, _ in curves])
        style.format_curve_axes(axis, x, format_single_line(x.name, 36))
    else:
        rows = rows.head(MAX_GROUPS)
        _draw_points(axis, rows, _describe_combinations(keys)[rows.index], is_filled=True)
        axis.set_xlabel("mean share")
        style.set_percent_ticks(axis.xaxis)
    style.set_title(axis, get_label(margins, topic))


def plot_wording(axis: Axes, wording: pd.DataFrame, group: Any) -> None:
    """Draw the 15 most distinctive terms of one group in `TopicDocuments.wording`, with their intervals.

    Args:
        axis: where to draw.
        wording: the table.
        group: a value of its column `group`.

    Example:
        >>> columns = {"topic": 0, "estimate": [0.1, 0.2], "low": 0.05, "high": 0.3, "p_adjusted": 0.01}
        >>> table = pd.DataFrame(columns | {"group": "left", "term": ["levy", "duty"]})
        >>> plot_wording(Figure().subplots(), table, "left")
    """
    rows = select_rows(wording, "group", group).head(_WORDING_TERMS)
    _draw_differences(axis, rows, rows["term"], "excess share of the topic's tokens")
    style.set_title(axis, f"{group} on {get_label(rows, rows['topic'].iloc[0])}")


def draw_effects_figure(table: pd.DataFrame) -> Figure:
    """Return the panels for a table of effects (one for each term), margins (topic) or wording (group)."""
    if "p_adjusted" not in table:
        return draw_topics_figure(plot_margins, table)
    plot, column = (plot_wording, "group") if "group" in table else (plot_effects, "term")
    values = table[column].unique()[:_MAX_EFFECT_PANELS]
    n_bars = _WORDING_TERMS if column == "group" else min(table["topic"].nunique(), MAX_PANELS)
    figure = style.create_panel_grid(len(values), n_columns=2, width=5.6, height=1 + 0.2 * n_bars)
    for axis, value in zip(figure.axes, values, strict=True):
        plot(axis, table, value)
        style.format_panel(axis, axis.get_title(), width=48)
    return figure


def _describe_combinations(keys: pd.DataFrame) -> pd.Series:
    """Return a label for each row. A number is preceded by the name of its variable."""
    labels = [
        [f"{name} {value:g}" if isinstance(value, int | float) else str(value) for name, value in row.items()]
        for row in keys.to_dict("index").values()
    ]
    return pd.Series(map(", ".join, labels), keys.index)


def _draw_differences(axis: Axes, rows: pd.DataFrame, names: Any, xlabel: str) -> None:
    axis.axvline(0, color="0.6", linewidth=0.8)
    _draw_points(axis, rows, names, is_filled=rows["p_adjusted"] < SIGNIFICANCE_LEVEL)
    style.set_percent_ticks(axis.xaxis, n_bins=5)
    axis.set_xlabel(xlabel)


def _draw_points(axis: Axes, rows: pd.DataFrame, names: Any, is_filled: Any) -> None:
    positions, colors = style.set_row_labels(axis, names), rows["topic"].map(get_color)
    axis.hlines(positions, rows["low"], rows["high"], colors=colors.tolist())
    face_colors = colors.where(pd.Series(is_filled, rows.index), "white").tolist()
    axis.scatter(rows["estimate"], positions, facecolors=face_colors, edgecolors=colors.tolist(), zorder=3)
