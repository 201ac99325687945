"""`jaxtn inspect`: show how a file is read, without fitting a model."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtn.cli.inputs import Input, add_input_options, describe_reading
from jaxtn.cli.outputs import Json, print_json

if TYPE_CHECKING:
    import pandas as pd

    from jaxtn.corpus import Corpus

_EXCERPT_LENGTH = 100  # Characters shown of a text or cell.
_TERMS_PER_ROW = 8  # Terms shown for each document.
_MAX_LISTED_COLUMNS = 30  # A longer list of columns is abbreviated.


@add_input_options
def run_command(
    data: Input,
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="Show this many documents.")] = 5,
    terms: Annotated[int, typer.Option(min=0, metavar="N", help="List this many terms of each kind.")] = 20,
    json: Json = False,
) -> None:
    """Show how a file is read: its column roles, first rows, most frequent terms, and removed words."""
    summary = _describe_corpus(data.read(), rows, terms)
    if json:
        print_json(summary)
        return
    size = "{documents:,} documents, {terms:,} terms, {tokens:,.0f} tokens".format(**summary)
    lengths = ", ".join(f"{name} {length:,.0f}" for name, length in summary["lengths"].items())
    for name, value in (summary["reading"] | {"size": size, "lengths": lengths}).items():
        print(f"{name.capitalize() + ':':11}{value}")
    if summary["metadata"]:
        print("\nMetadata")
    for column in summary["metadata"]:
        print("  {name!r}: {kind}, {distinct:,} distinct, {missing:,} missing".format(**column))
    if summary["rows"]:
        print("\nFirst documents")
    for row in summary["rows"]:
        cells = "".join(f"  {name}={_sanitize_text(value)}" for name, value in row["metadata"].items())
        print(f"  [{_sanitize_text(row['id'])}]{cells}")
        if row["text"] is not None:
            print(f"    {_sanitize_text(row['text'])}")
        print(f"    {row['tokens']:,.0f} tokens: {_format_counts(row['terms'])}")
    print(f"\nMost frequent terms\n  {_format_counts(summary['commonest'])}")
    for reason, removed in summary["removed"].items():
        print(f"\nRemoved as {reason}: {removed['tokens']:,.0f} tokens of {removed['words']:,} words")
        print(f"  {_format_counts(removed['commonest'])}")


def _describe_corpus(corpus: "Corpus", max_rows: int, max_terms: int) -> dict[str, Any]:
    import numpy as np
    import pandas as pd

    terms = pd.Index(np.arange(corpus.shape[1]) if corpus.vocabulary is None else corpus.vocabulary)
    lengths, head = corpus.counts.sum(axis=1), corpus[:max_rows]
    return {
        "reading": describe_reading(corpus, _MAX_LISTED_COLUMNS),
        "documents": len(corpus),
        "terms": corpus.shape[1],
        "tokens": lengths.sum(),
        "lengths": {"shortest": lengths.min(), "median": np.median(lengths), "longest": lengths.max()},
        "metadata": [_describe_column(name, column) for name, column in corpus.metadata.items()],
        "rows": [
            {
                "id": head.ids[row],
                "metadata": {str(name): column.iloc[row] for name, column in head.metadata.items()},
                "text": head.texts[row][: _EXCERPT_LENGTH + 1] if head.texts else None,
                "tokens": lengths[row],
                "terms": _rank_terms(pd.Series(counts.data, terms[counts.indices]), _TERMS_PER_ROW),
            }
            for row, counts in enumerate(head.counts)
        ],
        "commonest": _rank_terms(pd.Series(corpus.counts.sum(axis=0), terms), max_terms),
        "removed": {
            kind: {"words": len(counts), "tokens": counts.sum(), "commonest": _rank_terms(counts, max_terms)}
            for kind, counts in corpus.account.removed_tokens.items()
        },
    }


def _describe_column(name: Any, column: "pd.Series") -> dict[str, Any]:
    kind = "numbers" if column.dtype.kind in "iuf" else "dates" if column.dtype.kind == "M" else "labels"
    distinct_count = column.dropna().astype(str).nunique()
    return {"name": str(name), "kind": kind, "distinct": distinct_count, "missing": int(column.isna().sum())}


def _rank_terms(counts: "pd.Series", max_terms: int) -> dict[str, float]:
    """Return the most frequent terms with their counts. Ties are ordered by term."""
    ranked = counts.nlargest(max_terms, keep="all").sort_index().sort_values(ascending=False, kind="stable")
    return {str(term): count for term, count in ranked[:max_terms].items()}


def _format_counts(counts: dict[str, float]) -> str:
    return ", ".join(f"{_sanitize_text(term)} {count:,.10g}" for term, count in counts.items()) or "none"


def _sanitize_text(value: Any) -> str:
    """Return one truncated line, without control characters that a terminal would interpret."""
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in str(value)).split())
    return text if len(text) <= _EXCERPT_LENGTH else text[:_EXCERPT_LENGTH] + "..."
