"""The distributions of the counts. Each likelihood is one small object."""

from jaxtn.likelihoods.base import Likelihood
from jaxtn.likelihoods.katz import Bernoulli, Katz
from jaxtn.likelihoods.negative_binomial import NegativeBinomial
from jaxtn.likelihoods.poisson import Multinomial, Poisson

__all__ = ["Bernoulli", "Katz", "Likelihood", "Multinomial", "NegativeBinomial", "Poisson"]
