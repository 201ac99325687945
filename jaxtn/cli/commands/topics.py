"""`jaxtn topics`: readable topics, their passages, and their prevalence by group or over time."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from jaxtn.cli.fitting import summarize_fit
from jaxtn.cli.outputs import Json, Out, print_json, save_figure, write_table
from jaxtn.cli.topic_options import Grouping, TopicOptions, UseTopics, add_topic_options

if TYPE_CHECKING:
    import pandas as pd

    from jaxtn.topics import TopicDocuments

TableName = Literal["summary", "terms", "shares", "passages", "prevalence", "correlations"]
Ranking = Literal["weight", "probability", "frex", "lift"]
_SCORES = "Mean coherence (NPMI) {coherence:.3f}; {diversity:.0%} of the terms are distinct."
_SHOW_HELP = "The table to write. Default: prevalence with --by or --over; else summary (to --out) or a list."
_PASSAGES_HELP = "Quote this many passages for each topic."
_STABILITY_HELP = "Also measure how well each topic recurs in resamples."
_PLOT_HELP = "Plot the terms or prevalence: png, svg or pdf."
_EXPORT_HELP = "Also write tidy tables for R to this directory."
_SAVE_TOPICS_HELP = "Also save the topics, with their names and edits."


@add_topic_options
def run_command(
    options: TopicOptions,
    grouping: Grouping,
    terms: Annotated[int, typer.Option(min=1, metavar="N", help="The terms to list for each topic.")] = 10,
    rank_by: Annotated[Ranking, typer.Option(help="The score by which terms are listed.")] = "weight",
    passages: Annotated[int | None, typer.Option(min=1, metavar="N", help=_PASSAGES_HELP)] = None,
    show: Annotated[TableName | None, typer.Option(help=_SHOW_HELP, show_default=False)] = None,
    stability: Annotated[bool, typer.Option("--stability", help=_STABILITY_HELP)] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help=_PLOT_HELP)] = None,
    export: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help=_EXPORT_HELP)] = None,
    save_topics: Annotated[Path | None, typer.Option(metavar="FILE", help=_SAVE_TOPICS_HELP)] = None,
    use_topics: UseTopics = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """List readable topics. With --model, any number of topics needs no refit."""
    from jaxtn.scoring.coherence import diversity
    from jaxtn.topics.model import check_export_directory

    is_grouped = grouping.by is not None or grouping.over is not None
    if is_grouped and show not in (None, "prevalence"):
        raise ValueError(f"--by and --over apply to prevalence, so cannot be combined with --show {show}")
    if export:
        check_export_directory(export)
    model, documents = options.load_or_fit_topics(grouping.check_input, use_topics, is_auxiliary=True)
    topics, summary = documents.topics, documents.summary(terms, rank_by)
    top_columns = topics.top_columns(terms, rank_by).tolist()
    scores = {"coherence": summary["coherence"].mean(), "diversity": diversity(top_columns)}
    if stability:
        summary.insert(summary.columns.get_loc("terms"), "stability", topics.stability)
    show = show or ("prevalence" if is_grouped else None)
    table = {
        "summary": lambda: summary,
        "terms": lambda: topics.term_table(terms, rank_by),
        "shares": lambda: documents.table(grouping.list_columns()),
        "correlations": documents.correlations,
        "passages": lambda: documents.passages(passages or 3),
        "prevalence": lambda: documents.prevalence(**grouping.get_arguments()),
    }[show or ("passages" if passages and (out or json) else "summary")]()
    if plot:
        from jaxtn.report.topics import draw_topics_figure, plot_groups, plot_terms, plot_trend

        plot_panel = plot_trend if grouping.over else plot_groups if grouping.by else plot_terms
        plotted = table if is_grouped else topics.term_table(terms, rank_by)
        save_figure(draw_topics_figure(plot_panel, plotted), plot)
    if save_topics:
        topics.save(save_topics)
        print(f"Saved the topics to {save_topics}.", file=sys.stderr)
    if export:
        topics.export(export, documents.corpus, grouping.list_columns())
        print(f"Wrote tidy tables to {export}.", file=sys.stderr)
    if out or (show and not json):
        write_table(table, out)
    elif not json:
        _print_listing(documents, summary, passages)
        print(_SCORES.format(**scores))
    if json:
        summary = summary.assign(terms=topics.top_terms(terms, rank_by))
        results = {"topics": summary, "model": model and summarize_fit(model)}
        requested = {show or "passages": table} if (show or passages) and not out else {}
        print_json({"documents": len(documents.corpus)} | scores | results | requested)


def _print_listing(documents: TopicDocuments, summary: pd.DataFrame, passages: int | None) -> None:
    from jaxtn.topics.passages import format_single_line

    quotes = documents.passages(passages).to_dict("records") if passages else []
    metrics = [name for name in ("coherence", "stability") if name in summary]
    print("  ".join(["topic", "prevalence", *metrics, "terms"]))
    for row, name in zip(summary.itertuples(), documents.topics.given_names, strict=True):
        scores = "  ".join(f"{getattr(row, metric):9.2f}" for metric in metrics)
        description = format_single_line(f"{name}: {row.terms}" if name else row.terms)
        print(f"{row.topic:5}  {row.prevalence:10.1%}  {scores}  {description}")
        for quote in (quote for quote in quotes if quote["topic"] == row.topic):
            line = format_single_line(f"[{quote['id']}] {quote['passage'] or ''}")
            print(textwrap.fill(line, 110, initial_indent=" " * 7, subsequent_indent=" " * 9))
