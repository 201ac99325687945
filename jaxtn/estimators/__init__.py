"""scikit-learn estimators: thin classes over the kernels and solvers."""
