"""The options that describe a source, the conventions assumed without them, and column name matching."""

import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from jaxtn.storage import PathLike

Names = str | Sequence[str] | None

TEXT_NAMES = frozenset(
    ("text", "texts", "fulltext", "body", "content", "contents", "abstract", "document", "review", "comment",
     "message", "tweet", "sentence", "response", "tokens")
)  # fmt: skip
ID_NAMES = frozenset(("id", "docid", "documentid"))
# In a column of numbers or dates these denote a missing value, in any case. Elsewhere they are ordinary text.
MISSING_MARKERS = ("", "-", "na", "null", "n/a", "#n/a", "nan", "none", "nat")
_TABLE_FILE = re.compile(r"(?i).+\.(?:csv|tsv|txt|xlsx|parquet|jsonl?)(?:\.\w+)?")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_COMMA_SEPARATED_OPTIONS = ("skip_rows", "triples")
_LINE_RANGE = re.compile(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*")
_MAX_LISTED_NAMES = 20  # An error message truncates a longer list.


@dataclass
class ReadOptions:
    """The options of `read_corpus` that readers need, and a few fields that are not options.

    `text` and `triples` are converted to lists.

    Attributes:
        metadata_table: the table or file in `metadata`, which then keeps only the names of columns.
        default_id: the id column, if the table has one of this name and `id` is None.
        has_header: the first full row is a header, even if it resembles data.
        known_terms: a fitted model's terms. A column with such a name is accepted as a term.
        notes: readers append their decisions here, for the summary that commands print.
    """

    text: Any = None
    label: str | None = None
    id: str | None = None
    format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    columns: Sequence[str] | None = None
    header: int | str | None = None
    skip_rows: int | str | Sequence[int] | None = None
    keep_rows: bool = False
    delimiter: str | None = None
    quote: str | None = None
    missing: Names = None
    zeros: Names = None
    decimal: str | None = None
    metadata: Any = None
    ignore: Names = None
    term_columns: Names = None
    triples: Any = None
    exact_labels: bool = False
    date_format: str | None = None
    vocabulary: Any = None
    transpose: bool = False
    first_index: int | None = None
    barcodes: PathLike | None = None
    features: PathLike | None = None
    metadata_table: Any = None
    default_id: str | None = None
    has_header: bool = False
    known_terms: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        is_table = hasattr(self.metadata, "columns") or isinstance(self.metadata, Mapping)
        items = [self.metadata] if is_table else to_list(self.metadata)
        if tables := list(filter(_is_table, items)):
            if len(tables) > 1:
                raise ValueError(f"metadata must be column names and at most one table, got {items!r:.80}")
            self.metadata, self.metadata_table = [item for item in items if not _is_table(item)], tables[0]
        self.delimiter = _DELIMITER_NAMES.get(self.delimiter or "", self.delimiter)
        if self.delimiter and len(self.delimiter) > 1:
            raise ValueError(f"delimiter must be one character, 'tab' or 'space', got {self.delimiter!r}")
        if self.header not in (None, "none") and not (str(self.header).isdigit() and int(self.header) >= 1):
            raise ValueError(f"header must be a line number, starting at 1, or 'none', got {self.header!r}")
        self.text = to_list(self.text)
        self.triples = self.triples.split(",") if isinstance(self.triples, str) else to_list(self.triples)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.first_index not in (None, 0, 1):
            raise ValueError(f"first_index must be 0 or 1, got {self.first_index!r}")

    @property
    def named_columns(self) -> set[str]:
        """The normalized names of the columns to which the user assigned a role."""
        names = (*self.text, self.label, self.id, *to_list(self.metadata), *self.triples)
        return {normalize_name(name) for name in names if name is not None}

    @property
    def header_line(self) -> int | None:
        return None if self.header in (None, "none") else int(self.header or 0)

    @property
    def skipped_lines(self) -> list[range]:
        items = [item for value in to_list(self.skip_rows) for item in str(value).split(",")]
        matches = [match for item in items if (match := _LINE_RANGE.fullmatch(item)) and int(match[1])]
        if len(matches) < len(items):
            raise ValueError(f"skip_rows must be line numbers from 1, such as 2,5-7, got {self.skip_rows!r}")
        return [range(int(match[1]), int(match[2] or match[1]) + 1) for match in matches]

    @property
    def expects_counts(self) -> bool:
        has_count_option = bool(to_list(self.term_columns) or to_list(self.zeros))
        return self.format == "counts" or self.transpose or has_count_option

    def reject_options(self, source: str, *names: str) -> None:
        """Raise ValueError if any option in `names` is set, since it would have no effect on `source`."""
        for name in names:
            if (value := getattr(self, name)) is not False and to_list(value):
                raise ValueError(f"--{name.replace('_', '-')} ({name}= in Python) does not apply to {source}")


def _is_table(item: Any) -> bool:
    """Distinguish a table, or its file, from the name of a column."""
    return bool(_TABLE_FILE.fullmatch(item)) if isinstance(item, str) else not isinstance(item, Real)


def to_list(value: Any) -> list[Any]:
    """Return an option that is None, one value or several as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def format_hint(**option: Any) -> str:
    """Return one option with its value, in forms that can be pasted into a command and into Python."""
    ((name, value),) = option.items()
    flag = "--" + name.replace("_", "-")
    items = [",".join(map(str, value))] if name in _COMMA_SEPARATED_OPTIONS else to_list(value)
    arguments = flag if value is True else " ".join(f"{flag} {shlex.quote(str(item))}" for item in items)
    return f"{arguments} ({name}={value!r} in Python)"


def format_names(names: Sequence[Any]) -> str:
    """Return the first names, comma-separated, for a message."""
    ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(f"{name!r:.40}" for name in names[:_MAX_LISTED_NAMES]) + ellipsis or "none"


def normalize_name(name: Any) -> str:
    """Return a column name in lower case, without spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_optional_name(requested: Any, names: Iterable[Any], kind: str = "column") -> Any:
    """Return the name that matches `requested`, exactly or else after `normalize_name`, or None."""
    names, key = [] if requested is None else list(names), normalize_name(requested)
    matches = [name for name in names if name == requested]
    matches = matches or [name for name in names if normalize_name(name) == key]
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} {kind}s are named {requested!r}; rename all but one")
    return next(iter(matches), None)


def find_name(requested: Any, names: Collection[Any], kind: str = "column") -> Any:
    """Like `find_optional_name`, but raise ValueError if no name matches."""
    if (name := find_optional_name(requested, names, kind)) is None:
        raise ValueError(f"there is no {kind} {requested!r}; the {kind}s are: {format_names(list(names))}")
    return name


def split_names(requested: Any, columns: Iterable[Any]) -> list[Any]:
    """Return the names in an option. One that matches none of `columns` is split at commas."""
    names = to_list(requested)
    groups = ([name] if find_optional_name(name, columns) else str(name).split(",") for name in names)
    return [name for group in groups for name in group]


def find_columns(requested: Any, columns: Collection[Any]) -> list[Any]:
    """Return the columns that an option names."""
    return [find_name(name, columns) for name in split_names(requested, columns)]


def deduplicate_names(names: Collection[str]) -> list[str]:
    """Rename the repeats of a name to NAME-1, NAME-2 and so on."""
    used_names, repeat_counts, result = set(names), dict[str, int](), []
    for name in names:
        unique_name = name
        while name in repeat_counts and unique_name in used_names:
            repeat_counts[name] += 1
            unique_name = f"{name}-{repeat_counts[name]}"
        repeat_counts.setdefault(name, 0)
        used_names.add(unique_name)
        result.append(unique_name)
    return result
