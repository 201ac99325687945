import gzip
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from experiments import datasets, harness
from experiments.__main__ import main
from experiments.harness import Context

WORDS = ["apple", "banana", "cherry", "damson", "elder", "fig"]
TEXTS = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS, (40, 12))]


@pytest.fixture
def data_directory(tmp_path):
    (tmp_path / "text").mkdir()
    with gzip.open(tmp_path / "text" / "fruit.jsonl.gz", "wt") as stream:
        stream.writelines(json.dumps({"text": text, "label": text[0]}) + "\n" for text in TEXTS)
    return tmp_path


def test_a_name_and_a_path_give_the_same_split_and_lose_no_token(data_directory):
    (by_name,) = Context("x", data_directory).splits("fruit", "absent")
    (by_path,) = Context("x", requested_corpora=(str(data_directory / "text" / "fruit.jsonl.gz"),)).splits(
        "absent"
    )
    assert by_name.name == by_path.name == "fruit"
    assert (by_name.heldout != by_path.heldout).nnz == 0
    assert by_name.train.sum() + by_name.test.sum() == 40 * 12
    assert sorted([*by_name.train_labels, *by_name.test_labels]) == sorted(text[0] for text in TEXTS)
    with pytest.raises(FileNotFoundError, match="absent"):
        list(Context("x", data_directory, requested_corpora=("fruit", "absent")).splits())


def test_newsgroups_keep_the_loaders_split(monkeypatch):
    def fetch_newsgroups(data_home, subset, shuffle):
        texts = TEXTS[:30] if subset == "train" else TEXTS[30:]
        posts = [f"Organization: orchard\nSubject: fruit\n\nfarmer@example.org {text}" for text in texts]
        groups, files = np.arange(len(texts)) % 2, map(str, range(len(texts)))
        return SimpleNamespace(data=posts, target=groups, target_names=["a", "b"], filenames=list(files))

    monkeypatch.setattr("sklearn.datasets.fetch_20newsgroups", fetch_newsgroups)
    split = datasets.load_split("20ng")
    assert (split.train.shape, split.test_labels.tolist()) == ((30, 7), ["a"] * 5 + ["b"] * 5)
    assert set(split.vocabulary) == {*WORDS, "fruit"}


def test_rerun_replaces_only_its_corpora_and_records_no_path(tmp_path):
    Context("x", out=tmp_path).record("x", {"corpus": ["a", "b"], "value": [1, 2]})
    rerun = Context("x", tmp_path, (str(tmp_path / "b.csv"),), out=tmp_path, seed=7)
    rerun.record("x", [{"corpus": "b", "value": 3}], lambda table: Figure(figsize=(1, 1)))
    assert pd.read_csv(tmp_path / "x.csv").to_numpy().tolist() == [["a", 1], ["b", 3]]
    runs = (tmp_path / "x.json").read_text()
    assert [run["seed"] for run in json.loads(runs).values()] == [0, 7]
    assert str(tmp_path) not in runs and (tmp_path / "x.png").exists()


def test_quick_runs_do_not_write_to_the_results_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "RESULTS", tmp_path / "results")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    main(["rennie_geometry", "--quick", "--out", str(tmp_path / "results")])
    (result_path,) = tmp_path.glob("*/rennie_geometry.csv")
    assert result_path.parent.name != "results"
    assert pd.read_csv(result_path).eval("abs(by_svd - printed)").max() < 0.005


def test_a_new_module_is_an_experiment(tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("def draw(): ...")
    (tmp_path / "novel.py").write_text(
        "def run(context):\n    context.record('novel', [{'seed': context.seed}])"
    )
    monkeypatch.setattr("experiments.__path__", [str(tmp_path)])
    main(["all", "--seed", "4", "--out", str(tmp_path)])
    assert pd.read_csv(tmp_path / "novel.csv")["seed"].tolist() == [4]


@pytest.mark.slow
def test_isolated_measures_a_fresh_process():
    measurement = harness.isolated(eval, "len(b'x' * 2**26)")
    assert measurement.result == 2**26
    assert measurement.peak_mb - measurement.start_mb > 60
