import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxtn


@pytest.fixture(scope="module")
def posts(tmp_path_factory):
    """Sixty posts of evenly spread words; every tenth is about volcanoes."""
    rng = np.random.default_rng(0)
    words = ["river", "stone", "cloud", "field", "garden", "window", "market", "bridge", "forest", "valley"]
    texts = [
        " ".join([*rng.choice(words, 4 + row % 4), *["volcano"] * 6 * (row % 10 == 0)]) for row in range(60)
    ]
    path = tmp_path_factory.mktemp("katz") / "posts.csv"
    pd.DataFrame({"text": texts}).to_csv(path, index=False)
    return path


def test_prints_the_comparison_and_the_burstiest_terms(cli, posts):
    status, out, _ = cli("katz", posts, "--top", 1, "--term", "River")
    assert status == 0
    assert all(part in out for part in ("negative binomial", "G'', length-aware", "volcano", "'River'"))
    assert "stone" not in out


def test_writes_json_a_table_a_plot_and_a_model(cli, posts, tmp_path):
    table, plot, model = (tmp_path / name for name in ("terms.csv", "plot.png", "model.jaxtn"))
    options = ["--order", 3, "--length-aware", "--json", "--term", "volcano"]
    summary = json.loads(cli("katz", posts, *options, "--out", table, "--plot", plot, "--save", model).out)
    assert (summary["documents"], summary["order"], summary["burstiest"][0]["term"]) == (60, 3, "volcano")
    assert all(row["bits"] > 0 for row in summary["models"])
    assert [row["observed"] for row in summary["counts"]["volcano"]] == [54, 0, 0, 0, 0, 0, 6, 0]
    assert plot.read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(pd.read_csv(table)["P3"], jaxtn.load(model).rates_[:, 3], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:too few documents")
def test_one_document_of_unnamed_counts(cli, tmp_path):
    sparse.save_npz(path := tmp_path / "counts.npz", sparse.csr_array([[1, 3]]))
    status, out, err = cli("katz", path, "--json", "--term", 1)
    assert status == 0 and "too few documents" in err
    assert json.loads(out)["models"] == [] and json.loads(out)["counts"]["1"][3]["observed"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--order", "two"], "integer or auto"),
        (["--term", "absent"], "not in the vocabulary"),
        (["--plot", "figure.txt"], ".png"),
        (["--json", "--out", "-"], "standard output"),
        (["--save", "INPUT"], "also an input"),
    ],
)
def test_invalid_options_exit_with_one_message(cli, posts, options, message):
    status, out, err = cli("katz", posts, *[posts if option == "INPUT" else option for option in options])
    assert (status, out) == (1, "") and message in err
