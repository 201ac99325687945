"""Plots of a path or sweep against strength, and of a fit's convergence. Each draws on a matplotlib axis."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

_OTHER_SETTINGS = ("likelihood", "doc_power", "term_power", "mu", "level_penalty", "fold")
_MAX_LEGEND_ENTRIES = 12  # With more lines, the legend is omitted.
_MAX_COMPONENTS = 24  # Lines in a plot of the spectrum.


def plot_score(axis: Axes, table: pd.DataFrame) -> None:
    """Draw the held-out score of `Sweep.table` or `path_`, with one standard error, and mark the best."""
    _format_axes(axis, table, "mean log probability of a held-out token")
    for label, rows in _group_by_settings(table):
        score, error = _to_floats(rows["score"]), _to_floats(rows["score_se"])
        (line,) = axis.plot(rows["strength"], score, ".-", label=label)
        low, high = score - error, score + error
        axis.fill_between(rows["strength"], low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    if table["score"].notna().any():
        best = table.iloc[np.nanargmax(_to_floats(table["score"]))]
        axis.scatter(best["strength"], best["score"], s=120, c="black", marker="*", zorder=3)
    _add_legend(axis)


def plot_rank(axis: Axes, table: pd.DataFrame) -> None:
    """Draw the rank of each row of `Sweep.table` or `path_`."""
    _format_axes(axis, table, "rank")
    for label, rows in _group_by_settings(table):
        axis.plot(rows["strength"], _to_floats(rows["rank"]), ".-", label=label)
    axis.yaxis.set_major_locator(MaxNLocator(integer=True))
    axis.set_ylim(bottom=0)
    _add_legend(axis)


def plot_spectrum(axis: Axes, spectrum: pd.DataFrame) -> None:
    """Draw `Sweep.spectrum` or `path_spectrum_`: singular values grow from zero as the strength decreases.

    Above 24 components, a geometrically spaced subset is drawn.
    """
    _format_axes(axis, spectrum, "singular value")
    groups = list(_group_by_settings(spectrum))
    max_lines = max(_MAX_COMPONENTS // max(len(groups), 1), 3)
    for index, (label, rows) in enumerate(groups):
        values = rows.pivot_table("singular_value", "strength", "component", fill_value=0.0)
        if values.shape[1] > max_lines:
            ranks = np.geomspace(1, values.shape[1], max_lines).round().astype(int)
            values = values.iloc[:, np.unique(ranks) - 1]
        lines = axis.plot(values.index, values.to_numpy(), ".-", color=f"C{index}", linewidth=0.8, ms=3)
        lines[0].set_label(label)
    axis.set_ylim(bottom=0)
    _add_legend(axis)


def plot_convergence(axis: Axes, history: pd.DataFrame) -> None:
    """Draw `history_`: the objective's excess over its lowest value, and the gap where it was computed."""
    excess, gap = _to_floats(history["objective"] - history["objective"].min()), _to_floats(history["gap"])
    steps = history["step"].to_numpy()
    axis.plot(steps[excess > 0], excess[excess > 0], ".-", label="objective above its last value")
    if (gap > 0).any():
        axis.plot(steps[gap > 0], gap[gap > 0], "s", label="certified gap")
    if (excess > 0).any() or (gap > 0).any():
        axis.set_yscale("log")
    axis.set(xlabel="step", ylabel="nats per token")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    _add_legend(axis)


def _to_floats(column: pd.Series) -> np.ndarray:
    return column.astype("Float64").to_numpy(float, na_value=np.nan)


def _group_by_settings(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a label and the rows, by increasing strength, for each combination of the settings that vary."""
    varying = [name for name in _OTHER_SETTINGS if name in table and table[name].nunique() > 1]
    table = table.sort_values("strength")
    if varying:
        for values, rows in table.groupby(varying):
            pairs = zip(varying, values, strict=True)
            parts = [value if name == "likelihood" else f"{name} {value:g}" for name, value in pairs]
            yield ", ".join(parts), rows
    elif len(table):
        yield "", table


def _format_axes(axis: Axes, table: pd.DataFrame, label: str) -> None:
    axis.set(xlabel="strength", ylabel=label)
    ratio = table["strength"].max() / table["strength"].min()
    if ratio > 4:
        axis.set_xscale("log")
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 300 else (1,)))
        axis.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axis.xaxis.set_minor_formatter(NullFormatter())


def _add_legend(axis: Axes) -> None:
    lines = [line for line in axis.lines if not str(line.get_label() or "_").startswith("_")]
    if 0 < len(lines) <= _MAX_LEGEND_ENTRIES:
        axis.legend(handles=lines, frameon=False, fontsize="small")
