import json

import ir_measures
import pandas as pd
import pytest

TEXTS = {
    "a": "cats chase mice",
    "b": "=cats eat fish",
    "007": "stocks fell",
    "d": "stocks and fish rose",
    "e": "",
}
QRELS = {"q1": {"b": 1, "d": 1}, "q2": {"007": 2, "a": 1}}


@pytest.fixture
def beir(tmp_path):
    for name, texts in (("corpus", TEXTS), ("queries", {"q1": "cat fish", "q2": "stock", "q3": "mice"})):
        lines = [json.dumps({"_id": key, "text": text}) for key, text in texts.items()]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    (tmp_path / "qrels").mkdir()
    lines = [f"{query}\t{name}\t{grade}" for query in QRELS for name, grade in QRELS[query].items()]
    (tmp_path / "qrels" / "test.tsv").write_text("\n".join(["query-id\tcorpus-id\tscore", *lines]))
    return tmp_path


def read_table(result):
    return result.table(dtype=str)


def test_beir_measures_match_those_of_the_written_run(cli, beir):
    result = cli("search", beir, "--strength", 5, "--run", beir / "run.txt", "--json")
    run = ir_measures.read_trec_run(str(beir / "run.txt"))
    expected = ir_measures.calc_aggregate([ir_measures.AP], QRELS, run)[ir_measures.AP]
    assert json.loads(result.out)["measures"]["MAP"] == pytest.approx(expected)
    assert cli("search", beir, "--strength", 5, "--run", "-").out == (beir / "run.txt").read_text()


def test_a_saved_index_supports_every_query_type(cli, beir):
    pd.DataFrame({"id": list(TEXTS), "body": list(TEXTS.values())}).to_csv(beir / "posts.csv", index=False)
    assert cli("search", beir / "posts.csv", "--scorer", "bm25", "--save", beir / "i.jaxtn").status == 0
    saved = ("search", "--model", beir / "i.jaxtn")
    hits = read_table(cli(*saved, "-q", "stock", "-q", "eating", "-k", 1))
    assert hits[["query", "id"]].to_numpy().tolist() == [["1", "007"], ["2", "b"]]
    assert not hits["text"][1].startswith("=")
    (beir / "q.txt").write_text("x\tmice\n\nrose\n")
    assert read_table(cli(*saved, "--queries", beir / "q.txt"))["query"].tolist() == ["x", "3"]
    assert set(read_table(cli(*saved, "--queries", beir / "queries.jsonl"))["query"]) == {"q1", "q2", "q3"}
    assert read_table(cli(*saved, "--like", "007"))["id"].tolist() == ["d"]
    assert read_table(cli(*saved, "--like-term", "mice"))["term"].tolist() == ["chase", "cat"]
    assert json.loads(cli(*saved, "-q", "mice", "--json").out)["results"][0]["id"] == "a"
    assert "cannot be set" in cli(*saved, "-q", "mice", "--scorer", "lsa").err


def test_term_options_override_the_defaults(cli, beir):
    result = cli("search", beir, "--scorer", "bm25", "--stem", "none", "-q", "cat")
    assert read_table(result).empty and "no document has" in result.err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-q", "cat"], "either the documents"),
        (["corpus.jsonl"], "pass one of"),
        ([".", "-q", "cat", "--like", "a"], "pass one of"),
        ([".", "--like", "a", "--run", "r.txt"], "--run needs"),
        (["corpus.jsonl", "-q", "cat", "--run", "corpus.jsonl"], "also an input"),
        ([".", "--run", "qrels/test.tsv"], "also an input"),
        ([".", "--run", "x.csv", "--out", "x.csv"], "different files"),
    ],
)
def test_invalid_options_are_rejected_before_reading(cli, beir, monkeypatch, args, message):
    monkeypatch.chdir(beir)
    result = cli("search", *args)
    assert result.status == 1 and message in result.err and "Read" not in result.err


def test_only_beir_queries_skip_their_own_id(cli, beir):
    (beir / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\na\tb\t1")
    (beir / "queries.jsonl").write_text(json.dumps({"_id": "a", "text": TEXTS["a"]}))
    (beir / "lines.txt").write_text(f"a\t{TEXTS['a']}")
    args = "search", beir, "--scorer", "bm25", "--out", "-"
    assert read_table(cli(*args))["id"].tolist() == ["b"]
    assert read_table(cli(*args, "--queries", beir / "lines.txt"))["id"].tolist() == ["a", "b"]
