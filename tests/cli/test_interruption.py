"""After Ctrl-C, every command exits with 130, and no complete result is replaced."""

import copy
import gc
import os
import signal

import pandas as pd
import pytest

import jaxtn
from jaxtn.cli.outputs import save_partial_model, save_partial_table


@pytest.fixture
def partial_model(data_directory):
    model = jaxtn.load(data_directory / "model.jaxtn")
    model.status_ = "interrupted"
    return model


@pytest.mark.parametrize(
    "command_line",
    [
        "topics --out old.csv",
        "report --out old.csv",
        "cluster --out old.csv",
        "classify --label group --out old.csv",
        "search -q cat --out old.csv",
    ],
)
def test_interrupted_command_writes_nothing(
    cli, data_directory, partial_model, tmp_path, monkeypatch, command_line
):
    def raise_interrupted(*_, **__):
        raise jaxtn.Interrupted(copy.copy(partial_model))

    monkeypatch.setattr(jaxtn.TraceNormModel, "fit", raise_interrupted)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.csv").write_text("old")
    result = cli(
        *command_line.split(), data_directory / "posts.csv", "--text", "body", "--save", "new.jaxtn", "--json"
    )
    assert (result.status, result.out) == (130, "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_partial_model_is_saved_next_to_a_complete_one_and_warns_once(
    cli, data_directory, partial_model, tmp_path
):
    (path := tmp_path / "model.jaxtn").write_bytes(
        complete_bytes := (data_directory / "model.jaxtn").read_bytes()
    )
    for target in (path, path, tmp_path / "first.jaxtn", tmp_path / "first.jaxtn"):
        save_partial_model(partial_model, target)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "first.jaxtn",
        "model.jaxtn",
        "model.partial.jaxtn",
    ]
    assert path.read_bytes() == complete_bytes
    result = cli(
        "transform", data_directory / "new.csv", "--text", "body", "-m", tmp_path / "model.partial.jaxtn"
    )
    assert result.status == 0 and result.err.count("warning: this result is partial") == 1


def test_a_partial_table_replaces_no_table(tmp_path):
    for number in range(3):
        save_partial_table(pd.DataFrame({"n": [number]}), tmp_path / "a.b.csv.gz")
    actual = {path.name: pd.read_csv(path)["n"].item() for path in tmp_path.iterdir()}
    assert actual == {"a.b.csv.gz": 0, "a.b.partial.csv.gz": 1, "a.b.partial-2.csv.gz": 2}


class InterruptingFinalizer:
    def __del__(self):
        raise KeyboardInterrupt


def interrupt_finalizer(*_):
    InterruptingFinalizer()
    pytest.fail("the interrupt was discarded")


def interrupt_gc_callback(*_):
    """Send SIGINT as a collection starts. Python discards it in both the "start" and "stop" callbacks."""

    def send_sigint(phase, _):
        if phase == "start":
            signal.raise_signal(signal.SIGINT)

    try:
        gc.callbacks.append(send_sigint)
        gc.collect(0)
    finally:
        gc.callbacks.remove(send_sigint)
    pytest.fail("the interrupt was discarded")


def interrupt_import(*_):
    raise ImportError("initialization failed") from KeyboardInterrupt()


@pytest.mark.parametrize("interrupt", [interrupt_finalizer, interrupt_gc_callback, interrupt_import])
def test_discarded_or_wrapped_interrupt_still_ends_the_command(cli, data_directory, monkeypatch, interrupt):
    monkeypatch.setattr(jaxtn.LSA, "fit", interrupt)
    result = cli("lsa", data_directory / "new.csv", "--text", "body")
    assert (result.status, result.out) == (130, "") and result.err.endswith("Interrupted.\n")


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_partial_files_are_no_more_readable_than_the_complete_ones(partial_model, tmp_path):
    for name in ("model.jaxtn", "table.csv"):
        (tmp_path / name).write_text("complete")
        (tmp_path / name).chmod(0o600)
    save_partial_model(partial_model, tmp_path / "model.jaxtn")
    save_partial_table(pd.DataFrame({"n": [1]}), tmp_path / "table.csv")
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 4
