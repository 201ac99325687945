"""The memory that the host and each device can still allocate."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np
import psutil
from jax.sharding import Mesh

from jaxtn.linalg.devices import gather_from_hosts, get_device

_MEBIBYTE = 2**20
# By controller, for versions 2 and 1 of Linux's cgroups: the limit, the usage, and the reclaimable cache.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_host_bytes(mesh: Mesh | None) -> int:
    """Return the bytes that this process can still allocate; on several hosts, the minimum."""
    limits = [psutil.virtual_memory().available, *find_cgroup_headroom(), *_find_rlimit_headroom()]
    return _minimize_over_hosts(min(limits), mesh)


def get_available_device_bytes(mesh: Mesh | None) -> int:
    """Return the bytes that each device can still allocate; on several hosts, the minimum."""
    stats = get_device().memory_stats()
    if stats and "bytes_limit" in stats:
        return _minimize_over_hosts(stats["bytes_limit"] - stats["bytes_in_use"], mesh)
    # CPU devices share their host's memory.
    return get_available_host_bytes(mesh) // (1 if mesh is None else len(mesh.local_devices))


def _minimize_over_hosts(byte_count: int, mesh: Mesh | None) -> int:
    return int(gather_from_hosts(np.int32(max(byte_count, 0) // _MEBIBYTE), mesh).min()) * _MEBIBYTE


def find_cgroup_headroom(root: Path = Path("/")) -> Iterator[int]:
    """Yield the bytes left under the memory limit of this process's cgroup, and of each of its parents."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_key = _CGROUP_FILES[controller]
        path = Path(group.lstrip("/"))
        for directory in (root / "sys/fs/cgroup" / controller / parent for parent in (path, *path.parents)):
            with suppress(OSError, ValueError):  # There is no such directory, or the limit is "max".
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                words = (directory / "memory.stat").read_text().split()
                yield limit - usage + int(words[words.index(cache_key) + 1])


def _find_rlimit_headroom() -> Iterator[int]:
    """Yield the bytes left under `ulimit -v` and `ulimit -d`, on the systems that enforce them."""
    process = psutil.Process()
    if hasattr(process, "rlimit"):
        usage = process.memory_info()
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - used_bytes


@contextmanager
def convert_allocation_errors(hint: str) -> Iterator[None]:
    """Raise a one-line `MemoryError` that ends in `hint` where XLA fails to allocate."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(marker in str(error) for marker in ("RESOURCE_EXHAUSTED", "Out of memory")):
            raise
        raise MemoryError(f"out of memory ({str(error).splitlines()[0]}): {hint}") from None
