import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxtn
from jaxtn import TraceNormModel
from jaxtn.tracenorm.levels import find_levels
from tests.oracles import PAPER, cvxpy_optimum, planted

EXACT = {"dtype": "float64", "tol": 1e-6}


@pytest.fixture(scope="module")
def study():
    """Terms 0-2 mark the classes, 3-4 the batches, and 5 rises with the year."""
    rng = np.random.default_rng(0)
    group, batch, year = np.arange(60) % 3, np.arange(60) // 30, rng.uniform(1990, 2020, 60)
    logits = 0.5 * np.outer(rng.normal(size=60), rng.normal(size=14) * (np.arange(14) > 5))
    logits[:, :6] += np.column_stack([1.5 * np.eye(3)[group], 1.5 * np.eye(2)[batch], (year - 2005) / 15])
    counts = rng.multinomial(300, special.softmax(logits, axis=1))
    metadata = pd.DataFrame({"class": np.array(list("abc"))[group], "batch": batch, "year": year})
    return jaxtn.Corpus(counts, metadata=metadata)


@pytest.fixture(scope="module")
def model(study):
    return TraceNormModel(1.0, levels=["class", "batch"], covariates="year").fit(study)


@pytest.mark.slow
def test_reference_value():
    model = TraceNormModel(lam=1.0, mu=0.1, doc_power=0, term_power=0, levels="class", **EXACT)
    model.fit(PAPER, metadata={"class": [1, 1, 2, 2]})
    assert model.converged_ and model.objective_ * PAPER.sum() == pytest.approx(40.841297, abs=4e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_optimum_is_cvxpys(seed):
    counts, x = planted(seed, 12, 7), np.random.default_rng(seed).normal(size=12)
    top, sub = np.arange(12) // 6, np.arange(12) // 3
    model = TraceNormModel(lam=2.0, levels=[("top", "sub")], covariates="x", level_penalty=1.3, **EXACT)
    model.fit(counts, metadata={"top": top, "sub": sub % 2, "x": x})
    designs = np.eye(2)[top], np.eye(4)[sub], ((x - x.mean()) / x.std())[:, None]
    assert model.converged_
    assert (
        -1e-7
        <= model.objective_ - cvxpy_optimum(counts, 2.0, designs=designs, factor=1.3)
        <= model.gap_ + 1e-7
    )


def test_planted_effects_are_recovered(model):
    terms = model.level_terms(n_terms=1)
    assert list(terms["group"]) == ["a", "b", "c", "0", "1", "year"] and list(terms["term"]) == list(range(6))
    left, right = model.effects_[0]
    classes = left @ right.T
    assert classes[0, 0] - classes[1, 0] - (classes[0, 6:] - classes[1, 6:]).mean() == pytest.approx(
        1.5, abs=0.3
    )


def test_a_nuisance_factor_leaves_the_embedding(study, model):
    def measure_separation(embedding):
        return np.linalg.norm(embedding[:30].mean(0) - embedding[30:].mean(0)) / embedding.std()

    assert measure_separation(model.transform(study, keep="class")) < 0.4 * measure_separation(
        model.transform(study, keep="batch")
    )
    np.testing.assert_allclose(model.transform(study), model.embedding_, atol=0.01)


@pytest.mark.slow
def test_a_nuisance_factor_leaves_the_embedding_under_a_rank_limit_too(study):
    model = TraceNormModel(0.3, 3, levels="batch").fit(study)
    gap = np.linalg.norm(model.embedding_[:30].mean(0) - model.embedding_[30:].mean(0))
    assert model.status_ == "rank-limited" and gap < 0.1 * model.embedding_.std()
    np.testing.assert_allclose(model.distributions().probabilities(), model.predict_proba(study), atol=1e-3)


@pytest.mark.slow
def test_an_unseen_group_falls_back_to_its_parent(study, tmp_path):
    TraceNormModel(1.0, levels="class/batch", covariates="year").fit(study).save(tmp_path / "m")
    model = jaxtn.load(tmp_path / "m")
    with (
        pytest.warns(match="not seen, such as 'new'"),
        pytest.warns(match="'year', which these documents lack"),
    ):
        actual = model.distributions(np.zeros((2, 14)), {"Class": ["a", "new"], "batch": [7, 0]})
    left, right = model.effects_[0]
    np.testing.assert_allclose(actual.left @ actual.right.T, [left[0] @ right.T, np.zeros(14)], atol=1e-5)


def test_constant_and_repeated_columns_change_nothing(study, model):
    table = study.metadata
    table = table.assign(
        one="x", again=table["class"].str.upper(), key=range(60), age=2024 - table["year"], n=3
    )
    other = TraceNormModel(
        1.0, levels=["class", "one", "batch", "again", "key"], covariates=["year", "age", "n"]
    )
    with pytest.warns(UserWarning, match="excluded") as caught:
        other.fit(study.counts, metadata=table)
    assert len(caught) == 5
    np.testing.assert_array_equal(other.embedding_, model.embedding_)


def test_dummies_of_two_factors_become_those_factors():
    table = pd.DataFrame({"site": list("abc") * 4, "arm": list("wxyz") * 3, "flag": [0] * 5 + [1] * 7})
    dummies = pd.get_dummies(table, drop_first=True)
    site, arm, flag = find_levels(dummies, None, list(dummies))
    for level, name in ((site, "site"), (arm, "arm")):
        np.testing.assert_array_equal(level.build_design(dummies).toarray(), pd.get_dummies(table[name]))
    assert flag.columns == ("flag",)
    with pytest.raises(ValueError, match="dummies of one factor"):
        site.build_design(dummies.assign(site_b=1))


def test_new_covariates_are_read_as_the_fitted_ones_were():
    table = pd.DataFrame({"day": ["01/02/2020", "25/03/2020", "NA"], "pay": [202001, 5, 7]})
    (level,) = find_levels(table, None, ["day", "pay"])
    np.testing.assert_allclose(
        level.build_design(table[:1]).toarray(), level.build_design(table).toarray()[:1]
    )
    with pytest.raises(ValueError, match="contained dates in the fit"):
        level.build_design(table.assign(day=3))


def test_an_unclear_date_is_resolved_when_the_table_is_read():
    table = pd.DataFrame({"text": ["red", "blue", "pink"], "day": ["01/02/2020", "01/03/2020", "02/03/2020"]})
    with pytest.raises(ValueError, match="--date-format"):
        find_levels(table, None, "day")
    metadata = jaxtn.read_corpus(table, date_format="%d/%m/%Y").metadata
    days = np.array([0, 29, 30])
    design = find_levels(metadata, None, "day")[0].build_design(metadata).toarray().ravel()
    np.testing.assert_allclose(design, (days - days.mean()) / days.std())


def test_bad_metadata_is_named(study):
    for options, cause in [({"levels": "author"}, "no column"), ({"covariates": "class"}, "numbers")]:
        with pytest.raises(ValueError, match=cause):
            TraceNormModel(**options).fit(study)
    with pytest.raises(ValueError, match="2 rows"):
        TraceNormModel(levels="a").fit(study, metadata={"a": [1, 2]})
