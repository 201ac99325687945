"""How time and memory grow with the vocabulary and with the documents, on generated counts at rank 100.

Each fit runs in a fresh process that generates the counts. Its peak memory includes them and the libraries.
"""

import numpy as np
from scipy import sparse

from experiments.harness import Context, isolated, timed
from jaxtn.estimators.tracenorm import TraceNormModel

SHAPES = [(30_000, 20_000), (30_000, 100_000), (100_000, 50_000), (1_000_000, 50_000)]
N_TOPICS, TOPICS_PER_DOCUMENT, DOCUMENT_LENGTH = 200, 3, 60
_BLOCK_ROWS = 20_000


def generate_counts(n_documents: int, n_terms: int, seed: int) -> sparse.csr_array:
    """Draw each token's rank from Zipf's law. Half use the global term order, and half a topic's order."""
    rng, blocks = np.random.default_rng(seed), []
    zipf_cdf = np.cumsum(1 / (np.arange(n_terms) + 20))
    term_orders = np.array([rng.permutation(n_terms) for _ in range(N_TOPICS)], np.int32)
    for start in range(0, n_documents, _BLOCK_ROWS):
        row_count = min(_BLOCK_ROWS, n_documents - start)
        rows = np.repeat(np.arange(row_count, dtype=np.int32), DOCUMENT_LENGTH)
        document_topics = rng.integers(N_TOPICS, size=(row_count, TOPICS_PER_DOCUMENT))
        topics = document_topics[rows, rng.integers(TOPICS_PER_DOCUMENT, size=len(rows))]
        ranks = np.searchsorted(zipf_cdf, zipf_cdf[-1] * rng.random(len(rows))).astype(np.int32)
        columns = np.where(rng.random(len(rows)) < 0.5, ranks, term_orders[topics, ranks])
        blocks.append(sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(row_count, n_terms)))
    return sparse.vstack(blocks, format="csr")


def time_fit(n_documents: int, n_terms: int, max_rank: int, seed: int) -> tuple[float, int]:
    model, seconds = timed(TraceNormModel(0.5, max_rank).fit, generate_counts(n_documents, n_terms, seed))
    return seconds, model.n_iter_


def run(context: Context) -> None:
    max_rank, rows = 10 if context.quick else 100, []
    for n_documents, n_terms in [(500, 400)] if context.quick else SHAPES:
        (seconds, steps), _, peak_mb, _ = isolated(time_fit, n_documents, n_terms, max_rank, context.seed)
        shape = {"documents": n_documents, "terms": n_terms}
        rows.append(shape | {"seconds": seconds, "steps": steps, "peak_mb": peak_mb})
    context.record("generated_scale", rows)
