import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxtn

TEXTS = ["cats chase mice", "cats eat mice mice", "", "stocks fell term", "stocks rose term", "cats rose"]


@pytest.fixture
def posts(tmp_path):
    pd.DataFrame({"id": list("abcdef"), "text": TEXTS}).to_csv(tmp_path / "posts.csv", index=False)
    return tmp_path / "posts.csv"


def read_table(result):
    return result.table(index_col=0, dtype=None)


def test_prints_the_embedding_of_the_model_that_it_saves(cli, posts, tmp_path):
    result = cli("lsa", posts, "-k", 2, "--weighting", "tfidf", "--save", tmp_path / "m.jaxtn")
    assert read_table(result).index.tolist() == list("abcdef")
    assert_allclose(read_table(result), jaxtn.load(tmp_path / "m.jaxtn").transform(TEXTS), atol=1e-5)
    assert "document length" in result.err


def test_json_goes_to_standard_output_and_the_table_to_a_file(cli, posts, tmp_path):
    summary = json.loads(cli("lsa", posts, "-k", 2, "--json", "--out", tmp_path / "e.csv").out)
    expected = jaxtn.LSA(2).fit(jaxtn.read_corpus(posts)).length_correlation_
    assert_allclose([row["length_correlation"] for row in summary["components"]], expected, atol=1e-6)
    assert pd.read_csv(tmp_path / "e.csv").shape == (summary["documents"], 3)


def test_show_selects_the_table(cli, posts):
    def show_table(*args):
        return read_table(cli("lsa", posts, "-k", 2, "--show", *args))

    assert show_table("summary").index.tolist() == ["lsa0", "lsa1"]
    assert_allclose((show_table("components") ** 2).sum(), 1, atol=1e-5)
    pair = show_table("correlation", "--term", "stocks", "--term", "term")
    assert pair.index.tolist() == pair.columns.tolist() == ["stocks", "term"]
    assert_allclose(pair, 1)
    assert show_table("covariance", "--between", "documents").shape == (6, 6)


def test_invalid_options_do_not_modify_the_input(cli, posts):
    before = posts.read_bytes()
    for args, message in [
        (["--normalization", "vector_demean,sqrt"], "cannot follow"),
        (["--save", posts], "also an input"),
        (["--term", "cats"], "need --show"),
    ]:
        result = cli("lsa", posts, *args)
        assert result.status == 1 and message in result.err
    assert posts.read_bytes() == before
