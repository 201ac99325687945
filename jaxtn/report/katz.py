"""Plots of Katz models. Each draws on a matplotlib axis, and shows terms as plain text."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtn.report.style import PLAIN_TEXT, create_panel_grid


def plot_counts(axis: Axes, table: pd.DataFrame, term: object = "") -> None:
    """Draw `KatzModel.count_table`: bars of observed documents and a line for each model, on a log scale.

    Args:
        axis: where to draw.
        table: from `count_table`.
        term: the title.

    Example:
        >>> import jaxtn
        >>> from jaxtn.report.katz import plot_counts
        >>> from matplotlib.figure import Figure
        >>> counts = [[0], [0], [3], [1]]
        >>> table = jaxtn.KatzModel().fit(counts).count_table(counts, 0)
        >>> plot_counts(Figure().subplots(), table, "oil")
    """
    positions = np.arange(len(table))
    axis.bar(positions, table["observed"], color="0.82", label="observed")
    for name, line_format in zip(table.columns.drop("observed"), cycle([":", "--", ".-"])):
        axis.plot(positions, np.maximum(table[name], 1e-9), line_format, label=name)
    axis.set_yscale("log")
    axis.set(ylim=(0.05, 2 * table.to_numpy().max()), xlabel="count in a document", ylabel="documents")
    axis.set_xticks(positions, table.index, rotation=60 if len(table) > 12 else 0)
    axis.set_title(str(term), **PLAIN_TEXT)
    axis.legend(frameon=False, fontsize="small")


def plot_burstiest(axis: Axes, table: pd.DataFrame, by: str = "residual_idf") -> None:
    """Draw `KatzModel.burstiest` as bars of the measure `by`, first row on top.

    Args:
        axis: where to draw.
        table: from `burstiest`.
        by: the column to draw.

    Example:
        >>> import jaxtn
        >>> from jaxtn.report.katz import plot_burstiest
        >>> from matplotlib.figure import Figure
        >>> model = jaxtn.KatzModel().fit(["oil oil price", "oil oil oil", "price rose"])
        >>> plot_burstiest(Figure().subplots(), model.burstiest(5))
    """
    positions = -np.arange(len(table))
    axis.barh(positions, table[by])
    axis.set_yticks(positions, [str(term) for term in table["term"]], **PLAIN_TEXT)
    axis.set_xlabel("residual IDF (bits)" if by == "residual_idf" else by.replace("_", " "))
    axis.margins(y=0.01)


def draw_katz_figure(burstiest: pd.DataFrame, count_tables: dict[str, pd.DataFrame], by: str) -> Figure:
    """Return one figure: the burstiest terms, then a panel of counts for each term of `count_tables`."""
    n_panels = 1 + len(count_tables)
    figure = create_panel_grid(n_panels, n_columns=2 if n_panels == 4 else 3, width=4.8, height=4)
    plot_burstiest(figure.axes[0], burstiest.head(20), by)
    for axis, (term, table) in zip(figure.axes[1:], count_tables.items(), strict=True):
        plot_counts(axis, table, term)
    return figure
