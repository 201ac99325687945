"""`jaxtn fit`: fit the trace-norm model and save it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxtn.cli.fitting import ModelOptions, add_model_options, describe_fit, summarize_fit
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, NoDocuments, print_json, save_model, save_partial_model
from jaxtn.interruption import Interrupted


@add_input_options
@add_model_options
def run_command(
    data: Input,
    fitting: ModelOptions,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="Save the model.")] = None,
    no_documents: NoDocuments = False,
    json: Json = False,
) -> None:
    """Fit the trace-norm model. Ctrl-C keeps the best model so far, and the same command resumes."""
    corpus = data.read()
    try:
        model = fitting.create_model().fit(corpus)
    except Interrupted as interruption:
        save_partial_model(interruption.partial, out, no_documents)
        print(describe_fit(interruption.partial), file=sys.stderr)
        raise
    save_model(model, out, no_documents)
    print(describe_fit(model), file=sys.stderr if json else sys.stdout)
    if not out:
        print("Not saved: add --out FILE.", file=sys.stderr)
    if json:
        print_json(summarize_fit(model))
