import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from jaxtn import TraceNormModel
from jaxtn.tracenorm import dense, sizing
from jaxtn.tracenorm.solver import phases
from tests.oracles import PAPER, cvxpy_optimum, model_objective, planted, scales

EXACT = {"dtype": "float64", "max_rank": None}
UNWEIGHTED = {"doc_power": 0, "term_power": 0, "lam": 1.0}
# Weights of sqrt(n / T) and sqrt(c / T) are those of powers 1 and 1, over sqrt(rows x columns).
WEIGHTED = {"doc_power": 1, "term_power": 1, "lam": 8 / 20**0.5}


@pytest.mark.parametrize(
    ("settings", "minimum", "values"),
    [
        (UNWEIGHTED, 41.897432, [4.0879, 1.8787]),
        (UNWEIGHTED | {"mu": 0.1}, 41.940404, [4.0821, 1.8723]),
        (UNWEIGHTED | {"mu": 1.0}, 42.039485, [4.0359, 1.9729]),
        (UNWEIGHTED | {"center": False}, 42.039485, [4.0359, 1.9729]),
        (WEIGHTED, 46.055599, np.array([0.7084, 0.2892]) * 20**0.5),
        (WEIGHTED | {"mu": 1.0}, 46.266954, np.array([0.7214, 0.2998]) * 20**0.5),
    ],
)
def test_reference_values(settings, minimum, values):
    model = TraceNormModel(tol=1e-7, **settings, **EXACT).fit(PAPER)
    assert model.status_ == "optimal" and model.gap_ <= 1e-7
    assert model.objective_ * PAPER.sum() == pytest.approx(minimum, abs=5e-6)
    np.testing.assert_allclose(model.singular_values_, values, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_optimum_is_cvxpys_and_the_gap_covers_the_error(seed):
    rng = np.random.default_rng(seed)
    counts = planted(seed, *rng.integers(4, 11, 2), rank=2, length=rng.choice([4, 30, 300]))
    settings = {
        "doc_power": rng.choice([0, 0.5, 1]),
        "term_power": rng.choice([0, 0.5, 1]),
        "mu": [0.0, 0.0, 0.5, 3.0, 0.0][seed % 5],
        "center": seed % 5 != 4,
    }
    strength, optimum = rng.uniform(0.2, 0.8), None
    for tol, dtype in [(1e-6, "float64"), (1e-1, "float32"), (1e-3, "float32")]:
        model = TraceNormModel(strength, None, tol=tol, dtype=dtype, **settings).fit(counts)
        optimum = optimum or cvxpy_optimum(counts, model.lam_, **settings)
        assert model.converged_
        assert -1e-7 <= model.objective_ - optimum <= model.gap_ + 1e-7 <= tol + 1e-7
        assert model.objective_ == pytest.approx(model_objective(model, counts), abs=1e-9)


def test_a_fit_at_its_step_limit_warns_and_has_a_valid_gap():
    counts = planted(0)
    best = TraceNormModel(0.4, tol=1e-4).fit(counts)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = TraceNormModel(0.4, tol=1e-4, max_iter=3).fit(counts)
    assert not model.converged_ and model.status_ == "step limit"
    assert model.gap_ >= model.objective_ - best.objective_ > 1e-4
    assert np.all(np.diff(best.history_["objective"]) < 1e-5)


def test_a_tolerance_past_float32_stalls_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="float64"):
        model = TraceNormModel(0.4, tol=1e-11).fit(planted(0))
    assert model.status_ == "stalled" and 1e-11 < model.gap_ < 1e-3


@pytest.mark.slow
def test_max_rank_gives_a_certificate_only_where_it_is_inactive():
    counts = planted(1)
    free, slack, bound = (TraceNormModel(0.9, max_rank, tol=1e-3).fit(counts) for max_rank in (None, 12, 2))
    assert slack.status_ == "optimal" and abs(slack.objective_ - free.objective_) <= 1e-3
    assert (bound.status_, bound.gap_, bound.rank_, bound.converged_) == ("rank-limited", None, 2, True)
    assert bound.objective_ == pytest.approx(model_objective(bound, counts), abs=1e-5)


def test_lam_max_is_where_the_rank_reaches_zero():
    counts = planted(2)
    lam_max = float(dense.lam_max(counts, dense.Penalty(0.0, 0.0, *scales(counts))))
    above, below = (TraceNormModel(lam=lam_max * factor, tol=1e-4).fit(counts) for factor in (1.01, 0.97))
    assert (above.rank_, below.rank_) == (0, 1)
    assert TraceNormModel(lam=lam_max * 1.01, tol=1e-4, dtype="float64").fit(counts).gap_ < 1e-6
    assert above.status_ == "optimal" and above.transform(counts).shape == (60, 0)


def test_a_narrow_start_widens_to_the_optimum(monkeypatch):
    counts = planted(3)
    wide = TraceNormModel(0.2, tol=1e-3).fit(counts)
    monkeypatch.setattr("jaxtn.estimators.tracenorm.estimate_widths", lambda *_: (16,))
    narrow = TraceNormModel(0.2, tol=1e-3).fit(counts)
    assert narrow.rank_ > 16 and narrow.converged_
    assert narrow.objective_ == pytest.approx(wide.objective_, abs=1e-3)


def test_a_job_that_cannot_fit_is_rejected_before_it_starts(monkeypatch):
    monkeypatch.setattr(sizing, "get_available_device_bytes", lambda mesh: 300_000)
    monkeypatch.setattr(phases, "initialize_state", None)
    with pytest.raises(MemoryError, match=r"needs about .* GiB.*max_rank"):
        TraceNormModel(0.5).fit(planted(0))
