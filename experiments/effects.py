"""Calibration of `effects`: placebos and planted effects on real shares, and recovery through a fit."""

import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats

import jaxtn
from experiments.harness import Context
from jaxtn.corpus import Corpus, sample_corpus
from jaxtn.topics import TopicDocuments

LEVEL = 0.05  # The significance level.
PLANTED_TOPICS, PLANTED_TERMS = 8, 1_000
EFFECT_SIZE = 2.5  # Of an effect that is planted in the shares, in standard errors.


class Setting(NamedTuple):
    """A corpus for placebos."""

    file: str | None  # In the data directory. None is the sample corpus.
    passage_length: int | None
    topics: int
    unit: str | None  # The column whose groups are randomized into two placebo arms; None for documents.
    designs: tuple[tuple[float, int | None], ...]  # One arm's fraction, and the units sampled (None: all).


SETTINGS = {
    "gadarian": Setting("metadata/gadarian.csv", None, 3, None, ((0.5, None), (0.1, None))),
    "bbc": Setting(
        "text/bbc.jsonl.gz", None, 20, None, ((0.5, None), (0.1, None), (0.05, None), (0.02, None))
    ),
    "sotu": Setting("metadata/sotu.csv.gz", 200, 15, "president", tuple(product((0.5, 0.3), (6, 10, 14)))),
    "sample": Setting(None, None, 10, "subpackage", ((0.5, None),)),
}


def run(context: Context) -> None:
    default_names = ["sample"] if context.quick or context.data is None else ["gadarian", "bbc", "sotu"]
    trials, rows = 10 if context.quick else 200, []
    for name in context.requested_corpora or default_names:
        setting = SETTINGS.get(name)
        if setting is None or (setting.file and context.data is None):
            raise FileNotFoundError(f"the placebos need --data, and one of {', '.join(SETTINGS)}, not {name}")
        if setting.file:
            corpus = jaxtn.read_corpus(context.data / setting.file, passage_length=setting.passage_length)
        else:
            corpus = sample_corpus(300 if context.quick else None)
        documents = _fit_documents(corpus, setting.topics)
        for design in setting.designs:
            rows.append(
                {"corpus": name} | run_placebos(documents, setting.unit, *design, trials, context.seed)
            )
    context.record("effects", rows, plot_false_positives)
    if not context.requested_corpora:
        shapes = [(300, 100)] if context.quick else [(2_000, 200), (2_000, 50), (2_000, 15)]
        seeds = range(context.seed, context.seed + (1 if context.quick else 3))
        context.record(
            "effects_planted", [recover_planted_effect(*shape, seed) for shape in shapes for seed in seeds]
        )


def plot_false_positives(table: pd.DataFrame) -> Figure:
    figure = Figure((8, 1.2 + 0.5 * len(table)), layout="constrained")
    rates = table.set_index("placebo")[["jaxtn", "unused_columns", "cr2", "ols"]]
    axis = rates.plot.barh(ax=figure.subplots(), logx=True, xlabel="share of p-values below 0.05")
    axis.axvline(LEVEL, color="black", linewidth=0.8)
    axis.invert_yaxis()
    return figure


def _fit_documents(corpus: Corpus, k: int) -> TopicDocuments:
    documents = jaxtn.TraceNormModel().fit(corpus).topics(k).documents(corpus)
    return _select_rows(documents, documents.has_terms)


def _select_rows(documents: TopicDocuments, mask: np.ndarray) -> TopicDocuments:
    return replace(documents, corpus=documents.corpus[mask], shares=documents.shares[mask])


def compute_cr2_p_values(shares: np.ndarray, units: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Compare two arms by plain CR2 with Bell and McCaffrey's degrees of freedom, independently of jaxtn."""
    means, variance, trace, square_trace = [], 0.0, 0.0, 0.0
    for mask in (arms, ~arms):
        cells = pd.DataFrame(shares[mask]).groupby(units[mask])
        cell_means, sizes = cells.mean().to_numpy(), cells.size().to_numpy()
        weights = sizes / sizes.sum()
        means.append(weights @ cell_means)
        adjusted = weights / np.sqrt(1 - weights)
        variance += adjusted**2 @ (cell_means - means[-1]) ** 2
        covariance = np.outer(adjusted, adjusted) * (np.diag(1 / sizes) - 1 / sizes.sum())
        trace, square_trace = trace + np.trace(covariance), square_trace + np.sum(covariance**2)
    return 2 * stats.t.sf(np.abs(means[0] - means[1]) / np.sqrt(variance), trace**2 / square_trace)


def run_placebos(
    documents: TopicDocuments, unit: str | None, fraction: float, n_units: int | None, trials: int, seed: int
) -> dict[str, Any]:
    """Sample units, randomize them into two arms, and return the mean of each measure of `run_trial`."""
    corpus, rng, results = documents.corpus, np.random.default_rng(seed), defaultdict(list)
    units = pd.factorize(corpus.sources if unit is None else corpus.metadata[unit])[0]
    n_units = n_units or units.max() + 1
    size = round(fraction * n_units)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is constant within|there is no joint test")
        for _ in range(trials):
            ranks = rng.permutation(units.max() + 1)[units]
            sample = _select_rows(documents, mask := ranks < n_units)
            for name, values in run_trial(sample, unit, ranks[mask], size, rng).items():
                results[name].append(np.mean(values))
    keys = {"placebo": f"{size} of {n_units} {unit or 'document'}s", "trials": trials}
    return keys | {name: np.mean(values) for name, values in results.items()}


def run_trial(
    documents: TopicDocuments, unit: str | None, units: np.ndarray, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Return which tests are significant when the first `size` units form one arm.

    jaxtn must infer the units. `*_asks` is whether its error asked for `cluster=`, which is then passed.
    """
    arms, shares, n_units, result = units < size, documents.shares, units.max() + 1, {}

    def add_columns(outcomes: np.ndarray = shares, **columns: Any) -> TopicDocuments:
        metadata = documents.corpus.metadata.assign(placebo=arms, **columns)
        return replace(documents, corpus=replace(documents.corpus, metadata=metadata), shares=outcomes)

    def estimate_effects(name: str, randomized: TopicDocuments) -> pd.DataFrame:
        try:
            table, result[f"{name}_asks"] = randomized.effects("placebo"), False
        except ValueError as error:
            if "cluster=" not in str(error):
                raise
            table, result[f"{name}_asks"] = randomized.effects("placebo", unit or False), True
        result[name] = table["p"] < LEVEL
        return table

    result["any_topic_after_holm"] = estimate_effects("jaxtn", add_columns())["p_adjusted"].min() < LEVEL
    unused = {
        "quarter": 4 * np.arange(len(units)) // len(units),
        "region": rng.integers(4, size=n_units)[units],
    }
    if rng.random() < 0.5:  # The placebo is then constant within an unused column.
        unused["subgroup"] = 2 * arms + units % 2
    estimate_effects("unused_columns", add_columns(**unused))
    result["cr2"] = compute_cr2_p_values(shares, units, arms) < LEVEL
    design = sm.add_constant(arms.astype(float))
    result["ols"] = [sm.OLS(share, design).fit().pvalues[1] < LEVEL for share in shares.T]
    formula = "s(noise)" if unit is None else "ns(noise, 2)"
    joint = add_columns(noise=rng.normal(size=n_units)[units]).effects(formula, unit or False, joint=True)
    result["joint"] = joint["p"] < LEVEL
    bounds = add_columns().prevalence("placebo", cluster=unit or False).query("group")
    result["coverage"] = (bounds["low"] <= shares.mean(axis=0)) & (shares.mean(axis=0) <= bounds["high"])

    spread = pd.DataFrame(shares).groupby(units).mean().std().to_numpy()
    effect = np.outer(arms, EFFECT_SIZE * spread * np.sqrt(1 / size + 1 / (n_units - size)))
    for name, planted in {
        "added": shares + effect,
        "divided": shares / (1 + effect / shares.mean(0)),
    }.items():
        estimate_effects(f"power_{name}", add_columns(planted))
        del result[f"power_{name}_asks"]
        result[f"power_{name}_cr2"] = compute_cr2_p_values(planted, units, arms) < LEVEL
    return result


def recover_planted_effect(documents: int, length: int, seed: int) -> dict[str, Any]:
    """Sample from LDA, with a treatment that raises the first topic's share, and estimate that effect."""
    rng, treated = np.random.default_rng(seed), np.arange(documents) % 2
    topics = rng.dirichlet(np.full(PLANTED_TERMS, 0.05), PLANTED_TOPICS)
    priors = np.full((2, PLANTED_TOPICS), 0.3)
    priors[1, 0] = 0.8
    shares = np.array([rng.dirichlet(priors[arm]) for arm in treated])
    counts = rng.multinomial(1 + rng.poisson(length, documents), shares @ topics)
    corpus = Corpus(counts, metadata=pd.DataFrame({"treated": treated}))
    fitted = jaxtn.TraceNormModel().fit(corpus).topics(PLANTED_TOPICS)
    match = np.abs(fitted.probabilities - topics[0]).sum(axis=1).argmin()
    row = fitted.documents(corpus).effects("treated").iloc[match]
    truth = shares[treated == 1, 0].mean() - shares[treated == 0, 0].mean()
    estimates = {"truth": truth} | row[["estimate", "low", "high"]].to_dict()
    return (
        {"documents": documents, "tokens": length, "seed": seed}
        | estimates
        | {"ratio": row["estimate"] / truth}
    )
