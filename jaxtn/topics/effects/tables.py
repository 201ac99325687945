"""Tidy tables of estimates: mean shares by group, regressions of shares, and term rates by group."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from jaxtn.topics.effects.clusters import Clusters
from jaxtn.topics.effects.regression import Regression, Statistic, Statistics, compute_skewed_level

SIGNIFICANCE_LEVEL = 0.05  # For the adjusted p-values, in the order of terms and in plots.
_MAX_GROUPS = 200  # For `compare_term_rates`, which runs one regression per group.
_MIN_TOPIC_TOKENS = 1e-3  # It excludes documents with fewer expected tokens of the topic.
_MAX_LISTED_NAMES = 4  # In a warning.
_SINGLE_CLUSTER = "a group with only one cluster has no between-cluster variance"


def _adjust_holm(p: np.ndarray) -> np.ndarray:
    # statsmodels has this too, but each call runs the garbage collector, which is slower than the regression.
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


_CORRECTIONS = {"holm": _adjust_holm, "fdr": stats.false_discovery_control}


def check_options(confidence: float, correction: str = "holm") -> None:
    """Raise ValueError unless `confidence` is between 0 and 1, and `correction` is a known method."""
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")
    if correction not in _CORRECTIONS:
        raise ValueError(f"correction must be {' or '.join(_CORRECTIONS)}, not {correction!r}")


def adjust_p_values(table: pd.DataFrame, families: Any, correction: str) -> pd.DataFrame:
    """Insert `p_adjusted` after `p`. Rows with the same value in `families` are corrected together."""
    p_values = table["p"].dropna().groupby(families, dropna=False, observed=True)
    adjusted = p_values.transform(lambda p: _CORRECTIONS[correction](p.to_numpy()))
    table.insert(list(table).index("p") + 1, "p_adjusted", adjusted.astype(np.float64))
    return table


def estimate_prevalence(
    shares: np.ndarray, groups: pd.DataFrame, clusters: Clusters, mask: np.ndarray, confidence: float = 0.95
) -> pd.DataFrame:
    """Return a row for each topic and each combination of the columns of `groups`, which may have none.

    Prevalence is the mean share of the rows in `mask`. `low` and `high` are clipped to [0, 1], and are NaN
    for a group with one cluster.
    """
    codes = np.zeros(len(shares), int)
    if groups.shape[1]:
        codes = groups.groupby(list(groups), dropna=False, observed=True).ngroup().to_numpy()
    keys = groups.iloc[np.unique(codes, return_index=True)[1]]
    rows = pd.DataFrame(shares, codes, dtype=np.float64)[mask]
    means, errors = _combine_clusterings(clusters, lambda ids: _estimate_means(rows, ids[mask], len(keys)))
    low, high = (_summarize_estimates(means, errors, confidence)[key].clip(0, 1) for key in ("low", "high"))
    table = _stack_topics(keys, prevalence=means, low=low, high=high)
    sizes = clusters.codes.iloc[:, 0][mask].groupby(codes[mask]).agg(documents="size", sources="nunique")
    sizes = sizes.reindex(np.resize(range(len(keys)), len(table)), fill_value=0).reset_index(drop=True)
    return table.join(sizes).assign(cluster=clusters.codes.columns[0])


def _estimate_means(rows: pd.DataFrame, clusters: np.ndarray, n_groups: int) -> tuple[np.ndarray, Statistics]:
    """Return the results of `Regression` for each group's mean in closed form. `rows` is indexed by group."""
    cells = rows.groupby([rows.index, clusters])
    sizes, means = cells.size().droplevel(1), rows.groupby(level=0).mean().reindex(range(n_groups))
    totals = cells.sum().droplevel(1) - means.loc[sizes.index].mul(sizes.to_numpy(), axis=0)
    weights = (sizes / sizes.groupby(level=0).transform("sum")).where(sizes.index.duplicated(keep=False))

    def sum_groups(values: Any) -> np.ndarray:
        return pd.DataFrame(values).groupby(level=0).sum(min_count=1).reindex(range(n_groups)).to_numpy()

    adjusted, is_replicated = weights**2 / (1 - weights), weights.notna().to_numpy()
    robust = sum_groups(totals**2 * (adjusted / sizes**2).to_numpy()[:, None])
    dof = 1 / (sum_groups(weights**2 - adjusted**2) + sum_groups(adjusted) ** 2)
    totals, sizes = totals[is_replicated], sizes[is_replicated].astype(float)
    pooled_dof = max(len(sizes) - sizes.index.nunique(), 1)
    totals *= np.sqrt(len(sizes) / pooled_dof)
    variance, third_cumulant = (
        sum_groups(weights**order) * ((totals**order).sum() / (sizes**order).sum()).to_numpy()
        for order in (2, 3)
    )
    level = compute_skewed_level(variance, third_cumulant, len(sizes))
    errors = {"CR2": Statistic(robust**0.5, dof), "pooled": Statistic(variance**0.5, pooled_dof, level)}
    return means.to_numpy(), errors


def regress_shares(
    design: Any, shares: np.ndarray, clusters: Clusters, targets: tuple[pd.DataFrame, Any], confidence: float
) -> pd.DataFrame:
    """Return a row for each topic and contrast of a `Design`. `targets` has their keys and their matrix."""
    (keys, contrasts), rows = targets, design.rows
    values, errors = _combine_clusterings(
        clusters, lambda ids: Regression(design.matrix, shares[rows], ids[rows]).estimate_contrasts(contrasts)
    )
    labels = keys.drop(columns=["family", "variable", "value"], errors="ignore")
    names = pd.Series(map(" ".join, labels.to_numpy(str)))
    columns, is_collinear = _summarize_estimates(values, errors, confidence), np.isnan(values[:, 0])
    if is_collinear.all():
        raise ValueError(f"there is no estimate for {_format_names(names)}: collinear with other terms")
    _warn_missing("estimate", names[is_collinear], "collinear with other terms")
    _warn_missing("interval", names[np.isnan(columns["p"][:, 0]) & ~is_collinear], _SINGLE_CLUSTER)
    return _stack_topics(keys, **columns).assign(documents=len(rows), **clusters.describe_rows(rows))


def compute_joint_tests(design: Any, shares: np.ndarray, clusters: Clusters) -> pd.DataFrame:
    """Return a row for each topic and each term of a `Design`: the F test of all its coefficients."""
    rows, names, column_sets = design.rows, pd.Series(list(design.terms)), list(design.terms.values())
    ranks, tests = _combine_clusterings(
        clusters,
        lambda ids: Regression(design.matrix, shares[rows], ids[rows]).compute_f_statistics(column_sets),
    )
    p_values = np.array([np.minimum(stats.f.sf(f, ranks, dof), level) for f, dof, level in tests.values()])
    columns = {"p": p_values.max(axis=0)} | _select_method(tests, p_values, "f")
    reason = "it is collinear with other terms, or has too many coefficients for the clusters or for memory"
    _warn_missing("joint test", names[np.isnan(columns["p"][:, 0])], reason)
    keys = pd.DataFrame({"term": names, "family": names, "coefficients": ranks[:, 0].astype(int)})
    return _stack_topics(keys, **columns).assign(documents=len(rows), **clusters.describe_rows(rows))


def compare_term_rates(
    counts: sparse.csr_array,
    groups: pd.Series,
    clusters: Clusters,
    n_terms: int,
    confidence: float,
    correction: str,
) -> pd.DataFrame:
    """Compare each term's share of a topic's tokens in each group with its share in the other groups.

    `counts` has the topic's expected tokens in each cell. The column `term` has the indices of the `n_terms`
    most frequent terms, which are selected regardless of the groups, so that the tests are not biased.
    """
    if n_missing := groups.isna().sum():
        warnings.warn(f"excluding {n_missing:,} of {len(groups):,} documents with no group", stacklevel=3)
    rows = np.flatnonzero((counts.sum(axis=1) > _MIN_TOPIC_TOKENS) & groups.notna().to_numpy())
    codes, names = pd.factorize(groups.iloc[rows], sort=True)
    if not 2 <= len(names) <= _MAX_GROUPS:
        raise ValueError(f"by= must have 2 to {_MAX_GROUPS} groups that use the topic, not {len(names):,}")
    tokens, totals = counts[rows].sum(axis=1), counts[rows].sum(axis=0)
    terms = np.argsort(-totals, kind="stable")[: min(n_terms, np.count_nonzero(totals))]
    rates = counts[rows][:, terms].toarray() / tokens[:, None]

    def compare_group(code: int) -> pd.DataFrame:
        design, contrasts = np.column_stack([codes == code, codes != code]), np.array([[1, -1]])
        results = _combine_clusterings(
            clusters, lambda ids: Regression(design, rates, ids[rows], tokens).estimate_contrasts(contrasts)
        )
        inside, outside = (tokens * design.T) @ rates / (tokens @ design)[:, None]
        columns = {name: values[0] for name, values in _summarize_estimates(*results, confidence).items()}
        table = pd.DataFrame({"group": names[code], "term": terms, "rate": inside, "rate_elsewhere": outside})
        table = adjust_p_values(table.assign(**columns), table["group"], correction)
        direction = np.sign(table["estimate"]) * (table["p_adjusted"] < SIGNIFICANCE_LEVEL)
        return table.iloc[np.lexsort([-table["estimate"], -direction])]

    table = pd.concat(map(compare_group, range(len(names))), ignore_index=True)
    _warn_missing("interval", table["group"][table["p"].isna()].drop_duplicates(), _SINGLE_CLUSTER)
    return table.assign(**clusters.describe_rows(rows))


def _combine_clusterings(
    clusters: Clusters, estimate: Callable[[np.ndarray], tuple[np.ndarray, Statistics]]
) -> tuple[np.ndarray, Statistics]:
    """Call `estimate` with each clustering. The methods of all but the first are named after theirs."""
    combined: Statistics = {}
    for index, (name, codes) in enumerate(clusters.codes.items()):
        values, statistics = estimate(codes.to_numpy())
        combined |= {f"{method} by {name}" if index else method: statistics[method] for method in statistics}
    return values, combined


def _summarize_estimates(values: np.ndarray, errors: Statistics, confidence: float) -> dict[str, np.ndarray]:
    """Return the widest interval and the largest p-value of all the methods."""
    widths, p_values = np.empty((2, len(errors), *values.shape))
    for index, (error, dof, max_level) in enumerate(errors.values()):
        widths[index] = error * stats.t.ppf((1 + confidence) / 2, dof) * (1 - confidence <= max_level)
        p_values[index] = np.minimum(2 * stats.t.sf(np.abs(values) / (error + 1e-100), dof), max_level)
    columns = {"estimate": values, "low": values - widths.max(axis=0), "high": values + widths.max(axis=0)}
    return columns | {"p": p_values.max(axis=0)} | _select_method(errors, widths, "se")


def _select_method(statistics: Statistics, scores: np.ndarray, name: str) -> dict[str, np.ndarray]:
    """Return the value, as `name`, the degrees of freedom and the method with the largest of `scores`."""
    values, dofs, _ = zip(*statistics.values(), strict=True)
    best, is_missing = scores.argmax(axis=0), np.isnan(scores).any(axis=0)
    methods = np.array(list(statistics), object)
    columns = {name: np.choose(best, values), "dof": np.choose(best, dofs), "method": methods[best]}
    return {key: np.where(is_missing, np.nan, column) for key, column in columns.items()}


def _stack_topics(keys: pd.DataFrame, **columns: np.ndarray) -> pd.DataFrame:
    """Return a row for each topic and each row of `keys`. Each of the `columns` is keys x topics."""
    topics, rows = np.indices(next(iter(columns.values())).T.shape).reshape(2, -1)
    table = keys.iloc[rows].reset_index(drop=True)
    table.insert(0, "topic", topics)
    return table.assign(**{name: values[rows, topics] for name, values in columns.items()})


def _warn_missing(result: str, names: pd.Series, reason: str) -> None:
    if len(names):
        warnings.warn(f"there is no {result} for {_format_names(names)}: {reason}", stacklevel=4)


def _format_names(names: pd.Series) -> str:
    n_omitted = len(names) - _MAX_LISTED_NAMES
    return ", ".join(map(str, names.iloc[:_MAX_LISTED_NAMES])) + f" and {n_omitted} more" * (n_omitted > 0)
