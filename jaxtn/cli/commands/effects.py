"""`jaxtn effects`: how the topics' shares, or one topic's term rates, depend on the metadata."""

import csv
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from jaxtn.cli.fitting import summarize_fit
from jaxtn.cli.outputs import Json, Out, Plot, save_figure, write_results
from jaxtn.cli.topic_options import Cluster, DateFormat, Grouping, TopicOptions, UseTopics, add_topic_options

if TYPE_CHECKING:
    import pandas as pd

    from jaxtn.corpus import Corpus

_VALUES_METAVAR = "VARIABLE[=A,B,...]"
_FORMULA_HELP = 'The regressors, such as "party + s(year)".'
_CONTRASTS_HELP = "Estimate pairwise differences of its values."
_MARGINS_HELP = "Adjusted means. Repeat to combine."
_WORDING_HELP = "Instead of a formula, compare this topic's terms."


@add_topic_options
def run_command(
    options: TopicOptions,
    formula: Annotated[str | None, typer.Option("--formula", "-f", help=_FORMULA_HELP)] = None,
    cluster: Cluster = None,
    contrasts: Annotated[str | None, typer.Option(metavar=_VALUES_METAVAR, help=_CONTRASTS_HELP)] = None,
    margins: Annotated[list[str] | None, typer.Option(metavar=_VALUES_METAVAR, help=_MARGINS_HELP)] = None,
    joint: Annotated[bool, typer.Option("--joint", help="Test each term's coefficients together.")] = False,
    wording: Annotated[str | None, typer.Option(metavar="TOPIC", help=_WORDING_HELP)] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="The groups for --wording.")] = None,
    terms: Annotated[int, typer.Option(min=1, metavar="N", help="How many terms --wording compares.")] = 100,
    correction: Annotated[Literal["holm", "fdr"], typer.Option(help="For multiple testing.")] = "holm",
    confidence: Annotated[float, typer.Option(metavar="X", help="The confidence level.")] = 0.95,
    date_format: DateFormat = None,
    use_topics: UseTopics = None,
    plot: Plot = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Estimate how the topics' shares, or one topic's term rates, depend on the metadata."""
    if (formula is None) == (wording is None) or (wording is None) != (by is None):
        raise ValueError('pass either --formula, such as "party + year", or --wording TOPIC --by COLUMN')
    if sum(map(bool, (contrasts, margins, joint, wording))) > 1:
        raise ValueError("pass only one of --contrasts, --margins, --joint and --wording")
    if joint and plot:
        raise ValueError("--joint has no estimates for --plot: plot a term with --margins")
    from jaxtn.topics.effects.clusters import find_clusters
    from jaxtn.topics.effects.design import Design
    from jaxtn.topics.effects.tables import check_options

    check_options(confidence)
    at = dict(map(_parse_values, margins or []))
    pairs = dict([_parse_values(contrasts)]) if contrasts else None
    grouping = Grouping(by, cluster=cluster)
    arguments = {"cluster": grouping.get_arguments()["cluster"], "confidence": confidence}

    def check_input(corpus: Corpus) -> None:
        if formula is None:
            return grouping.check_input(corpus)
        design = Design(formula, corpus, date_format)
        find_clusters(corpus, arguments["cluster"], design.variables)
        if pairs or at:
            (design.build_contrasts if pairs else design.build_margins)(pairs or at)

    model, documents = options.load_or_fit_topics(check_input, use_topics)
    if formula is None:
        table = documents.wording(str(wording), by, n_terms=terms, correction=correction, **arguments)
    elif margins:
        table = documents.margins(formula, at, date_format=date_format, **arguments)
    else:
        arguments |= {"contrasts": pairs, "joint": joint, "date_format": date_format}
        table = documents.effects(formula, correction=correction, **arguments)
    print(_describe_inference(table, correction), file=sys.stderr)
    if plot:
        from jaxtn.report.effects import draw_effects_figure

        save_figure(draw_effects_figure(table), plot)
    key = "wording" if formula is None else "margins" if margins else "effects"
    clusters = {"cluster": table["cluster"].iloc[0], "clusters": table["sources"].iloc[0]}
    results = {key: table, "model": model and summarize_fit(model)}
    write_results(table, {"documents": len(documents.corpus)} | clusters | results, out, json)


def _parse_values(option: str) -> tuple[str, list[str] | None]:
    """Parse "year" or "year=1960,2000". A value with a comma is quoted as in CSV."""
    name, separator, values = option.partition("=")
    return name.strip(), next(csv.reader([values], skipinitialspace=True)) if separator else None


def _describe_inference(table: pd.DataFrame, correction: str) -> str:
    from jaxtn.topics.effects.clusters import DOCUMENT

    name, n_clusters = table["cluster"].iloc[0], table["sources"].iloc[0]
    line = f"The intervals are clustered by {name} ({n_clusters:,} clusters)."
    if name == DOCUMENT:
        line = f"The intervals assume {n_clusters:,} independent documents; if they are not, pass --cluster."
    if "p_adjusted" in table:
        count, total = (table["p_adjusted"] < 0.05).sum(), table["p"].count()
        line += f" After correction ({correction}), {count:,} of {total:,} p-values are below 0.05."
    return line
