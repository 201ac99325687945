"""`warm_start=True`: a fitted model, aligned with the terms and groups of a new fit."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtn.estimators.training import TrainingSet
from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.padding import pad_array
from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.embedding import embed_rows
from jaxtn.tracenorm.problem import Factors, Point
from jaxtn.tracenorm.solution import WarmStart
from jaxtn.tracenorm.solver.state import Status

_FOLD_IN_TOLERANCE = 3e-2  # The solver refines the rows anyway.
_GROWTH_RATIO = 1.05  # With this many times the tokens of the last fit, its rank is probably too low.


def align_warm_start(
    model: Any, training: TrainingSet, likelihood: Likelihood, tiles: Tiles
) -> WarmStart | None:
    """Return a fitted model as a start for `tiles`; None if it has rank 0, or another kind of likelihood."""
    terms = _match_terms(model, training)
    basis, rank = model._get_basis(np.maximum(terms, 0))[0], model.rank_
    is_known = (basis.shares > 0) & (terms >= 0)
    is_same_kind = type(basis.likelihood) is type(likelihood)
    if not (rank and is_known.any() and is_same_kind) or basis.parameters.shape[1] != likelihood.n_parameters:
        return None
    effects = [_align_level(model, level.name, level.groups, terms) for level in training.levels]
    table, counts = training.table, training.original.counts
    old_counts = getattr(model._training, "counts", None)
    if old_counts is not None and old_counts.shape == counts.shape and not (old_counts != counts).nnz:
        left = np.zeros((table.shape[0] + 1, rank))  # The last row receives the documents that have none.
        left[training.row_indices] = model.distributions().left[:, :rank]
    else:
        level_rights = (effect.right for effect in effects)
        right = np.hstack([basis.right[:, :rank], *level_rights], dtype=basis.right.dtype)
        basis = basis._replace(right=right, free_mask=(np.arange(right.shape[1]) < rank).astype(right.dtype))
        level_columns = (design @ effect.left for design, effect in zip(table.designs, effects, strict=True))
        left = np.hstack([np.zeros((table.shape[0], rank)), *level_columns], dtype=right.dtype)
        known_basis = basis.map_terms(lambda array: array[is_known])
        left = embed_rows(known_basis, table.select_terms(is_known), _FOLD_IN_TOLERANCE, left)[0]
    row_count, term_count = tiles.shape
    blocks = Factors(pad_array(left[: table.shape[0], :rank], row_count), basis.right[:, :rank]), *effects
    point = Point(
        tuple(Factors(left, pad_array(right * is_known[:, None], term_count)) for left, right in blocks),
        pad_array(np.where(is_known, basis.center, -np.inf), term_count),
        pad_array(basis.parameters, term_count),
    )
    point = jax.tree.map(lambda array: array.astype(tiles.dtype), point)
    has_grown = table.counts.sum() > _GROWTH_RATIO * model.lengths_.sum()
    is_rank_too_low = has_grown or rank == model.max_rank_
    return WarmStart(
        point,
        ranks=tuple(np.int32(factors.left.shape[1]) for factors in blocks),
        lam=tiles.dtype.type(model.lam_),
        status=np.int32(Status.RANK_LIMITED if is_rank_too_low else Status.INTERRUPTED),
    )


def _match_terms(model: Any, training: TrainingSet) -> np.ndarray:
    """Return the model's index of each term of the new table, or -1."""
    vocabulary, term_count = training.term_attributes["vocabulary_"], training.original.shape[1]
    if model.vocabulary_ is not None and vocabulary is not None:
        return pd.Index(model.vocabulary_).get_indexer(vocabulary[training.term_indices])
    if model.n_features_in_ != term_count:
        raise ValueError(
            f"warm_start needs the {model.n_features_in_} terms of the last fit, or terms with names, "
            f"got {term_count} unnamed terms"
        )
    return training.term_indices


def _align_level(model: Any, name: str, groups: np.ndarray, terms: np.ndarray) -> Factors:
    """Return the model's factors of a level for these groups and terms. Those that it lacks are zero."""
    for level, effect in zip(model.levels_, model.effects_, strict=True):
        if level.name == name:
            indices = pd.Index(level.groups, dtype=object).get_indexer(groups)
            return Factors(pad_array(effect.left, len(effect.left) + 1)[indices], effect.right[terms])
    return Factors(np.zeros((len(groups), 0)), np.zeros((len(terms), 0)))
