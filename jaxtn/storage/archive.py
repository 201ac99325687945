"""The versioned file of arrays and JSON that stores models and checkpoints.

A file is a zip archive of `manifest.json` and one `.npy` member for each numeric array. Nothing is
pickled: the only classes that a file can name are those marked `@storable`.
"""

import json
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtn import __version__
from jaxtn.storage.atomic import PathLike, atomic_path
from jaxtn.storage.values import decode_value, encode_value

FORMAT_VERSION = 3
_MANIFEST = "manifest.json"


class StorageError(ValueError):
    """A file is damaged, is not a jaxtn file, or comes from a later release."""


def write(path: PathLike, value: Any, *, mode: int | None = None) -> None:
    """Save a tree of scalars, containers, arrays, tables and storable objects, atomically.

    Args:
        path: the file to write.
        value: what to save. If its `_is_partial` is true, as after Ctrl-C, it cannot replace a full one.
        mode: the file's permission bits, as in `atomic_path`.

    Example:
        >>> write("values.jaxtn", {"terms": ("cat", "dog")})
        >>> read("values.jaxtn")
        {'terms': ('cat', 'dog')}
    """
    is_partial = bool(getattr(value, "_is_partial", False))
    if is_partial and is_complete_file(path):
        raise FileExistsError(f"a partial result cannot replace {path}; delete it, or pass another path")
    arrays: list[np.ndarray] = []
    manifest = {
        "format": "jaxtn",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "partial": is_partial,
        "content": encode_value(value, arrays),
    }
    with atomic_path(path, mode) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, allow_nan=False), zipfile.ZIP_DEFLATED, 1)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: PathLike, function: Callable[..., Any] | None = None) -> Any:
    """Load what `write` saved.

    Args:
        path: the file to read.
        function: the custom tokenizer of the saved model. Functions are not serialized.
    """
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                if corrupt_member := archive.testzip():  # Before any array header is trusted.
                    raise zipfile.BadZipFile(f"{corrupt_member} fails its checksum")
                manifest = json.loads(archive.read(_MANIFEST))
                if (version := manifest["version"]) > FORMAT_VERSION:
                    raise StorageError(f"{path} has format {version=} > {FORMAT_VERSION}; upgrade jaxtn")
                old_version = version if version < FORMAT_VERSION else None
                return decode_value(manifest["content"], archive, function or _require_tokenizer, old_version)
        except StorageError, MemoryError, ImportError:
            raise
        except Exception as error:  # An invalid manifest can raise any type in NumPy, pandas or a migration.
            raise StorageError(f"{path} is damaged or is not a jaxtn file: {error}") from error


def is_complete_file(path: PathLike) -> bool:
    """Return whether `path` is a nonempty file other than a saved partial result."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not json.loads(archive.read(_MANIFEST))["partial"]
    except Exception:  # Any file that is not a readable archive counts as complete, and so is kept.
        return True


def _require_tokenizer(*_: Any) -> Any:
    raise ValueError("this model was fitted with your own tokenizer; pass it as load(path, tokenizer=...)")
