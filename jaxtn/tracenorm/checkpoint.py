"""Checkpoints: the results of a job's finished stages, by key, and a snapshot of the running one."""

import hashlib
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtn import __version__, storage
from jaxtn.linalg.devices import copy_to_host
from jaxtn.tracenorm.data import Table
from jaxtn.tracenorm.solution import Solution, WarmStart

_SAVE_INTERVAL_SECONDS = 10.0
_MIN_WORK_PER_SAVE = 20  # The interval is also at least this many times the duration of a save.
_deferred_checkpoints: ContextVar[list[Checkpoint] | None] = ContextVar("deferred_checkpoints", default=None)


class Checkpoint:
    """The saved progress of one job.

    Args:
        path: the file. `{}` in its name stands for a fingerprint of the data and settings.
        identity: the result of `describe_job`. A file from another job is rejected.
        keep: whether the file outlives the job, unless its name has a fingerprint.
    """

    def __init__(self, path: storage.PathLike, identity: dict[str, str], keep: bool = False) -> None:
        fingerprint = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
        self.path = Path(path).with_name(Path(path).name.replace("{}", fingerprint))
        self.results: dict[str, Any] = {}
        self._identity, self._has_fingerprint = identity, self.path != Path(path)
        self._keep = keep and not self._has_fingerprint
        self._snapshot: tuple[str, WarmStart] | None = None
        self._next_save_time, self._has_failed = time.monotonic() + _SAVE_INTERVAL_SECONDS, False

    def load(self) -> Checkpoint:
        """Read the file if it exists. Otherwise check that the first host can write it."""
        if not self.path.exists():
            if jax.process_index() == 0 and not os.access(self.path.parent, os.W_OK):
                raise ValueError(
                    f"cannot write the checkpoint {self.path}: its directory is missing or read-only"
                )
            return self
        try:
            content = storage.read(self.path)
        except storage.StorageError as error:
            if not self._has_fingerprint:  # It may be some other file of the user's.
                raise ValueError(
                    f"{error}. To start again, delete it, or choose another checkpoint"
                ) from None
            warnings.warn(f"the checkpoint {self.path} is damaged, so the job starts again", stacklevel=2)
            return self
        if not isinstance(content, dict) or "identity" not in content:
            raise ValueError(f"{self.path} is not a checkpoint: choose another path")
        for name, value in self._identity.items():
            if content["identity"].get(name) != value:
                raise ValueError(
                    f"the checkpoint {self.path} differs from this job in its {name}: delete it, or choose "
                    "another path"
                )
        self.results, self._snapshot = content["results"], content["snapshot"]
        return self

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def get_snapshot(self, key: str) -> WarmStart | None:
        """Return the saved point of the stage `key`, if that was the running stage."""
        return self._snapshot[1] if self._snapshot and self._snapshot[0] == key else None

    def set_snapshot(self, key: str, solution: Solution) -> None:
        start = WarmStart.from_solution(solution)._replace(steps=None, history=None)
        self._snapshot = key, jax.tree.map(np.asarray, copy_to_host(start))

    def add_results(self, results: dict[str, Any]) -> None:
        """Record the results of a finished stage, which replace its snapshot."""
        self.results, self._snapshot = self.results | results, None

    def save(self) -> None:
        """Write the file, on the first host. A failure loses only the checkpoint, not the job."""
        start_time = time.monotonic()
        try:
            if jax.process_index() == 0:
                content = {"identity": self._identity, "results": self.results, "snapshot": self._snapshot}
                storage.write(self.path, content, mode=0o600)  # It has every document's factors.
        except OSError as error:
            if not self._has_failed:
                warnings.warn(
                    f"cannot write the checkpoint {self.path}; continuing without it: {error}", stacklevel=2
                )
            self._has_failed = True
        duration = time.monotonic() - start_time
        self._next_save_time = start_time + max(_SAVE_INTERVAL_SECONDS, _MIN_WORK_PER_SAVE * duration)

    def close(self) -> None:
        """Finish the job: save the file or delete it, or leave that to `defer_checkpoint_removal`."""
        if self._keep:
            self.save()
        elif (deferred := _deferred_checkpoints.get()) is not None:
            deferred.append(self)
        elif jax.process_index() == 0:
            with suppress(OSError):
                self.path.unlink()


def describe_job(table: Table, weights: np.ndarray, settings: Any) -> dict[str, str]:
    """Return what must be unchanged for a job to resume."""
    digest = hashlib.sha256(weights)
    for matrix in (table.counts, *table.get_annotations()):
        for array in (matrix.data, matrix.indices.astype("i4", copy=False), matrix.indptr.astype("i8")):
            digest.update(array)
    return {
        "data": digest.hexdigest(),
        "settings": repr(settings),
        "release": f"{__version__}/{storage.FORMAT_VERSION}",
    }


@contextmanager
def defer_checkpoint_removal() -> Iterator[None]:
    """Keep the checkpoints of the jobs in this block until it ends. If it fails, a rerun needs no new fit."""
    checkpoints: list[Checkpoint] = []
    token = _deferred_checkpoints.set(checkpoints)
    try:
        yield
    except BaseException:
        for checkpoint in checkpoints:
            checkpoint.save()
        raise
    finally:
        _deferred_checkpoints.reset(token)
    for checkpoint in checkpoints:
        checkpoint.close()
