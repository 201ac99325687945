"""The scope of one call of `fit` or `sweep`, which supplies the callbacks of each of its solver runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxtn.linalg.devices import is_true_on_any_host, use_dtype
from jaxtn.linalg.memory import convert_allocation_errors
from jaxtn.linalg.threads import limit_blas_threads
from jaxtn.tracenorm.checkpoint import Checkpoint
from jaxtn.tracenorm.driver import Callback, SolverOptions, SolverReport
from jaxtn.tracenorm.progress import ProgressDisplay
from jaxtn.tracenorm.solution import Solution, WarmStart


@dataclass
class FitContext:
    """The devices, the progress display, the checkpoint and the state of Ctrl-C."""

    dtype: np.dtype
    mesh: Mesh | None
    display: ProgressDisplay
    checkpoint: Checkpoint | None
    is_interrupted: bool = False  # All the hosts agree on this,
    has_signal: bool = False  # and this is the local host's.

    def start_stage(
        self, label: str, key: str, options: SolverOptions, init: Solution | WarmStart | None
    ) -> tuple[SolverOptions, Solution | WarmStart | None, list[Callback]]:
        """Return the last three arguments of `run_solver`, which resume `key` if it has a snapshot."""
        self.display.start_stage(label)
        checkpoint = None if self.is_interrupted else self.checkpoint
        if checkpoint and (snapshot := checkpoint.get_snapshot(key)):
            self.display.print_message(f"Resuming from {checkpoint.path}.")
            init, options = snapshot, options._replace(widths=snapshot.widths)
        return options, init, [partial(self._handle_report, checkpoint, key)]

    def _handle_report(self, checkpoint: Checkpoint | None, key: str, report: SolverReport) -> bool:
        if not report.progress.steps.any():
            return False
        self.display.show_report(report)
        self.is_interrupted = is_true_on_any_host(self.has_signal, self.mesh)
        if checkpoint and (self.is_interrupted or is_true_on_any_host(checkpoint.is_due, self.mesh)):
            checkpoint.set_snapshot(key, report.get_solution())
            checkpoint.save()
        return self.is_interrupted


@contextmanager
def open_context(
    dtype: Any, mesh: Mesh | None = None, verbose: bool | None = False, checkpoint: Checkpoint | None = None
) -> Iterator[FitContext]:
    """Within the block, a first Ctrl-C only sets `is_interrupted`, and the caller raises it afterwards.

    Each step donates the state's buffers, so an exception would invalidate them and lose the fit.
    """
    context = FitContext(
        np.dtype(dtype), mesh, ProgressDisplay(verbose if jax.process_index() == 0 else False), checkpoint
    )

    def defer_interrupt(*_: object) -> None:
        context.has_signal = True
        context.display.print_message(
            "Interrupted: finishing the best model so far. Ctrl-C again abandons it."
        )
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with ExitStack() as stack:
        stack.enter_context(use_dtype(dtype))
        stack.enter_context(limit_blas_threads(single=True))
        stack.enter_context(convert_allocation_errors("lower max_rank (--max-rank), or keep fewer terms"))
        stack.enter_context(context.display)
        has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if has_default_handler and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, defer_interrupt)
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        yield context
    if checkpoint and not context.is_interrupted:
        checkpoint.close()
    context.is_interrupted |= context.has_signal
