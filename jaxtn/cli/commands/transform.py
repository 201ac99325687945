"""`jaxtn transform`: embed documents with a saved model."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import jaxtn
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, Out, print_json, write_table


@add_input_options
def run_command(
    data: Input,
    model: Annotated[Path, typer.Option("--model", "-m", metavar="FILE", help="A saved model.")],
    out: Out = None,
    json: Json = False,
) -> None:
    """Embed a file of any size with a saved model: a row for each document, with its id."""
    import pandas as pd

    estimator = jaxtn.load(model)
    if not hasattr(estimator, "components_"):
        raise ValueError(f"--model {model} contains a {type(estimator).__name__}, which has no embedding")
    totals: Counter[str] = Counter()

    def embed_batches() -> Iterator[pd.DataFrame]:
        for batch in data.read_batches_for_model(estimator):
            totals.update(documents=len(batch), tokens=batch.counts.sum(), unknown_tokens=batch.unknown.sum())
            if out or not json:
                table = pd.DataFrame(estimator.transform(batch)).add_prefix("dim")
                table.insert(0, "id", batch.ids)
                yield table

    if out or not json:
        write_table(embed_batches(), out)
    else:
        list(embed_batches())
    if json:
        print_json({**totals, "rank": len(estimator.components_)})
