"""Atomic file replacement: a crash leaves either the old file or the new one."""

import errno
import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PathLike = str | os.PathLike[str]

# A temporary file's name identifies the writing host and process, so that stale files can be detected.
_TEMPORARY_NAME = re.compile(r"\.jaxtn-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}")
_STALE_SECONDS = 24 * 3600  # A temporary file that is unmodified for this long is stale on any host.
_MAX_SUFFIX_LENGTH = 30  # Keeps a temporary name within the file system's length limit.


@contextmanager
def atomic_path(path: PathLike, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` only if the block succeeds.

    Temporary files that killed processes left in the same directory are removed.

    Args:
        path: the file to write.
        mode: its permission bits, also while it is temporary. By default an existing file keeps its own.

    Example:
        >>> from pathlib import Path
        >>> with atomic_path("note.txt") as temporary_path:
        ...     _ = temporary_path.write_text("complete")
        >>> Path("note.txt").read_text()
        'complete'
    """
    target = Path(path)
    try:
        if target.exists() and not target.is_file() and not target.is_dir():
            yield target  # A pipe or device can be written but not replaced.
        else:
            yield from _replace_file(target.resolve(), mode)
    except OSError as error:
        # A failed write, as on a full disk, names no file, and a failed open names the temporary one.
        if error.errno and (error.filename is None or _TEMPORARY_NAME.search(str(error.filename))):
            error.filename = os.fspath(path)
        raise


def _replace_file(target: Path, mode: int | None) -> Iterator[Path]:
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the directory {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {target}: it is a directory")
    _remove_stale_files(target.parent)
    token, suffix = secrets.token_hex(4), "".join(target.suffixes[-2:])[-_MAX_SUFFIX_LENGTH:]
    temporary_path = target.with_name(f".jaxtn-{_get_host_id()}-{os.getpid()}-{token}{suffix}")
    mode = target.stat().st_mode & 0o777 if mode is None and target.exists() else mode
    try:
        temporary_path.touch(0o666 if mode is None else mode | 0o600, exist_ok=False)
        yield temporary_path
        _sync_file(temporary_path)
        if mode is not None:
            with suppress(OSError):  # Some network mounts reject chmod.
                temporary_path.chmod(mode)
        try:
            temporary_path.replace(target)
        except OSError as error:  # For example on Windows, while a spreadsheet has the old file open.
            backup = temporary_path.rename(target.with_stem(f"{target.stem}.{token}"))
            raise OSError(f"cannot replace {target} ({error.strerror}); the new file is {backup}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # Some mounts have no fsync.
                raise


def _get_host_id() -> str:
    """Return a hash of the host name and, on Linux, the PID namespace."""
    name = socket.gethostname()
    with suppress(OSError):
        name += os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def _remove_stale_files(directory: Path) -> None:
    """Delete the temporary files whose process has exited, or that are older than `_STALE_SECONDS`."""
    for path in directory.glob(".jaxtn-*"):  # Yields nothing if the directory cannot be listed.
        if match := _TEMPORARY_NAME.match(path.name):
            with suppress(OSError):
                has_exited = match["host"] == _get_host_id() and not psutil.pid_exists(int(match["pid"]))
                if has_exited or time.time() - path.stat().st_mtime > _STALE_SECONDS:
                    path.unlink()
