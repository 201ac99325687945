"""Metrics for the output of any model, including baselines. They do not import JAX."""
