"""The commands that group documents: topics, cluster and classify."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxtn


def test_topics_of_a_saved_model(cli, data_directory, tmp_path):
    args = "topics", data_directory / "posts.csv", "--model", data_directory / "model.jaxtn", "-k", 3
    expected = jaxtn.load(data_directory / "model.jaxtn").topics(
        3, corpus=jaxtn.read_corpus(data_directory / "posts.csv")
    )
    assert [topic["terms"] for topic in cli(*args, "--json").json()["topics"]] == expected.top_terms()
    assert ", ".join(expected.top_terms()[0]) in cli(*args, "--passages", 1).out
    assert_allclose(
        cli(*args, "--show", "shares").table().filter(like="topic_"), expected.shares(), atol=1e-5
    )
    trend = cli(
        *args, "--over", "date", "--period", "year", "--cluster", "none", "--plot", tmp_path / "trend.svg"
    ).table()
    assert len(trend) == 6 and "<svg" in (tmp_path / "trend.svg").read_text("utf-8")


def test_clusters_are_saved_and_assign_new_documents(cli, data_directory, tmp_path):
    saved = tmp_path / "clusters.jaxtn"
    table = cli("cluster", data_directory / "posts.csv", "-k", 3, "--strength", 1, "--save", saved).table()
    assert table["cluster"].tolist() == jaxtn.load(saved).labels_.tolist() and table["id"][7] == "007"
    for model in (saved, data_directory / "model.jaxtn"):
        summary = cli(
            "cluster", data_directory / "new.csv", "--label", "group", "--model", model, "--json"
        ).json()
        assert (summary["n_clusters"], round(summary["nmi"], 6)) == (3, 1)


@pytest.mark.slow
def test_classify_reports_accuracy_only_on_new_documents(cli, data_directory, tmp_path):
    saved, new = tmp_path / "classes.jaxtn", pd.read_csv(data_directory / "new.csv")
    args = "classify", data_directory / "posts.csv", "--label", "group", "--strength", 1, "--json"
    assert "accuracy" not in cli(*args).json()
    assert cli(*args, "--predict", data_directory / "new.csv", "--save", saved).json()["accuracy"] == 1
    new[["body"]].assign(note="x").to_csv(tmp_path / "unlabeled.csv", index=False)
    table = cli("classify", tmp_path / "unlabeled.csv", "--model", saved, "--probabilities").table()
    assert table["predicted"].tolist() == new["group"].tolist()
    assert_allclose(table[["p_money", "p_pets", "p_sky"]].sum(axis=1), 1, atol=1e-5)


def test_a_model_saved_without_documents_gives_the_same_predictions(cli, data_directory, tmp_path):
    columns, path = ("--text", "body", "--label", "group"), tmp_path / "shared"
    outputs = "--predict", data_directory / "new.csv", "--save", path, "--no-documents"
    fitted = cli("classify", data_directory / "posts.csv", *columns, *outputs)
    assert "nothing about single documents" in fitted.err and not jaxtn.load(path).has_documents_
    loaded = cli("classify", data_directory / "new.csv", *columns, "--model", path)
    assert loaded.table()["predicted"].equals(fitted.table()["predicted"])
