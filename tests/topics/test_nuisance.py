from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score as nmi

import jaxtn
from jaxtn.topics.fitting.nuisance import find_recurring_segments
from tests.oracles import posts

CASES = Path(__file__).parent / "cases"
LICENSE_TERMS = {
    "northfield",
    "reserved",
    "lakeside",
    "zug",
    "freely",
    "credit",
    "reuse",
    "edition",
    "abstract",
}


def test_boilerplate_is_excluded_from_topics_and_unexplained():
    corpus = jaxtn.read_corpus(CASES / "boilerplate.csv", text="Abstract")
    model = jaxtn.TraceNormModel(1.0).fit(corpus)
    for k in (3, 5):
        topics = model.topics(k)
        assert not LICENSE_TERMS & {term for terms in topics.top_terms(10) for term in terms}
        assert (
            topics.probabilities[:, np.isin(topics.vocabulary, list(LICENSE_TERMS))].sum(axis=1).max() < 0.01
        )
    topics = model.topics(3)
    has_abstract = np.array(["No abstract" not in text for text in corpus.texts])
    assert nmi(
        (np.arange(60) % 3)[has_abstract], topics.shares()[has_abstract].argmax(axis=1)
    ) == pytest.approx(1)
    assert np.allclose(topics.shares()[~has_abstract], topics.prevalence)
    assert topics.unexplained(corpus)[~has_abstract].min() > 0.9
    has_license = np.array(["Lakeside" in text for text in corpus.texts])
    assert topics.unexplained(corpus.counts)[has_license].min() > 0.3
    assert topics.shares()[has_abstract].max(axis=1).min() > 0.9


def test_retweet_keeps_its_topic_and_is_quoted_once():
    table = pd.read_csv(CASES / "retweets.csv")
    comments = ["So true about the route!", "Ask any nurse:", "Again the fare..."]
    table.loc[57:, "text"] = comments + table.loc[57:, "text"]
    corpus = jaxtn.read_corpus(table, text="text")
    documents = jaxtn.TraceNormModel(1.0).fit(corpus).topics(3).documents(corpus)
    quotes = documents.passages(3)
    assert quotes.groupby("topic").size().tolist() == [3, 3, 3]
    assert quotes["passage"].str.contains("useless").sum() <= 1
    assert (documents.shares[45:].argmax(axis=1) == documents.shares[0].argmax()).all()
    assert documents.topics.unexplained(corpus)[45:57].max() < 0.3


@pytest.mark.parametrize(
    "footer",
    [
        "Sent from my phone.",
        "Copyright 20{n:02} Northfield Ltd. ALL rights reserved.",
        "this note from writer{n} is private and meant only for the person named in it\nso do not pass it on",
        "本文版权归作者所有，未经许可不得转载。",
    ],
)
def test_footers_are_detected(footer):
    bodies = posts(3, 30)["body"]
    texts = [f"{body} {footer.format(n=n)}" if n < 10 else body for n, body in enumerate(bodies)]
    _, occurrences, weights = find_recurring_segments(texts, np.arange(30))
    assert occurrences.sum(axis=1).tolist() == [1] * 10 + [0] * 20 and not weights.any()
    segments, _, _ = find_recurring_segments(texts, np.arange(30) // 5)
    assert not segments  # Two sources are below the threshold.


def test_short_texts_have_no_recurring_segments():
    segments, _, _ = find_recurring_segments(["", "a", ""], np.arange(3))
    assert not segments


@pytest.mark.parametrize("n_authors", [2, 6])
def test_without_removes_author_specific_terms(n_authors):
    table, rng = posts(0), np.random.default_rng(0)
    table["author"] = np.arange(len(table)) % n_authors
    author_terms = [[f"name{'abcdef'[author]}{letter}" for letter in "wxyz"] for author in range(n_authors)]
    table["body"] += [" " + " ".join(rng.choice(author_terms[author], 40)) for author in table["author"]]
    corpus = jaxtn.read_corpus(table, text="body")
    model = jaxtn.TraceNormModel(1.0).fit(corpus)
    topics = model.topics(3, without="author")
    is_name = [term.startswith("name") for term in corpus.vocabulary]
    assert model.topics(3).probabilities[:, is_name].sum(axis=1).max() > 0.5
    assert topics.probabilities[:, is_name].sum(axis=1).max() < 0.1
    assert not any(term.startswith("name") for terms in topics.top_terms(8) for term in terms)
    main_topics = topics.shares(corpus.counts).argmax(axis=1)
    assert nmi(table["author"], main_topics) < 0.1 and nmi(table["group"], main_topics) > 0.9
    with pytest.raises(ValueError, match="two or more groups"):
        model.topics(3, without=[1] * len(table))
