"""Non-negative matrix factorization (NMF), W' H, of a matrix that is stored as `left @ right.T`.

Started with exactly k components, NMF ends in a local optimum that is sensitive to small changes in the
matrix. So it starts with up to twice as many, and merges the pair with the smallest loss until k remain. That
finds better optima, and the same one far more often.
"""

import math

import numpy as np

_MAX_EXTRA_COMPONENTS = 40  # Limit on the initial surplus, and on the number of merge rounds.
_INITIAL_SWEEPS, _MERGE_SWEEPS, _FINAL_SWEEPS = 30, 4, 300  # Sweep limits before, between and after merges.
_TOLERANCE = 3e-4  # Relative change of H at which the sweeps have converged.
_NNLS_SWEEPS = 40  # Coordinate-descent sweeps of `solve_nnls`.
_CHUNK_ROWS = 16  # Components whose residuals come from one matrix product.
_MIN_RELATIVE_NORM = 1e-3  # A component below this fraction of the largest norm is discarded.


def count_initial_components(k: int) -> int:
    """Return the number of components that a factorization into `k` starts with."""
    return k + min(k, _MAX_EXTRA_COMPONENTS)


def fit_nmf(left: np.ndarray, right: np.ndarray, k: int, fixed_rows: np.ndarray) -> np.ndarray:
    """Return H >= 0 with unit rows that, with some W >= 0, minimizes |left @ right.T - W.T @ H|.

    The method is hierarchical alternating least squares, from the dominant sign of each leading singular pair
    (NNDSVD). H starts with `fixed_rows`. It has fewer than `k` rows if the matrix supports no more.
    """
    n_initial, n_fixed = count_initial_components(k), len(fixed_rows)
    leading = left[:, :n_initial], right[:, :n_initial]
    positive, negative = (
        math.prod(np.linalg.norm(np.maximum(sign * factor, 0), axis=0) for factor in leading)
        for sign in (1, -1)
    )
    signs = np.where(positive >= negative, 1, -1).astype(left.dtype)
    w, h = (np.maximum(factor * signs, 0).T for factor in leading)
    w = np.vstack([np.zeros((n_fixed, len(left)), left.dtype), w])
    h = np.vstack([fixed_rows, h], dtype=left.dtype)

    def update_factors(max_sweeps: int) -> None:
        for _ in range(max_sweeps):
            previous_h = h.copy()
            _sweep_rows(w, h @ right @ left.T, h @ h.T)
            _sweep_rows(h, w @ left @ right.T, w @ w.T, n_fixed)
            if np.linalg.norm(h - previous_h) <= _TOLERANCE * np.linalg.norm(h):
                return

    update_factors(_INITIAL_SWEEPS)
    while len(h) > k:
        w, h = _merge_components(w, h, n_fixed, min(len(h) - k, math.ceil(k / _MAX_EXTRA_COMPONENTS)))
        update_factors(_MERGE_SWEEPS)
    update_factors(_FINAL_SWEEPS)
    h_norms = np.linalg.norm(h, axis=1)
    norms = h_norms * np.linalg.norm(w, axis=1)
    keep_mask = (norms > _MIN_RELATIVE_NORM * np.max(norms, initial=0)) | (np.arange(len(h)) < n_fixed)
    return h[keep_mask] / np.maximum(h_norms[keep_mask, None], 1e-30)


def solve_nnls(targets: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Return each row's non-negative least-squares fit by `loadings`, given `targets = rows @ loadings.T`."""
    coefficients, gram = np.zeros(targets.shape[::-1]), loadings.astype(np.float64) @ loadings.T
    for _ in range(_NNLS_SWEEPS):
        _sweep_rows(coefficients, targets.T, gram)
    return coefficients.T


def _merge_components(w: np.ndarray, h: np.ndarray, n_fixed: int, n_merges: int) -> tuple[np.ndarray, ...]:
    """Merge the pairs of components whose sum is nearest to rank 1. A fixed component absorbs the other."""
    w_gram, h_gram = (factor.astype(np.float64) @ factor.T for factor in (w, h))
    w_squares, h_squares = np.diag(w_gram), np.diag(h_gram)
    squares = w_squares * h_squares
    # The loss is the second squared singular value of the sum: the smaller root of a quadratic.
    trace = squares[:, None] + squares + 2 * w_gram * h_gram
    determinant = (np.outer(w_squares, w_squares) - w_gram**2) * (np.outer(h_squares, h_squares) - h_gram**2)
    loss = (trace - np.sqrt(np.maximum(trace**2 - 4 * determinant, 0))) / 2
    absorbed = h_gram[:n_fixed] ** 2 * w_squares / np.maximum(h_squares[:n_fixed, None], 1e-300)
    loss[:n_fixed] = squares - absorbed
    loss[np.tril_indices(len(loss))] = loss[:n_fixed, :n_fixed] = np.inf
    removed = []
    for _ in range(n_merges):
        target, source = map(int, np.unravel_index(loss.argmin(), loss.shape))
        if np.isinf(loss[target, source]):
            break
        loss[[target, source]] = loss[:, [target, source]] = np.inf
        if target >= n_fixed:
            target, source = (target, source) if squares[target] >= squares[source] else (source, target)
            h[target] += h[source] * (w_gram[target, source] / max(w_squares[target], 1e-300))
        w[target] += w[source] * (h_gram[target, source] / max(h_squares[target], 1e-300))
        removed.append(source)
    return np.delete(w, removed, axis=0), np.delete(h, removed, axis=0)


def _sweep_rows(rows: np.ndarray, targets: np.ndarray, gram: np.ndarray, n_fixed: int = 0) -> None:
    """Minimize tr(rows' gram rows) / 2 - tr(targets' rows) over each row >= 0 from `n_fixed` on, in place."""
    for start in range(n_fixed, len(rows), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        block, inner = rows[chunk], gram[chunk, chunk]
        residual = targets[chunk] - gram[chunk] @ rows + inner @ block
        for row in np.flatnonzero(np.diag(inner) > 0):
            block[row] = np.maximum(block[row] + (residual[row] - inner[row] @ block) / inner[row, row], 0)
