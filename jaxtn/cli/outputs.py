"""Command output: a table to --out or standard output, and a summary for --json."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def _check_table_path(out: Path | None) -> Path | None:
    if out is not None and str(out) != "-":
        from jaxtn.corpus.writing import infer_table_format

        infer_table_format(out)
    return out


_OUT_HELP = "Write the table to a .csv, .tsv, .xlsx, .parquet, .json or .jsonl file, not standard output."
_SHARING_HELP = "Save the model for sharing, without the ids and embeddings that reveal documents' words."
Out = Annotated[
    Path | None, typer.Option("--out", "-o", metavar="FILE", callback=_check_table_path, help=_OUT_HELP)
]
"""--out for a table. A command that writes something else declares its own `out: Path`."""
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Also save the model.")]
NoDocuments = Annotated[bool, typer.Option("--no-documents", help=_SHARING_HELP)]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Plot to a png, svg or pdf file.")]
Json = Annotated[bool, typer.Option("--json", help="Print a summary as JSON, for scripts.")]


def write_results(table: "pd.DataFrame", summary: Mapping[str, Any], out: Path | None, json: bool) -> None:
    """Write `table`. With --json print `summary`, and write the table only if --out is set."""
    if out or not json:
        write_table(table, out)
    if json:
        print_json(summary)


def write_table(table: "pd.DataFrame | Iterator[pd.DataFrame]", out: Path | None = None) -> int:
    """Write a table, or its batches, to `out` or as CSV to standard output. Return the number of rows."""
    from jaxtn.corpus import writing

    frames = table if isinstance(table, Iterator) else [table]
    if out is None or str(out) == "-":
        return writing.write_text_table(_stop_on_broken_pipe(frames), sys.stdout)
    row_count = writing.write_tables(frames, out)
    print(f"Wrote {row_count:,} rows to {out}.", file=sys.stderr)
    return row_count


def _stop_on_broken_pipe(frames: Iterable["pd.DataFrame"]) -> Iterator["pd.DataFrame"]:
    """Stop computing batches after the reader of standard output, such as `head`, closes the pipe."""
    for frame in frames:
        yield frame
        sys.stdout.flush()
        if getattr(sys.stdout, "is_broken", False):  # Set by the wrapper of `guard_streams`.
            return


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure, atomically, in the format of `path`'s suffix."""
    from jaxtn.storage import atomic_path

    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower())
    print(f"Wrote the plot to {path}.", file=sys.stderr)


def save_model(model: Any, path: Path | None, no_documents: bool = False) -> None:
    """Save a model if `path` is set, and report whether the file contains per-document data."""
    if not path:
        return
    model.save(path, documents=not no_documents)
    if no_documents or not model.has_documents_:
        note = ", with nothing about single documents."
    elif model._document_attributes:
        note = ". It reveals each document's words: to share it, save it with --no-documents."
    else:
        note = "."
    print(f"Saved the model to {path}{note}", file=sys.stderr)


def save_partial_model(model: Any, path: Path | None, no_documents: bool = False) -> None:
    """After Ctrl-C, save the best model so far: at `path`, or next to it if that is a complete file."""
    if path and model is not None:
        model.save(path := _choose_partial_path(path), documents=not no_documents)
        print(f"Saved the partial model to {path}.", file=sys.stderr)


def save_partial_table(frame: "pd.DataFrame", out: Path | None) -> None:
    """After Ctrl-C, write the rows so far: to `out`, or next to it if that file exists."""
    print("warning: the table is partial, because the command was interrupted", file=sys.stderr)
    write_table(frame, out and _choose_partial_path(out))


def _choose_partial_path(path: Path) -> Path:
    """Return `path` unless it is a complete file, and otherwise a private one like model.partial.jaxtn."""
    from jaxtn.storage import atomic_path, is_complete_file

    if not is_complete_file(path):
        return path
    print(f"Left {path} unchanged.", file=sys.stderr)
    suffix = "".join(path.suffixes[-2:] if path.suffix.lower() == ".gz" else path.suffixes[-1:])
    stem = path.name.removesuffix(suffix)
    candidates = (path.with_name(f"{stem}.partial{f'-{n}' * (n > 1)}{suffix}") for n in itertools.count(1))
    partial_path = next(itertools.filterfalse(is_complete_file, candidates))
    with atomic_path(partial_path, 0o600):  # An empty file, whose permissions its replacement keeps.
        return partial_path


def print_json(summary: Mapping[str, Any]) -> None:
    """Print one line of strict JSON: arrays become lists, tables lists of records, and NaN null."""
    from jaxtn.corpus.writing import convert_to_builtin

    print(json.dumps(convert_to_builtin(summary), allow_nan=False))
