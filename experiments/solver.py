"""Time to a certified optimum: the main solver against dense proximal gradient, pyproximal and cvxpy.

All have the same weights, and lam = 10 on bbc or else strength 0.5. The main solver's time includes compiling
and its certificate. The dense reference backtracks and restarts; its time excludes the gaps, which are
computed every 20 steps. pyproximal and cvxpy are too slow for the full table, and run on a slice of 60 x 120.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse, special

from experiments.figures import plot_against_time
from experiments.harness import Context, Timer, isolated, timed
from jaxtn.estimators.tracenorm import TraceNormModel
from jaxtn.linalg.spectral import soft_threshold
from jaxtn.linalg.tiles import wrap_dense_counts
from jaxtn.tracenorm import dense, reference
from jaxtn.tracenorm.solver.start import compute_null_point

SLICE_SHAPE = 60, 120
CHECK_INTERVAL, MAX_STEPS = 20, 5000


def evaluate_solution(counts: np.ndarray, penalty: dense.Penalty, x: Any, center: Any) -> dict[str, float]:
    """Return the dense objective and duality gap per token of any solver's result, in float64."""
    with jax.enable_x64(True):
        arrays = (np.asarray(array, float) for array in (counts, x, center))
        point = (*arrays, penalty)
        return {
            "objective": float(dense.objective(*point)) / counts.sum(),
            "gap": float(dense.duality_gap(*point)) / counts.sum(),
        }


def run_dense_reference(counts: np.ndarray, penalty: dense.Penalty, tol: float) -> list[dict[str, Any]]:
    device_counts, rows, seconds = jax.device_put(counts.astype(np.float32)), [], 0.0
    problem = dense.build_dense_problem(wrap_dense_counts(device_counts), penalty, dense.MULTINOMIAL)
    state = reference.create_dense_state(compute_null_point(problem))
    take_step = partial(jax.jit(reference.take_dense_step, static_argnums=2), device_counts, problem)
    while not rows or (rows[-1]["gap"] > tol and state.steps < MAX_STEPS):
        with Timer() as timer:
            for _ in range(CHECK_INTERVAL):
                state = jax.block_until_ready(take_step(soft_threshold, state))
        seconds += timer.seconds
        metrics = evaluate_solution(counts, penalty, state.x, state.centre)
        rows.append({"method": "dense reference", "seconds": seconds, "steps": int(state.steps)} | metrics)
    return rows


def solve_with_cvxpy(counts: np.ndarray, scales: np.ndarray, lam: float) -> tuple[np.ndarray, np.ndarray]:
    import cvxpy as cp

    x, center = cp.Variable(counts.shape), cp.Variable((1, counts.shape[1]))
    logits = x + np.ones((len(counts), 1)) @ center
    loss = counts.sum(axis=1) @ cp.log_sum_exp(logits, axis=1) - cp.sum(cp.multiply(counts, logits))
    cp.Problem(cp.Minimize(loss + lam * cp.normNuc(cp.multiply(scales, x)))).solve("SCS")
    return x.value, center.value[0]


def solve_with_pyproximal(
    counts: np.ndarray, scales: np.ndarray, lam: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run its FISTA, with backtracking, on A X B and the center times the root of the column totals."""
    import pyproximal

    n_cells, lengths = counts.size, counts.sum(axis=1, keepdims=True)
    sqrt_totals = np.sqrt(counts.sum(axis=0))

    def unpack_parameters(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return flat[:n_cells].reshape(counts.shape) / scales, flat[n_cells:] / sqrt_totals

    class Loss(pyproximal.ProxOperator):
        def __call__(self, flat: np.ndarray) -> float:
            return -np.sum(counts * special.log_softmax(np.add(*unpack_parameters(flat)), axis=1))

        def grad(self, flat: np.ndarray) -> np.ndarray:
            gradient = lengths * special.softmax(np.add(*unpack_parameters(flat)), axis=1) - counts
            return np.append(gradient / scales, gradient.sum(axis=0) / sqrt_totals)

    blocks = [pyproximal.Nuclear(counts.shape, lam), pyproximal.Box()]
    regularizer = pyproximal.VStack(blocks, [n_cells, len(sqrt_totals)])
    initial_point = np.append(np.zeros(n_cells), sqrt_totals * np.log(sqrt_totals**2))
    solve = pyproximal.optimization.primal.ProximalGradient
    flat = solve(Loss(hasgrad=True), regularizer, initial_point, tau=None, niter=steps, acceleration="fista")
    return unpack_parameters(flat)


def compare_solvers(name: str, counts: sparse.csr_array, lam: float | None, is_slice: bool) -> pd.DataFrame:
    counts, rows = counts[counts.sum(axis=1) > 0][:, counts.sum(axis=0) > 0], []
    lam = lam or TraceNormModel(0.5).fit(counts).lam_
    for tol in (1e-2, 1e-3):
        model, seconds, *_ = isolated(TraceNormModel(lam=lam, max_rank=None, tol=tol).fit, counts)
        metrics = {"objective": model.objective_, "gap": model.gap_, "rank": model.rank_}
        rows.append({"method": "jaxtn", "seconds": seconds, "steps": model.n_iter_} | metrics)
    lengths, totals = counts.sum(axis=1), counts.sum(axis=0)
    penalty = dense.Penalty(lam, 0.0, (lengths / lengths.mean()) ** 0.25, (totals / totals.mean()) ** 0.5)
    dense_counts, scales = counts.toarray(), np.outer(penalty.doc_scales, penalty.term_scales)
    rows += run_dense_reference(dense_counts, penalty, 1e-3 if is_slice else 1e-2)
    if is_slice:
        runs = [("pyproximal", solve_with_pyproximal, [steps]) for steps in (30, 100, 300, 1000)]
        for method, solve, arguments in [*runs, ("cvxpy with SCS", solve_with_cvxpy, [])]:
            solution, seconds = timed(solve, dense_counts, scales, lam, *arguments)
            row = {"method": method, "seconds": seconds, "steps": next(iter(arguments), None)}
            rows.append(row | evaluate_solution(dense_counts, penalty, *solution))
    table = pd.DataFrame(rows)
    table.insert(0, "corpus", f"{name}, slice" if is_slice else name)
    return table.assign(times_jaxtn=table["seconds"] / table["seconds"][0])


def run(context: Context) -> None:
    for split in context.splits("bbc"):
        row_count, term_count = (size // (3 if context.quick else 1) for size in SLICE_SHAPE)
        order = np.random.default_rng(context.seed).permutation(split.train.shape[0])
        sample = split.train[order[:row_count]]
        columns = np.sort(np.argsort(-sample.sum(axis=0))[:term_count])
        tables = [compare_solvers(split.name, sample[:, columns], None, True)]
        if not context.quick:
            lam = 10 if split.name == "bbc" else None
            tables.insert(0, compare_solvers(split.name, split.train, lam, False))
        plot = plot_against_time("gap", "gap, in nats per token", log=True)
        context.record("solver", pd.concat(tables), plot)
