"""The `jaxtn` command. Each module of `commands` supplies one subcommand, as its `run_command`."""

import functools
import gc
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import jaxtn
from jaxtn.cli import cache, commands
from jaxtn.cli.inputs import set_signature
from jaxtn.cli.outputs import Out
from jaxtn.cli.paths import check_paths
from jaxtn.cli.process import exit_on_interrupt, guard_streams

_GC_THRESHOLD = 20_000  # Allocations between collections. Imports and tracing create little garbage.
_NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Disable the compilation cache, like JAXTN_NO_CACHE=1.")
]


class _Command(TyperCommand):
    """Typer's help shows `<bool>` after a flag, as if it took a value, unless its metavar is empty."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(TyperGroup, _Command):
    """The same help for the top-level command."""


app = typer.Typer(cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(jaxtn.__version__)
        raise typer.Exit


@app.callback()
def _describe_app(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Trace-norm and burstiness models of text and other count tables."""


def _wrap_command(command: Callable[..., None]) -> Callable[..., None]:
    """Add path checks, the compilation cache and Ctrl-C handling to a command."""
    parameters = inspect.signature(command, eval_str=True).parameters
    streamable = {"run", *(name for name in parameters if parameters[name].annotation == Out)}
    model_option = "save" if "save" in parameters else "out"
    flag = inspect.Parameter("no_cache", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_NoCache)

    @functools.wraps(command)
    def run_wrapped(no_cache: bool, **values: Any) -> None:
        check_paths(values, streamable)
        if values.get("no_documents") and not values.get(model_option):
            raise ValueError(f"--no-documents needs --{model_option} FILE")
        with exit_on_interrupt(), cache.use_compilation_cache(disable=no_cache):
            command(**values)

    return set_signature(run_wrapped, [*parameters.values(), flag])


for _module in pkgutil.iter_modules(commands.__path__):
    _command = import_module(f"{commands.__name__}.{_module.name}").run_command
    app.command(_module.name.replace("_", "-"), cls=_Command)(_wrap_command(_command))


def main(args: list[str] | None = None) -> None:
    """Run the command line. Invalid input results in one line on standard error and exit status 1."""
    if args is None:  # The library must not change the collector of a process that embeds it.
        gc.set_threshold(_GC_THRESHOLD)
    shown_warnings = set()

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if not cache.handle_cache_warning(text := str(message)) and text not in shown_warnings:
            shown_warnings.add(text)
            print(f"warning: {text}", file=sys.stderr)

    with guard_streams(), warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            try:
                app(args, prog_name="jaxtn")
            finally:
                sys.stdout.flush()
        except (ValueError, OSError, MemoryError, ImportError, FloatingPointError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(1)
