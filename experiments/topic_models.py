"""The baseline topic models. Each returns topics x terms probabilities, and all share one fold-in."""

import os
import warnings
from functools import partial
from typing import Any

import numpy as np
from joblib import parallel_config
from scipy import sparse
from sklearn.decomposition import NMF, LatentDirichletAllocation

from jaxtn.corpus.splits import deal_tokens, validation_rows
from jaxtn.scoring.perplexity import perplexity

FOLD_IN_STEPS = 30  # EM steps for each document's shares.
PRIORS = (0.1, 0.5, 2, 5, 10, 20, 40)  # Candidate pseudo-token counts of the fold-in.
_BLOCK_ROWS, _PRIOR_ROWS = 200, 2000  # Rows that are folded in at once, and that select the prior.


def fit_gibbs_lda(
    counts: sparse.csr_array, k: int, eta: float = 0.02, sweeps: int = 300, seed: int = 0, samples: int = 1
) -> np.ndarray:
    """Fit tomotopy's LDA on all the cores. Additional `samples`, ten sweeps apart, are averaged."""
    return _run_gibbs_sampler(counts, k, eta, [sweeps] + [10] * (samples - 1), seed)[0]


def fit_gibbs_lda_with_shares(
    counts: sparse.csr_array, k: int, sweeps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Also return the shares of the documents, none of which may be empty."""
    topics, model = _run_gibbs_sampler(counts, k, 0.02, [sweeps], seed)
    return topics, np.array([document.get_topic_dist() for document in model.docs])


def _run_gibbs_sampler(
    counts: sparse.csr_array, k: int, eta: float, stages: list[int], seed: int
) -> tuple[np.ndarray, Any]:
    import tomotopy

    model = tomotopy.LDAModel(k=k, alpha=5 / k, eta=eta, seed=seed)
    names = np.arange(counts.shape[1]).astype(str)
    n_workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    for entries in map(slice, counts.indptr[:-1], counts.indptr[1:], strict=True):
        model.add_doc(np.repeat(names[counts.indices[entries]], counts.data[entries].astype(int)).tolist())
    topics = np.full((k, counts.shape[1]), 1e-9)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # That the result is not deterministic.
        for steps in stages:
            model.train(steps, workers=n_workers)
            topics[:, np.array(model.used_vocabs, int)] += [model.get_topic_word_dist(n) for n in range(k)]
    return _normalize_rows(topics), model


def fit_variational_lda(counts: sparse.csr_array, k: int, eta: float = 0.02, seed: int = 0) -> np.ndarray:
    """Fit scikit-learn's LDA."""
    model = LatentDirichletAllocation(
        k, doc_topic_prior=5 / k, topic_word_prior=eta, random_state=seed, n_jobs=-1
    )
    with parallel_config("loky", idle_worker_timeout=1):  # Idle workers would keep the process from ending.
        return _normalize_rows(model.fit(counts).components_)


def fit_kl_nmf(counts: sparse.csr_array, k: int, eta: float = 0.02, seed: int = 0) -> np.ndarray:
    """Fit scikit-learn's Kullback-Leibler NMF, and add `eta` to each topic's expected counts."""
    model = NMF(k, beta_loss="kullback-leibler", solver="mu", max_iter=60, tol=0, random_state=seed)
    weights = model.fit_transform(counts.astype(np.float32))
    return _normalize_rows(weights.sum(axis=0)[:, None] * model.components_ + eta)


def fold_in_documents(topics: np.ndarray, observed: sparse.csr_array, prior: float = 5.0) -> np.ndarray:
    """Return each row's topic shares, by EM with `prior` pseudo-tokens spread over the topics."""
    k, by_term, blocks = len(topics), np.ascontiguousarray(topics.T, np.float32), []
    for start in range(0, observed.shape[0], _BLOCK_ROWS):
        block = observed[start : start + _BLOCK_ROWS].astype(np.float32)
        sizes, entries, ratios = np.diff(block.indptr), by_term[block.indices], block.copy()
        shares = np.full((len(sizes), k), 1 / k, np.float32)
        for _ in range(FOLD_IN_STEPS):
            ratios.data = block.data / np.vecdot(np.repeat(shares, sizes, axis=0), entries)
            shares = _normalize_rows(shares * (ratios @ by_term) + prior / k)
        blocks.append(shares)
    return np.vstack(blocks)


def compute_completion_perplexity(
    topics: np.ndarray, observed: sparse.csr_array, heldout: sparse.csr_array
) -> float:
    """Fold in `observed` and score `heldout`. The prior is chosen on a quarter of the observed tokens."""

    def score_prior(context: sparse.csr_array, targets: sparse.csr_array, prior: float) -> float:
        shares = fold_in_documents(topics, context, prior)
        return perplexity(lambda rows: shares[rows] @ topics, targets)

    sample = observed[:: 1 + observed.shape[0] // _PRIOR_ROWS]
    targets = deal_tokens(deal_tokens(sample)[0])[0]
    return score_prior(observed, heldout, min(PRIORS, key=partial(score_prior, sample - targets, targets)))


def split_validation_task(
    train: sparse.csr_array,
) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array]:
    """Split the training rows into those to fit, and the observed and held-out halves of the others."""
    validation_mask = validation_rows(train, 0.1)
    observed, heldout = deal_tokens(train[validation_mask])
    train = train[~validation_mask]
    return train, observed, sparse.csr_array(heldout * (train.sum(axis=0) > 0))


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)
