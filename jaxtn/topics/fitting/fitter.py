"""`TopicFitter`: documents and their trace-norm distributions, to which any number of topics is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy import sparse

from jaxtn.corpus import Corpus
from jaxtn.corpus.counting import remap_columns
from jaxtn.corpus.splits import compute_hash_quantiles
from jaxtn.linalg.threads import limit_blas_threads
from jaxtn.topics.fitting.factorization import count_initial_components, fit_nmf, solve_nnls
from jaxtn.topics.fitting.mixture import TopicMixture, fit_mixture, normalize_rows_l1
from jaxtn.topics.fitting.nuisance import CleanedCounts, remove_boilerplate, remove_group_terms
from jaxtn.topics.fitting.profiles import Profiles, compute_svd_factors
from jaxtn.topics.fitting.seeds import Seed
from jaxtn.topics.fitting.terms import compute_tie_order, score_terms
from jaxtn.tracenorm.distributions import Softmax

_MAX_PROFILE_CELLS = 10**8  # Above this size, NMF uses a sample of the rows.
_MIN_ROWS_PER_TOPIC = 20  # Lower bound on that sample.
_SVD_OVERSAMPLING = 50  # Singular vectors beyond the initial number of NMF components.
_UNIFORM_SHARE = 0.02  # Added to a document's initial shares, so that EM can assign it any topic.


@dataclass(frozen=True, eq=False)
class TopicFitter:
    """The training data of a topic mixture."""

    counts: sparse.csr_array  # In tokens.
    cleaned: CleanedCounts  # The part of `counts` that the topics are fitted to.
    distributions: Softmax  # Of the documents, under the trace-norm model.
    vocabulary: np.ndarray | None
    token_unit: float  # The input count that represents one token.

    def select_rows(self, rows: np.ndarray) -> TopicFitter:
        """Return a fitter for a subset of the documents."""
        counts, cleaned = self.counts[rows], self.cleaned
        cleaned_counts = counts if cleaned.counts is self.counts else cleaned.counts[rows]
        cleaned = cleaned._replace(counts=cleaned_counts, groups=cleaned.groups[rows])
        distributions = self.distributions._replace(left=self.distributions.left[rows])
        return replace(self, counts=counts, cleaned=cleaned, distributions=distributions)

    def fit(self, k: int, seeds: Sequence[Seed] = ()) -> TopicMixture:
        """Fit up to `k` components. The first ones correspond to `seeds`."""
        counts = self.cleaned.counts
        with limit_blas_threads(single=True):
            initial_shares = self._initialize_shares(k, seeds)
            seed_counts = np.zeros((initial_shares.shape[1], counts.shape[1]), np.float32)
            for row, seed in zip(seed_counts, seeds, strict=False):
                row[:] = seed.compute_pseudo_counts(counts.sum(axis=0))
            term_counts, alpha = fit_mixture(counts, initial_shares, seed_counts)
        scores = self.score_components(term_counts)
        for row, seed in zip(scores, seeds, strict=False):
            row[:] = normalize_rows_l1(row * seed.score_weights)
        return TopicMixture(term_counts, scores, self.cleaned.nuisance_counts, alpha, self.token_unit)

    def score_components(self, term_counts: np.ndarray) -> np.ndarray:
        """Return the scores that rank the terms of the components with these `term_counts`."""
        order = compute_tie_order(self.cleaned.counts.sum(axis=0), self.vocabulary)
        return score_terms(term_counts, self.counts.sum(axis=0), self.cleaned.counts, order)

    def _initialize_shares(self, k: int, seeds: Sequence[Seed]) -> np.ndarray:
        """Return documents x components: proportions from a non-negative factorization of the profiles."""
        counts, groups, _ = self.cleaned
        rows = np.flatnonzero(counts.sum(axis=1))
        if k == 1 or not (len(seeds) or np.ptp(self.distributions.left[rows], axis=0).any()):
            return np.ones((counts.shape[0], 1))
        profiles = Profiles(self.distributions, self.counts, counts, groups)
        max_rows = max(_MAX_PROFILE_CELLS // len(profiles.columns), _MIN_ROWS_PER_TOPIC * k)
        if len(rows) > max_rows:
            rows = rows[np.argsort(compute_sampling_keys(self.counts)[rows], kind="stable")]
        sample = list(profiles.compute_blocks(rows[:max_rows]))
        fixed_rows = np.array([seed.compute_loading(profiles.columns) for seed in seeds], np.float32)
        fixed_rows = fixed_rows.reshape(len(seeds), len(profiles.columns))
        left, right = compute_svd_factors(sample, count_initial_components(k) + _SVD_OVERSAMPLING, fixed_rows)
        loadings = fit_nmf(left, right, k, fixed_rows)
        if not len(loadings):
            return np.ones((counts.shape[0], 1))
        targets = [block @ loadings.T for block in chain(sample, profiles.compute_blocks(rows[max_rows:]))]
        shares = np.zeros((counts.shape[0], len(loadings)))
        shares[rows] = normalize_rows_l1(solve_nnls(np.vstack(targets), loadings))
        for column, seed in zip(shares.T, seeds, strict=False):
            np.minimum(column, seed.compute_max_shares(counts), out=column)
        return normalize_rows_l1(shares + _UNIFORM_SHARE / len(loadings))


def build_fitter(corpus: Corpus, distributions: Softmax, groups: np.ndarray | None = None) -> TopicFitter:
    """Subtract the boilerplate of `corpus`, and the terms specific to each of `groups` (indices from 0)."""
    token_unit = min(float(np.median(corpus.counts.data)), 1.0)
    counts = corpus.counts if token_unit == 1 else corpus.counts / token_unit
    cleaned = remove_boilerplate(corpus, counts)
    if groups is not None:
        cleaned = remove_group_terms(cleaned, groups)
    return TopicFitter(counts, cleaned, distributions, corpus.vocabulary, token_unit)


def compute_sampling_keys(counts: sparse.csr_array) -> np.ndarray:
    """Return a value in [0, 1) for each document, by which deterministic samples are drawn.

    It is a hash of the document's token counts by term-frequency bin. So it does not depend on the order of
    the rows or columns, and depends only weakly on the other documents.
    """
    bins = (2 * np.log2(1 + counts.sum(axis=0))).astype(int)
    return compute_hash_quantiles(remap_columns(counts.ceil(), bins, bins.max() + 1))
