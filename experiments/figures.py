"""The two kinds of figure that most experiments draw, with a panel for each corpus."""

from collections.abc import Callable, Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

FigureFunction = Callable[[pd.DataFrame], Figure]


def create_panels(
    figure: Figure, table: pd.DataFrame, **options: bool
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """Yield a titled axis for each corpus, side by side, with its rows."""
    groups = table.groupby("corpus", sort=False)
    for axis, (name, rows) in zip(
        figure.subplots(1, len(groups), squeeze=False, **options)[0], groups, strict=True
    ):
        axis.set_title(str(name))
        axis.spines[["top", "right"]].set_visible(False)
        yield axis, rows


def bars(name: str, value: str, label: str | None = None, value_format: str = "{:.3g}") -> FigureFunction:
    """Return a function that draws the column `value` for each `name`."""

    def draw_figure(table: pd.DataFrame) -> Figure:
        size = 3 + 2.4 * table["corpus"].nunique(), 1 + 0.28 * table[name].nunique()
        figure = Figure(size, layout="constrained")
        for axis, rows in create_panels(figure, table, sharey=True):
            axis.bar_label(axis.barh(rows[name].astype(str), rows[value]), fmt=" " + value_format)
            axis.set_xlabel(label or value)
            axis.margins(x=0.25)
        axis.invert_yaxis()
        return figure

    return draw_figure


def plot_against_time(value: str, label: str, log: bool = False) -> FigureFunction:
    """Return a function that draws the column `value` against `seconds`, in one color for each `method`."""

    def draw_figure(table: pd.DataFrame) -> Figure:
        figure = Figure((2.6 + 2.7 * table["corpus"].nunique(), 3), layout="constrained")
        methods, lines = list(table["method"].unique()), {}
        for axis, rows in create_panels(figure, table):
            for method, method_rows in rows.groupby("method", sort=False):
                (lines[method],) = axis.plot(
                    method_rows["seconds"], method_rows[value], "o-", color=f"C{methods.index(method)}", ms=4
                )
            axis.set(xscale="log", yscale="log" if log else "linear", xlabel="seconds")
            axis.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")
        figure.axes[0].set_ylabel(label)
        figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
        return figure

    return draw_figure
