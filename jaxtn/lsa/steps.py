"""Demeaning and normalization steps, which compose in any order that keeps the matrix sparse plus low rank.

Rows are the vectors of interest. A step fits its column or matrix statistics on the training rows, and
computes row statistics from each row itself. So new rows are transformed independently.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from jaxtn.linalg.operator import Matrix, SparsePlusLowRank
from jaxtn.lsa import weights
from jaxtn.storage import storable

RECOMMENDED = ("l1_rows", "vector_demean", "l2_rows")
_MEAN_RTOL = 1e-13  # A mean this small relative to the terms of its sum is rounding error.


class Step(NamedTuple):
    """`fit(matrix)` returns the statistic that `apply(matrix, statistic)` uses."""

    apply: Callable[[SparsePlusLowRank, Any], SparsePlusLowRank]
    fit: Callable[..., Any] = lambda matrix: None
    elementwise: bool = False
    takes_number: bool = False


@storable("FittedStep")
class FittedStep(NamedTuple):
    """A step's name in `STEPS`, and the statistic that it fitted on the training rows.

    Args:
        name: the step, without its number.
        statistic: such as the centroid; None if the step has none.

    Example:
        >>> import numpy as np
        >>> from jaxtn.lsa import fit_steps
        >>> _, (step,) = fit_steps(np.array([[1, 0], [3, 4]]), "vector_demean")
        >>> step.name, step.statistic.tolist()
        ('vector_demean', [2.0, 2.0])
    """

    name: str
    statistic: Any


def _compute_row_stds(matrix: SparsePlusLowRank) -> np.ndarray:
    return matrix.demean_rows().compute_l2_norms() / np.sqrt(matrix.shape[1])


def _compute_matrix_std(matrix: SparsePlusLowRank) -> float:
    centered = matrix.add_outer(-matrix.compute_row_means().mean(), 1.0)
    return np.sqrt(np.mean(centered.compute_l2_norms() ** 2) / matrix.shape[1])


def _compute_means(matrix: SparsePlusLowRank, axis: int | None) -> np.ndarray:
    """Return NumPy's `mean(axis)`. Rounding error is set to 0: a later step would scale it to unit norm."""
    matrix = matrix.T if axis == 0 else matrix
    absolute = SparsePlusLowRank(abs(matrix.cells), abs(matrix.left), abs(matrix.right))
    means, scales = matrix.compute_row_means(), absolute.compute_row_means()
    means, scales = (means.mean(), scales.mean()) if axis is None else (means, scales)
    return np.where(abs(means) > _MEAN_RTOL * scales, means, 0.0)


def _demean_rows(matrix: SparsePlusLowRank) -> SparsePlusLowRank:
    return matrix.add_outer(-_compute_means(matrix, 1), 1.0)


def _divide_rows(matrix: SparsePlusLowRank, norms: np.ndarray | float) -> SparsePlusLowRank:
    return matrix.scale_rows(1 / np.where(norms > 0, norms, 1.0))


def _build_scaling_steps(name: str, row_norms: Callable, matrix_norm: Callable) -> dict[str, Step]:
    return {
        f"{name}_rows": Step(lambda z, _: _divide_rows(z, row_norms(z))),
        f"{name}_columns": Step(lambda z, norms: _divide_rows(z.T, norms).T, lambda z: row_norms(z.T)),
        f"{name}_matrix": Step(_divide_rows, matrix_norm),
    }


_compute_centroid = partial(_compute_means, axis=0)
_MapStep = partial(Step, elementwise=True)
_NumberedMapStep = partial(_MapStep, takes_number=True)
STEPS: dict[str, Step] = {
    "vector_demean": Step(lambda z, centroid: z.add_outer(-1.0, centroid), _compute_centroid),
    "orthogonal_demean": Step(lambda z, _: _demean_rows(z)),
    "double_demean": Step(lambda z, centroid: _demean_rows(z.add_outer(-1.0, centroid)), _compute_centroid),
    "matrix_demean": Step(lambda z, mean: z.add_outer(-mean, 1.0), lambda z: float(_compute_means(z, None))),
    **_build_scaling_steps("l1", lambda z: z.compute_l1_norms(), lambda z: z.compute_l1_norms().sum()),
    **_build_scaling_steps("l2", lambda z: z.compute_l2_norms(), lambda z: norm(z.compute_l2_norms())),
    **_build_scaling_steps("std", _compute_row_stds, _compute_matrix_std),
    "sqrt": _MapStep(lambda z, _: z.replace_values(np.sqrt(z.cells.data))),
    "log1p": _MapStep(lambda z, _: z.replace_values(np.log1p(z.cells.data))),
    "information_observed": _MapStep(lambda z, _: weights.apply_observed(z)),
    "information_dirichlet": _NumberedMapStep(weights.apply_dirichlet, weights.fit_dirichlet_prior),
    "information_interpolated": _NumberedMapStep(weights.apply_interpolated, weights.fit_interpolation),
    "tfidf": _MapStep(weights.scale_columns, weights.compute_idf),
    "log_entropy": _MapStep(weights.apply_log_entropy, weights.compute_entropy_weights),
    "term_entropy": _NumberedMapStep(weights.apply_term_entropy, weights.fit_term_model),
}


def fit_steps(
    matrix: Matrix, steps: Sequence[str] | str = RECOMMENDED
) -> tuple[SparsePlusLowRank, tuple[FittedStep, ...]]:
    """Run `steps` in order on the training rows. Return the result, and what `apply_steps` needs.

    `steps` contains names from `STEPS`, as a list or as one string with commas. Some take a number, as in
    `information_dirichlet:100`.

    Args:
        matrix: a SciPy or NumPy matrix, or a `SparsePlusLowRank`.
        steps: by default, Powers' recommendation.

    Example:
        >>> import numpy as np
        >>> from jaxtn.lsa import fit_steps
        >>> matrix, fitted = fit_steps(np.array([[1, 3], [3, 1]]), "l1_rows,vector_demean")
        >>> matrix.toarray().tolist()
        [[-0.25, 0.25], [0.25, -0.25]]
    """
    result = SparsePlusLowRank.from_matrix(matrix)
    fitted: list[FittedStep] = []
    for name, numbers in [_parse_step(text) for text in split_steps(steps)]:
        _check_order(result, name, fitted)
        fitted.append(FittedStep(name, STEPS[name].fit(result, *numbers)))
        result = STEPS[name].apply(result, fitted[-1].statistic)
    return result, tuple(fitted)


def apply_steps(matrix: Matrix, fitted: Sequence[FittedStep]) -> SparsePlusLowRank:
    """Run fitted steps on new rows, with the training centroid, column scales and background.

    Args:
        matrix: a SciPy or NumPy matrix, or a `SparsePlusLowRank`.
        fitted: from `fit_steps`.

    Example:
        >>> import numpy as np
        >>> from jaxtn.lsa import apply_steps, fit_steps
        >>> _, fitted = fit_steps(np.array([[1, 3], [3, 1]]), "l1_rows,vector_demean")
        >>> apply_steps(np.array([[8, 0]]), fitted).toarray().tolist()
        [[0.5, -0.5]]
    """
    result = SparsePlusLowRank.from_matrix(matrix)
    for index, (name, statistic) in enumerate(fitted):
        _check_order(result, name, fitted[:index])
        result = STEPS[name].apply(result, statistic)
    return result


def split_steps(steps: Sequence[str] | str) -> list[str]:
    """Return `steps` as a list, given a list or one string with commas. `none` is no step."""
    texts = steps.split(",") if isinstance(steps, str) else steps
    names = [str(text).strip().lower().replace("-", "_") for text in texts]
    return [name for name in names if name not in ("", "none")]


def _parse_step(text: str) -> tuple[str, list[float]]:
    name, colon, number = text.partition(":")
    if name not in STEPS:
        raise ValueError(f"unknown step {name!r}; choose from {', '.join(STEPS)}")
    if colon and not STEPS[name].takes_number:
        raise ValueError(f"the step {name} takes no number, but got {text!r}")
    try:
        return name, [float(number)] if colon else []
    except ValueError:
        raise ValueError(f"the step {text!r} needs a number after the colon") from None


def _check_order(matrix: SparsePlusLowRank, name: str, previous_steps: Sequence[FittedStep]) -> None:
    if not STEPS[name].elementwise:
        return
    if not matrix.is_sparse:
        after = ", ".join(step.name for step in previous_steps) or "a low-rank term"
        raise ValueError(
            f"{name} cannot follow {after}: the matrix has a low-rank term by then, and an elementwise map "
            "of it is dense. Move it before any demeaning or smoothed information"
        )
    if matrix.cells.data.min(initial=0) < 0:
        raise ValueError(f"{name} needs non-negative values, but found {matrix.cells.data.min():g}")
