"""No command overwrites its inputs."""

import inspect
import sys
from pathlib import Path
from typing import get_args

import pytest

from jaxtn.cli.app import app
from jaxtn.cli.paths import check_paths

FILES = {
    "posts.csv": "text\ncats chase mice\ndogs chase cats\n",
    "mine.txt": "chase\n",
    "docs/a.txt": "cats chase mice",
    "docs/deep/b.txt": "dogs chase cats",
    "linked.txt": "mice fear cats",
    "cells/matrix.mtx": "",
    "cells/barcodes.tsv": "",
    "uci/docword.kos.txt": "",
    "uci/vocab.kos.txt": "",
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("alias").symlink_to("docs")
    Path("docs/c.txt").symlink_to("../linked.txt")
    yield
    assert {name: Path(name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit posts.csv --stop-words mine.txt --out mine.txt", "also an input"),
        ("lsa posts.csv --stop-words english,mine.txt --save docs/../mine.txt", "also an input"),
        ("fit posts.csv --checkpoint posts.csv", "also an input"),
        ("classify mine.txt --predict posts.csv --out posts.csv", "also an input"),
        ("search posts.csv --queries mine.txt --run mine.txt", "also an input"),
        ("katz docs --save linked.txt", "also an input"),
        ("lsa cells/matrix.mtx --out cells/barcodes.tsv", "also an input"),
        ("lsa cells --out cells/barcodes.tsv", "also an input"),
        ("fit uci/docword.kos.txt --out uci/vocab.kos.txt", "also an input"),
        ("cluster docs --out docs/deep/new.csv", "inside the input directory"),
        ("katz alias --plot docs/new.png", "inside the input directory"),
        ("search docs -q cat --save alias/index", "inside the input directory"),
        ("report docs --tables docs/deep", "inside the input directory"),
        ("report .", "inside the input directory"),
        ("lsa posts.csv --save a.csv --out ./a.csv", "different files"),
        ("fit posts.csv --out -", "standard output"),
        ("search posts.csv -q cat --run - --out -", "share standard output"),
        ("lsa posts.csv --json --out -", "share standard output"),
        ("lsa posts.csv --no-documents", "needs --save"),
        ("lsa posts.csv --save absent/model", "does not exist"),
    ],
)
def test_unsafe_output_fails_before_reading(cli, command_line, message):
    result = cli(*command_line.split())
    assert result.status == 1 and message in result.err and "Read" not in result.err


def test_redirected_standard_input_is_an_input(cli, monkeypatch):
    with open("posts.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also an input" in cli("lsa", "-", "--out", "posts.csv").err


def test_outputs_next_to_the_inputs_are_allowed(cli):
    check_paths({"data": Path("cells"), "out": Path("cells/model.jaxtn")}, set())
    assert cli("lsa", "docs", "-k", 1, "--out", "docs.csv").status == 0


def test_every_path_parameter_is_a_known_input_or_a_checked_output():
    input_names = {"data", "model", "predict", "queries", "vocabulary", "barcodes", "features", "edits"}
    input_names |= {"use_topics", "metadata_file"}
    for command in app.registered_commands:
        for name, parameter in inspect.signature(command.callback).parameters.items():
            value_type = (get_args(parameter.annotation) or [parameter.annotation])[0]
            if Path in (value_type, *get_args(value_type)) and name not in input_names:
                with pytest.raises(ValueError, match=r"also an input|--plot must end"):
                    check_paths({"data": Path("posts.csv"), name: Path("posts.csv")}, set())
