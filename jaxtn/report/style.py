"""Colors, titles, labels and panel grids that the plots share. User text is drawn without math parsing."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxtn.topics.passages import format_single_line

PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
PALETTE = [to_hex(colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2))]  # Dark first.


def get_color(topic: int) -> str:
    """Return the color that a topic has in every plot."""
    return PALETTE[topic % len(PALETTE)]


def select_rows(table: pd.DataFrame, column: str, value: Any) -> pd.DataFrame:
    """Return the rows where `column` equals `value`. Raise ValueError if there are none."""
    if (rows := table[table[column] == value]).empty:
        available = table[column].unique().tolist()
        raise ValueError(f"the table has no {column} {value!r}, only {available!s:.200}")
    return rows


def get_label(table: pd.DataFrame, topic: int) -> str:
    """Return a topic's number, with its name if the table has a column of names."""
    rows = select_rows(table, "topic", topic)
    return f"{topic}: {rows['name'].iloc[0]}" if "name" in table else f"topic {topic}"


def set_title(axis: Axes, title: str) -> None:
    """Set a single-line title."""
    axis.set_title(format_single_line(title, 60), **PLAIN_TEXT)


def set_row_labels(axis: Axes, names: Any) -> np.ndarray:
    """Label the y axis with `names` from top to bottom, and return their positions."""
    positions = -np.arange(len(names))
    axis.set_yticks(positions, [format_single_line(name, 36) for name in names], **PLAIN_TEXT)
    axis.set_ylim(positions[-1] - 0.6, 0.6)
    return positions


def set_percent_ticks(axis: Axis, n_bins: int = 4) -> None:
    """Show fractions as round percentages."""
    axis.set(major_locator=MaxNLocator(n_bins, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1))


def format_curve_axes(axis: Axes, values: pd.Series, label: str) -> None:
    """Label the axes of mean shares against `values`, which are dates or numbers."""
    if values.dtype.kind == "M":
        axis.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=values.dtype.kind in "iu"))
        axis.ticklabel_format(axis="x", useOffset=False)
    axis.set_xlabel(label, **PLAIN_TEXT)
    axis.set_ylabel("mean share")
    set_percent_ticks(axis.yaxis)


def add_legend(axis: Axes, lines: list[Any], names: list[Any]) -> None:
    """Name the lines of several groups."""
    legend = axis.legend(lines, ["group"] * len(lines), frameon=False, fontsize="small")
    for text, name in zip(legend.texts, names, strict=True):  # `legend` omits names like "_a".
        text.set(text=format_single_line(name, 24), **PLAIN_TEXT)


def create_panel_grid(n_panels: int, n_columns: int, width: float, height: float) -> Figure:
    """Return a figure with `n_panels` axes, each of `width` x `height` inches, in up to `n_columns`."""
    n_rows, n_columns = math.ceil(n_panels / n_columns), min(n_panels, n_columns)
    figure = Figure((width * n_columns, height * n_rows), layout="constrained")
    for index in range(n_panels):
        figure.add_subplot(n_rows, n_columns, index + 1)
    return figure


def format_panel(axis: Axes, title: str, width: int = 34) -> None:
    """Apply the compact style of a panel in a grid, with `title` truncated to `width` characters."""
    axis.spines[["top", "right"]].set_visible(False)
    axis.tick_params(labelsize="small")
    # An explicit `y` skips matplotlib's slow search for the title position.
    axis.set_title(format_single_line(title, width), fontsize="medium", y=1, **PLAIN_TEXT)
