"""An accelerator's layout, in which entries are a sparse correction of a dense part."""

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxtn
from jaxtn import likelihoods
from jaxtn.linalg import segments, tiling
from jaxtn.linalg.padding import pad_array
from jaxtn.penalties import TraceNorm
from jaxtn.tracenorm.problem import Factors, Point, build_problem
from jaxtn.tracenorm.solver.objective import evaluate_loss
from tests.oracles import planted


@pytest.fixture
def accelerator_layout(monkeypatch):
    monkeypatch.setattr(tiling, "is_cpu", lambda: False)
    monkeypatch.setattr(tiling, "_MAX_SPARSE_DENSITY", 9)
    monkeypatch.setattr(tiling, "get_max_tile_rows", lambda term_count: 64)


@pytest.mark.parametrize("seed", range(5))
def test_a_plan_sums_segments_of_any_sizes(seed):
    rng = np.random.default_rng(seed)
    indices = np.minimum(rng.zipf(1.3, (2, 3000)), 40) - 2  # Skewed, with padding and an empty segment.
    values, plan = rng.normal(size=indices.shape), segments.build_segment_plans(indices, 40)
    for index, levels in enumerate(zip(*(np.split(level, 2) for level in plan), strict=True)):
        keep_mask = indices[index] >= 0
        expected = np.bincount(indices[index, keep_mask], values[index, keep_mask], 40)
        np.testing.assert_allclose(
            segments.sum_segments(levels, jax.numpy.asarray(values[index])), expected, atol=1e-4
        )


@pytest.mark.parametrize(
    "name",
    ["Multinomial", "Poisson", "Bernoulli", "Katz", pytest.param("NegativeBinomial", marks=pytest.mark.slow)],
)
def test_the_pass_equals_the_dense_gradient_with_weights_levels_and_missing_cells(name, accelerator_layout):
    rng, likelihood = np.random.default_rng(0), getattr(likelihoods, name)()
    missing, design = rng.random((150, 40)) < 0.1, np.eye(3)[np.arange(150) % 3]
    counts, weights = planted(0, 150) * ~missing, pad_array(rng.integers(0, 3, 150).astype(float), 192)
    annotations = {"missing": sparse.csr_array(missing), "designs": [sparse.csr_array(design)]}
    blocks = (Factors(rng.normal(size=(rows, 2)) / 3, rng.normal(size=(64, 2))) for rows in (192, 3))
    point = Point(tuple(blocks), rng.normal(size=64), rng.normal(size=(64, likelihood.n_parameters)))
    with jax.enable_x64(True):
        tiles = tiling.build_tiles(sparse.csr_array(counts), np.float64, **annotations)
        problem = jax.jit(build_problem)(tiles, weights, likelihood, TraceNorm(1.0))
        losses, gradient = jax.jit(evaluate_loss)(tiles, problem, point, (np.ones(2),) * 2)

        def compute_dense_loss(point):
            (left, right), (group_left, group_right) = point.blocks
            logits = left[:150] @ right[:40].T + design @ group_left @ group_right[:40].T + point.center[:40]
            logits = jax.numpy.where(
                missing, -1e3 * likelihood.is_normalized, logits + problem.offsets[:150, None]
            )
            return weights[:150] @ (likelihood.loss(counts, logits, *point.parameters[:40].T) * ~missing).sum(
                axis=1
            )

        expected_loss, expected_gradient = jax.jit(jax.value_and_grad(compute_dense_loss))(point)
    assert tiles.row_plan is not None and len(tiles.cells) == 3
    assert np.sum(np.asarray(losses)) == pytest.approx(float(expected_loss))
    for actual, expected in zip(*map(jax.tree.leaves, (gradient, expected_gradient)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.slow
def test_a_fit_and_its_fold_in_agree_with_the_default_layout(request):
    counts, metadata = planted(0, 150), {"group": np.arange(150) % 3}
    model = jaxtn.TraceNormModel(0.7, tol=1e-3, levels="group")
    expected = model.fit(counts, metadata=metadata).objective_, model.predict_proba(counts, metadata)
    request.getfixturevalue("accelerator_layout")
    assert model.fit(counts, metadata=metadata).objective_ == pytest.approx(expected[0], abs=1e-4)
    assert model.status_ == "optimal"
    np.testing.assert_allclose(model.predict_proba(counts, metadata), expected[1], atol=2e-3)
