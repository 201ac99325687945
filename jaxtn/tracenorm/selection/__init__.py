"""Choosing settings on held-out documents, by functions over `run_solver`."""
