"""Search over a corpus, as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from jaxtn.corpus import Corpus, ids_of
from jaxtn.corpus.pruning import choose_terms
from jaxtn.estimators.base import CountEstimator, normalize_input
from jaxtn.estimators.parameters import check_integer, check_number, unwrap_scalar
from jaxtn.scoring.ranking import find_top_k
from jaxtn.search.likelihood import LikelihoodIndex
from jaxtn.search.tokens import count_for_search
from jaxtn.search.vectors import LsaIndex, WeightIndex, build_bm25_index, build_entropy_index
from jaxtn.storage import storable

SCORERS = ("tracenorm", "entropy", "lsa", "bm25")
_BLOCK_CELLS = 2**22  # The size of a block of scores, which bounds the memory.


@storable("Searcher")
@dataclass(eq=False, repr=False)
class Searcher(CountEstimator):
    """Rank the documents of a corpus for queries, and find similar documents and terms.

    Texts, and a Corpus that has them, are tokenized again, with stems, numbers and every rare term. A fitted
    searcher, and so its saved file, contains the texts.

    Args:
        scorer: "tracenorm" (query likelihood), "entropy" (Katz's term entropy), "lsa" or "bm25".
        strength, max_rank, verbose: parameters of the `TraceNormModel` behind "tracenorm".
        feedback: the weight of pseudo-relevance feedback in "tracenorm"; 0 disables it.
        n_components: the rank of "lsa".
        k1, b: the parameters of "bm25".
        tokens: options of `read_corpus` that change the tokenization, such as {"stem": None}.

    Attributes:
        ids_, texts_: the documents' ids and texts. `texts_` is None after a fit on counts.
        index_: the scorer's tables.
        empty_, present_: masks of the documents with no terms, and of the terms that some document has.

    Example:
        >>> import jaxtn
        >>> texts = ["red apples and pears", "a blue sky", "apple pie"]
        >>> searcher = jaxtn.Searcher("bm25").fit(texts)
        >>> searcher.search("apple", k=5)["text"].tolist()
        ['apple pie', 'red apples and pears']
        >>> searcher.scores(["sky", "pie"]).argmax(axis=1).tolist()
        [1, 2]
    """

    scorer: str = "tracenorm"
    _: KW_ONLY
    strength: float | str = 0.7
    max_rank: int | str | None = 120
    feedback: float = 1.0
    n_components: int = 100
    k1: float = 1.5
    b: float = 0.75
    tokens: Mapping[str, Any] | None = None
    verbose: bool | None = None

    _needs_documents = "it returns the documents that it contains"
    _fitted_attribute = "index_"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a Corpus, a list of texts, or counts. After Ctrl-C the searcher is unfitted.

        Args:
            X: a Corpus, texts or counts.
            y: ignored.
        """
        self.__dict__.pop("index_", None)
        if self.scorer not in SCORERS:
            raise ValueError(f"scorer must be one of {', '.join(SCORERS)}; not {self.scorer!r}")
        X = count_for_search(normalize_input(X), self.tokens or {})
        counts = self._validate_training_counts(X)
        self.index_ = self._build_index(counts)
        corpus = X if isinstance(X, Corpus) else Corpus(counts, ids=ids_of(X))
        self.ids_, self.texts_ = corpus.ids, corpus.texts
        self.empty_, self.present_ = counts.sum(axis=1) == 0, counts.sum(axis=0) > 0
        return self

    def _build_index(self, counts: sparse.csr_array) -> LikelihoodIndex | LsaIndex | WeightIndex:
        if self.scorer == "bm25":
            k1, b = check_number("k1", self.k1, zero=True), check_number("b", self.b, high=1, zero=True)
            return build_bm25_index(counts, k1, b)
        if self.scorer == "entropy":
            return build_entropy_index(counts)
        if self.scorer == "lsa":
            n_components = check_integer("n_components", self.n_components)
            return LsaIndex.from_counts(counts, min(n_components, *counts.shape))
        from jaxtn.estimators.tracenorm import TraceNormModel  # Nothing else here needs JAX.

        feedback = check_number("feedback", self.feedback, high=1000, zero=True)
        columns = choose_terms(counts, None, "auto", 1.0, "auto")
        model = TraceNormModel(self.strength, self.max_rank, verbose=self.verbose).fit(counts[:, columns])
        return LikelihoodIndex.from_model(model.distributions(), counts, columns, feedback)

    def scores(self, queries: Any) -> np.ndarray:
        """Return queries x documents scores; higher is better. Queries are texts, or counts of the terms.

        Words that no document has are ignored, and a query of only such words scores 0 everywhere. A document
        with no terms gets the lowest score of its row.

        Args:
            queries: a text, a list of texts, or counts.
        """
        return np.vstack([scores for _, scores in self._score_blocks(self._encode_queries(queries))])

    def search(self, query: Any, k: int = 10) -> pd.DataFrame:
        """Return the `k` best documents for one query, with their rank, row, id, score and text.

        Args:
            query: a text, or one row of counts.
            k: the number of results.
        """
        results = self.run([query] if isinstance(query, str) else query, k)
        if results["query"].nunique() > 1:
            raise ValueError("search takes one query; pass several to run or scores")
        return self._format_results(results)

    def run(self, queries: Any, k: int = 1000, *, skip_own_id: bool = False) -> pd.DataFrame:
        """Return query, rank, row, id and score for the `k` best documents of each query, in bounded memory.

        `queries` may map query ids to texts; otherwise they are numbered from 0. Empty documents are never
        returned, nor by "bm25" and "entropy" those that have none of the query's terms. `skip_own_id`
        excludes the document that has the query's id, as BEIR does, where a query may be a document.

        Args:
            queries: texts, a mapping or Series of them by id, or counts.
            k: the maximum number of results per query.
            skip_own_id: for collections in BEIR's layout.

        Example:
            >>> import jaxtn
            >>> searcher = jaxtn.Searcher("bm25").fit(["red apples", "apple pie", "blue sky", "red sky"])
            >>> searcher.run({"q1": "pie", "q2": "blue"})[["query", "id"]].to_numpy().tolist()
            [['q1', '1'], ['q2', '2']]
        """
        k, has_ids = check_integer("k", k), isinstance(queries, Mapping | pd.Series)
        counts = self._encode_queries([text for _, text in queries.items()] if has_ids else queries)
        names = np.array(list(map(str, queries.keys() if has_ids else range(counts.shape[0]))), dtype=object)
        nonempty_mask, tables = counts.sum(axis=1) > 0, []
        if not nonempty_mask.all():
            subject = f"{np.sum(~nonempty_mask):,} of the queries have" if len(names) > 1 else "the query has"
            warnings.warn(f"{subject} only stop words, or words that no document has", stacklevel=2)
        if skip_own_id:
            id_codes, distinct_ids = pd.factorize(self.ids_)
            query_codes = pd.Index(distinct_ids).get_indexer(names)
        for rows, scores in self._score_blocks(counts):
            match_mask = ~self.empty_ & nonempty_mask[rows, None]
            if not isinstance(self.index_, LikelihoodIndex):
                match_mask = match_mask & (scores != 0)
            if skip_own_id:
                match_mask &= id_codes != query_codes[rows, None]
            table = self._list_documents(np.where(match_mask, scores, -np.inf), k)
            tables.append(table.assign(query=names[rows][table["query"]]))
        return pd.concat(tables, ignore_index=True)

    def similar_documents(self, document: str | int, k: int = 10) -> pd.DataFrame:
        """Return the `k` documents of highest positive cosine with one, given by its id (a string) or row.

        Args:
            document: an id, or a row index.
            k: the number of results.

        Example:
            >>> import jaxtn
            >>> searcher = jaxtn.Searcher("bm25").fit(["red apples", "apple pie", "blue sky", "red sky"])
            >>> searcher.similar_documents(2)["text"].tolist()
            ['red sky']
        """
        check_is_fitted(self)
        document = unwrap_scalar(document)
        keys = np.arange(len(self.ids_)) if isinstance(document, Integral) else self.ids_
        rows = np.flatnonzero(keys == document)
        if len(rows) != 1:
            raise ValueError(f"{len(rows) or 'no'} documents have the id or row index {document!r}")
        directions = self.index_.directions
        vector = directions[rows] if isinstance(directions, np.ndarray) else directions[rows].toarray()
        cosines = _mask_cosines(directions @ vector[0], rows.item())
        return self._format_results(self._list_documents(cosines, check_integer("k", k)))

    def similar_terms(self, term: str | int, k: int = 10) -> pd.DataFrame:
        """Return the `k` terms of highest positive cosine with a word or column: rank, term and score.

        Args:
            term: a word, or a column index.
            k: the number of results.

        Example:
            >>> import jaxtn
            >>> searcher = jaxtn.Searcher("bm25").fit(["red apples", "apple pie", "blue sky", "red sky"])
            >>> searcher.similar_terms("blue")["term"].tolist()
            ['sky']
        """
        check_is_fitted(self)
        column = self._find_term_column(term)
        cosines = _mask_cosines(self.index_.compute_term_cosines(column), column)
        table = _rank_scores(cosines, check_integer("k", k))
        return table.assign(term=self._get_term_names()[table["row"]])[["rank", "term", "score"]]

    def _encode_queries(self, queries: Any) -> sparse.csr_array:
        if isinstance(queries, list) and not queries:
            raise ValueError("queries is empty")
        counts = self._validate_new_counts([queries] if isinstance(queries, str) else queries)
        counts = sparse.csr_array(counts * self.present_)
        counts.eliminate_zeros()
        return counts

    def _score_blocks(self, queries: sparse.csr_array) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in gen_batches(queries.shape[0], max(1, _BLOCK_CELLS // len(self.ids_))):
            scores = self.index_.score_queries(queries[rows])
            scores[:, self.empty_] = scores.min(axis=1, keepdims=True)
            yield rows, scores

    def _list_documents(self, scores: np.ndarray, k: int) -> pd.DataFrame:
        table = _rank_scores(scores, k)
        return table.assign(id=self.ids_[table["row"]])[["query", "rank", "row", "id", "score"]]

    def _format_results(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table.drop(columns="query")
        return table if self.texts_ is None else table.assign(text=[self.texts_[row] for row in table["row"]])


def _mask_cosines(cosines: np.ndarray, self_index: int) -> np.ndarray:
    return np.where((cosines > 0) & (np.arange(len(cosines)) != self_index), cosines, -np.inf)[None]


def _rank_scores(scores: np.ndarray, k: int) -> pd.DataFrame:
    """Return the `k` highest finite scores of each query."""
    rows = find_top_k(scores, k)
    top = np.take_along_axis(scores, rows, axis=1)
    queries, ranks = indices = np.nonzero(top > -np.inf)
    return pd.DataFrame({"query": queries, "rank": ranks + 1, "row": rows[indices], "score": top[indices]})
