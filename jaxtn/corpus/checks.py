"""Validation of count matrices. Some phrases in the errors are those that scikit-learn's checks expect."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

# A source may declare this many rows and columns, plus `_SIZE_PER_ENTRY` of each for every entry.
_BASE_ROWS, _BASE_COLUMNS, _SIZE_PER_ENTRY = 2**20, 2**21, 100


def convert_to_pandas(X: Any) -> Any:
    """Return a data frame or series of any library as that of pandas, and anything else unchanged."""
    if isinstance(X, pd.DataFrame | pd.Series | np.ndarray | list | None) or sparse.issparse(X):
        return X
    import narwhals.stable.v2 as nw  # Reading a file should not pay for this import.

    data = nw.from_native(X, pass_through=True, allow_series=True)
    data = data.collect() if isinstance(data, nw.LazyFrame) else data
    if isinstance(data, nw.DataFrame):  # For polars, `to_pandas` would require pyarrow.
        columns = {name: _convert_column(data[name]) for name in data.columns}
        return pd.DataFrame(columns, nw.maybe_get_index(data))
    return pd.Series(_convert_column(data), name=data.name) if isinstance(data, nw.Series) else X


def _convert_column(column: Any) -> Any:
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return column.to_numpy()
    return pd.Series(column.to_list(), dtype=object if column.dtype.is_integer() else None).array


def is_text_input(X: Any) -> bool:
    """Return whether `X` is a sequence of texts or of token lists, as opposed to counts.

    Args:
        X: anything that an estimator accepts.

    Example:
        >>> is_text_input(["a cat", "a dog"]), is_text_input([[1, 0], [0, 2]])
        (True, False)
    """
    if isinstance(X, np.ndarray | pd.Series | pd.Index):
        if X.ndim != 1 or X.dtype.kind not in "OUT":
            return False
    elif not isinstance(X, list | tuple):
        return False
    for item in X:
        if isinstance(item, str):
            return True
        if isinstance(item, list | tuple | np.ndarray) and len(item):
            return isinstance(item[0], str)
    return len(X) > 0 and all(isinstance(item, list) for item in X)


def is_bag_of_words(X: Any) -> bool:
    """Return whether `X` is a list of documents that are lists of (term index, count), as in gensim."""
    if not isinstance(X, list | tuple | pd.Series) or not len(X):
        return False
    nonempty = (bag for bag in X if not isinstance(bag, list | tuple) or bag)
    bag = next(nonempty, [(0, 0)])
    return isinstance(bag, list | tuple) and isinstance(bag[0], list | tuple) and len(bag[0]) == 2


def stack_bags(bags: Any) -> sparse.csr_array:
    """Return a row for each document of (term index, count) pairs, as wide as the largest index requires."""
    try:
        pairs = [np.asarray(bag, np.float64).reshape(len(bag), 2) for bag in bags]
    except (TypeError, ValueError) as error:
        raise ValueError(f"each document must be a list of (term index, count) pairs: {error}") from None
    indices, counts = np.concatenate([np.empty((0, 2)), *pairs]).T
    if len(invalid := indices[~np.isfinite(indices) | (indices < 0) | (indices != np.round(indices))]):
        raise ValueError(f"a term index must be a nonnegative integer, got {invalid[0]:g}")
    check_size(len(pairs), width := int(indices.max(initial=0)) + 1, len(counts))
    offsets = np.cumsum([0, *map(len, pairs)])
    return sparse.csr_array((counts, indices.astype(np.int32), offsets), shape=(len(pairs), width))


def check_size(row_count: int, column_count: int, nnz: int, file_bytes: int | None = None) -> None:
    """Raise ValueError if the file is too small for `nnz`, or nearly all rows or columns would be empty."""
    allowance = _SIZE_PER_ENTRY * nnz
    exceeds_file = file_bytes is not None and nnz > file_bytes
    if exceeds_file or row_count > _BASE_ROWS + allowance or column_count > _BASE_COLUMNS + allowance:
        size = f"{row_count:,} x {column_count:,} with {nnz:,} entries"
        raise ValueError(f"the declared size, {size}, is too large for the source's contents")


def check_counts(X: Any) -> sparse.csr_array:
    """Return documents x terms counts as a float64 CSR array: sorted, with no duplicates or stored zeros.

    Args:
        X: a Corpus, sparse matrix, array, data frame or bags of words, which may contain fractions. It is
            never modified, but the result may share its memory: copy the result before writing to it.

    Example:
        >>> check_counts([[1, 0], [0, 2]]).data
        array([1., 2.])
    """
    X = X.counts if sparse.issparse(vars(X).get("counts") if hasattr(X, "__dict__") else None) else X
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked cells, which only TraceNormModel supports; pass X.filled(0)")
    if isinstance(X := convert_to_pandas(X), pd.DataFrame):
        X = _convert_frame(X)
    elif is_bag_of_words(X):
        X = stack_bags(X)
    elif not sparse.issparse(X):
        X = np.asarray(X)
    _check_dtype_and_shape(X)
    if not sparse.issparse(X):
        X = sparse.csr_array(X if X.dtype.kind in "biu" else X.astype(np.float64, copy=False))
    matrix = X.tocsr() if X.format == "csr" else X.astype(np.float64, copy=False).tocsr()
    data = matrix.data.astype(np.float64, copy=False)
    min_value = data.min(initial=np.inf)
    if not (min_value >= 0 and data.max(initial=0) < np.inf):
        raise ValueError(_describe_invalid_value(matrix))
    if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < matrix.shape[1]:
        raise ValueError(f"X is a corrupt sparse matrix, with entries outside its {matrix.shape[1]} columns")
    is_canonical = min_value > 0 and matrix.has_canonical_format
    counts = sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape, copy=not is_canonical)
    if is_canonical:
        counts.has_canonical_format = True
    else:
        counts.sum_duplicates()
        counts.eliminate_zeros()
    return counts


def _convert_frame(frame: pd.DataFrame) -> Any:
    is_sparse = (isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes)
    if frame.shape[1] and all(is_sparse):
        return frame.sparse.to_coo()
    if any(dtype.kind in "cmM" for dtype in frame.dtypes):
        raise ValueError("Complex data not supported, nor dates: counts must be real numbers")
    try:
        return frame.astype(np.float64).to_numpy()
    except ValueError as error:
        raise ValueError(f"X must be numeric ({error}); pass a table of texts to read_corpus") from error


def _check_dtype_and_shape(X: Any) -> None:
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: counts must be real numbers")
    if X.dtype.kind in "USTmM":
        raise ValueError(f"X must be numeric, got {X.dtype}; pass texts as a list, and a file to read_corpus")
    if X.shape[:1] == (0,):
        raise ValueError(f"X is empty: 0 sample(s) (shape={X.shape}) while a minimum of 1 is required.")
    if X.ndim != 2:
        raise ValueError(
            f"X must be a 2D table of documents x terms, got {X.ndim}D. "
            "Reshape your data with reshape(1, -1) if it is one document."
        )
    if X.shape[1] == 0:
        raise ValueError(f"X is empty: 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")


def _describe_invalid_value(matrix: Any) -> str:
    first = np.flatnonzero(~np.isfinite(matrix.data) | (matrix.data < 0))[0]
    value = matrix.data[first]
    location = f"row {np.searchsorted(matrix.indptr, first, 'right') - 1}, column {matrix.indices[first]}"
    if np.isnan(value):
        return f"the counts contain NaN, first at {location}"
    if np.isinf(value):
        return f"the counts contain an infinite value (infinity), first at {location}"
    return f"Negative values in data: counts cannot be negative, but {location} contains {value:g}"
