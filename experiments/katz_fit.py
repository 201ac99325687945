"""Powers' G<m> against baseline count distributions on held-out documents, plain and length-aware."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse

from experiments.harness import Context
from jaxtn.katz import KatzFit, distribution, document_log_likelihood, fit_katz, rival_fits, rivals
from jaxtn.katz.comparison import BASELINES, ORDERS, format_model_name
from jaxtn.katz.count_statistics import count_outcomes
from jaxtn.katz.fitting import fit_orders
from jaxtn.katz.smoothing import fit_prior
from jaxtn.katz.trials import add_trials

BASELINE = "negative binomial"
FOLDS = 20

Scorer = Callable[[sparse.csr_array], float]
"""A fitted model, as a function from documents to their mean log-likelihood in nats."""


def _build_katz_scorer(fit: KatzFit) -> Scorer:
    return lambda test: float(document_log_likelihood(fit, test).mean())


def _build_pmf_scorer(log_pmf: Callable[[Any, np.ndarray], np.ndarray], model: Any) -> Scorer:
    return lambda test: rival_fits.count_histogram(test).score_terms(log_pmf, model).sum() / test.shape[0]


def _fit_models(train: sparse.csr_array) -> dict[str, Scorer]:
    histogram = rival_fits.count_histogram(train)
    models = {name: _build_pmf_scorer(log_pmf, fit(histogram)) for name, (fit, log_pmf) in BASELINES.items()}
    for length_aware in (False, True):
        for fit in fit_orders(train, ORDERS, smoothing=True, length_aware=length_aware):
            models[format_model_name(fit.order, length_aware)] = _build_katz_scorer(fit)
    unsmoothed = rival_fits.fit_negative_binomial(histogram, smoothing=False)
    models[f"{BASELINE}, unsmoothed"] = _build_pmf_scorer(rivals.negative_binomial_log_pmf, unsmoothed)
    models["G0, P0 = DF"] = _build_katz_scorer(fit_katz(train, 0, match_df=True))
    trials = count_outcomes(train, 2)
    posterior = add_trials(trials, fit_prior(trials))
    models["G'', exact predictive"] = _build_pmf_scorer(distribution.predictive_log_pmf, posterior)
    return models


def draw_figure(table: pd.DataFrame) -> Figure:
    selected = table[~table["model"].str.match("Poisson|G0")]
    corpora = selected.groupby("corpus", sort=False)
    figure = Figure((2 + 3 * len(corpora), 4.5), layout="constrained")
    axes = figure.subplots(1, len(corpora), sharey=True, squeeze=False)[0]
    for axis, (name, rows) in zip(axes, corpora, strict=True):
        axis.barh(rows["model"], rows["saved"], xerr=2 * rows["saved_se"])
        axis.axvline(0, color="black", linewidth=0.8)
        axis.set_title(str(name), parse_math=False)
    axes[0].invert_yaxis()
    figure.supxlabel(f"bits per document saved over the {BASELINE}, with two standard errors")
    return figure


def run(context: Context) -> None:
    """Record bits per document, and the saving over the baseline with its error over folds of test rows."""
    rows = []
    for split in context.splits("brown", "reuters", "20ng"):
        test = split.test
        order = np.random.default_rng(context.seed).permutation(test.shape[0])
        folds = [test[part] for part in np.array_split(order, min(FOLDS, len(order)))]
        sizes = [fold.shape[0] for fold in folds]
        bits = {
            name: -np.array([score(fold) for fold in folds]) / np.log(2)
            for name, score in _fit_models(split.train).items()
        }
        for name, values in bits.items():
            saved = bits[BASELINE] - values
            rows.append(
                {
                    "corpus": split.name,
                    "model": name,
                    "bits": np.average(values, weights=sizes),
                    "saved": np.average(saved, weights=sizes),
                    "saved_se": saved.std(ddof=1) / np.sqrt(len(folds)),
                    "log_length_sd": np.log(test.sum(1)).std(),
                }
            )
    context.record("katz_fit", rows, draw_figure)
