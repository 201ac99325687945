"""Checks of hyperparameters, whose errors name the parameter."""

import math
from numbers import Integral, Real
from typing import Any


def unwrap_scalar(value: Any) -> Any:
    """Return a NumPy or JAX scalar as a Python one, and anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf, zero: bool = False) -> float:
    """Return a finite number above `low` (or equal to it, with `zero`) and at most `high`."""
    value = unwrap_scalar(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and low <= float(value) <= high and (zero or value != low)):
        limits = f"{'of at least' if zero else 'above'} {low:g}"
        limits += f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a number {limits}, not {value!r}")
    return float(value)


def check_integer(name: str, value: Any, low: int = 1, otherwise: str = "", high: float = math.inf) -> int:
    """Return an integer from `low` to `high`. `otherwise` names the other values that the caller accepts."""
    value = unwrap_scalar(value)
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        choices = f"{otherwise} or " if otherwise else ""
        limits = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be {choices}an integer {limits}, not {value!r}")
    return int(value)


def is_auto(value: Any) -> bool:
    """Return whether a parameter is "auto". Comparing a JAX scalar with a string would raise an error."""
    return isinstance(value, str) and value == "auto"


def check_float_dtype(value: Any) -> str:
    """Return "float32" or "float64", from either name or the NumPy or JAX type."""
    name = getattr(value, "__name__", None) or str(value)
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {value!r}")
    return name
