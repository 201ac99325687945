"""The trace-norm model's options, defined once for every command that fits one.

    @add_input_options
    @add_model_options
    def run_command(data: Input, fitting: ModelOptions) -> None:
        model = fitting.create_model().fit(data.read())

A command that declares an option of the same name, such as `strength`, replaces the definition here.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxtn
from jaxtn.cli.inputs import build_option, expand_parameter, is_passed, parse_number
from jaxtn.cli.paths import format_flag

if TYPE_CHECKING:
    from jaxtn.estimators.tracenorm import TraceNormModel

ModelFile = Annotated[
    Path | None, typer.Option("--model", "-m", metavar="FILE", help="Use this saved model; do not fit one.")
]
_OPTIONS = {
    "strength": (str, "X", "The penalty, in units of the noise level; or auto, the default."),
    "max_rank": (str, "K", "A limit on the rank, which is faster; none for the certified optimum; or auto."),
    "tol": (float, "X", "The duality gap to reach, in nats per token. Default: 0.01."),
    "lam": (float, "X", "The penalty's weight itself, in place of --strength."),
    "doc_power": (float, "X", "How the penalty grows with a document's length. Default: 0.5."),
    "term_power": (float, "X", "How the penalty grows with a term's frequency. Default: 1."),
    "mu": (float, "X", "The penalty on the center. Default: 0."),
    "no_center": (bool, None, "Fit no center."),
    "likelihood": (str, "NAME", "multinomial, the default; poisson, negative_binomial, bernoulli or katz."),
    "penalty": (str, "NAME", "tracenorm, the default; or logdet, for a far lower rank and no certificate."),
    "level": (list[str], "COLUMN", "A column of groups, or a hierarchy such as class/sub. Repeat to cross."),
    "covariate": (list[str], "COLUMN", "A numeric column. Repeat for more."),
    "level_penalty": (float, "X", "The levels' strength over the documents'. Default: 1."),
    "dtype": (str, "NAME", "float32, the default, or float64."),
    "max_iter": (int, "N", "The maximum number of passes over the documents. Default: 2000."),
    "devices": (int, "N", "The number of devices to use. Default: all."),
    "checkpoint": (Path, "FILE", "Save progress here, and resume from it. Default: beside --out."),
    "quiet": (bool, None, "Show no progress."),
}
_PARAMETER_NAMES = {"level": "levels", "covariate": "covariates"}


@dataclass(frozen=True)
class ModelOptions:
    """The parameters of `TraceNormModel` that the user passed, and those that the command line implies."""

    explicit: dict[str, Any]
    implied: dict[str, Any]

    def get_parameters(self, **defaults: Any) -> dict[str, Any]:
        """Return all of them. The user's options override `defaults`."""
        return self.implied | defaults | self.explicit

    def create_model(self) -> "TraceNormModel":
        """Return an unfitted model."""
        return jaxtn.TraceNormModel(**self.get_parameters())

    def get_nested_parameters(self) -> dict[str, Any]:
        """Return the arguments of an estimator that is built on the model."""
        model_params = self.get_parameters()
        outer = {name: model_params.pop(name) for name in ("strength", "max_rank") if name in model_params}
        return outer | {"model_params": model_params}


def load_model(path: Path, kinds: tuple[type, ...], settings: Iterable[str], flag: str = "--model") -> Any:
    """Open the model that `flag` names. It must be one of `kinds`, and the user must pass no `settings`."""
    if flags := ", ".join(map(format_flag, settings)):
        raise ValueError(f"{flag} is a fitted model, so {flags} cannot be set")
    if not isinstance(model := jaxtn.load(path), kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"{path} contains a {type(model).__name__}, and this command needs a {expected}")
    return model


def add_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand the command's parameter `fitting`, a `ModelOptions`, into the model's options."""

    @functools.wraps(command)
    def run_with_options(fitting: dict[str, Any], **values: Any) -> None:
        implied: dict[str, Any] = {"verbose": not fitting.pop("quiet", False)}
        for out in (values.get("save"), values.get("out")):
            is_file = isinstance(out, Path) and str(out) != "-" and (out.is_file() or not out.exists())
            if out and is_file and not values.get("no_documents"):  # A checkpoint describes the documents.
                implied["checkpoint"] = out.with_name(f"{out.name}.{{}}.checkpoint")
        from jaxtn.tracenorm.checkpoint import defer_checkpoint_removal

        with defer_checkpoint_removal():
            command(**values, fitting=ModelOptions(_parse_options(fitting), implied))

    shared = [build_option(name, *spec, "Model") for name, spec in _OPTIONS.items()]
    return expand_parameter(run_with_options, "fitting", shared, dict)


def _parse_options(values: dict[str, Any]) -> dict[str, Any]:
    """Convert the options that were passed to the estimator's parameters."""
    options = {_PARAMETER_NAMES.get(name, name): value for name, value in values.items() if is_passed(value)}
    if options.pop("no_center", False):
        options["center"] = False
    if "strength" in options:
        options["strength"] = parse_number("strength", options["strength"], float, auto="auto")
    if "max_rank" in options:
        options["max_rank"] = parse_number("max_rank", options["max_rank"], int, auto="auto", none=None)
    return options


def summarize_fit(model: "TraceNormModel") -> dict[str, Any]:
    """Return the figures of a fit, for --json."""
    sizes = {"documents": len(model.lengths_), "terms": model.n_features_in_, "tokens": model.lengths_.sum()}
    names = ("rank", "objective", "gap", "remaining", "converged", "status", "strength", "lam", "max_rank")
    return sizes | {name: getattr(model, f"{name}_") for name in names} | {"outliers": model.n_outliers_}


def describe_fit(model: "TraceNormModel") -> str:
    """Return the figures of a fit as a sentence or two."""
    from jaxtn.estimators.tracenorm import describe_rank_limit

    line = f"strength {model.strength_:.3g}, objective {model.objective_:.5f} nats per token"
    note = f" {model.n_outliers_:,} very long document(s) were down-weighted." if model.n_outliers_ else ""
    if model.status_ == "rank-limited":
        hint = "--max-rank none finds the rank, and certifies."
        return f"At {line}: {describe_rank_limit(model)}. {hint}{note}"
    gap = "no gap" if model.gap_ is None else f"gap {model.gap_:.2g}"
    outcomes = {"optimal": "certified optimal", "uncertified": "converged, but not certified"}
    outcome = outcomes.get(model.status_, f"not converged ({model.status_})")
    return f"Rank {model.rank_} at {line}, {gap}: {outcome}.{note}"
