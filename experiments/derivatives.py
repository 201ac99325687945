"""`jaxtn.solve` as a JAX function: the cost and error of a held-out score's derivative, and of warm starts.

`derivatives` is of a whole corpus, with warm times. Its finite difference is central, over 10% of lam,
between fits with tol=3e-4. `derivatives_accuracy` is of slices of the corpus, for each likelihood. Its finite
differences are central, over 1% of each setting, between fits in float64 with tol=1e-9.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxtn
from experiments.datasets import Split
from experiments.harness import Context, timed
from jaxtn.corpus.splits import deal_tokens
from jaxtn.estimators.settings import LIKELIHOODS
from jaxtn.likelihoods import Likelihood, Multinomial
from jaxtn.penalties import TraceNorm

SETTINGS = "strength", "doc_power", "term_power", "row_weights"
STRENGTHS, TOLERANCES = (0.7, 0.9, 1.0, 1.2, 1.6), (1e-2, 1e-4, 1e-6, 1e-9)
TRAINING_ROWS, TEST_ROWS, TERM_COUNT, WIDTH = 120, 80, 150, 24
RELATIVE_STEP = 0.005
MIN_SLOPE = 0.01  # A smaller slope, in nats per token for a unit change of the setting, counts as zero.


def measure(split: Split, strength: float, width: int, tol: float) -> dict[str, float]:
    data, *new = map(jaxtn.prepare, (split.train, split.observed[:500], split.heldout[:500]))

    def fit(strength: float, init: jaxtn.Solution | None = None, tol: float = tol) -> jaxtn.Solution:
        return jaxtn.solve(data, Multinomial(), TraceNorm(strength=strength), width=width, tol=tol, init=init)

    cold, seconds = timed(fit, strength, repeats=2)
    slope, slope_seconds = timed(
        jax.jit(jax.grad(lambda s: jaxtn.heldout_score(fit(s), *new))), strength, repeats=2
    )
    low, high = (jaxtn.heldout_score(fit(strength * factor, tol=3e-4), *new) for factor in (0.95, 1.05))
    warm = {f"warm_steps_from_{f}": int(fit(strength, fit(f * strength)).steps) for f in (0.8, 1.2)}
    slopes = {"derivative": float(slope), "finite_difference": float(high - low) / (0.1 * strength)}
    return {
        "rank": int(cold.rank),
        "cold_steps": int(cold.steps),
        **warm,
        **slopes,
        "solves": slope_seconds / seconds,
    }


def prepare_slice(split: Split, likelihood: Likelihood, seed: int) -> tuple[Any, ...]:
    """Return training rows, the two parts of the test rows, and a direction for the row weights."""
    rng = np.random.default_rng(seed)
    counts = split.train[rng.permutation(split.train.shape[0])[: TRAINING_ROWS + TEST_ROWS]]
    counts = counts[:, np.argsort(-counts.sum(axis=0), kind="stable")[:TERM_COUNT]].toarray()
    train, test = counts[:TRAINING_ROWS], counts[TRAINING_ROWS:]
    if likelihood.is_normalized:
        parts = [jaxtn.prepare(half) for half in deal_tokens(test)]
    else:
        is_scored = rng.random(test.shape) < 0.3
        parts = [jaxtn.prepare(test, missing=mask) for mask in (is_scored, ~is_scored)]
    return jaxtn.prepare(train), *parts, jnp.asarray(rng.uniform(-0.5, 1.5, len(train)))


def compute_score(
    settings: jax.Array, likelihood: Likelihood, inputs: tuple[Any, ...], tol: float, init: Any = None
) -> tuple[jax.Array, jaxtn.Solution]:
    (strength, doc_power, term_power, weight), (data, observed, heldout, direction) = settings, inputs
    data = replace(data, row_weights=1 + (weight - 1) * direction)
    penalty = TraceNorm(strength=strength, doc_power=doc_power, term_power=term_power)
    solution = jaxtn.solve(data, likelihood, penalty, width=WIDTH, tol=tol, max_steps=2000, init=init)
    return jaxtn.heldout_score(solution, observed, heldout), solution


score_jitted, differentiate_score = jax.jit(compute_score), jax.jit(jax.grad(compute_score, has_aux=True))


def measure_accuracy(split: Split, name: str, seed: int, strengths: tuple[float, ...]) -> Iterator[dict]:
    """Yield a row for each derivative. It is computed in float32 where that can reach the tolerance."""
    likelihood = LIKELIHOODS[name]()
    for strength in strengths:
        at, gradients = np.array([strength, 0.5, 1.0, 1.0]), {}
        for tol in TOLERANCES:
            with jax.enable_x64(tol < 1e-4):
                inputs = prepare_slice(split, likelihood, seed)
                gradients[tol], optimum = differentiate_score(at, likelihood, inputs, tol)
        for index, step in enumerate(np.diag(RELATIVE_STEP * at)):
            with jax.enable_x64(True):
                low, high = (
                    score_jitted(at + s, likelihood, inputs, 1e-9, optimum)[0] for s in (-step, step)
                )
            case = {"likelihood": name, "seed": seed, "strength": strength, "rank": int(optimum.rank)}
            case |= {
                "setting": SETTINGS[index],
                "finite_difference": (float(high) - float(low)) / (2 * step.sum()),
            }
            for tol, gradient in gradients.items():
                yield case | {"tol": tol, "derivative": np.asarray(gradient)[index]}


def summarize_accuracy(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(
        error=(rows["derivative"] / rows["finite_difference"] - 1).abs(),
        is_nan=rows["derivative"].isna(),
        is_at_width=rows["rank"] == WIDTH,
    )
    rows["error"] = rows["error"].where(rows["finite_difference"].abs() >= MIN_SLOPE)
    return rows.groupby(["is_at_width", "tol"], as_index=False).agg(
        derivatives=("is_nan", "size"),
        nan_fraction=("is_nan", "mean"),
        compared=("error", "count"),
        median_error=("error", "median"),
        max_error=("error", "max"),
    )


def run(context: Context) -> None:
    for split in context.splits("bbc"):
        settings = [(1.5, 16, 1e-2)] if context.quick else [(0.8, 256, 1e-2), (0.8, 256, 1e-3)]
        context.record(
            "derivatives", [{"corpus": split.name, "tol": s[2]} | measure(split, *s) for s in settings]
        )
        if not context.quick:
            cases = itertools.product(LIKELIHOODS, (context.seed, context.seed + 1))
            rows = pd.DataFrame(row for case in cases for row in measure_accuracy(split, *case, STRENGTHS))
            context.record("derivatives_cases", rows)
            context.record("derivatives_accuracy", summarize_accuracy(rows))
