import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

from jaxtn import Corpus
from jaxtn.topics.fitting import fitter
from jaxtn.topics.fitting.factorization import fit_nmf, solve_nnls
from jaxtn.topics.fitting.mixture import fold_in_documents
from jaxtn.topics.fitting.profiles import compute_svd_factors
from jaxtn.topics.fitting.stability import compute_stability, match_term_lists
from jaxtn.topics.fitting.terms import compute_tie_order, rank_terms
from jaxtn.tracenorm.distributions import Softmax


def build_svd_fitter(counts, rank):
    """Return a fitter whose low-rank fit is an SVD of smoothed log counts, which needs no solver."""
    logs = np.log(counts + 0.5)
    left, values, right = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)
    distributions = Softmax(left[:, :rank] * values[:rank], right[:rank].T, logs.mean(axis=0))
    return fitter.build_fitter(Corpus(counts), distributions)


def sample_lda_corpus(alpha):
    rng = np.random.default_rng(0)
    terms, shares = rng.dirichlet([0.1] * 200, 5), rng.dirichlet([alpha] * 5, 400)
    return rng.multinomial(150, shares @ terms), shares, terms


@pytest.mark.parametrize("alpha", [0.1, 1.0])
@pytest.mark.parametrize("max_cells", [10**8, 30_000], ids=["all rows", "a sample"])
def test_fit_recovers_lda_parameters(alpha, max_cells, monkeypatch):
    monkeypatch.setattr(fitter, "_MAX_PROFILE_CELLS", max_cells)
    counts, shares, terms = sample_lda_corpus(alpha)
    mixture = build_svd_fitter(counts, 10).fit(5)
    distances = np.abs(terms[:, None] - mixture.probabilities).sum(axis=2) / 2
    indices, matches = optimize.linear_sum_assignment(distances)
    actual = mixture.assign_tokens(sparse.csr_array(counts)).tokens[:, matches] / 150
    assert distances[indices, matches].max() < 0.08 and np.abs(actual - shares).sum(axis=1).mean() / 2 < 0.1
    assert np.polyfit(shares.ravel(), actual.ravel(), 1)[0] == pytest.approx(1, abs=0.05)
    assert mixture.alpha == pytest.approx(alpha, rel=0.5)


def test_stability_separates_topics_from_noise():
    structured = build_svd_fitter(sample_lda_corpus(0.1)[0], 10)
    noise = build_svd_fitter(np.random.default_rng(0).poisson(0.5, (400, 200)), 10)
    assert compute_stability(structured, structured.fit(5), []).min() > 0.9
    assert compute_stability(noise, noise.fit(5), []).mean() < 0.4


def test_fold_in_matches_reference_loop():
    rng = np.random.default_rng(0)
    terms, counts = rng.dirichlet([0.5] * 12, 3), rng.poisson(rng.gamma(0.5, 2, (20, 12))).astype(float)
    counts[3] = 0
    actual = fold_in_documents(sparse.csr_array(counts), terms, 0.1).tokens
    for row, actual_tokens in zip(counts, actual, strict=True):
        tokens = np.full(3, row.sum() / 3)
        for _ in range(50):
            weights = np.exp(special.digamma(tokens + 0.3))[:, None] * terms
            tokens = weights / weights.sum(axis=0) @ row
        assert_allclose(actual_tokens, tokens, atol=1e-3)


def test_nmf_recovers_separable_components_and_keeps_fixed_rows():
    rng = np.random.default_rng(0)
    components, weights = np.kron(np.eye(3), rng.uniform(1, 2, 5)), rng.dirichlet([0.1] * 3, 200)
    components /= np.linalg.norm(components, axis=1, keepdims=True)
    for fixed_rows in (components[:0], components[2:]):
        actual = fit_nmf(
            *compute_svd_factors([(weights @ components).astype(np.float32)], 8, fixed_rows), 3, fixed_rows
        )
        assert np.all(np.corrcoef(components, actual)[:3, 3:].max(axis=1) > 0.999)
        assert_allclose(actual[: len(fixed_rows)], fixed_rows, atol=1e-6)


def test_nnls_matches_scipy():
    rng = np.random.default_rng(0)
    loadings, row = rng.gamma(0.3, size=(4, 30)), rng.gamma(0.3, size=30)
    assert_allclose(
        solve_nnls((loadings @ row)[None], loadings)[0], optimize.nnls(loadings.T, row)[0], atol=1e-4
    )


def test_ties_are_ordered_by_frequency_then_alphabetically():
    vocabulary = np.array(["delta", "best", "charlie", "alpha", "bravo", "unseen"], object)
    order = compute_tie_order(np.array([9, 1, 5, 5, 5, 0]), vocabulary)
    scores = np.array([1, 2, 1, 1, 1, 3]) * (1 + 1e-6 * np.random.default_rng(0).normal(size=(50, 6)))
    assert {tuple(terms) for terms in vocabulary[rank_terms(scores, order, 4)]} == {
        ("best", "delta", "alpha", "bravo")
    }


def test_term_lists_are_matched_one_to_one():
    actual = match_term_lists(np.array([[0, 1], [0, 2], [5, 6]]), np.array([[6, 7], [1, 0]]))
    assert [array.tolist() for array in actual] == [[0, 2], [1, 0], [1, 0.5]]
