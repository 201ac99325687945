"""Rennie's Table 1 (the trace norm of two unit rows) and Figure 1 (mixing in mean and natural parameters)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.geometry import blend_natural_parameters, compute_pair_chord, compute_pair_trace_norm
from experiments.harness import Context
from jaxtn.linalg.spectral import trace_norm

PAPER_VALUES = {0: 1.41, 45: 1.85, 90: 2.0, 135: 1.85, 180: 1.41}
POINTS = np.array([[0.9, 0.07, 0.03], [0.07, 0.03, 0.9], [0.03, 0.9, 0.07]])
CORNERS = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])


def draw_figure(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8.5, 3.3), layout="constrained")
    pair, simplex = figure.subplots(1, 2)
    degrees = np.linspace(0, 180, 181)
    pair.plot(degrees, compute_pair_trace_norm(np.radians(degrees)), label="exact")
    pair.plot(degrees, compute_pair_chord(np.radians(degrees)), "--", label="Rennie's line")
    pair.plot(table["degrees"], table["printed"], "ko", label="his Table 1")
    pair.set(xlabel="angle in degrees", title="Trace norm of two unit rows", xticks=list(PAPER_VALUES))
    pair.legend(frameon=False)

    edges = np.concatenate([np.linspace(np.eye(3)[k], np.eye(3)[(k + 1) % 3], 60) for k in range(3)])
    simplex.fill(*CORNERS.T, fill=False, edgecolor="0.6")
    simplex.fill(*(POINTS @ CORNERS).T, color="C1", alpha=0.35, label="mean")
    simplex.fill(
        *(np.asarray(blend_natural_parameters(edges, POINTS)) @ CORNERS).T, color="C0", label="natural"
    )
    simplex.plot(*(POINTS @ CORNERS).T, "ko")
    simplex.set(aspect="equal", title="Mixtures of three distributions")
    simplex.set_axis_off()
    simplex.legend(frameon=False, loc="upper left")
    return figure


def run(context: Context) -> None:
    angles = np.radians(list(PAPER_VALUES))
    table = {
        "degrees": list(PAPER_VALUES),
        "printed": list(PAPER_VALUES.values()),
        "by_svd": [float(trace_norm(np.array([[1, 0], [np.cos(t), np.sin(t)]]))) for t in angles],
        "by_formula": np.asarray(compute_pair_trace_norm(angles)),
        "line": np.asarray(compute_pair_chord(angles)),
    }
    context.record("rennie_geometry", pd.DataFrame(table), draw_figure)
