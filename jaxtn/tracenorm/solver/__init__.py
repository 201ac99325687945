"""The pure functions that `solve` composes: the start, the steps and the implicit derivative."""
