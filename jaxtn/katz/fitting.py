"""Fit G<m> to every column of a count matrix."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from jaxtn.katz.arrays import Array, get_namespace, import_special, is_traced
from jaxtn.katz.count_statistics import check_order, compute_lengths, convert_to_csr, count_outcomes
from jaxtn.katz.length import fit_slopes
from jaxtn.katz.smoothing import check_smoothing, fit_prior
from jaxtn.katz.trials import Trials, add_trials, fit_rates, lower_order, powers_rates
from jaxtn.storage import storable

_MAX_RATE = 1 - 1e-15  # Keeps a finite logit from rounding to a rate of 1.


@storable("KatzFit")
class KatzFit(NamedTuple):
    """A fitted G<m> for each term. It is a pytree: `_replace` puts JAX arrays in its fields.

    Args:
        rates: P_0..P_m, shaped (terms, m + 1); if length-aware, in a document of the typical length.
        trials: the training outcomes, at order 2 or more, from which df, cf and burstiness follow.
        slopes: each level's change in logit per unit of log length; None for the plain model.
        typical_length: if length-aware, the geometric mean length of the non-empty training documents.

    Example:
        >>> from jaxtn.katz import fit_katz
        >>> fit = fit_katz([[2, 0], [0, 1], [9, 3], [1, 0]], order=1, length_aware=True)
        >>> fit.order, fit.rates.shape, fit.compute_rates([5, 50, 500]).shape
        (1, (2, 2), (3, 2, 2))
    """

    rates: Array
    trials: Trials
    slopes: Array | None = None
    typical_length: float = 1.0

    @property
    def order(self) -> int:
        """The level m of the geometric tail."""
        return self.rates.shape[-1] - 1

    def compute_log_lengths(self, lengths: Array) -> Array:
        """Return log(length / typical length). An empty document counts as one token."""
        xp = get_namespace(self, lengths)
        return xp.log(xp.maximum(xp.asarray(lengths), 1) / self.typical_length)

    def compute_rates(self, lengths: Array, terms: int | slice | np.ndarray = slice(None)) -> Array:
        """Return the rates of `terms` at each length, shaped (lengths, terms, m + 1), or without terms."""
        xp, rates = get_namespace(self, lengths), self.rates[terms]
        if self.slopes is None:
            return xp.broadcast_to(rates, (len(lengths), *rates.shape))
        shifts = self.compute_log_lengths(lengths).reshape(-1, *[1] * rates.ndim) * self.slopes
        return import_special(xp).expit(import_special(xp).logit(rates) + shifts)

    def check_term_count(self, term_count: int) -> None:
        """Raise ValueError unless this is a single fit of `term_count` terms."""
        if self.rates.ndim != 2:
            raise ValueError(f"rates must be terms x levels, not {self.rates.ndim}D; use vmap for a batch")
        if term_count != len(self.rates):
            raise ValueError(f"counts has {term_count} terms, but the fit has {len(self.rates)}")


def fit_katz(
    counts: Any,
    order: int = 2,
    *,
    smoothing: bool | float = True,
    length_aware: bool = False,
    match_df: bool = False,
) -> KatzFit:
    """Fit G<order> to every term, on the host, at a cost linear in the non-zeros.

    Args:
        counts: documents x terms, of integers: any SciPy format, a Corpus, a NumPy or JAX array, a BCOO
            or a BCSR.
        order: m, the level from which the probability of another occurrence is constant.
        smoothing: True fits a Beta prior for each level by empirical Bayes, which keeps every rate strictly
            between 0 and 1. A number keeps that prior's mean and sets its strength, a + b, in trials. False
            or 0 is maximum likelihood. Unless `length_aware`, the strength may be traced, so that `vmap`
            and `grad` apply to the fit.
        length_aware: let the rates depend on document length. Empty documents are then excluded.
        match_df: use Powers' fit of order 0, P_0 = df / N.

    Example:
        >>> from jaxtn.katz import fit_katz
        >>> counts = [[2, 0], [0, 1], [1, 3], [0, 0]]
        >>> fit_katz(counts, order=1, smoothing=False).rates.round(2).tolist()
        [[0.5, 0.33], [0.5, 0.5]]
        >>> fit_katz(counts, order=1, smoothing=1000).rates.round(2).tolist()
        [[0.5, 0.44], [0.5, 0.44]]
    """
    (fit,) = fit_orders(counts, [order], smoothing=smoothing, length_aware=length_aware, match_df=match_df)
    return fit


def fit_orders(
    counts: Any, orders: Iterable[int], *, smoothing: bool | float, length_aware: bool, match_df: bool = False
) -> Iterator[KatzFit]:
    """Yield `fit_katz` at each order. The fits share one pass over the counts, and their lower levels."""
    counts, orders = convert_to_csr(counts), list(map(check_order, orders))
    smoothing = check_smoothing(smoothing)
    if match_df and (any(orders) or length_aware):
        raise ValueError("match_df=True is Powers' fit of G0, and needs order=0 and length_aware=False")
    if length_aware and is_traced(smoothing):
        raise ValueError("smoothing cannot be traced with length_aware=True, which iterates on the host")
    outcomes = count_outcomes(counts, max([*orders, 2]))
    if length_aware := length_aware and counts.data.any():
        lengths = compute_lengths(counts)
        if empty_count := np.sum(lengths == 0):
            counts, lengths = counts[lengths > 0], lengths[lengths > 0]
        center = np.log(lengths).mean()
    level_cache: dict[int, tuple] = {}
    for order in orders:
        observed = lower_order(outcomes, order=max(order, 2))
        trials = lower_order(observed, order=1 if match_df else order)
        if length_aware:
            trials.stopped[:, 0] -= empty_count
            prior = fit_prior(trials, smoothing)
            logits, slopes = fit_slopes(counts, np.log(lengths) - center, trials, prior, level_cache)
            rates = np.where(np.isfinite(logits), np.minimum(expit(logits), _MAX_RATE), logits > 0)
            yield KatzFit(rates, observed, slopes, float(np.exp(center)))
        else:
            posterior = add_trials(trials, fit_prior(trials, smoothing))
            yield KatzFit(powers_rates(posterior) if match_df else fit_rates(posterior), observed)
