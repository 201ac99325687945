import re
from types import SimpleNamespace

import pandas as pd
import pytest

from jaxtn.report.notices import diagnose_fit


@pytest.mark.parametrize(
    ("status", "stability", "unexplained", "expected"),
    [
        ("optimal", 0.9, 0.1, []),
        ("optimal", float("nan"), 0.1, []),
        ("uncertified", 0.9, 0.1, []),
        ("optimal", 0.3, 0.1, ["caution: Do not rely on topic 1"]),
        ("rank-limited", 0.9, 0.1, ["caution: .*rank limited to 40"]),
        ("rank-limited", 0.3, 0.8, ["80% of a typical document unexplained", "topic 1", "--max-rank none"]),
        ("interrupted", 0.3, 0.1, ["bad: .*interrupted: run it again", "topic 1"]),
        ("step limit", 0.9, 0.1, ["bad: .*larger --max-iter"]),
    ],
)
def test_diagnosis_lists_every_problem_by_severity(status, stability, unexplained, expected):
    model = SimpleNamespace(status_=status, rank_=40, converged_=status not in ("interrupted", "step limit"))
    topics = pd.DataFrame({"topic": [0, 1], "prevalence": 0.5, "stability": [0.9, stability]})
    for notice, pattern in zip(diagnose_fit(model, topics, unexplained), expected, strict=True):
        assert re.search(pattern, ": ".join(notice))
