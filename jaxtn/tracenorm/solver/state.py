"""The solver's state, which one phase passes to the next."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtn.linalg.tiles import Tiles
from jaxtn.tracenorm.problem import Point
from jaxtn.tracenorm.solver.quasi_newton import SecantPair

MAX_PROXIMAL_STEP_SIZE = 0.5
"""Of a threshold, relative to the inverse of the estimated curvature."""
INITIAL_CERTIFICATE_RATIO = 0.025
"""The expected decrease, over `tol`, at which the first certificate is prepared."""
_SECANT_PAIR_COUNT = 3  # With a fresh preconditioner, more pairs cost memory and save no steps.
_LARGE_FACTOR_SIZE = 50_000_000  # Above this many elements, one pair fewer is kept, and in bfloat16.
_MIN_HISTORY_LENGTH, _MAX_HISTORY_LENGTH = 2048, 2**20


class Status(IntEnum):
    """How a fit ended. Later members are worse."""

    OPTIMAL = 0  # The gap is at most tol.
    RANK_LIMITED = 1  # The iteration converged, and the rank constraint is active.
    UNCERTIFIED = 2  # The iteration converged, and there is no certificate.
    STALLED = 3
    STEP_LIMIT = 4
    INTERRUPTED = 5
    SKIPPED = 6
    FAILED = 7

    def __str__(self) -> str:
        return "rank-limited" if self is Status.RANK_LIMITED else self.name.lower().replace("_", " ")


class Phase(IntEnum):
    """The solver's units of work."""

    THRESHOLD = 0
    CURVATURE = 1
    STEP = 2
    CERTIFICATE = 3
    DONE = 4


class StoppingCriteria(NamedTuple):
    """When to stop. Every field may be traced."""

    tol: Any  # In nats per `Problem.loss_scale`, which is at most the number of tokens.
    max_steps: Any
    certify: Any
    max_ranks: tuple[Any, ...]  # For each block.
    is_approximate: Any = np.False_  # Whether `tol` alone ends a fit, with no threshold for its rank.
    is_strict: Any = np.False_  # Whether the steps converge as far without a certificate as before one.
    gap_factor: Any = np.float32(1)  # A certificate must show a gap of at most this times `tol`.


class History(NamedTuple):
    """Values after each step, in nats per token; NaN past the last step, and where no gap was computed."""

    objective: Float[Any, " steps"]
    rank: Float[Any, " steps"]
    gap: Float[Any, " steps"]


class Progress(NamedTuple):
    """The scalars that drive the schedule, and that the host reads. Values have the unit of `tol`."""

    phase: Int[Any, ""]  # The next one to run.
    status: Int[Any, ""]  # That with which the fit would end now.
    steps: Int[Any, ""]
    first_step: Int[Any, ""]  # The value of `steps` when the factors last changed their width.
    min_steps: Int[Any, ""]
    ranks: tuple[Int[Any, ""], ...]
    estimated_ranks: tuple[Int[Any, ""], ...]  # Of the optimum, by the last threshold.
    objective: Float[Any, ""]
    initial_objective: Float[Any, ""]
    lower_bound: Float[Any, ""]
    expected_decrease: Float[Any, ""]  # Of the objective, in the next step.
    min_expected_decrease: Float[Any, ""]
    last_improvement: Int[Any, ""]  # The step at which `min_expected_decrease` last fell.
    certificate_ratio: Float[Any, ""]  # The current value of `INITIAL_CERTIFICATE_RATIO`.
    is_rank_limited: Bool[Any, ""]  # The last threshold would have exceeded a maximum rank.
    has_thresholded: Bool[Any, ""]
    only_tests_rank: Bool[Any, ""]  # The next threshold is early, and only tests the width of the factors.
    is_rank_stable: Bool[Any, ""]  # The last threshold changed the rank little, or was limited.
    stage: Int[Any, ""]  # Of a log-det fit. The first, 0, uses the trace norm.
    last_threshold: Int[Any, ""]
    next_threshold: Int[Any, ""]


class Curvature(NamedTuple):
    """For one block, sums over each row's and each term's entries of the other side's factors."""

    by_row: Array  # The weighted variance of `right`.
    term_means: Array  # The weighted mean of `left`,
    term_squares: Array  # and that of its square.


class State(NamedTuple):
    """`point` is the best iterate so far, and `trial` is the one that the next step evaluates."""

    progress: Progress
    history: History
    point: Point
    gradient: Point  # Of the loss alone.
    losses: Float[Array, " docs"]  # By document: float32 could not resolve a change in their sum.
    trial: Point
    trial_ranks: tuple[Int[Array, ""], ...]
    is_proximal: Bool[Array, ""]  # Whether the trial comes from a threshold.
    curvature: tuple[Curvature, ...]
    secant_pairs: tuple[SecantPair, ...]
    preconditioner_scale: Float[Array, ""]
    step_size: Float[Array, ""]
    proximal_step_size: Float[Array, ""]
    extra_columns: Array  # Of the certificate's subspace; they are pseudorandom until it has run.


def get_history_length(max_steps: Any) -> int:
    """Return the number of steps that a history records. Most values of `max_steps` share one length."""
    if isinstance(max_steps, jax.core.Tracer):
        return _MIN_HISTORY_LENGTH
    return int(np.clip(2 ** int(max_steps - 1).bit_length(), _MIN_HISTORY_LENGTH, _MAX_HISTORY_LENGTH))


def create_history(length: int, dtype: Any) -> History:
    """Return a history with no steps."""
    return History(*(jnp.full(length, jnp.nan, dtype) for _ in History._fields))


def create_state(
    tiles: Tiles,
    point: Point,
    ranks: tuple[Array, ...],
    history: History,
    extra_columns: Array,
    **schedule: Any,
) -> State:
    """Return the state whose first step evaluates `point`. `schedule` overrides fields of its `Progress`."""
    dtype, ranks = point.center.dtype, tuple(jnp.asarray(rank, jnp.int32) for rank in ranks)
    zero, infinity, false = jnp.int32(0), jnp.full((), jnp.inf, dtype), jnp.bool_(False)
    progress = Progress(
        phase=jnp.int32(Phase.CURVATURE),
        status=jnp.int32(Status.STEP_LIMIT),
        steps=zero,
        first_step=zero,
        min_steps=zero,
        ranks=ranks,
        estimated_ranks=ranks,
        objective=infinity,
        initial_objective=infinity,
        lower_bound=-infinity,
        expected_decrease=infinity,
        min_expected_decrease=infinity,
        last_improvement=zero,
        certificate_ratio=jnp.full((), INITIAL_CERTIFICATE_RATIO, dtype),
        is_rank_limited=false,
        has_thresholded=false,
        only_tests_rank=false,
        is_rank_stable=false,
        stage=zero,
        last_threshold=zero,
        next_threshold=zero,
    )
    overrides: Any = {
        name: jnp.asarray(value, getattr(progress, name).dtype) for name, value in schedule.items()
    }
    zeros, is_large = jax.tree.map(jnp.zeros_like, point), point.blocks[0].left.size > _LARGE_FACTOR_SIZE
    # The curvature and the secant pairs only guide the steps, so they need less precision.
    guide_dtype = jnp.bfloat16 if tiles.use_bfloat16 or (is_large and dtype == jnp.float32) else dtype
    guides = jax.tree.map(lambda array: array.astype(guide_dtype), zeros)
    return State(
        progress=progress._replace(**overrides),
        history=history,
        point=zeros,
        gradient=zeros,
        losses=jnp.full(tiles.shape[0], jnp.inf, dtype),
        trial=point,
        trial_ranks=ranks,
        is_proximal=false,
        curvature=tuple(Curvature(f.left, f.right, f.right) for f in guides.blocks),
        secant_pairs=(SecantPair(guides, guides, jnp.zeros((), dtype)),) * (_SECANT_PAIR_COUNT - is_large),
        preconditioner_scale=jnp.full((), 0.5, dtype),
        step_size=jnp.ones((), dtype),
        proximal_step_size=jnp.full((), MAX_PROXIMAL_STEP_SIZE, dtype),
        extra_columns=extra_columns,
    )
