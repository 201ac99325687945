"""`jaxtn report`: topics, a map, clusters, bursty terms and the fit, in one HTML file."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from jaxtn.cli.fitting import summarize_fit
from jaxtn.cli.outputs import Json, print_json
from jaxtn.cli.paths import check_output_path
from jaxtn.cli.topic_options import Grouping, TopicOptions, UseTopics, add_topic_options

_DEFAULT_PATH = Path("report.html")
# These options do not affect the contents, so the command line in the page omits them.
_OMITTED_OPTIONS = ("out", "tables", "save", "no_documents", "json", "checkpoint", "quiet", "no_cache")
_CLUSTERS_HELP = "The number of clusters. Default: as for topics."
_NO_TEXT_HELP = "Omit all quotations, each document's terms, and the ids."
_STABILITY_HELP = "Measure the topics' stability. Default: only if that is fast."
_TABLES_HELP = "Also write every table here, as CSV."


@add_topic_options
def run_command(
    context: typer.Context,
    options: TopicOptions,
    grouping: Grouping,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The HTML file.")] = _DEFAULT_PATH,
    clusters: Annotated[int | None, typer.Option(min=1, metavar="K", help=_CLUSTERS_HELP)] = None,
    use_topics: UseTopics = None,
    no_text: Annotated[bool, typer.Option("--no-text", help=_NO_TEXT_HELP)] = False,
    stability: Annotated[bool | None, typer.Option(help=_STABILITY_HELP)] = None,
    title: Annotated[str | None, typer.Option(help="The heading. Default: the input's name.")] = None,
    tables: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help=_TABLES_HELP)] = None,
    json: Json = False,
) -> None:
    """Write one self-contained HTML report: topics, a map, clusters, bursty terms and the fit."""
    from jaxtn.report.csv_files import TABLE_NAMES, check_table_directory
    from jaxtn.report.notices import describe_disclosure
    from jaxtn.report.page import write_report
    from jaxtn.topics.groups import select_named_columns

    source = options.data.path
    if tables and tables.is_dir():
        for name in TABLE_NAMES:
            check_output_path(tables / f"{name}.csv", source)
        check_table_directory(tables)
    model, documents = options.load_or_fit_topics(grouping.check_input, use_topics)
    result = write_report(
        model or documents.topics,
        documents,
        out,
        clusters=clusters,
        keep=grouping.keep or (),
        text=not no_text,
        stability=stability,
        title=title or ("Topics" if str(source) == "-" else f"Topics in {source.resolve().name}"),
        tables=tables,
        command=shlex.join(["jaxtn", "report", *_format_arguments(context)]),
        **grouping.get_arguments(),
    )
    corpus = documents.corpus
    columns = list(select_named_columns(corpus, *grouping.list_columns()))
    disclosure = describe_disclosure(corpus, result, columns)
    suffix = f", and its tables to {tables}" if tables else ""
    print(f"Wrote the report to {out}{suffix}. {disclosure}", file=sys.stderr)
    if json:
        summary = {"report": out, "holds": disclosure, "documents": len(corpus), "topics": result["topics"]}
        print_json(summary | {"tables": list(result), "model": model and summarize_fit(model)})


def _format_arguments(context: typer.Context) -> Iterator[str]:
    """Yield the arguments that affect the report. Paths are reduced to file names, as reports are shared."""
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if parameter.name in _OMITTED_OPTIONS or value == parameter.default:
            continue
        names = parameter.secondary_opts if value is False else parameter.opts
        flag = [] if parameter.name == "data" else names[:1]
        for item in value if isinstance(value, tuple | list) else [value]:
            yield from flag if isinstance(item, bool) else [*flag, _strip_directories(str(item))]


def _strip_directories(argument: str) -> str:
    """Reduce a path to its file name, and likewise each path in a comma-separated list."""
    parts = [argument] if os.path.lexists(argument) else argument.split(",")
    return ",".join((Path(part).name or part) if os.path.lexists(part.strip()) else part for part in parts)
