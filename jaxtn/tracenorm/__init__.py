"""Rennie's trace-norm multinomial model: kernels, solvers, certificates and paths."""
