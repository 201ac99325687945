import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

import jaxtn
from jaxtn.tracenorm import progress


def test_fit_summarizes_as_the_estimator_does(cli, data_directory):
    summary = cli("fit", data_directory / "posts.csv", "--lam", 20, "--max-rank", "none", "--json").json()
    corpus = jaxtn.read_corpus(data_directory / "posts.csv")
    model = jaxtn.TraceNormModel(lam=20).fit(corpus)
    assert [summary[key] for key in ("documents", "terms", "tokens")] == [*corpus.shape, corpus.counts.sum()]
    assert [summary[key] for key in ("rank", "objective", "gap")] == [
        model.rank_,
        model.objective_,
        model.gap_,
    ]
    assert not list(data_directory.glob("*checkpoint"))


def test_an_active_rank_limit_gives_no_gap(cli, data_directory):
    summary = cli("fit", data_directory / "posts.csv", "--strength", 0.5, "--max-rank", 1, "--json").json()
    assert (summary["rank"], summary["gap"], summary["status"]) == (1, None, "rank-limited")


def test_a_long_exact_fit_reports_progress_and_names_the_faster_way(cli, data_directory, monkeypatch):
    clock = iter(range(0, 10**6, 6))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    assert "--max-rank" not in cli("fit", data_directory / "posts.csv", "--strength", 1).err  # A low rank.
    monkeypatch.setattr(progress, "_HINT_RANK", 1)
    shown = cli("fit", data_directory / "posts.csv", "--strength", 1).err
    assert shown.count("--max-rank 1 ") == 1 and all(word in shown for word in ("objective", "rank", "gap"))
    assert "objective" not in cli("fit", data_directory / "posts.csv", "--strength", 1, "--quiet").err


def test_transform_keeps_rows_and_ids(cli, data_directory):
    table = cli("transform", data_directory / "posts.csv", "--model", data_directory / "model.jaxtn").table()
    assert table["id"].tolist() == [f"{row:03}" for row in range(120)] and not table.iloc[1, 1:].any()
    assert_allclose(table.iloc[:, 1:], jaxtn.load(data_directory / "model.jaxtn").embedding_, atol=0.01)


def test_sweep_writes_its_table_plot_and_best_model(cli, data_directory, tmp_path):
    files = "--plot", tmp_path / "path.png", "--save", tmp_path / "best.jaxtn", "--out", tmp_path / "grid.csv"
    summary = cli("sweep", data_directory / "posts.csv", "--strength", "3,1,0.5", *files, "--json").json()
    table = pd.read_csv(tmp_path / "grid.csv")
    assert table["strength"].tolist() == [3, 1, 0.5] and (tmp_path / "path.png").read_bytes()[1:4] == b"PNG"
    best = table["strength"][table["score"].idxmax()]
    assert summary["best"]["strength"] == best == jaxtn.load(tmp_path / "best.jaxtn").strength_


@pytest.mark.filterwarnings("ignore:.*edge of the grid")
def test_sweep_validates_by_groups(cli, data_directory):
    path = data_directory / "posts.csv"
    table = cli("sweep", path, "--strength", "3,1", "--cv", 3, "--groups", "date").table()
    corpus = jaxtn.read_corpus(path)
    expected = jaxtn.sweep(corpus, [3, 1], cv=GroupKFold(3), groups=corpus.metadata["date"], refit=False)
    columns = ["score", "difference_se"]
    assert_allclose(table[columns], expected.table[columns], rtol=1e-4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fit posts.csv --strength much", "--strength must be a number"),
        ("fit posts.csv --out posts.csv", "also an input"),
        ("fit posts.csv --level colour", "no column of metadata named 'colour'"),
        ("sweep posts.csv --strength 1,x", "must be numbers"),
        ("sweep posts.csv --groups colour", "no metadata column 'colour'"),
        ("sweep posts.csv --likelihood poisson,bernoulli", "not comparable"),
        ("transform posts.csv --model new.csv", "damaged"),
        ("topics posts.csv --model model.jaxtn --strength 1", "--strength cannot be set"),
        ("topics posts.csv --model model.jaxtn --max-rank none", "--max-rank cannot be set"),
        ("classify posts.csv", "pass --label"),
        ("classify new.csv --model model.jaxtn", "needs a TraceNormClassifier"),
        ("cluster posts.csv --model model.jaxtn --save model.jaxtn", "also an input"),
    ],
)
def test_mistakes_get_one_line(cli, data_directory, monkeypatch, words, cause):
    monkeypatch.chdir(data_directory)
    outcome = cli(*words.split())
    assert outcome.status == 1 and cause in outcome.err.splitlines()[-1] and not outcome.out


def test_help_lists_the_commands_without_importing_jax():
    code = "import sys, jaxtn.cli.app as a\ntry: a.main()\nfinally: print('jax' in sys.modules)"
    shown = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert shown.endswith("False\n") and all(name in shown for name in ("demo", "fit", "report", "classify"))


@pytest.mark.slow
def test_the_demo_beats_the_unigram_and_overwrites_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jaxtn-demo.html").write_text("mine")
    outcome = cli("demo", "--documents", 200, "--json")
    summary = outcome.json()
    assert summary["perplexity"] < 0.8 * summary["unigram_perplexity"] and summary["gap"] <= 0.01
    assert "Nearest documents" in outcome.err and "<svg" in (tmp_path / summary["report"]).read_text("utf-8")
    assert (tmp_path / "jaxtn-demo.html").read_text() == "mine"


def test_topics_cap_a_large_fit_unless_it_is_saved(cli, data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtn.tracenorm.sizing.AUXILIARY_FIT_MAX_CELLS", 1)
    words = "topics", data_directory / "posts.csv", "-k", 3, "--strength", 1, "--json"
    assert cli(*words).json()["model"]["max_rank"] == 260
    assert cli(*words, "--save", tmp_path / "model.jaxtn").json()["model"]["max_rank"] is None
