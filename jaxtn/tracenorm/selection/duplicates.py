"""Near-duplicate rows. On both sides of a split, they would reward a model for memorizing its rows."""

import numpy as np
from scipy import sparse

from jaxtn.corpus.splits import compute_hash_quantiles

_MIN_COSINE = 0.6  # Of the tf-idf vectors of a candidate pair.
_MAX_CANDIDATES = 32  # For each held-out row.
_MAX_CHI_SQUARE = 0.35  # Of a near-duplicate pair, for each term in either row.
_BLOCK_CELLS = 2**22  # Limits the memory of the pairwise comparisons.


def group_near_duplicates(counts: sparse.csr_array, fraction: float = 1.0) -> np.ndarray:
    """Return each row's hash quantile. Rows below `fraction` share theirs with their near-duplicates.

    For two samples of one distribution, sum (a - b)^2 / (a + b) is near the number of terms in either. Rows
    are near-duplicates when it is a small fraction of that.
    """
    quantiles = compute_hash_quantiles(counts)
    document_frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    idf = np.log((len(quantiles) + 1) / np.maximum(document_frequencies, 1))
    weights = (np.sqrt(counts.data) * idf[counts.indices]).astype(np.float32)
    vectors = sparse.csr_array((weights, counts.indices, counts.indptr), shape=counts.shape)
    vectors = sparse.csr_array(
        sparse.diags_array(1 / np.sqrt(vectors.power(2).sum(axis=1) + 1e-30)) @ vectors
    )
    distinct, first_rows, inverse = np.unique(quantiles, return_index=True, return_inverse=True)
    held_out, groups = np.flatnonzero(distinct < fraction), np.arange(len(distinct))
    vectors = vectors[first_rows]
    transposed = vectors.T.tocsr()
    block_size = max(_BLOCK_CELLS // max(len(distinct), _MAX_CANDIDATES * counts.shape[1] // 4), 1)
    for block in np.split(held_out, range(block_size, len(held_out), block_size)):
        cosines = (vectors[block] @ transposed).tocoo()
        pairs = np.flatnonzero((cosines.data >= _MIN_COSINE) & (cosines.col > block[cosines.row]))
        pairs = pairs[np.lexsort([-cosines.data[pairs], cosines.row[pairs]])]
        ranks = np.arange(len(pairs)) - np.searchsorted(cosines.row[pairs], cosines.row[pairs])
        pairs = pairs[ranks < _MAX_CANDIDATES]
        first, second = block[cosines.row[pairs]], cosines.col[pairs]
        a, b = counts[first_rows[first]], counts[first_rows[second]]
        inverse_sums = a + b
        inverse_sums.data = 1 / inverse_sums.data
        chi_squares = (a - b).power(2).multiply(inverse_sums).sum(axis=1)
        is_near = chi_squares < _MAX_CHI_SQUARE * np.diff(inverse_sums.indptr)
        np.minimum.at(groups, second[is_near], first[is_near])
    while (groups != groups[groups]).any():
        groups = groups[groups]
    sizes = np.bincount(groups, minlength=len(distinct))
    if sizes.max() > len(distinct) / 2:  # Similar rows are then typical of the table, not copies.
        return quantiles
    return ((np.cumsum(sizes) - sizes) / len(distinct))[groups][inverse]
