"""Ahead-of-time compilation. Programs compile concurrently in threads, and only the most recent are cached.

JAX's own cache would keep every program until the process ends.
"""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.sharding import Mesh

from jaxtn.linalg.devices import copy_to_devices, get_compiler_options, get_device, get_sharding

MAX_CACHED_PROGRAMS = 64
_programs: OrderedDict[Any, Program] = OrderedDict()
_lock = threading.Lock()
_executor = ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "jaxtn-compile")


@dataclass(frozen=True)
class Program:
    """A program that may still be compiling."""

    executable: Future[Any]
    output_shapes: Any
    mesh: Mesh | None

    def __call__(self, *arguments: Any) -> Any:
        if self.mesh is not None:
            arguments = jax.tree.map(
                lambda a: a if isinstance(a, jax.Array) else copy_to_devices(a, self.mesh), arguments
            )
        return self.executable.result()(*arguments)


def compile_program(
    function: Callable[..., Any],
    *arguments: Any,
    in_axes: Any = None,
    donate: tuple[int, ...] = (),
    work: int | None = None,
    minimize_memory: bool = True,
    **static: Any,
) -> Program:
    """Start compiling `function(*arguments, **static)`.

    Args:
        function: its outputs that have a row for each document are sharded across the tiles' devices.
        arguments: arrays or shapes. The first is a `Tiles`, or a `Data`.
        in_axes: if given, the function is vmapped over these axes.
        donate: the indices of the arguments whose buffers the program may reuse.
        work: the cost of all the calls if unoptimized, in cells of a pass. By default, the table's cells.
        minimize_memory: whether XLA should order the work on a table with sampled zeros to save memory.
        static: arguments that are not traced.
    """
    tiles = getattr(arguments[0], "tiles", arguments[0])
    mesh, row_count = tiles.mesh, tiles.shape[0]
    options = get_compiler_options(work or math.prod(tiles.shape), minimize_memory and tiles.samples_zeros)

    def get_input_shape(array: Any) -> jax.ShapeDtypeStruct:
        sharding = mesh and (getattr(array, "sharding", None) or get_sharding(mesh))
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    def get_output_shape(array: Any) -> jax.ShapeDtypeStruct:
        # An axis that has this length by chance costs communication, but changes no result.
        axis = array.shape[:2].index(row_count) if row_count in array.shape[:2] else None
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=get_sharding(mesh, axis))

    leaves, structure = jax.tree.flatten(shapes := jax.tree.map(get_input_shape, arguments))
    key = function, in_axes, str(options), tuple(static.items()), structure, tuple(leaves), get_device()
    with _lock:
        if key not in _programs:
            bound = partial(function, **static)
            bound = bound if in_axes is None else jax.vmap(bound, in_axes)
            jit_options: Any = {"donate_argnums": donate, "compiler_options": options}
            if mesh is not None:
                outputs = jax.eval_shape(bound, *shapes)
                jit_options["out_shardings"] = jax.tree.map(lambda a: get_output_shape(a).sharding, outputs)
            traced = jax.jit(bound, **jit_options).trace(*shapes)
            output_shapes = jax.tree.map(get_output_shape, traced.out_info)
            _programs[key] = Program(_executor.submit(traced.lower().compile), output_shapes, mesh)
            while len(_programs) > MAX_CACHED_PROGRAMS:
                _programs.popitem(last=False)
        _programs.move_to_end(key)
        return _programs[key]
