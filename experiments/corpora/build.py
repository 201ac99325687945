"""`python -m experiments splits`: build a data directory from public sources or custom texts."""

import gzip
import hashlib
import shutil
import sys
import zipfile
from collections.abc import Iterator, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import pandas as pd

from experiments.corpora.recipe import Split, split_texts
from experiments.corpora.sources import SOURCES, Directory, Download, Source, read_directory
from experiments.datasets import get_short_name
from jaxtn.storage import atomic_path

_DEFAULT_TERM_COUNT = 5000  # The vocabulary size of a custom corpus.
_TIMEOUT_SECONDS = 60  # For each network operation of a download.


def build_corpora(
    corpora: Sequence[str], data_directory: Path, output_directory: Path, term_count: int | None
) -> list[str]:
    """Build `corpora`, or else every public corpus. Print each error, and return the corpora that failed."""
    failed = []
    for corpus in _expand_corpora(corpora or list(SOURCES)):
        try:
            print(build_corpus(corpus, data_directory, output_directory, term_count))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            print(f"error: {corpus}: {error}", file=sys.stderr)
            failed.append(corpus)
    return failed


def build_corpus(
    corpus: str, data_directory: Path, output_directory: Path, term_count: int | None = None
) -> str:
    """Write splits/NAME.npz and, if absent, text/NAME.jsonl.gz in `output_directory`. Return a summary.

    `corpus` is a name or a path. A name is read from `data_directory`/text if present, or else downloaded.
    """
    name = get_short_name(corpus).removesuffix("-fulltext")  # The suffix of the BBC archive's name.
    source = SOURCES.get(name, Source(read_directory, (), _DEFAULT_TERM_COUNT))
    texts = _read_texts(corpus, source, data_directory, output_directory)
    text_file = output_directory / "text" / f"{name}.jsonl.gz"
    summary = f"{name}: {len(texts):,} texts"
    if vocabulary_size := term_count or source.terms:
        expected_checksum = source.checksum if vocabulary_size == source.terms else None
        split = split_texts(name, texts, vocabulary_size, source.tie_mask if expected_checksum else "")
        split_file = output_directory / "splits" / f"{name}.npz"
        summary += _save_split(split, split_file, expected_checksum, is_required=bool(source.tie_mask))
    if not text_file.exists():
        text_file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(text_file) as temporary_path:
            lines = texts.to_json(orient="records", lines=True)
            temporary_path.write_bytes(gzip.compress(lines.encode(), compresslevel=6, mtime=0))
    return summary


def fetch_file(download: Download, directory: Path) -> Path:
    """Return the file in `directory`, downloading it if absent. Only a complete, verified file is kept."""
    path = directory / download.url.rsplit("/", 1)[1]
    if path.exists():
        _verify_download(path, download, f"delete {path} to download it again")
        return path
    print(f"downloading {download.url}", file=sys.stderr)
    try:
        with atomic_path(path) as temporary_path:
            with (
                urlopen(download.url, timeout=_TIMEOUT_SECONDS) as response,
                temporary_path.open("wb") as stream,
            ):
                shutil.copyfileobj(response, stream)
                if stream.tell() != int(response.headers.get("Content-Length", stream.tell())):
                    raise OSError("the file is truncated")
            _verify_download(temporary_path, download, "the download was not kept")
    except (OSError, HTTPException) as error:
        raise OSError(f"cannot download {download.url} ({error}); download it manually to {path}") from error
    return path


def _verify_download(path: Path, download: Download, hint: str) -> None:
    actual = hashlib.sha256(path.read_bytes()).hexdigest()
    if download.sha256 not in (None, actual):
        raise ValueError(f"{download.url} should have SHA-256 {download.sha256}, got {actual}; {hint}")
    if download.url.endswith(".zip") and not zipfile.is_zipfile(path):
        raise ValueError(f"{download.url} is not a zip file; {hint}")


def _expand_corpora(corpora: Sequence[str]) -> Iterator[str]:
    """Expand a directory of JSON Lines files into those files."""
    for corpus in corpora:
        tables = [] if corpus in SOURCES else sorted(map(str, Path(corpus).glob("*.jsonl*")))
        yield from tables or [corpus]


def _read_texts(corpus: str, source: Source, data_directory: Path, output_directory: Path) -> pd.DataFrame:
    cached_path = data_directory / "text" / f"{corpus}.jsonl.gz"
    path = cached_path if Path(corpus).name == corpus and cached_path.is_file() else Path(corpus)
    if corpus in SOURCES and path != cached_path:
        (downloads := output_directory / "downloads").mkdir(parents=True, exist_ok=True)
        files = [fetch_file(download, downloads) for download in source.downloads]
        path = next((file for file in files if file.suffix == ".zip"), downloads)
    if not path.exists():
        raise FileNotFoundError(f"no such path, and not one of {', '.join(SOURCES)}")
    if path.is_dir():
        return source.read(path)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return source.read(_unwrap_archive(zipfile.Path(archive)))
    if ".jsonl" in path.suffixes:
        table = pd.read_json(path, lines=True, dtype=False)
        if "text" in table:
            return table.filter(["id", "text", "label", "split"])
    raise ValueError("pass a directory or zip of .txt files, or JSON Lines with a field named text")


def _unwrap_archive(archive: Directory) -> Directory:
    """Return the archive's single top-level directory if it has one, and otherwise the archive."""
    entries = [entry for entry in archive.iterdir() if not entry.name.startswith((".", "__"))]
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else archive


def _save_split(split: Split, path: Path, expected_checksum: str | None, is_required: bool) -> str:
    """Save a split, unless its checksum is wrong or it would replace another. Return a summary."""
    checksum = split.compute_checksum()
    if is_required and expected_checksum not in (None, checksum):
        raise ValueError(
            f"these texts give a split with SHA-256 {checksum}, not the published {expected_checksum}. "
            "To use them anyway, rename their directory or file"
        )
    if path.exists() and Split.load(path).compute_checksum() != checksum:
        raise FileExistsError(f"{path} contains a different split; delete it, or pass another --out")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        split.save(path)
    row_count, term_count = split.train.shape
    sizes = f"{row_count:,} x {term_count:,} to train, {len(split.test_labels):,} to test"
    comparison = f", {'' if checksum == expected_checksum else 'NOT '}the published split"
    return f"; {sizes}; SHA-256 {checksum}{comparison if expected_checksum else ''}"
