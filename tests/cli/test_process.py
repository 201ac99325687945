"""What needs a real process: its pipes, its code page, and the cache of compiled programs."""

import os
import subprocess
import sys

import pytest

import jaxtn
from jaxtn.cli import cache

SQUARE_SCRIPT = """
import sys
from jaxtn.cli import app

def command():
    import jax
    jax.monitoring.register_event_listener(lambda name, **_: print(name.rpartition("/")[2]))
    print(jax.jit(lambda x: x * x)(7))

app.app.command("square")(app._wrap_command(command))
app.main(sys.argv[1:])
"""


def run_python(*args, env=(), **options):
    environment = {name: value for name, value in (os.environ | dict(env)).items() if value is not None}
    line = [sys.executable, *map(str, args)]
    return subprocess.run(line, env=environment, **{"capture_output": True} | options)


@pytest.fixture
def russian_csv(tmp_path):
    (path := tmp_path / "texts.csv").write_text("text\nкошки ловят мышей\nсобаки ловят кошки\n", "utf-8")
    return path


@pytest.mark.slow
def test_a_closed_pipe_loses_no_work(russian_csv, tmp_path):
    source, sink = os.pipe()
    os.close(source)
    args = "lsa", russian_csv, "-k", 1, "--save", tmp_path / "model"
    with open(sink, "wb") as closed:
        process = run_python("-m", "jaxtn", *args, capture_output=False, stdout=closed, stderr=closed)
    assert process.returncode == 0 and "кошки" in jaxtn.load(tmp_path / "model").vocabulary_


@pytest.mark.slow
def test_redirected_output_is_utf8_under_any_code_page(russian_csv):
    process = run_python(
        "-m", "jaxtn", "lsa", russian_csv, "-k", 1, "--show", "components", env={"PYTHONIOENCODING": "cp1252"}
    )
    assert "\nкошки," in process.stdout.decode(), process.stderr


def test_a_table_stops_being_computed_once_its_reader_has_gone(monkeypatch):
    import pandas as pd

    from jaxtn.cli.outputs import write_table
    from jaxtn.cli.process import guard_streams

    source, sink = os.pipe()
    os.close(source)
    with open(sink, "w") as closed:
        monkeypatch.setattr(sys, "stdout", closed)
        with guard_streams():
            assert write_table(pd.DataFrame({"n": [n]}) for n in range(100)) == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_results_is_an_error(monkeypatch, capsys):
    from jaxtn.cli.app import main

    with open("/dev/full", "w") as full, monkeypatch.context() as patch, pytest.raises(SystemExit) as end:
        patch.setattr(sys, "stdout", full)
        main(["--version"])
    assert end.value.code == 1 and "No space" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
@pytest.mark.slow
def test_programs_are_cached_privately_and_a_damaged_entry_is_harmless(tmp_path):
    def is_cache_hit():
        process = run_python(
            "-c",
            SQUARE_SCRIPT,
            "square",
            env={"XDG_CACHE_HOME": str(tmp_path), "JAXTN_NO_CACHE": "", "JAX_COMPILATION_CACHE_DIR": None},
        )
        assert process.stdout.endswith(b"49\n") and not process.stderr
        return b"cache_hits" in process.stdout

    assert not is_cache_hit() and is_cache_hit()
    (entry,) = tmp_path.glob("jaxtn/*/*")
    assert entry.parent.stat().st_mode & 0o777 == 0o700
    entry.write_bytes(truncated := entry.read_bytes()[:100])
    assert not is_cache_hit() and entry.read_bytes() != truncated


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """The cache directory of a process that has not imported JAX yet."""
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path / "jaxtn" / "compiled-0")
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    for name in ("JAXTN_NO_CACHE", "JAX_COMPILATION_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    return cache.get_cache_directory()


@pytest.mark.parametrize("reason", ["flag", "variable", "a file in the way", "open to others", "JAX in use"])
def test_the_cache_can_be_off(cache_directory, monkeypatch, reason):
    if reason == "variable":
        monkeypatch.setenv("JAXTN_NO_CACHE", "1")
    elif reason == "a file in the way":
        cache_directory.parent.touch()
    elif reason == "open to others":
        cache_directory.mkdir(parents=True)
        cache_directory.chmod(0o777)
    elif reason == "JAX in use":
        monkeypatch.setitem(sys.modules, "jax", None)
    with cache.use_compilation_cache(disable=reason == "flag"):
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    assert cache_directory.exists() == (reason == "open to others")


def test_the_cache_keeps_its_newest_entries_within_its_size(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    before = dict(os.environ)
    with cache.use_compilation_cache(disable=False):
        (cache_directory / "autotuning").mkdir()
        for day, name in ((3, "3"), (1, "autotuning/1"), (4, "autotuning/4"), (2, "2")):
            (cache_directory / name).write_bytes(bytes(10))
            os.utime(cache_directory / name, (86400 * day,) * 2)
    assert (
        sorted(path.name for path in cache_directory.rglob("?")) == ["3", "4"] and dict(os.environ) == before
    )


def test_the_users_log_level_is_kept(cache_directory, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    with cache.use_compilation_cache(disable=False):
        assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == "0" and "JAX_COMPILATION_CACHE_DIR" in os.environ


@pytest.mark.slow
def test_help_imports_no_jax():
    process = run_python("-X", "importtime", "-m", "jaxtn", "fit", "--help")
    assert process.returncode == 0 and b"platformdirs" in process.stderr and b" jax\n" not in process.stderr
