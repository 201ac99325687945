import errno
import os
import subprocess
import sys
import time

import pytest

from jaxtn import storage

WRITER = """
import sys
from jaxtn.storage import atomic_path
with atomic_path(sys.argv[1]) as temporary_path:
    temporary_path.write_text("half")
    print(flush=True)
    input()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.jaxtn"


def build_failing_call(error_number):
    def raise_error(*_, **__):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


def test_an_interrupted_write_leaves_only_the_old_file(path):
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), storage.atomic_path(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes and /dev/fd")
def test_a_private_file_stays_private_and_a_pipe_is_written(path):
    path.touch(0o600)
    storage.write(path, 1)
    assert path.stat().st_mode & 0o777 == 0o600
    source, sink = os.pipe()
    with open(source, "rb"), open(sink, "wb"), storage.atomic_path(f"/dev/fd/{sink}") as target:
        target.write_text("through")
        assert os.read(source, 10) == b"through"


@pytest.mark.slow
def test_next_save_removes_temporary_file_only_after_its_process_exits(path):
    path.write_text("old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as writer:
        writer.stdout.readline()
        storage.write(path.with_name("other"), 1)
        assert len(os.listdir(path.parent)) == 3
        writer.kill()
    storage.write(path.with_name("other"), 2)
    assert sorted(os.listdir(path.parent)) == ["file.jaxtn", "other"] and path.read_text() == "old"


def test_temporary_file_of_another_host_is_removed_after_a_day(path):
    fresh, stale, unrelated = (f".jaxtn-00000000-1-{token}" for token in ("0000000a", "0000000b", "notes"))
    for name, hours in ((fresh, 1), (stale, 25), (unrelated, 25)):
        path.with_name(name).touch()
        os.utime(path.with_name(name), (time.time() - 3600 * hours,) * 2)
    storage.write(path, 1)
    assert set(os.listdir(path.parent)) == {fresh, unrelated, path.name}


def test_a_mount_without_chmod_or_fsync_is_written_and_stays_private(path, monkeypatch):
    path.touch(0o600)
    original_mode = path.stat().st_mode
    monkeypatch.setattr(os, "chmod", build_failing_call(errno.EPERM))
    monkeypatch.setattr(os, "fsync", build_failing_call(errno.ENOTSUP))
    storage.write(path, 2)
    assert storage.read(path) == 2 and path.stat().st_mode == original_mode


def test_failed_replacement_keeps_the_new_file(path, monkeypatch):
    storage.write(path, 1)
    monkeypatch.setattr(type(path), "replace", build_failing_call(errno.EACCES))
    with pytest.raises(OSError, match="the new file is") as failure:
        storage.write(path, 2)
    assert (storage.read(path), storage.read(str(failure.value).rpartition(" is ")[2])) == (1, 2)


def test_the_longest_name_can_be_written(tmp_path):
    storage.write(path := tmp_path / ("n" * 249 + ".jaxtn"), 1)
    assert storage.read(path) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_mode_applies_to_the_temporary_file_and_overrides_the_old_one(path):
    path.touch(0o644)
    with storage.atomic_path(path, 0o600) as temporary_path:
        assert temporary_path.stat().st_mode & 0o777 == 0o600
    storage.write(other := path.with_name("other"), 1, mode=0o640)
    assert (path.stat().st_mode & 0o777, other.stat().st_mode & 0o777) == (0o600, 0o640)


def test_write_error_names_the_file(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", build_failing_call(errno.ENOSPC))
    with pytest.raises(OSError, match=r"No space left on device: .*file\.jaxtn'"):
        storage.write(path, 1)
