"""Powers' demeaning and normalization steps, and the SVD that follows them."""

from jaxtn.lsa.model import LsaFit, apply_lsa, fit_lsa
from jaxtn.lsa.statistics import compute_length_correlation, correlation, covariance
from jaxtn.lsa.steps import RECOMMENDED, STEPS, FittedStep, apply_steps, fit_steps
from jaxtn.lsa.weights import WEIGHTINGS

__all__ = [
    "RECOMMENDED",
    "STEPS",
    "WEIGHTINGS",
    "FittedStep",
    "LsaFit",
    "apply_lsa",
    "apply_steps",
    "compute_length_correlation",
    "correlation",
    "covariance",
    "fit_lsa",
    "fit_steps",
]
