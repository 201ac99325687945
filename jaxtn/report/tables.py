"""The contents of the report, as tidy tables."""

import hashlib
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxtn
from jaxtn.corpus.splits import hash_rows
from jaxtn.estimators.katz import KatzModel
from jaxtn.estimators.topic_extraction import has_training_rows
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.grouping.clustering import cluster_embedding, score_marker_terms
from jaxtn.report.layout import document_map
from jaxtn.scoring.ranking import find_top_positive
from jaxtn.topics.effects.clusters import find_group_clusters
from jaxtn.topics.groups import assign_groups
from jaxtn.topics.model import TopicDocuments, get_terms, join_terms

_MAX_MAP_POINTS = 5_000  # The map shows a sample of a larger corpus.
_TOPIC_TERMS, _BURSTY_TERMS, _CLUSTER_TERMS = 30, 100, 8  # Lengths of the term lists.
NO_TEXT_MIN_DF = 5  # With `text=False`, terms in fewer documents are omitted, as they could identify one.
_PACKAGES = ("jax", "jaxlib", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib", "pystemmer")
_FIT_ATTRIBUTES = ("status", "rank", "max_rank", "strength", "lam", "edge", "objective", "gap", "n_iter")
_OMITTED_PARAMETERS = ("checkpoint", "verbose")  # They do not affect the result.
Tables = dict[str, pd.DataFrame]


class Report(NamedTuple):
    """The resolved arguments of `write_report`."""

    model: TraceNormModel | None  # None for saved topics.
    documents: TopicDocuments
    n_clusters: int
    by: Any
    trend: dict[str, Any]  # The arguments over, period and date_format of `prevalence`.
    cluster: Any
    columns: list[str]  # The only metadata columns that the report may contain.
    text: bool
    stability: bool


def build_tables(report: Report) -> Tables:
    """Return the report's tables by name, omitting those that do not apply."""
    model, documents = report.model, report.documents
    corpus, nonempty_rows = documents.corpus, np.flatnonzero(documents.has_terms)
    if not len(nonempty_rows):
        raise ValueError("there is nothing to report: no document has any of the model's terms")
    groups = assign_groups(corpus, report.by, **report.trend)
    clusters = find_group_clusters(corpus, report.cluster, groups, documents.shares)  # For every interval.
    topics, overall = documents.summary(), documents.prevalence(cluster=clusters)
    stability = {"stability": documents.topics.stability} if report.stability else {}
    topics = overall.loc[:, :"high"].assign(coherence=topics["coherence"], **stability, terms=topics["terms"])
    shares = documents.table(report.columns)
    if not report.text:
        shares = shares.loc[:, "main_topic":].reset_index(names="row", allow_duplicates=True)
    tables = {
        "topics": topics.join(overall[["cluster", "sources"]]),
        "terms": documents.topics.term_table(_TOPIC_TERMS),
        "passages": documents.passages() if report.text else None,
        "shares": shares,
        "groups": documents.prevalence(report.by, cluster=clusters) if "group" in groups else None,
        "trend": documents.prevalence(**report.trend, cluster=clusters) if "period" in groups else None,
        "bursty": _build_bursty_table(report),
    }
    if model:
        tables |= {"path": model.path_, "spectrum": model.path_spectrum_, "history": model.history_}
    embedding = _embed_documents(model, documents)
    if np.ptp(embedding[nonempty_rows], axis=0).any():
        rows = _sample_map_rows(embedding, nonempty_rows)
        x, y = document_map(embedding[rows]).T
        keys = {"row": rows} | ({"id": corpus.ids[rows]} if report.text else {})
        tables["map"] = pd.DataFrame(keys).assign(x=x, y=y).sort_values("row", ignore_index=True)
        tables["clusters"], labels = _cluster_documents(report, embedding)
        tables["members"] = shares.iloc[:, :1].assign(cluster=pd.Series(labels, nonempty_rows, "Int64"))
    options = {"topics": len(topics), "clusters": report.n_clusters, "by": None}
    options |= (report.trend if "period" in groups else {}) | groups.attrs
    tables["settings"] = _build_settings_table(report, options)
    return {name: table for name, table in tables.items() if table is not None and len(table)}


def _build_bursty_table(report: Report) -> pd.DataFrame | None:
    corpus = report.documents.corpus
    if (corpus.counts.data % 1).any():  # Katz's model requires integer counts.
        return None
    table = KatzModel(order=2).fit(corpus).burstiest(corpus.shape[1])
    mask = (table["residual_idf"] > 0) & (table["df"] >= (1 if report.text else NO_TEXT_MIN_DF))
    return table.loc[mask, :"topical_burstiness"].head(_BURSTY_TERMS).reset_index(drop=True)


def _embed_documents(model: TraceNormModel | None, documents: TopicDocuments) -> np.ndarray:
    """Fold in the documents, unless they are the training data. With no model, use their root shares."""
    corpus = documents.corpus
    if model is None:
        return np.sqrt(documents.shares)
    has_same_ids = model.ids_ is not None and np.array_equal(corpus.ids, model.ids_)
    if has_same_ids and has_training_rows(model, corpus) and not model.levels_:
        return model.distributions().left
    return model.distributions(corpus.counts, corpus.metadata).left


def _sample_map_rows(embedding: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a systematic sample of `rows`, selected and ordered only by their embeddings."""
    keys, size = np.einsum("ik,k->i", embedding, np.cos(np.arange(embedding.shape[1]))), _MAX_MAP_POINTS
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return rows if len(rows) <= size else rows[(2 * np.arange(size) + 1) * len(rows) // (2 * size)]


def _cluster_documents(report: Report, embedding: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a row for each cluster, and the cluster label of each non-empty document."""
    model, documents = report.model, report.documents
    corpus, mask = documents.corpus, documents.has_terms
    counts, embedding = corpus.counts[mask], embedding[mask, : model.rank_ if model else None]
    n_clusters = min(report.n_clusters, len(embedding))
    labels = cluster_embedding(embedding, n_clusters, None if model and model.levels_ else counts).labels
    min_df = 1 if report.text else NO_TEXT_MIN_DF
    scores = score_marker_terms(counts, labels) * ((counts > 0).sum(axis=0) >= min_df)
    vocabulary = get_terms(corpus.vocabulary, np.arange(corpus.shape[1]))
    shares = pd.DataFrame(documents.shares[mask]).groupby(labels).mean()
    summary = {
        "cluster": shares.index,
        "documents": np.bincount(labels),
        "terms": list(map(join_terms, find_top_positive(scores, vocabulary, _CLUSTER_TERMS))),
        "topic": (main_topics := shares.idxmax(axis="columns")),
        "name": [documents.topics.names[topic] for topic in main_topics],
        "share": shares.max(axis="columns"),
    }
    return pd.DataFrame(summary), labels


def _build_settings_table(report: Report, options: dict[str, Any]) -> pd.DataFrame:
    """Return the settings and versions that reproduce the report, as rows of section, name and value."""
    model, corpus = report.model, report.documents.corpus
    sections: dict[str, dict[str, Any]] = {}
    sections["data"] = {
        "documents": len(corpus),
        "source documents": len(set(corpus.sources)),
        "terms": corpus.shape[1],
        "tokens": corpus.counts.sum(),
        "tokens left out": corpus.unknown.sum(),
        "documents in the fit": len(model.lengths_) if model and model.has_documents_ else "not saved",
        "checksum of the counts": hashlib.sha256(np.sort(hash_rows(corpus.counts))).hexdigest()[:16],
    }
    if encoder := report.documents.topics._reader.encoder_:
        tokenizer = encoder.tokenizer
        sections["tokens"] = vars(tokenizer) | {"stop_words": f"{len(tokenizer.stop_words)} words"}
    if model:
        parameters = model.get_params(deep=False)
        sections["model"] = {key: parameters[key] for key in parameters if key not in _OMITTED_PARAMETERS}
        sections["fit"] = {name: getattr(model, f"{name}_") for name in _FIT_ATTRIBUTES}
        if model.status_ == "rank-limited":
            sections["fit"]["rank"] = f"{model.rank_} (limited by max_rank)"
    versions = {name: package.version for name in _PACKAGES for package in metadata.distributions(name=name)}
    versions = {"jaxtn": jaxtn.__version__, "python": platform.python_version()} | versions
    sections |= {"report": options, "versions": versions}
    rows = [(title, key, _format_setting(items[key])) for title, items in sections.items() for key in items]
    return pd.DataFrame(rows, columns=["section", "name", "value"])


def _format_setting(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return Path(value).name
    if callable(value) and not isinstance(value, type):  # Its repr could reveal a file path.
        return "your own function"
    return f"{value:.12g}" if isinstance(value, float | np.floating) else str(value)
