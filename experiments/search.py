"""Every scorer of `Searcher` against bm25s and tf-idf, on judged queries, titles and known items."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import Stemmer
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

from experiments import datasets
from experiments.harness import Context
from jaxtn.corpus import Corpus, read_beir, read_corpus
from jaxtn.corpus.formats.beir import Qrels
from jaxtn.estimators.searcher import Searcher
from jaxtn.scoring.ranking import evaluate, find_top_k

Scorer = Callable[[list[str]], np.ndarray]
Task = tuple[dict[str, str], Qrels]
Collection = tuple[str, Corpus, dict[str, Task]]
REQUESTS = (
    "Please send me reports or reviews on the following. {} Anything related would be of some help.",
    "My current project needs background reading: {} Both theory and practical experience are welcome.",
    "We are looking for published studies, old or new, that address this question: {}",
)
KNOWN_ITEMS = 300  # The queries of each known-item task.
DEPTH = 1000  # The results that are evaluated for each query.


def _load_collections(context: Context) -> Iterator[Collection]:
    """Yield BEIR directories with their judged queries, and other corpora with their labels as queries."""
    sources = context.requested_corpora or (
        [datasets.SAMPLE] if context.quick else ["cranfield", "med", "reuters", "bbc"]
    )
    for source in sources:
        directory = Path(source) if Path(source).is_dir() else (context.data or Path()) / "ir" / source
        if (directory / "queries.jsonl").is_file():
            corpus, queries, qrels = read_beir(directory)
            yield (
                directory.name,
                corpus,
                {"judged": (queries, qrels), **_build_known_item_tasks(corpus, context.seed)},
            )
            yield from _truncate_collection(directory.name, corpus, (queries, qrels), context.seed)
        elif datasets.has_text(source, context.data):
            corpus = datasets.load_corpus(source, context.data, context.quick)
            yield (
                datasets.get_short_name(source),
                corpus,
                _build_label_task(corpus) | _build_known_item_tasks(corpus, context.seed),
            )
            yield _build_headline_task(datasets.get_short_name(source), corpus, context.seed)
        else:
            raise FileNotFoundError(
                f"cannot find {source}: pass --data DIRECTORY, or --corpus and a BEIR directory"
            )


def _get_title(text: str) -> str:
    return re.split(r"\s?\. |\n", text.strip(), maxsplit=1)[0]


def _replace_texts(corpus: Corpus, texts: list[str]) -> Corpus:
    return read_corpus(pd.DataFrame({"id": corpus.ids, "text": texts}), text="text", id="id")


def _truncate_collection(name: str, corpus: Corpus, task: Task, seed: int) -> Iterator[Collection]:
    """Truncate records to their first sentence: all of them, half at random, or mostly non-relevant ones.

    The last is like a catalog whose older records lack abstracts, and whose judges favor the others. It
    keeps every fourth query, or 15 of them, so that many records are relevant to none.
    """
    draws, (queries, qrels) = np.random.default_rng([seed, 1]).random(len(corpus)), task
    subset = list(queries)[:: int(np.clip(len(queries) // 15, 1, 4))]
    relevant_mask = np.isin(
        corpus.ids, [row for query in subset for row, score in qrels[query].items() if score > 0]
    )
    for kind, share, query_ids in (
        ("titles", 1, list(queries)),
        ("half titles", 0.5, list(queries)),
        ("catalogue", np.where(relevant_mask, 0.15, 0.6), subset),
    ):
        texts = [
            _get_title(text) if cut else text for text, cut in zip(corpus.texts, draws < share, strict=True)
        ]
        judged = {query: qrels[query] for query in query_ids}
        verbose = {
            query: REQUESTS[n % len(REQUESTS)].format(queries[query]) for n, query in enumerate(query_ids)
        }
        tasks = {
            "judged": ({query: queries[query] for query in query_ids}, judged),
            "wordy": (verbose, judged),
        }
        yield f"{name}, {kind}", _replace_texts(corpus, texts), tasks


def _build_headline_task(name: str, corpus: Corpus, seed: int) -> Collection:
    """Keep only the headlines, and query each by the first fifty words of its story."""
    titles = list(map(_get_title, corpus.texts))
    stories = [
        text.strip()[len(title) :].split()[:50] for text, title in zip(corpus.texts, titles, strict=True)
    ]
    rows = np.random.default_rng(seed).permutation(np.flatnonzero([len(story) >= 20 for story in stories]))
    queries = {corpus.ids[row]: " ".join(stories[row]) for row in rows[:KNOWN_ITEMS]}
    tasks = {"story": (queries, {query: {query: 1} for query in queries})} if queries else {}
    return f"{name}, titles", _replace_texts(corpus, titles), tasks


def _build_label_task(corpus: Corpus) -> dict[str, Task]:
    if corpus.labels is None:
        return {}
    groups = pd.Series(corpus.ids).groupby(corpus.labels)
    qrels = {str(label): dict.fromkeys(ids, 1) for label, ids in groups if label and len(ids) >= 10}
    return {"labels": ({label: label for label in qrels}, qrels)} if qrels else {}


def _build_known_item_tasks(corpus: Corpus, seed: int) -> dict[str, Task]:
    """Query a document by its own words: two rare ones, three of any kind, or those and a noise word."""
    words, rng = read_corpus(corpus, min_df=1), np.random.default_rng(seed)
    df, tasks = (words.counts > 0).sum(axis=0), {}
    candidates = np.flatnonzero(np.diff(words.counts.indptr) >= 10)
    for name, size, power, noise_count in (
        ("2 rare words", 2, 3, 0),
        ("3 words", 3, 0, 0),
        ("3 words, 1 stray", 3, 0, 1),
    ):
        queries = {}
        for row in rng.choice(candidates, min(KNOWN_ITEMS, len(candidates)), replace=False):
            cells = words.counts[[row]]
            weights = cells.data * np.log((1 + len(corpus)) / df[cells.indices]) ** power
            terms = rng.choice(cells.indices, size, replace=False, p=weights / weights.sum())
            noise = rng.choice(len(df), noise_count, p=df / df.sum())
            queries[corpus.ids[row]] = " ".join(words.vocabulary[[*terms, *noise]])
        tasks[name] = queries, {query: {query: 1} for query in queries}
    return tasks


def _build_scorers(corpus: Corpus) -> Iterator[tuple[str, Scorer]]:
    import bm25s

    def stem_texts(texts: list[str]) -> list[list[str]]:
        options = {"stopwords": sorted(ENGLISH_STOP_WORDS), "return_ids": False, "show_progress": False}
        return bm25s.tokenize(texts, stemmer=Stemmer.Stemmer("english"), **options)

    baseline, documents = bm25s.BM25(k1=1.5, b=0.75), stem_texts(corpus.texts)
    baseline.index(documents, show_progress=False)
    yield (
        "bm25s",
        lambda texts: np.array([baseline.get_scores(terms or ["?"]) for terms in stem_texts(texts)]),
    )
    vectorizer = TfidfVectorizer(analyzer=list, sublinear_tf=True)
    weights = vectorizer.fit_transform(documents)
    yield "tf-idf", lambda texts: (vectorizer.transform(stem_texts(texts)) @ weights.T).toarray()
    for scorer in ("bm25", "entropy", "lsa", "tracenorm"):
        searcher = Searcher(scorer).fit(corpus)
        yield scorer, searcher.scores
    searcher.index_ = searcher.index_._replace(feedback=0)
    yield "tracenorm, no feedback", searcher.scores


def _evaluate_scorer(
    scorer: Scorer, ids: np.ndarray, queries: dict[str, str], qrels: Qrels
) -> dict[str, float]:
    import ir_measures

    scores = scorer(list(queries.values()))
    ranked = zip(queries, scores, find_top_k(scores, DEPTH), strict=True)
    run = {query: dict(zip(ids[best], row[best].tolist(), strict=True)) for query, row, best in ranked}
    means, reference = evaluate(run, qrels).mean(), ir_measures.calc_aggregate([ir_measures.AP], qrels, run)
    return {"map": means["AP"], "ir_measures_map": reference[ir_measures.AP], "ndcg_10": means["nDCG@10"]}


def draw_figure(table: pd.DataFrame) -> Figure:
    table = table.assign(case=table["corpus"] + ": " + table["task"])
    figure = Figure((8, 1 + 0.22 * table["case"].nunique()), layout="constrained")
    axis = figure.subplots()
    for scorer, rows in table[table["scorer"] != "bm25s"].groupby("scorer", sort=False):
        axis.plot(rows["over_bm25s"], rows["case"], "o" if scorer == "tracenorm" else ".", label=scorer)
    axis.axvline(1, color="gray", linewidth=0.5)
    axis.set(xlabel="MAP over that of bm25s")
    axis.invert_yaxis()
    axis.legend(fontsize="small")
    return figure


def run(context: Context) -> None:
    """Record MAP to depth 1000. For a known item, that is the mean reciprocal rank."""
    rows = []
    for name, corpus, tasks in _load_collections(context):
        for label, scorer in _build_scorers(corpus) if tasks else ():
            for task, (queries, qrels) in tasks.items():
                measures = _evaluate_scorer(scorer, corpus.ids, queries, qrels)
                rows.append(
                    {"corpus": name, "task": task, "scorer": label, "queries": len(queries), **measures}
                )
    table = pd.DataFrame(rows)
    table["over_bm25s"] = table["map"] / table.groupby(["corpus", "task"])["map"].transform("first")
    context.record("search", table.sort_values(["corpus", "task"], kind="stable"), draw_figure)
