import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtn
from jaxtn.topics import Edits
from tests.oracles import SUBJECTS

SEEDS = {"Pets": ["Cat", "pupp*"], "Money": "bank", "Sky": ["moon"]}


@pytest.fixture(scope="module")
def topics(post_model):
    return post_model.topics(3, seeds=SEEDS)


def test_seeded_topics_have_their_names_and_terms(topics):
    for name in SEEDS:
        assert set(topics.top_terms(8)[topics.number(name)]) <= set(SUBJECTS[name.lower()].split())
    assert set(topics.top_terms(2)[topics.number("Pets")]) == {"cat", "puppy"}


def test_invalid_seeds_warn_or_raise(post_model):
    with pytest.warns(UserWarning, match="giraffe"):
        post_model.topics(3, seeds={"Pets": ["cat", "giraffe"]})
    for seeds, message in ({"A": ["giraffe"]}, "none of"), (["cat"], "must map"), (SEEDS, "only 2 topics"):
        with pytest.raises(ValueError, match=message):
            post_model.topics(2, seeds=seeds)


def test_rename_updates_every_table_and_returns_a_copy(topics, post_corpus):
    renamed = topics.rename({1: "Économie"})
    documents = renamed.documents(post_corpus)
    assert (
        renamed.labels[1] == "1: Économie" and "Économie" in repr(renamed) and "Économie" not in topics.names
    )
    for table in (renamed.term_table(), documents.summary(), documents.passages(), documents.prevalence()):
        assert set(table.query("topic == 1")["name"]) == {"Économie"}
    with pytest.raises(ValueError, match="duplicate topic name"):
        renamed.rename({0: "Économie"})
    for invalid_topic in (3, -1, "Cake", 1.0, True):
        with pytest.raises(ValueError, match="there is no topic"):
            renamed.rename({invalid_topic: "A"})


def test_merge_sums_shares(topics, post_corpus):
    merged, shares = topics.merge([2, 0]), topics.shares()
    assert merged.names == [f"{topics.names[0]} + {topics.names[2]}", topics.names[1]]
    assert_allclose(merged.shares(post_corpus), np.column_stack([shares[:, 0] + shares[:, 2], shares[:, 1]]))
    tokens = (post_corpus.counts.sum(axis=1) @ shares)[[0, 2]]
    assert_allclose(merged.probabilities[0], tokens @ topics.probabilities[[0, 2]] / tokens.sum(), atol=0.002)


def test_drop_moves_tokens_to_unexplained(topics):
    text = [f"{SUBJECTS['pets']} {SUBJECTS['sky']}"]
    remaining = topics.drop("Sky")
    assert remaining.shares(text)[0, remaining.number("Pets")] > 0.95
    assert remaining.unexplained(text)[0] - topics.unexplained(text)[0] == pytest.approx(0.5, abs=0.1)
    with pytest.raises(ValueError, match="at least one"):
        remaining.drop([0, 1])


def test_split_reverses_merge(topics):
    split = topics.merge(["Pets", "Sky"], "Both").split("Both")
    assert sorted(split.names) == ["Both 1", "Both 2", "Money"] and split.names[2] == "Both 2"
    distances = np.abs(topics.probabilities[:, None] - split.probabilities).sum(axis=2) / 2
    assert distances.min(axis=1).max() < 0.1 and split.stability.min() > 0.9


def test_save_keeps_edits_and_omits_documents(topics, post_corpus, tmp_path):
    edited = topics.split(2).merge([0, 3]).drop(1).rename({0: "First"})
    edited.save(path := tmp_path / "topics.jaxtn")
    loaded = jaxtn.load(path)
    assert loaded.labels == edited.labels and loaded.top_terms() == edited.top_terms()
    for name in ("probabilities", "prevalence", "stability"):
        assert_allclose(getattr(loaded, name), getattr(edited, name))
    assert_allclose(loaded.shares(post_corpus.texts), edited.shares())
    with np.load(path) as stored:
        assert all(len(post_corpus) not in np.shape(stored[name]) for name in stored)
    assert len(loaded.merge([0, 1])) == 1
    for call in (loaded.shares, lambda: loaded.split(0)):
        with pytest.raises(ValueError, match="saved topics contain no documents"):
            call()


def test_edits_file_uses_original_topic_numbers(post_model, tmp_path):
    topics = post_model.topics(6)
    text = 'merge = [[3, 0]]\nsplit = [4]\ndrop = [1]\n[names]\n3 = "Both"\n4 = ["A", "B"]\n5 = "Last"\n'
    (path := tmp_path / "edits.toml").write_text(text, "utf-8-sig", newline="\r\n")
    edited = Edits.read(path).apply(topics)
    assert edited.given_names == ["Both", None, "A", "Last", "B"]
    assert [edited.top_terms()[n] for n in (1, 3)] == [topics.top_terms()[n] for n in (2, 5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("merge = [1, 2]", r"write merge = \[\["),
        ("rename = 1", "'rename' is not one of"),
        ('[names]\n0 = "A"\ndrop = [1]', "below all the top-level keys"),
        ("drop = [1", "a TOML file"),
        ("drop = [1]\nsplit = [1]", "more than once"),
        ("drop = [7]", "there is no topic 7"),
    ],
)
def test_invalid_edits_file_raises(topics, tmp_path, text, message):
    (path := tmp_path / "edits.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        Edits.read(path).apply(topics)
