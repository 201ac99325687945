"""`jaxtn cluster`: assign every document to a cluster."""

import sys
from typing import Annotated, Any, Literal

import typer

import jaxtn
from jaxtn.cli.fitting import ModelFile, ModelOptions, add_model_options, load_model, summarize_fit
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, NoDocuments, Out, Save, save_model, write_results

_SHOW_HELP = "A row for each document, or for each cluster."


@add_input_options
@add_model_options
def run_command(
    data: Input,
    fitting: ModelOptions,
    clusters: Annotated[
        int | None,
        typer.Option("--clusters", "-k", min=1, metavar="K", help="Default: chosen on held-out documents."),
    ] = None,
    model: ModelFile = None,
    show: Annotated[Literal["labels", "clusters"], typer.Option(help=_SHOW_HELP)] = "labels",
    terms: Annotated[int, typer.Option(min=1, metavar="N", help="The number of terms per cluster.")] = 10,
    save: Save = None,
    no_documents: NoDocuments = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """Cluster documents. --model takes a model from `jaxtn fit`, or saved clusters to assign documents to."""
    import numpy as np
    import pandas as pd
    from sklearn.metrics import normalized_mutual_info_score

    from jaxtn.estimators.labels import get_labeled_mask
    from jaxtn.topics.passages import format_single_line

    saved = model and load_model(model, (jaxtn.TraceNormModel, jaxtn.TraceNormClustering), fitting.explicit)
    corpus = data.read_for_model(saved) if saved else data.read()
    if not saved:
        estimator = jaxtn.TraceNormClustering(clusters, **fitting.get_nested_parameters()).fit(corpus)
    elif isinstance(saved, jaxtn.TraceNormClustering) and clusters is None:
        estimator = saved
    else:
        estimator = jaxtn.TraceNormClustering(clusters).fit(corpus, model=getattr(saved, "model_", saved))
    labels = saved.predict(corpus) if estimator is saved else estimator.labels_
    save_model(estimator, save, no_documents)
    sizes, top_terms = np.bincount(labels, minlength=estimator.n_clusters_), estimator.top_terms(terms)
    lines = [", ".join(map(str, names)) for names in top_terms]
    overview = pd.DataFrame({"cluster": range(len(sizes)), "documents": sizes, "terms": lines})
    summary: dict[str, Any] = {"documents": len(corpus), "n_clusters": len(sizes)}
    summary["clusters"] = overview.assign(terms=top_terms)
    if show == "labels":
        for index, size, line in overview.itertuples(index=False):
            print(f"cluster {index:<3} {size:>7,}  {format_single_line(line)}", file=sys.stderr)
    if corpus.labels is not None and (mask := get_labeled_mask(corpus.labels)).any():
        summary["nmi"] = normalized_mutual_info_score(corpus.labels[mask].astype(str), labels[mask])
        print(f"Normalized mutual information with {corpus.label}: {summary['nmi']:.3f}.", file=sys.stderr)
    table = pd.DataFrame({"id": corpus.ids, "cluster": labels}) if show == "labels" else overview
    write_results(table, summary | {"model": summarize_fit(estimator.model_)}, out, json)
