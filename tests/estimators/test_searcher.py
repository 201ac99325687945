from copy import copy

import ir_measures
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import jaxtn
from jaxtn.corpus import sample_corpus
from jaxtn.estimators.searcher import SCORERS
from jaxtn.search.runs import convert_to_run, write_run

SUBJECTS = np.array(
    [
        ["cat", "kitten", "purr", "whisker", "paw", "fur", "tail", "claw"],
        ["stock", "bond", "market", "price", "trade", "bank", "loan", "profit"],
        ["wing", "lift", "drag", "jet", "engine", "flap", "rudder", "pilot"],
    ]
)
ROWS, RARE, EMPTY = 121, 4, 120


@pytest.fixture(scope="module")
def corpus():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(SUBJECTS[row % 3], 9)) for row in range(EMPTY)] + [""]
    ids = [f"d{row}" for row in range(ROWS)]
    texts[RARE] += " Zanzibar fire 1997"
    return jaxtn.read_corpus(pd.DataFrame({"id": ids, "text": texts}), min_df=2)


@pytest.fixture(scope="module")
def searchers(corpus):
    return {name: jaxtn.Searcher(name, n_components=3).fit(corpus) for name in SCORERS}


def test_finds_documents_on_the_topic_that_lack_the_word(searchers, corpus):
    results = searchers["tracenorm"].search("Kittens", 30)
    assert (results["row"] % 3 == 0).all() and results["rank"].tolist() == list(range(1, 31))
    has_word = results["text"].str.contains("kitten")
    assert has_word.is_monotonic_decreasing and not has_word.all()
    assert searchers["bm25"].search("Kittens", 30)["text"].str.contains("kitten").all()


@pytest.mark.parametrize("scorer", ["tracenorm", "entropy", "bm25"])
@pytest.mark.parametrize("query", ["zanzibar", "fire", "1997"])
def test_finds_documents_by_terms_that_the_corpus_pruned(searchers, corpus, scorer, query):
    assert query not in corpus.vocabulary
    assert searchers[scorer].search(query, 1)["id"].tolist() == [f"d{RARE}"]


def test_a_rare_term_outweighs_repeats_of_a_frequent_one_except_in_term_entropy(searchers):
    best = {name: searcher.search("zanzibar cat", 1).iloc[0] for name, searcher in searchers.items()}
    assert best["tracenorm"]["row"] == best["bm25"]["row"] == RARE
    assert best["entropy"]["text"].count("cat") >= 3  # Surprisal does not saturate.


@pytest.mark.parametrize("scorer", SCORERS)
def test_search_matches_scores_before_and_after_saving(searchers, scorer, tmp_path):
    searcher, queries = searchers[scorer], ["jet engines", "bank loan loan", "xyzzy the"]
    scores = searcher.scores(queries)
    assert scores.shape == (3, ROWS) and not scores[2].any()
    assert_array_equal(scores[:, EMPTY], scores.min(axis=1))
    assert_allclose(searcher.scores(queries[1]), scores[1:2], atol=1e-5)
    results = searcher.search(queries[0], 1000)
    assert_allclose(results["score"], -np.sort(-scores[0, :EMPTY])[: len(results)], atol=1e-5)
    assert EMPTY not in results["row"].tolist() and (results["row"][:10] % 3 == 2).all()
    with pytest.warns(UserWarning, match="words that no document has"):
        assert searcher.search(queries[2]).empty
    searcher.save(tmp_path / "s.jaxtn")
    assert_array_equal(jaxtn.load(tmp_path / "s.jaxtn").scores(queries), scores)


@pytest.mark.parametrize("scorer", SCORERS)
def test_similar_documents_and_terms_share_a_topic(searchers, scorer):
    searcher = searchers[scorer]
    similar = searcher.similar_documents("d1", 8)
    assert len(similar) == 8 and (similar["row"] % 3 == 1).all() and 1 not in similar["row"].tolist()
    pd.testing.assert_frame_equal(searcher.similar_documents(1, 8), similar)
    assert searcher.similar_documents(EMPTY).empty
    assert set(searcher.similar_terms("Cats", 7)["term"]) == set(SUBJECTS[0, 1:])
    assert set(searcher.similar_terms("zanzibar", 4)["term"]) <= {*SUBJECTS[1], "fire", "1997"}


def test_a_trec_run_round_trips(searchers, tmp_path):
    results = searchers["tracenorm"].run({"007": "cat", "b": "market price"}, 20)
    write_run(results, tmp_path / "run.txt")
    lines = [tuple(line) for line in ir_measures.read_trec_run(str(tmp_path / "run.txt"))]
    assert lines == list(results[["query", "id", "score"]].itertuples(index=False, name=None))
    with pytest.raises(ValueError, match="spaces"):
        write_run(results.assign(query=results["query"] + " x"), tmp_path / "run.txt")
    with pytest.raises(ValueError, match="distinct ids"):
        convert_to_run(results.assign(id="same"))


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_query_that_is_a_document_can_skip_itself(searchers, corpus, scorer):
    queries = {f"d{RARE}": corpus.texts[RARE], "other": corpus.texts[RARE]}
    plain, skipping = (
        searchers[scorer].run(queries, ROWS),
        searchers[scorer].run(queries, ROWS, skip_own_id=True),
    )
    self_mask = plain["query"] == plain["id"]
    assert self_mask.sum() == 1 and skipping["id"].tolist() == plain["id"][~self_mask].tolist()
    assert searchers[scorer].run(queries, 3, skip_own_id=True)["rank"].tolist() == [1, 2, 3] * 2


@pytest.mark.slow
def test_titles_do_not_outrank_the_texts_relevant_to_a_long_query():
    """Two thirds of the records are only titles. Each other one is queried by the words that follow it."""
    words = [text.split() for text in sample_corpus(450).texts]
    targets = [row for row in range(0, len(words), 3) if len(words[row]) >= 80]
    records = [" ".join(text[: 6 if row % 3 else 50]) for row, text in enumerate(words)]

    def compute_reciprocal_rank(searcher):
        scores = searcher.scores([" ".join(words[row][50:90]) for row in targets])
        return np.mean(1 / np.sum(scores >= scores[np.arange(len(targets)), targets, None], axis=1))

    searcher = jaxtn.Searcher(max_rank=16).fit(records)
    score, index = compute_reciprocal_rank(searcher), searcher.index_
    searcher.index_ = index._replace(weighting=index.weighting._replace(length_weight=0))
    assert score >= compute_reciprocal_rank(jaxtn.Searcher("bm25").fit(records))
    assert score > compute_reciprocal_rank(searcher)


def test_keyboard_interrupt_propagates_and_leaves_no_stale_index(searchers, monkeypatch):
    def raise_interrupt(self, X):
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxtn.TraceNormModel, "fit", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        (refitted := copy(searchers["tracenorm"])).fit(["other words"])
    with pytest.raises(NotFittedError):
        refitted.search("cat")


def test_token_options_are_inherited_or_overridden(corpus):
    def get_terms(source, **tokens):
        return set(jaxtn.Searcher("bm25", tokens=tokens).fit(source).vocabulary_)

    texts = ["The running dogs", "a system of dogs"]
    assert get_terms(iter(texts)) == {"run", "dog", "system"}
    assert get_terms(texts, stem=None, min_df=2) == {"dogs"}
    assert get_terms(jaxtn.read_corpus(texts, stop_words=["system", "a"])) == {"the", "run", "dog", "of"}
    assert "run dog" in get_terms(jaxtn.read_corpus(texts, ngrams=2))
    assert get_terms([["Running", "the"], ["x y"]]) == {"Running", "the", "x y"}


def test_language_emoji_and_index_are_inherited():
    french = jaxtn.read_corpus(["chevaux 🐴", "cheval"], language="french", emoji=True)
    assert set(jaxtn.Searcher("bm25").fit(french).vocabulary_) == {"cheval", "🐴"}
    texts = ["the soldiers die in the war and it is over"] * 9
    texts += ["die Katze war in dem Haus und sie ist da"] * 9
    mixed = jaxtn.Searcher("bm25").fit(jaxtn.read_corpus(texts, language=["english", "german"]))
    assert mixed.search("it is the war and it is over", 20)["row"].tolist() == list(range(9))
    for table in (
        pd.Series(["cat", "dog"], ["a", "b"]),
        pd.DataFrame({"x": [1, 0], "y": [0, 1]}, ["a", "b"]),
    ):
        assert jaxtn.Searcher("bm25").fit(table).ids_.tolist() == ["a", "b"]


def test_counts_can_be_indexed_and_queried(corpus):
    named = jaxtn.Searcher("bm25").fit(jaxtn.Corpus(corpus.counts, corpus.vocabulary))
    unnamed = jaxtn.Searcher("bm25").fit(corpus.counts)
    assert_array_equal(unnamed.scores([corpus.vocabulary == "paw"]), named.scores(["Paw"]))
    assert "text" not in named.search("paw")
    with pytest.raises(ValueError, match="cannot read raw texts"):
        unnamed.search("paw")


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("texts", [["red apples"], ["green pears", "red apples", "blue sky"]])
def test_tiny_corpora(scorer, texts):
    scores = jaxtn.Searcher(scorer, strength=5).fit(texts).scores(["apple"])
    assert np.isfinite(scores).all() and texts[scores.argmax()] == "red apples"


def test_invalid_input_is_named_in_the_error(searchers, corpus):
    searcher = searchers["bm25"]
    for call, message in [
        (lambda: jaxtn.Searcher("bm26").fit(corpus), "scorer must be"),
        (lambda: jaxtn.Searcher("bm25", b=2).fit(corpus), "b must be"),
        (lambda: jaxtn.Searcher(tokens={"stems": 1}).fit(corpus), "cannot set 'stems'"),
        (lambda: searcher.search("cat", 0), "k must be"),
        (lambda: searcher.search(["cat", "jet"]), "one query"),
        (lambda: searcher.scores([]), "queries is empty"),
        (lambda: searcher.similar_documents(f"d{ROWS}"), "no documents have"),
        (lambda: searcher.similar_terms("xyzzy"), "not in the vocabulary"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        jaxtn.Searcher().search("cat")
