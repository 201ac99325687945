"""Plots of topics. Each draws on a matplotlib axis, and shows terms and groups as plain text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from jaxtn.report import style
from jaxtn.report.style import PLAIN_TEXT, get_color, get_label, select_rows
from jaxtn.topics.groups import find_period_name
from jaxtn.topics.passages import format_single_line

MAX_PANELS, MAX_GROUPS, _MAX_LINES = 60, 30, 10  # Topics in a figure; groups as bars, and as trend lines.
MIN_SOURCES = 5  # A period with fewer independent sources has a hollow marker.
_MAX_AXIS_RATIO = 3  # Limits a trend's axis, as the interval of few sources would flatten the line.


def select_largest_groups(prevalence: pd.DataFrame, max_groups: int = MAX_GROUPS) -> pd.DataFrame:
    """Restrict a prevalence table to the `max_groups` groups with the most documents."""
    codes = pd.factorize(prevalence["group"], use_na_sentinel=False)[0]
    sizes = np.bincount(codes, prevalence["documents"])
    return prevalence[np.isin(codes, np.argsort(-sizes, kind="stable")[:max_groups])]


def plot_terms(axis: Axes, terms: pd.DataFrame, topic: int) -> None:
    """Draw one topic of `Topics.term_table` as bars, with the largest weight on top.

    Args:
        axis: where to draw.
        terms: the table.
        topic: the topic's number.

    Example:
        >>> terms = pd.DataFrame({"topic": 0, "term": ["oil", "gas"], "weight": [0.6, 0.4]})
        >>> plot_terms(Figure().subplots(), terms, 0)
    """
    rows = select_rows(terms, "topic", topic)
    axis.barh(style.set_row_labels(axis, rows["term"]), rows["weight"], color=get_color(topic))
    axis.set_xlabel("weight")
    style.set_title(axis, get_label(terms, topic))
    axis.xaxis.set_major_locator(MaxNLocator(3))


def plot_prevalence(axis: Axes, prevalence: pd.DataFrame, labels: Sequence[str] | None = None) -> None:
    """Draw `prevalence()` of all the topics, with its intervals.

    Args:
        axis: where to draw.
        prevalence: the table.
        labels: a label for each topic. By default, the table's names.

    Example:
        >>> table = pd.DataFrame({"topic": [0, 1], "prevalence": [0.6, 0.4], "low": 0.3, "high": 0.7})
        >>> plot_prevalence(Figure().subplots(), table, ["Oil", "Gas"])
    """
    if {"group", "period"} & set(prevalence):
        raise ValueError("prevalence has groups or periods: draw it with plot_groups or plot_trend")
    topics = prevalence["topic"].tolist()
    names = [labels[topic] if labels else get_label(prevalence, topic) for topic in topics]
    _draw_bars(axis, prevalence, names, [get_color(topic) for topic in topics])


def plot_groups(axis: Axes, prevalence: pd.DataFrame, topic: int) -> None:
    """Draw one topic of `prevalence(by=...)` with its intervals, in the 30 largest groups.

    Args:
        axis: where to draw.
        prevalence: the table.
        topic: the topic's number.

    Example:
        >>> columns = {"topic": 0, "prevalence": [0.2, 0.4], "low": 0.1, "high": 0.5, "documents": 9}
        >>> plot_groups(Figure().subplots(), pd.DataFrame(columns | {"group": ["a", "b"]}), 0)
    """
    if "group" not in prevalence or "period" in prevalence:
        raise ValueError("plot_groups requires a table from prevalence(by=...), with no periods")
    rows = select_largest_groups(select_rows(prevalence, "topic", topic))
    _draw_bars(axis, rows, rows["group"], get_color(topic))
    style.set_title(axis, get_label(prevalence, topic))


def plot_trend(axis: Axes, prevalence: pd.DataFrame, topic: int) -> None:
    """Draw one topic of `prevalence(over=...)`, with a line for each of up to ten groups.

    A point lies at the midpoint of its period, over a band as wide as the period and as high as the interval.
    The line breaks where periods have no documents. A period with under five sources has a hollow marker.
    The axis ends at three times the largest share, and a triangle marks each interval that it cuts.

    Args:
        axis: where to draw.
        prevalence: the table.
        topic: the topic's number.

    Example:
        >>> columns = {"topic": 0, "prevalence": [0.2, 0.4], "low": 0.1, "high": 0.5, "sources": 9}
        >>> periods = {"period": [1990, 2000], "period_end": [2000, 2010]}
        >>> plot_trend(Figure().subplots(), pd.DataFrame(columns | periods), 0)
    """
    if "period" not in prevalence:
        raise ValueError("plot_trend requires a table from prevalence(over=...)")
    rows = select_rows(prevalence, "topic", topic)
    rows = rows.dropna(subset=["period", "prevalence"]).sort_values("period")
    rows = select_largest_groups(rows, _MAX_LINES) if "group" in rows else rows
    top = min(1.05 * rows[["prevalence", "high"]].max(axis=None), _MAX_AXIS_RATIO * rows["prevalence"].max())
    if "group" in rows:
        groups = list(rows.groupby("group", dropna=False, observed=True))
        lines = [_draw_line(axis, g, rows["period"], get_color(i), top) for i, (_, g) in enumerate(groups)]
        style.add_legend(axis, lines, [name for name, _ in groups])
    elif len(rows):
        _draw_line(axis, rows, rows["period"], get_color(topic), top)
    label = format_single_line(prevalence.attrs.get("over", "period"), 24)
    if len(rows) and (step := (rows["period_end"] - rows["period"]).iloc[0]):
        label += f", by {find_period_name(step)}" if type(step) is pd.Timedelta else f", in steps of {step:g}"
    label += " (\u25b2 interval cut)" if (rows["high"] > top).any() else ""
    style.format_curve_axes(axis, rows["period"], label)
    axis.set_ylim(0, top if top > 0 else None)
    style.set_title(axis, get_label(prevalence, topic))


def _draw_line(axis: Axes, rows: pd.DataFrame, all_periods: pd.Series, color: str, top: float) -> Line2D:
    """Draw one line of a trend. `all_periods` has the periods of all its lines, and `top` is the y limit."""
    dtype = "datetime64[s]" if rows["period"].dtype.kind == "M" else float
    starts, ends = rows["period"].to_numpy(dtype), rows["period_end"].to_numpy(dtype)
    midpoints = starts + (ends - starts) / 2
    if (starts == ends).all():  # Single values, such as election years, are as wide as their median step.
        steps = np.diff(np.unique(all_periods.to_numpy(float)))
        step = np.quantile(steps, 0.5, method="lower") if len(steps) else 1
        starts, ends = midpoints - step / 2, midpoints + step / 2
    gaps = np.flatnonzero(starts[1:] - ends[:-1] > (ends - starts)[1:] / 2) + 1
    times = np.insert(midpoints, gaps, starts[gaps])
    shares = np.insert(rows["prevalence"].to_numpy(), gaps, np.nan)
    is_hollow = np.insert(rows["sources"].to_numpy() < MIN_SOURCES, gaps, True)
    axis.plot(times, shares, "o:", color=color, markerfacecolor="white", markersize=4, linewidth=1)
    edges = np.column_stack([starts, ends, ends]).ravel()
    low, high = (np.outer(rows[bound], [1, 1, np.nan]).ravel() for bound in ("low", "high"))
    axis.fill_between(edges, low, high, color=color, alpha=0.22, linewidth=0, gid="intervals")
    if len(cut := midpoints[rows["high"].to_numpy() > top]):
        axis.scatter(cut, np.full(len(cut), top), s=16, c=color, marker="^", clip_on=False, gid="cuts")
    return axis.plot(times, np.where(is_hollow, np.nan, shares), "o-", color=color, markersize=4)[0]


def plot_map(axis: Axes, coordinates: np.ndarray, groups: Any, labels: Sequence[str] | None = None) -> None:
    """Draw the result of `document_map` with a color for each group, and label the 30 largest groups.

    Args:
        axis: where to draw.
        coordinates: documents x 2.
        groups: each document's group.
        labels: with topic numbers as `groups`, `Topics.labels`.

    Example:
        >>> plot_map(Figure().subplots(), np.array([[0, 0], [1, 2]]), ["a", "b"])
    """
    codes, names = pd.factorize(pd.Series(groups), sort=True, use_na_sentinel=False)
    is_numbered = names.dtype.kind in "iu" and not names.hasnans
    colors = np.array([get_color(name if is_numbered else code) for code, name in enumerate(names)])
    marker_size = np.clip(12_000 / len(coordinates), 2, 20)
    axis.scatter(coordinates[:, 0], coordinates[:, 1], s=marker_size, c=colors[codes], linewidths=0)
    outline = [withStroke(linewidth=3, foreground="white")]
    for code in np.argsort(-np.bincount(codes), kind="stable")[:MAX_GROUPS]:
        name = names[code]
        label = format_single_line(labels[name] if labels and not pd.isna(name) else name, 24)
        x, y = np.median(coordinates[codes == code], axis=0)
        axis.text(x, y, label, fontsize="small", ha="center", va="center", path_effects=outline, **PLAIN_TEXT)
    axis.set_aspect("equal")
    axis.set_axis_off()


def draw_topics_figure(plot: Callable[[Axes, pd.DataFrame, int], None], table: pd.DataFrame) -> Figure:
    """Return a panel for each of the first 60 topics, drawn by a function such as `plot_trend`."""
    topics = table["topic"].unique()[:MAX_PANELS]
    n_bars = min(len(table) / table["topic"].nunique(), MAX_GROUPS)
    height = 2.2 if {"period", "estimate"} & set(table) else 0.9 + 0.17 * n_bars
    figure = style.create_panel_grid(len(topics), n_columns=4, width=3.1, height=height)
    for axis, topic in zip(figure.axes, topics, strict=True):
        plot(axis, table, topic)
        style.format_panel(axis, get_label(table, topic))
        if topic != topics[0] and (legend := axis.get_legend()):
            legend.remove()
    return figure


def _draw_bars(axis: Axes, rows: pd.DataFrame, names: Any, colors: Any) -> None:
    positions = style.set_row_labels(axis, names)
    axis.barh(positions, rows["prevalence"], color=colors)
    axis.hlines(positions, rows["low"], rows["high"], color="black", linewidth=1)
    axis.set_xlabel("mean share")
    style.set_percent_ticks(axis.xaxis)
