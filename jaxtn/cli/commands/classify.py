"""`jaxtn classify`: learn classes from labeled documents, and predict those of others."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxtn
from jaxtn.cli.fitting import ModelFile, ModelOptions, add_model_options, load_model, summarize_fit
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, NoDocuments, Out, Save, save_model, write_results

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from jaxtn.corpus import Corpus

_LABEL_HELP = "The column of classes. Default: one named label."
_HIERARCHY_HELP = "Such as . for labels like rec.sport.hockey."


@add_input_options
@add_model_options
def run_command(
    data: Input,
    fitting: ModelOptions,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help=_LABEL_HELP)] = None,
    predict: Annotated[
        Path | None,
        typer.Option("--predict", "--test", metavar="FILE", help="Classify these documents, not INPUT's."),
    ] = None,
    hierarchy: Annotated[str | None, typer.Option(metavar="SEPARATOR", help=_HIERARCHY_HELP)] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column per class.")] = False,
    model: ModelFile = None,
    save: Save = None,
    no_documents: NoDocuments = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Classify documents, with calibrated probabilities. Rows of INPUT with no label are predicted too."""
    if model:
        if predict:
            raise ValueError("with --model, INPUT is classified; remove --predict")
        options = [*fitting.explicit, *["hierarchy"] * (hierarchy is not None)]
        classifier = load_model(model, (jaxtn.TraceNormClassifier,), options)
        corpus = data.read_for_model(classifier)
    else:
        if predict and not (predict.exists() or str(predict) == "-"):
            raise FileNotFoundError(f"--predict: {predict} does not exist")
        corpus = data.read()
        if (labels := _get_labels(corpus, label)) is None:
            raise ValueError(f"pass --label with the column of classes, one of {list(corpus.metadata)}")
        classifier = jaxtn.TraceNormClassifier(hierarchy=hierarchy, **fitting.get_nested_parameters())
        classifier.fit(corpus, labels)
        if classifier.heldout_accuracy_ is not None:
            accuracy = f"{classifier.heldout_accuracy_:.1%} on {classifier.n_heldout_:,} held-out documents"
            print(f"Learned {len(classifier.classes_):,} classes. Accuracy {accuracy}.", file=sys.stderr)
    save_model(classifier, save, no_documents)
    if predict:
        corpus = data.with_path(predict, label=None).read_for_model(classifier)
    table = _build_predictions(classifier, corpus, _get_labels(corpus, label), probabilities)
    summary = {"documents": len(corpus), "classes": classifier.classes_}
    summary["heldout_accuracy"] = classifier.heldout_accuracy_
    if model or predict:  # On the training rows, accuracy would be biased.
        summary |= _report_accuracy(table)
    write_results(table, summary | {"model": summarize_fit(classifier.model_)}, out, json)


def _get_labels(corpus: Corpus, name: str | None) -> np.ndarray | None:
    matches = (column for column in corpus.metadata if str(column).casefold() == (name or "label").casefold())
    return replace(corpus, label=corpus.label or next(matches, None)).labels


def _build_predictions(
    classifier: jaxtn.TraceNormClassifier, corpus: Corpus, labels: np.ndarray | None, all_classes: bool
) -> pd.DataFrame:
    import pandas as pd

    classes, probabilities = classifier.classes_, classifier.predict_proba(corpus)
    columns = {"id": corpus.ids} if labels is None else {"id": corpus.ids, "label": labels}
    columns |= {"predicted": classes[probabilities.argmax(axis=1)], "probability": probabilities.max(axis=1)}
    if all_classes:
        columns |= {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return pd.DataFrame(columns)


def _report_accuracy(table: pd.DataFrame) -> dict[str, Any]:
    from jaxtn.estimators.labels import get_labeled_mask

    if "label" not in table or not (labeled_mask := get_labeled_mask(table["label"].to_numpy())).any():
        return {}
    names = table.loc[labeled_mask, ["label", "predicted"]].convert_dtypes().astype(str)  # 2.0 is class 2.
    accuracy = (names["label"] == names["predicted"]).mean()
    print(f"Accuracy {accuracy:.1%} on the {len(names):,} documents that have a label.", file=sys.stderr)
    return {"accuracy": accuracy}
