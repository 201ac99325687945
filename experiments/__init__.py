"""Experiments and benchmarks: ordinary users of the package. Run `python -m experiments --help`."""
