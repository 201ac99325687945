import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import jaxtn
from jaxtn.cli.inputs import Input, add_input_options
from jaxtn.cli.outputs import Json, Out, print_json, write_table

app = typer.Typer()


@app.command()
@add_input_options
def count_terms(data: Input, new: Path | None = None, out: Out = None, as_json: Json = False) -> None:
    corpus = data.read(stem="english")
    if new:
        model = SimpleNamespace(vocabulary_=corpus.vocabulary, encoder_=corpus.encoder)
        corpus = data.with_path(new, label=None).read_for_model(model)
    if as_json:
        print_json({"terms": corpus.vocabulary, "labels": corpus.labels, "gap": np.float32("nan")})
    else:
        write_table(pd.DataFrame({"id": corpus.ids, "tokens": corpus.counts.sum(axis=1)}), out)


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("posts.csv").write_text("key,a,b,kind\n007,cats,chase mice,x\n=8,dogs,chase cats,y\n")
    base = ["posts.csv", "--text", "a", "--text", "b", "--id", "key", "--label", "kind"]
    return lambda *args: CliRunner().invoke(app, [*base, *args])


def test_user_options_override_command_defaults(invoke_command):
    assert json.loads(invoke_command("--json").stdout) == {
        "terms": ["cat", "chase", "dog", "mice"],
        "labels": ["x", "y"],
        "gap": None,
    }
    assert json.loads(invoke_command("--json", "--stem", "none", "--min-df", "2").stdout)["terms"] == [
        "cats",
        "chase",
    ]
    assert json.loads(invoke_command("--json", "--max-df", "0.5").stdout)["terms"] == ["dog", "mice"]


def test_table_goes_to_standard_output_or_a_file(invoke_command):
    assert invoke_command().stdout == "id,tokens\n007,3.0\n'=8,3.0\n"
    assert invoke_command("--out", "result.parquet").stdout == ""
    assert pd.read_parquet("result.parquet")["id"].tolist() == ["007", "=8"]


def test_unknown_words_are_reported(invoke_command):
    Path("new.csv").write_text("key,a,b\nn,cat,zebras\n")
    result = invoke_command("--new", "new.csv", "--min-df", "2")
    assert result.stdout == "id,tokens\nn,1.0\n" and "1 tokens (50.0%) of unknown words" in result.stderr


def test_summary_line_lists_column_roles(invoke_command):
    assert invoke_command().stderr == (
        "Read 2 documents, 4 terms, 6 tokens (format: csv; text: 'a', 'b'; ids: 'key'; label: 'kind'; "
        "language: english).\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "./posts.csv"], "also an input"),
        (["--stop-words", "auto,mine.csv", "--out", "mine.csv"], "also an input"),
        (["--barcodes", "mine.csv", "--out", "mine.csv"], "also an input"),
        (["--out", "no/a.csv"], "does not exist"),
        (["--out", "a.docx"], ".xlsx"),
    ],
)
def test_invalid_output_fails_before_reading(invoke_command, cli, arguments, message):
    Path("mine.csv").write_text("cats\n")
    result = cli("katz", "posts.csv", "--text", "a", *arguments)
    assert message in result.err and "Read" not in result.err


def test_batches_are_summed_in_one_line(invoke_command, capsys):
    data = Input(Path("posts.csv"), {"text": "b"})
    corpus = data.read()
    model = SimpleNamespace(vocabulary_=corpus.vocabulary, encoder_=corpus.encoder)
    assert [len(batch) for batch in data.read_batches_for_model(model, 1)] == [1, 1]
    single_line, batched_line = capsys.readouterr().err.splitlines()
    assert single_line == batched_line


@pytest.fixture
def pets_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pets.csv").write_text("id,text,age\na,The cats chase the mice\x1b,3\nb,Cats sleep,\n")


def test_inspect_shows_what_was_read_and_removed(pets_file, cli):
    actual = json.loads(cli("inspect", "pets.csv", "--min-df", "2", "--rows", "1", "--json").out)
    assert (actual["reading"]["text"], actual["commonest"]) == ("'text'", {"cats": 2})
    assert actual["removed"]["stop words"]["commonest"] == {"the": 2}
    assert actual["removed"]["pruned"]["commonest"] == {"chase": 1, "mice": 1, "sleep": 1}
    assert actual["metadata"] == [{"name": "age", "kind": "numbers", "distinct": 1, "missing": 1}]
    assert [row["id"] for row in actual["rows"]] == ["a"]


@pytest.mark.slow
def test_inspect_prints_sanitized_text_without_importing_jax(pets_file):
    code = (
        "import sys\nfrom jaxtn.cli.app import main\n"
        "try: main(['inspect', 'pets.csv'])\nfinally: assert 'jax' not in sys.modules"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, env=environment
    )
    assert (
        "The cats chase the mice\n" in process.stdout and "Removed as stop words: 2 tokens" in process.stdout
    )


@pytest.mark.parametrize("command", [[], ["lsa"], ["fit"]])
def test_help_shows_no_value_after_a_flag(cli, command):
    result = cli(*command, "--help")
    assert "--help" in result.out and "bool" not in result.out


@pytest.mark.parametrize("command", ["cluster -k 3", "classify --label group", "search --scorer bm25"])
def test_saved_model_contains_no_path(cli, data_directory, tmp_path, command):
    (tmp_path / "stop.txt").write_text("star\n")
    options = ["--text", "body", "--stop-words", tmp_path / "stop.txt", "--save", tmp_path / "model"]
    result = cli(*command.split(), data_directory / "posts.csv", *options)
    assert result.status == 0, result.err
    for path in (tmp_path / "model", data_directory / "model.jaxtn"):
        with zipfile.ZipFile(path) as archive:
            assert path.parent.name not in archive.read("manifest.json").decode()
    assert "star" not in jaxtn.load(tmp_path / "model").vocabulary_
