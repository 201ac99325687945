"""Thin commands over the estimators. Heavy imports happen inside functions, so `--help` is instant."""
