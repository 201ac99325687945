"""The notices at the top of the report: whether the fit is reliable, and what data the page contains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from jaxtn.corpus import Corpus

MIN_STABILITY, MAX_UNEXPLAINED = 0.7, 0.5  # Beyond these, a topic or a document is flagged.
_MAX_LISTED_TOPICS = 8  # Unstable topics that the diagnosis lists by number.
_STATUS_MESSAGES = {
    "interrupted": "was interrupted: run it again to the end",
    "stalled": "stalled before it converged: run it again with --dtype float64, or a larger --tol",
}
_STEP_LIMIT_MESSAGE = "stopped before it converged: run it again with a larger --max-iter"


def diagnose_fit(model: Any, topics: pd.DataFrame, unexplained: float) -> Iterator[tuple[str, str]]:
    """Yield a severity ("bad" or "caution") and a sentence for each problem, the most severe first.

    `topics` is the report's table of topics, and `unexplained` the mean unexplained fraction of a document.
    """
    if model and not model.converged_:
        problem = _STATUS_MESSAGES.get(model.status_, _STEP_LIMIT_MESSAGE)
        yield "bad", f"Do not rely on these results, as the fit {problem}."
    if model and model.rank_ == 0:
        cause = "the model finds no difference between the documents"
        yield "bad", f"Do not rely on these topics, as {cause}: use more text, or a lower --strength."
    if unexplained > MAX_UNEXPLAINED:
        cause = f"the topics leave {unexplained:.0%} of a typical document unexplained"
        hint = "try more topics (-k), or topics fitted to texts more like these"
        yield "caution", f"Treat the shares with caution, as {cause}: {hint}."
    is_unstable = (topics.get("stability", 1) < MIN_STABILITY) & (topics["prevalence"] > 0)
    if unstable := topics["topic"][is_unstable].tolist():
        is_short = len(unstable) <= _MAX_LISTED_TOPICS
        names = _format_list("topic", unstable) if is_short else f"the {len(unstable)} topics marked unstable"
        hint = "try fewer topics (-k), or merge them"
        yield "caution", f"Do not rely on {names}, which changed when the documents were resampled: {hint}."
    if model and model.status_ == "rank-limited":
        hint = "that is good enough for exploring, but before you publish, run it with --max-rank none"
        yield "caution", f"The fit converged with its rank limited to {model.rank_}: {hint}."


def describe_disclosure(corpus: Corpus, tables: Mapping[str, pd.DataFrame], columns: Sequence[str]) -> str:
    """Describe the per-document data in the page. `columns` are the metadata columns that it contains."""
    names = f"the {_format_list('column', columns)}" if columns else "no other column"
    if "id" not in tables["shares"]:
        return (
            "This report contains no text and no ids. It has lists of terms, and for each row its topic "
            f"shares and {names}."
        )
    text = "" if corpus.texts is None else "quoted passages, the beginning of each text, "
    return (
        f"This report contains {text}the terms that each document uses, the ids, and {names}. Share it only "
        "where you could share those, or create one without them with --no-text."
    )


def _format_list(noun: str, items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
