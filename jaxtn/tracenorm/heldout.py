"""`heldout_score`: how well a solution predicts new documents, as a pure function."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.data import Data
from jaxtn.tracenorm.foldin import MAX_STEPS, TOLERANCE, Basis, embed_differentiably, embed_tiles, score_rows
from jaxtn.tracenorm.solution import Solution
from jaxtn.tracenorm.solver.objective import concatenate_blocks


@jax.jit
def heldout_score(solution: Solution, observed: Data, heldout: Data) -> Float[Array, ""]:
    """Fold in new documents on `observed`, and return the log-probability of `heldout`, per token.

    It works under `vmap`, and under `grad` by implicit differentiation. Terms with no training token are
    excluded. For the multinomial, the two usually contain halves of each document's tokens. For a likelihood
    of cells, mark as `missing` in each the cells of the other.

    Args:
        solution: from `solve`.
        observed: from `prepare`, with the solution's terms and levels, and offsets if it had any.
        heldout: from `prepare`, with a row for each of `observed`. Its row weights weight the mean.

    Example:
        >>> import jax, jaxtn
        >>> from jaxtn import likelihoods, penalties
        >>> data, a, b = map(jaxtn.prepare, ([[9, 1, 0], [0, 2, 8]], [[3, 0, 0]], [[4, 1, 0]]))
        >>> def compute_score(lam):
        ...     solution = jaxtn.solve(data, likelihoods.Multinomial(), penalties.TraceNorm(lam))
        ...     return jaxtn.heldout_score(solution, a, b)
        >>> bool(jax.grad(compute_score)(4.0) < 0)
        True
    """
    if not solution.can_fold_in:
        raise ValueError(
            "a solution for your own penalty has no rule for new documents: mark cells as missing in "
            "prepare, and score them with solution.log_probabilities"
        )
    term_count = solution.centre.shape[-1]
    if observed.shape != heldout.shape or observed.shape[1] != term_count:
        raise ValueError(
            f"observed and heldout must have the same rows and the solution's {term_count} terms, "
            f"got shapes {observed.shape} and {heldout.shape}"
        )
    expected_groups = [len(factors.left) for factors in solution.point.blocks[1:]]
    if (groups := [design.group_count for design in observed.tiles.levels]) != expected_groups:
        raise ValueError(
            f"observed must have the solution's levels, with {expected_groups} groups, got {groups}: pass "
            "design matrices with the same columns to prepare"
        )
    scores, lengths = score_heldout_rows(
        solution, observed, heldout, TOLERANCE, MAX_STEPS, differentiable=True
    )
    weights = heldout.sort_axis(heldout.row_weights, 0)
    return jnp.sum(weights * scores) / jnp.sum(weights * lengths)


def score_heldout_rows(
    solution: Solution, observed: Data, heldout: Data, tol: Any, max_steps: Any, differentiable: bool = False
) -> tuple[Array, Array]:
    """Return each row's log-probability and number of scored tokens, in the order of `heldout`'s tiles."""

    def restrict_to_basis(data: Data) -> tuple[Tiles, Basis]:
        basis = solution.basis.map_terms(partial(data.sort_axis, axis=1))
        return data.tiles.restrict_terms((basis.shares > 0).astype(basis.right.dtype)), basis

    tiles, basis = restrict_to_basis(observed)
    documents, *levels = solution.point.blocks
    documents = documents._replace(
        left=jnp.zeros((tiles.shape[0], documents.left.shape[1]), basis.right.dtype)
    )
    left = concatenate_blocks(tiles, (documents, *levels)).left.astype(basis.right.dtype)
    arguments = tiles, basis, left, tol, max_steps
    left = embed_differentiably(*arguments) if differentiable else embed_tiles(*arguments)[0]
    by_row = (
        heldout.sort_axis(observed.unsort_axis(a, 0), 0) for a in (left, basis.compute_offsets(tiles)[0])
    )
    tiles, basis = restrict_to_basis(heldout)
    return score_rows(tiles, basis, *by_row), tiles.lengths
