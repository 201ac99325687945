"""BEIR directories: corpus.jsonl, queries.jsonl and qrels/SPLIT.tsv."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxtn.corpus.container import Corpus
from jaxtn.corpus.formats.files import find_first_file
from jaxtn.corpus.formats.read_options import ReadOptions, find_name
from jaxtn.corpus.formats.sources import load_source

Qrels = dict[str, dict[str, int]]


class Collection(NamedTuple):
    """Documents, query texts by id, and for each query the relevance of its judged documents."""

    corpus: Corpus
    queries: dict[str, str]
    qrels: Qrels


def read_judgements(directory: Path, split: str | None, encoding: str) -> tuple[dict[str, str], Qrels]:
    """Return the queries and the relevance judgements of one split."""
    source = find_first_file(directory, "queries.jsonl") or directory / "queries.jsonl"
    corpus = load_source(source, ReadOptions("text", default_id="_id", encoding=encoding))
    queries = dict(zip(corpus.ids, corpus.texts or [], strict=True))
    files = {path.name.split(".")[0]: path for path in sorted(directory.glob("qrels/*.tsv*"))}
    if not files and split is None:
        return queries, {}
    path = files[find_name(split or (next(iter(files)) if len(files) == 1 else "test"), files, "split")]
    table = pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False, encoding=encoding)
    scores = pd.to_numeric(table.iloc[:, -1], errors="coerce")
    if table.shape[1] != 3 or scores[1:].isna().any():  # The first row may be a header.
        raise ValueError(f"{path}: expected QUERY_ID<tab>DOC_ID<tab>SCORE on every line")
    qrels: Qrels = {}
    for query, document, score in table.assign(score=scores).dropna()[[0, 1, "score"]].to_numpy():
        qrels.setdefault(query.strip(), {})[document.strip()] = int(score)
    if missing := sorted(set(qrels) - set(queries)):
        raise ValueError(f"{path} judges query {missing[0]!r}, which is not in queries.jsonl")
    return {name: text for name, text in queries.items() if name in qrels}, qrels
