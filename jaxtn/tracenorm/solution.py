"""`Solution`: the result of every fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtn.likelihoods.base import ABSENT_LOGIT
from jaxtn.linalg.spectral import matmul
from jaxtn.storage import storable
from jaxtn.tracenorm.data import Data, densify_counts
from jaxtn.tracenorm.foldin import Basis
from jaxtn.tracenorm.problem import Block, Factors, Point, Problem
from jaxtn.tracenorm.solver.objective import apply_masks, concatenate_blocks, get_active_masks
from jaxtn.tracenorm.solver.state import History, Phase, State, Status


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Solution:
    """The result of a fit: a pytree, in the caller's order of rows and columns. `vmap` adds an axis to all.

    Attributes:
        objective: in nats per token.
        gap: the optimum is at most this far below `objective`; inf where there is no certificate.
        status: an integer, which `jaxtn.Status` names.
        steps: the number of passes over the documents.
        ranks: of the documents' own matrix, which is also `rank`, and of each level's.
        history: arrays of the `objective`, `rank` and `gap` after each step, and NaN past the last.
        embedding: documents x width, zero past the rank. Each level's columns follow the documents' own.
        offsets: what each row's length, or the user's offset, adds to its logits.
    """

    objective: Float[Any, ""]
    gap: Float[Any, ""]
    status: Int[Any, ""]
    steps: Int[Any, ""]
    ranks: tuple[Int[Any, ""], ...]
    history: History
    embedding: Float[Any, "docs width"]
    offsets: Float[Any, " docs"]
    basis: Basis
    point: Point  # With its oversampling columns, for a warm start.
    problem: Problem | None = None  # In the solver's order. A solution from a fitted estimator has none.
    # False for a user's penalty, whose solution is a dense matrix times an identity.
    can_fold_in: bool = field(default=True, metadata={"static": True})

    @property
    def rank(self) -> Array:
        return self.ranks[0]

    @property
    def converged(self) -> Array:
        """Whether the status is optimal, rank-limited or uncertified."""
        return self.status <= Status.UNCERTIFIED

    @property
    def components(self) -> Float[Array, "width terms"]:
        return self.basis.right.mT

    @property
    def centre(self) -> Float[Array, " terms"]:
        """The logits that all the rows share. A term with no token has the rate of half a token."""
        return self.basis.center

    def logits(self) -> Float[Array, "docs terms"]:
        """Return the dense logits, with the center and any offsets. A term with no token has -10,000."""
        return jnp.where(self.basis.shares[..., None, :] > 0, self._compute_logits(), ABSENT_LOGIT)

    def log_probabilities(self, counts: Any) -> Float[Array, "docs terms"]:
        """Return the log-probability of each cell of `counts`, which has a row for each of the fit's.

        Given the true counts of cells that were `missing`, this scores them.
        """
        counts = densify_counts(counts, self.embedding.dtype)
        if counts.shape != (shape := (self.offsets.shape[-1], self.centre.shape[-1])):
            raise ValueError(f"counts must have the shape of the fit, {shape}, got {counts.shape}")
        parameters = jnp.unstack(self.basis.parameters[..., None, :, :], axis=-1)
        function = type(self.basis.likelihood).log_probability
        for _ in range(self.objective.ndim):
            function = jax.vmap(function, (0, None, *[0] * (1 + len(parameters))))
        return function(self.basis.likelihood, counts, self._compute_logits(), *parameters)

    def _compute_logits(self) -> Array:
        return matmul(self.embedding, self.components) + self.centre[..., None, :] + self.offsets[..., None]


@storable("WarmStart")
class WarmStart(NamedTuple):
    """The part of a solution from which a fit can start. A center of -inf marks a term that it lacks."""

    point: Point
    ranks: tuple[Any, ...]
    lam: Any = np.float32(0)  # The documents' own, for which `point` was fitted.
    status: Any = np.int32(Status.INTERRUPTED)
    steps: Any = None  # With the history, to continue the same fit.
    history: History | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(factors.right.shape[-1] for factors in self.point.blocks)

    @classmethod
    def from_solution(cls, solution: Solution | WarmStart) -> WarmStart:
        if isinstance(solution, WarmStart):
            return solution
        if not solution.can_fold_in:  # All its columns are active.
            return cls(solution.point, (solution.embedding.shape[-1],))
        return cls(
            solution.point,
            solution.ranks,
            solution.basis.lam,
            solution.status,
            solution.steps,
            solution.history,
        )


def build_solution(data: Data, problem: Problem, state: State) -> Solution:
    """Return the solution at the state's best point. An unfinished state has the status interrupted."""
    progress, is_present = state.progress, problem.term_mask > 0
    masks = get_active_masks(state.point, progress.ranks)
    point = apply_masks(state.point, masks)
    documents, *levels = point.blocks
    if not problem.is_convex:
        documents = equalize_ridges(
            problem.blocks[0], documents, problem.compute_column_values(problem.blocks[0], documents)
        )
    left, right = concatenate_blocks(data.tiles, (documents, *levels))
    basis = build_basis(problem, point, right, jnp.concatenate([masks[0], *map(jnp.zeros_like, masks[1:])]))
    gap = jnp.maximum(progress.objective - progress.lower_bound, 0) * problem.per_token
    warm_start = state.point._replace(center=jnp.where(is_present, point.center, -jnp.inf))
    return Solution(
        objective=progress.objective * problem.per_token,
        gap=jnp.where(progress.is_rank_limited | (progress.status == Status.FAILED), jnp.inf, gap),
        status=jnp.where(progress.phase == Phase.DONE, progress.status, jnp.int32(Status.INTERRUPTED)),
        steps=progress.steps,
        ranks=progress.ranks,
        history=state.history,
        embedding=data.unsort_axis(left, 0),
        offsets=data.unsort_axis(problem.offsets, 0),
        basis=basis.map_terms(partial(data.unsort_axis, axis=1)),
        point=reorder_point(warm_start, data.unsort_axis),
        problem=problem,
    )


def equalize_ridges(block: Block, factors: Factors, values: Any) -> Factors:
    """Rescale balanced factors so that a fold-in needs only one ridge, lam. Their product is unchanged."""
    scales = block.compute_slopes(values.astype(factors.left.dtype)) ** 0.5
    return Factors(factors.left * scales, factors.right / scales)


def build_basis(problem: Problem, point: Point, right: Array, free_mask: Array) -> Basis:
    """Return the basis that has these right factors, and the center and parameters of `point`."""
    is_present = problem.term_mask > 0
    half_token_logits = point.center - jnp.log(2 * problem.margins.term_curvatures + ~is_present)
    return Basis(
        likelihood=problem.likelihood,
        right=right,
        free_mask=free_mask,
        center=jnp.where(
            is_present, point.center, jnp.min(jnp.where(is_present, half_token_logits, jnp.inf))
        ),
        parameters=point.parameters,
        shares=problem.unigram,
        lam=problem.blocks[0].lam,
        doc_power=problem.doc_power,
        mean_length=problem.mean_length,
        length_prior=problem.length_prior,
    )


def reorder_point(point: Point, reorder: Callable[[Array, int], Array]) -> Point:
    """Apply `reorder(array, axis)` to each array by document (axis 0) and by term (axis 1)."""
    blocks = (
        Factors(factors.left if index else reorder(factors.left, 0), reorder(factors.right, 1))
        for index, factors in enumerate(point.blocks)
    )
    return Point(tuple(blocks), reorder(point.center, 1), reorder(point.parameters, 1))
