"""Run experiments, the modules of this package that define `run(context)`, or build their data."""

import argparse
import os
import re
import sys
from importlib import import_module
from pathlib import Path

import experiments
from experiments.corpora.build import build_corpora
from experiments.harness import Context


def list_experiments() -> list[str]:
    """List the experiments without importing them, since their baselines may not be installed."""
    modules = sorted(Path(experiments.__path__[0]).glob("*.py"))
    return [path.stem for path in modules if re.search(r"^def run\(", path.read_text("utf-8"), re.MULTILINE)]


def main(args: list[str] | None = None) -> None:
    """Run the experiments named on the command line, in order."""
    names = list_experiments()
    parser = argparse.ArgumentParser("python -m experiments", description="Run and record experiments.")
    add_argument = parser.add_argument
    names_help = f"splits (builds the data directory), all, {', '.join(names)}"
    add_argument("names", nargs="+", choices=["splits", "all", *names], metavar="NAME", help=names_help)
    add_argument(
        "--data",
        type=Path,
        metavar="DIRECTORY",
        help="contains splits/NAME.npz, text/NAME.jsonl.gz and ir/NAME/",
    )
    add_argument(
        "--corpus",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME_OR_PATH",
        help="overrides each experiment's default corpora: a name in --data, 20ng, sample, or a path",
    )
    add_argument(
        "--quick", action="store_true", help="a small run on the sample corpus, not saved with the results"
    )
    add_argument(
        "--out",
        type=Path,
        metavar="DIRECTORY",
        help="the output directory (default: experiments/results, or --data)",
    )
    add_argument(
        "--terms", type=int, metavar="N", help="for splits: the vocabulary size, overriding the recipe's"
    )
    add_argument("--seed", type=int, default=0)
    options = parser.parse_args(args)
    if "splits" in options.names:
        if len(options.names) > 1 or not (output_directory := options.out or options.data):
            parser.error("splits must run alone, and requires --data DIRECTORY")
        if options.terms is not None and options.terms < 1:
            parser.error(f"--terms must be at least 1, got {options.terms}")
        if failed := build_corpora(
            options.corpus, options.data or output_directory, output_directory, options.terms
        ):
            sys.exit(f"could not build: {', '.join(failed)}")
        return
    if options.data is not None and not options.data.is_dir():
        parser.error(f"--data: {options.data} is not a directory; `splits --data {options.data}` builds it")

    os.environ.setdefault("MPLBACKEND", "Agg")
    os.environ["JAXTN_NO_CACHE"] = "1"  # Cold timings must include compilation.
    skipped = []
    for name in names if "all" in options.names else options.names:
        print(f"== {name}", file=sys.stderr)
        context = Context(name, options.data, tuple(options.corpus), options.quick, options.out, options.seed)
        try:
            import_module(f"experiments.{name}").run(context)
        except (
            FileNotFoundError,
            ModuleNotFoundError,
        ) as error:  # Missing data or a missing baseline library.
            print(f"error: {error}", file=sys.stderr)
            skipped.append(name)
    if skipped:
        sys.exit(f"could not run: {', '.join(skipped)}")


if __name__ == "__main__":
    main()
