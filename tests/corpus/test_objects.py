"""The objects of other libraries as sources: mappings, bags of words, and data frames."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from jaxtn.corpus import Corpus, check_counts, read_corpus

TEXTS = ["train bus train fare", "nurse ward", "bus ward ward zoo"]
VECTORIZER = CountVectorizer().fit(TEXTS)
COUNTS, TERMS = VECTORIZER.transform(TEXTS), VECTORIZER.get_feature_names_out().tolist()
INDICES = {term: int(index) for term, index in VECTORIZER.vocabulary_.items()}  # Not in column order.
BAGS = [list(Counter(INDICES[word] for word in text.split()).items()) for text in TEXTS]


@pytest.mark.parametrize(
    "vocabulary",
    [VECTORIZER.vocabulary_, {index: term for term, index in INDICES.items()}, pd.Series(INDICES)],
    ids=["by-term", "by-index", "series"],
)
def test_mapping_names_the_columns_by_index(vocabulary):
    for source in (COUNTS, BAGS, pd.DataFrame(COUNTS.toarray())):
        assert read_corpus(source, vocabulary=vocabulary).vocabulary.tolist() == TERMS
    assert Corpus(COUNTS, vocabulary).vocabulary.tolist() == TERMS


@pytest.mark.parametrize(
    ("name", "header", "template"),
    [
        ("gensim.txt", "3\n", "{index}\t{term}\t2"),
        ("pairs.tsv", "", "{term}\t{index}"),
        ("header.csv", "term,index\n", "{term},{index}"),
        ("from-one.csv", '"","x"\n', '"{number}","{term}"'),
        ("spaces.txt", "", "{index} {term}"),
    ],
)
def test_vocabulary_file_with_indices(tmp_path, name, header, template):
    lines = [template.format(term=term, index=index, number=index + 1) for term, index in INDICES.items()]
    (tmp_path / name).write_text(header + "\n".join(lines))
    assert read_corpus(COUNTS, vocabulary=tmp_path / name).vocabulary.tolist() == TERMS


def test_vocabulary_file_of_json_or_of_terms_that_end_in_numbers(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps(INDICES))
    assert read_corpus(COUNTS, vocabulary=tmp_path / "vocab.json").vocabulary.tolist() == TERMS
    (tmp_path / "taxa.txt").write_text("\n".join(taxa := [f"OTU {number}" for number in range(6, 0, -1)]))
    assert read_corpus(COUNTS, vocabulary=tmp_path / "taxa.txt").vocabulary.tolist() == taxa


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [(Counter(" ".join(TEXTS).split()), "no term for index 0"), (set(TERMS), "has no order")],
)
def test_vocabulary_without_an_order_raises(vocabulary, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(COUNTS, vocabulary=vocabulary)


@pytest.mark.parametrize("convert", [list, iter, pd.Series, lambda bags: json.loads(json.dumps(bags))])
def test_bags_of_words_are_padded_to_the_vocabulary(convert):
    corpus = read_corpus(convert([[], *BAGS]), vocabulary=[*TERMS, "unused"])
    np.testing.assert_array_equal(corpus.counts.toarray(), np.pad(COUNTS.toarray(), ((1, 0), (0, 1))))


@pytest.mark.parametrize(
    ("bag", "message"),
    [([(-1, 2)], "got -1"), ([(0.5, 2)], "got 0.5"), ([("bus", 2)], "pairs"), ([(10**12, 1)], "too large")],
)
def test_invalid_bag_raises(bag, message):
    with pytest.raises(ValueError, match=message):
        check_counts([bag])


@pytest.mark.parametrize("build_frame", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_any_data_frame_is_read_as_that_of_pandas(build_frame):
    columns = dict(zip(TERMS, COUNTS.toarray().T, strict=True))
    corpus = read_corpus(build_frame({"doc": ["a", "b", "c"], **columns}))
    assert (corpus.ids.tolist(), corpus.vocabulary.tolist()) == (["a", "b", "c"], TERMS)
    assert (corpus.counts != COUNTS).nnz == (check_counts(build_frame(columns)) != COUNTS).nnz == 0
    assert Corpus(build_frame(columns)).vocabulary.tolist() == TERMS

    table = {"review": [*TEXTS[:2], None], "user": [2**60 + 1, None, 3], "stars": [1, None, 5]}
    corpus = read_corpus(build_frame(table), text="review", id="user")
    assert (corpus.texts, corpus.ids.tolist()) == ([*TEXTS[:2], ""], [str(2**60 + 1), "", "3"])
    np.testing.assert_array_equal(corpus.metadata["stars"], [1, np.nan, 5])
