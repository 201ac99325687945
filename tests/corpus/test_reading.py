import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxtn import storage
from jaxtn.corpus import Corpus, read_corpus, read_like, sample_corpus, with_class_terms

TABLE = pd.DataFrame(
    {"id": ["a", "b", "c"], "text": ["cats chase mice", None, "dogs chase cats"], "kind": ["x", None, "y"]}
)


@pytest.fixture(scope="module")
def sample():
    return sample_corpus()


def test_sample_is_real_labelled_and_free_of_duplicates(sample):
    assert len(set(sample.ids)) == len(set(sample.texts)) == len(sample) > 800
    assert sample[sample.ids == "scipy.signal.fftconvolve"].labels.tolist() == ["scipy.signal"]
    assert not any(">>>" in text for text in sample.texts)
    assert len(set(sample_corpus(100).labels)) > 10


@pytest.mark.parametrize(("size", "min_df"), [(50, 2), (300, 3), (None, 5)])
def test_default_pruning_grows_with_the_corpus(size, min_df):
    assert (sample_corpus(size).counts > 0).sum(axis=0).min() == min_df


def test_default_pruning_is_relaxed_for_small_corpora(sample):
    assert read_corpus(TABLE).vocabulary.tolist() == ["cats", "chase", "dogs", "mice"]
    books = read_corpus([" ".join(sample.texts[start : start + 50]) for start in range(0, 250, 50)])
    assert books.counts.sum(axis=0).min() == 2 and (books.counts > 0).sum(axis=0).min() == 1


def test_vocabulary_is_limited_unless_min_df_is_set():
    text = " ".join(f"w{number}" for number in range(10_050))
    assert read_corpus([text, text]).shape == (2, 10_000)
    assert read_corpus([text, text], min_df=1).shape == (2, 10_050)


def test_pruning_ignores_row_order_and_accounts_for_every_token(sample):
    forward, backward = (read_corpus(texts, max_terms=500) for texts in (sample.texts, sample.texts[::-1]))
    assert forward.vocabulary.tolist() == backward.vocabulary.tolist()
    assert (forward.counts != backward[::-1].counts).nnz == 0
    unpruned = read_corpus(sample.texts, min_df=1)
    np.testing.assert_array_equal(forward.counts.sum(axis=1) + forward.unknown, unpruned.counts.sum(axis=1))


@pytest.mark.parametrize("rare", [["zebra okapi graze"] * 4, ["cat dog tax zebra"] * 4, ["okapi", "zebra"]])
def test_default_pruning_keeps_terms_of_every_class(rare):
    table = pd.DataFrame({"text": ["cat dog", "tax loan"] * 548 + rare + ["cat typo"]})
    table["kind"] = ["pets", "money"] * 548 + ["wild"] * len(rare) + ["pets"]
    unlabeled, labeled = read_corpus(table), read_corpus(table, label="kind")
    assert "zebra" not in unlabeled.vocabulary and "zebra" in labeled.vocabulary
    assert labeled.unknown.sum() == 1
    assert (with_class_terms(unlabeled, table["kind"]).counts != labeled.counts).nnz == 0


def test_class_emptied_by_explicit_pruning_warns():
    table = pd.DataFrame({"text": ["cat dog"] * 5 + ["zebra"], "kind": ["pets"] * 5 + ["wild"]})
    with pytest.warns(match="no term, first 'wild'"):
        read_corpus(table, label="kind", min_df=2)


def test_saved_encoder_splits_the_same_passages(sample, tmp_path):
    texts = sample.texts[:20]
    corpus = read_corpus(texts, passage_length=30)
    storage.write(tmp_path / "encoder", read_corpus(corpus).encoder)  # Counted again, as a search does.
    encoder = storage.read(tmp_path / "encoder")
    reread = read_like(texts, encoder.vocabulary, encoder)
    assert len(reread) > 20 and reread.ids.tolist() == corpus.ids.tolist()
    assert (reread.counts != corpus.counts).nnz == 0
    assert len(read_like(corpus, encoder.vocabulary, encoder)) == len(corpus)
    assert len(read_like(texts, encoder.vocabulary, encoder, passage_length=0)) == 20


def test_rows_stay_aligned_through_selection_and_saving(tmp_path):
    corpus = read_corpus(TABLE, label="KIND")
    assert corpus.labels.tolist() == ["x", None, "y"] and corpus.counts.sum(axis=1).tolist() == [3, 0, 3]
    storage.write(tmp_path / "file", corpus[[2, 0]])
    subset = storage.read(tmp_path / "file")
    assert (subset.ids.tolist(), subset.labels.tolist(), subset.texts[0]) == (
        ["c", "a"],
        ["y", "x"],
        "dogs chase cats",
    )
    assert (subset.encoder.encode(subset.texts) != subset.counts).nnz == 0
    assert len(corpus[np.zeros(3, bool)]) == 0


def test_passages_keep_their_source_and_every_word():
    long_text = " ".join(f"Sentence s{number} has exactly six words." for number in range(10))
    table = pd.DataFrame(
        {"id": ["long", "blank", "short"], "text": [long_text, "", "one cat"], "year": [1, 2, 3]}
    )
    corpus = read_corpus(table, passage_length=20)
    assert corpus.ids.tolist() == ["long#1", "long#2", "long#3", "blank#1", "short#1"]
    assert corpus.sources.tolist() == ["long"] * 3 + ["blank", "short"]
    assert corpus.metadata["year"].tolist() == [1, 1, 1, 2, 3]
    assert " ".join(corpus.texts[:3]) == long_text and all(text.endswith(".") for text in corpus.texts[:3])
    assert read_corpus(["猫吃鱼。" * 8], passage_length=12).texts == ["猫吃鱼。" * 4] * 2
    assert read_corpus([list("abcd")], passage_length=2).tokens == [["a", "b"], ["c", "d"]]


def test_new_documents_are_read_unpruned_in_the_old_vocabulary():
    old = read_corpus(TABLE)
    new = read_like(["mice and zebras", "zebras"], old.vocabulary, old.encoder)
    assert new.counts.toarray().tolist() == [[0, 0, 0, 1], [0, 0, 0, 0]] and new.unknown.tolist() == [1, 1]
    with pytest.raises(ValueError, match="stem cannot be set"):
        read_like(["mice"], old.vocabulary, old.encoder, stem="english")


def test_counts_are_not_pruned_by_default():
    counts = sparse.csr_array([[0, 1, 2, 0], [0, 0, 3, 1], [0, 0, 0, 1]])
    assert read_corpus(counts).shape == (3, 4) and read_corpus(counts).vocabulary is None
    pruned = read_corpus(counts, min_df=2)
    assert pruned.vocabulary.tolist() == ["2", "3"]
    assert (read_like(counts, pruned.vocabulary, None).counts != pruned.counts).nnz == 0


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([], {}, "empty"),
        (["the", ""], {}, "empty"),
        (["cats"], {"min_df": 2}, "no term is left"),
        (["cats"], {"min_df": 2.5}, "min_df"),
        (["cats"], {"label": "kind"}, "no column 'kind'"),
        (["cats", {"a": 1}], {}, "document 1"),
        (np.eye(2), {"stem": "english"}, "contains counts"),
        (np.eye(2), {"passage_length": 5}, "contains counts"),
    ],
)
def test_errors_name_the_cause(source, options, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(source, **options)


def test_corpus_rejects_fields_of_the_wrong_length():
    with pytest.raises(ValueError, match="2 rows, but ids has length 3"):
        Corpus(np.eye(2), ids="abc")


@pytest.mark.slow
def test_import_loads_neither_jax_nor_sklearn():
    code = "import sys, jaxtn.corpus; sys.exit(bool({'jax', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
