"""`jaxtn compare-topics`: metrics for choosing the number of topics."""

from typing import Annotated

import typer

from jaxtn.cli.fitting import summarize_fit
from jaxtn.cli.outputs import Json, Out, write_results
from jaxtn.cli.topic_options import TopicOptions, add_topic_options


@add_topic_options
def run_command(
    options: TopicOptions,
    topics: Annotated[
        str, typer.Option("--topics", "-k", metavar="K,K,...", help="The numbers of topics to compare.")
    ] = "5,10,20,40",
    out: Out = None,
    json: Json = False,
) -> None:
    """Compare numbers of topics by held-out perplexity, coherence, exclusivity and stability."""
    from jaxtn.topics.model import MAX_TOPICS, check_count

    values = [value.strip() for value in topics.split(",")]
    if not all(value.isdecimal() for value in values):
        raise ValueError(f"--topics must be comma-separated integers, such as 5,10,20, not {topics!r}")
    for k in (ks := [int(value) for value in values]):
        check_count("each value of --topics", k, high=MAX_TOPICS)
    edits = options.read_edits()
    model, corpus = options.load_or_fit_model(edits, min(ks))
    table = model.compare_topics(ks, seeds=edits.seeds, without=edits.without, corpus=corpus)
    summary = {"documents": len(corpus), "comparison": table, "model": summarize_fit(model)}
    write_results(table, summary, out, json)
