"""`jaxtn demo`: an end-to-end example on real text that needs no download."""

import time
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from jaxtn.cli.fitting import describe_fit, summarize_fit
from jaxtn.cli.outputs import Json, print_json
from jaxtn.cli.paths import check_output_path

_QUERIES = (
    "find the minimum of a function subject to bounds",
    "test whether two samples come from the same distribution",
    "design a lowpass filter",
)
_N_TOPICS, _N_NEIGHBORS = 12, 3  # Topics to fit, and documents to list for each query.
_TEST_FRACTION = 0.15  # Of the documents, for the held-out perplexity.
_OUT_HELP = "The report. Default: jaxtn-demo.html."


def run_command(
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help=_OUT_HELP)] = None,
    documents: Annotated[int | None, typer.Option(min=50, metavar="N", help="Use only this many.")] = None,
    json: Json = False,
) -> None:
    """Model the docstrings of SciPy and scikit-learn, show the results, and write a report."""
    start_time = time.monotonic()
    paths = (Path(f"jaxtn-demo{f'-{number}' * (number > 1)}.html") for number in count(1))
    check_output_path(out := out or next(path for path in paths if not path.exists()))

    from jaxtn.corpus import sample_corpus
    from jaxtn.corpus.splits import deal_tokens, validation_rows
    from jaxtn.estimators.tracenorm import TraceNormModel
    from jaxtn.grouping.kmeans import normalize_rows
    from jaxtn.report import write_report
    from jaxtn.scoring.perplexity import perplexity, unigram
    from jaxtn.scoring.ranking import find_top_k

    echo, corpus = partial(typer.echo, err=json), sample_corpus(documents)
    test_mask = validation_rows(corpus.counts, _TEST_FRACTION)
    train, (observed, heldout) = corpus[~test_mask], deal_tokens(corpus.counts[test_mask])
    echo(f"Fitting {len(train):,} docstrings of SciPy and scikit-learn, in {corpus.shape[1]:,} terms.")
    model = TraceNormModel().fit(train)
    echo(describe_fit(model))
    score, baseline = model.perplexity(observed, heldout), perplexity(unigram(train.counts), heldout)
    echo(f"Perplexity on {test_mask.sum():,} held-out documents: {score:.0f} (unigram: {baseline:.0f}).")
    echo("\nNearest documents")
    similarities = model.transform(list(_QUERIES)) @ normalize_rows(model.embedding_).T
    for query, rows in zip(_QUERIES, find_top_k(similarities, _N_NEIGHBORS), strict=True):
        echo(f'  "{query}"\n    {", ".join(train.ids[rows])}')
    topics = model.topics(_N_TOPICS)
    echo(f"\nTopics\n{topics}")
    write_report(model, topics.documents(corpus), out, title="The docstrings of SciPy and scikit-learn")
    echo(f"\nWrote the report to {out}. Total time: {time.monotonic() - start_time:.0f} s.")
    if json:
        scores = {"perplexity": score, "unigram_perplexity": baseline}
        print_json(summarize_fit(model) | scores | {"topics": topics.top_terms(), "report": out})
