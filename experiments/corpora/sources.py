"""The location of each public corpus, and how its files become a table of id, text, label and split."""

import html
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

type Directory = Path | zipfile.Path
_NLTK = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora"
_TITLES = "https://raw.githubusercontent.com/jacoxu/StackOverflow/master/rawText"
_TAGS = (
    "wordpress oracle svn apache excel matlab visual-studio cocoa osx bash spring hibernate scala sharepoint "
    "ajax qt drupal linq haskell magento"
)


class Download(NamedTuple):
    """A file on the web, with its SHA-256 if known."""

    url: str
    sha256: str | None = None


class Source(NamedTuple):
    """A public corpus. `read` takes the directory that contains its files: for a zip, the one inside it."""

    read: Callable[[Directory], pd.DataFrame]
    downloads: tuple[Download, ...]
    terms: int | None = None
    """The size of the split's vocabulary. Without one, the experiments use the texts."""
    checksum: str | None = None
    """The SHA-256 of the split behind the published results."""
    tie_mask: str = ""
    """See `recipe.select_frequent_terms`. Only a split that has one can be expected to match its checksum."""


def read_directory(directory: Directory, errors: str = "strict") -> pd.DataFrame:
    """Read UTF-8 .txt files in the order of their paths, each labelled by its subdirectory.

    Top-level directories named train and test define the split. Files next to subdirectories are ignored.
    """

    def walk_files(parent: Directory, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Directory]]:
        for entry in parent.iterdir():
            if entry.is_dir() and not entry.name.startswith((".", "__")):
                yield from walk_files(entry, (*names, entry.name))
            elif entry.name.lower().endswith(".txt") and not entry.name.startswith("."):
                yield (*names, entry.name[: -len(".txt")]), entry

    files, rows = sorted(walk_files(directory, ()), key=lambda pair: pair[0]), []
    for names, entry in [pair for pair in files if len(pair[0]) > 1] or files:
        split = names[0] if len(names) > 1 and names[0] in ("train", "test") else None
        try:
            text = entry.read_bytes().decode("utf-8", errors).strip()
        except UnicodeDecodeError as error:
            raise ValueError(f"{entry} is not UTF-8 text: {error}") from None
        rows.append(("/".join(names), text, "/".join(names[bool(split) : -1]), split or "all"))
    if not rows:
        raise ValueError(f"{directory} contains no .txt files")
    return _build_table(rows)


def read_bbc(directory: Directory) -> pd.DataFrame:
    """One article has a pound sign in Latin-1. It is not part of a word, so replacing it changes no count."""
    return read_directory(directory, errors="replace")


def read_reuters(directory: Directory) -> pd.DataFrame:
    """Read NLTK's ApteMod: training and then test stories, by number. Only a single topic is a label."""
    rows = []
    for name, *topics in _read_categories(directory):
        text = html.unescape((directory / name).read_bytes().decode("latin-1")).strip()
        rows.append(
            (name, text, topics[0] if len(topics) == 1 else "", "test" if "test" in name else "train")
        )
    return _build_table(sorted(rows, key=lambda row: (row[3] == "test", int(row[0].split("/")[1]))))


def read_brown(directory: Directory) -> pd.DataFrame:
    """Read NLTK's tagged samples without their tags, a sentence on each line."""
    rows = []
    for name, genre in sorted(_read_categories(directory)):
        lines = (directory / name).read_bytes().decode("latin-1").splitlines()
        sentences = (" ".join(word.rsplit("/", 1)[0] for word in line.split()) for line in lines)
        rows.append((name, "\n".join(filter(None, sentences)), genre, "all"))
    return _build_table(rows)


def read_stackoverflow(directory: Directory) -> pd.DataFrame:
    """Read the titles, and the numbers of their tags, from two files of parallel lines."""
    titles, tags = (
        (directory / f"{kind}_StackOverflow.txt").read_bytes().splitlines() for kind in ("title", "label")
    )
    pairs = enumerate(zip(titles, tags, strict=True), 1)
    return _build_table(
        [(str(n), title.decode().strip(), _TAGS.split()[int(tag) - 1], "all") for n, (title, tag) in pairs]
    )


def read_newsgroups(directory: Directory | None = None) -> pd.DataFrame:
    """Download the by-date split with scikit-learn. Keep subjects and bodies, without email addresses."""
    from sklearn.datasets import fetch_20newsgroups

    rows = []
    for subset in ("train", "test"):
        posts = fetch_20newsgroups(data_home=directory, subset=subset, shuffle=False)
        for path, post, group in zip(posts.filenames, posts.data, posts.target, strict=True):
            headers, _, body = post.partition("\n\n")
            subject = re.findall(r"^Subject:(.*)", headers, re.MULTILINE)
            text = re.sub(r"(?<!\S)\S+@\S+", "", "\n".join([*subject, body])).strip()
            label = posts.target_names[group]
            rows.append((f"{subset}/{label}/{Path(path).name}", text, label, subset))
    return _build_table(sorted(rows, key=lambda row: (row[3] == "test", row[0])))


def _read_categories(directory: Directory) -> list[list[str]]:
    return [
        line.split() for line in (directory / "cats.txt").read_bytes().decode().splitlines() if line.strip()
    ]


def _build_table(rows: list[tuple[str, str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["id", "text", "label", "split"])


SOURCES = {
    "bbc": Source(
        read_bbc,
        (Download("http://mlg.ucd.ie/files/datasets/bbc-fulltext.zip"),),
        terms=3000,
        checksum="648ff07c732696d50048933adbc7735f7866c075aca10c7996689ad914dc9535",
        tie_mask="00000a040008000004c31000263000",
    ),
    "reuters": Source(
        read_reuters,
        (
            Download(
                f"{_NLTK}/reuters.zip", "9a59a43823f02a6e2777075c989a3dc454e4b6f68e0332ee3c0e8264075b62f5"
            ),
        ),
        terms=5000,
        checksum="c0a90dd2cc0ea817217ab156451a1c6faa6114ffb0e7a67fb1a3530b71b289e9",
        tie_mask="bdffa00900bdd01a78a9b1c8c19bf80e458ee4e7f0c43c75f0e81003371c384e8ac8",
    ),
    "20ng": Source(
        read_newsgroups,
        (),
        terms=5000,
        checksum="14c84834f98b42041e07e19ba467a56fcfa595622526b411e5536fc21ba5d370",
    ),
    "stackoverflow": Source(
        read_stackoverflow,
        (Download(f"{_TITLES}/title_StackOverflow.txt"), Download(f"{_TITLES}/label_StackOverflow.txt")),
        terms=2000,
        checksum="0eaf8386ec10bdff94dcdac9904b4691709822bfd1be18ce37ffbd86f6bd4a65",
    ),
    "brown": Source(
        read_brown,
        (Download(f"{_NLTK}/brown.zip", "9b275f9b3b95d7bd66ccfb7cd259f445a13bbe5d1f4107aba09fd3e8364bafa6"),),
    ),
}
