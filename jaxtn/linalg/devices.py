"""The device that JAX computes on, transfers to and from it, and sharding of documents across devices.

No other module asks JAX which device it uses.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS = "documents"
_MAX_UNOPTIMIZED_CELLS = 100_000  # Up to this much work, LLVM's optimizations cost more than they save.
_MIN_BFLOAT16_CAPABILITY = 8.0  # NVIDIA's compute capability of Ampere.
_owner: dict[str, int] = {}  # The id of the process that first used JAX.


def get_device() -> Any:
    """Return the device that new arrays go to. It honours `jax.default_device`."""
    default = jax.default_device.value
    if default is None or isinstance(default, str):
        return jax.local_devices(backend=default)[0]
    return default


def is_cpu() -> bool:
    """Return whether `get_device()` is a CPU."""
    return get_device().platform == "cpu"


def create_mesh(device_count: int | None = None) -> Mesh | None:
    """Return a mesh of the first `device_count` devices on all hosts, or None for a single device.

    The default is every device, or the one that `jax.default_device` names.
    """
    default = jax.default_device.value
    devices = jax.devices(get_device().platform)
    if device_count is None:
        device_count = len(devices) if default is None or isinstance(default, str) else 1
    if not 1 <= device_count <= len(devices):
        raise ValueError(f"devices must be from 1 to JAX's {len(devices)} device(s), got {device_count}")
    return Mesh(np.array(devices[:device_count]), (_AXIS,)) if device_count > 1 else None


def count_shards(mesh: Mesh | None) -> int:
    """Return the number of devices across which the documents are sharded."""
    return 1 if mesh is None else mesh.size


def use_dtype(dtype: Any) -> AbstractContextManager[Any]:
    """Return a scope in which JAX's float type is `dtype`. JAX's global settings are unchanged."""
    if _owner.setdefault("process", os.getpid()) != os.getpid():
        raise RuntimeError(
            "JAX's threads do not survive a fork, so this worker would deadlock: start workers with "
            'multiprocessing.get_context("spawn"), or use joblib\'s default backend'
        )
    return jax.enable_x64(np.dtype(dtype) == np.float64)


def get_compiler_options(cell_count: int, minimize_memory: bool = False) -> dict[str, Any] | None:
    """Return options for `jit`, for a program whose work is about that of a pass over `cell_count` cells."""
    if not is_cpu():
        return None
    options: dict[str, Any] = {
        "xla_backend_optimization_level": int(cell_count > _MAX_UNOPTIMIZED_CELLS),
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 1,  # Whole programs compile concurrently instead.
    }
    if minimize_memory:
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return options


def supports_bfloat16(mesh: Mesh | None) -> bool:
    """Return whether every device has bfloat16 product instructions. Without them, float32 is faster."""
    return not is_true_on_any_host(not _has_bfloat16_instructions(get_device()), mesh)


@cache
def _has_bfloat16_instructions(device: Any) -> bool:
    if device.platform != "cpu":
        capability = str(getattr(device, "compute_capability", ""))
        return not capability.replace(".", "").isdigit() or float(capability) >= _MIN_BFLOAT16_CAPABILITY
    with suppress(OSError):
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return False


def serialize_vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """On a CPU, make `vmap` run `function` as a loop within the compiled program.

    Every LAPACK call needs this. A batched call blocks one of XLA's threads while it waits for the others, so
    as many concurrent calls as there are threads deadlock.
    """
    if not is_cpu():
        return function
    return jax.custom_batching.sequential_vmap(lambda *arguments: function(*arguments))


def get_sharding(mesh: Mesh | None, axis: int | None = None) -> NamedSharding | None:
    """Return the sharding that splits `axis` across the devices, or replicates the array if it is None."""
    if mesh is None:
        return None
    return NamedSharding(mesh, PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, _AXIS))


def copy_to_devices(values: Any, mesh: Mesh | None, axis: int | None = None) -> jax.Array:
    """Transfer an array that every host has: split along `axis`, or replicated if it is None."""
    array, sharding = np.asarray(values), get_sharding(mesh, axis)
    if sharding is None:
        return jax.device_put(array)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def copy_to_host(tree: Any) -> Any:
    """Copy a pytree of arrays to every host, as NumPy arrays."""

    def copy_array(array: Any) -> np.ndarray:
        if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
            array = multihost_utils.process_allgather(array, tiled=True)
        return np.array(array)

    return jax.tree.map(copy_array, tree)


def gather_from_hosts(value: Any, mesh: Mesh | None) -> np.ndarray:
    """Return an array of every host's `value`, a scalar of at most 32 bits."""
    if mesh is None or not mesh.is_multi_process:
        return np.array([value])
    return multihost_utils.process_allgather(np.array(value))


def is_true_on_any_host(flag: bool, mesh: Mesh | None) -> bool:
    """Make all hosts agree on a local decision, such as that a checkpoint is due."""
    return bool(gather_from_hosts(flag, mesh).any())


def map_shards(function: Callable[..., Any], mesh: Mesh | None, sharded: Any, replicated: Any) -> Any:
    """Run `function(sharded, replicated) -> (by_document, totals)` on each device's documents.

    The leading axis of every array in `sharded` and `by_document` is split across the devices. `totals` are
    summed across devices, which is the only communication.
    """
    if mesh is None:
        return function(sharded, replicated)

    def run_shard(sharded: Any, replicated: Any) -> Any:
        by_document, totals = function(sharded, replicated)
        return by_document, jax.lax.psum(totals, _AXIS)

    specs = PartitionSpec(_AXIS), PartitionSpec()
    mapped = jax.shard_map(run_shard, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return mapped(sharded, replicated)
