import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import cosine_similarity

from jaxtn.bursty import gate
from jaxtn.bursty.features import build_features, compute_term_statistics
from jaxtn.bursty.model import sample_by_priority, select_held_out_rows
from jaxtn.bursty.neighbors import COSINE_POWERS, NeighborIndex


@pytest.fixture(scope="module")
def counts():
    return np.random.default_rng(0).poisson(0.4, (80, 40)).astype(float)


def test_neighbors_match_a_dense_leave_one_out_computation(counts):
    neighborhood = NeighborIndex.from_counts(sparse.csr_array(counts)).find_neighbors(
        sparse.csr_array(counts[:9]), np.arange(9)
    )
    tfidf = np.log1p(counts) * TfidfTransformer().fit(counts).idf_
    cosines = cosine_similarity(tfidf)[:9] * (1 - np.eye(9, 80))
    for index, power in enumerate(COSINE_POWERS):
        sums = (cosines**power / np.sqrt(counts.sum(axis=1))) @ counts
        assert_allclose(neighborhood.averages[index], sums / sums.sum(axis=1, keepdims=True), rtol=1e-4)
    assert_array_equal(neighborhood.nearest, counts[cosines.argmax(axis=1)])
    assert_allclose(neighborhood.cosines, -np.sort(-cosines)[:, [0, 1, 4, 29]], rtol=1e-5)


def test_a_row_that_shares_no_term_has_no_neighbors():
    neighborhood = NeighborIndex.from_counts(sparse.csr_array([[2.0, 0], [0, 0]])).find_neighbors(
        sparse.csr_array([[0, 3.0]])
    )
    assert not any(array.any() for array in neighborhood)


@pytest.mark.parametrize("tile", [7, 100, 10_000])
def test_numpy_tiles_match_the_full_block_in_jax(counts, tile, monkeypatch):
    monkeypatch.setattr(gate, "_TILE_CELLS", tile)
    counts, rng = sparse.csr_array(counts), np.random.default_rng(1)
    neighborhood, modeled = (
        NeighborIndex.from_counts(counts[9:]).find_neighbors(counts[:9]),
        rng.dirichlet(np.ones(40), 9),
    )
    features = build_features(counts[:9], modeled, neighborhood, compute_term_statistics(counts))
    network = gate.initialize_gate(features)
    network.layers["last"] += rng.normal(size=network.layers["last"].shape)
    expected = jax.jit(lambda g, e: g.mix_components(e, g.embed_terms(e.terms), g.embed_rows(e.rows)))(
        network, features
    )
    assert_allclose(network.mix_tiles(features, network.embed_terms(features.terms)), expected, rtol=1e-4)


def test_duplicates_are_found_for_fractional_counts(counts):
    neighbors = NeighborIndex.from_counts(sparse.csr_array(counts[:50] / 3))
    assert neighbors.find_duplicates(sparse.csr_array(counts[[60, 4, 49]] / 3)).tolist() == [-1, 4, 49]


def test_priority_samples_estimate_sums_without_bias():
    rng = np.random.default_rng(0)
    sizes = rng.pareto(1, 50) + 0.01
    values = sizes * rng.uniform(0.5, 2, 50)
    columns, weights = sample_by_priority(np.tile(sizes, (4000, 1)), rng, sample_size=10)
    assert (values[columns] * weights).sum(axis=1).mean() == pytest.approx(values.sum(), rel=0.01)
    columns, weights = sample_by_priority(sizes[None], rng, sample_size=60)
    assert sorted(columns[0]) == list(range(50)) and (weights == 1).all()


def test_held_out_rows_depend_on_content_and_are_never_empty(counts):
    counts = np.vstack([counts, counts[:20], np.zeros((30, 40))])
    rows = select_held_out_rows(sparse.csr_array(counts))
    assert len(np.unique(counts[rows], axis=0)) == 16 and rows.max() < 100
    assert set(rows[rows < 20] + 80) == set(rows[rows >= 80])
    assert_array_equal(counts[::-1][select_held_out_rows(sparse.csr_array(counts[::-1]))], counts[rows])
