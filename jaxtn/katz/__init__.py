"""Katz's burstiness models G<m>, their term entropy, and baseline count distributions.

`fit_katz`, `term_entropy_weights` and `document_log_likelihood` take count matrices. The last two, and the
kernels in `distribution`, `trials`, `parameters` and `rivals`, are jitted on JAX arrays and run in NumPy on
other input.
"""

from jaxtn.katz.fitting import KatzFit, fit_katz
from jaxtn.katz.surprisal import document_log_likelihood, term_entropy_weights

__all__ = ["KatzFit", "document_log_likelihood", "fit_katz", "term_entropy_weights"]
