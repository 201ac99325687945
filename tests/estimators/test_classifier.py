import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone
from sklearn.metrics import log_loss

import jaxtn
from jaxtn.estimators.labels import build_class_table
from tests.oracles import SUBJECTS, posts

SHARES = special.softmax(0.3 * np.random.default_rng(0).normal(size=(3, 40)), axis=1)


def draw_sample(seed, rows):
    """Return counts of overlapping classes, their labels, and the true posterior probabilities."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    counts = rng.multinomial(30, SHARES[labels])
    return counts, labels, special.softmax(counts @ np.log(SHARES).T, axis=1)


@pytest.mark.slow
def test_is_calibrated_and_near_the_bayes_accuracy():
    model = jaxtn.TraceNormClassifier(1.0).fit(*draw_sample(1, 600)[:2])
    counts, labels, expected = draw_sample(2, 3000)
    actual = model.predict_proba(counts)
    assert model.score(counts, labels) > np.mean(expected.argmax(axis=1) == labels) - 0.05
    assert actual.max(axis=1).mean() == pytest.approx(model.score(counts, labels), abs=0.04)
    assert log_loss(labels, actual) < log_loss(labels, expected) + 0.1


def test_predictions_are_independent_of_row_order_and_saving(tmp_path):
    counts, labels, _ = draw_sample(1, 120)
    model = jaxtn.TraceNormClassifier(1.0).fit(counts, labels)
    clone(model).fit(counts[::-1], labels[::-1]).save(tmp_path / "model")
    assert_allclose(
        jaxtn.load(tmp_path / "model").predict_proba(counts), model.predict_proba(counts), atol=1e-6
    )
    assert_allclose(model.predict_proba(np.zeros((1, 40)))[0], model.class_prior_)


@pytest.mark.slow
def test_a_corpus_with_few_labels_and_a_hierarchy():
    table, new = posts(0), posts(1)
    names = {"pets": "earth.pets", "money": "earth.money", "sky": "sky"}
    table["class"] = table["group"].map(names).where(table.groupby("group").cumcount() < 4, "")
    model = jaxtn.TraceNormClassifier(1.0, hierarchy=".").fit(jaxtn.read_corpus(table, text="body"), "class")
    assert_array_equal(model.predict(list(new["body"])), new["group"].map(names))
    assert set(model.top_terms(5)[2]) <= set(SUBJECTS["sky"].split())


def test_a_hierarchy_keeps_only_informative_ancestors():
    table = build_class_table(np.array(["r.a.x", "r.a.y", "r.b.z"]), ".")
    assert table["depth 1"].fillna("").tolist() == ["r.a", "r.a", ""] and list(table) == ["depth 1", "class"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(None, "requires y"), ([1, 1, 1], "2 classes"), ([1, 2], "2 labels"), (["a", 1, 2], "mix strings")],
)
def test_invalid_labels_are_named_in_the_error(labels, cause):
    with pytest.raises(ValueError, match=cause):
        jaxtn.TraceNormClassifier().fit(np.eye(3), labels)


@pytest.mark.slow
@pytest.mark.parametrize("read", [list, jaxtn.read_corpus])
def test_pruning_keeps_the_terms_of_a_small_class(read):
    table = posts(0, 1100)
    rare = ["zebra savanna lion", "lion zebra herd", "savanna herd zebra", "herd lion savanna"]
    texts, labels = [*table["body"], *rare], [*table["group"], *["wild"] * 4]
    model = jaxtn.TraceNormClassifier(1.0).fit(read(texts), labels)
    assert model.predict(read(texts))[-4:].tolist() == ["wild"] * 4
    assert model.predict(["a zebra herd"]) == "wild"
