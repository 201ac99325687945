"""The experiment harness: corpus selection, result recording and timing.

An experiment is a module `experiments/NAME.py` that defines `run(context)`: see docs/experiments.md.
"""

import json
import multiprocessing
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import psutil

from experiments import datasets
from jaxtn.storage import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxtn.corpus import Corpus

RESULTS = Path(__file__).parent / "results"
_PACKAGES = (
    "jaxtn jax jaxlib optax numpy scipy pandas scikit-learn statsmodels bm25s cvxpy pyproximal tomotopy"
)
_MEGABYTE = 2**20


class Measurement(NamedTuple):
    """The result of `isolated`. `peak_mb - start_mb` is the memory that the call itself needed."""

    result: Any
    seconds: float
    peak_mb: float
    start_mb: float


class Timer:
    """`with Timer() as timer: ...` stores the wall-clock time in `timer.seconds`."""

    seconds = float("nan")

    def __enter__(self) -> "Timer":
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start


def timed(function: Callable[..., Any], *args: Any, repeats: int = 1) -> tuple[Any, float]:
    """Return `function(*args)` and the minimum seconds of `repeats` calls, waiting for any JAX result."""
    times = []
    for _ in range(repeats):
        with Timer() as timer:
            result = function(*args)
            if "jax" in sys.modules:
                sys.modules["jax"].block_until_ready(result)
        times.append(timer.seconds)
    return result, min(times)


def isolated(function: Callable[..., Any], *args: Any) -> Measurement:
    """Run a module-level `function` in a fresh process, so that its time includes compilation.

    The function's module is imported, and its arguments arrive, before the clock starts.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_call, function, args).result()


def _measure_call(function: Callable[..., Any], args: tuple[Any, ...]) -> Measurement:
    start = psutil.Process().memory_info().rss
    result, seconds = timed(function, *args)
    if sys.platform == "linux":  # Here getrusage would report the parent's peak too.
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Measurement(result, seconds, peak / _MEGABYTE, start / _MEGABYTE)


@dataclass(frozen=True)
class Context:
    """The options of one run of one experiment. `requested_corpora` has the values of `--corpus`."""

    experiment: str
    data: Path | None = None
    requested_corpora: tuple[str, ...] = ()
    quick: bool = False
    out: Path | None = None
    seed: int = 0

    def splits(self, *defaults: str) -> Iterator[datasets.Split]:
        """Yield the split of each corpus that the user chose, or else of each default that is available."""
        for source in self._select_sources(defaults, datasets.has_split):
            yield datasets.load_split(source, self.data, self.quick)

    def corpora(self, *defaults: str) -> Iterator[tuple[str, "Corpus"]]:
        """Like `splits`, but yield each name with its complete `Corpus`, raw texts included."""
        for source in self._select_sources(defaults, datasets.has_text):
            yield datasets.get_short_name(source), datasets.load_corpus(source, self.data, self.quick)

    def record(
        self,
        name: str,
        table: pd.DataFrame | Sequence[Mapping[str, Any]],
        figure: "Figure | Callable[[pd.DataFrame], Figure] | None" = None,
    ) -> None:
        """Print `table`, and write NAME.csv, NAME.png and NAME.json, which records how they were made.

        If the table has a `corpus` column, earlier rows for other corpora are kept. Pass `figure` as
        a function of the table to have it drawn with those rows too.
        """
        table = pd.DataFrame(table)
        print(table.to_string(index=False, float_format="{:.5g}".format))
        directory = self._create_output_directory()
        rows_file, runs_file = directory / f"{name}.csv", directory / f"{name}.json"
        by_corpus = "corpus" in table
        runs = dict.fromkeys(table["corpus"] if by_corpus else ["all"], self._describe_run())
        if by_corpus and rows_file.exists() and runs_file.exists():
            earlier = pd.read_csv(rows_file, dtype={"corpus": str}, keep_default_na=False, na_values=[""])
            if "corpus" in earlier and len(other_rows := earlier[~earlier["corpus"].isin(list(runs))]):
                table = pd.concat([other_rows, table], ignore_index=True)
                earlier_runs = json.loads(runs_file.read_text())
                runs = {corpus: earlier_runs.get(corpus) for corpus in other_rows["corpus"]} | runs
        with atomic_path(rows_file) as temporary_path:
            table.to_csv(temporary_path, index=False, float_format="%.7g")
        with atomic_path(runs_file) as temporary_path:
            temporary_path.write_text(json.dumps(runs, indent=1) + "\n")
        if figure is not None:
            with atomic_path(directory / f"{name}.png") as temporary_path:
                (figure(table) if callable(figure) else figure).savefig(
                    temporary_path, dpi=80, bbox_inches="tight"
                )
        print(f"wrote {rows_file}", file=sys.stderr)

    def _select_sources(
        self, defaults: Sequence[str], is_available: Callable[[str, Path | None], bool]
    ) -> list[str]:
        if self.quick and not self.requested_corpora:
            return [datasets.SAMPLE]
        requested = self.requested_corpora or defaults
        available = [source for source in requested if is_available(source, self.data)]
        missing = ", ".join(source for source in requested if source not in available)
        if not available or (missing and self.requested_corpora):
            raise FileNotFoundError(
                f"cannot find {missing}; pass --corpus with a path, or --data with a directory that "
                "`python -m experiments splits --data DIRECTORY` has built"
            )
        if missing:
            print(f"{self.experiment}: skipping {missing} (not found)", file=sys.stderr)
        return available

    def _create_output_directory(self) -> Path:
        if self.quick and (self.out is None or self.out.resolve() == RESULTS.resolve()):
            return Path(tempfile.mkdtemp(prefix="jaxtn-quick-"))
        directory = self.out or RESULTS
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def _describe_run(self) -> dict[str, Any]:
        command = ["python -m experiments", self.experiment]
        command += ["--data DATA"] * (self.data is not None) + ["--quick"] * self.quick
        command += [f"--corpus {Path(source).name}" for source in self.requested_corpora] + [
            f"--seed {self.seed}"
        ]
        return {
            "command": " ".join(command),
            "seed": self.seed,
            "commit": _get_commit(),
            "versions": {"python": platform.python_version(), **_get_versions()},
            "hardware": describe_hardware(),
        }


def _get_commit() -> str | None:
    try:
        command = ["git", "--no-optional-locks", "rev-parse", "--short", "HEAD"]
        return subprocess.check_output(command, cwd=RESULTS.parent, text=True, stderr=subprocess.PIPE).strip()
    except OSError, subprocess.CalledProcessError:
        return None


def _get_versions() -> dict[str, str]:
    return {
        name: package.version for name in _PACKAGES.split() for package in metadata.distributions(name=name)
    }


def describe_hardware() -> dict[str, Any]:
    """Describe the processor, memory and JAX backend."""
    description = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    models = re.findall(r"model name\s*:\s*(.*)", description)
    return {
        "processor": models[0] if models else platform.processor(),
        "bfloat16": "avx512_bf16" in description,
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "jax_backend": sys.modules["jax"].default_backend() if "jax" in sys.modules else None,
    }
