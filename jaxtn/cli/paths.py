"""Checks, before a command starts, that its outputs are writable and overwrite none of its inputs."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

# The command parameters that are outputs. Every other path is an input.
_OUTPUT_NAME = re.compile(r"out|save(_\w+)?|plot|run|checkpoint|tables|export")
_DIRECTORY_NAMES = ("tables", "export")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
# Sidecar files, which are read implicitly with a matrix.
_VOCABULARY_FILE = re.compile(r"(vocab(\..+)?\.txt|.+\.vocab(\.txt)?)(\.(gz|bz2|xz|zip))?")
_10X_FILE = re.compile(r".*(barcodes|features|genes).*")
# Only these files are read from a BEIR or 10x directory, so outputs may be added to it: required -> optional.
_DATASET_PATTERNS = {
    ("corpus.jsonl*",): ("queries.jsonl*", "qrels/*"),
    ("*.mtx*", "*barcodes*"): ("*features*", "*genes*"),
}


def format_flag(name: str) -> str:
    """Return the command-line flag for a parameter name."""
    return "--" + name.replace("_", "-")


def check_paths(values: Mapping[str, Any], streamable: set[str]) -> None:
    """Check a command's arguments, by parameter name. Only `streamable` ones may be "-", standard output."""
    outputs = {name: Path(path) for name, path in values.items() if path and _OUTPUT_NAME.fullmatch(name)}
    inputs = [path for name in values if name not in outputs for path in _find_inputs(name, values[name])]
    streams = [name for name, path in outputs.items() if str(path) == "-"]
    if invalid := [name for name in streams if name not in streamable]:
        raise ValueError(f"{format_flag(invalid[0])} cannot be standard output ('-'); pass a file")
    if len(stdout_writers := ["json"] * bool(values.get("json")) + streams) > 1:
        raise ValueError(f"{' and '.join(map(format_flag, stdout_writers))} cannot share standard output")
    if "plot" in outputs and (plot := outputs["plot"]).suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}, got {plot.name}")
    for pair in combinations(outputs, 2):
        if _is_same_path(path := outputs[pair[0]], outputs[pair[1]]) and not path.is_char_device():
            raise ValueError(f"{' and '.join(map(format_flag, pair))} need different files, got {path} twice")
    for name, path in outputs.items():
        if name in _DIRECTORY_NAMES and path.is_dir():
            _check_outside_inputs(path, inputs)
        else:
            check_output_path(path, *inputs)


def check_output_path(out: Path | None, *inputs: Path | None) -> None:
    """Raise ValueError if `out` is not writable, is one of `inputs`, or is inside an input directory."""
    if out is None or str(out) == "-":
        return
    target = out if out.exists() and not out.is_file() else out.resolve()  # A pipe has no real path.
    if target.is_dir():
        raise ValueError(f"cannot write {out}: it is a directory")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {out}: the directory {target.parent} does not exist")
    input_paths = [path for path in inputs if path]
    if target.is_file() and any(_may_read_file(path, out) for path in input_paths):
        raise ValueError(f"cannot write {out}: it is also an input, and would be overwritten")
    if is_regular := target.is_file() or not target.exists():
        _check_outside_inputs(out, input_paths)
    modified_paths = [target] * target.exists() + [target.parent] * is_regular
    if not all(os.access(path, os.W_OK) for path in modified_paths):
        raise ValueError(f"cannot write {out}: permission denied")


def _find_inputs(name: str, value: Any) -> Iterator[Path]:
    """Yield the paths that the command may read because of the argument `name=value`."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Path):
            yield from _list_dataset_files(item) or [item]
        elif isinstance(item, str) and name.endswith("words"):  # Comma-separated languages, words and files.
            candidates = map(os.path.expanduser, [item, *map(str.strip, item.split(","))])
            yield from map(Path, filter(os.path.isfile, candidates))


def _list_dataset_files(directory: Path) -> list[Path]:
    for required, optional in _DATASET_PATTERNS.items():
        if all(any(directory.glob(pattern)) for pattern in required):
            return [file for pattern in required + optional for file in directory.glob(pattern)]
    return []


def _may_read_file(source: Path, file: Path) -> bool:
    """Return whether reading `source` may read `file`, which exists."""
    if str(source) == "-":
        with suppress(OSError, ValueError, AttributeError):  # Standard input may be closed, or not a file.
            return os.path.samestat(os.fstat(sys.stdin.fileno()), file.stat())
        return False
    if source.is_dir():
        return any(_is_same_path(path, file) for path in source.rglob("*") if path.is_symlink())
    is_10x_sidecar = ".mtx" in source.name and _10X_FILE.fullmatch(file.name)
    is_sidecar = is_10x_sidecar or _VOCABULARY_FILE.fullmatch(file.name)
    return _is_same_path(source, file) or bool(is_sidecar and _is_same_path(source.parent, file.parent))


def _check_outside_inputs(out: Path, inputs: list[Path]) -> None:
    ancestors = [out.resolve(), *out.resolve().parents, *[out.parent] * out.is_symlink()]
    for directory in inputs:
        if directory.is_dir() and any(_is_same_path(directory, ancestor) for ancestor in ancestors):
            raise ValueError(
                f"cannot write {out}: it is inside the input directory {directory.resolve()}, where it could "
                "replace a document or be read as one; pass a path outside that directory"
            )


def _is_same_path(left: Path, right: Path) -> bool:
    return left.samefile(right) if left.exists() and right.exists() else left.resolve() == right.resolve()
