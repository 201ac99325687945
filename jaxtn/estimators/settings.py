"""Validation of the parameters of `TraceNormModel`, and their conversion to the solver's arguments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxtn import likelihoods
from jaxtn.estimators.parameters import check_float_dtype, check_integer, check_number, is_auto, unwrap_scalar
from jaxtn.linalg.devices import create_mesh
from jaxtn.penalties import NO_CENTRE, LogDet, Penalty, TraceNorm
from jaxtn.tracenorm.driver import SolverOptions

PENALTIES = {"tracenorm": TraceNorm, "logdet": LogDet}
LIKELIHOODS = {
    "multinomial": likelihoods.Multinomial,
    "poisson": likelihoods.Poisson,
    "bernoulli": likelihoods.Bernoulli,
    "katz": likelihoods.Katz,
    "negative_binomial": likelihoods.NegativeBinomial,
}


class FitSettings(NamedTuple):
    """The validated parameters."""

    likelihood: likelihoods.Likelihood
    penalty: Penalty  # With the strength 1 if it is to be searched for.
    is_searching: bool
    options: SolverOptions  # With no rank limit if it is automatic.
    has_auto_rank: bool
    dtype: str
    mesh: Mesh | None


def validate_settings(params: dict[str, Any]) -> FitSettings:
    """Raise `ValueError` for an invalid parameter, before any work is done."""
    params = expand_penalty(params)
    max_rank, devices = params["max_rank"], params["devices"]
    has_limit = max_rank is not None and not is_auto(max_rank)
    options = SolverOptions(
        tol=check_number("tol", params["tol"]),
        max_steps=check_integer("max_iter", params["max_iter"], high=2**30),
        max_rank=check_integer("max_rank", max_rank, otherwise='"auto", None') if has_limit else None,
        require_certificate=max_rank is None,
    )
    return FitSettings(
        likelihood=resolve_parameter("likelihood", params["likelihood"]),
        penalty=build_penalty(params),
        is_searching=params["lam"] is None
        and is_auto(params["strength"])
        and params["penalty"].strength is None,
        options=options,
        has_auto_rank=is_auto(max_rank),
        dtype=check_float_dtype(params["dtype"]),
        mesh=create_mesh(None if devices is None else check_integer("devices", devices)),
    )


def resolve_parameter(name: str, value: Any) -> Any:
    """Return the object that the parameter "likelihood" or "penalty" is, or names."""
    base, choices = (Penalty, PENALTIES) if name == "penalty" else (likelihoods.Likelihood, LIKELIHOODS)
    if isinstance(value, base):
        return value
    if not isinstance(value, str) or (key := value.lower().replace("-", "_")) not in choices:
        raise ValueError(f"{name} must be a {base.__name__} or one of {', '.join(choices)}, got {value!r}")
    return choices[key]()


def expand_penalty(params: dict[str, Any]) -> dict[str, Any]:
    """Move the fields that were set in a penalty object to the estimator's parameters of the same names."""
    penalty = resolve_parameter("penalty", params["penalty"])
    if type(penalty) not in PENALTIES.values():
        raise ValueError(
            f"penalty must be TraceNorm or LogDet, got {type(penalty).__name__}, which has no rule for new "
            "documents: fit it with jaxtn.solve"
        )
    class_defaults, changes = type(penalty)().get_params(), {}
    for name, default in (Penalty().get_params() | {"strength": "auto"}).items():
        if not np.array_equal(value := getattr(penalty, name), class_defaults[name]):
            if not any(np.array_equal(params[name], allowed) for allowed in (default, value)):
                raise ValueError(f"{name} is set twice: to {params[name]!r}, and in penalty to {value!r}")
            changes[name] = value
    return (
        params | changes | {"penalty": replace(penalty, **{name: class_defaults[name] for name in changes})}
    )


def build_penalty(params: dict[str, Any]) -> Penalty:
    """Return the penalty, with fields that are Python numbers. `params` are from `expand_penalty`."""
    if not isinstance(has_center := unwrap_scalar(params["center"]), bool):
        raise ValueError(f"center must be True or False, got {params['center']!r}")
    penalty, lam, strength = params["penalty"], params["lam"], params["strength"]
    if isinstance(penalty, LogDet):
        penalty = replace(penalty, scale=check_number("scale", penalty.scale, high=1e15))
    strength = (
        (penalty.strength or 1.0)
        if is_auto(strength)
        else check_number('strength, unless "auto",', strength, high=1e15)
    )
    mu = check_number("mu", params["mu"], high=NO_CENTRE, zero=True)
    factors = tuple(
        check_number("level_penalty", value) for value in np.ravel(params["level_penalty"]).tolist()
    )
    return replace(
        penalty,
        lam=None if lam is None else check_number("lam", lam, high=1e18),
        doc_power=check_number("doc_power", params["doc_power"], high=2, zero=True),
        term_power=check_number("term_power", params["term_power"], high=2, zero=True),
        mu=mu if has_center else NO_CENTRE,
        level_penalty=factors if np.ndim(params["level_penalty"]) else factors[0],
        strength=strength if lam is None else None,
    )


def check_level_penalty(penalty: Penalty, level_names: Sequence[str]) -> None:
    """Raise `ValueError` unless the penalty has one factor for all the levels, or one for each."""
    if np.ndim(factors := penalty.level_penalty) and len(factors) != len(level_names):
        raise ValueError(
            f"level_penalty must be one number, or one for each of the levels {level_names}, got {factors}"
        )
