"""Open a saved model."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from jaxtn import storage
from jaxtn.estimators.base import PARTIAL_WARNING


def load(path: storage.PathLike, tokenizer: Callable[[str], Iterable[str]] | None = None) -> Any:
    """Open what the `save` of an estimator, a sweep or topics wrote. A partial result gives a warning.

    Args:
        path: the saved file.
        tokenizer: your own tokenizer, if the model was fitted with one: code is never saved.

    Example:
        >>> import jaxtn
        >>> jaxtn.KatzModel().fit(["cats chase cats", "dogs chase cats"]).save("katz.jaxtn")
        >>> jaxtn.load("katz.jaxtn").vocabulary_.tolist()
        ['cats', 'chase', 'dogs']
    """
    saved = storage.read(path, tokenizer)
    if not hasattr(type(saved), "save"):
        raise storage.StorageError(f"{path} contains a checkpoint, not a model")
    if getattr(saved, "_is_partial", False):
        warnings.warn(PARTIAL_WARNING, ConvergenceWarning, stacklevel=2)
    return saved
