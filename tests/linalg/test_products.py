from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import sparse

from jaxtn.linalg.padding import pad_array
from jaxtn.linalg.products import multiply_sparse, multiply_sparse_transposed
from jaxtn.linalg.tiling import build_tiles


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("indexed", [False, True])
def test_products_match_scipy_over_several_tiles_under_vmap(sampled, indexed):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.004, (1100, 900)) * (rng.random((1100, 1)) < 0.9) * (rng.random(900) < 0.9)
    tiles = build_tiles(sparse.csr_array(counts), np.float32, sample_zeros=sampled)
    assert tiles.compressed_index is not None and len(tiles.cells) > 1
    tiles, counts = (
        tiles if indexed else replace(tiles, compressed_index=None),
        pad_array(counts, *tiles.shape),
    )
    values = np.maximum(tiles.counts, 0).ravel()
    for function, matrix in ((multiply_sparse, counts), (multiply_sparse_transposed, counts.T)):
        batch = rng.normal(size=(2, matrix.shape[1], 3)).astype(np.float32)
        actual = jax.jit(jax.vmap(function, (None, None, 0)))(tiles, values, batch)
        np.testing.assert_allclose(actual, matrix @ batch, atol=1e-4)


def test_a_large_dense_table_is_multiplied_as_tiles():
    assert build_tiles(sparse.csr_array(np.ones((1100, 900))), np.float32).compressed_index is None
