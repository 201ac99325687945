"""The device that JAX uses: fits, a vmapped sweep, a pass's share of the peak, and agreement with the CPU.

Each measurement runs in a fresh process. Cold is its first call, which compiles, and warm its second. On a
CPU the default corpus is bbc alone, the batch is smaller, and the peak is that of float32.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxtn
from experiments.datasets import Split
from experiments.harness import Context, isolated, timed
from jaxtn.likelihoods import Multinomial
from jaxtn.linalg.devices import get_compiler_options, get_device, supports_bfloat16
from jaxtn.linalg.tiles import multiply_dense
from jaxtn.penalties import TraceNorm
from jaxtn.tracenorm.problem import Factors, build_problem
from jaxtn.tracenorm.solver.objective import evaluate_loss
from jaxtn.tracenorm.solver.start import compute_null_point

ARXIV_FITS = {"strength=0.5 max_rank=100": (0.5, 100), "strength=0.5 max_rank=None": (0.5, None)}
PASS_WIDTHS = 104, 704
Rows = list[dict[str, Any]]


def describe_device() -> tuple[str, str]:
    return get_device().platform, get_device().device_kind


def time_cold_and_warm(function: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    cold_seconds, (result, warm_seconds) = timed(function)[1], timed(function)
    return result, {"cold_seconds": cold_seconds, "warm_seconds": warm_seconds}


def measure_fit(split: Split, settings: str, arguments: tuple[Any, ...]) -> Rows:
    model, times = time_cold_and_warm(lambda: jaxtn.TraceNormModel(*arguments, devices=1).fit(split.train))
    figures = {
        name: getattr(model, f"{name}_") for name in ("strength", "rank", "status", "objective", "gap")
    }
    perplexity = model.perplexity(split.observed, split.heldout)
    return [{"measure": f"fit, {settings}"} | times | figures | {"perplexity": perplexity}]


def measure_agreement(split: Split) -> Rows:
    """Fit twice on this device, which must give identical results, and once on the CPU."""
    models = [jaxtn.TraceNormModel(0.5, devices=1).fit(split.train) for _ in range(2)]
    with jax.default_device(jax.devices("cpu")[0]):
        models.append(jaxtn.TraceNormModel(0.5).fit(split.train))
    return [
        {
            "measure": f"agreement, {name}",
            "rank": model.rank_,
            "objective": model.objective_,
            "gap": model.gap_,
            "perplexity": model.perplexity(split.observed, split.heldout),
            "is_identical": np.array_equal(model.components_, models[0].components_),
        }
        for name, model in zip(("this device", "this device again", "CPU"), models, strict=True)
    ]


def measure_batch(split: Split, batch_size: int, width: int) -> Rows:
    data, strengths = jaxtn.prepare(split.train), jnp.geomspace(0.3, 1.0, batch_size)

    def solve_strength(strength: jax.Array, data: Any) -> jax.Array:
        return jaxtn.solve(
            data, Multinomial(), TraceNorm(strength=strength), width=width, certify=False
        ).objective

    single, batched = jax.jit(solve_strength), jax.jit(jax.vmap(solve_strength, (0, None)))
    loop_times = time_cold_and_warm(lambda: [single(strength, data) for strength in strengths])[1]
    batch_times = time_cold_and_warm(lambda: batched(strengths, data))[1]
    speedup = loop_times["warm_seconds"] / batch_times["warm_seconds"]
    return [
        {"measure": f"{batch_size} strengths at width {width}, loop"} | loop_times,
        {"measure": f"{batch_size} strengths at width {width}, vmap"} | batch_times | {"ratio": speedup},
    ]


def measure_passes(split: Split, matrix_size: int) -> Rows:
    """Compare the arithmetic rate of a pass, 6 x cells x width operations, with that of a square product."""
    use_bfloat16 = supports_bfloat16(None)
    dtype = jnp.bfloat16 if use_bfloat16 else jnp.float32
    square = jax.random.normal(jax.random.key(0), (matrix_size, matrix_size), dtype)
    multiply = jax.jit(partial(multiply_dense, use_bfloat16=use_bfloat16, dtype=jnp.float32))
    peak = 2 * matrix_size**3 / timed(multiply, square, square, repeats=10)[1]
    rows: Rows = [{"measure": f"matrix product, {dtype.__name__}", "gflops": peak / 1e9}]
    tiles = replace(jaxtn.prepare(split.train).tiles, use_bfloat16=use_bfloat16)
    problem = jax.jit(build_problem)(tiles, jnp.ones(tiles.shape[0]), Multinomial(), TraceNorm(1.0))
    run_pass = jax.jit(evaluate_loss, compiler_options=get_compiler_options(math.prod(tiles.shape)))
    for width in PASS_WIDTHS:
        factors = Factors(
            *(0.1 * jax.random.normal(jax.random.key(size), (size, width)) for size in tiles.shape)
        )
        point = compute_null_point(problem)._replace(blocks=(factors,))
        seconds = timed(run_pass, tiles, problem, point, (jnp.ones(width),), repeats=10)[1]
        rate = 6 * math.prod(split.train.shape) * width / seconds
        rows.append(
            {
                "measure": f"pass at width {width}",
                "warm_seconds": seconds,
                "gflops": rate / 1e9,
                "ratio": rate / peak,
            }
        )
    return rows


def list_measurements(name: str, is_cpu: bool, quick: bool) -> Iterator[Callable[[Split], Rows]]:
    if name == "arxiv":
        yield from (
            partial(measure_fit, settings=text, arguments=values) for text, values in ARXIV_FITS.items()
        )
    elif not quick:
        yield partial(measure_fit, settings="defaults", arguments=())
    if name in ("arxiv", "20ng") or is_cpu:
        yield partial(measure_passes, matrix_size=512 if quick else 2048 if is_cpu else 8192)
    if name == "bbc" or quick:
        yield partial(
            measure_batch, batch_size=2 if quick else 16 if is_cpu else 256, width=8 if quick else 64
        )
        yield measure_agreement


def run(context: Context) -> None:
    platform, kind = isolated(describe_device).result  # This process must leave the device's memory free.
    names = ["bbc"] if platform == "cpu" else ["bbc", "reuters", "20ng", "stackoverflow", "arxiv"]
    for split in context.splits(*names):
        measurements = list_measurements(split.name, platform == "cpu", context.quick)
        rows = [row for measure in measurements for row in isolated(measure, split).result]
        context.record("device", [{"corpus": f"{split.name} on {kind}"} | row for row in rows])
