"""The base class of the estimators: input validation, saving and scikit-learn's tags."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxtn import storage
from jaxtn.corpus import Corpus, Encoder, check_counts, is_text_input, read_corpus
from jaxtn.corpus.checks import convert_to_pandas, is_bag_of_words
from jaxtn.corpus.encoder import NO_ENCODER_MESSAGE
from jaxtn.estimators.parameters import check_integer
from jaxtn.scoring.ranking import find_top_positive

PARTIAL_WARNING = "this result is partial, because its fit was interrupted; run the fit again to complete it"
_get_prefixed_names = ClassNamePrefixFeaturesOutMixin.get_feature_names_out


class CountEstimator(BaseEstimator):
    """Base of the estimators, which accept a Corpus, texts, an AnnData, or counts in any common container.

    To support `save(documents=False)`, a subclass lists in `_document_attributes` its fitted attributes that
    have one row per training document. One that requires them states the reason in `_needs_documents`.
    An estimator counts as fitted once it has the attribute that `_fitted_attribute` names.

    Attributes:
        n_features_in_: the number of terms.
        vocabulary_: the terms, or None after a fit on unnamed columns.
        encoder_: the Encoder for raw text, or None after a fit on counts.
        has_documents_: False for a model that was saved with `documents=False`.
    """

    n_features_in_: int
    vocabulary_: np.ndarray | None
    encoder_: Encoder | None
    _document_attributes: ClassVar[tuple[str, ...] | None] = None
    _needs_documents: ClassVar[str] = "it does not declare which of its attributes describe documents"
    _fitted_attribute: ClassVar[str] = "n_features_in_"
    _documents_left_out = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if getattr(cls, "get_feature_names_out", None) is _get_prefixed_names:
            cls.get_feature_names_out = _get_component_names

    def save(self, path: storage.PathLike, documents: bool = True) -> None:
        """Write the fitted model to one file, atomically. `jaxtn.load` opens it.

        Args:
            path: the file. A model whose fit was interrupted cannot replace a complete one.
            documents: False excludes every attribute that has one row per training document, for sharing. By
                default the file contains their ids and embeddings, from which their words can be inferred.

        Example:
            >>> import jaxtn
            >>> model = jaxtn.LSA(2).fit(["cats chase mice", "dogs chase cats", "stocks and bonds"])
            >>> model.save("shared.jaxtn", documents=False)
            >>> shared = jaxtn.load("shared.jaxtn")
            >>> shared.embedding_.shape, shared.transform(["cats"]).shape
            ((0, 2), (1, 2))
        """
        check_is_fitted(self)
        storage.write(path, self if documents else self._drop_documents())

    @property
    def has_documents_(self) -> bool:
        """Whether the model contains its per-document attributes."""
        check_is_fitted(self)
        return not self._documents_left_out

    @property
    def _is_partial(self) -> bool:
        """Whether the fit, or that of a nested model, was interrupted."""
        return vars(self).get("status_") == "interrupted" or any(
            isinstance(value, CountEstimator) and value._is_partial for value in vars(self).values()
        )

    def _drop_documents(self) -> Self:
        """Return a shallow copy without the per-document attributes."""
        if self._document_attributes is None:
            raise ValueError(
                f"a {type(self).__name__} cannot be saved without its documents: {self._needs_documents}"
            )
        result = copy.copy(self)
        for name, value in vars(self).items():
            if name in self._document_attributes:
                value = _drop_rows(value)
            elif isinstance(value, CountEstimator):
                value = value._drop_documents()
            setattr(result, name, value)
        result._documents_left_out = True
        return result

    def _check_documents(self, purpose: str) -> None:
        """Raise ValueError if the training rows, which `purpose` requires, were not saved."""
        if not self.has_documents_:
            raise ValueError(
                f"{purpose} needs the training documents, and this model was saved without them "
                "(documents=False, or --no-documents)"
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._fitted_attribute)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = True
        return tags

    def _validate_training_counts(self, X: Any) -> sparse.csr_array:
        """Return the training counts and record their columns. The result may share memory with `X`."""
        X = normalize_input(X)
        if is_text_input(X):
            X = read_corpus(X)
        counts = check_counts(X)
        if not counts.nnz:
            raise ValueError("the corpus is empty: every count is zero")
        self.n_features_in_ = counts.shape[1]
        self.vocabulary_, self.encoder_ = (X.vocabulary, X.encoder) if isinstance(X, Corpus) else (None, None)
        for name in ("feature_names_in_", "_documents_left_out"):
            self.__dict__.pop(name, None)
        if (names := _get_column_names(X)) is not None:
            self.vocabulary_ = self.feature_names_in_ = names
        return counts

    def _validate_new_counts(self, X: Any) -> sparse.csr_array:
        """Return counts in the fitted columns: texts are encoded, and named columns matched by name."""
        check_is_fitted(self)
        if self._is_partial:
            warnings.warn(PARTIAL_WARNING, ConvergenceWarning, stacklevel=3)
        if is_bag_of_words(X := normalize_input(X)):
            X = self._convert_bags(X)
        if is_text_input(X):
            if self.encoder_ is None:
                raise ValueError(NO_ENCODER_MESSAGE)
            return self.encoder_.encode(X)
        if (names := _get_column_names(X)) is not None and self.vocabulary_ is not None:
            X = Corpus(X, names).align_terms(self.vocabulary_)
            if missing_count := len(set(self.vocabulary_) - set(names)):
                message = f"{missing_count:,} of the model's terms have no column in X, and count as 0"
                warnings.warn(message, stacklevel=3)
        elif names is not None and set(X.columns) == set(range(len(names))):
            X = X.sort_index(axis="columns")
        elif isinstance(X, Corpus):
            X = X.align_terms(self.vocabulary_, self.encoder_)
        counts = check_counts(X)
        if counts.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {counts.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: the columns must be the terms of the fit"
            )
        return counts

    def _convert_bags(self, bags: Any) -> Any:
        """Bags of words declare no width, so pad them. Without a vocabulary, ignore the unknown indices."""
        counts = check_counts(bags)
        if self.vocabulary_ is not None and all(map(str.isdigit, self.vocabulary_)):  # Named by index.
            return Corpus(counts, range(counts.shape[1]))
        if self.vocabulary_ is None or counts.shape[1] < self.n_features_in_:
            counts.resize(counts.shape[0], self.n_features_in_)
        return counts

    def _get_term_names(self) -> np.ndarray:
        return np.arange(self.n_features_in_) if self.vocabulary_ is None else self.vocabulary_

    def _find_top_terms(self, weights: np.ndarray, n_terms: int) -> list[list[Any]]:
        """Return each row's terms with the largest positive `weights`."""
        return find_top_positive(weights, self._get_term_names(), check_integer("n_terms", n_terms))

    def _find_term_column(self, term: Any) -> int:
        """Return the column of a term, of a word that the encoder maps to one, or with an index."""
        if not isinstance(term, str):
            return check_integer("term", term, 0, "a word", self.n_features_in_ - 1)
        columns = np.flatnonzero(self._get_term_names().astype(str) == term)
        if not len(columns) and self.encoder_ is not None and len(term.split()) == 1:
            columns = self.encoder_.encode([term]).indices
        if len(columns) != 1:
            raise ValueError(f"{term=} is not in the vocabulary; it may be a stop word, or too rare")
        return int(columns[0])


def _get_component_names(self: Any, input_features: Any = None) -> np.ndarray:
    """Return the names of the output columns. `input_features` is ignored if it names a column of texts."""
    is_text_model = getattr(self, "encoder_", None) is not None
    return _get_prefixed_names(self, None if is_text_model else input_features)


def normalize_input(X: Any) -> Any:
    """Convert an AnnData to a Corpus, any data frame to that of pandas, and another iterable to a list.

    A table whose only column contains texts, as a ColumnTransformer passes it, becomes that column.
    """
    if hasattr(type(X), "obs_names") and hasattr(type(X), "var_names"):
        return read_corpus(X)
    if isinstance(X := convert_to_pandas(X), pd.DataFrame | np.ndarray) and X.shape[1:] == (1,):
        column = X.iloc[:, 0] if isinstance(X, pd.DataFrame) else X[:, 0]
        return column if is_text_input(column) else X
    is_stream = isinstance(X, Iterable) and not (isinstance(X, Sequence | Mapping) or hasattr(X, "shape"))
    return list(X) if is_stream else X


def get_metadata(X: Any, metadata: Any, row_count: int) -> pd.DataFrame:
    """Return `metadata`, a data frame or mapping of columns; or else that of a Corpus; or else no columns."""
    if metadata is None:
        return X.metadata if isinstance(X, Corpus) else pd.DataFrame(index=range(row_count))
    metadata = pd.DataFrame(convert_to_pandas(metadata))
    if len(metadata) != row_count:
        raise ValueError(f"X has {row_count:,} documents, but the metadata has {len(metadata):,} rows")
    return metadata


def _drop_rows(value: Any) -> Any:
    """Return an array or table, or a list of them, with no rows; and None for anything else."""
    if isinstance(value, list):
        return [part for part in map(_drop_rows, value) if part is not None]
    if sparse.issparse(value):
        return sparse.csr_array((0, value.shape[1]), dtype=value.dtype)
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index):  # A categorical dtype lists its values.
        return value[:0].astype(object)
    return np.array(value[:0]) if getattr(value, "shape", ()) else None


def _get_column_names(X: Any) -> np.ndarray | None:
    """Return a DataFrame's column names as strings, or None if they are the default indices."""
    if not isinstance(X, pd.DataFrame) or X.columns.equals(pd.RangeIndex(X.shape[1])):
        return None
    return np.array([str(name) for name in X.columns], dtype=object)
