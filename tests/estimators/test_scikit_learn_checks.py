"""scikit-learn's own checks. Those of TraceNormModel, LSA, KatzModel and TermEntropy are with their tests.

They fit tiny tables of many shapes with the real solver, which compiles for each number of rows and classes.
"""

import pytest
from sklearn.utils.estimator_checks import check_estimator

import jaxtn

NOT_A_CLASSIFIER = {
    f"check_estimator_sparse_{kind}": "it takes predict_proba for a classifier's"
    for kind in ("array", "matrix")
}
NEGATIVE = "it passes negative values, although the tags say that only positive ones are accepted"
CASES = [
    (jaxtn.TraceNormClassifier(), {"check_decision_proba_consistency": NEGATIVE}),
    (jaxtn.TraceNormClustering(2), {"check_clustering": NEGATIVE}),
    (jaxtn.MeanModel(1.0, smoothing=1.0, tol=0.1), NOT_A_CLASSIFIER),
    (jaxtn.BurstyModel(), NOT_A_CLASSIFIER),
    (jaxtn.Searcher("bm25"), {}),
]


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "error",
    "ignore::sklearn.exceptions.SkipTestWarning",
    "ignore:there are only",
    "ignore:too few distinct documents",
)
@pytest.mark.parametrize(
    ("estimator", "expected_failures"), CASES, ids=[type(case[0]).__name__ for case in CASES]
)
def test_the_checks_pass_without_warnings(estimator, expected_failures):
    results = check_estimator(estimator, expected_failed_checks=expected_failures, on_fail=None)
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}
