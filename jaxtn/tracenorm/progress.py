"""The callback that shows a fit's progress, and an early estimate of a long fit's duration."""

import math
import time

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from jaxtn.tracenorm.driver import SolverReport
from jaxtn.tracenorm.solver.schedule import CONVERGENCE_RATIO

_HINT_RANK = 100  # The limit that the hint on a long fit suggests.
_LONG_FIT_SECONDS = 60.0  # A certified fit that will take longer gets a hint about `max_rank`.
_LOG_INTERVAL_SECONDS = 5.0
_TYPICAL_STEPS = 45  # The cost of a gap of 1e-2, with the thresholds and the certificate, in steps.


class ProgressDisplay:
    """Writes to standard error. With `verbose=None` there is a bar on a terminal, and no lines in a log."""

    def __init__(self, verbose: bool | None) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._is_silent = verbose is not None and not verbose
        self._writes_lines = bool(verbose) and not self._console.is_terminal
        columns = TextColumn("{task.description}"), BarColumn(16), TextColumn("{task.fields[details]}")
        self._bar = Progress(
            *columns, TimeElapsedColumn(), console=self._console, transient=True, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=1, details="")
        self._start_time = self._last_line_time = time.monotonic()
        self._label, self._has_shown_hint = "", False
        self._first_report: tuple[float, int, float] | None = None  # Its time, steps and expected decrease.

    def __enter__(self) -> None:
        if self._console.is_terminal and not self._is_silent:
            self._bar.start()

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def print_message(self, message: str) -> None:
        if not self._is_silent:
            self._console.print(message)

    def start_stage(self, label: str) -> None:
        self._label, self._first_report = label, None
        self._bar.update(self._task, description=label, completed=0, details="")

    def show_report(self, report: SolverReport) -> None:
        """Show the element of the batch that has taken the most steps."""
        progress = jax.tree.map(lambda values: values[report.progress.steps.argmax()], report.progress)
        now, tol = time.monotonic(), report.options.tol
        will_certify = report.criteria.certify and report.options.max_rank not in progress.ranks
        details = f"objective {progress.objective * report.per_token:.5f}  rank {progress.ranks[0]}"
        if will_certify:
            gap = (progress.objective - progress.lower_bound) * report.per_token
            details += f"  gap {gap:.2g}" if gap < math.inf else "  gap pending"
        self._first_report = self._first_report or (now, progress.steps, progress.expected_decrease)
        first_time, first_steps, first_decrease = self._first_report
        target = tol * (progress.certificate_ratio if will_certify else CONVERGENCE_RATIO)
        if target < progress.min_expected_decrease < first_decrease < math.inf:
            fraction = math.log(first_decrease / progress.min_expected_decrease) / math.log(
                first_decrease / target
            )
            self._bar.update(self._task, completed=min(fraction, 0.99))
        self._bar.update(self._task, details=details)
        if self._writes_lines and now - self._last_line_time >= _LOG_INTERVAL_SECONDS:
            self.print_message(
                f"{self._label}: step {progress.steps}  {details}  {now - self._start_time:.0f} s"
            )
            self._last_line_time = now
        is_hint_useful = will_certify and progress.ranks[0] > _HINT_RANK and not self._has_shown_hint
        if is_hint_useful and progress.steps > first_steps:
            seconds = (
                (now - first_time) / (progress.steps - first_steps) * _TYPICAL_STEPS * (1e-2 / tol) ** 0.3
            )
            if seconds > _LONG_FIT_SECONDS:
                self._has_shown_hint = True
                self.print_message(
                    f"This certified fit will take about {seconds / 60:.0f} min. A rank limit is faster, "
                    f"but uncertified: try --max-rank {_HINT_RANK} (max_rank={_HINT_RANK}). "
                    "Ctrl-C keeps the best model so far."
                )
