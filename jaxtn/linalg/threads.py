"""Threads on the host.

NumPy's and SciPy's BLAS each keep threads that spin between calls. Beside JAX's threads, or on a busy
machine, they make the solver's many small decompositions up to 20 times slower. So a fit limits BLAS to one
thread, and parallelizes its large host loops itself.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
from threadpoolctl import ThreadpoolController

_MAX_WORKERS = 16  # More threads only contend for memory bandwidth.


@cache
def _find_blas_libraries() -> tuple[ThreadpoolController, int]:
    """Return the BLAS libraries, and the number of threads that the user's settings allow."""
    libraries = ThreadpoolController().select(user_api="blas")
    return libraries, max((library["num_threads"] for library in libraries.info()), default=1)


def limit_blas_threads(single: bool) -> AbstractContextManager[Any]:
    """Return a scope in which BLAS has one thread, or its initial number of threads.

    The setting is global to the process, and overlapping scopes would corrupt it. So only the main thread
    changes it.
    """
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    libraries, thread_count = _find_blas_libraries()
    return libraries.limit(limits=1 if single else thread_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map a function that releases the GIL, in order, buffering only a few results."""
    workers, items = min(_find_blas_libraries()[1], _MAX_WORKERS), iter(items)
    with ThreadPoolExecutor(workers) as pool:
        while batch := list(islice(items, 2 * workers)):
            with limit_blas_threads(single=True):
                results = list(pool.map(function, batch))
            yield from results
