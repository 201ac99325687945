"""`Topics`, the result of `TraceNormModel.topics`, and `TopicDocuments`, which applies them to a corpus."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn import storage
from jaxtn.corpus import Corpus, Encoder
from jaxtn.corpus.formats.read_options import deduplicate_names
from jaxtn.corpus.writing import write_tables
from jaxtn.scoring import coherence
from jaxtn.topics.effects import tables
from jaxtn.topics.effects.clusters import find_clusters, find_group_clusters
from jaxtn.topics.fitting.fitter import TopicFitter
from jaxtn.topics.fitting.mixture import TopicMixture, normalize_rows_l1, smooth_term_counts
from jaxtn.topics.fitting.seeds import Seed
from jaxtn.topics.fitting.stability import compute_stability
from jaxtn.topics.fitting.terms import compute_frex, compute_tie_order, rank_terms
from jaxtn.topics.groups import assign_groups, get_column, mask_blanks, select_named_columns
from jaxtn.topics.passages import select_passages

MAX_TOPICS = 2_000
_DROPPED = -1  # The topic number of a component whose topic was dropped.
_NAME_TERMS, _REPR_TERMS = 3, 8  # Top terms in a default name, and in a line of `repr`.
_PASSAGE_TERMS = 30  # Top terms by which passages are scored.
# A variable with one of these names gets a suffix in the table of margins.
_MARGIN_COLUMNS = "topic name variable value estimate low high p se dof method documents sources cluster"
_EXPORT_HEADERS = {  # The prefix by which each file of a previous export is recognized.
    "topics.csv": "topic,name,prevalence,coherence,exclusivity,stability,terms",
    "beta.csv": "term,topic,name,beta",
    "gamma.csv": "document,topic,name,gamma",
    "documents.csv": "document,source,length,unexplained",
}
Topic = int | str


class CorpusBuilder(Protocol):
    """Converts any input to a Corpus in the model's vocabulary."""

    vocabulary_: np.ndarray | None
    encoder_: Encoder | None

    def build_corpus(self, X: Any, metadata: Any = None) -> Corpus: ...


@storage.storable(
    "Topics",
    _component_topics="_owners",
    _component_prevalence="_sizes",
    _training_tokens="_tokens",
    _fitter="_source",
    _cache="_measured",
)
@dataclass(frozen=True, eq=False, repr=False)
class Topics:
    """A mixture of topics, as `TraceNormModel.topics` returns it: each is a distribution over the terms.

    Topics are numbered from 0 by decreasing prevalence, and have that number in every result. Every method
    that takes a topic number also takes its name. An edit returns new topics, and does not modify these.

    Attributes:
        probabilities: topics x terms, P(term | topic), in the columns of `vocabulary`.
        prevalence: each topic's mean share of the non-empty training documents.
        stability: how well each topic recurs in resamples of the documents, from 0 to 1.
        names, labels: such as "Economy" and "3: Economy". A topic with None in `given_names` is named by its
            top terms.
        n_found: how many topics the model supports. The rest list the most frequent terms and have no share.

    Example:
        >>> import jaxtn
        >>> texts = ["cats chase mice", "mice fear cats", "banks lend money", "money fills banks"] * 4
        >>> model = jaxtn.TraceNormModel(0.5).fit(texts)
        >>> topics = model.topics(2, seeds={"Pets": ["cats"], "Money": ["banks"]})
        >>> topics.shares(["cats chase cats and mice"])[0, topics.number("Pets")].round(1)
        np.float64(1.0)
        >>> topics.unexplained(["cats bake cakes"]).round(1).tolist(), topics.stability.shape
        ([0.7], (2,))
        >>> topics.merge(["Pets", "Money"], "All").split("All").names
        ['All 1', 'All 2']
        >>> topics.export("tidy", texts)
        >>> topics.rename({"Pets": "Animals"}).drop("Money").save("topics.jaxtn")
        >>> jaxtn.load("topics.jaxtn").labels
        ['0: Animals']
    """

    _reader: CorpusBuilder
    _mixture: TopicMixture
    _component_topics: np.ndarray  # The topic number of each mixture component, or _DROPPED.
    _component_prevalence: np.ndarray
    _training_tokens: np.ndarray | None  # Training documents x components. Never saved.
    given_names: list[str | None]
    _fitter: TopicFitter | None  # Never saved.
    _seeds: list[Seed]  # Never saved.
    _cache: dict[str, np.ndarray]  # The components' stability, once computed. Edited copies share it.

    def __len__(self) -> int:
        return len(self.given_names)

    def __repr__(self) -> str:
        rows = enumerate(zip(self.prevalence, self.given_names, self.top_terms(_REPR_TERMS), strict=True))
        return "\n".join(
            f"{number:3} {share:6.1%}  {f'{name}: ' if name else ''}{join_terms(terms)}"
            for number, (share, name, terms) in rows
        )

    @property
    def vocabulary(self) -> np.ndarray | None:
        """The term of each column of `probabilities`, or None after a fit on unnamed columns."""
        return self._reader.vocabulary_

    @property
    def n_found(self) -> int:
        """How many of the topics the model supports. The others have no share of any document."""
        return int(self._component_topics.max()) + 1

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Topics x terms: P(term | topic). Each row sums to 1."""
        return smooth_term_counts(self._fill_empty_topics(self._term_counts), self._mixture.observed_mask)

    @cached_property
    def prevalence(self) -> np.ndarray:
        """Each topic's mean share of the non-empty training documents."""
        if self._training_tokens is None:
            return normalize_rows_l1(self._membership @ self._component_prevalence)
        return _compute_mean_shares(self._training_tokens @ self._membership.T)

    @property
    def stability(self) -> np.ndarray:
        """How well each topic recurs, from 0 to 1, in fits to four halves of the documents.

        A half scores the minimum of two values: the fraction of the topic's top 10 terms that are in its
        match's top 20, and the correlation of their shares in the other half. The trace-norm model is not
        refitted. The first access takes about as long as three fits of the topics.
        """
        if "stability" not in self._cache:
            assert self._fitter is not None  # Loaded topics already have their stability.
            self._cache["stability"] = compute_stability(self._fitter, self._mixture, self._seeds)
        return self._component_weights @ self._cache["stability"]

    @cached_property
    def names(self) -> list[str]:
        """Each topic's given name, or else its top terms, such as "oil, barrel, opec"."""
        pairs = zip(self.given_names, self.top_terms(_NAME_TERMS), strict=True)
        return [name or join_terms(terms) for name, terms in pairs]

    @property
    def labels(self) -> list[str]:
        """Each topic's number and name, such as "3: Economy" or "4: oil, barrel, opec"."""
        return [f"{number}: {name}" for number, name in enumerate(self.names)]

    def number(self, topic: Topic) -> int:
        """Return the number of `topic`, which is a number, a name or a label."""
        if isinstance(topic, str):
            for candidates in (self.names, self.labels, [str(number) for number in range(len(self))]):
                if topic in candidates:
                    return candidates.index(topic)
        elif np.ndim(topic) == 0 and np.asarray(topic).dtype.kind in "iu" and 0 <= topic < len(self):
            return int(topic)
        names = "".join(f", {name!r}" for name in self.given_names if name)
        raise ValueError(f"there is no topic {topic!r}: the topics are 0 to {len(self) - 1}{names}")

    def top_columns(self, n: int = 10, by: str = "weight") -> np.ndarray:
        """Return topics x n column indices, best first. A term with no training token is never listed."""
        check_count("the number of terms", n)
        return rank_terms(self._score_terms(by), self._tie_order, n)

    def top_terms(self, n: int = 10, by: str = "weight") -> list[list]:
        """Return each topic's top `n` terms, or their column indices if the model has no vocabulary.

        Args:
            n: how many.
            by: "weight" favors terms that are frequent in the topic, are exclusive to it, and co-occur.
                "probability", "frex" and "lift" are as in stm.
        """
        return get_terms(self.vocabulary, self.top_columns(n, by)).tolist()

    def term_table(self, n: int = 10, by: str = "weight") -> pd.DataFrame:
        """Return a row for each of each topic's top `n` terms. `by` is as in `top_terms`.

        The columns are topic, name, rank (from 1), term, weight (the score that ranks the terms) and
        probability, which is P(term | topic).
        """
        columns = self.top_columns(n, by)
        topics, ranks = np.indices(columns.shape).reshape(2, -1)
        columns = columns.ravel()
        return pd.DataFrame({"topic": topics}).assign(
            name=np.array(self.names, object)[topics],
            rank=ranks + 1,
            term=get_terms(self.vocabulary, columns),
            weight=self._score_terms(by)[topics, columns],
            probability=self.probabilities[topics, columns],
        )

    def coherence(self, X: Any, n: int = 10) -> np.ndarray:
        """Return the NPMI of each topic's top `n` terms in `X`, from -1 to 1. Held-out `X` is less biased."""
        return coherence.npmi(self.top_columns(n).tolist(), self._reader.build_corpus(X).counts)

    def diversity(self, n: int = 10) -> float:
        """Return the fraction of all the topics' top `n` terms that are distinct."""
        return coherence.diversity(self.top_columns(n).tolist())

    def exclusivity(self, n: int = 10) -> np.ndarray:
        """Return the mean, over each topic's top `n` terms, of the topic's fraction of the term's tokens."""
        columns = self.top_columns(n)
        return (np.take_along_axis(self._term_counts, columns, 1) / self._term_totals[columns]).mean(axis=1)

    def shares(self, X: Any = None, metadata: Any = None) -> np.ndarray:
        """Return documents x topics: the expected proportions of each document's tokens. Rows sum to 1.

        They depend only on the document's tokens. One that is empty or all boilerplate gets `prevalence`.

        Args:
            X: a Corpus, texts or counts. By default, the training documents.
            metadata: has no effect on the shares.
        """
        counts = None if X is None else self._reader.build_corpus(X, metadata).counts
        tokens = self._training_tokens if counts is None else self._mixture.count_component_tokens(counts)
        if tokens is None:
            raise ValueError("X=None, but saved topics contain no documents: pass them, as in shares(X)")
        shares = normalize_rows_l1(tokens @ self._membership.T)
        return np.where(shares.any(axis=1, keepdims=True), shares, self.prevalence)

    def unexplained(self, X: Any) -> np.ndarray:
        """Return the fraction of each document of `X` that no topic accounts for, or NaN for an empty one.

        That is its out-of-vocabulary words, its boilerplate, the tokens of dropped topics, and those that a
        uniform distribution over the terms explains better than the document's topics do.

        Args:
            X: a Corpus, texts or counts.
        """
        corpus, keep_mask = self._reader.build_corpus(X), self._component_topics != _DROPPED
        tokens = self._mixture.assign_tokens(corpus.counts, include_noise=True).tokens[:, : len(keep_mask)]
        explained = (tokens @ keep_mask.astype(float)) * self._mixture.token_unit
        lengths = corpus.counts.sum(axis=1) + corpus.unknown
        return np.clip(1 - explained / np.where(lengths > 0, lengths, np.nan), 0, 1)

    def topic_counts(self, X: Any, topic: Topic) -> sparse.csr_array:
        """Return documents x terms: the expected part of the counts of `X` that belongs to `topic`."""
        components = np.flatnonzero(self._component_topics == self.number(topic))
        return self._mixture.count_cell_tokens(self._reader.build_corpus(X).counts, components)

    def documents(self, X: Any, metadata: Any = None) -> TopicDocuments:
        """Apply the topics to training or new documents, for tables, passages, prevalence and effects.

        Args:
            X: a Corpus, texts or counts.
            metadata: a table with a row for each document, which replaces the metadata of a Corpus.
        """
        corpus = self._reader.build_corpus(X, metadata)
        return TopicDocuments(self, corpus, self.shares(corpus))

    def rename(self, names: Mapping[Topic, str | None]) -> Topics:
        """Name topics, for every table and figure.

        Args:
            names: topics and their names, such as {3: "Economy"}. None removes a name.
        """
        if not isinstance(names, Mapping):
            raise ValueError(f'names must map topics to names, such as {{3: "Economy"}}, not {names!r}')
        given_names = list(self.given_names)
        for topic, name in names.items():
            if name is not None and not (isinstance(name, str) and name.strip()):
                raise ValueError(f"the name of topic {topic!r} must be a non-blank string, not {name!r}")
            given_names[self.number(topic)] = name
        if duplicates := [name for name in given_names if name and given_names.count(name) > 1]:
            raise ValueError(f"duplicate topic name {duplicates[0]!r}: merge the topics, or rename one")
        return replace(self, given_names=given_names)

    def merge(self, topics: Sequence[Topic], name: str | None = None) -> Topics:
        """Merge several topics into one. Its share of a document is exactly the sum of theirs.

        Args:
            topics: two or more. The result has the lowest of their numbers, and later topics are renumbered.
            name: by default their given names, joined by " + ".
        """
        numbers = self._resolve_numbers(topics)
        if len(numbers) < 2:
            raise ValueError(f"topics must list two or more distinct topics, not {topics!r}")
        name = name or " + ".join(filter(None, (self.given_names[number] for number in numbers))) or None
        return self._reassign_components(numbers[1:], numbers[0]).rename({numbers[0]: name})

    def drop(self, topics: Topic | Sequence[Topic]) -> Topics:
        """Remove one or more `topics`, and renumber later ones. Shares are then of the remaining tokens.

        The tokens of dropped topics count as unexplained, and are not reassigned to other topics.

        Args:
            topics: a number or name, or a list of them.
        """
        result = self._reassign_components(self._resolve_numbers(topics), _DROPPED)
        if not result.n_found:
            raise ValueError(f"cannot drop topics={topics!r}: at least one topic must remain")
        return result

    def split(self, topic: Topic, into: int = 2) -> Topics:
        """Fit `into` topics to the tokens of one. The largest keeps its number, and the others are appended.

        The parts of a topic named "Economy" are named "Economy 1", "Economy 2" and so on.

        Args:
            topic: its number or name.
            into: the number of parts.
        """
        number, fitter, mixture = self.number(topic), self._fitter, self._mixture
        check_count("into", into, low=2, high=MAX_TOPICS)
        if fitter is None:
            raise ValueError("saved topics contain no documents, so cannot be split: split before saving")
        mask, unit = self._component_topics == number, fitter.token_unit
        counts = mixture.count_cell_tokens(fitter.cleaned.counts * unit, np.flatnonzero(mask)) / unit
        topic_fitter = replace(fitter, cleaned=fitter.cleaned._replace(counts=counts))
        if not counts.nnz or len(term_counts := topic_fitter.fit(into).term_counts) < into:
            raise ValueError(f"topic {topic!r} does not contain into={into} distinct topics")
        mixture = mixture._replace(
            term_counts=np.vstack([mixture.term_counts[~mask], term_counts]),
            term_scores=np.vstack([mixture.term_scores[~mask], fitter.score_components(term_counts)]),
        )
        tokens = mixture.count_component_tokens(fitter.counts * unit)
        prevalence, n_found = _compute_mean_shares(tokens), self.n_found
        numbers = np.array([number, *range(n_found, n_found + into - 1)])
        part_ranks = np.argsort(np.argsort(-prevalence[-into:], kind="stable"))
        topics = np.append(self._component_topics[~mask], numbers[part_ranks])
        names = [*self.given_names[:n_found], *[None] * (into - 1), *self.given_names[n_found:]]
        result = Topics(self._reader, mixture, topics, prevalence, tokens, names, fitter, self._seeds, {})
        name = self.given_names[number]
        return result.rename({int(part): name and f"{name} {rank}" for rank, part in enumerate(numbers, 1)})

    def save(self, path: storage.PathLike) -> None:
        """Write the topics, with their names, edits and stability, to `path`. `jaxtn.load` opens the file.

        It contains no per-document data, and computes shares without the trace-norm model.

        Args:
            path: the file, which is replaced atomically.
        """
        storage.write(path, self)

    def to_pyldavis(self, X: Any) -> dict[str, Any]:
        """Return the arguments of `pyLDAvis.prepare` for some documents. Topics keep their numbers.

        Args:
            X: a Corpus, texts or counts.
        """
        corpus, columns = self._reader.build_corpus(X), np.flatnonzero(self.probabilities[0])
        if self.n_found < 2:
            raise ValueError(f"pyLDAvis requires at least two topics, but n_found={self.n_found}")
        return {
            "topic_term_dists": self.probabilities[: self.n_found, columns],
            "doc_topic_dists": self.shares(corpus)[:, : self.n_found],
            "doc_lengths": corpus.counts.sum(axis=1),
            "vocab": [str(term) for term in get_terms(self.vocabulary, columns)],
            "term_frequency": corpus.counts.sum(axis=0)[columns],
            "sort_topics": False,
            "start_index": 0,
            "mds": _compute_topic_coordinates,
        }

    def export(self, output_directory: storage.PathLike, X: Any, keep: Sequence[str] | str = ()) -> None:
        """Write tidy CSV tables of the topics and the documents `X`, for R or a spreadsheet.

        They are topics.csv, beta.csv (topic, term, beta), gamma.csv (document, topic, gamma) and
        documents.csv (length and unexplained). beta and gamma are named as in tidytext.

        Args:
            output_directory: created if it does not exist. Only the files of a previous export are replaced.
            X: a Corpus, texts or counts.
            keep: the metadata columns for documents.csv, which otherwise has only the corpus's label.
        """
        check_export_directory(directory := Path(output_directory))
        documents, columns = self.documents(X), np.flatnonzero(self.probabilities[0])
        corpus, terms, summary = documents.corpus, get_terms(self.vocabulary, columns), documents.summary()
        summary.insert(4, "exclusivity", self.exclusivity())
        summary.insert(5, "stability", self.stability)
        rows = {"document": corpus.ids, "source": corpus.sources, "length": corpus.counts.sum(axis=1)}

        def melt_topics(key: str, labels: Any, column: str, matrix: np.ndarray) -> Iterator[pd.DataFrame]:
            for topic, (name, values) in enumerate(zip(self.names, matrix, strict=True)):
                yield pd.DataFrame({key: labels, "topic": topic, "name": name, column: values})

        parts = {
            "topics": [summary],
            "beta": melt_topics("term", terms, "beta", self.probabilities[:, columns]),
            "gamma": melt_topics("document", corpus.ids, "gamma", documents.shares.T),
            "documents": [documents._join_metadata(pd.DataFrame(rows), () if keep is None else keep)],
        }
        directory.mkdir(exist_ok=True)
        for name, frames in parts.items():
            write_tables(frames, directory / f"{name}.csv")

    @cached_property
    def _membership(self) -> np.ndarray:
        """Topics x components, with a 1 where the component belongs to the topic."""
        return (np.arange(len(self))[:, None] == self._component_topics).astype(np.float64)

    @property
    def _component_weights(self) -> np.ndarray:
        """Topics x components: each component's fraction of its topic's prevalence."""
        return normalize_rows_l1(self._membership * (self._component_prevalence + 1e-12))

    @cached_property
    def _term_counts(self) -> np.ndarray:
        return sparse.csr_array(self._membership) @ self._mixture.term_counts

    @property
    def _term_totals(self) -> np.ndarray:
        return self._mixture.term_counts.sum(axis=0, dtype=np.float64)

    @cached_property
    def _term_scores(self) -> np.ndarray:
        scores = sparse.csr_array(self._component_weights) @ self._mixture.term_scores
        return normalize_rows_l1(self._fill_empty_topics(scores))

    def _score_terms(self, by: str) -> np.ndarray:
        """Return topics x terms: the scores of the ranking `by`."""
        if by not in ("weight", "probability", "frex", "lift"):
            raise ValueError(f"by must be weight, probability, frex or lift, not {by!r}")
        if by in ("weight", "probability"):
            return self._term_scores if by == "weight" else self.probabilities
        totals, scores = self._term_totals[self._tie_order], self.probabilities.astype(np.float64)
        found = scores[: self.n_found, self._tie_order]
        found = compute_frex(found, totals) if by == "frex" else found / totals * totals.sum()
        scores[: self.n_found, self._tie_order] = found
        return scores

    @cached_property
    def _tie_order(self) -> np.ndarray:
        totals = self._term_totals  # Rounded below, so that terms with equal counts are tied.
        return compute_tie_order(np.where(totals > 0, np.round(totals) + 1, 0), self.vocabulary)

    def _fill_empty_topics(self, rows: np.ndarray) -> np.ndarray:
        """Replace the rows of the topics that have no component by the corpus's term counts."""
        return np.where(rows.any(axis=1, keepdims=True), rows, self._mixture.term_counts.sum(axis=0))

    def _resolve_numbers(self, topics: Any) -> list[int]:
        topics = topics if np.iterable(topics) and not isinstance(topics, str) else [topics]
        return sorted({self.number(topic) for topic in topics})

    def _reassign_components(self, numbers: list[int], target: int) -> Topics:
        """Remove the topics `numbers`, move their components to `target`, and renumber the rest from 0."""
        topics = np.where(np.isin(self._component_topics, numbers), target, self._component_topics)
        names = [name for number, name in enumerate(self.given_names) if number not in numbers]
        return replace(self, _component_topics=topics - np.searchsorted(numbers, topics), given_names=names)

    def _get_stored_state(self) -> dict[str, Any]:
        self.stability  # noqa: B018  (Fills the cache: it cannot be computed without the documents.)
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        # Rescaled, the components' prevalence reproduces that of the topics without the documents.
        topics, prevalence = self._component_topics, self._component_prevalence
        scale = self.prevalence / np.maximum(self._membership @ prevalence, 1e-300)
        state["_component_prevalence"] = np.where(topics == _DROPPED, 0, prevalence * scale[topics])
        return state | {"_training_tokens": None, "_fitter": None, "_seeds": []}


@dataclass(frozen=True, eq=False, repr=False)
class TopicDocuments:
    """The result of `Topics.documents`. Every interval treats the topics as fixed.

    Attributes:
        topics: the topics.
        corpus: the documents, in the model's vocabulary.
        shares: documents x topics. Each row sums to 1.

    Example:
        >>> import jaxtn
        >>> from jaxtn.corpus import sample_corpus
        >>> corpus = sample_corpus(100)
        >>> documents = jaxtn.TraceNormModel(1.0, max_rank=8).fit(corpus).topics(3).documents(corpus)
        >>> len(documents.summary()), len(documents.table()), len(documents.passages(2))
        (3, 100, 6)
    """

    topics: Topics
    corpus: Corpus
    shares: np.ndarray

    @property
    def has_terms(self) -> np.ndarray:
        """Mask of the non-empty documents. The others are excluded from every comparison."""
        return self.corpus.counts.sum(axis=1) > 0

    def summary(self, n_terms: int = 10, by: str = "weight") -> pd.DataFrame:
        """Return a row for each topic: its name, its prevalence and coherence in these documents, its terms.

        Args:
            n_terms: how many terms to list, and to measure the coherence of.
            by: their ranking, as in `Topics.top_terms`.
        """
        shares, top_columns = self.shares[self.has_terms], self.topics.top_columns(n_terms, by)
        columns = {
            "topic": range(len(self.topics)),
            "prevalence": shares.mean(axis=0) if len(shares) else np.nan,
            "coherence": coherence.npmi(top_columns.tolist(), self.corpus.counts),
            "terms": [join_terms(terms) for terms in get_terms(self.topics.vocabulary, top_columns)],
        }
        return self._insert_names(pd.DataFrame(columns))

    def table(self, keep: Sequence[str] | str | None = None) -> pd.DataFrame:
        """Return a row for each document.

        The columns are id, source (of a passage), main_topic, main_name (that topic's name), the shares as
        topic_0, topic_1 and so on, unexplained, and the metadata: all of it, or the label and `keep`.
        """
        corpus, names = self.corpus, dict(enumerate(self.topics.names))
        ids = {"id": corpus.ids} | ({"source": corpus.sources} if any(corpus.sources != corpus.ids) else {})
        main_topic = pd.Series(self.shares.argmax(axis=1), dtype="Int64").where(self.has_terms)
        table = pd.DataFrame(ids).assign(main_topic=main_topic, main_name=main_topic.map(names))
        return self._join_metadata(table.join(pd.DataFrame(self.shares).add_prefix("topic_")), keep)

    def correlations(self) -> pd.DataFrame:
        """Return the Pearson correlations of the topics' shares in the non-empty documents.

        The columns are topic, name, topic_0, topic_1 and so on. A constant share has no correlation.
        """
        table = pd.DataFrame(self.shares[self.has_terms]).corr().add_prefix("topic_")
        return self._insert_names(table.reset_index(names="topic"))

    def passages(self, n: int = 3, length: int = 300) -> pd.DataFrame:
        """Return up to `n` quotations for each topic, of at most `length` characters, from different sources.

        The columns are topic, name, rank, row, id, share, start, end and passage, which is exactly
        `corpus.texts[row][start:end]`. For counts, the documents are listed and the last three are empty.

        Args:
            n: the maximum number for each topic.
            length: the maximum number of characters in one.
        """
        check_count("the number of passages", n)
        check_count("length", length)
        terms = self.topics.term_table(_PASSAGE_TERMS)
        return self._insert_names(select_passages(self.corpus, self.shares, terms, n, length))

    def prevalence(
        self,
        by: Any = None,
        over: Any = None,
        *,
        period: str | float = "auto",
        date_format: str | None = None,
        cluster: Any = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Return each topic's mean share and its interval: overall, by group, or over time.

        The columns are topic, name, group (with `by`), period and period_end (with `over`), prevalence, low,
        high, documents, sources (the number of clusters) and cluster (the clustering variable). A missing
        group or date forms a separate group. A group with one cluster has no interval.

        Args:
            by: groups: a metadata column, or a value for each document.
            over: dates or numbers, likewise.
            period: hour, day, week, month, quarter, year or decade; or a bin width for numbers.
            date_format: such as "%d/%m/%Y", or "unix", if the dates are ambiguous.
            cluster: as in `effects`.
            confidence: the confidence level of the intervals.

        Example:
            >>> import jaxtn
            >>> from jaxtn.corpus import sample_corpus
            >>> corpus = sample_corpus(100)
            >>> documents = jaxtn.TraceNormModel(1.0, max_rank=8).fit(corpus).topics(3).documents(corpus)
            >>> documents.prevalence(by="package", cluster="subpackage")["group"].tolist()[:2]
            ['scipy', 'sklearn']
        """
        tables.check_options(confidence)
        groups = assign_groups(self.corpus, by, over, period, date_format)
        clusters = find_group_clusters(self.corpus, cluster, groups, self.shares)
        table = tables.estimate_prevalence(self.shares, groups, clusters, self.has_terms, confidence)
        table.attrs = groups.attrs  # For the axis label of a trend.
        return self._insert_names(table)

    def effects(
        self,
        formula: str,
        cluster: Any = None,
        *,
        contrasts: str | Mapping[str, Sequence[Any]] | None = None,
        joint: bool = False,
        correction: str = "holm",
        confidence: float = 0.95,
        date_format: str | None = None,
    ) -> pd.DataFrame:
        """Regress each topic's share on the metadata, and return a row for each topic and coefficient.

        The columns are topic, name, term, estimate (a difference in share), low, high, p, p_adjusted, se,
        dof (degrees of freedom), method, documents, sources (the number of clusters) and cluster (their
        name). Documents with no terms or a missing value are excluded, with a warning.

        Args:
            formula: such as "party + s(year)", in the notation of R and formulaic. Dates are converted
                to years. An expression inside a term's parentheses is evaluated as Python.
            cluster: a column, or a value for each document: documents with equal values are not independent.
                By default, the column within which a variable of the formula is constant, with a warning, or
                ValueError if the choice is not clear; or else the source documents, which False also selects.
            contrasts: instead of the coefficients, the difference between each pair of a variable's values,
                averaged over the other variables: "party", or {"year": [1960, 2000]}.
            joint: instead, an F test of all the coefficients of each term, such as a spline. The columns
                coefficients and f replace estimate, low, high and se.
            correction: for multiple testing: "holm", or "fdr" (Benjamini and Hochberg).
                It covers all the topics and all the coefficients of one term of the formula.
            confidence: the confidence level of the intervals. They are not corrected.
            date_format: such as "%d/%m/%Y", if the dates are ambiguous.

        Example:
            >>> import jaxtn
            >>> from jaxtn.corpus import sample_corpus
            >>> corpus = sample_corpus(100)
            >>> documents = jaxtn.TraceNormModel(1.0, max_rank=8).fit(corpus).topics(3).documents(corpus)
            >>> documents.effects("package", cluster="subpackage")["term"].tolist()
            ['package[T.sklearn]', 'package[T.sklearn]', 'package[T.sklearn]']
        """
        from jaxtn.topics.effects.design import Design  # formulaic is slow to import.

        tables.check_options(confidence, correction)
        if joint and contrasts is not None:
            raise ValueError(f"joint=True tests the formula's terms, so contrasts cannot be {contrasts!r}")
        design = Design(formula, self.corpus, date_format)
        clusters = find_clusters(self.corpus, cluster, design.variables, self.shares)
        if joint:
            table = tables.compute_joint_tests(design, self.shares, clusters)
        else:
            targets = design.select_coefficients() if contrasts is None else design.build_contrasts(contrasts)
            table = tables.regress_shares(design, self.shares, clusters, targets, confidence)
        return self._insert_names(tables.adjust_p_values(table, table.pop("family"), correction))

    def margins(
        self,
        formula: str,
        at: str | Sequence[str] | Mapping[str, Sequence[Any] | None],
        cluster: Any = None,
        *,
        confidence: float = 0.95,
        date_format: str | None = None,
    ) -> pd.DataFrame:
        """Return each topic's mean share if every document had the values `at`, and kept its other values.

        Use this to interpret a spline or an interaction. There is a row for each combination of values. The
        columns are topic, name, one for each variable, estimate, low, high, and the last six of `effects`.
        A single variable is also in the columns variable and value. A linear model can leave [0, 1].

        Args:
            formula, cluster, confidence, date_format: as in `effects`.
            at: one or more variables, for each of their values or 25 along their range; or a dict such as
                {"year": [1960, 2000], "party": None}, in which None selects those defaults.

        Example:
            >>> import jaxtn
            >>> from jaxtn.corpus import sample_corpus
            >>> corpus = sample_corpus(100)
            >>> documents = jaxtn.TraceNormModel(1.0, max_rank=8).fit(corpus).topics(3).documents(corpus)
            >>> margins = documents.margins("package", at="package", cluster="subpackage")
            >>> margins.groupby("value")["estimate"].sum().round(4).tolist()
            [1.0, 1.0]
        """
        from jaxtn.topics.effects.design import Design

        tables.check_options(confidence)
        design = Design(formula, self.corpus, date_format)
        keys, matrix = design.build_margins(at)
        variables = list(keys)
        keys.columns = deduplicate_names([*_MARGIN_COLUMNS.split(), *variables])[-len(variables) :]
        if len(variables) == 1:
            keys = keys.assign(variable=variables[0], value=keys.iloc[:, 0])
        clusters = find_clusters(self.corpus, cluster, design.variables, self.shares)
        table = tables.regress_shares(design, self.shares, clusters, (keys, matrix), confidence)
        return self._insert_names(table.drop(columns="p"))

    def wording(
        self,
        topic: Topic,
        by: Any,
        cluster: Any = None,
        *,
        n_terms: int = 100,
        correction: str = "holm",
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """Compare the terms that groups use within one topic, regardless of its prevalence in each group.

        There is a row for each group and term, by decreasing estimate, but with the significantly positive
        first and the significantly negative last. The columns are topic, name, group, term, rate (the term's
        share of the group's tokens of the topic), rate_elsewhere (in the other groups), estimate (their
        difference), and the rest as in `effects`. Documents with no group are excluded, with a warning.

        Args:
            topic: its number or name.
            by: groups: a metadata column, or a value for each document.
            cluster, confidence: as in `effects`.
            n_terms: how many of the topic's most frequent terms to compare.
            correction: as in `effects`, over the terms of each group.

        Example:
            >>> import jaxtn
            >>> from jaxtn.corpus import sample_corpus
            >>> corpus = sample_corpus(100)
            >>> documents = jaxtn.TraceNormModel(1.0, max_rank=8).fit(corpus).topics(3).documents(corpus)
            >>> len(documents.wording(topic=0, by="package", cluster=False, n_terms=20))
            40
        """
        tables.check_options(confidence, correction)
        check_count("n_terms", n_terms)
        topic, groups = self.topics.number(topic), mask_blanks(get_column(self.corpus, by))
        clusters = find_clusters(self.corpus, cluster, groups.to_frame(), self.shares)
        counts = self.topics.topic_counts(self.corpus, topic)
        table = tables.compare_term_rates(counts, groups, clusters, n_terms, confidence, correction)
        table["term"] = get_terms(self.corpus.vocabulary, table["term"].to_numpy())
        table.insert(0, "topic", topic)
        return self._insert_names(table)

    def _join_metadata(self, table: pd.DataFrame, keep: Sequence[str] | str | None) -> pd.DataFrame:
        """Append each document's unexplained fraction, and its metadata as in `table`."""
        corpus = self.corpus
        metadata = corpus.metadata if keep is None else select_named_columns(corpus, *np.ravel(keep))
        table = pd.concat([table.assign(unexplained=self.topics.unexplained(corpus)), metadata], axis=1)
        return table.set_axis(deduplicate_names([str(name) for name in table.columns]), axis="columns")

    def _insert_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """Insert each topic's name after its number."""
        table.insert(1, "name", np.array(self.topics.names, object)[table["topic"].to_numpy(int)])
        return table


def fit_topics(reader: CorpusBuilder, fitter: TopicFitter, k: int, seeds: Mapping[str, Seed]) -> Topics:
    """Fit `k` topics. The seeded ones are named by the keys of `seeds`."""
    mixture = fitter.fit(k, priors := list(seeds.values()))
    if (n_found := len(mixture.term_counts)) < k:
        warnings.warn(f"the model supports only {n_found} of {k} topics; the rest are empty", stacklevel=3)
    tokens = mixture.count_component_tokens(fitter.counts * fitter.token_unit)
    prevalence = _compute_mean_shares(tokens)
    order = np.argsort(-prevalence, kind="stable")
    names = [*seeds, *[None] * (k - len(seeds))]
    names[:n_found] = [names[component] for component in order]
    return Topics(reader, mixture, np.argsort(order), prevalence, tokens, names, fitter, priors, {})


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> None:
    """Raise ValueError unless `value`, of the parameter `name`, is an integer from `low` to `high`."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be an integer {bounds}, not {value!r}")


def get_terms(vocabulary: np.ndarray | None, columns: np.ndarray) -> np.ndarray:
    """Return the terms at `columns`, or the indices themselves if there is no `vocabulary`."""
    return columns if vocabulary is None else vocabulary[columns]


def join_terms(terms: Sequence[object]) -> str:
    """Return `terms` as a comma-separated list."""
    return ", ".join(map(str, terms))


def _compute_topic_coordinates(probabilities: Any) -> np.ndarray:
    """Project topics to two dimensions like pyLDAvis, whose own version returns complex values and fails."""
    from scipy.spatial import distance  # Both are slow to import, and only this export needs them.
    from sklearn.manifold import ClassicalMDS

    divergences = distance.squareform(distance.pdist(probabilities, "jensenshannon") ** 2)
    return np.nan_to_num(ClassicalMDS(2, metric="precomputed").fit_transform(np.nan_to_num(divergences)))


def check_export_directory(directory: Path) -> None:
    """Raise FileExistsError if an export to `directory` would replace anything but a previous export."""
    for name, header in _EXPORT_HEADERS.items():
        if (path := directory / name).exists():
            with path.open(encoding="utf-8-sig", errors="replace") as stream:
                if stream.read(len(header)) != header:
                    raise FileExistsError(f"cannot export to {directory}: {name} is not a previous export")


def _compute_mean_shares(tokens: np.ndarray) -> np.ndarray:
    return normalize_rows_l1(normalize_rows_l1(tokens.astype(np.float64)).sum(axis=0))
