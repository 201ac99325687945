"""JAX's persistent compilation cache, kept in the user's cache directory so that a command compiles once.

It is set through the environment, which JAX reads when it is imported. So a command that needs no JAX does
not load it, and a program that already uses JAX keeps its own settings. JAX can limit the size itself, but
it then takes a lock and reads every entry's time for each program that it stores.
"""

import os
import platform
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

MAX_BYTES = 256 * 2**20
_CACHE_WARNING = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '([^']*)'")
_DIRECTORY_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_DEFAULT_SETTINGS = {
    # JAX would keep only what took a second to compile, and a fit is many smaller programs.
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    # On loading a program, XLA takes its own tuning hints, such as prefer-no-gather, for instructions that
    # the processor lacks, and logs two long errors. Real failures still arrive as exceptions.
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def get_cache_directory() -> Path:
    """Return where the compiled programs are kept.

    Each kind of processor has its own directory, as a cluster's nodes may differ and still share a home.
    """
    processor = platform.machine()
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        processor += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    name = f"compiled-{zlib.crc32(processor.encode()):08x}"
    return platformdirs.user_cache_path("jaxtn", appauthor=False) / name


@contextmanager
def use_compilation_cache(disable: bool) -> Iterator[None]:
    """Let the JAX that is imported within the block use the cache, and trim the cache afterwards."""
    if "jax" in sys.modules:
        yield
        return
    directory, settings = get_cache_directory(), {}
    if disable or os.environ.get("JAXTN_NO_CACHE", "") not in ("", "0"):
        settings = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    elif _DIRECTORY_VARIABLE not in os.environ and _create_private_directory(directory):
        settings = {name: value for name, value in _DEFAULT_SETTINGS.items() if name not in os.environ}
        settings[_DIRECTORY_VARIABLE] = str(directory)
    previous = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(previous)
        if _DIRECTORY_VARIABLE in settings:
            _trim_cache(directory)


def handle_cache_warning(warning: str) -> bool:
    """Return whether a warning of JAX's is about this cache, and if so delete the entries that it names.

    JAX compiles the program anyway, but would never replace an entry that a kill or a full disk truncated.
    """
    match, directory = _CACHE_WARNING.match(warning), get_cache_directory()
    if not match or os.environ.get(_DIRECTORY_VARIABLE) != str(directory):
        return False
    with suppress(OSError):
        for entry in directory.iterdir():
            if entry.name.startswith(f"{match[1]}-"):
                entry.unlink(missing_ok=True)
    return True


def _create_private_directory(directory: Path) -> bool:
    """Create the directory, and return whether it is safe to use: anyone who can write there can run code."""
    try:
        for path in (directory.parent, directory):
            path.mkdir(0o700, parents=True, exist_ok=True)
            status = path.stat()
            if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                return False
    except OSError:
        return False
    return os.access(directory, os.R_OK | os.W_OK | os.X_OK)


def _trim_cache(directory: Path) -> None:
    """Delete the least recently used files, a GPU's autotuning results included, down to MAX_BYTES."""
    with suppress(OSError):  # Another command may be trimming too.
        entries = [(path.stat(), path) for path in directory.parent.glob("compiled-*/**/*") if path.is_file()]
        available_bytes = MAX_BYTES
        for status, entry in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
            if (available_bytes := available_bytes - status.st_size) < 0:
                entry.unlink(missing_ok=True)
