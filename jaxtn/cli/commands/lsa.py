"""`jaxtn lsa`: normalize a corpus and take its truncated SVD."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import jaxtn
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, NoDocuments, Out, Save, print_json, save_model, write_table

if TYPE_CHECKING:
    import pandas as pd

    from jaxtn.corpus import Corpus

_STEPS_HELP = (
    "In order, with commas, or none: vector_demean, orthogonal_demean, double_demean, matrix_demean; "
    "l1_, l2_ or std_ before rows, columns or matrix; sqrt, log1p; information_observed, "
    "information_dirichlet, information_interpolated."
)
Show = Literal["embedding", "summary", "components", "covariance", "correlation"]
Between = Literal["terms", "documents"]
_TERM_HELP = "Limit covariance and correlation to this term. Repeatable."


@add_input_options
def run_command(
    data: Input,
    components: Annotated[int, typer.Option("--components", "-k", help="The embedding's width.")] = 100,
    weighting: Annotated[str, typer.Option(help="none, tfidf, log_entropy or term_entropy.")] = "none",
    normalization: Annotated[str, typer.Option(help=_STEPS_HELP)] = "l1_rows,vector_demean,l2_rows",
    show: Annotated[Show, typer.Option(case_sensitive=False, help="The table to write.")] = "embedding",
    between: Annotated[Between, typer.Option(help="The variables of covariance and correlation.")] = "terms",
    term: Annotated[list[str] | None, typer.Option(help=_TERM_HELP)] = None,
    save: Save = None,
    no_documents: NoDocuments = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Latent semantic analysis: weight, demean and normalize the counts, then take a truncated SVD."""
    if (term or between != "terms") and show not in ("covariance", "correlation"):
        raise ValueError("--term and --between need --show covariance or --show correlation")
    corpus = data.read()
    model = jaxtn.LSA(components, weighting=weighting, normalization=normalization).fit(corpus)
    save_model(model, save, no_documents)
    summary = model.summary()
    row = summary.loc[summary["length_correlation"].abs().idxmax()]
    rank = int((model.singular_values_ > 0).sum())
    print(
        f"Rank {rank} explains {summary['explained'].sum():.1%} of the normalized matrix. The component most "
        f"correlated with document length is {row['component']} ({row['length_correlation']:.2f}).",
        file=sys.stderr,
    )
    if out or not json:
        write_table(summary if show == "summary" else _build_table(model, corpus, show, between, term), out)
    if json:
        sizes = {"documents": len(corpus), "terms": corpus.shape[1], "tokens": corpus.counts.sum()}
        steps = [step.name for step in model.steps_]
        print_json(sizes | {"rank": rank, "steps": steps, "components": summary})


def _build_table(model: jaxtn.LSA, corpus: Corpus, show: str, between: str, terms: Any) -> pd.DataFrame:
    import pandas as pd

    vocabulary = range(corpus.shape[1]) if corpus.vocabulary is None else corpus.vocabulary
    by_document = show == "embedding" or between == "documents"
    key, names = ("id", corpus.ids) if by_document else ("term", terms or vocabulary)
    if show in ("embedding", "components"):
        values = model.embedding_ if by_document else model.components_.T
        table = pd.DataFrame(values, columns=model.get_feature_names_out())
    else:
        measure = model.covariance if show == "covariance" else model.correlation
        table = pd.DataFrame(measure(corpus, between, terms), columns=[str(name) for name in names])
    while key in table.columns:  # "term" and "id" can be terms too.
        key = f"_{key}"
    table.insert(0, key, list(names))
    return table
