"""Linear algebra on counts: the blocked softmax pass, implicit operators and spectral tools."""
