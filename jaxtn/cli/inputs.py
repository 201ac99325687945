"""The input argument and reading options, defined once for every command, and the summary of what was read.

    @add_input_options
    def run_command(data: Input, out: Out = None) -> None:
        corpus = data.read()

The parameter `data` becomes the INPUT argument and the options below; with the default None, INPUT is
optional. A command that declares an option of the same name, such as `label`, overrides the definition
here and also receives the value.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxtn
from jaxtn.cli.paths import format_flag

if TYPE_CHECKING:
    from jaxtn.corpus import Corpus

_MAX_LISTED_COLUMNS = 6  # The summary line abbreviates a longer list of columns.
_SOURCE_HELP = "A table of texts, a directory, a file of counts, or - for standard input."
# Each option's type, metavar and help text.
_SOURCE_OPTIONS = {
    "text": (list[str], "COLUMN", "The text column, if it is ambiguous. Repeat to join several."),
    "label": (str, "COLUMN", "The label column."),
    "id": (str, "COLUMN", "The id column. Default: a column named id, or row numbers."),
    "format": (str, "NAME", "Such as csv, jsonl, lines, counts, ldac or uci. Default: detected."),
    "encoding": (str, "NAME", "The text encoding, such as cp1252. Default: utf-8."),
    "sheet": (str, "NAME", "The worksheet of an xlsx file."),
    "metadata": (list[str], "COLUMN", "A column that is metadata, not a term. Repeatable."),
    "metadata_file": (Path, "FILE", "A table of metadata. Rows are matched by id, or else by position."),
    "ignore": (list[str], "COLUMN", "A column to exclude; in a count table, also a row. Repeatable."),
    "date_format": (str, "FORMAT", "Such as %d/%m/%Y, if the dates are ambiguous."),
    "exact_labels": (bool, None, "Do not merge labels that differ only in case or a final period."),
    "passage_length": (int, "WORDS", "Split documents into passages; 0 disables. Default: the model's."),
}
_ROW_OPTIONS = {
    "header": (str, "LINE", "The header's line number, starting at 1, or none."),
    "columns": (str, "A,B,...", "Column names for a table that has no header."),
    "skip_rows": (str, "LINES", "Lines to skip, such as 2 or 2,10-12."),
    "keep_rows": (bool, None, "Treat every row below the header as a document."),
    "delimiter": (str, "CHARACTER", "The cell delimiter: a character, tab or space."),
    "quote": (str, "CHARACTER", "The quoting style: a character, backslash or none."),
    "missing": (list[str], "CELL", "A cell that denotes a missing value, such as NA."),
    "decimal": (str, "MARK", "The decimal mark, a point or a comma, if it is ambiguous."),
}
_COUNT_OPTIONS = {
    "transpose": (bool, None, "The counts have terms in rows."),
    "triples": (str, "DOC,TERM,COUNT", "The columns of a table with one row per count."),
    "term_columns": (list[str], "COLUMN", "A column of counts that would be detected as something else."),
    "zeros": (list[str], "CELL", "A cell that denotes a count of 0, such as '' or -."),
    "vocabulary": (Path, "FILE", "The terms of a file of counts: one per line, or with their indices."),
    "first_index": (int, "0|1", "The index of the first term in an SVMlight or LDA-C file."),
    "barcodes": (Path, "FILE", "The cells of a 10x matrix."),
    "features": (Path, "FILE", "The genes of a 10x matrix."),
}
_TERM_OPTIONS = {
    "language": (str, "NAME", "The texts' languages, comma-separated. Default: detected."),
    "stop_words": (str, "LIST", "auto, none, a language or a file; join several with commas."),
    "stem": (str, "LANGUAGE", "Count Snowball stems: a language, auto or none."),
    "ngrams": (int, "N", "Also count phrases of up to N terms."),
    "numbers": (bool, None, "Keep words that are all digits."),
    "emoji": (bool, None, "Keep emoji."),
    "tokenizer": (str, "NAME", "words, or whitespace for text that is already tokenized."),
    "min_df": (str, "N", "Keep terms in at least N documents, or a fraction such as 0.01."),
    "max_df": (str, "N", "Keep terms in at most N documents, or a fraction such as 0.5."),
    "max_terms": (int, "N", "Keep the N terms with the highest document frequency."),
}
_HELP_PANELS = {
    "Reading": _SOURCE_OPTIONS,
    "Reading rows": _ROW_OPTIONS,
    "Reading counts": _COUNT_OPTIONS,
    "Terms": _TERM_OPTIONS,
}


@dataclass(frozen=True)
class Input:
    """A command's input path, and the reading options that the user passed."""

    path: Path
    options: dict[str, Any] = field(default_factory=dict)

    def read(self, **defaults: Any) -> "Corpus":
        """Read the corpus. `defaults` override those of `read_corpus`; the user's options override both."""
        corpus = jaxtn.read_corpus(self.path, **defaults | self.options)
        return list(_print_summary([corpus], "rare or pruned terms")).pop()

    def read_for_model(self, model: Any) -> "Corpus":
        """Read documents in a fitted model's vocabulary, with no pruning."""
        from jaxtn.corpus import read_like

        corpus = read_like(self.path, model.vocabulary_, model.encoder_, **self.options)
        return list(_print_summary([corpus])).pop()

    def read_batches_for_model(self, model: Any, size: int = 10_000) -> Iterator["Corpus"]:
        """Like `read_for_model`, but yield batches of `size` rows, so that the file may exceed memory."""
        from jaxtn.corpus import read_batches

        batches = read_batches(self.path, model.vocabulary_, model.encoder_, size, **self.options)
        return _print_summary(batches)

    def with_path(self, path: Path, **options: Any) -> "Input":
        """Return an input for `read_for_model` with this one's layout. An option set to None is removed."""
        # The 10x sidecar files, the metadata file and the lines to skip are specific to one file.
        excluded = (*_TERM_OPTIONS, "barcodes", "features", "skip_rows")
        merged = {name: value for name, value in self.options.items() if name not in excluded} | options
        merged["metadata"] = [name for name in merged.get("metadata", []) if isinstance(name, str)]
        return Input(path, {name: value for name, value in merged.items() if value not in (None, [])})


def add_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand the command's parameter `data` into the INPUT argument and the reading options."""
    declared = dict(inspect.signature(command, eval_str=True).parameters)
    argument = Annotated[Path | None, typer.Argument(metavar="INPUT", help=_SOURCE_HELP, show_default=False)]
    declared["data"] = declared["data"].replace(annotation=argument)
    specs = {name: (*spec, panel) for panel, group in _HELP_PANELS.items() for name, spec in group.items()}
    added = [build_option(name, *spec) for name, spec in specs.items() if name not in declared]

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        options = {name: values[name] if name in declared else values.pop(name) for name in specs}
        path = values.pop("data")
        command(data=path and Input(path, _parse_options(options)), **values)

    return set_signature(run_command, [*declared.values(), *added])


def expand_parameter(
    command: Callable[..., None], name: str, shared: Iterable[inspect.Parameter], build: Callable[..., Any]
) -> Callable[..., None]:
    """Replace `name` by the `shared` parameters that the command lacks. It receives `build(**values)`."""
    declared = inspect.signature(command, eval_str=True).parameters
    added = [parameter for parameter in shared if parameter.name not in declared]
    parameters, index = list(declared.values()), list(declared).index(name)
    parameters[index : index + 1] = added

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        argument = build(**{parameter.name: values.pop(parameter.name) for parameter in added})
        command(**values, **{name: argument})

    return set_signature(run_command, sorted(parameters, key=lambda parameter: parameter.kind))


def set_signature(function: Any, parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Set the parameters from which Typer builds the options of `function`, and return it."""
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def build_option(name: str, value_type: Any, metavar: str | None, text: str, panel: str) -> inspect.Parameter:
    """Return the parameter for an option whose default is None, with the help `text` shown in `panel`."""
    flag = format_flag(name)
    info = typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)
    annotation: Any = Annotated[value_type | None, info]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def is_passed(value: Any) -> bool:
    """Return whether `value` came from the user, since Typer gives an absent option None, False or []."""
    return value is not False and value not in (None, [])


def parse_number(name: str, text: str, parse: Callable[[str], Any], **keywords: Any) -> Any:
    """Return the value of the option `name`: that of the keyword `text`, or else `parse(text)`."""
    try:
        return keywords[text.lower()] if text.lower() in keywords else parse(text)
    except ValueError:
        expected = " or ".join(["a number", *keywords])
        raise ValueError(f"{format_flag(name)} must be {expected}, got {text!r}") from None


def _parse_options(values: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that were not passed, and convert those that Typer leaves as strings."""
    options = {name: value for name, value in values.items() if is_passed(value)}
    if "metadata_file" in options:
        options["metadata"] = [*options.get("metadata", []), options.pop("metadata_file")]
    if "columns" in options:
        options["columns"] = options["columns"].split(",")
    for name in {"min_df", "max_df"} & set(options):
        parse = int if options[name].isdigit() else float
        options[name] = parse_number(name, options[name], parse, auto="auto")
    return options


def _print_summary(batches: Iterable["Corpus"], unknown_label: str = "unknown words") -> Iterator["Corpus"]:
    """Yield the batches, then print their totals. `unknown_label` describes the uncounted tokens."""
    row_count, token_count, unknown_count, empty_count, details = 0, 0.0, 0.0, 0, ""
    for corpus in batches:
        lengths = corpus.counts.sum(axis=1)
        row_count, empty_count = row_count + len(corpus), empty_count + (lengths == 0).sum()
        token_count, unknown_count = token_count + lengths.sum(), unknown_count + corpus.unknown.sum()
        details = details or "; ".join(map(": ".join, describe_reading(corpus).items()))
        yield corpus
    line = f"Read {row_count:,} documents, {corpus.shape[1]:,} terms, {token_count:,.0f} tokens"
    if unknown_count:
        fraction = unknown_count / (token_count + unknown_count)
        line += f"; ignored {unknown_count:,.0f} tokens ({fraction:.1%}) of {unknown_label}"
    if empty_count:
        line += f"; {empty_count:,} of the documents have no terms"
    print(f"{line} ({details}).", file=sys.stderr)


def describe_reading(corpus: "Corpus", max_columns: int = _MAX_LISTED_COLUMNS) -> dict[str, str]:
    """Return the format, the columns of each role, and the reader's other decisions."""
    account, encoder = corpus.account, corpus.encoder
    details = {"format": account.format or ""}
    details |= {role: _format_columns(names, max_columns) for role, names in account.column_roles.items()}
    if encoder is not None:
        details["language"] = ", ".join(encoder.tokenizer.languages)
        if encoder.passage_length and (corpus.sources != corpus.ids).any():
            details["passages"] = f"about {encoder.passage_length:,} words"
    details["also"] = ", ".join(account.notes)
    return {name: value for name, value in details.items() if value}


def _format_columns(names: list[Any], max_columns: int) -> str:
    if names == [""]:
        return "the unnamed column"
    if len(names) > max_columns:
        return f"{len(names):,} columns from {names[0]!r:.40} to {names[-1]!r:.40}"
    return ", ".join(f"{name!r:.40}" for name in names)
