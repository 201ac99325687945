"""`jaxtn search`: rank documents for queries, or list similar documents or terms."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxtn
from jaxtn.cli.fitting import ModelFile, load_model
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, Out, print_json, write_table

if TYPE_CHECKING:
    import pandas as pd

_EXCERPT_LENGTH = 160  # The characters of each text that are shown.
_QUERIES_HELP = "A file with a query on each line, as TEXT or ID<tab>TEXT; or a BEIR directory."
_TOP_HELP = "Results per query. Default: 10; 1000 in a run."
_FEEDBACK_HELP = "The pseudo-relevance feedback weight. Default: 1."
_RUN_HELP = "Write a TREC run; - for standard output."


@add_input_options
def run_command(
    data: Input | None = None,
    query: Annotated[
        list[str] | None, typer.Option("--query", "-q", metavar="TEXT", help="Repeat for more.")
    ] = None,
    queries: Annotated[Path | None, typer.Option(metavar="FILE", help=_QUERIES_HELP)] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The BEIR split. Default: test.")] = None,
    like: Annotated[str | None, typer.Option(metavar="ID", help="List similar documents.")] = None,
    like_term: Annotated[str | None, typer.Option(metavar="WORD", help="List similar terms.")] = None,
    top: Annotated[int | None, typer.Option("--top", "-k", min=1, help=_TOP_HELP)] = None,
    scorer: Annotated[str | None, typer.Option(help="tracenorm (the default), entropy, lsa or bm25.")] = None,
    strength: Annotated[float | None, typer.Option(help="The model's penalty. Default: 0.7.")] = None,
    max_rank: Annotated[int | None, typer.Option(help="The model's maximum rank. Default: 120.")] = None,
    feedback: Annotated[float | None, typer.Option(help=_FEEDBACK_HELP)] = None,
    model: ModelFile = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the index, with the texts.")] = None,
    run: Annotated[Path | None, typer.Option(metavar="FILE", help=_RUN_HELP)] = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Search documents. A BEIR directory is searched with its own queries, and scored by its judgments."""
    from jaxtn.scoring.ranking import evaluate
    from jaxtn.search.runs import convert_to_run, format_trec_run, write_run

    requests = [value for value in (query or None, queries, like, like_term) if value is not None]
    if not requests and data and any(data.path.glob("queries.jsonl*")):
        requests = [queries := data.path]
    if len(requests) > 1 or not (requests or save):
        raise ValueError("pass one of --query, --queries, --like and --like-term, or only --save")
    if run and not (query or queries):
        raise ValueError("--run needs --query or --queries")
    texts, qrels = _read_queries(queries, split, data) if queries else (_number_texts(query or []), {})
    settings = {"scorer": scorer, "strength": strength, "max_rank": max_rank, "feedback": feedback}
    settings = {name: value for name, value in settings.items() if value is not None}
    searcher = _get_searcher(data, model, settings)
    if save:
        searcher.save(save)
        print(f"Saved the index, which contains the documents, to {save}.", file=sys.stderr)

    summary = {"documents": len(searcher.ids_), "terms": searcher.n_features_in_, "scorer": searcher.scorer}
    if requests:
        k = top or (1000 if run or qrels else 10)
        if like_term is not None:
            results = searcher.similar_terms(like_term, k)
        elif like is not None:
            results = searcher.similar_documents(like, k)
        else:  # In a BEIR collection a query may be one of the documents, and must not find itself.
            results = searcher.run(texts, k, skip_own_id=bool(queries and queries.is_dir()))
        if str(run) == "-":
            sys.stdout.write(format_trec_run(results))
        elif run:
            write_run(results, run)
        if out or not (json or run or qrels):
            write_table(_add_excerpts(results, searcher), out)
        if qrels:
            means = evaluate(convert_to_run(results), qrels).mean().rename({"AP": "MAP", "RR": "MRR"})
            summary |= {"queries": len(qrels), "measures": means.to_dict()}
            line = ", ".join(f"{name} {value:.4f}" for name, value in means.items())
            is_stdout_used = json or "-" in (str(run), str(out))
            print(f"{len(qrels):,} queries: {line}", file=sys.stderr if is_stdout_used else sys.stdout)
        elif json:
            summary["results"] = _add_excerpts(results, searcher)
    if json:
        print_json(summary)


def _number_texts(texts: list[str]) -> dict[str, str]:
    return {str(number): text for number, text in enumerate(texts, 1)}


def _read_queries(path: Path, split: str | None, data: Input | None) -> tuple[dict[str, str], dict[str, Any]]:
    from jaxtn.corpus.formats.beir import read_judgements
    from jaxtn.corpus.formats.files import read_text, split_lines
    from jaxtn.search.tokens import KEEP_RARE_TERMS

    pairs: list[Any]
    encoding = (data.options if data else {}).get("encoding", "utf-8")
    if path.is_dir():
        return read_judgements(path, split, encoding)
    if {".jsonl", ".json", ".csv", ".xlsx", ".parquet"} & {suffix.lower() for suffix in path.suffixes}:
        table = jaxtn.read_corpus(path, encoding=encoding, stop_words=None, **KEEP_RARE_TERMS)
        pairs = list(zip(table.metadata.get("_id", table.ids), table.texts or [], strict=False))
    else:
        lines = _number_texts(split_lines(read_text(path, encoding))).items()
        pairs = [line.split("\t", 1) if "\t" in line else (key, line) for key, line in lines if line.strip()]
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError(f"{path} must contain at least one query, and no duplicate query ids")
    return dict(pairs), {}


def _get_searcher(data: Input | None, model: Path | None, settings: dict[str, Any]) -> jaxtn.Searcher:
    from jaxtn.search.tokens import KEEP_RARE_TERMS, TERM_OPTIONS

    if data and not model:
        tokens = {name: value for name, value in data.options.items() if name in TERM_OPTIONS}
        tokens.pop("stop_words", None)  # The corpus has the words, and the index must not save a path.
        return jaxtn.Searcher(**settings, tokens=tokens, verbose=True).fit(data.read(**KEEP_RARE_TERMS))
    if data or not model:
        raise ValueError("pass either the documents, or --model with a saved index")
    return load_model(model, (jaxtn.Searcher,), settings)


def _add_excerpts(results: pd.DataFrame, searcher: jaxtn.Searcher) -> pd.DataFrame:
    if "row" in results and searcher.texts_ is not None:
        excerpts = [" ".join(searcher.texts_[row][:_EXCERPT_LENGTH].split()) for row in results["row"]]
        results = results.assign(text=excerpts)
    return results.drop(columns="row", errors="ignore")
