"""What Ctrl-C raises in a fit or a sweep."""

from typing import Any


class Interrupted(KeyboardInterrupt):
    """A `KeyboardInterrupt` that carries the best result so far.

    Args:
        partial: the model, whose `status_` is "interrupted", or the unfinished `Sweep`.

    Example:
        >>> import jaxtn
        >>> try:
        ...     model = jaxtn.TraceNormModel(strength=1.0).fit([[4, 2, 0], [3, 3, 1], [0, 1, 5]])
        ... except jaxtn.Interrupted as stop:
        ...     model = stop.partial
    """

    def __init__(self, partial: Any) -> None:
        super().__init__()
        self.partial = partial

    def __reduce__(self) -> tuple[type, tuple[Any]]:  # A worker process sends it to its parent.
        return Interrupted, (self.partial,)
