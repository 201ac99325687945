"""Document completion: how well a model predicts held-out tokens from the observed ones."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

_BLOCK_CELLS = 2**22  # The size of a dense block of probabilities, which bounds the memory.


def check_same_rows(observed_rows: int, heldout: sparse.csr_array) -> None:
    """Raise ValueError unless `heldout` has `observed_rows` rows."""
    if observed_rows != heldout.shape[0]:
        raise ValueError(f"observed has {observed_rows:,} rows, but heldout has {heldout.shape[0]:,}")


def compute_row_log_likelihoods(
    predict: Callable[[slice], np.ndarray], heldout: sparse.csr_array
) -> np.ndarray:
    """Return each row's sum of log probabilities over its held-out tokens, in nats.

    `predict(rows)` returns the term distributions of a slice of the rows, so the full table is never built.
    """
    block_rows = max(1, _BLOCK_CELLS // heldout.shape[1])
    sums = np.zeros(heldout.shape[0])
    for start in range(0, len(sums), block_rows):
        rows = slice(start, min(start + block_rows, len(sums)))
        cells = heldout[rows].tocoo()
        with np.errstate(divide="ignore"):
            logs = np.log(np.asarray(predict(rows))[cells.row, cells.col], dtype=np.float64)
        sums[rows] = np.bincount(cells.row, cells.data * logs, cells.shape[0])
    return sums


def compute_mean_log_probability(log_likelihoods: np.ndarray, heldout: sparse.csr_array) -> float:
    """Return the mean log probability of a held-out token, given each row's sum."""
    if not heldout.nnz:
        raise ValueError("there are no held-out tokens to score")
    return float(log_likelihoods.sum() / heldout.sum())


def perplexity(probabilities: np.ndarray | Callable[[slice], np.ndarray], heldout: sparse.sparray) -> float:
    """Return exp of minus the mean log probability of a held-out token. Lower is better.

    `probabilities` has a distribution over terms for each row, or is one distribution for all rows, or
    is a function from a slice of the rows to their distributions.

    Args:
        probabilities: the term probabilities.
        heldout: documents x terms counts.

    Example:
        >>> import numpy as np
        >>> from jaxtn.scoring.perplexity import perplexity
        >>> round(perplexity(np.full(4, 0.25), np.array([[1, 0, 2, 0]])), 6)
        4.0
    """
    heldout = sparse.csr_array(heldout)
    predict = probabilities
    if not callable(predict):
        predict = np.broadcast_to(predict, heldout.shape).__getitem__
    log_likelihoods = compute_row_log_likelihoods(predict, heldout)
    return float(np.exp(-compute_mean_log_probability(log_likelihoods, heldout)))


def unigram(counts: sparse.sparray) -> np.ndarray:
    """Return the terms' shares of all tokens. A term with no token gets a small positive probability.

    Args:
        counts: documents x terms.

    Example:
        >>> import numpy as np
        >>> from jaxtn.scoring.perplexity import unigram
        >>> unigram(np.array([[1, 2], [0, 1]])).tolist()
        [0.25, 0.75]
    """
    totals = np.asarray(counts.sum(axis=0), dtype=np.float64).ravel()
    shares = np.where(totals > 0, totals / totals.sum(), compute_unseen_probability(totals))
    return shares / shares.sum()


def compute_unseen_probability(totals: np.ndarray) -> float:
    """Return the probability of a term with no training token: half a token, at most 1e-4 and 5% in total."""
    return min(0.5 / totals.sum(), 1e-4, 0.05 / max(int(np.sum(totals == 0)), 1))
