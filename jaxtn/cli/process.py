"""Events of the process: a closed pipe does not abort a command, and Ctrl-C ends it with status 130."""

import _thread
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import typer

# Windows reports a closed pipe as EINVAL.
_CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)
INTERRUPTED_STATUS = 130  # 128 + SIGINT, by shell convention.


class _TolerantStream:
    """A text stream that discards writes after its reader has closed it.

    With `ignore_errors`, every OSError is ignored: failing to log progress must not abort a fit.
    """

    def __init__(self, stream: Any, ignore_errors: bool) -> None:
        self._stream, self._ignore_errors = stream, ignore_errors or stream.isatty()
        self.is_broken = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_method(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_method(self._stream.flush)

    def _call_method(self, method: Any, *args: str) -> None:
        try:
            method(*args)
        except OSError as error:
            # Buffered data would otherwise fail again when Python exits.
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())
            self.is_broken = True
            if not (self._ignore_errors or error.errno in _CLOSED_PIPE_ERRNOS):
                error.filename = "standard output"
                raise


@contextmanager
def guard_streams() -> Iterator[None]:
    """Write UTF-8 to files and pipes, whatever the system's code page, and continue after a pipe closes."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is None:  # The command was started with this stream closed.
                stream = stack.enter_context(open(os.devnull, "w"))
            if isinstance(stream, io.TextIOWrapper):
                settings: dict[str, Any] = {} if stream.isatty() else {"encoding": "utf-8", "newline": ""}
                stream.reconfigure(errors="backslashreplace", **settings)
            wrapper: Any = _TolerantStream(stream, ignore_errors=redirect is redirect_stderr)
            stack.enter_context(redirect(wrapper))
        yield


class _DeferredInterrupt:
    """Schedules a KeyboardInterrupt when it is released. `__del__` is a builtin, so it cannot receive it."""

    __del__ = staticmethod(_thread.interrupt_main)


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Convert a KeyboardInterrupt to the exit status, even if Python discards it or a library wraps it."""
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: Any) -> Any:
        # Python discards an exception in a garbage collector callback, and JAX has one that runs often. It
        # would also discard one raised in this hook, but it releases the return value after the hook exits.
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            return _DeferredInterrupt()
        return previous_hook(unraisable)

    sys.unraisablehook = handle_unraisable
    try:
        yield
    except BaseException as error:
        # A library that is interrupted during import raises its own ImportError.
        exception_chain = (error, error.__cause__, error.__context__)
        if not any(isinstance(cause, KeyboardInterrupt) for cause in exception_chain):
            raise
        failure = "" if isinstance(error, KeyboardInterrupt | ImportError) else f" Then this failed: {error}"
        print(f"Interrupted.{failure}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED_STATUS) from None
    finally:
        sys.unraisablehook = previous_hook
