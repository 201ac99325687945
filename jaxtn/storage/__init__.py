"""Saved files: the archive, the values in it, and replacing a file atomically."""

from jaxtn.storage.archive import FORMAT_VERSION, StorageError, is_complete_file, read, write
from jaxtn.storage.atomic import PathLike, atomic_path
from jaxtn.storage.values import storable

__all__ = [
    "FORMAT_VERSION",
    "PathLike",
    "StorageError",
    "atomic_path",
    "is_complete_file",
    "read",
    "storable",
    "write",
]
