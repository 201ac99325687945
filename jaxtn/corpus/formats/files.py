"""Opening files: pandas decompresses them, and `io` decodes them."""

import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

from pandas.io.common import get_handle, infer_compression

from jaxtn.corpus.formats.read_options import format_hint

_BUFFER_BYTES = 2**15  # `peek` returns this much of a file, from which its format is detected.
_COMPRESSION_SUFFIXES = ("", ".gz", ".bz2", ".xz", ".zip")
_DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class _Reader(io.BufferedReader):
    """Adds `peek` to a stream. It never closes that stream, which may be the caller's."""

    def close(self, *_: Any) -> None:
        pass

    _dealloc_warn = close  # Otherwise a collected TextIOWrapper warns that the stream is still open.


@contextmanager
def open_file(source: Path | IO[bytes]) -> Iterator[io.BufferedReader]:
    """Open a file, decompressed according to its suffix. A pipe has none, so gzip is also recognized."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        stream: Any = _Reader(file, _BUFFER_BYTES)
        compression = infer_compression(source, "infer") or (stream.peek()[:2] == b"\x1f\x8b" and "gzip")
        if not compression:
            yield stream
            return
        try:
            with get_handle(stream, "rb", compression=compression, is_text=False) as handles:
                yield _Reader(handles.handle, _BUFFER_BYTES)
        except _DECOMPRESSION_ERRORS as error:
            if getattr(error, "errno", None):  # An error of the operating system, perhaps about another file.
                raise
            raise ValueError(f"the {compression} file is damaged or truncated: {error}") from error


@contextmanager
def spool_to_path(stream: io.BufferedReader, path: Path | None) -> Iterator[Path]:
    """Yield `path` if it is a regular, uncompressed file, and otherwise a temporary copy of `stream`."""
    if path and path.is_file() and type(stream.raw) is io.BufferedReader:  # As `open` returned it.
        yield path
        return
    with tempfile.NamedTemporaryFile(delete_on_close=False) as copy:
        shutil.copyfileobj(stream, copy)
        copy.close()
        yield Path(copy.name)


def read_lines(stream: IO[bytes], encoding: str, newline: str | None = None) -> Iterator[str]:
    """Yield the text without a byte-order mark: at once, or in lines that end as `newline` does in `open`."""
    number = 0
    try:
        text = io.TextIOWrapper(stream, encoding, newline="\n" if newline is None else newline)
        for number, line in enumerate([text.read()] if newline is None else text, 1):
            yield line if number > 1 else line.removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known encoding") from None
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start) + 1
        hint = f"pass the file's encoding, such as {format_hint(encoding='cp1252')} or utf-16"
        raise ValueError(f"line {number} is not valid {encoding}; {hint}") from None


def read_text(path: Path, encoding: str) -> str:
    """Return a file's text. An error names the file."""
    try:
        with open_file(path) as stream:
            return "".join(read_lines(stream, encoding))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def split_lines(text: str) -> list[str]:
    """Split at line ends only, unlike `str.splitlines`, and drop the blank lines at the end."""
    return text.rstrip().replace("\r\n", "\n").replace("\r", "\n").split("\n") if text.strip() else []


def split_batches[T](items: Iterator[T], size: int | None) -> Iterator[tuple[int, list[T]]]:
    """Yield lists of `size` items, or one list if `size` is None, each with the index of its first item."""
    return zip(count(0, size or 0), iter(lambda: list(islice(items, size)), []), strict=False)


def strip_compression(path: Path) -> Path:
    """Return the path without a suffix such as ".gz"."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path


def get_suffix(path: Path) -> str:
    """Return the suffix of the file's format, in lower case and without its period."""
    return strip_compression(path).suffix[1:].lower()


def find_first_file(directory: Path, *names: str) -> Path | None:
    """Return the first of the named files that exists, compressed or not."""
    paths = (directory / f"{name}{suffix}" for name in names for suffix in _COMPRESSION_SUFFIXES)
    return next(filter(Path.is_file, paths), None)


def import_optional(name: str) -> Any:
    """Import a library of the `formats` extra."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"this format needs a library: pip install {name.partition('.')[0]}") from error
