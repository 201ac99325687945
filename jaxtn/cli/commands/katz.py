"""`jaxtn katz`: compare count models, and list the burstiest terms."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import jaxtn
from jaxtn.cli import outputs
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, NoDocuments, Out, Save, print_json, save_figure, save_model, write_table

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

_HELD_OUT_FRACTION = 0.3  # The documents on which the models are compared.
_PLOTTED_TERMS = 3  # The burstiest terms that --plot draws without --term.
Measure = Literal["residual_idf", "adaptation", "burstiness", "topical_burstiness"]
_LENGTH_AWARE_HELP = "Let the rates depend on document length."
_TERM_HELP = "Show this term's observed and fitted counts. Repeat for more."


@add_input_options
def run_command(
    data: Input,
    order: Annotated[str, typer.Option(metavar="M", help="The order of G<m>, or auto.")] = "auto",
    length_aware: Annotated[bool, typer.Option("--length-aware", help=_LENGTH_AWARE_HELP)] = False,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="The number of terms to list.")] = 20,
    by: Annotated[Measure, typer.Option(help="The measure to rank them by.")] = "residual_idf",
    term: Annotated[list[str] | None, typer.Option(help=_TERM_HELP)] = None,
    plot: outputs.Plot = None,
    save: Save = None,
    no_documents: NoDocuments = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Compare count models on held-out documents, and list the burstiest terms.

    --out writes the statistics of every term. --plot draws each --term, or else the burstiest three.
    """
    if order != "auto" and not order.isdecimal():
        raise ValueError(f"--order must be an integer or auto, not {order!r}")

    from jaxtn.katz.comparison import format_model_name

    corpus = data.read()
    model = jaxtn.KatzModel("auto" if order == "auto" else int(order), length_aware).fit(corpus)
    burstiest = model.burstiest(top, by)
    terms = term or ([str(name) for name in burstiest["term"][:_PLOTTED_TERMS]] if plot else [])
    count_tables = {name: model.count_table(corpus, name) for name in terms}
    models, held_out = _compare_models(corpus.counts, model.order_)
    save_model(model, save, no_documents)
    if plot:
        from jaxtn.report.katz import draw_katz_figure

        save_figure(draw_katz_figure(burstiest, count_tables, by), plot)
    if out:
        write_table(model.term_table(), out)
    printed_tables = {name: table.reset_index() for name, table in count_tables.items() if term}
    if json:
        sizes = {"documents": len(corpus), "terms": corpus.shape[1], "tokens": int(corpus.counts.sum())}
        settings = {"order": model.order_, "length_aware": length_aware, "held_out": held_out}
        print_json(sizes | settings | {"models": models, "burstiest": burstiest, "counts": printed_tables})
    elif str(out) != "-":
        _print_table(f"Bits per document on {held_out:,} held-out documents (lower is better)", models)
        print(f"Fitted {format_model_name(model.order_, length_aware)} to all {len(corpus):,} documents.\n")
        _print_table(f"Burstiest terms, by {by}", burstiest.loc[:, :"topical_burstiness"])
        for name, table in printed_tables.items():
            _print_table(f"Documents by count of {name!r}", table)


def _compare_models(counts: sparse.csr_array, order: int) -> tuple[pd.DataFrame, int]:
    import pandas as pd

    from jaxtn.katz.comparison import ORDERS, compare_models, hold_out

    train, test = hold_out(counts, _HELD_OUT_FRACTION)
    if not train.nnz or not test.nnz:
        print("warning: too few documents to compare the models", file=sys.stderr)
        return pd.DataFrame(columns=["model", "bits"]), 0
    return compare_models(train, test, sorted({*ORDERS, order})), test.shape[0]


def _print_table(title: str, table: pd.DataFrame) -> None:
    if len(table):
        print(f"{title}\n{table.to_string(index=False, float_format='{:.3f}'.format)}\n")
