"""`write_report`: one HTML file that needs no network and no other file. The templates escape user text."""

import base64
import codecs
import hashlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from jaxtn.corpus import Corpus
from jaxtn.estimators.parameters import check_integer
from jaxtn.estimators.topic_extraction import select_topic_corpus
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.report import explorer, notices
from jaxtn.report.csv_files import TABLE_NAMES, check_table_directory, encode_csv, write_csv_files
from jaxtn.report.path import plot_convergence, plot_rank, plot_score, plot_spectrum
from jaxtn.report.style import format_panel, get_color
from jaxtn.report.tables import Report, Tables, build_tables
from jaxtn.report.topics import MAX_PANELS, MIN_SOURCES, plot_trend, select_largest_groups
from jaxtn.storage import PathLike, atomic_path
from jaxtn.topics import TopicDocuments, Topics
from jaxtn.topics.groups import select_named_columns
from jaxtn.topics.passages import format_single_line

_SCRIPTS = ("search.js", "explorer.js", "figures.js")
_MAX_STABILITY_COST = 10_000_000  # By default, stability is computed up to this nnz x topics.
_CARD_TERMS = 10  # Terms on a topic's card.
_MAX_EMBEDDED_CELLS = 400_000  # A larger table has no download in the page.
_FIT_PLOTS = (
    ("path", plot_score, "Held-out score against strength"),
    ("path", plot_rank, "Rank of the trial fits, up to their rank limit, against strength"),
    ("spectrum", plot_spectrum, "Singular values against strength"),
    ("history", plot_convergence, "Convergence of the final fit"),
)


def write_report(
    model: TraceNormModel | Topics,
    corpus: Corpus | TopicDocuments | Any,
    path: PathLike,
    *,
    topics: int = 20,
    clusters: int | None = None,
    by: Any = None,
    over: Any = None,
    period: str | float = "auto",
    date_format: str | None = None,
    cluster: Any = None,
    keep: Sequence[str] | str = (),
    text: bool = True,
    stability: bool | None = None,
    title: str = "Topics",
    tables: PathLike | None = None,
    command: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Write the report, atomically, and return its tables by name.

    Of the metadata, it contains only the corpus's label and the columns named by `by`, `over` and `keep`.

    Args:
        model: a fitted model; or topics, such as saved ones, for a report with no section on the fit.
        corpus: a Corpus, texts or counts, training or new; or `model.topics(k).documents(corpus)`, to reuse.
        path: the file to write.
        topics: the number of topics, unless `model` or `corpus` already has topics.
        clusters: the number of document clusters. By default, the number of topics.
        by: a column of groups in which to compare the topics. By default, the corpus's label.
        over, period, date_format: a column of dates for trends, as in `TopicDocuments.prevalence`.
        cluster: for the intervals, which documents are not independent, as in `TopicDocuments.effects`.
        keep: additional metadata columns for the table of shares.
        text: False omits the passages, the beginning of each text, each document's terms, and the ids.
        stability: whether to compute each topic's stability. By default, only if that takes seconds.
        title: the page's heading.
        tables: a directory in which to also write every table as CSV. No other file there is replaced.
        command: the command line, for the page to show.

    Example:
        >>> import jaxtn
        >>> from jaxtn.corpus import sample_corpus
        >>> corpus = sample_corpus(100)
        >>> model = jaxtn.TraceNormModel(1.0, max_rank=8).fit(corpus)
        >>> len(write_report(model, corpus, "report.html", topics=3, text=False)["topics"])
        3
    """
    if not isinstance(model, TraceNormModel | Topics):
        raise ValueError(f"model must be a fitted TraceNormModel or Topics, not a {type(model).__name__}")
    if tables is not None:
        check_table_directory(Path(tables))
        if Path(path).resolve() in (Path(tables, f"{name}.csv").resolve() for name in TABLE_NAMES):
            raise ValueError(f"cannot write the page to {path}: one of the tables has that path")
    with atomic_path(path) as temporary_path:
        if isinstance(corpus, TopicDocuments):
            documents = corpus
        elif isinstance(model, Topics):
            documents = model.documents(corpus)
        else:
            documents = model.topics(topics, corpus=select_topic_corpus(model, corpus)).documents(corpus)
        corpus, k = documents.corpus, len(documents.topics)
        is_fast = corpus.counts.nnz * k <= _MAX_STABILITY_COST or documents.topics._fitter is None
        report = Report(
            model=None if isinstance(model, Topics) else model,
            documents=documents,
            n_clusters=k if clusters is None else check_integer("clusters", clusters),
            by=corpus.label if by is None else by,
            trend={"over": over, "period": period, "date_format": date_format},
            cluster=cluster,
            columns=list(select_named_columns(corpus, by, over, *np.ravel(keep))),
            text=text,
            stability=is_fast if stability is None else stability,
        )
        page = _render_page(report, result := build_tables(report), title=title, command=command)
        temporary_path.write_text(page, encoding="utf-8", errors="replace", newline="\n")
        if tables is not None:
            write_csv_files(Path(tables), result)
    return result


def _render_page(report: Report, tables: Tables, **values: Any) -> str:
    loader = jinja2.PackageLoader("jaxtn.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "format_number": lambda value, spec: "\u2013" if pd.isna(value) else format(value, spec),
        "to_records": lambda table: table.to_dict("records"),
        "format_single_line": format_single_line,
        "select_largest_groups": select_largest_groups,
        "encode_download": _encode_download,
    }
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style, *scripts = (loader.get_source(environment, name)[0] for name in ("report.css", *_SCRIPTS))
    script, documents = "\n".join(scripts), report.documents
    return environment.get_template("report.html").render(
        report._asdict() | values,
        tables=tables,
        notices=notices,
        min_sources=MIN_SOURCES,
        max_previews=explorer.MAX_PREVIEWS,
        cards=list(_build_topic_cards(documents, tables)),
        trends=list(_render_trends(tables["trend"], documents.topics)) if "trend" in tables else [],
        explorer=explorer.build_explorer_data(report, tables),
        fit_plots=list(_render_fit_plots(tables)),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _build_topic_cards(documents: TopicDocuments, tables: Tables) -> Iterator[dict[str, Any]]:
    """Yield each topic's metrics, top terms, and passages with its terms highlighted."""
    passages = tables["passages"].to_dict("records") if "passages" in tables else []
    for topic, terms in tables["terms"].groupby("topic"):
        row, keywords = tables["topics"].loc[topic].to_dict(), set(terms["term"][terms["weight"] > 0])
        quotes = [(q, _split_quote(documents.corpus, q, keywords)) for q in passages if q["topic"] == topic]
        label, bars = f"{topic}: {row['name']}", terms.head(_CARD_TERMS)
        yield row | {"label": label, "color": get_color(topic), "bars": bars, "quotes": quotes}


def _split_quote(corpus: Corpus, quote: Mapping[str, Any], keywords: set[str]) -> list[str]:
    """Split a passage into segments, of which every second is one of the `keywords`."""
    text, offsets = quote["passage"], [0]
    if corpus.texts is None:
        return []
    for span in sorted(corpus.encoder.spans(text) if corpus.encoder else [], key=lambda s: (s.start, -s.end)):
        if span.term in keywords and offsets[-1] <= span.start < span.end:
            offsets += [span.start, span.end]
    segments = [text[start:end] for start, end in pairwise([*offsets, len(text)])]
    segments[0] = "\u2026 " * (quote["start"] > 0) + segments[0]
    segments[-1] += " \u2026" * (quote["end"] < len(corpus.texts[quote["row"]].rstrip()))
    return segments


def _render_trends(trend: pd.DataFrame, topics: Topics) -> Iterator[str]:
    """Yield a separate image of each of the first topics' trends, so that a narrow screen can stack them."""
    for topic, label in enumerate(topics.labels[: min(topics.n_found, MAX_PANELS)]):
        figure = Figure((3.7, 2.4))
        figure.subplots_adjust(left=0.19, bottom=0.2, right=0.96, top=0.88)
        plot_trend(axis := figure.subplots(), trend, topic)
        format_panel(axis, label)
        yield _render_svg(figure)


def _render_fit_plots(tables: Tables) -> Iterator[tuple[str, str, str]]:
    """Yield the file name, caption and image of each plot of the path and of convergence."""
    for name, plot, caption in _FIT_PLOTS:
        if name in tables:
            figure = Figure((5.4, 3.4))
            figure.subplots_adjust(left=0.15, bottom=0.15, right=0.97, top=0.96)
            plot(figure.subplots(), tables[name])
            yield plot.__name__.removeprefix("plot_"), caption, _render_svg(figure)


def _encode_download(name: str, table: pd.DataFrame) -> str | None:
    """Return a table as the data URL of a CSV file, or None if it is too large to embed."""
    if table.size > _MAX_EMBEDDED_CELLS:
        return None
    # Without the byte-order mark, Excel reads a CSV file in the system code page.
    content = codecs.BOM_UTF8 + encode_csv(table.round(6) if name == "shares" else table)
    return _encode_data_url("text/csv;charset=utf-8", content)


def _render_svg(figure: Figure) -> str:
    """Return a figure as the data URL of an SVG image. The browser renders its text, in any script."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxtn"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(stream := io.StringIO(), format="svg", metadata={"Date": None})
    return _encode_data_url("image/svg+xml", stream.getvalue().encode(errors="replace"))


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
