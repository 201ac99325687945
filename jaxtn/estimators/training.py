"""From an estimator's input to the table that the solver gets."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus import Corpus, ids_of, is_text_input, read_corpus
from jaxtn.corpus.splits import hash_joined_rows
from jaxtn.estimators.base import CountEstimator, get_metadata, normalize_input
from jaxtn.estimators.settings import FitSettings, check_level_penalty
from jaxtn.scoring.perplexity import compute_unseen_probability
from jaxtn.tracenorm import sizing
from jaxtn.tracenorm.checkpoint import Checkpoint, describe_job
from jaxtn.tracenorm.context import FitContext, open_context
from jaxtn.tracenorm.data import Data, Table, check_offsets, check_row_weights, sort_table, split_missing
from jaxtn.tracenorm.driver import SolverOptions
from jaxtn.tracenorm.levels import Level, find_levels

# A row is an outlier when its length exceeds both of these.
_OUTLIER_LENGTH_RATIO = 50  # Times the 90th percentile of the lengths.
_OUTLIER_TOKEN_SHARE = 0.1  # Of the tokens in all the other rows.
_NEGLIGIBLE_WEIGHT = 0.1  # Relative to the weight of a typical token.


class TrainingDocuments(NamedTuple):
    """The rows of the fit. They stay in memory for `topics`, and are never saved."""

    counts: sparse.csr_array
    metadata: pd.DataFrame
    corpus: Corpus | None  # Its texts show what is boilerplate.


class TrainingSet(NamedTuple):
    """Validated input. `table` is the solver's: sorted, with equal rows merged and empty ones dropped."""

    documents: TrainingDocuments
    term_attributes: dict[str, Any]  # The fitted attributes that describe the columns, such as `vocabulary_`.
    ids: Any
    levels: list[Level]
    original: Table
    sample_weight: np.ndarray  # Of the original rows, after outliers are down-weighted.
    outlier_count: int
    table: Table
    row_weights: np.ndarray
    row_indices: np.ndarray  # Each document's row of `table`; -1 if it is empty, or has no weight.
    term_indices: np.ndarray  # The original index of each column of `table`.
    options: SolverOptions  # With the rank limit for a table of this size.


def build_training_set(
    X: Any, metadata: Any, sample_weight: Any, offsets: Any, params: dict[str, Any], settings: FitSettings
) -> TrainingSet:
    """Validate the arguments of `fit`. Equal rows are fitted once, with the sum of their weights."""
    X, missing = split_missing(X)
    ids = ids_of(X := normalize_input(X))
    X = read_corpus(X) if is_text_input(X) else X
    terms = CountEstimator()
    counts = terms._validate_training_counts(X)
    row_count, is_normalized = counts.shape[0], settings.likelihood.is_normalized
    metadata = get_metadata(X, metadata, row_count)
    levels = find_levels(metadata, params["levels"], params["covariates"])
    check_level_penalty(settings.penalty, [level.name for level in levels])
    if (offsets := check_offsets(offsets, row_count)) is not None and is_normalized:
        warnings.warn(
            'offsets have no effect on the multinomial: pass likelihood="poisson" to use them', stacklevel=3
        )
    original = Table(
        counts,
        tuple(level.build_design(metadata) for level in levels),
        missing,
        None if is_normalized else offsets,
    )

    weights = check_row_weights(sample_weight, row_count, "sample_weight")
    if not (lengths := original.lengths * (weights > 0)).any():
        raise ValueError("every document with a sample_weight above zero is empty")
    outlier_scales = _scale_outliers(lengths)
    weights = weights * outlier_scales
    hashes = hash_joined_rows([counts, *original.get_annotations()])
    first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)[1:]
    merged_weights = np.bincount(first_rows[inverse], weights, row_count)
    table, rows, term_indices = sort_table(
        original, (merged_weights > 0) & find_informative_rows(original, is_normalized)
    )
    row_indices = np.full(row_count, -1)
    row_indices[rows] = np.arange(len(rows))
    options = settings.options
    if settings.has_auto_rank:
        options = options._replace(max_rank=sizing.choose_max_rank(table.shape, table.counts.nnz))
    return TrainingSet(
        documents=TrainingDocuments(counts, metadata, X if isinstance(X, Corpus) else None),
        term_attributes=terms.__dict__,
        ids=ids,
        levels=levels,
        original=original,
        sample_weight=weights,
        outlier_count=int(np.sum(outlier_scales < 1)),
        table=table,
        row_weights=merged_weights[rows],
        row_indices=row_indices[first_rows[inverse]],
        term_indices=term_indices,
        options=options,
    )


def find_informative_rows(table: Table, is_normalized: bool) -> np.ndarray:
    """Mark the rows that have tokens. With independent cells, so do missing cells and an offset."""
    is_informative = np.diff(table.counts.indptr) > 0
    if is_normalized:
        return is_informative
    return (
        is_informative
        | (table.offsets is not None)
        | (table.missing is not None and table.missing.sum(axis=1) > 0)
    )


def find_rare_terms(training: TrainingSet, totals: np.ndarray) -> tuple[np.ndarray, float]:
    """Mark the terms that are unseen, or seen only in rows of negligible weight; return their probability.

    New documents have such terms as often as terms that were never seen, whatever the weights.
    """
    weights, original = training.sample_weight, training.original
    token_weight = np.average(weights, weights=weights * original.lengths)
    is_rare = (totals == 0) | (weights @ (original.counts > 0) < _NEGLIGIBLE_WEIGHT * token_weight)
    return is_rare, compute_unseen_probability(totals * ~is_rare / token_weight)


def _scale_outliers(lengths: np.ndarray) -> np.ndarray:
    """Return 1 for each row, or less for an outlier, which then counts as much as the longest other row.

    One corrupt or enormous row would otherwise set the center, the weights and the edge for all the others.
    """
    is_long = lengths > _OUTLIER_LENGTH_RATIO * np.quantile(lengths[lengths > 0], 0.9, method="lower")
    is_outlier = is_long & (lengths > _OUTLIER_TOKEN_SHARE * lengths[~is_long].sum())
    return np.divide(lengths[~is_outlier].max(), lengths, out=np.ones(len(lengths)), where=is_outlier)


@contextmanager
def open_training(
    training: TrainingSet,
    settings: FitSettings,
    params: dict[str, Any],
    job_settings: Any,
    keep_checkpoint: bool = False,
) -> Iterator[tuple[FitContext, Data]]:
    """Open the job's context, and copy its table to the devices.

    Args:
        training: the input.
        settings: the validated `params`.
        params: the estimator's.
        job_settings: what else must be unchanged for the checkpoint to apply.
        keep_checkpoint: whether the checkpoint outlives the job.
    """
    table, options, checkpoint = training.table, training.options, None
    if params["checkpoint"] is not None:
        job_settings = job_settings, options, settings.dtype, settings.mesh and settings.mesh.size
        identity = describe_job(table, training.row_weights, job_settings)
        checkpoint = Checkpoint(params["checkpoint"], identity, keep_checkpoint).load()
    with open_context(settings.dtype, settings.mesh, params["verbose"], checkpoint) as context:
        sample_zeros = sizing.should_sample_zeros(table.shape, table.counts.nnz, options.max_rank)
        data = table.to_data(training.row_weights, context.dtype, context.mesh, sample_zeros=sample_zeros)
        # Any width needs at least this much, so a table that is too large is rejected before any search.
        min_widths = sizing.choose_widths(data.tiles, [0] * len(data.tiles.designs), options.max_rank)
        has_certificate = sizing.has_certificate(data.tiles, settings.likelihood, settings.penalty)
        sizing.check_memory(data.tiles, min_widths, options.require_certificate and has_certificate)
        yield context, data
