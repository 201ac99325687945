"""The log-det penalty: its rank, its stationary point, and each interface."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxtn
from jaxtn import TraceNormModel
from jaxtn.likelihoods import Multinomial
from jaxtn.penalties import LogDet
from tests.oracles import planted, scales

COUNTS = planted(0, length=200)


@pytest.fixture(scope="module")
def model():
    return TraceNormModel(penalty="logdet").fit(COUNTS)


@pytest.mark.parametrize("rank", [0, 2, 3, 5])
def test_the_rank_is_the_planted_one(rank):
    tables = [planted(seed, rank=rank, length=200, scale=0.5) for seed in range(3)]
    assert [TraceNormModel(penalty="logdet").fit(counts).rank_ for counts in tables] == [rank] * 3


def test_there_is_no_certificate(model):
    assert (model.status_, model.gap_, model.path_) == ("uncertified", None, None)


def test_the_fit_is_a_stationary_point():
    model, (a, b) = TraceNormModel(penalty="logdet", tol=1e-5).fit(COUNTS), scales(COUNTS)
    x = model.embedding_.astype(float) @ model.components_
    expected_counts = COUNTS.sum(axis=1, keepdims=True) * special.softmax(x + model.center_, axis=1)
    gradient = (COUNTS - expected_counts) / a[:, None] / b
    left, values, right = np.linalg.svd(a[:, None] * x * b)
    left, values, right = left[:, : model.rank_], values[: model.rank_], right[: model.rank_]
    s0 = (
        LogDet().scale
        * model.edge_
        / np.mean(np.outer(COUNTS.sum(1) / a**2, COUNTS.sum(0) / b**2))
        * COUNTS.sum()
    )
    slopes = model.lam_ / (1 + values / s0)
    np.testing.assert_allclose(left.T @ gradient @ right.T, np.diag(slopes), atol=0.01 * model.lam_)
    assert np.linalg.norm(gradient - left * slopes @ right, 2) <= 1.01 * model.lam_
    loss = -np.sum(COUNTS * special.log_softmax(x + model.center_, axis=1))
    penalty = model.lam_ * s0 * np.log1p(values / s0).sum()
    assert model.objective_ == pytest.approx((loss + penalty) / COUNTS.sum(), abs=1e-4)


def test_fold_in_gives_the_embedding_after_saving(model, tmp_path):
    model.save(tmp_path / "model")
    np.testing.assert_allclose(jaxtn.load(tmp_path / "model").transform(COUNTS), model.embedding_, atol=0.02)


def test_an_object_and_a_nested_parameter_set_the_same_penalty():
    by_object = TraceNormModel(penalty=LogDet(strength=2.0, scale=3.0)).fit(COUNTS)
    nested = TraceNormModel(2.0, penalty="logdet").set_params(penalty__scale=3.0).fit(COUNTS)
    assert by_object.strength_ == 2.0 and by_object.objective_ == nested.objective_
    with pytest.raises(ValueError, match="strength is set twice"):
        TraceNormModel(0.5, penalty=LogDet(strength=2.0)).fit(COUNTS)


@pytest.mark.slow
def test_a_vmapped_batch_agrees_with_the_estimator():
    data, strengths = jaxtn.prepare(COUNTS), jnp.array([1.2, 100.0])
    batch = jax.vmap(lambda strength: jaxtn.solve(data, Multinomial(), LogDet(strength=strength)))(strengths)
    assert batch.rank.tolist() == [3, 0] and np.isinf(batch.gap).all()
    expected = TraceNormModel(1.2, penalty="logdet").fit(COUNTS).objective_
    assert batch.objective[0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_a_level_takes_the_groups_factors():
    rng, groups = np.random.default_rng(0), np.arange(60) % 3
    counts = rng.multinomial(200, special.softmax(rng.normal(size=(3, 40))[groups], axis=1))
    model = TraceNormModel(penalty="logdet", levels="group").fit(counts, metadata={"group": groups})
    assert (model.rank_, model.effects_[0].left.shape[1]) == (0, 2)
