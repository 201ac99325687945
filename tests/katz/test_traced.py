"""Scores of count matrices under jit, vmap and grad, against the dense pmf and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose
from scipy import sparse

from jaxtn.katz import distribution, document_log_likelihood, fit_katz, term_entropy_weights
from jaxtn.katz.comparison import compare_models, hold_out
from jaxtn.katz.count_statistics import count_outcomes
from jaxtn.katz.rival_fits import count_histogram, fit_negative_binomial
from jaxtn.katz.smoothing import fit_prior


@pytest.fixture(scope="module")
def dense():
    """More rows than the grid of lengths has nodes; an empty row, an unseen term and a large count."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1, (150, 1)) * rng.gamma(0.3, 1.5, (150, 12)))
    counts[:, 0] = counts[7] = 0
    counts[5, 2] = 400
    return counts


def split_into_duplicates(dense):
    """Cells in shuffled order, each count split over two duplicates."""
    cells = sparse.coo_array(dense)
    values, indices = np.append(cells.data // 2, cells.data - cells.data // 2), np.tile(cells.coords, 2)
    order = np.random.default_rng(1).permutation(len(values))
    return values[order], indices[:, order]


def compute_expected_scores(fit, dense):
    rates = fit.compute_rates(dense.sum(1))
    surprisal, at_zero = distribution.term_entropy(rates, dense), distribution.term_entropy(rates, 0)
    return -surprisal.sum(1), np.where(dense > 0, surprisal - np.where(np.isinf(at_zero), 0, at_zero), 0)


def build_padded_bcoo(dense):
    """JAX pads with indices out of range. The constructors are called directly, as `fromdense` compiles."""
    cells = sparse.coo_array(dense)
    indices = np.vstack([np.transpose(cells.coords), [dense.shape] * 9])
    return BCOO(
        (np.pad(cells.data, (0, 9)), indices), shape=dense.shape, indices_sorted=True, unique_indices=True
    )


def build_batched_bcoo(dense):
    indices = np.broadcast_to(np.arange(dense.shape[1])[:, None], (*dense.shape, 1))
    return BCOO((dense, indices), shape=dense.shape, indices_sorted=True, unique_indices=True)


JAX_FORMATS = {
    "dense": jnp.asarray,
    "padded BCOO": build_padded_bcoo,
    "BCSR": lambda dense: BCSR.from_scipy_sparse(sparse.csr_array(dense)),
    "batched BCOO": build_batched_bcoo,
    "duplicates": lambda dense: BCOO(
        (split_into_duplicates(dense)[0], split_into_duplicates(dense)[1].T), shape=dense.shape
    ),
}


@pytest.mark.parametrize("format_name", JAX_FORMATS)
def test_every_jax_format_matches_the_dense_pmf_under_jit(dense, format_name):
    counts, options = (
        JAX_FORMATS[format_name](dense),
        {"order": 1, "length_aware": format_name == "padded BCOO"},
    )
    fit = fit_katz(dense, **options)

    def compute_scores(fit, counts):
        weights = term_entropy_weights(fit, counts)
        assert isinstance(weights, jax.Array if format_name == "dense" else type(counts))
        return document_log_likelihood(fit, counts), weights if format_name == "dense" else weights.todense()

    for actual, expected in zip(
        jax.jit(compute_scores)(fit, counts), compute_expected_scores(fit, dense), strict=True
    ):
        assert_allclose(actual, expected, rtol=2e-5, atol=1e-5)
    assert_allclose(fit_katz(counts, **options).rates, fit.rates)


@pytest.mark.parametrize(("order", "length_aware"), [(0, False), (1, True), (3, False)])
def test_unsmoothed_fits_keep_infinite_scores_and_finite_gradients(dense, order, length_aware):
    dense = np.column_stack([dense, np.arange(150) < 100])
    fit = fit_katz(dense[:100], order, smoothing=False, length_aware=length_aware)

    def compute_scores(rates):
        traced, counts = fit._replace(rates=rates), sparse.csc_array(dense)
        scores = document_log_likelihood(traced, counts)
        return scores[:100].sum(), (scores, term_entropy_weights(traced, counts).todense())

    with jax.enable_x64(True):
        gradient, results = jax.jit(jax.grad(compute_scores, has_aux=True))(fit.rates)
    for actual, expected in zip(results, compute_expected_scores(fit, dense), strict=True):
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-8)
    assert np.isfinite(gradient).all()


def test_gradients_match_finite_differences_of_the_numpy_path(dense):
    fit, counts = fit_katz(dense, length_aware=True), sparse.csr_array(dense)
    point, rng = (np.full_like(fit.rates, 0.5), fit.slopes, 7.0), np.random.default_rng(2)

    def compute_total(rates, slopes, typical):
        updated = fit._replace(rates=rates, slopes=slopes, typical_length=typical)
        return (
            document_log_likelihood(updated, counts).sum()
            + term_entropy_weights(updated, counts).data.sum() / 3
        )

    with jax.enable_x64(True):
        gradients = jax.device_get(jax.jit(jax.grad(compute_total, (0, 1, 2)))(*point))
    for index, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (
            compute_total(*point[:index], point[index] + s, *point[index + 1 :]) for s in (step, -step)
        )
        assert np.sum(gradient * step) == pytest.approx((up - down) / 2, rel=1e-4)


def test_vmap_over_documents_and_over_strengths(dense):
    fit, strengths = fit_katz(dense, 0, length_aware=True), [0.5, 5.0, 50.0]
    for rows in (jnp.asarray(dense), build_batched_bcoo(dense)):
        scores = jax.jit(jax.vmap(document_log_likelihood, (None, 0)))(fit, rows)
        assert_allclose(scores, compute_expected_scores(fit, dense)[0], rtol=2e-5)
    train, test = sparse.csr_array(dense[:100]), sparse.csr_array(dense[100:])

    def compute_score(strength):
        return document_log_likelihood(fit_katz(train, smoothing=strength), test).mean()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(compute_score)))(jnp.array(strengths))
    assert_allclose(values, list(map(compute_score, strengths)), rtol=1e-5)
    assert_allclose(
        slopes, [(compute_score(s + 1e-4) - compute_score(s - 1e-4)) / 2e-4 for s in strengths], rtol=1e-2
    )
    compute_weights = jax.vmap(lambda s: term_entropy_weights(fit_katz(train, smoothing=s), test))
    batch = jax.jit(lambda all_strengths: compute_weights(all_strengths).todense())(jnp.array(strengths))
    expected = term_entropy_weights(fit_katz(train, smoothing=5), test).toarray()
    assert_allclose(batch[1], expected, rtol=1e-5, atol=1e-5)


def test_program_has_no_documents_by_terms_array():
    counts = sparse.random_array((701, 503), density=0.01, rng=0, format="csr").ceil()
    fit = fit_katz(counts, length_aware=True)
    gradient = jax.grad(lambda rates: document_log_likelihood(fit._replace(rates=rates), counts).sum())
    program = jax.jit(gradient).lower(fit.rates).as_text()
    assert "128x503" in program and "701x503" not in program and "503x701" not in program


def test_invalid_counts_raise_if_concrete_and_give_nan_if_traced():
    fit, invalid = fit_katz([[1, 0], [2, 1]]), jnp.array([[1, 0], [0.5, 1], [-1, 0]])
    assert np.isnan(jax.jit(document_log_likelihood)(fit, invalid)).tolist() == [False, True, True]
    for call, message in [
        (lambda: document_log_likelihood(fit, invalid[:2]), "integer counts"),
        (lambda: term_entropy_weights(fit, jnp.ones((2, 3))), "has 3 terms"),
        (lambda: jax.jit(fit_katz)(invalid), "cannot be traced"),
        (lambda: jax.jit(lambda s: fit_katz([[1]], smoothing=s, length_aware=True))(1.0), "cannot be traced"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("format_name", ["csc", "coo", "lil", "dok", "bsr", "dia", "matrix", "duplicates"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_every_scipy_format_gives_the_same_results(dense, format_name):
    clean = sparse.csr_array(dense)
    if format_name == "duplicates":
        values, (rows, terms) = split_into_duplicates(dense)
        order, starts = np.argsort(rows), np.append(0, np.bincount(rows, minlength=len(dense)).cumsum())
        counts = sparse.csr_array((values[order], terms[order], starts), dense.shape)
    else:
        counts = sparse.csr_matrix(dense) if format_name == "matrix" else clean.asformat(format_name)
    fit, stored = fit_katz(counts, length_aware=True), counts.nnz
    assert_allclose(fit.rates, fit_katz(clean, length_aware=True).rates)
    assert_allclose(document_log_likelihood(fit, counts), compute_expected_scores(fit, dense)[0])
    assert_allclose(
        term_entropy_weights(fit, counts).toarray(), compute_expected_scores(fit, dense)[1], atol=1e-9
    )
    assert_allclose(count_histogram(counts), count_histogram(clean))
    assert (hold_out(counts, 0.3)[1] != hold_out(clean, 0.3)[1]).nnz == 0 and counts.nnz == stored


def test_numeric_smoothing_is_the_number_of_prior_trials(dense):
    (continued, stopped), (a, b) = count_outcomes(dense, 2), fit_prior(count_outcomes(dense, 2))
    for strength in (1, 0.25, np.float32(40), jnp.float32(40)):
        expected = (continued + float(strength) * a / (a + b)) / (continued + stopped + float(strength))
        assert_allclose(fit_katz(dense, jnp.int32(2), smoothing=strength).rates, expected)
    assert_allclose(fit_katz(dense, smoothing=0.0).rates, fit_katz(dense, smoothing=False).rates)
    assert_allclose(fit_katz(dense, smoothing=np.True_).rates, fit_katz(dense).rates)
    deviations = [fit_katz(dense, smoothing=s, length_aware=True).rates[:, 0].std() for s in (1, 100, 10_000)]
    assert deviations[0] > deviations[1] > 10 * deviations[2]
    assert compare_models(dense[:99], dense[99:], jnp.arange(2))["model"].tolist()[3:5] == ["G0", "G'"]
    for invalid in (-1, np.nan, np.inf, "yes", None, [1, 2]):
        with pytest.raises(ValueError, match="smoothing must be"):
            fit_katz(dense, smoothing=invalid)
    with pytest.raises(ValueError, match="True or False"):
        fit_negative_binomial(count_histogram(dense), smoothing=5)
