import ir_measures
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxtn.scoring.ranking import evaluate, find_top_k


@pytest.mark.parametrize("k", [1, 7, 30, 100])
def test_top_k_is_a_prefix_of_a_stable_sort(k):
    scores = np.random.default_rng(0).integers(0, 6, (20, 30)).astype(float)
    scores[scores == 0] = -np.inf
    assert_array_equal(find_top_k(scores, k), np.argsort(-scores, axis=1, kind="stable")[:, :k])


def test_measures_match_trec_eval_with_ties_grades_and_missing_results():
    rng = np.random.default_rng(0)

    def draw_scores(size, low, high):
        return {f"d{n}": int(rng.integers(low, high)) for n in rng.choice(60, size, replace=False)}

    qrels = {f"q{n}": draw_scores(rng.integers(1, 25), 0, 4) for n in range(40)}
    run = {
        query: {d: s / 2 for d, s in draw_scores(rng.integers(1, 50), -5, 5).items()}
        for query in list(qrels)[2:]
    }
    table = evaluate(run | {"unjudged": {"d1": 1.0}}, qrels)
    measures = [ir_measures.AP, ir_measures.nDCG @ 10, ir_measures.P @ 10, ir_measures.RR]
    expected = list(ir_measures.iter_calc(measures, qrels, run))
    assert len(expected) == table.size
    for metric in expected:
        assert table.loc[metric.query_id, str(metric.measure)] == pytest.approx(metric.value)
