"""`prepare_batch`: each element of a vmapped solve equals the solve of its own table."""

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxtn
from jaxtn import likelihoods
from jaxtn.corpus.splits import deal_tokens
from jaxtn.linalg import tiling
from jaxtn.linalg.products import multiply_sparse, multiply_sparse_transposed
from jaxtn.penalties import TraceNorm
from tests.oracles import planted

TABLES = [planted(seed, length=length) for seed, length in enumerate((20, 60, 200))]
RNG = np.random.default_rng(0)
MASKS = RNG.random((3, 60, 40)) < np.reshape([0, 0.1, 0.2], (3, 1, 1))  # The first table has no missing cell.
WEIGHTS, OFFSETS = RNG.integers(0, 3, (3, 60)), RNG.normal(size=(3, 60)) / 3


def select_element(batch, index):
    return jax.tree.map(lambda array: array[index], batch)


@pytest.mark.parametrize("layout", ["cpu", "cpu_dense", "accelerator", "sampled"])
def test_products_equal_those_of_each_table_at_any_density(layout, monkeypatch):
    monkeypatch.setattr(tiling, "get_max_tile_rows", lambda term_count: 128)
    if layout == "accelerator":
        monkeypatch.setattr(tiling, "is_cpu", lambda: False)
        monkeypatch.setattr(tiling, "_MAX_SPARSE_DENSITY", 9)
    if layout == "cpu_dense":  # Alone, only the sparse table would have a compressed index.
        monkeypatch.setattr(tiling, "_SMALL_TABLE_CELLS", 0)
    rng = np.random.default_rng(0)
    tables = [rng.poisson(rate, (256, 700)).astype(float) for rate in (0.002, 0.002, 0.2)]
    tables[1][0], tables[1][:, 0] = 1, 1  # A full row and column increase the segment plans' fan-in.
    options = {"sample_zeros": layout == "sampled", "levels": [np.arange(256) % 3]}
    batch, right, left = jaxtn.prepare_batch(tables, **options), rng.random((700, 2)), rng.random((256, 2))

    def multiply_counts(data):
        values = jax.numpy.maximum(data.tiles.counts, 0).ravel()
        by_row = multiply_sparse(data.tiles, values, data.sort_axis(jax.numpy.asarray(right), 1))
        by_term = multiply_sparse_transposed(data.tiles, values, data.sort_axis(jax.numpy.asarray(left), 0))
        return data.unsort_axis(by_row, 0), data.unsort_axis(by_term, 1)

    by_row, by_term = jax.jit(jax.vmap(multiply_counts))(batch)
    assert batch.shape == (256, 700) and (batch.tiles.row_plan is not None) == (layout == "accelerator")
    np.testing.assert_allclose(by_row, np.stack(tables) @ right, rtol=1e-4)
    np.testing.assert_allclose(by_term, np.stack(tables).mT @ left, rtol=1e-4)


def test_options_apply_to_every_table_or_list_a_value_for_each():
    masked = [np.ma.array(table, mask=mask) for table, mask in zip(TABLES, MASKS, strict=True)]
    batches = [
        jaxtn.prepare_batch(np.stack(TABLES), WEIGHTS, MASKS, offsets=OFFSETS),
        jaxtn.prepare_batch(masked, WEIGHTS.tolist(), offsets=list(OFFSETS)),
        jaxtn.prepare_batch(iter(TABLES), WEIGHTS, list(map(sparse.csr_array, MASKS)), offsets=OFFSETS),
        jaxtn.prepare_batch(map(sparse.csr_array, TABLES), WEIGHTS[1], MASKS[1], offsets=OFFSETS[1]),
    ]
    expected = jaxtn.prepare(TABLES[1], WEIGHTS[1], MASKS[1], offsets=OFFSETS[1])
    for batch in batches:
        jax.tree.map(np.testing.assert_array_equal, select_element(batch, 1), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Multinomial", "Poisson"])
def test_each_element_equals_its_own_solve_and_heldout_score(name):
    halves = list(zip(*(deal_tokens(planted(seed, 160)[60:]) for seed in range(3)), strict=True))
    options = {"row_weights": WEIGHTS, "missing": MASKS, "offsets": OFFSETS} if name == "Poisson" else {}
    new_options = {"offsets": np.zeros(100)} if options else {}

    def fit_and_score(data, observed, heldout):
        solution = jaxtn.solve(data, getattr(likelihoods, name)(), TraceNorm(strength=1.0), tol=1e-4)
        return solution, jaxtn.heldout_score(solution, observed, heldout)

    new_batches = [jaxtn.prepare_batch(tables, **new_options) for tables in halves]
    solutions, scores = jax.vmap(fit_and_score)(jaxtn.prepare_batch(TABLES, **options), *new_batches)
    for index, table in enumerate(TABLES):
        data = jaxtn.prepare(table, **select_element(options, index))
        expected, score = fit_and_score(data, *(jaxtn.prepare(half[index], **new_options) for half in halves))
        assert (solutions.status[index], solutions.rank[index]) == (jaxtn.Status.OPTIMAL, expected.rank)
        assert solutions.objective[index] == pytest.approx(float(expected.objective), abs=1e-4)
        assert scores[index] == pytest.approx(float(score), abs=2e-3)
        np.testing.assert_allclose(solutions.logits()[index], expected.logits(), atol=0.05)


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([], {}, r"tables must list one or more .* \[\]"),
        ([TABLES[0], TABLES[1][:50]], {}, r"one shape.*\(50, 40\), \(60, 40\)"),
        (TABLES[0], {}, r"one array of shape \(60, 40\)"),
        (sparse.csr_array(TABLES[0]), {}, r"one array of shape \(60, 40\)"),
        (TABLES, {"row_weights": WEIGHTS[:2]}, "row_weights must list a value for each of the 3 tables"),
        (TABLES, {"offsets": [None, *OFFSETS[1:]]}, "offsets must list a value for each of the 3 tables"),
        (TABLES, {"row_weights": np.ones(3)}, "each of the 60 rows"),
        ([TABLES[0], -TABLES[1]], {}, "negative"),
    ],
)
def test_errors_name_the_parameter(tables, options, message):
    with pytest.raises(ValueError, match=message):
        jaxtn.prepare_batch(tables, **options)


def test_solving_a_batch_requires_vmap():
    with pytest.raises(ValueError, match=r"data is a batch.*\(3, 60\).*vmap"):
        jaxtn.solve(jaxtn.prepare_batch(TABLES), likelihoods.Multinomial(), TraceNorm(1.0))
