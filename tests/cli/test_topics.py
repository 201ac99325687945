import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.oracles import posts

EDITS = 'topics = 3\ndrop = ["Sky"]\n[seeds]\nSky = ["moon"]\nPets = ["cat"]\n[names]\nPets = "Animals"\n'


@pytest.fixture
def arguments(data_directory):
    return "topics", data_directory / "posts.csv", "--model", data_directory / "model.jaxtn"


def test_edits_apply_to_tables_figures_and_saved_topics(cli, data_directory, arguments, tmp_path):
    (tmp_path / "edits.toml").write_text(EDITS)
    output_options = (
        "--save-topics",
        tmp_path / "t.jaxtn",
        "--export",
        tmp_path / "tidy",
        "--plot",
        tmp_path / "t.svg",
    )
    edit_options = "--edits", tmp_path / "edits.toml", "--seed-words", "Money=bank,loan"
    table = cli(*arguments, *edit_options, *output_options, "--show", "shares").table()
    assert set(table["main_name"].dropna()) == {"Animals", "Money"}
    assert set(pd.read_csv(tmp_path / "tidy/topics.csv")["name"]) == {"Animals", "Money"}
    assert "Animals" in (tmp_path / "t.svg").read_text("utf-8")
    saved_arguments = "topics", data_directory / "posts.csv", "--use-topics", tmp_path / "t.jaxtn"
    assert_allclose(
        cli(*saved_arguments, "--show", "shares").table().filter(like="topic_"), table.filter(like="topic_")
    )
    listing = cli(*saved_arguments, "--stability").out
    assert "stability" in listing and "Animals: " in listing
    assert cli(*saved_arguments, "--json").json()["model"] is None
    assert "--topics cannot be set" in cli(*saved_arguments, "-k", 4).err
    assert "the edits are for 3 topics" in cli(*arguments, *edit_options, "-k", 4).err


def test_topics_of_loaded_model_warn_about_new_documents(cli, data_directory):
    result = cli("topics", data_directory / "new.csv", "--model", data_directory / "model.jaxtn", "-k", 3)
    assert result.status == 0 and "the topics are fitted to them" in result.err


def test_shares_and_export_contain_only_named_columns(cli, arguments, tmp_path):
    options = *arguments, "-k", 3, "--show", "shares"
    assert list(cli(*options, "--export", tmp_path).table())[-1] == "unexplained"
    assert list(pd.read_csv(tmp_path / "documents.csv"))[-1] == "unexplained"
    assert list(cli(*options, "--json").json()["shares"][0])[-1] == "unexplained"
    table = cli(*options, "--label", "group", "--keep", "date", "--export", tmp_path).table()
    assert (
        list(table)[-3:]
        == list(pd.read_csv(tmp_path / "documents.csv"))[-3:]
        == ["unexplained", "group", "date"]
    )


def test_term_rankings_and_correlations(cli, arguments):
    options = *arguments, "-k", 3, "--rank-by", "probability"
    table = cli(*options, "--show", "terms").table()
    assert_allclose(table["weight"], table["probability"])
    assert ", ".join(table["term"][:10]) in cli(*options).out
    assert_allclose(cli(*options, "--show", "correlations").table().iloc[:, 2:].to_numpy().diagonal(), 1)


def test_invalid_seeds_and_without_fail_before_fit(cli, data_directory):
    for option, message in (("--without", "no column 'giraffe'"), ("--seed-words", "none of the seeds")):
        result = cli("topics", data_directory / "posts.csv", option, "giraffe")
        assert result.status == 1 and message in result.err and "Rank" not in result.err


def test_compare_topics_command(cli, data_directory, tmp_path):
    posts(0, 128).to_csv(tmp_path / "posts.csv", index=False)  # The training split pads to 128 rows too.
    arguments = "compare-topics", tmp_path / "posts.csv", "--model", data_directory / "model.jaxtn"
    table = cli(*arguments, "-k", "2, 3").table()
    assert table["topics"].tolist() == [2, 3] and table["perplexity"].idxmin() == 1
    assert "comma-separated integers" in cli(*arguments, "-k", "2-5").err
