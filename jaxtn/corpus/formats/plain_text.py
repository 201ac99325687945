"""Plain text: one document per line, paragraph, file or RIS record."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched, chain, groupby, pairwise
from operator import attrgetter, methodcaller
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtn.corpus.formats.files import get_suffix, read_text, split_batches
from jaxtn.corpus.formats.read_options import ReadOptions, format_hint, format_names

_TEXT_SUFFIXES = ("", "txt", "text", "md", "rst")
_MIN_SAMPLE_LINES = 5  # A shorter file is checked only for markup.
_MIN_TAGS, _MIN_TAGGED_RATIO = 3, 1.5  # Records have this many tags, and tagged lines per untagged line.
_MIN_MARGIN, _MAX_MARGIN = 40, 130  # The plausible line widths of hard-wrapped prose.
_FULL_LINE_FRACTION = 0.75  # A line is full if it reaches this fraction of the margin.
# A field's code, as bibliographies write it, or its name before a colon or an equals sign.
_TAG = re.compile(
    r"([A-Z][A-Z0-9]{1,3}) *- |(%\w|\.[A-Z])(?: |$)|([A-Z][A-Z0-9])(?: |$)"
    r"|\s*(\w[\w -]{0,24}?) *[:=](?: |\{|$)"
)
_MARKUP = re.compile(r"\s*(?:<[?!]|<\w[^<>]*>\s*(?:\n|<)|\{\\rtf|%PDF)")
_RIS_TAG = re.compile(r"^\ufeff?([A-Z][A-Z0-9])  -(?!\S)", re.MULTILINE)
_RIS_NAMES = {"TI": "title", "T1": "title", "AB": "abstract", "N2": "abstract"}


def read_line_tables(lines: Iterable[str], by_paragraph: bool, size: int | None) -> Iterator[pd.DataFrame]:
    """Yield tables of `size` texts: the lines, or the groups of them that blank lines separate."""
    for start, texts in split_batches(_iter_paragraphs(lines) if by_paragraph else _iter_lines(lines), size):
        yield pd.DataFrame({"text": texts}, range(start, start + len(texts)), dtype=object)


def _iter_lines(lines: Iterable[str]) -> Iterator[str]:
    blank_lines: list[str] = []  # They are empty texts, except at the end of the file.
    for is_blank, group in groupby(lines, str.isspace):
        if is_blank:
            blank_lines = list(group)
        else:
            yield from map(methodcaller("rstrip", "\r\n"), chain(blank_lines, group))


def _iter_paragraphs(lines: Iterable[str]) -> Iterator[str]:
    return ("\n".join(_iter_lines(group)) for is_blank, group in groupby(lines, str.isspace) if not is_blank)


def parse_ris(text: str) -> pd.DataFrame:
    """Return a row for each record, and a column for each tag. An untagged line continues its field."""
    records: list[dict[str, list[str]]] = []
    for tag, value in batched(_RIS_TAG.split(text)[1:], 2, strict=True):
        if tag == "TY":
            records.append({})
        if records and tag != "ER":
            records[-1].setdefault(_RIS_NAMES.get(tag, tag), []).append(value.strip())
    rows = [{name: "; ".join(dict.fromkeys(values)) for name, values in row.items()} for row in records]
    return pd.DataFrame(rows, dtype=object)


def _list_visible_files(directory: Path) -> list[Path]:
    """Return the relative paths of the files at any depth, except hidden ones."""

    def raise_error(error: OSError) -> None:
        raise error

    paths, visited = [], set()
    for root, subdirectories, names in directory.walk(on_error=raise_error, follow_symlinks=True):
        if root.resolve() in visited:  # A symbolic link to a directory that was already read.
            subdirectories.clear()
            continue
        visited.add(root.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        parent = root.relative_to(directory)
        paths += [parent / name for name in names if name[0] != "." and name != "_SUCCESS"]
    return sorted((path for path in paths if os.path.isfile(f"{directory}/{path}")), key=attrgetter("parts"))


def read_directory(directory: Path, options: ReadOptions) -> pd.DataFrame:
    """Read the text files. Ids are relative paths, and the column "folder" has their parents."""
    paths, skipped = list[Path](), list[Path]()
    for path in _list_visible_files(directory):
        suffix = get_suffix(path) if path.suffix != ".zip" else "zip"
        (paths if suffix in _TEXT_SUFFIXES or suffix.isdigit() else skipped).append(path)
    skipped_names = format_names([path.as_posix() for path in skipped])
    if not paths:
        raise ValueError(f"the corpus is empty: there are no text files (other files: {skipped_names})")
    if len(skipped) > len(paths) and options.format is None:
        raise ValueError(
            f"most files in the directory are not plain text: {skipped_names}; pass one of them, or "
            f"{format_hint(format='folder')} to read only the {len(paths):,} text files"
        )
    if skipped:
        warnings.warn(f"skipped {len(skipped):,} files that are not text: {skipped_names}", stacklevel=2)
    rows = [(p.as_posix(), read_text(directory / p, options.encoding), "/".join(p.parts[:-1])) for p in paths]
    return pd.DataFrame(rows, columns=["id", "text", "folder"], dtype=object)


def check_lines(head: list[str]) -> None:
    """Raise ValueError if the first lines of a file do not appear to be separate texts."""
    lines = [line.rstrip() for line in head if line.strip()]
    if _MARKUP.match("\n".join(lines[:2])):
        problem, hint = "it is in a markup language", "save its texts as a table or as plain text"
    elif len(lines) < _MIN_SAMPLE_LINES:
        return
    elif tags := _find_field_tags(lines):
        problem = f"its lines are the fields of records, tagged {', '.join(tags[:4])} and so on"
        hint = "export the records as RIS, CSV or tab-delimited text"
    elif sum(not any(map(str.isalpha, line)) for line in lines) > len(lines) / 3:
        problem, hint = "many lines have no words", f"pass {format_hint(format='counts')} for a count table"
    elif _is_wrapped(lines):
        problem = "its sentences continue from line to line"
        hint = f"pass {format_hint(format='paragraphs')} if blank lines separate the documents"
    else:
        return
    raise ValueError(
        f"the file does not appear to contain one text per line: {problem}. Either {hint}, or pass "
        f"{format_hint(format='lines')} if each line is a text"
    )


def _find_field_tags(lines: list[str]) -> list[str]:
    """Return the recurring tags, if the file starts with a code such as %0, or most lines have a tag."""
    matches = list(map(_TAG.match, lines))
    tags = Counter(match[match.lastindex or 0] for match in matches if match)
    untagged_count = sum(not match and line[0].isalnum() for line, match in zip(lines, matches, strict=True))
    recurring = [tag for tag, count in tags.items() if count > 1 or (len(tag) == 2 and tag.isupper())]
    starts_with_code = matches[0] and matches[0].lastindex in (1, 2)
    is_tagged = starts_with_code or sum(map(tags.__getitem__, recurring)) > _MIN_TAGGED_RATIO * untagged_count
    return recurring if is_tagged and len(recurring) >= _MIN_TAGS else []


def _is_wrapped(lines: list[str]) -> bool:
    """Detect hard-wrapped prose: a third of the lines are full and end in mid-sentence."""
    margin = np.percentile([len(line) for line in lines], 90)
    continued_count = sum(
        len(line) > _FULL_LINE_FRACTION * margin and line[-1] not in ".!?" and next_line.lstrip()[0].islower()
        for line, next_line in pairwise(lines)
    )
    has_sentences = sum(re.search(r"[a-z]\.\s+[A-Z]", line) is not None for line in lines) > len(lines) / 10
    return bool(_MIN_MARGIN <= margin <= _MAX_MARGIN and continued_count > len(lines) / 3 and has_sentences)
