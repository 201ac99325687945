"""Backend dispatch: each formula is written once, and runs in JAX on JAX arrays and in NumPy otherwise.

The estimators pass NumPy arrays, so they work in float64 and neither import JAX nor compile.
"""

import operator
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, cast

import numpy as np

type Array = Any
"""A NumPy or JAX array, or anything that converts to one."""


def get_namespace(*values: Any) -> Any:
    """Return `jax.numpy` if any value, or any field of a NamedTuple, is a JAX array; else `numpy`."""
    for value in values:
        if type(value) is np.ndarray:
            continue
        if is_jax_sparse(value):
            return import_module("jax.numpy")
        if isinstance(value, tuple):
            if (xp := get_namespace(*value)) is not np:
                return xp
        elif hasattr(value, "__array_namespace__") and (xp := value.__array_namespace__()) is not np:
            return xp
    return np


def is_jax_sparse(value: Any) -> bool:
    """Return whether `value` is a JAX sparse array, without importing JAX."""
    module = sys.modules.get("jax.experimental.sparse")
    return module is not None and isinstance(value, module.JAXSparse)


def is_traced(value: Any) -> bool:
    """Return whether `value` is a JAX tracer, whose data cannot be read on the host."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


def import_special(xp: Any) -> Any:
    """Return the module of special functions for the array namespace `xp`."""
    return import_module("scipy.special" if xp is np else "jax.scipy.special")


def dispatch_kernel[F: Callable[..., Any]](function: F) -> F:
    """Decorate `function` to be jitted for JAX arrays, and to run in NumPy float64 for other input.

    Arrays and NamedTuples of arrays are passed by position. Keyword-only arguments are static integers.
    """

    @cache
    def get_jitted(static_names: tuple[str, ...]) -> Any:
        return import_module("jax").jit(function, static_argnames=static_names)

    @wraps(function)
    def run_kernel(*arrays: Any, **static: Any) -> Any:
        xp = get_namespace(*arrays)
        floats = [_convert_to_floats(array, xp) for array in arrays]
        static = {name: operator.index(value) for name, value in static.items()}
        if xp is not np:
            return get_jitted(tuple(static))(*floats, **static)
        with np.errstate(divide="ignore", invalid="ignore"):
            return function(*floats, **static)

    return cast(F, run_kernel)


def _convert_to_floats(value: Any, xp: Any) -> Any:
    if hasattr(value, "_fields"):
        return type(value)(*(_convert_to_floats(field, xp) for field in value))
    return xp.asarray(value, dtype=float)


def xlogy(x: Array, y: Array) -> Array:
    """Return `x * log(y)`. Where `x` is 0, the value is 0 and the gradient is finite."""
    xp = get_namespace(x, y)
    return x * xp.log(xp.where(x == 0, 1.0, y))


def divide_or_fill(numerator: Array, denominator: Array, fill_value: float) -> Array:
    """Return `numerator / denominator`, or `fill_value`, with a finite gradient, where that is x / 0."""
    xp = get_namespace(numerator, denominator)
    return xp.where(denominator == 0, fill_value, numerator / xp.where(denominator == 0, 1.0, denominator))


def softplus(x: Array) -> Array:
    """Return log(1 + exp(x)), which is -log(1 - P) at the logit x."""
    if (xp := get_namespace(x)) is not np:
        return xp.logaddexp(x, 0)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # Several times faster than NumPy's logaddexp.
