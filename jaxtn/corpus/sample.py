"""A real, labelled corpus that needs no download: the docstrings of the installed SciPy and scikit-learn."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtn.corpus.container import Corpus
from jaxtn.corpus.reading import read_corpus

_SUBPACKAGES = {
    "scipy": "integrate interpolate linalg ndimage optimize signal sparse spatial special stats",
    "sklearn": "cluster datasets decomposition ensemble linear_model metrics model_selection preprocessing",
}
_MIN_WORDS = 25  # Docstrings with less prose are skipped.
# Matching is many times faster than importing or parsing the modules.
_DEFINITION = re.compile(
    r'\n(?:def|class) ([A-Za-z]\w*)(?:[^\n]|\n(?=[ )]))*?:\n    (r?""".*?""")', re.DOTALL
)
_HEADING = re.compile(r"^ *(\w[\w ]*)\n *-{3,} *$", re.MULTILINE)
_MARKUP = re.compile(r":math:`[^`]*`|``[^`]*``|:\w+:| ?<[\w.:/#-]+>| ?\[\w+\]_|https?://\S+|%\(\w+\)s|[`*]")
_NOT_PROSE = re.compile(r"^(?:\.\.|>>>| {5,}|Read more in)|[=|\\]{2}|-{4}|Array API|array API")


def sample_corpus(size: int | None = None, **options: Any) -> Corpus:
    """Return the prose of public docstrings, labelled by subpackage, with qualified names as ids.

    The result depends only on the installed versions. The texts are their authors', under the BSD licence.

    Args:
        size: the number of documents, which are evenly spaced.
        **options: those of `read_corpus`.

    Example:
        >>> len(sample_corpus(50))
        50
    """
    table = _load_docstrings()
    if size is not None:
        if not 1 <= size <= len(table):
            raise ValueError(f"size must be from 1 to {len(table)}, got {size}")
        table = table.iloc[np.arange(size) * len(table) // size]
    return read_corpus(table, text="text", label="subpackage", id="id", **options)


@cache
def _load_docstrings() -> pd.DataFrame:
    rows = [
        (name, text, f"{package}.{subpackage}", package)
        for package, subpackages in _SUBPACKAGES.items()
        for subpackage in subpackages.split()
        for name, text in _find_docstrings(package, subpackage)
    ]
    table = pd.DataFrame(rows, columns=["id", "text", "subpackage", "package"])
    return table.drop_duplicates("text").drop_duplicates("id")


def _find_docstrings(package: str, subpackage: str) -> Iterator[tuple[str, str]]:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    root = Path(spec.origin).parent
    for path in sorted((root / subpackage).rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        if "tests" in parts:
            continue
        module = ".".join([package, *(part for part in parts if not part.startswith("_"))])
        for name, literal in _DEFINITION.findall(path.read_text(encoding="utf-8")):
            text = _extract_prose(literal.lstrip("r")[3:-3])
            if len(text.split()) >= _MIN_WORDS:
                yield f"{module}.{name.removesuffix('_gen')}", text


def _extract_prose(docstring: str) -> str:
    """Return the prose paragraphs of the summary and the Notes section, without markup."""
    summary, *sections = _HEADING.split(docstring)
    notes = [body for heading, body in zip(sections[::2], sections[1::2], strict=True) if heading == "Notes"]
    blocks = re.split(r"\n\s*\n", "\n\n".join([summary, *notes]))
    paragraphs = [block.strip("\n").removeprefix("    ") for block in blocks]
    prose = [text for text in paragraphs if not text.startswith(" ") and not _NOT_PROSE.search(text)]
    return " ".join(_MARKUP.sub("", " ".join(prose)).split())
