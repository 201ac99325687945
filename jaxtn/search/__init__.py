"""Ranking documents for a query: query likelihood under the trace-norm model, and three simpler scorers."""
