"""`solve`: the whole solver as one pure function, for `jit`, `vmap` and `grad`."""

import math
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import get_compiler_options
from jaxtn.linalg.memory import get_available_device_bytes
from jaxtn.penalties import LogDet, Penalty
from jaxtn.tracenorm import sizing
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.problem import build_problem
from jaxtn.tracenorm.reference import solve_dense
from jaxtn.tracenorm.solution import Solution, WarmStart, build_solution
from jaxtn.tracenorm.solver import phases
from jaxtn.tracenorm.solver.derivatives import attach_derivatives, tighten_criteria
from jaxtn.tracenorm.solver.state import StoppingCriteria, get_history_length

_NONNEGATIVE_SETTINGS = "mu", "doc_power", "term_power", "row_weights"  # The others must be positive.
_DENSE_TABLE_COPIES = 24  # For a user's penalty: the iterates, gradients, and the counts with their indices.


def solve(
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    *,
    width: int = 64,
    tol: Any = 1e-2,
    max_steps: Any = 1000,
    init: Solution | None = None,
    certify: bool = True,
) -> Solution:
    """Minimize the loss plus the penalty, entirely on the device, from the spectral start to the gap.

    It works under `jit` and `vmap`. `grad` and `jvp` go through it by implicit differentiation, with respect
    to the penalty's fields, the likelihood's and the row weights.

    Args:
        data: from `prepare`.
        likelihood: from `jaxtn.likelihoods`, or your own.
        penalty: from `jaxtn.penalties`, or your own, for which `width` and `certify` have no effect.
        width: the maximum rank, which sets the shapes. If the optimum's is higher, the status is
            rank-limited, with no gap.
        tol: the gap to reach, in nats per token.
        max_steps: the maximum number of passes over the documents.
        init: an earlier solution to start from. Its documents must be the first rows of `data`.
        certify: False skips the certificate, which stores the dense table, and stops on convergence.

    Example:
        >>> import jax, jax.numpy as jnp, jaxtn
        >>> from jaxtn import likelihoods, penalties
        >>> data = jaxtn.prepare([[4, 2, 0, 0, 1], [3, 3, 1, 0, 0], [0, 1, 5, 2, 0], [0, 0, 2, 6, 4]])
        >>> fit = lambda lam: jaxtn.solve(data, likelihoods.Multinomial(), penalties.TraceNorm(lam))
        >>> jax.vmap(fit)(jnp.array([1.0, 5.0, 9.0])).rank.tolist()
        [2, 1, 0]
    """
    expected_types = {"data": Data, "likelihood": Likelihood, "penalty": Penalty}
    for (name, kind), value in zip(expected_types.items(), (data, likelihood, penalty), strict=True):
        if not isinstance(value, kind):
            expected = "the result of jaxtn.prepare" if kind is Data else f"an instance of {kind.__name__}"
            raise TypeError(f"{name} must be {expected}, got {type(value).__name__}")
    if (weights_shape := jnp.shape(data.row_weights))[:-1]:
        raise ValueError(f"data is a batch, with row_weights of shape {weights_shape}: use jax.vmap")
    width = width.item() if isinstance(width, jax.Array) and not _is_traced(width) else width
    if not isinstance(width, Integral) or width < 1:
        raise ValueError(f"width must be an integer of at least 1, and not traced, got {width!r}")
    for name, value in _list_settings(likelihood, penalty, tol, max_steps).items():
        _check_setting(name, value)
    if init is not None:
        _check_init(init, data)
    tiles = data.tiles
    if not penalty.is_factored:
        _check_dense_data(data, type(penalty).__name__)
    use_bfloat16 = not _is_traced(tol) and phases.should_use_bfloat16(tiles, width, tol)
    data = replace(data, tiles=replace(tiles, use_bfloat16=use_bfloat16))
    # Every number has one dtype, so that 1 and 1.0 share a program. A user's own fields are unchanged.
    penalty = penalty.replace_fields(
        **{name: jnp.asarray(value, tiles.dtype) for name, value in _get_common_fields(penalty).items()}
    )
    start = init and WarmStart.from_solution(init)
    arguments = data, likelihood, penalty, jnp.asarray(tol, tiles.dtype), jnp.int32(max_steps), start
    # Only an outermost jit may set compiler options. Within one, even an operation on constants is traced.
    is_nested = _is_traced((arguments, jax.lax.add(0, 0)))
    options = None if is_nested else get_compiler_options(math.prod(tiles.shape), tiles.samples_zeros)
    certify = bool(certify) and sizing.has_certificate(tiles, likelihood, penalty)
    program = _jit_solver(tuple((options or {}).items()))
    return program(_Shapes(int(width), certify, get_history_length(max_steps)), *arguments)


class _Shapes(NamedTuple):
    """The static arguments of the compiled solver."""

    width: int
    certify: bool
    history_length: int
    is_differentiated: bool = False


@cache
def _jit_solver(options: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(_solve_traced, static_argnums=0, compiler_options=dict(options) or None)


def _is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _get_common_fields(penalty: Penalty) -> dict[str, Any]:
    names = (LogDet() if isinstance(penalty, LogDet) else Penalty()).get_params()
    return {name: value for name in names if (value := getattr(penalty, name)) is not None}


def _list_settings(likelihood: Likelihood, penalty: Penalty, tol: Any, max_steps: Any) -> dict[str, Any]:
    """Return every number that has a valid range, by name."""
    settings = _get_common_fields(penalty) | {"tol": tol, "max_steps": max_steps}
    return settings | {"the likelihood's precision": likelihood.precision}


def _is_in_range(name: str, values: Any) -> Any:
    return ((values >= 0 if name in _NONNEGATIVE_SETTINGS else values > 0) & (values < math.inf)).all()


def _check_setting(name: str, value: Any) -> None:
    """Raise for a setting that is out of range and not traced. A traced one gives the status failed."""
    if _is_traced(value):
        return
    if np.ndim(value) > (name == "level_penalty"):
        raise ValueError(f"{name} must be one number, got {value}: for several, use jax.vmap or jaxtn.sweep")
    if not _is_in_range(name, np.asarray(value)):
        bound = "of at least" if name in _NONNEGATIVE_SETTINGS else "above"
        raise ValueError(f"{name} must be a finite number {bound} 0, got {value}")


def _check_init(init: Solution, data: Data) -> None:
    shape = init.offsets.shape[-1], init.centre.shape[-1]
    if shape[0] > data.shape[0] or shape[1] != data.shape[1] or len(init.ranks) != len(data.tiles.designs):
        raise ValueError(
            f"init must have the terms and levels of data, and no more rows, "
            f"got shapes {shape} and {data.shape}"
        )


def _check_dense_data(data: Data, penalty_name: str) -> None:
    """Raise for a table that the dense solver cannot fit."""
    if data.tiles.levels or data.tiles.samples_zeros:
        raise ValueError(
            f"{penalty_name} is solved on the dense table, which supports neither levels nor sample_zeros"
        )
    needed, available = (
        _DENSE_TABLE_COPIES * math.prod(data.shape) * data.tiles.dtype.itemsize,
        get_available_device_bytes(None),
    )
    if needed > available or math.prod(data.shape) >= 2**31:
        raise MemoryError(
            f"{penalty_name} is solved on the dense table of shape {data.shape}, which needs about "
            f"{needed / 2**30:.1f} GiB and under 2^31 cells; {available / 2**30:.1f} GiB is available: "
            "keep fewer rows or terms, or use TraceNorm"
        )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve_traced(
    shapes: _Shapes,
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    tol: Array,
    max_steps: Array,
    init: WarmStart | None,
) -> Solution:
    settings = _list_settings(likelihood, penalty, tol, max_steps) | {"row_weights": data.row_weights}
    is_valid = jnp.stack([_is_in_range(name, jnp.asarray(value)) for name, value in settings.items()]).all()
    penalty = penalty.replace_fields(mu=jnp.where(is_valid, penalty.mu, jnp.nan))  # NaN fails the first step.
    arguments = data, likelihood, penalty, tol, jnp.maximum(max_steps, 1), init
    return (
        _solve_factored(shapes, *arguments)
        if penalty.is_factored
        else solve_dense(shapes.history_length, *arguments)
    )


@_solve_traced.defjvp
def _differentiate_solver(shapes: _Shapes, primals: Any, tangents: Any) -> Any:
    if not primals[2].is_factored:
        raise NotImplementedError(
            "solve has no derivative for your own penalty: compare settings with jax.vmap"
        )
    return jax.jvp(partial(_solve_traced.fun, shapes._replace(is_differentiated=True)), primals, tangents)


def _solve_factored(
    shapes: _Shapes,
    data: Data,
    likelihood: Likelihood,
    penalty: Penalty,
    tol: Array,
    max_steps: Array,
    init: WarmStart | None,
) -> Solution:
    use_bfloat16 = data.tiles.use_bfloat16 and not shapes.is_differentiated
    data = replace(data, tiles=jax.lax.stop_gradient(replace(data.tiles, use_bfloat16=use_bfloat16)))
    problem = build_problem(data.tiles, data.sort_axis(data.row_weights, 0), likelihood, penalty)
    fixed_data, fixed_problem, tol, init = jax.lax.stop_gradient((data, problem, tol, init))
    row_counts = data.shape[0], *(design.group_count for design in data.tiles.levels)
    max_ranks = [min(shapes.width, row_count, data.shape[1]) for row_count in row_counts]
    criteria = StoppingCriteria(tol, max_steps, shapes.certify, tuple(map(jnp.int32, max_ranks)))
    criteria = tighten_criteria(criteria) if shapes.is_differentiated else criteria
    widths = tuple(rank + phases.MIN_OVERSAMPLING for rank in max_ranks)
    state = phases.initialize_state(
        fixed_data, fixed_problem, criteria, init, widths=widths, history_length=shapes.history_length
    )
    state = phases.run_to_completion(fixed_data.tiles, fixed_problem, criteria, state, shapes.certify)
    if shapes.is_differentiated:
        state = attach_derivatives(data.tiles, problem, state)
    return build_solution(data, problem, state)
