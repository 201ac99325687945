"""Search results as runs: by query and document id, and in TREC's format."""

import pandas as pd

from jaxtn.scoring.ranking import Run
from jaxtn.storage import PathLike, atomic_path


def convert_to_run(results: pd.DataFrame) -> Run:
    """Return {query: {id: score}} for a table from `Searcher.run`, the format of evaluation libraries.

    Args:
        results: from `Searcher.run`.

    Example:
        >>> import pandas as pd
        >>> from jaxtn.search.runs import convert_to_run
        >>> results = pd.DataFrame({"query": ["q", "q"], "id": ["b", "a"], "score": [2.0, 1.5]})
        >>> convert_to_run(results)
        {'q': {'b': 2.0, 'a': 1.5}}
    """
    if len(duplicates := results["id"][results.duplicated(["query", "id"])]):
        raise ValueError(f"a run needs distinct ids, but several documents have {duplicates.iloc[0]!r}")
    groups = results.groupby("query", sort=False)
    return {str(query): dict(zip(rows["id"], rows["score"].tolist(), strict=True)) for query, rows in groups}


def format_trec_run(results: pd.DataFrame, tag: str = "jaxtn") -> str:
    """Return the lines `query Q0 id rank score tag`.

    Args:
        results: from `Searcher.run`.
        tag: the run's name.

    Example:
        >>> import pandas as pd
        >>> from jaxtn.search.runs import format_trec_run
        >>> results = pd.DataFrame({"query": ["q", "q"], "id": ["b", "a"], "score": [2.0, 1.5]})
        >>> print(format_trec_run(results), end="")
        q Q0 b 1 2.0 jaxtn
        q Q0 a 2 1.5 jaxtn
    """
    run = convert_to_run(results)
    for name in (tag, *run, *results["id"].unique()):
        if name.split() != [name]:
            raise ValueError(f"a TREC run id must be non-empty and contain no spaces, not {name!r}")
    return "".join(
        f"{query} Q0 {name} {rank} {score!r} {tag}\n"
        for query, scores in run.items()
        for rank, (name, score) in enumerate(scores.items(), 1)
    )


def write_run(results: pd.DataFrame, path: PathLike, tag: str = "jaxtn") -> None:
    """Write a table from `Searcher.run` as a TREC run, atomically.

    Args:
        results: from `Searcher.run`.
        path: the file.
        tag: the run's name.

    Example:
        >>> import pandas as pd
        >>> from jaxtn.search.runs import write_run
        >>> results = pd.DataFrame({"query": ["q", "q"], "id": ["b", "a"], "score": [2.0, 1.5]})
        >>> write_run(results, "run.txt")
    """
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(format_trec_run(results, tag), "utf-8")
