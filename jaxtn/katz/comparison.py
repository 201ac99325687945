"""Compare count models: on held-out documents, and against the observed counts of a term."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from jaxtn.corpus.splits import validation_rows
from jaxtn.katz import rival_fits, rivals
from jaxtn.katz.count_statistics import compute_lengths, convert_to_csr
from jaxtn.katz.distribution import survival
from jaxtn.katz.fitting import KatzFit, fit_orders
from jaxtn.katz.surprisal import document_log_likelihood

ORDERS = range(7)  # The orders that are compared by default.
BASELINES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "Poisson": (rival_fits.fit_poisson, rivals.poisson_log_pmf),
    "two-Poisson": (rival_fits.fit_two_poisson, rivals.two_poisson_log_pmf),
    "negative binomial": (rival_fits.fit_negative_binomial, rivals.negative_binomial_log_pmf),
}


def format_model_name(order: int, length_aware: bool = False) -> str:
    """Return Powers' name for an order: G0, G', G'', G<3> and so on."""
    return (("G0", "G'", "G''")[order] if order < 3 else f"G<{order}>") + ", length-aware" * length_aware


def hold_out(counts: Any, fraction: float) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split the rows into training and held-out rows, by a content hash. Either part may be empty.

    Args:
        counts: documents x terms.
        fraction: the fraction of the distinct rows to hold out.

    Example:
        >>> from jaxtn.katz.comparison import hold_out
        >>> train, test = hold_out([[n, 1] for n in range(10)], 0.3)
        >>> train.shape, test.shape
        ((7, 2), (3, 2))
    """
    counts = convert_to_csr(counts)
    validation_mask = validation_rows(counts, float(fraction))
    return counts[~validation_mask], counts[validation_mask]


def compare_models(train: Any, test: Any, orders: Sequence[int] = ORDERS) -> pd.DataFrame:
    """Return the held-out `bits` per document of each `model`, summed over terms; lower is better.

    All are smoothed. A length-aware model is conditioned on each document's length, and the others are not.

    Args:
        train: integer counts to fit, documents x terms.
        test: the counts to score.
        orders: the orders of the Katz models.

    Example:
        >>> from jaxtn.katz.comparison import compare_models
        >>> table = compare_models([[0], [0], [4], [1]], [[0], [5]], orders=[1]).set_index("model")
        >>> bool(table["bits"]["G'"] < table["bits"]["Poisson"])
        True
    """
    train, test = convert_to_csr(train), convert_to_csr(test)
    if not train.shape[0] or not test.shape[0]:
        raise ValueError(f"train and test must have rows, but have {train.shape[0]} and {test.shape[0]}")
    histogram, test_histogram = rival_fits.count_histogram(train), rival_fits.count_histogram(test)
    scores = {}
    for name, (fit_baseline, log_pmf) in BASELINES.items():
        scores[name] = test_histogram.score_terms(log_pmf, fit_baseline(histogram)).sum() / test.shape[0]
    for length_aware in (False, True):
        for fit in fit_orders(train, orders, smoothing=True, length_aware=length_aware):
            scores[format_model_name(fit.order, length_aware)] = document_log_likelihood(fit, test).mean()
    return pd.DataFrame({"model": list(scores), "bits": [-score / np.log(2) for score in scores.values()]})


def build_count_table(fit: KatzFit, counts: sparse.csr_array, column: int) -> pd.DataFrame:
    """Return how many documents have each count of one term: observed, and expected under each model.

    Counts above 10 are pooled into widening ranges, and the last range is open, so that each column adds
    up to the number of documents. The baselines are maximum-likelihood fits to these same documents.
    """
    histogram = rival_fits.count_histogram(counts[:, [column]])
    edges = [0, 1, 2, 3]
    while edges[-1] <= histogram.value.max():
        edges.append(edges[-1] + (1 if edges[-1] <= 10 else edges[-1] // 2))
    starts = np.array(edges)
    (mean,), (dispersion,) = rival_fits.fit_negative_binomial(histogram, smoothing=False)
    poisson = stats.poisson(mean)
    negative_binomial = stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion)) if dispersion else poisson
    lengths, length_counts = np.unique(compute_lengths(counts), return_counts=True)
    katz = survival(fit.compute_rates(lengths, column), starts[:, None]) @ length_counts
    tail_counts = {
        "observed": (histogram.value >= starts[:, None]) @ histogram.documents.astype(np.int64),
        "Poisson": counts.shape[0] * poisson.sf(starts - 1),
        "negative binomial": counts.shape[0] * negative_binomial.sf(starts - 1),
        format_model_name(fit.order, fit.slopes is not None): katz,
    }
    labels = [str(low) if high == low + 1 else f"{low}-{high - 1}" for low, high in pairwise(edges)]
    bin_counts = {name: tail - np.append(tail[1:], 0) for name, tail in tail_counts.items()}
    return pd.DataFrame(bin_counts, pd.Index([*labels, f"{edges[-1]}+"], name="count"))
