"""Derivatives of a minimizer, from the condition that its gradient stays zero. No step is unrolled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxtn.tracenorm.solver.quasi_newton import InnerProduct, add_scaled, select_tree

_FULL_ACCURACY_STEPS = 32  # After this many, the linear solve ends as soon as it is within its slack.

LinearMap = Callable[[Any], Any]


class _Iterate(NamedTuple):
    """The state of conjugate gradients. A size is a squared residual, in the preconditioner's norm."""

    solution: Any
    residual: Any
    direction: Any
    size: Array
    best_solution: Any
    best_size: Array
    is_running: Array
    steps: int


def differentiate_implicitly(
    gradient: LinearMap,
    minimizer: Any,
    precondition: LinearMap,
    inner: InnerProduct,
    tol: Any,
    max_steps: Any,
    slack: Any = 2,
) -> Any:
    """Return `minimizer`, now differentiable with respect to whatever `gradient` closes over.

    The derivative takes a solve with the Hessian to the relative residual `tol`. It is NaN if the solve ends
    above `slack` times that. If `inner` gives a number for each row, the rows are solved separately.
    """
    # JAX can transpose the solve only if every array of its target is linear, so they are concatenated.
    vector, unravel = ravel_pytree(jax.lax.stop_gradient(minimizer))

    def solve_system(multiply: LinearMap, target: Array) -> Array:
        def multiply_tree(tree: Any) -> Any:
            return unravel(multiply(ravel_pytree(tree)[0]))

        limits = tol, max_steps, slack
        solution = _run_conjugate_gradients(multiply_tree, unravel(target), precondition, inner, *limits)
        return ravel_pytree(solution)[0]

    root = jax.lax.custom_root(
        lambda vector: ravel_pytree(gradient(unravel(vector)))[0],
        vector,
        solve=lambda _, root: root,
        tangent_solve=lambda hessian, b: jax.lax.custom_linear_solve(
            hessian, b, solve_system, symmetric=True
        ),
    )
    return unravel(root)


def _run_conjugate_gradients(
    multiply: LinearMap,
    target: Any,
    precondition: LinearMap,
    inner: InnerProduct,
    tol: Any,
    max_steps: Any,
    slack: Any,
) -> Any:
    """Unlike JAX's version, this stops at negative curvature, and reports a failure."""

    def take_step(state: _Iterate) -> _Iterate:
        image = multiply(state.direction)
        curvature = inner(state.direction, image)
        is_running = state.is_running & (curvature > 0)
        rate = jnp.where(is_running, state.size / curvature, 0)
        solution, residual = (
            add_scaled(state.solution, rate, state.direction),
            add_scaled(state.residual, -rate, image),
        )
        size = inner(residual, guess := precondition(residual))
        direction = add_scaled(guess, jnp.where(is_running, size / state.size, 0), state.direction)
        best = select_tree(size < state.best_size, solution, state.best_solution)
        best_size = jnp.fmin(size, state.best_size)
        is_running &= best_size > jnp.where(state.steps < _FULL_ACCURACY_STEPS, 1, slack**2) * max_size
        return _Iterate(solution, residual, direction, size, best, best_size, is_running, state.steps + 1)

    size, zeros = inner(target, guess := precondition(target)), jax.tree.map(jnp.zeros_like, target)
    max_size = jnp.where(size == 0, 0, tol**2 * size)
    final = jax.lax.while_loop(
        lambda state: (state.steps < max_steps) & state.is_running.any(),
        take_step,
        _Iterate(zeros, target, guess, size, zeros, size, size > max_size, 0),
    )
    is_solved = final.best_size <= slack**2 * max_size
    return jax.tree.map(lambda array: jnp.where(is_solved, array, jnp.nan), final.best_solution)
