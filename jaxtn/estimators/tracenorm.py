"""The trace-norm model, as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxtn.corpus import read_batches
from jaxtn.estimators.base import CountEstimator, get_metadata, normalize_input
from jaxtn.estimators.parameters import check_integer
from jaxtn.estimators.settings import FitSettings, resolve_parameter, validate_settings
from jaxtn.estimators.topic_extraction import compare_topic_counts, extract_topics
from jaxtn.estimators.training import (
    TrainingDocuments,
    TrainingSet,
    build_training_set,
    find_rare_terms,
    open_training,
)
from jaxtn.estimators.warm_start import align_warm_start
from jaxtn.interruption import Interrupted
from jaxtn.likelihoods import Likelihood
from jaxtn.linalg.devices import copy_to_host
from jaxtn.penalties import Penalty
from jaxtn.scoring.perplexity import (
    check_same_rows,
    compute_mean_log_probability,
    perplexity,
)
from jaxtn.storage import PathLike, storable
from jaxtn.topics import Topics
from jaxtn.tracenorm import embedding, sizing
from jaxtn.tracenorm.data import Table, check_offsets, split_missing
from jaxtn.tracenorm.distributions import Softmax
from jaxtn.tracenorm.driver import run_solver
from jaxtn.tracenorm.finalize import choose_fold_in_rounds, create_precompile_callback, finalize_solution
from jaxtn.tracenorm.foldin import Basis
from jaxtn.tracenorm.levels import regress_on_levels
from jaxtn.tracenorm.offsets import LengthPrior
from jaxtn.tracenorm.problem import Factors, Point
from jaxtn.tracenorm.selection.folds import split_rows
from jaxtn.tracenorm.selection.search import SearchResult, search_strength
from jaxtn.tracenorm.solution import Solution
from jaxtn.tracenorm.solver.state import History, Status
from jaxtn.tracenorm.spectrum import estimate_widths

_NORMALIZER_SAMPLE_ROWS = 64  # The logit of an unseen term is relative to their mean log normalizer.
_BLOCK_CELLS = 2**22  # `term_entropy` evaluates this many cells at a time.
_CONVERGENCE_HINTS = {
    Status.STEP_LIMIT: "reached max_iter={max_iter}{gap}; increase max_iter, tol or strength, or continue "
    "with warm_start=True",
    Status.STALLED: "stalled{gap}; increase tol or set dtype='float64'",
}


@storable("TraceNormModel")
class TraceNormModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CountEstimator):
    """A multinomial for each document, with a trace-norm prior on the matrix X of their logits.

    It minimizes  sum_i [n_i logsumexp(x_i + s) - y_i.(x_i + s)] + lam ||A X B||_* + mu ||s||_2.  There is no
    seed, and the order of the rows and columns does not matter.

    Args:
        strength: lam as a multiple of the noise level `edge_`, or "auto" to choose it on held-out documents.
        max_rank: None solves the convex problem and certifies it. An integer limits the rank, which is
            faster; where that constraint is active there is no certificate. "auto" sets a limit only above
            64 million cells.
        doc_power: A^2 is (length / mean length) to this power.
        term_power: B^2 is (frequency / mean frequency) to this power.
        tol: the duality gap to reach, in nats per token. A rank-limited fit ends when its steps gain well
            under this.
        lam: the penalty's weight itself. If given, it replaces `strength`.
        mu: the penalty on the center s.
        center: False fixes s at zero.
        dtype: "float32" or "float64".
        likelihood: "multinomial", "poisson", "negative_binomial", "bernoulli", "katz", or an object from
            `jaxtn.likelihoods`.
        penalty: "tracenorm", "logdet", or an object from `jaxtn.penalties`. Log-det finds a far lower rank,
            and has no certificate. Its automatic strength is just above the noise level.
        levels: columns of metadata, each of which adds a penalized matrix with a row for each group. A tuple
            of columns, or "class/sub", is a hierarchy.
        covariates: numeric columns of metadata. Together they add one more level.
        level_penalty: each level's strength (or lam) over the documents': one number, or one for each.
        max_iter: the maximum number of steps; each is one pass over the documents.
        warm_start: start from the last fit, whose documents and terms may differ. "auto" then keeps its
            strength.
        devices: the number of devices across which the documents are sharded. By default, all.
        checkpoint: a file from which a killed fit resumes. It is deleted when the fit ends.
        verbose: report progress on standard error. By default, only on a terminal.

    Attributes:
        embedding_, components_, center_: `embedding_ @ components_ + center_` is the training rows' logits,
            without the levels and offsets. Components are in the order of `singular_values_`.
        rank_, singular_values_: of A X B. Where the status is "rank-limited", `rank_` is only the limit.
        strength_, lam_, edge_, max_rank_: the values that were used.
        level_penalty_: each level's lam over `lam_`. With it, `lam=lam_` gives the same problem.
        objective_: in nats per token.
        gap_: an upper bound on `objective_` minus the optimum, or None where there is no certificate.
        remaining_: where there is no gap, an estimate of how far more steps would lower `objective_`.
        status_: "optimal", "rank-limited", "uncertified", "stalled", "step limit" or "interrupted".
        converged_: whether the status is one of the first three.
        solution_: the fit as a `jaxtn.Solution`.
        likelihood_, term_parameters_: the likelihood as an object, and its parameters for each term.
        history_: a table of the objective, rank and gap after each of the `n_iter_` steps.
        path_, path_spectrum_: tables of the strengths that "auto" tried, or None.
        levels_, effects_: each level, and its factors: the groups' logits are `left @ right.T`.
        level_means_: for each level, its groups' mean factors, which are subtracted from the embedding too.
        sample_weight_, n_outliers_: the weight that each training row had in the objective, and the number
            of rows whose weight was lowered because of their length.
        unigram_, lengths_, ids_: the terms' shares, and the training rows' totals and ids.

    Example:
        >>> import jaxtn
        >>> counts = [[4, 2, 0, 0, 1], [3, 3, 1, 0, 0], [0, 1, 5, 2, 0], [0, 0, 2, 6, 4]]
        >>> model = jaxtn.TraceNormModel(0.5).fit(counts)
        >>> model.status_, model.rank_, model.transform([[1, 0, 0, 2, 0]]).shape
        ('optimal', 2, (1, 2))
    """

    _document_attributes = ("embedding_", "lengths_", "ids_", "designs_", "sample_weight_", "offsets_")
    _fitted_attribute = "embedding_"
    _training: TrainingDocuments | None = None

    def __init__(
        self,
        strength: float | str = "auto",
        max_rank: int | str | None = "auto",
        doc_power: float = 0.5,
        term_power: float = 1.0,
        tol: float = 1e-2,
        lam: float | None = None,
        mu: float = 0.0,
        center: bool = True,
        dtype: Any = "float32",
        *,
        likelihood: str | Likelihood = "multinomial",
        penalty: str | Penalty = "tracenorm",
        levels: Sequence[Any] | str | None = None,
        covariates: Sequence[str] | str | None = None,
        level_penalty: float | Sequence[float] = 1.0,
        max_iter: int = 2000,
        warm_start: bool = False,
        devices: int | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.strength = strength
        self.max_rank = max_rank
        self.doc_power = doc_power
        self.term_power = term_power
        self.tol = tol
        self.lam = lam
        self.mu = mu
        self.center = center
        self.dtype = dtype
        self.likelihood = likelihood
        self.penalty = penalty
        self.levels = levels
        self.covariates = covariates
        self.level_penalty = level_penalty
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.devices = devices
        self.checkpoint = checkpoint
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as `likelihood__coupling`, replaces its immutable object."""
        for name in ("likelihood", "penalty"):
            if keys := [key for key in params if key.startswith(f"{name}__")]:
                value = resolve_parameter(name, params.get(name, getattr(self, name)))
                changes = {key.removeprefix(f"{name}__"): params.pop(key) for key in keys}
                if unknown := changes.keys() - value.get_params().keys():
                    raise ValueError(f"{name} {value!r} has no parameter {min(unknown)!r}")
                params[name] = type(value)(**value.get_params() | changes)
        return super().set_params(**params)

    def fit(
        self, X: Any, y: Any = None, metadata: Any = None, sample_weight: Any = None, offsets: Any = None
    ) -> Self:
        """Fit a Corpus, texts, an AnnData or counts. The masked cells of a masked array are missing.

        Args:
            X: the documents.
            y: not used.
            metadata: the levels' columns, where `X` has none.
            sample_weight: a row of weight w counts as w copies of it.
            offsets: the logarithm of each row's size factor or exposure, in place of log(length / mean
                length), for any likelihood but the multinomial. New documents then need theirs too.

        Raises:
            Interrupted: after Ctrl-C. This model is then the best so far, and the exception's `partial`.
        """
        return self._fit_model(X, metadata, sample_weight, offsets, needs_embedding=False)

    def _fit_model(
        self, X: Any, metadata: Any, sample_weight: Any, offsets: Any, needs_embedding: bool
    ) -> Self:
        """With `needs_embedding`, the training rows are folded in to convergence, whatever that costs."""
        params = self.get_params(deep=False)
        settings = validate_settings(params)
        training = build_training_set(X, metadata, sample_weight, offsets, params, settings)
        table, weights, options = training.table, training.row_weights, training.options
        likelihood, penalty = settings.likelihood, settings.penalty
        with open_training(training, settings, params, (likelihood, penalty, settings.is_searching)) as (
            context,
            data,
        ):
            search = SearchResult(penalty.strength)
            if self.warm_start and self.__sklearn_is_fitted__():
                if settings.is_searching:
                    search = SearchResult(self.strength_, path=self.path_, spectrum=self.path_spectrum_)
                search = search._replace(init=align_warm_start(self, training, likelihood, data.tiles))
            elif settings.is_searching:
                search = search_strength(context, table, weights, data, likelihood, penalty, options)
            penalty = replace(penalty, strength=search.strength)
            widths = search.widths or estimate_widths(table, data, likelihood, penalty, options.max_rank)
            if search.init is not None and search.widths is None:
                init_widths = sizing.choose_widths(data.tiles, search.init.ranks, options.max_rank)
                widths = tuple(map(max, widths, init_widths, strict=True))
            options, init, callbacks = context.start_stage(
                "Fitting", "final", options._replace(widths=widths), search.init
            )
            callbacks.append(create_precompile_callback(table, data, needs_embedding))
            solution = run_solver(data, likelihood, penalty, options, init, callbacks)
            if context.checkpoint:  # If saving the model fails, a rerun then starts from the solution.
                context.checkpoint.set_snapshot("final", solution)
            ranks, gap = copy_to_host((solution.ranks, solution.gap))
            rounds = choose_fold_in_rounds(data, int(sum(ranks)), gap < np.inf, needs_embedding)
            solution, singular_values = finalize_solution(
                context, table, weights, penalty, options.tol, solution, rounds
            )
        self._set_summary(solution, singular_values, settings, training, search)
        self._set_factors(solution, training)
        if context.is_interrupted:
            raise Interrupted(self)
        if hint := _CONVERGENCE_HINTS.get(Status(solution.status)):
            gap = "" if self.gap_ is None else f" at gap={self.gap_:.2g} > tol={options.tol:g}"
            warnings.warn(
                f"the fit {hint.format(gap=gap, max_iter=self.max_iter)}", ConvergenceWarning, stacklevel=3
            )
        return self

    def _set_summary(
        self,
        solution: Solution,
        singular_values: np.ndarray,
        settings: FitSettings,
        training: TrainingSet,
        search: SearchResult,
    ) -> None:
        """Set every fitted attribute that is not a factor."""
        assert solution.problem is not None
        for name in ("feature_names_in_", "_documents_left_out"):
            self.__dict__.pop(name, None)
        self.__dict__.update(training.term_attributes)
        self._training, self.ids_, self.lengths_ = training.documents, training.ids, training.original.lengths
        self.levels_, self.designs_ = training.levels, list(training.original.designs)
        self.sample_weight_, self.n_outliers_ = training.sample_weight, training.outlier_count
        self.max_rank_, self.likelihood_ = training.options.max_rank, settings.likelihood
        self.path_, self.path_spectrum_ = search.path, search.spectrum
        block, *level_blocks = solution.problem.blocks
        self.edge_, self.lam_ = float(block.edge), settings.penalty.lam or float(block.lam)
        self.strength_ = float(search.strength or self.lam_ / self.edge_)
        self.level_penalty_ = tuple(float(level.lam / block.lam) for level in level_blocks)
        self.objective_ = float(solution.objective)
        self.gap_ = float(solution.gap) if solution.gap < np.inf else None
        self.status_, self.converged_ = str(Status(solution.status)), bool(solution.converged)
        self.singular_values_, self.rank_ = singular_values, len(singular_values)
        self.n_iter_ = int(solution.steps)
        history = pd.DataFrame(solution.history._asdict(), dtype=float)[: self.n_iter_].astype({"rank": int})
        self.history_ = history.rename_axis("step").reset_index()
        later_half = history["objective"].to_numpy()[len(history) // 2 :]
        self.remaining_ = float(max(later_half[0] - later_half[-1], 0)) if self.gap_ is None else None

    def _set_factors(self, solution: Solution, training: TrainingSet) -> None:
        """Set the factors, in the user's order of rows and columns."""
        basis, table, (documents, *effects) = solution.basis, training.table, solution.point.blocks

        def restore_terms(array: Any) -> np.ndarray:
            restored = np.zeros((self.n_features_in_, *array.shape[1:]), array.dtype)
            restored[training.term_indices] = array
            return restored

        totals = restore_terms(training.row_weights @ table.counts)
        shares = totals if table.missing is None else restore_terms(basis.shares).astype(np.float64)
        self.components_ = np.ascontiguousarray(restore_terms(documents.right).T)
        self.unigram_ = shares / shares.sum()
        self.center_, self.term_parameters_ = restore_terms(basis.center), restore_terms(basis.parameters)
        self.term_parameters_[totals == 0] = basis.parameters.mean(axis=0)
        is_rare, min_probability = find_rare_terms(training, totals)
        logits = documents.left[:_NORMALIZER_SAMPLE_ROWS] @ documents.right.T + basis.center
        min_center = special.logsumexp(logits, axis=1).mean() + np.log(min_probability)
        is_rare &= (totals == 0) | (self.center_ < min_center)
        self.center_[is_rare] = min_center
        self.effects_ = [Factors(effect.left, restore_terms(effect.right)) for effect in effects]
        self.fold_in_: dict[str, Any] = {
            "doc_power": float(basis.doc_power),
            "mean_length": float(basis.mean_length),
            "length_prior": basis.length_prior and LengthPrior(*map(float, basis.length_prior)),
            "tol": embedding.choose_tolerance(training.options.tol, basis.right.size, basis.right.dtype),
        }
        self.level_means_ = regress_on_levels(table.designs, documents.left, training.row_weights)
        self.embedding_ = (documents.left - self._get_group_means(table.designs, table.lengths))[
            training.row_indices
        ]
        self.offsets_ = np.asarray(solution.offsets)[training.row_indices]
        # Embed the rows that are empty or of weight zero; and all of them, if a fitted center was raised.
        if len(excluded := np.flatnonzero((training.row_indices < 0) | totals[is_rare].any())):
            rows = training.original.select_rows(excluded)
            self.embedding_[excluded] = self._embed_documents(rows) if rows.counts.nnz else 0
            self.offsets_[excluded] = self._compute_offsets(rows)

    def fit_transform(
        self, X: Any, y: Any = None, metadata: Any = None, sample_weight: Any = None, offsets: Any = None
    ) -> np.ndarray:
        """Fit, and return the training rows' embedding, as `transform` would. See `fit` for the arguments."""
        return self._fit_model(X, metadata, sample_weight, offsets, needs_embedding=True).embedding_.copy()

    def transform(
        self, X: Any, metadata: Any = None, keep: Sequence[str] | str = (), offsets: Any = None
    ) -> np.ndarray:
        """Embed each document on its own, with the effects of its levels subtracted.

        Args:
            X: the documents.
            metadata: the levels' columns, where `X` has none.
            keep: names of levels whose effects stay, as further columns.
            offsets: as in `fit`.
        """
        table, names = self._read_documents(X, metadata, offsets), list(self.get_feature_names_out())
        levels = [self._get_level_index(name) for name in ([keep] if isinstance(keep, str) else keep)]
        for index in levels:
            names += [f"{self.levels_[index].name}_{k}" for k in range(self.effects_[index].left.shape[1])]
        formatter = _OutputFormatter(self._embed_documents(table, levels), names)
        return formatter.set_output(**getattr(self, "_sklearn_output_config", {})).transform(X)

    def transform_file(self, source: Any, batch_size: int = 10_000, **options: Any) -> Iterator[pd.DataFrame]:
        """Embed a file of any size, a batch at a time. Each table has a row for each document, under its id.

        Args:
            source: a path, as for `read_corpus`.
            batch_size: the number of documents in a batch.
            options: how to read it, as for `read_corpus`.
        """
        check_is_fitted(self)
        batch_size = check_integer("batch_size", batch_size)
        for corpus in read_batches(source, self.vocabulary_, self.encoder_, batch_size, **options):
            yield pd.DataFrame(
                np.asarray(self.transform(corpus)), pd.Index(corpus.ids, name="id")
            ).add_prefix("dim")

    def distributions(self, X: Any = None, metadata: Any = None, offsets: Any = None) -> Softmax:
        """Return the term distributions of `X`, or of the training rows, in factored form."""
        check_is_fitted(self)
        if X is None:
            self._check_documents("distributions() with no documents")
            left = self._append_level_columns(
                self.embedding_ + self._get_group_means(self.designs_, self.lengths_), self.designs_
            )
        else:
            left = self._fold_in(self._read_documents(X, metadata, offsets))
        return Softmax(left, np.hstack([self.components_.T, *(e.right for e in self.effects_)]), self.center_)

    def predict_proba(self, X: Any, metadata: Any = None, offsets: Any = None) -> np.ndarray:
        """Return a distribution over the terms for each document: the softmax of its logits."""
        return self.distributions(X, metadata, offsets).probabilities()

    def perplexity(self, observed: Any, heldout: Any, metadata: Any = None, offsets: Any = None) -> float:
        """Embed `observed`, and return exp of minus the mean log-probability of a token of `heldout`."""
        predicted, heldout = (
            self.distributions(observed, metadata, offsets),
            self._validate_new_counts(heldout),
        )
        check_same_rows(len(predicted.left), heldout)
        return perplexity(predicted.probabilities, heldout)

    def score(self, X: Any, y: Any = None, metadata: Any = None, offsets: Any = None) -> float:
        """Return the mean log-probability of half of each document's tokens, given the other half.

        Under a likelihood of cells, it is that of a quarter of its cells given the rest, per token.
        """
        table, basis = self._read_documents(X, metadata, offsets), self._get_basis(slice(None))[0]
        observed, heldout = split_rows(table, by_cell=not basis.likelihood.is_normalized)
        scores = embedding.score_table(
            basis, heldout, self._fold_in(observed), self._compute_offsets(observed)
        )
        return compute_mean_log_probability(scores, heldout.counts)

    def log_probabilities(self, X: Any, metadata: Any = None, offsets: Any = None) -> np.ndarray:
        """Return documents x terms: the log-probability of each count, given the document's embedding.

        The masked cells of a masked array are excluded from the embedding, and the counts under them are
        scored.
        """
        table, basis = self._read_documents(X, metadata, offsets), self._get_basis(slice(None))[0]
        counts = (
            table.counts
            if table.missing is None
            else self._validate_new_counts(np.nan_to_num(np.ma.getdata(X)))
        )
        return embedding.compute_cell_log_probabilities(
            basis, self._fold_in(table), self._compute_offsets(table), counts
        )

    def term_entropy(self, X: Any, metadata: Any = None, offsets: Any = None) -> sparse.csr_array:
        """Return the surprisal of each count above zero, in nats, given its document's subject and length.

        A document's largest entries are its surprising words. Under `likelihood="katz"` this is Powers' term
        entropy, which allows for the repeats that a word usually has.
        """
        table, basis = self._read_documents(X, metadata, offsets), self._get_basis(slice(None))[0]
        left, offsets, result = self._fold_in(table), self._compute_offsets(table), table.counts.copy()
        block_rows = max(_BLOCK_CELLS // table.shape[1], 1)
        for first in range(0, len(left), block_rows):
            rows = slice(first, first + block_rows)
            counts = table.counts[rows]
            log_probabilities = embedding.compute_cell_log_probabilities(
                basis, left[rows], offsets[rows], counts
            )
            result.data[result.indptr[first] :][: counts.nnz] = -log_probabilities[counts.nonzero()]
        return result

    def level_terms(self, level: str | None = None, n_terms: int = 10) -> pd.DataFrame:
        """Return the terms that distinguish each group of a level, or of all the levels.

        `effect` is what the group adds to the term's logit; a covariate's is for one standard deviation.
        Terms are ranked by their share of the divergence of the group's distribution from the unigram.
        """
        check_is_fitted(self)
        n_terms, rows = check_integer("n_terms", n_terms), []
        for index in range(len(self.levels_)) if level is None else [self._get_level_index(level)]:
            left, right = self.effects_[index]
            if self.level_means_:
                left, right = (
                    np.hstack([left, self.level_means_[index]]),
                    np.hstack([right, self.components_.T]),
                )
            for group, coordinates in zip(self.levels_[index].groups, left, strict=True):
                effects = right @ coordinates
                effects = effects - self.unigram_ @ effects
                scores = self.unigram_ * np.exp(effects - effects.max()) * effects
                for term in np.argsort(-scores, kind="stable")[: min(n_terms, np.sum(scores > 0))]:
                    name = term if self.vocabulary_ is None else self.vocabulary_[term]
                    rows.append((self.levels_[index].name, group, name, effects[term]))
        return pd.DataFrame(rows, columns=["level", "group", "term", "effect"])

    def topics(
        self,
        k: int = 20,
        *,
        seeds: Mapping[str, Any] | None = None,
        without: Any = None,
        corpus: Any = None,
    ) -> Topics:
        """Return `k` topics: a mixture that starts from this model, and is fitted to the documents' tokens.

        Metadata has no part in them, unless `without` names some. So a model with levels or covariates is
        first fitted again without those. One whose automatic strength left too low a rank is fitted again at
        a lower one.

        Args:
            k: the number of topics, up to 2,000.
            seeds: names, each with words that a topic should be about. "immigra*" matches by prefix.
            without: a column of the metadata, or a value for each document, such as its author, book or
                batch. The words that set these groups apart are kept out of the topics.
            corpus: the documents to fit the topics to; by default, those of the fit. A loaded model lacks
                them, so it requires this argument.

        Example:
            >>> import jaxtn
            >>> texts = ["cats chase mice", "mice fear cats", "banks lend money", "money fills banks"] * 4
            >>> topics = jaxtn.TraceNormModel(0.5).fit(texts).topics(2, seeds={"Pets": ["cats"]})
            >>> sorted(topics.top_terms(2)[topics.number("Pets")])
            ['cats', 'mice']
        """
        return extract_topics(self, k, seeds, without, corpus)

    def compare_topics(
        self,
        ks: Sequence[int] = (5, 10, 20, 40),
        *,
        seeds: Mapping[str, Any] | None = None,
        without: Any = None,
        corpus: Any = None,
    ) -> pd.DataFrame:
        """Return a row for each number of topics, with the figures by which to defend a choice.

        The columns are topics; perplexity, on a fifth of the documents that neither the topics nor their
        start were fitted to; the means of coherence, exclusivity and stability, and least_stability, over
        the topics that `topics(k)` returns; and found, the number of those that have a share.

        Args:
            ks: the numbers of topics.
            seeds: as in `topics`.
            without: as in `topics`.
            corpus: as in `topics`.

        Example:
            >>> import jaxtn
            >>> from jaxtn.corpus import sample_corpus
            >>> jaxtn.TraceNormModel(1.0).fit(sample_corpus(100)).compare_topics([2, 4])["topics"].tolist()
            [2, 4]
        """
        return compare_topic_counts(self, ks, seeds, without, corpus)

    @property
    def solution_(self) -> Solution:
        """The fit as a `Solution`, for `jaxtn.heldout_score` or as the `init` of `jaxtn.solve`."""
        left, basis = self.distributions().left, self._get_basis(slice(None))[0]
        blocks = Factors(left[:, : self.rank_], self.components_.T), *self.effects_
        statuses = {str(status): status for status in Status}
        return Solution(
            objective=np.float64(self.objective_),
            gap=np.float64(np.inf if self.gap_ is None else self.gap_),
            status=np.int32(statuses[self.status_]),
            steps=np.int32(self.n_iter_),
            ranks=tuple(np.int32(factors.left.shape[1]) for factors in blocks),
            history=History(*(self.history_[name].to_numpy(left.dtype) for name in History._fields)),
            embedding=left,
            offsets=self.offsets_,
            basis=basis,
            point=Point(blocks, np.where(self.unigram_ > 0, self.center_, -np.inf), self.term_parameters_),
        )

    def _read_documents(self, X: Any, metadata: Any, offsets: Any) -> Table:
        """Return new documents as a table in the model's terms and levels."""
        check_is_fitted(self)
        X, missing = split_missing(X)
        counts = self._validate_new_counts(X := normalize_input(X))
        metadata = get_metadata(X, metadata, counts.shape[0])
        designs = tuple(level.build_design(metadata) for level in self.levels_)
        return Table(counts, designs, missing, check_offsets(offsets, counts.shape[0]))

    def _get_basis(self, terms: Any = None) -> tuple[Basis, Any]:
        """Return the model over some columns, by default those with training tokens; and those columns."""
        terms = np.flatnonzero(self.unigram_) if terms is None else terms
        right = np.hstack([self.components_.T[terms], *(effect.right[terms] for effect in self.effects_)])
        basis = Basis(
            likelihood=self.likelihood_,
            right=right,
            free_mask=(np.arange(right.shape[1]) < self.rank_).astype(right.dtype),
            center=self.center_[terms],
            parameters=self.term_parameters_[terms],
            shares=self.unigram_[terms],
            lam=self.lam_,
            doc_power=self.fold_in_["doc_power"],
            mean_length=self.fold_in_["mean_length"],
            length_prior=self.fold_in_["length_prior"],
        )
        return basis, terms

    def _restrict_to_basis(self, table: Table) -> tuple[Basis, Table]:
        basis, terms = self._get_basis()
        return basis, table.select_terms(terms) if len(terms) < table.shape[1] else table

    def _fold_in(self, table: Table) -> np.ndarray:
        """Return the rows' own columns, then each level's."""
        left = self._append_level_columns(np.zeros((table.shape[0], self.rank_)), table.designs)
        return (
            embedding.embed_rows(*self._restrict_to_basis(table), self.fold_in_["tol"], left)[0]
            if self.rank_
            else left
        )

    def _compute_offsets(self, table: Table) -> np.ndarray:
        return embedding.compute_row_offsets(*self._restrict_to_basis(table))

    def _embed_documents(self, table: Table, kept_levels: Sequence[int] = ()) -> np.ndarray:
        """Return the rows' own columns without their groups' means, then the columns of `kept_levels`."""
        own, *levels = np.split(
            self._fold_in(table), np.cumsum([self.rank_, *(e.left.shape[1] for e in self.effects_)]), axis=1
        )
        own = own - self._get_group_means(table.designs, table.counts @ self.unigram_, kept_levels)
        return np.hstack([own, *(levels[index] for index in kept_levels)])

    def _append_level_columns(self, own: np.ndarray, designs: Sequence[sparse.csr_array]) -> np.ndarray:
        level_columns = (design @ effect.left for design, effect in zip(designs, self.effects_, strict=True))
        return np.hstack([own, *level_columns], dtype=self.components_.dtype)

    def _get_group_means(
        self, designs: Sequence[sparse.csr_array], lengths: np.ndarray, kept_levels: Sequence[int] = ()
    ) -> Any:
        """Return the part of rows' own factors that their groups explain. An empty row has none."""
        pairs = enumerate(zip(designs, self.level_means_, strict=False))
        parts = (
            (design @ means).astype(means.dtype)
            for index, (design, means) in pairs
            if index not in kept_levels
        )
        return sum(part * (lengths > 0)[:, None] for part in parts)

    def _get_level_index(self, name: str) -> int:
        names = [level.name for level in self.levels_]
        if name not in names:
            raise ValueError(f"there is no level {name!r}: this model has {names or 'none'}")
        return names.index(name)

    def _get_stored_state(self) -> dict[str, Any]:
        """Exclude the training rows, and their covariates."""
        pairs = zip(self.levels_, self.designs_, strict=True)
        designs = [
            design if level.means is None else sparse.csr_array(design.shape) for level, design in pairs
        ]
        return vars(self) | {"_training": None, "designs_": designs}

    @staticmethod
    def _migrate_state(state: dict[str, Any], version: int) -> dict[str, Any]:
        if version < 2:
            state["term_parameters_"] = state["components_"].T[:, :0]
            state = {
                "likelihood": "multinomial",
                "warm_start": False,
                "remaining_": None,
                "level_means_": [],
            } | state
        likelihood = state.get("likelihood_") or resolve_parameter("likelihood", state["likelihood"])
        lengths, mean_length = state["lengths_"], state["fold_in_"]["mean_length"]
        factors = np.broadcast_to(state["level_penalty"], len(state["levels_"])) * (
            state.get("level_ratios_") or 1
        )
        offsets = np.log(np.where(lengths > 0, lengths, 0.5) / mean_length) * (not likelihood.is_normalized)
        return state | {
            "penalty": "tracenorm",
            "likelihood_": likelihood,
            "fold_in_": state["fold_in_"] | {"length_prior": LengthPrior(mean_length)},
            "level_penalty_": tuple(factors.tolist()),
            "offsets_": offsets.astype(state["components_"].dtype),
            "sample_weight_": None,  # These versions did not record the weights.
            "n_outliers_": None,
        }

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        notes = [describe_rank_limit(self)] if vars(self).get("status_") == "rank-limited" else []
        if outlier_count := vars(self).get("n_outliers_"):
            notes.append(f"{outlier_count} outlier row(s) down-weighted: see sample_weight_")
        return "  # ".join([super().__repr__(N_CHAR_MAX), *notes])

    @property
    def _n_features_out(self) -> int:
        return self.rank_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = [np.dtype(self.dtype).name]
        return tags


# scikit-learn's wrapper would name the columns without knowing `keep`, so `transform` formats its own result.
TraceNormModel.transform = TraceNormModel.transform.__wrapped__  # type: ignore[attr-defined, method-assign]


class _OutputFormatter(TransformerMixin):
    """Puts named columns in the container that `set_output` or `set_config` asks for."""

    def __init__(self, values: np.ndarray, names: list[str]) -> None:
        self.values, self.names = values, names

    def transform(self, X: Any) -> Any:
        return self.values

    def get_feature_names_out(self) -> np.ndarray:
        return np.array(self.names, dtype=object)


def describe_rank_limit(model: TraceNormModel) -> str:
    """Describe a fit whose rank constraint is active."""
    estimate = (
        ""
        if model.remaining_ is None
        else f"; more steps would gain about {model.remaining_:.1g} nats per token"
    )
    return f"rank capped at {model.max_rank_}, so no rank was found and the fit is not certified{estimate}"
