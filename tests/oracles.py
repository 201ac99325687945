"""Independent implementations of the trace-norm objective, in NumPy and cvxpy, and test data generators."""

import numpy as np
import pandas as pd
from scipy import special

PAPER = np.array([[4, 2, 0, 0, 1], [3, 3, 1, 0, 0], [0, 1, 5, 2, 0], [0, 0, 2, 6, 4]], dtype=float)


def planted(seed, documents=60, terms=40, rank=3, length=60, scale=0.7):
    """Return counts drawn from low-rank logits, in which every row and column has a token."""
    rng = np.random.default_rng(seed)
    logits = scale * rng.normal(size=(documents, rank)) @ rng.normal(size=(rank, terms))
    probabilities = special.softmax(logits + 0.5 * rng.normal(size=terms), axis=1)
    lengths = 1 + rng.poisson(length * rng.uniform(0.4, 1.6, documents))
    counts = rng.multinomial(lengths, probabilities).astype(float)
    counts[0] += counts.sum(axis=0) == 0
    return counts


def scales(counts, doc_power=0.5, term_power=1.0):
    """Return the diagonals of A and B."""
    lengths, totals = counts.sum(axis=1), counts.sum(axis=0)
    return (lengths / lengths.mean()) ** (doc_power / 2), (totals / totals.mean()) ** (term_power / 2)


def model_objective(model, counts):
    """Return F / T of a fitted model without levels, from its public arrays."""
    a, b = scales(counts, model.doc_power, model.term_power)
    x, center = model.embedding_.astype(float) @ model.components_, model.center_.astype(float)
    loss = -np.sum(counts * special.log_softmax(x + center, axis=1))
    penalty = model.lam_ * np.linalg.norm(a[:, None] * x * b, "nuc") + model.mu * np.linalg.norm(center)
    return (loss + penalty) / counts.sum()


def cvxpy_optimum(
    counts,
    lam,
    doc_power=0.5,
    term_power=1.0,
    mu=0.0,
    center=True,
    designs=(),
    factor=1.0,
    likelihood="multinomial",
    weights=None,
    missing=None,
    norm=None,
):
    """Return min F / T. Each design adds a level, whose lam is `factor` times the documents'.

    Integer `weights` repeat the rows. "katz" is G<2> with a coupling of 0.3 and a shrinkage of 3. `norm`
    is a cvxpy function in place of the trace norm.
    """
    import cvxpy as cp

    observed_mask = np.ones(counts.shape) if missing is None else 1.0 - missing
    rows = np.repeat(np.arange(len(counts)), 1 if weights is None else np.asarray(weights, int))
    counts, observed_mask = (counts * observed_mask)[rows], observed_mask[rows]
    designs = [design[rows] for design in designs]
    (documents, terms), lengths = counts.shape, counts.sum(axis=1)
    b = scales(counts, doc_power, term_power)[1]
    center_variable, ones = cp.Variable((1, terms)), np.ones((documents, 1))
    logits, penalty = ones @ center_variable * center, mu * cp.norm(center_variable, "fro")
    for design, weight in [(np.eye(documents), lam), *((design, factor * lam) for design in designs)]:
        x, sizes = cp.Variable((design.shape[1], terms)), lengths @ design**2
        logits += design @ x
        cell_scales = np.outer((sizes / sizes.mean()) ** (doc_power / 2), b)
        penalty += weight * (norm or cp.normNuc)(cp.multiply(cell_scales, x))

    def compute_binomial_loss(n_trials, successes, z):
        return cp.sum(cp.multiply(n_trials, cp.logistic(z)) - cp.multiply(successes, z))

    z = logits + np.log(lengths / lengths.mean())[:, None] * np.ones(terms)
    if likelihood == "multinomial":
        normalizers = cp.hstack(
            [cp.log_sum_exp(logits[i, np.flatnonzero(observed_mask[i])]) for i in range(documents)]
        )
        loss = lengths @ normalizers - cp.sum(cp.multiply(counts, logits))
    elif likelihood == "poisson":
        loss = cp.sum(cp.multiply(observed_mask, cp.exp(z)) - cp.multiply(counts, z))
    else:
        loss = compute_binomial_loss(observed_mask, 1.0 * (counts > 0), z)
    if likelihood == "katz":
        excess = np.maximum(counts - 2, 0)
        stages = [(1.0 * (counts > 0), 1.0 * (counts > 1)), (excess + (counts > 1), excess)]
        for n_trials, successes in stages:
            intercepts = cp.Variable((1, terms))
            loss += compute_binomial_loss(n_trials, successes, 0.3 * z + ones @ intercepts)
            mean = cp.sum(intercepts) / terms
            penalty += 3 / 2 * cp.sum_squares(intercepts - mean) + 0.1 / 2 * mean**2
    return cp.Problem(cp.Minimize(loss + penalty)).solve(solver="CLARABEL") / counts.sum()


SUBJECTS = {
    "pets": "cat dog kitten puppy collar leash paw whisker fur vet bark purr",
    "money": "stock bond market price profit bank loan trade share debt tax wage",
    "sky": "star moon planet orbit comet galaxy rocket solar lunar nebula meteor eclipse",
}


def posts(seed, rows=120):
    """Return a table of texts. Each has its group's words, except a fraction `mix` from all the subjects."""
    rng = np.random.default_rng(seed)
    vocabulary = " ".join(SUBJECTS.values()).split()
    groups, mixes, texts = rng.choice(list(SUBJECTS), rows), rng.uniform(0.05, 0.4, rows), []
    for group, mix in zip(groups, mixes, strict=True):
        size = rng.integers(20, 50)
        subject_words = rng.choice(SUBJECTS[group].split(), size)
        words = np.where(rng.random(size) < mix, rng.choice(vocabulary, size), subject_words)
        texts.append(" ".join(words) + ".")
    dates = [f"{2019 + (group == 'sky')}-{1 + row % 12:02}-15" for row, group in enumerate(groups)]
    ids = [f"{row:03}" for row in range(rows)]
    return pd.DataFrame({"id": ids, "body": texts, "group": groups, "date": dates, "mix": mixes})
