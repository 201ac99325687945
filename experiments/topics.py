"""Topics: their coherence and reproducibility, their distance from a known truth, and the effect of seeds.

`topics` has twenty topics of ten terms, with their coherence on the test documents under three rankings:
each method's default; its top 25 terms reranked by their mean NPMI; and jaxtn's rule, applied to its weights.
`kept_reordered` is the fraction of terms that a second run retains, once topics are matched one to one. That
run lacks one document and the least frequent term, and has the columns permuted, which also changes every
random initialization, including jaxtn's. `kept_subsample` is the same for a run on 80% of the documents. LDA
ranks terms by p log(p / unigram). NMF uses whichever initialization is more coherent on the training rows.

`topics_truth` samples documents from LDA, in two groups that differ in one topic, and reports total
variations from the truth, and the estimated difference over the true one. `topics_addresses` uses the State
of the Union addresses. `topics_speed` times complete commands on raw texts, in new processes with no cache.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score

from experiments import topic_models
from experiments.datasets import Split
from experiments.figures import bars
from experiments.harness import Context, timed
from jaxtn.corpus import read_corpus
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.scoring.coherence import compute_pair_npmi, diversity, npmi
from jaxtn.scoring.perplexity import unigram
from jaxtn.scoring.ranking import find_top_k
from jaxtn.topics.fitting.mixture import normalize_rows_l1
from jaxtn.topics.fitting.stability import match_term_lists
from jaxtn.topics.fitting.terms import compute_tie_order, score_terms

TOPICS, TERMS, RERANKED = 20, 10, 25  # Topics, terms that are scored, and candidates for reranking.
# Topics, documents, terms, tokens in a document, and the Dirichlet prior on its shares.
LDA_SETTINGS = {
    "sparse": (12, 1500, 2000, 100, 0.2),
    "short": (8, 2000, 1000, 25, 0.1),
    "mixed": (6, 800, 1000, 200, 1.0),
}
ADDRESS_TOPICS, PASSAGE_WORDS, SEEDS = 15, 200, ["immigration", "border"]


class RankedTerms(NamedTuple):
    top_columns: np.ndarray  # Topics x 25 columns, by the method's default ranking.
    by_our_rule: np.ndarray  # The same, by `score_terms`.
    status: str = ""


def fit_jaxtn(train: sparse.csr_array, _: int) -> RankedTerms:
    model = TraceNormModel().fit(train)
    top_columns = model.topics(TOPICS).top_columns(RERANKED)
    return RankedTerms(top_columns, top_columns, model.status_)


def fit_lda(train: sparse.csr_array, seed: int) -> RankedTerms:
    topics = topic_models.fit_gibbs_lda(train, TOPICS, seed=seed)
    return RankedTerms(
        find_top_k(topics * np.log(topics / unigram(train)), RERANKED), rank_with_jaxtn_rule(topics, train)
    )


def fit_nmf(train: sparse.csr_array, seed: int) -> RankedTerms:
    weights = TfidfTransformer(sublinear_tf=True).fit_transform(train)
    models = (NMF(TOPICS, init=init, random_state=seed, max_iter=500) for init in ("nndsvda", "random"))
    best = max(
        (model.fit(weights).components_ for model in models),
        key=lambda h: npmi(find_top_k(h, TERMS), train).mean(),
    )
    return RankedTerms(find_top_k(best, RERANKED), rank_with_jaxtn_rule(best, train))


def rank_with_jaxtn_rule(weights: np.ndarray, train: sparse.csr_array) -> np.ndarray:
    """Treat `weights` as the counts of topics of equal size, and rank the terms as jaxtn does."""
    term_counts = normalize_rows_l1(weights) * train.sum() / len(weights)
    order = compute_tie_order(train.sum(axis=0), None)
    return find_top_k(score_terms(term_counts, term_counts.sum(axis=0), train, order), RERANKED)


def rerank_by_npmi(top_columns: np.ndarray, train: sparse.csr_array) -> np.ndarray:
    presence, lists = sparse.csc_array(train > 0, dtype=float), []
    for columns in top_columns:
        joint = (presence[:, columns].T @ presence[:, columns]).toarray() / train.shape[0]
        pairs = compute_pair_npmi(joint, np.outer(np.diag(joint), np.diag(joint)))
        lists.append(columns[np.argsort(np.diag(pairs) - pairs.sum(axis=1), kind="stable")[:TERMS]])
    return np.array(lists)


def compare_methods(split: Split, seed: int) -> Iterator[dict[str, Any]]:
    train, rng = split.train, np.random.default_rng(seed)
    rows, columns = rng.permutation(train.shape[0]), rng.permutation(train.shape[1])
    columns = columns[columns != train.sum(axis=0).argmin()]
    for name, method in {"jaxtn": fit_jaxtn, "NMF on tf-idf": fit_nmf, "tomotopy LDA": fit_lda}.items():
        result = method(train, seed)
        lists = result.top_columns[:, :TERMS]
        reordered = columns[method(train[rows[1:]][:, columns], seed + 1).top_columns[:, :TERMS]]
        subsample = method(train[rows[: len(rows) * 4 // 5]], seed + 2).top_columns[:, :TERMS]
        yield {
            "corpus": split.name,
            "method": name,
            "status": result.status,
            "coherence": npmi(lists, split.test).mean(),
            "reranked": npmi(rerank_by_npmi(result.top_columns, train), split.test).mean(),
            "by_our_rule": npmi(result.by_our_rule[:, :TERMS], split.test).mean(),
            "distinct": diversity(lists.tolist()),
            "kept_reordered": match_term_lists(lists, reordered)[2].mean(),
            "kept_subsample": match_term_lists(lists, subsample)[2].mean(),
        }


def evaluate_recovery(name: str, seed: int, quick: bool) -> Iterator[dict[str, Any]]:
    k, documents, terms, length, alpha = LDA_SETTINGS[name]
    documents //= 10 if quick else 1
    rng, zipf = np.random.default_rng(seed), np.arange(1, terms + 1) ** -0.8
    truth, treated = rng.dirichlet(0.05 * terms * normalize_rows_l1(zipf), k), np.arange(documents) % 2 == 1
    shares = normalize_rows_l1(rng.gamma(alpha * (1 + 2 * np.outer(treated, np.arange(k) == 0))))
    counts = sparse.csr_array(
        rng.multinomial(rng.poisson(length, documents) + 1, shares @ truth).astype(float)
    )
    topics = TraceNormModel().fit(counts).topics(k)
    methods = {
        "jaxtn": (topics.probabilities, topics.shares()),
        "tomotopy LDA": topic_models.fit_gibbs_lda_with_shares(counts, k, 50 if quick else 1000, seed),
    }
    for method, (probabilities, estimates) in methods.items():
        distances = np.abs(truth[:, None] - probabilities).sum(axis=2) / 2
        indices, matches = optimize.linear_sum_assignment(distances)
        estimates = estimates[:, matches]
        estimated, planted = (s[treated, 0].mean() - s[~treated, 0].mean() for s in (estimates, shares))
        errors = {
            "shares": np.abs(estimates - shares).sum(axis=1).mean() / 2,
            "terms": distances[indices, matches].mean(),
        }
        yield {"corpus": name, "method": method} | errors | {"effect_ratio": estimated / planted}


def evaluate_addresses(path: Path) -> list[dict[str, Any]]:
    speeches, passages = (read_corpus(path, text="text", passage_length=n) for n in (None, PASSAGE_WORDS))
    rows = []
    for name, corpus in {"speeches": speeches, "passages": passages}.items():
        model = TraceNormModel().fit(corpus)
        topics, adjusted = model.topics(ADDRESS_TOPICS), model.topics(ADDRESS_TOPICS, without="president")
        means = pd.DataFrame(topics.shares(passages.texts)).groupby(passages.sources, sort=False).mean()
        seeded = model.topics(ADDRESS_TOPICS, seeds={"seeded": SEEDS})
        presidents = corpus.metadata["president"]
        shuffled = np.random.default_rng(0).permutation(presidents)
        rows.append(
            {
                "fitted_to": name,
                "speech_to_passages": np.abs(topics.shares(speeches.texts) - means).sum(axis=1).mean() / 2,
                "nmi": normalized_mutual_info_score(presidents, topics.shares().argmax(axis=1)),
                "nmi_without": normalized_mutual_info_score(presidents, adjusted.shares().argmax(axis=1)),
                "nmi_by_chance": normalized_mutual_info_score(shuffled, adjusted.shares().argmax(axis=1)),
                "seeded_prevalence": seeded.prevalence[seeded.number("seeded")],
                "seeded_terms": " ".join(seeded.top_terms(TERMS)[seeded.number("seeded")]),
            }
        )
    return rows


def time_commands(path: Path) -> list[dict[str, Any]]:
    def time_command(*arguments: str) -> float:
        command = [sys.executable, "-m", "jaxtn", *arguments, str(path), "--text", "text", "--no-cache"]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))[1]

    with tempfile.TemporaryDirectory() as directory:
        return [
            {
                "fit": time_command("fit", "--out", f"{directory}/model.jaxtn"),
                "topics": time_command("topics"),
            }
        ]


def run(context: Context) -> None:
    for split in context.splits("bbc", "reuters", "20ng"):
        rows = list(compare_methods(split, context.seed))
        context.record("topics", rows, bars("method", "kept_subsample", "terms kept on 80% of the documents"))
    if context.requested_corpora:
        return
    rows = [
        row
        for name in list(LDA_SETTINGS)[: 1 if context.quick else None]
        for row in evaluate_recovery(name, context.seed, context.quick)
    ]
    context.record("topics_truth", rows, bars("method", "shares", "shares' distance from the truth"))
    if context.data and not context.quick and (path := context.data / "metadata" / "sotu.csv.gz").is_file():
        context.record("topics_addresses", evaluate_addresses(path))
    if context.data and not context.quick and (path := context.data / "text" / "bbc.jsonl.gz").is_file():
        context.record("topics_speed", time_commands(path))
