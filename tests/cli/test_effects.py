import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtn
from tests.oracles import posts


@pytest.fixture(scope="module")
def table(data_directory):
    """Each of twelve authors writes on one subject."""
    table = posts(0)
    table.loc[1, "body"] = ""  # As in the texts of the saved model.
    table["author"] = table["group"] + (np.arange(120) % 4).astype(str)
    table["side"], table["arm"] = np.arange(120) // 60, np.arange(120) // 30
    table.to_csv(data_directory / "authors.csv", index=False)
    return table


@pytest.fixture
def run_effects(cli, data_directory, table):
    arguments = (
        data_directory / "authors.csv",
        "--text",
        "body",
        "--model",
        data_directory / "model.jaxtn",
        "-k",
        3,
    )
    return lambda *options: cli("effects", *arguments, *options)


@pytest.mark.filterwarnings("ignore:1 of 120 documents are excluded", "ignore:.*is constant within")
def test_effects_command_infers_clusters_and_matches_python(run_effects, data_directory, table, tmp_path):
    result = run_effects("--formula", "group + mix", "--plot", tmp_path / "effects.svg")
    assert "clustered by author (12 clusters)" in result.err and (tmp_path / "effects.svg").exists()
    corpus = jaxtn.read_corpus(data_directory / "authors.csv", text="body")
    documents = jaxtn.load(data_directory / "model.jaxtn").topics(3, corpus=corpus).documents(corpus)
    expected = documents.effects("group + mix")
    assert_allclose(
        result.table()[["estimate", "low", "high"]], expected[["estimate", "low", "high"]], atol=1e-4
    )
    strongest = result.table().query("term == 'group[T.sky]'").sort_values("estimate").iloc[-1]
    assert strongest["estimate"] > 0.6 and strongest["p_adjusted"] < 0.01
    assert (
        run_effects("-f", "group", "--cluster", "none", "--json").json()["clusters"] == 119
    )  # One is empty.


def test_contrasts_margins_and_wording(run_effects, tmp_path):
    plot = "--plot", tmp_path / "plot.png"
    assert set(run_effects("-f", "group", "--contrasts", "group=sky, pets").table()["term"]) == {
        "group: pets - sky"
    }
    margins = run_effects("-f", "group + bs(mix, df=3)", "--margins", "mix", *plot).table()
    assert_allclose(margins.groupby("value")["estimate"].sum(), np.ones(25))
    margins = run_effects(
        "-f", "group * mix", "--margins", "mix=0.1,0.2,0.3", "--margins", "group", *plot
    ).table()
    assert_allclose(margins.groupby(["mix", "group"])["estimate"].sum(), np.ones(9))
    assert run_effects("-f", "group + mix", "--joint").table()["coefficients"].tolist() == [2, 1] * 3
    wording = run_effects("--wording", 1, "--by", "group", "--terms", 5, *plot).table()
    assert len(wording) == 15 and set(wording["topic"]) == {1} and set(wording["cluster"]) == {"author"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --formula"),
        (["--wording", "0"], "--by COLUMN"),
        (["-f", "grop"], "no column 'grop'"),
        (["-f", "group", "--cluster", "writer"], "no column 'writer'"),
        (["-f", "group", "--joint", "--plot", "joint.png"], "no estimates for --plot"),
        (["-f", "side"], "cannot infer which documents are dependent"),
        (["-f", "group", "--margins", "mix"], "not in the formula"),
    ],
)
def test_invalid_options_fail_before_fit(cli, data_directory, table, options, message, monkeypatch):
    monkeypatch.delattr(jaxtn.TraceNormModel, "fit")
    result = cli("effects", data_directory / "authors.csv", "--text", "body", *options)
    assert result.status == 1 and message in result.err
