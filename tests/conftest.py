import contextlib
import io
import json
import os
import shutil
import signal
import tempfile
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import settings

os.environ["JAXTN_NO_CACHE"] = "1"
# The tests' problems are tiny, so their time is in compiling.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
# A job in the background starts with Ctrl-C ignored, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Give all the workers of a run one compilation cache. They inherit the controller's environment."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        directory = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxtn-tests-")
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def table(self, **options):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), **{"dtype": {"id": str}} | options)

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Run `jaxtn ARGS...` in this process."""

    from jaxtn.cli.app import main

    def run_cli(*args):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as exit_info,
        ):
            main([str(arg) for arg in args])
        return CommandResult(exit_info.value.code or 0, out.getvalue(), err.getvalue())

    return run_cli
