"""`jaxtn sweep`: score a grid of settings on held-out documents."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtn.cli.fitting import ModelOptions, add_model_options, describe_fit, summarize_fit
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import (
    Json,
    NoDocuments,
    Out,
    print_json,
    save_figure,
    save_model,
    save_partial_table,
    write_table,
)
from jaxtn.interruption import Interrupted


def _build_axis_option(text: str) -> Any:
    return typer.Option(metavar="X,Y,...", help=f"Values of {text}.", rich_help_panel="Grid")


def _build_fold_option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Validation")


@add_input_options
@add_model_options
def run_command(
    data: Input,
    fitting: ModelOptions,
    strength: Annotated[
        list[str] | None,
        _build_axis_option("the strength; by default six, from 1 to 0.32 (logdet: 2 to 0.9)"),
    ] = None,
    lam: Annotated[
        list[str] | None, _build_axis_option("the penalty's weight, in place of --strength")
    ] = None,
    doc_power: Annotated[list[str] | None, _build_axis_option("the documents' power")] = None,
    term_power: Annotated[list[str] | None, _build_axis_option("the terms' power")] = None,
    mu: Annotated[list[str] | None, _build_axis_option("the center's penalty")] = None,
    level_penalty: Annotated[
        list[str] | None, _build_axis_option("the levels' strength over the documents'")
    ] = None,
    likelihood: Annotated[
        list[str] | None, _build_axis_option("the likelihood, such as poisson,negative_binomial,katz")
    ] = None,
    folds: Annotated[int, _build_fold_option("N", "Sets of held-out documents, each at most 15%.")] = 1,
    cv: Annotated[
        int | None, _build_fold_option("K", "K-fold cross-validation, in place of --folds.")
    ] = None,
    groups: Annotated[
        str | None, _build_fold_option("COLUMN", "Keep each group in one fold. --cv is then 5 by default.")
    ] = None,
    lanes: Annotated[int | None, typer.Option(help="The maximum size of a vmapped batch.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Skip strengths well past the best.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Refit the best setting; save it.")
    ] = None,
    no_documents: NoDocuments = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the path: png, svg or pdf.")] = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Fit a grid of settings in vmapped batches. After a kill, the same command resumes."""
    from jaxtn.estimators.sweeping import sweep

    axes = {"strength": strength, "lam": lam, "doc_power": doc_power, "term_power": term_power, "mu": mu}
    axes["level_penalty"] = level_penalty
    options = fitting.get_parameters(
        **{name: _parse_numbers(name, texts) for name, texts in axes.items() if texts}
    )
    if names := _split_values(likelihood or []):
        options["likelihood"] = names if len(names) > 1 else names[0]
    options |= {"folds": folds, "cv": cv, "groups": groups}
    try:
        result = sweep(data.read(), lanes=lanes, prune=prune, refit=save is not None, **options)
    except Interrupted as interruption:
        save_partial_table(interruption.partial.table, out)
        raise
    if out or not json:
        write_table(result.table, out)
    if result.best_params:
        pairs = result.best_params.items()
        best = ", ".join(value if name == "likelihood" else f"{name} {value:g}" for name, value in pairs)
        print(f"Best: {best}.", file=sys.stderr)
    if save and result.best_model is not None:
        print(describe_fit(result.best_model), file=sys.stderr)
        save_model(result.best_model, save, no_documents)
    if plot:
        from matplotlib.figure import Figure

        from jaxtn.report.path import plot_rank, plot_score, plot_spectrum

        figure = Figure(figsize=(13, 4), layout="constrained")
        left, middle, right = figure.subplots(1, 3)
        plot_score(left, result.table)
        plot_rank(middle, result.table)
        plot_spectrum(right, result.spectrum)
        save_figure(figure, plot)
    if json:
        refitted = result.best_model and summarize_fit(result.best_model)
        print_json({"best": result.best_params, "model": refitted, "table": result.table})


def _split_values(texts: list[str]) -> list[str]:
    return ",".join(texts).replace(",", " ").split()


def _parse_numbers(name: str, texts: list[str]) -> list[float]:
    try:
        return [float(word) for word in _split_values(texts)]
    except ValueError:
        raise ValueError(f"--{name.replace('_', '-')} must be numbers, not {','.join(texts)!r}") from None
