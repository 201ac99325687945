"""Edits that precede word segmentation: removing markup and links, and joining hyphenated words."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import regex

Edit = tuple[int, int, str]
"""Replace `text[start:end]` by a string."""

TEXT_SEPARATOR = " \0 "
_GAP = " . "  # Replaces removed text. The period keeps phrases from crossing the gap.
_ENTITY = re.compile(r"&(?:amp;){0,3}(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")
_INLINE_TAGS = "span|a|b|i|u|em|strong|font|sub|sup|inf|italic|bold"
_BLOCK_TAGS = "br|hr|p|div|ul|ol|li|img|h[1-6]|html|head|body|table|tbody|thead|tr|td|th|pre|code|blockquote"
_TAG = re.compile(
    rf"<(?:/?(?:({_INLINE_TAGS})|{_BLOCK_TAGS}|jats:\w+)(?:\s[\w:-]+=[^<>\x00]{{0,2000}})? ?/?"
    r"""|/[a-z][\w:-]*|[a-z][\w:-]*\s[\w:-]+=["'][^<>\x00]{0,2000}|!(?:--|doctype)[^<>\x00]{0,2000})>""",
    re.IGNORECASE,
)
_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]*m")
_DOMAINS = (
    "com|org|edu|gov|net|int|info|io|ly|co|me|be|gl|tv|tt|in|it|eu|uk|us|de|fr|es|nl|ru|cn|jp|br|ca|au|ch"
)
# A link is found by an anchor inside it, which is many times faster than trying a pattern at every word.
# "Amazon.com" is a name, and "asp.net" is not a link.
_DOMAIN_ANCHOR = re.compile(
    rf"\.(?=[A-Za-z0-9])(?:(?<=\b[wW]{{3}}\.)\w|(?i:{_DOMAINS})/|(?:com|org|edu|gov|co\.uk)\b)"
)
_SCHEME_ANCHOR = re.compile("://")
_EMAIL_ANCHOR = re.compile(r"@(?<=\w@)[A-Za-z0-9-]{1,63}\.[A-Za-z]")
_LINK_START = regex.compile(r"(?r)[A-Za-z0-9._+-]{0,100}")
_LINK_END = re.compile(r"[!#-;=?-~]*")
_LINE_END_HYPHEN = re.compile(r"-[ \t]{0,9}(?:\r\n?|\n)[ \t]*([^\W\d_]+)")
_ANY_LINE_END_HYPHEN = re.compile(r"[-\u2010\u00ad]" + _LINE_END_HYPHEN.pattern[1:])
_LAST_LETTERS = regex.compile(r"(?r)[\p{L}\p{M}]{1,100}")
# A dash, a tab, a blank line, or a line that starts with a capital, such as the line below a title.
_BREAK = re.compile(r"[-\t\n](?:(?<=\s-)|(?<=-)(?=[\s-])|(?<=\t)|(?<=\n)(?=[ \r]{0,80}[\nA-ZÀ-ÞΑ-ΩА-Я]))")
_V1_PATTERNS = (
    r"</?(?:br|p|div|span|a|b|i|u|em|strong|ul|ol|li|img|h[1-6])(?: [\w-]+=[^<>\x00]{0,500})? ?/?>",
    r"https?://[!-~]+",
    r"&(?:amp|lt|gt|quot|apos|nbsp|#x?[0-9a-fA-F]{1,6});",
    _ANSI_COLOR.pattern,
)

Step = Callable[[str], Iterable[Edit]]
"""Finds one kind of edit in a text."""


def build_cleaning_steps(compounds: frozenset[str], mark_boundaries: bool) -> list[Step]:
    """Return the cleaning steps in the order in which they apply.

    Args:
        compounds: words such as "well-known", which are not joined when a line ends at their hyphen.
        mark_boundaries: also mark the dashes and line breaks that end a phrase.
    """

    def join_broken_words(text: str) -> Iterator[Edit]:
        return ((start, end, "") for start, end, word in find_broken_words(text) if word not in compounds)

    return [
        _require_character("&", _unescape_entities),
        _require_character("<", _build_replacement(_TAG, lambda tag: " " if tag[1] else _GAP)),
        _require_character("\x1b", _build_replacement(_ANSI_COLOR, lambda _: " ")),
        _require_character("/", partial(_remove_links, _SCHEME_ANCHOR)),
        _require_character("@", partial(_remove_links, _EMAIL_ANCHOR)),
        partial(_remove_links, _DOMAIN_ANCHOR),
        join_broken_words,
        *[_build_replacement(_BREAK, lambda _: _GAP)] * mark_boundaries,
    ]


def build_v1_cleaning_steps() -> list[Step]:
    """Return the cleaning steps of models saved in format version 1."""
    return [_build_replacement(re.compile(pattern), lambda _: " ") for pattern in _V1_PATTERNS]


def clean_text(text: str, steps: Sequence[Step]) -> str:
    """Apply the steps. No edit crosses TEXT_SEPARATOR, so joined texts can be cleaned in one call."""
    for step in steps:
        text = _apply_edits(text, step(text))
    return text


def clean_text_with_offsets(text: str, steps: Sequence[Step]) -> tuple[str, Sequence[int]]:
    """Apply the steps, and also return the original offset of each character and of the end."""
    offsets = None
    for step in steps:
        if edits := list(step(text)):
            offsets = np.arange(len(text) + 1) if offsets is None else offsets
            repeats = np.ones(len(offsets), np.intp)
            for start, end, replacement in edits:
                repeats[start:end] = 0
                repeats[start] = len(replacement)
            text, offsets = _apply_edits(text, edits), np.repeat(offsets, repeats)
    return text, range(len(text) + 1) if offsets is None else offsets.tolist()


def find_broken_words(text: str) -> Iterator[Edit]:
    """Yield the gap in each word hyphenated across lines, with the word as lower-case "left-right"."""
    if "\n" not in text and "\r" not in text:
        return
    # A pattern with one possible first character is many times faster to search for.
    pattern = _ANY_LINE_END_HYPHEN if "\u00ad" in text or "\u2010" in text else _LINE_END_HYPHEN
    for match in pattern.finditer(text):
        left, right = _LAST_LETTERS.match(text, 0, match.start()), match[1]
        if left and (right[0].islower() or (left[0].isupper() and right.isupper())):
            yield match.start(), match.start(1), f"{left[0]}-{right}".lower()


def _apply_edits(text: str, edits: Iterable[Edit]) -> str:
    chunks, position = [], 0
    for start, end, replacement in edits:
        chunks += [text[position:start], replacement]
        position = end
    return "".join([*chunks, text[position:]]) if chunks else text


def _require_character(character: str, step: Step) -> Step:
    """Skip `step` for a text without `character`, which is much faster to search for than a pattern."""
    return lambda text: step(text) if character in text else ()


def _build_replacement(pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> Step:
    return lambda text: ((*match.span(), replace(match)) for match in pattern.finditer(text))


def _unescape_entities(text: str) -> Iterator[Edit]:
    return ((*match.span(), value) for match in _ENTITY.finditer(text) if (value := _decode_entity(match[1])))


@lru_cache(maxsize=1024)
def _decode_entity(name: str) -> str | None:
    """Return the character of an HTML entity, or None if `name` is not an entity, as in "R&D;"."""
    character = html.unescape(f"&{name};")
    return None if ";" in character[1:] else character or " "


def _remove_links(anchor: re.Pattern[str], text: str) -> Iterator[Edit]:
    end = 0
    while match := anchor.search(text, end):
        start = _LINK_START.match(text, end, match.start()).start()
        is_name = match[0][1:].isalpha() and len(match[0]) > 2 and not text[start : match.start()].islower()
        end = _LINK_END.match(text, match.end()).end()  # type: ignore[union-attr]
        if anchor is _DOMAIN_ANCHOR and is_name and "/" not in text[match.end() : end]:
            yield match.start(), match.end(), " "
            end = match.end()
        else:
            yield start, end, _GAP
