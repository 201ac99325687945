import bm25s
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from jaxtn.katz import fit_katz
from jaxtn.search import likelihood
from jaxtn.search.vectors import build_bm25_index
from jaxtn.tracenorm.distributions import Softmax


@pytest.fixture(scope="module")
def counts():
    return np.random.default_rng(0).negative_binomial(0.3, 0.4, (40, 30)).astype(float)


@pytest.fixture(scope="module")
def queries():
    return np.random.default_rng(1).poisson([[0.2], [0.2], [0.3], [0.3], [1], [3]], (6, 30)).astype(float)


def test_bm25_matches_bm25s(counts, queries):
    def list_tokens(table):
        return [np.repeat(np.arange(30), row.astype(int)).astype(str).tolist() for row in table]

    baseline = bm25s.BM25(k1=1.2, b=0.6)
    baseline.index(list_tokens(counts), show_progress=False)
    scores = build_bm25_index(sparse.csr_array(counts), 1.2, 0.6).score_queries(sparse.csr_array(queries))
    assert_allclose(scores, [baseline.get_scores(query) for query in list_tokens(queries)], rtol=1e-5)


@pytest.mark.parametrize("feedback", [0, 1.5])
def test_likelihood_matches_the_documented_formula_in_small_blocks(counts, queries, feedback, monkeypatch):
    monkeypatch.setattr(likelihood, "_BLOCK_CELLS", 170)
    monkeypatch.setattr(likelihood, "_MIN_BLOCK_TERMS", 1)
    rng, columns = np.random.default_rng(2), np.arange(3, 30, 2)
    model = Softmax(rng.normal(size=(40, 3)), rng.normal(size=(14, 3)), rng.normal(size=14))
    index = likelihood.LikelihoodIndex.from_model(model, sparse.csr_array(counts), columns, feedback)

    n, size = counts.sum(axis=1, keepdims=True), queries.sum(axis=1, keepdims=True)
    p = np.tile(counts.sum(axis=0) / counts.sum(), (40, 1))
    p[:, columns] = p[0, columns].sum() * special.softmax(model.left @ model.right.T + model.center, axis=1)
    background = (counts > 0).sum(axis=0) / (counts > 0).sum()
    smoothed = (counts + 3 * n.mean() * (0.5 * p + 0.5 * background)) / (n + 3 * n.mean())
    assert_allclose(smoothed.sum(axis=1), 1)
    weights = np.sqrt(queries) / (1 - fit_katz(sparse.csr_array(counts), 1).rates[:, 1])
    topical = size * (weights / weights.sum(axis=1, keepdims=True)) @ np.log(smoothed).T
    length_scale = np.minimum(size, np.sqrt(10 * size))
    topical += 0.18 * length_scale * np.log((n.T + 10) / (n.mean() + 10))
    quoted = queries @ np.log(0.9 * counts / n + 0.1 * background).T
    unit = model.left / np.linalg.norm(model.left, axis=1, keepdims=True)
    for row, best in enumerate(np.argsort(-np.maximum(topical, quoted))[:, :10]):
        center = 1 / np.arange(1, 11) @ unit[best]
        topical[row] += feedback * min(size[row, 0], 10) * (unit @ center / np.linalg.norm(center) - 1)
    expected = np.log((np.exp(topical) + np.exp(quoted)) / 2)
    assert_allclose(index.score_queries(sparse.csr_array(queries)), expected, rtol=1e-6)
