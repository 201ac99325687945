"""The report's tables as CSV files. Only files that a previous report wrote are replaced or removed."""

import csv
import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from jaxtn.corpus.writing import write_text_table
from jaxtn.storage import atomic_path

TABLE_NAMES = (
    *("topics", "terms", "passages", "shares", "groups", "trend", "map", "clusters", "members", "bursty"),
    *("path", "spectrum", "history", "settings"),
)
_MANIFEST, _MANIFEST_HEADER = "jaxtn-tables.csv", "file,sha256"


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return a table as CSV in UTF-8."""
    write_text_table(table, stream := io.StringIO())
    return stream.getvalue().encode(errors="replace")


def check_table_directory(directory: Path) -> set[tuple[str, str]]:
    """Return the name and checksum of each table in `directory`. Raise if a report did not write one.

    The manifest has the checksum of each table as it was written, so a modified table also raises.
    """
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"cannot write tables to {directory}: it is not a directory")
    manifest = directory / _MANIFEST
    lines = manifest.read_text("utf-8-sig", "replace").splitlines() if manifest.is_file() else []
    paths = [directory / f"{name}.csv" for name in TABLE_NAMES if os.path.lexists(directory / f"{name}.csv")]
    entries = {(path.name, _compute_checksum(path.read_bytes()) if path.is_file() else "") for path in paths}
    conflicts = sorted(name for name, _ in entries - set(map(tuple, csv.reader(lines[1:]))))
    if manifest.exists() and lines[:1] != [_MANIFEST_HEADER]:
        conflicts.append(_MANIFEST)
    if conflicts:
        raise FileExistsError(
            f"cannot write tables to {directory}: it contains {', '.join(conflicts)}, which a report did not "
            "write, or which was modified since. Move the file, or pass another directory"
        )
    return entries


def write_csv_files(directory: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each table as NAME.csv, and remove the tables of a previous report that this one lacks."""

    def write_file(name: str, content: bytes) -> None:
        with atomic_path(directory / name) as temporary_path:
            temporary_path.write_bytes(content)

    def write_manifest(entries: set[tuple[str, str]]) -> None:
        write_file(_MANIFEST, encode_csv(pd.DataFrame(sorted(entries), columns=_MANIFEST_HEADER.split(","))))

    previous = check_table_directory(directory)
    files = {f"{name}.csv": encode_csv(table) for name, table in tables.items()}
    current = {(name, _compute_checksum(content)) for name, content in files.items()}
    directory.mkdir(parents=True, exist_ok=True)
    write_manifest(previous | current)  # If the process is killed midway, the manifest lists every file.
    for name, content in files.items():
        write_file(name, content)
    for name in {name for name, _ in previous} - set(files):
        (directory / name).unlink()
    write_manifest(current)


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
