"""Plots and the HTML report."""

from jaxtn.report.page import write_report

__all__ = ["write_report"]
