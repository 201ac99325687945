"""`prepare`, `solve` and `heldout_score`, as a JAX user calls them."""

import dataclasses
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special, stats

import jaxtn
from jaxtn import Status, TraceNormModel, likelihoods
from jaxtn.corpus.splits import deal_tokens
from jaxtn.penalties import TraceNorm
from tests.oracles import cvxpy_optimum, planted

MULTINOMIAL = likelihoods.Multinomial()
ALL_COUNTS = planted(0, 160)
COUNTS, HALVES = ALL_COUNTS[:60], [jaxtn.prepare(half) for half in deal_tokens(ALL_COUNTS[60:])]
DATA = jaxtn.prepare(COUNTS)
SMALL = planted(1, 9, 7, rank=2, length=14) + np.eye(9, 7) + np.eye(9, 7, -2)
WEIGHTS = np.array([1, 2, 0, 1, 3, 1, 1, 1, 2])
MISSING = np.roll(np.eye(9, 7, dtype=bool), 3, axis=1)


def solve_multinomial(lam, init=None, data=DATA, tol=1e-2, **penalty):
    return jaxtn.solve(data, MULTINOMIAL, TraceNorm(lam, **penalty), init=init, tol=tol)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["multinomial", "poisson", "bernoulli", "katz"])
def test_a_batch_and_the_estimator_agree_with_cvxpy_with_weights_and_missing_cells(name):
    likelihood, lams = getattr(likelihoods, name.title())(), jnp.array([0.4, 1.5])
    lengths = np.sum(SMALL * ~MISSING, axis=1)  # The oracle's offsets count the observed cells only.
    offsets = None if likelihood.is_normalized else np.log(lengths / np.average(lengths, weights=WEIGHTS))
    data = jaxtn.prepare(SMALL, WEIGHTS, MISSING, offsets=offsets)
    batch = jax.vmap(lambda lam: jaxtn.solve(data, likelihood, TraceNorm(lam), tol=1e-3))(lams)
    for index, lam in enumerate(lams.tolist()):
        optimum = cvxpy_optimum(SMALL, lam, likelihood=name, weights=WEIGHTS, missing=MISSING)
        model = TraceNormModel(lam=lams[index], likelihood=name, tol=1e-3)
        model.fit(np.ma.array(SMALL, mask=MISSING), sample_weight=WEIGHTS, offsets=offsets)
        assert batch.status[index] == Status.OPTIMAL and model.status_ == "optimal"
        for objective, gap in [(batch.objective[index], batch.gap[index]), (model.objective_, model.gap_)]:
            assert -1e-6 <= objective - optimum <= gap <= 1e-3
    assert batch.log_probabilities(SMALL).shape == batch.logits().shape == (2, 9, 7)


@pytest.mark.slow
def test_levels_under_jit_in_float64():
    groups = np.arange(9) % 3
    with jax.enable_x64(True):
        data = jaxtn.prepare(sparse.csc_matrix(SMALL.astype(int)), levels=[groups])
        solution = jax.jit(lambda f: solve_multinomial(1.5, data=data, tol=1e-7, level_penalty=f, mu=0.3))(
            0.8
        )
    optimum = cvxpy_optimum(SMALL, 1.5, mu=0.3, designs=[np.eye(3)[groups]], factor=0.8)
    assert solution.objective.dtype == np.float64 and solution.ranks[1] > 0
    assert -1e-7 <= float(solution.objective) - optimum <= float(solution.gap) + 1e-7 <= 2e-7


@pytest.mark.slow
def test_logits_are_in_the_callers_order_and_a_new_lam_compiles_nothing():
    model, events = TraceNormModel(lam=5.0, tol=1e-4).fit(COUNTS), []
    padded = np.insert(np.insert(COUNTS, 3, 0, axis=0), 7, 0, axis=1)
    solve_multinomial(4.0, data=jaxtn.prepare(padded), tol=1e-4).logits()
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    shares = special.softmax(solve_multinomial(5.0, data=jaxtn.prepare(padded), tol=1e-4).logits(), axis=1)
    assert not [name for name in events if "backend_compile" in name] and not shares[:, 7].any()
    np.testing.assert_allclose(
        np.delete(np.delete(shares, 3, 0), 7, 1), model.predict_proba(COUNTS), atol=3e-3
    )


@pytest.mark.slow
def test_the_heldout_score_is_the_estimators():
    model = TraceNormModel(lam=4.0, tol=1e-4).fit(COUNTS)
    score = jaxtn.heldout_score(solve_multinomial(4.0, tol=1e-4), *HALVES)
    assert score == pytest.approx(model.score(ALL_COUNTS[60:]), abs=1e-3)


@pytest.mark.slow
def test_a_traced_setting_out_of_range_gives_the_status_failed():
    def fit(settings):
        strength, mu, doc_power, term_power, level_penalty, weight, tol = settings
        data = dataclasses.replace(DATA, row_weights=jnp.ones(60).at[0].set(weight))
        penalty = TraceNorm(None, doc_power, term_power, mu, level_penalty, strength)
        return jaxtn.solve(data, MULTINOMIAL, penalty, tol=tol)

    valid, solve_jitted = jnp.array([1.0, 0.0, 0.5, 1.0, 1.0, 1.0, 1e-2]), jax.jit(fit)
    assert solve_jitted(valid).status == Status.OPTIMAL
    for index, value in itertools.product(range(len(valid)), (-0.5, np.inf, np.nan)):
        solution = solve_jitted(valid.at[index].set(value))
        assert (solution.status, solution.converged, solution.gap) == (Status.FAILED, False, np.inf)


@pytest.mark.slow
def test_warm_starts_and_continuations():
    cold, near = solve_multinomial(4.0, tol=1e-3), solve_multinomial(5.0, tol=1e-3)
    warm = solve_multinomial(4.0, near, tol=1e-3)
    assert warm.converged and warm.steps < cold.steps and abs(warm.objective - cold.objective) <= 1e-3
    truncated = jaxtn.solve(DATA, MULTINOMIAL, TraceNorm(4.0), tol=1e-3, max_steps=3)
    assert (
        str(Status(int(truncated.status))) == "step limit"
        and truncated.gap >= truncated.objective - cold.objective > 1e-3
    )
    assert solve_multinomial(4.0, truncated, tol=1e-3).status == Status.OPTIMAL
    more = jaxtn.prepare(ALL_COUNTS[:64])
    expected = TraceNormModel(lam=4.0, tol=1e-3).fit(ALL_COUNTS[:64]).objective_
    assert solve_multinomial(4.0, cold, more, tol=1e-3).objective == pytest.approx(expected, abs=1e-3)


def test_an_active_rank_constraint_gives_no_gap():
    solution = jaxtn.solve(DATA, MULTINOMIAL, TraceNorm(strength=0.5), width=2)
    assert (solution.status, solution.rank, solution.gap) == (Status.RANK_LIMITED, 2, np.inf)


class NegativeBinomial(likelihoods.Likelihood):
    n_parameters = 1

    def log_probability(self, counts, logits, log_size):
        size, gammaln = jnp.exp(log_size), jax.scipy.special.gammaln
        total = jnp.logaddexp(log_size, logits)
        choices = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
        return choices + size * (log_size - total) + counts * (logits - total)


@pytest.mark.slow
def test_a_users_likelihood_needs_only_its_log_probability():
    rng = np.random.default_rng(0)
    means = 3 * np.exp(0.7 * np.outer(rng.normal(size=60), rng.normal(size=40)))
    counts, missing = rng.negative_binomial(2, 2 / (2 + means)), rng.random(means.shape) < 0.2
    data = jaxtn.prepare(counts, missing=missing)
    actual, poisson = (
        jaxtn.solve(data, k, TraceNorm(13.5)) for k in (NegativeBinomial(), likelihoods.Poisson())
    )
    assert (actual.status, actual.gap) == (Status.UNCERTIFIED, np.inf)
    sizes, logs = np.exp(actual.basis.parameters[:, 0]), actual.log_probabilities(counts)
    assert 1 < np.median(sizes) < 4 and logs[missing].sum() > poisson.log_probabilities(counts)[missing].sum()
    np.testing.assert_allclose(
        logs, stats.nbinom.logpmf(counts, sizes, sizes / (sizes + np.exp(actual.logits()))), atol=2e-3
    )


def test_the_program_suits_an_accelerator():
    rng = np.random.default_rng(0)
    data, observed, heldout = (jaxtn.prepare(rng.poisson(0.05, (rows, 900))) for rows in (1500, 100, 100))

    def compute_score(lam, data, observed, heldout):
        return jaxtn.heldout_score(
            jaxtn.solve(data, likelihoods.Katz(), TraceNorm(lam), width=37), observed, heldout
        )

    swept = jax.jit(jax.vmap(compute_score, (0, None, None, None)))
    text = swept.trace(jnp.ones(3), data, observed, heldout).lower(lowering_platforms=("cuda",)).as_text()
    scatters = re.findall(r'stablehlo.scatter".*', text)
    assert scatters and all("unique_indices = true" in scatter for scatter in scatters)
    assert not re.search("callback|gesvd|gesdd", text)
    capacity = data.tiles.cells.shape[1]
    assert not re.search(rf"({capacity}|{data.tiles.cells.size})x4[12]x|x4[12]x{capacity}x", text)
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo.dot_general.*", text))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jaxtn.prepare(COUNTS, -np.ones(60)), "negative"),
        (lambda: jaxtn.prepare(COUNTS, np.ones(3)), "each of the 60 rows"),
        (lambda: jaxtn.prepare(COUNTS, missing=MISSING), "shape"),
        (lambda: jaxtn.prepare(COUNTS, levels=[[1, 2]]), "each of the 60 rows"),
        (lambda: jax.jit(jaxtn.prepare)(COUNTS), "outside jit"),
        (lambda: solve_multinomial(1.0, data=COUNTS), "prepare"),
        (lambda: solve_multinomial(-1.0), "lam must be"),
        (lambda: solve_multinomial(jnp.ones(2)), "vmap"),
        (lambda: solve_multinomial(None), "lam and strength"),
        (lambda: jaxtn.heldout_score(solve_multinomial(1.0), HALVES[0], DATA), "same rows"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
