"""Clusters: the sets of documents that are not independent of each other, such as one author's."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from jaxtn.corpus import Corpus
from jaxtn.topics.groups import get_column, has_fractions, mask_blanks

DOCUMENT, SOURCE = "document", "source document"  # The names of the two default clusterings.
_MAX_DISTINCT_FRACTION = 0.9  # A column with more distinct values per source is an id with a few ties.
_MAX_EXCEPTION_RATE = 0.05  # Tolerated violations of nesting, relative to those expected by chance.
_MIN_CONTINUOUS_LEVELS = 10  # A numeric variable with this many values may have one cluster per value.
# A column with few values may be the arms of a study. Between these counts, the shares must depend on it.
_MIN_CLUSTERS, _MIN_UNTESTED_CLUSTERS, _DEPENDENCE_LEVEL = 6, 10, 0.01


class Clusters(NamedTuple):
    """Each document's cluster index under each clustering. Results are valid for all, and name the first."""

    codes: pd.DataFrame

    def describe_rows(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the columns that describe the clusters of these documents in a table."""
        return {"sources": self.codes.iloc[rows, 0].nunique(), "cluster": self.codes.columns[0]}


def find_clusters(corpus: Corpus, cluster: Any, compared: pd.DataFrame, shares: Any = None) -> Clusters:
    """Return the clusters named by `cluster`, or those within which a compared variable is constant.

    An inferred clustering is accompanied by the finer ones, so that it cannot make an interval narrower.

    Args:
        corpus: the documents.
        cluster: a column name, or a value for each document; False for the source documents; None to search
            the metadata, with a warning if a column is found, and ValueError if the choice is not clear.
        compared: the variables whose values are compared, with a row for each document.
        shares: documents x topics. Without them, before a fit, a column with few values is not tested.
    """
    if isinstance(cluster, Clusters):
        return cluster
    sources = pd.factorize(corpus.sources)[0]
    codes = pd.Series(sources, name=DOCUMENT if sources.max() + 1 == len(sources) else SOURCE)
    if cluster is not None and cluster is not False:
        values = get_column(corpus, cluster)
        codes = pd.Series(_fill_missing_labels(_encode_labels(values), sources), name=values.name)
    if cluster is not None or not (candidates := _find_candidates(corpus.metadata, compared, sources)):
        return Clusters(codes.to_frame())
    best = candidates[0]
    are_nested = (_is_nested(best.labels, other.labels, sources) for other in candidates)
    is_clear = best.size >= _MIN_CLUSTERS and all(are_nested)
    if is_clear and best.size < _MIN_UNTESTED_CLUSTERS and shares is not None:
        is_clear = _test_dependence(shares, best, sources) < _DEPENDENCE_LEVEL
    if not is_clear:
        raise ValueError(
            f"cannot infer which documents are dependent: {'; '.join(map(str, candidates))}. Pass the unit "
            f"that was sampled or assigned, as in cluster={best.name!r} (--cluster), or cluster=False "
            "(--cluster none) if the documents are independent"
        )
    if shares is not None:
        message = f"{best}, so the intervals are clustered by {best.name!r}"
        warnings.warn(f"{message}. Pass cluster= (--cluster) to override", stacklevel=3)
    inferred = [pd.Series(_fill_missing_labels(c.labels, sources), name=c.name) for c in candidates]
    distinct = {values.to_numpy().tobytes(): values for values in [codes, *reversed(inferred)]}
    return Clusters(pd.concat(reversed(distinct.values()), axis="columns"))


def find_group_clusters(corpus: Corpus, cluster: Any, groups: pd.DataFrame, shares: Any = None) -> Clusters:
    """Return the clusters for comparing the result of `assign_groups`. Periods are compared as categories."""
    columns = {name: groups["group" if key == "by" else "period"] for key, name in groups.attrs.items()}
    return find_clusters(corpus, cluster, pd.DataFrame(columns).astype("category"), shares)


class _Candidate(NamedTuple):
    """A metadata column within which a compared variable is constant. Missing values are -1."""

    name: str
    labels: np.ndarray
    size: int
    variable: str
    levels: np.ndarray

    def __str__(self) -> str:
        return f"{self.variable!r} is constant within {self.name!r} ({self.size:,} clusters)"


def _find_candidates(metadata: pd.DataFrame, compared: pd.DataFrame, sources: np.ndarray) -> list[_Candidate]:
    variables = [(name, _encode_labels(data), data.dtype.kind in "iufM") for name, data in compared.items()]
    candidates = []
    for name, values in metadata.items():
        labels = _encode_labels(values)
        distinct_fraction = (_fill_missing_labels(labels, sources).max() + 1) / (sources.max() + 1)
        if has_fractions(values) or distinct_fraction > _MAX_DISTINCT_FRACTION:
            continue
        for variable, levels, is_numeric in variables:
            mask = (levels >= 0) & (labels >= 0)
            size, n_levels = len(np.unique(labels[mask])), len(np.unique(levels[mask]))
            # A column with as many values as a categorical variable is an alias of it.
            min_size = n_levels + (not is_numeric or n_levels < _MIN_CONTINUOUS_LEVELS)
            if variable != name and size >= min_size and _is_nested(levels, labels, sources):
                candidates.append(_Candidate(str(name), labels, size, str(variable), levels))
                break
    return sorted(candidates, key=lambda candidate: candidate.size)


def _is_nested(levels: np.ndarray, labels: np.ndarray, sources: np.ndarray) -> bool:
    """Return whether `labels` almost never span two groups of `levels`."""
    rows = pd.DataFrame({"level": levels, "label": labels, "source": sources})[(levels >= 0) & (labels >= 0)]
    rows = rows.drop_duplicates()
    n_exceptions = len(rows) - rows.value_counts(["label", "level"]).groupby("label").max().sum()
    n_outside_largest = len(rows) - rows["level"].value_counts().max()
    n_expected = n_outside_largest * (1 - rows["label"].nunique() / max(len(rows), 1))
    return bool(n_exceptions < _MAX_EXCEPTION_RATE * n_expected)


def _test_dependence(shares: np.ndarray, candidate: _Candidate, sources: np.ndarray) -> float:
    """Return the Bonferroni p-value of a nested analysis of variance of each topic's share in the sources."""
    mask = (candidate.levels >= 0) & (candidate.labels >= 0)
    keys = [candidate.levels[mask], candidate.labels[mask], sources[mask]]
    means = pd.DataFrame(shares[mask]).groupby(keys).mean()
    levels, clusters = means.groupby(level=0), means.groupby(level=[0, 1])
    dof = clusters.ngroups - levels.ngroups, len(means) - clusters.ngroups
    between = ((clusters.transform("mean") - levels.transform("mean")) ** 2).sum() / dof[0]
    within = ((means - clusters.transform("mean")) ** 2).sum() / dof[1]
    return stats.f.sf((between / within).max(), *dof) * shares.shape[1]


def _encode_labels(values: pd.Series) -> np.ndarray:
    """Return an index for each distinct value, and -1 for a missing one."""
    return pd.factorize(mask_blanks(values))[0]


def _fill_missing_labels(labels: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Assign a document that has no label to the cluster of its source."""
    return pd.factorize(np.where(labels < 0, -1 - sources, labels))[0]
