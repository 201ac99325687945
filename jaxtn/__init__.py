"""Trace-norm and burstiness models of text and other count tables.

Public names are imported on first use, so that `import jaxtn` loads neither JAX nor scikit-learn.
"""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_MODULE_NAMES = {
    "BurstyModel": "jaxtn.estimators.bursty",
    "Corpus": "jaxtn.corpus",
    "Interrupted": "jaxtn.interruption",
    "KatzModel": "jaxtn.estimators.katz",
    "LSA": "jaxtn.estimators.lsa",
    "MeanModel": "jaxtn.estimators.mean",
    "Searcher": "jaxtn.estimators.searcher",
    "Solution": "jaxtn.tracenorm.solution",
    "Status": "jaxtn.tracenorm.solver.state",
    "TermEntropy": "jaxtn.estimators.term_entropy",
    "Topics": "jaxtn.topics",
    "TraceNormClassifier": "jaxtn.estimators.classifier",
    "TraceNormClustering": "jaxtn.estimators.clustering",
    "TraceNormModel": "jaxtn.estimators.tracenorm",
    "heldout_score": "jaxtn.tracenorm.heldout",
    "load": "jaxtn.estimators.loading",
    "prepare": "jaxtn.tracenorm.data",
    "prepare_batch": "jaxtn.tracenorm.data",
    "read_corpus": "jaxtn.corpus",
    "solve": "jaxtn.tracenorm.solve",
    "sweep": "jaxtn.estimators.sweeping",
}
_SUBMODULES = ("likelihoods", "penalties")
__all__ = [*_MODULE_NAMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"jaxtn.{name}")
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module 'jaxtn' has no attribute {name!r}")
    return getattr(import_module(_MODULE_NAMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
