from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxtn.corpus import Corpus
from jaxtn.topics import TopicDocuments


@pytest.fixture(scope="session")
def make_documents():
    """Build documents with known shares and stub topics, so that the statistics are tested without a fit."""

    def build_documents(shares, metadata=None, sources=None, counts=None):
        counts = sparse.csr_array(np.ones((len(shares), 1)) if counts is None else counts)
        corpus = Corpus(counts, metadata=metadata and pd.DataFrame(metadata), sources=sources)
        topics = SimpleNamespace(
            names=[f"subject {number}" for number in range(shares.shape[1])],
            number=lambda topic: topic,
            topic_counts=lambda corpus, topic: corpus.counts,
        )
        return TopicDocuments(topics, corpus, shares)

    return build_documents


@pytest.fixture(scope="session")
def speeches():
    """Skewed shares of 8 topics in 4 passages of each speech of 14 presidents, with their metadata."""
    rng = np.random.default_rng(0)
    president = np.repeat(np.arange(14), rng.integers(2, 9, 14))
    mean_shares = rng.dirichlet(np.full(8, 1.5), 14)[president]
    speech = np.repeat(np.arange(len(president)), 4)
    shares = np.array([rng.dirichlet(2 * mean_shares[number] + 0.02) for number in speech])
    metadata = {
        "president": [f"p{number}" for number in president[speech]],
        "party": np.array(["left", "right"])[
            np.array([0, 1, 0, 0, 1, 1, 0, 1, 1, 0, 1, 0, 1, 0])[president[speech]]
        ],
        "year": 1950 + speech,
        "date": [f"{1950 + number}-01-20" for number in speech],
        "applause": rng.normal(size=len(speech)),
    }
    return shares, metadata, speech
