import signal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import jaxtn
from jaxtn import TraceNormModel
from jaxtn.corpus.splits import deal_tokens
from jaxtn.likelihoods import Katz
from jaxtn.penalties import LogDet, TraceNorm
from jaxtn.tracenorm import checkpoint, progress
from jaxtn.tracenorm.selection import folds, validation
from tests.oracles import planted

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")
COUNTS = planted(0)
GRID = {"strength": [0.5, 1.0, 0.7], "doc_power": [0, 0.5], "tol": 1e-3}
GROUPS = np.arange(60) % 10


@pytest.fixture(scope="module")
def result():
    return jaxtn.sweep(COUNTS, **GRID)


def fit_without_validation_rows(result, row, **options):
    settings = row[["strength", "doc_power", "term_power", "mu"]].to_dict()
    return TraceNormModel(**settings, **options).fit(np.delete(COUNTS, result.validation_rows[0], axis=0))


@pytest.fixture
def at_step(monkeypatch):
    """Call a function once, after a given number of the solver's steps. Checkpoints are always due."""
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", True)

    def schedule_action(number, action):
        steps = iter(range(10**6))
        monkeypatch.setattr(
            progress.ProgressDisplay, "show_report", lambda *_: next(steps) == number and action()
        )

    return schedule_action


def kill_job():
    raise SystemExit


def test_each_setting_agrees_with_its_own_fit(result):
    assert list(result.table["strength"]) == [0.5, 0.5, 1.0, 1.0, 0.7, 0.7]
    for _, row in result.table.iterrows():
        single = fit_without_validation_rows(result, row, tol=1e-3)
        assert row["status"] == "optimal" and row["lam"] == pytest.approx(single.lam_)
        assert -single.gap_ - 1e-6 <= row["objective"] - single.objective_ <= row["gap"] + 1e-6
        assert row["score"] == pytest.approx(single.score(COUNTS[result.validation_rows[0]]), abs=3e-3)


def test_the_best_setting_is_refitted_on_all_rows(result):
    best = result.table.loc[result.table["score"].idxmax()]
    assert result.best_params == best[list(result.best_params)].to_dict()
    again = TraceNormModel(**result.best_params, tol=1e-3).fit(COUNTS)
    np.testing.assert_array_equal(result.best_model.embedding_, again.embedding_)
    assert len(result.spectrum) == result.table["rank"].sum()


def test_two_strengths_run_under_vmap_and_new_values_do_not_recompile(result):
    jaxtn.sweep(COUNTS, [0.6, 0.8], warm_starts=False, tol=1e-3, refit=False)
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    side_by_side = jaxtn.sweep(COUNTS, [0.5, 0.7], warm_starts=False, tol=1e-3, refit=False).table
    assert not [name for name in events if "backend_compile" in name]
    np.testing.assert_allclose(side_by_side["objective"], result.table["objective"][[1, 5]], atol=1e-3)


def test_lam_is_swept_from_a_jax_array_and_an_edge_is_reported(result):
    lams = jnp.asarray(result.table["lam"][[3, 5]].to_numpy())
    with pytest.warns(UserWarning, match="best lam.*edge of the grid: try lower"):
        table = jaxtn.sweep(COUNTS, lam=lams, warm_starts=False, tol=1e-3, refit=False).table
    np.testing.assert_allclose(
        table[["strength", "score"]], result.table.loc[[3, 5], ["strength", "score"]], atol=3e-3
    )


def test_any_rows_model_is_available_also_after_saving(result, tmp_path):
    expected = TraceNormModel(1.0, doc_power=0.5, tol=1e-3).fit(COUNTS)
    result.save(tmp_path / "complete"), result.save(tmp_path / "shared", documents=False)
    complete, shared = jaxtn.load(tmp_path / "complete"), jaxtn.load(tmp_path / "shared")
    for model in (result.model(3), complete.model(3), shared.model(3, COUNTS)):
        np.testing.assert_array_equal(model.embedding_, expected.embedding_)
    assert shared.table.equals(result.table) and not shared.best_model.has_documents_
    assert complete.document_scores.equals(result.document_scores) and shared.document_scores is None
    with pytest.raises(ValueError, match="pass them as X"):
        shared.model(3)


@pytest.mark.slow
def test_rank_limited_settings_and_folds():
    result = jaxtn.sweep(COUNTS, [0.7, 0.5], folds=2, max_rank=3, refit=False)
    assert set(result.table["status"]) == {"rank-limited"} and result.table["gap"].isna().all()
    assert not set(result.validation_rows[0]) & set(result.validation_rows[1])
    for _, row in result.fold_table.query("fold == 0").iterrows():
        single = fit_without_validation_rows(result, row, max_rank=3).score(COUNTS[result.validation_rows[0]])
        assert row["score"] == pytest.approx(single, rel=0.005)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (GroupKFold(5), GROUPS),
        (TimeSeriesSplit(2, gap=5, test_size=9), None),
        (ShuffleSplit(2, test_size=9, train_size=30, random_state=0), None),
    ],
)
def test_folds_are_exactly_the_splitters_despite_duplicate_and_empty_rows(cv, groups):
    counts, weights = COUNTS.copy(), 1.0 + np.arange(60) % 3
    counts[[45, 55, 56]], counts[57] = counts[1], 0
    result = jaxtn.sweep(counts, 0.7, cv=cv, groups=groups, sample_weight=weights, tol=1e-3, refit=False)
    splits = list(cv.split(counts, groups=groups))
    assert [rows.tolist() for rows in result.validation_rows] == [test.tolist() for _, test in splits]
    for index, (train, test) in enumerate(splits):
        single = TraceNormModel(0.7, tol=1e-3).fit(counts[train], sample_weight=weights[train])
        row, documents = result.fold_table.loc[index], result.document_scores.loc[index]
        assert row["lam"] == pytest.approx(single.lam_, rel=1e-5)
        assert row["objective"] == pytest.approx(single.objective_, abs=1e-3)
        assert documents.index.tolist() == test[test != 57].tolist()
        np.testing.assert_array_equal(documents["weight"], weights[documents.index])
    # Scoring compiles for each rank, so only the last fold is scored again. A sweep omits unseen terms.
    documents = documents[counts[documents.index] @ (counts[train].sum(axis=0) == 0) == 0]
    expected = [single.score(counts[[document]]) for document in documents.index]
    np.testing.assert_allclose(documents[0] / documents["tokens"], expected, atol=0.02)


@pytest.mark.parametrize(
    "options", [{"cv": GroupKFold(5), "groups": GROUPS}, {"cv": ShuffleSplit(4, test_size=9, random_state=0)}]
)
def test_difference_se_agrees_with_the_documents_scores(options):
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    result = jaxtn.sweep(COUNTS, [1.0, 0.7, 0.5], sample_weight=weights, refit=False, **options)
    scores, best = result.document_scores, result.table["score"].idxmax()
    weighted = scores.mul(scores["weight"], axis=0).groupby("document").sum()
    tokens = weighted["tokens"].to_numpy()
    for index, row in result.table.iterrows():
        differences = (weighted[index] - weighted[best]).to_numpy()
        residuals = differences - tokens * differences.sum() / tokens.sum()
        assert row["score"] == pytest.approx(weighted[index].sum() / tokens.sum())
        expected = residuals.std(ddof=1) / np.sqrt(len(tokens)) / tokens.mean()
        assert row["difference_se"] == pytest.approx(expected) and expected < row["score_se"] / 2


def test_an_integer_cv_partitions_the_rows_whatever_their_order():
    counts = np.vstack([COUNTS[:57], COUNTS[0], COUNTS[0] + np.eye(40)[3], np.zeros(40)])
    forward, backward = (jaxtn.sweep(X, 1.0, cv=5, refit=False) for X in (counts, counts[::-1]))
    assert sorted(np.concatenate(forward.validation_rows)) == list(range(60))
    assert {len(rows) for rows in forward.validation_rows} == {12}
    assert any({0, 57, 58} <= set(rows) for rows in forward.validation_rows)
    assert forward.table["score"][0] == pytest.approx(backward.table["score"][0])


@pytest.mark.parametrize(
    "options",
    [
        {"groups": "Author"},
        {"groups": GROUPS.tolist(), "cv": 5},
        {"cv": GroupKFold(5).split(COUNTS, groups=GROUPS)},
    ],
)
def test_groups_stay_together(options):
    result = jaxtn.sweep(COUNTS, 1.0, metadata={"author": GROUPS}, refit=False, **options)
    expected = [test.tolist() for _, test in GroupKFold(5).split(COUNTS, groups=GROUPS)]
    assert [rows.tolist() for rows in result.validation_rows] == expected


@pytest.mark.slow
def test_likelihoods_are_an_axis(tmp_path):
    katz = Katz(coupling=0.5)
    result = jaxtn.sweep(COUNTS, [1.0, 0.7], likelihood=["poisson", katz], tol=1e-3)
    assert result.table["likelihood"].tolist() == ["poisson", "poisson", repr(katz), repr(katz)]
    for (_, row), likelihood in zip(result.table.loc[[0, 3]].iterrows(), ["poisson", katz], strict=True):
        single = fit_without_validation_rows(result, row, likelihood=likelihood, tol=1e-3)
        assert row["score"] == pytest.approx(single.score(COUNTS[result.validation_rows[0]]), abs=5e-3)
    best = ["poisson", katz][result.table["score"].idxmax() // 2]
    assert result.best_params["likelihood"] == result.best_model.likelihood == best
    result.save(tmp_path / "sweep")
    assert jaxtn.load(tmp_path / "sweep").model(3).likelihood_ == katz


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*edge of the grid")
def test_logdet_has_its_own_default_grid_and_agrees_with_single_fits():
    result = jaxtn.sweep(COUNTS, penalty="logdet", tol=1e-3, refit=False)
    table = result.table.set_index("strength", drop=False)
    assert table.index.min() < 1 < np.median(table.index) and table["rank"][1.0] == 3
    for _, row in table.iterrows():
        single = fit_without_validation_rows(result, row, penalty="logdet", tol=1e-3)
        assert row["objective"] == pytest.approx(single.objective_, abs=1e-3)
    other = jaxtn.sweep(COUNTS, [1.3], penalty=LogDet(scale=5.0), tol=1e-3)
    assert other.best_model.penalty.scale == 5 and other.table["objective"][0] > table["objective"][1.3]


def test_the_fields_of_a_penalty_object_are_in_the_table(result):
    table = jaxtn.sweep(COUNTS, penalty=TraceNorm(strength=0.7, doc_power=0), tol=1e-3, refit=False).table
    columns = ["strength", "doc_power", "lam", "objective"]
    np.testing.assert_allclose(table[columns], result.table.loc[[4], columns], atol=1e-3)


def test_extending_the_grid_fits_only_the_new_settings(tmp_path, monkeypatch):
    options = {"cv": KFold(5), "checkpoint": tmp_path / "checkpoint", "refit": False}
    first, fitted_strengths = jaxtn.sweep(COUNTS, [1.0, 0.5], **options), []

    def record_fit(data, likelihood, penalty, *arguments, run_solver=validation.run_solver):
        fitted_strengths.append(penalty.strength)
        return run_solver(data, likelihood, penalty, *arguments)

    monkeypatch.setattr(validation, "run_solver", record_fit)
    extended = jaxtn.sweep(COUNTS, [1.0, 0.5, 0.7], **options)
    assert fitted_strengths == [0.7] * 5 and extended.table["score"].notna().all()
    pd.testing.assert_frame_equal(extended.document_scores.drop(columns=2), first.document_scores)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "field", "field_values"),
    [("likelihood", Katz(), "coupling", [0.0, 0.5]), ("penalty", LogDet(), "scale", [0.5, 5.0])],
)
def test_grid_search_sets_nested_parameters(name, value, field, field_values):
    train, test = split = np.arange(51), np.arange(51, 60)
    grid = {f"{name}__{field}": field_values}
    search = GridSearchCV(TraceNormModel(1.0, **{name: value}), grid, cv=[split], refit=False).fit(COUNTS)
    models = [TraceNormModel(1.0, **{name: type(value)(**{field: item})}) for item in field_values]
    expected = [model.fit(COUNTS[train]).score(COUNTS[test]) for model in models]
    assert search.cv_results_["mean_test_score"].tolist() == expected and expected[0] != expected[1]


@pytest.mark.parametrize(
    ("seed", "weights"),
    [(2, 10 ** np.random.default_rng(2).uniform(-3, 3, 60)), (0, np.r_[1e3, np.ones(59)])],
    ids=["log-uniform", "one heavy row"],
)
def test_a_few_large_weights_do_not_make_the_automatic_strength_choose_rank_0(seed, weights):
    train, test = np.split(planted(seed, 120, scale=0.3), 2)
    model = TraceNormModel().fit(train, sample_weight=weights)
    heldout = deal_tokens(test)[1].sum(axis=0)
    unigram_score = heldout @ np.log(train.sum(axis=0) / train.sum()) / heldout.sum()
    assert model.rank_ >= 3 and model.score(test) > unigram_score


@pytest.mark.parametrize("spread", [0.3, 3])
@pytest.mark.parametrize("count", [1, 40, 400])
def test_validation_weights_are_truncated_no_more_than_necessary(count, spread):
    weights = 10 ** np.random.default_rng(0).uniform(-spread, spread, count)
    candidates = [np.minimum(weights, limit) for limit in weights]
    expected = max(w.max() for w in candidates if w.sum() ** 2 / (w @ w) >= min(count / 2, 50))
    assert folds._find_max_weight(weights) == expected


@pytest.mark.slow
def test_a_whole_batch_widens(result, monkeypatch):
    monkeypatch.setattr("jaxtn.tracenorm.selection.sweep.estimate_widths", lambda *_: (16,))
    table = jaxtn.sweep(COUNTS, [0.2, 1.0], warm_starts=False, tol=1e-3, refit=False).table
    assert table["rank"][0] > 16 and set(table["status"]) == {"optimal"}
    assert table["objective"][1] == pytest.approx(result.table["objective"][3], abs=1e-3)


def test_a_failed_fit_affects_no_other(result, monkeypatch):
    def stack_with_nan(penalties, level_count, stack=validation.stack_penalties):
        spoiled = [
            p.replace_fields(mu=np.nan) if (p.doc_power, p.strength) == (0, 1) else p for p in penalties
        ]
        return stack(spoiled, level_count)

    monkeypatch.setattr(validation, "stack_penalties", stack_with_nan)
    with pytest.warns(UserWarning, match="1 of 6"):
        table = jaxtn.sweep(COUNTS, **GRID, refit=False).table
    assert table["status"][2] == "failed" and np.isnan(table["score"][2])
    np.testing.assert_allclose(table["objective"].drop(2), result.table["objective"].drop(2), atol=1e-3)


def test_pruning_skips_only_worse_settings():
    table = jaxtn.sweep(COUNTS, [1, 0.7, 0.3, 0.15, 0.1, 0.05], prune=True, refit=False).table
    assert table["status"].iloc[-1] == "skipped" and table["score"].idxmax() == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strength": []}, "empty"),
        ({"strength": [0.5, -1]}, "strength"),
        ({"strength": "auto"}, "list of numbers"),
        ({"folds": 0}, "folds"),
        ({"folds": 99}, "too few"),
        ({"lam": 3, "strength": 1}, "only one"),
        ({"strength": range(1, 999), "mu": range(999)}, "limit"),
        ({"cv": 1}, "cv must be a splitter.*not 1"),
        ({"cv": "5"}, "cv must be a splitter.*not '5'"),
        ({"cv": 61}, "cannot split the 60 documents"),
        ({"cv": GroupKFold(5)}, "cannot split.*groups"),
        ({"cv": [([0, 1], [60])]}, "cannot split.*out of bounds"),
        ({"cv": []}, "at least one pair"),
        ({"cv": [([], [1, 2])]}, "fold 0 .* 0 for training"),
        ({"cv": [([1, 2], [])]}, "fold 0 .* 0 for validation"),
        ({"cv": [([0], [1])], "groups": GROUPS}, "groups has no effect"),
        ({"cv": 3, "folds": 2}, "folds=2"),
        ({"groups": "author"}, "no metadata column 'author'"),
        ({"groups": GROUPS[1:]}, r"groups must .* shape \(59,\)"),
        ({"groups": [1] * 60}, "at least 2 distinct"),
        ({"groups": [*GROUPS[1:], None]}, "groups is missing.*index 59"),
        ({"likelihood": []}, "empty"),
        ({"likelihood": ["poisson", "multinomial"]}, "not comparable"),
        ({"likelihood": ["katz", "bernoulli"]}, "not comparable"),
    ],
)
def test_a_bad_grid_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        jaxtn.sweep(COUNTS, **options)


def test_a_killed_sweep_resumes_to_the_same_answer(result, at_step, tmp_path):
    path = tmp_path / "checkpoint"
    at_step(14, kill_job)
    with pytest.raises(SystemExit):
        jaxtn.sweep(COUNTS, **GRID, checkpoint=path)
    with pytest.raises(ValueError, match="data"):
        jaxtn.sweep(COUNTS[1:], **GRID, checkpoint=path)
    with pytest.raises(ValueError, match="settings"):
        jaxtn.sweep(COUNTS, **GRID, max_iter=99, checkpoint=path)
    at_step(-1, kill_job)
    resumed = jaxtn.sweep(COUNTS, **GRID, checkpoint=path)
    assert resumed.fold_table[2:4].equals(result.fold_table[2:4]) and list(tmp_path.iterdir()) == [path]
    np.testing.assert_allclose(resumed.table["objective"], result.table["objective"], atol=1e-3)
    np.testing.assert_array_equal(resumed.best_model.embedding_, result.best_model.embedding_)


def send_sigint():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
@pytest.mark.parametrize("strength", ["auto", 0.5])
def test_ctrl_c_reaches_the_caller_with_a_model_and_the_fit_resumes(strength, at_step, tmp_path):
    complete = TraceNormModel(strength, tol=1e-3).fit(COUNTS)
    model = TraceNormModel(strength, tol=1e-3, checkpoint=tmp_path / "{}.checkpoint")
    at_step(1 if strength == 0.5 else 9, send_sigint)
    with pytest.raises(KeyboardInterrupt) as stop:
        model.fit(COUNTS)
    assert stop.value.partial is model and (model.status_, model.converged_) == ("interrupted", False)
    with pytest.warns(UserWarning, match="partial"):
        assert model.score(COUNTS) > complete.score(COUNTS) - 0.1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler and any(tmp_path.iterdir())
    assert model.fit(COUNTS).score(COUNTS) == pytest.approx(complete.score(COUNTS), abs=3e-3)
    assert model.status_ == "optimal" and not any(tmp_path.iterdir())


def test_ctrl_c_ends_a_grid_search_and_a_sweep(at_step):
    at_step(1, send_sigint)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(TraceNormModel(), {"strength": [0.7, 30]}, cv=2).fit(COUNTS)
    at_step(1, send_sigint)
    with pytest.raises(jaxtn.Interrupted) as stop:
        jaxtn.sweep(COUNTS, **GRID)
    assert stop.value.partial.interrupted and set(stop.value.partial.table["status"]) == {
        "interrupted",
        "skipped",
    }


def test_a_checkpoint_that_is_damaged_or_unwritable_costs_no_fit(at_step, tmp_path, monkeypatch):
    model = TraceNormModel(0.5, checkpoint=tmp_path / "{}.checkpoint")
    at_step(2, kill_job)
    with pytest.raises(SystemExit):
        model.fit(COUNTS)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(ValueError, match="delete it"):
        TraceNormModel(0.5, checkpoint=path).fit(COUNTS)

    def fail_to_write(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(checkpoint.storage, "write", fail_to_write)
    with pytest.warns(UserWarning) as caught:
        assert model.fit(COUNTS).converged_
    assert ["damaged" in str(w.message) for w in caught] == [True, False] and "no space" in str(
        caught[1].message
    )


def test_a_failed_save_keeps_the_finished_fit(tmp_path):
    model = TraceNormModel(0.5, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(OSError), checkpoint.defer_checkpoint_removal():
        steps = model.fit(COUNTS).n_iter_
        model.save(tmp_path / "no" / "directory")
    with checkpoint.defer_checkpoint_removal():
        assert model.fit(COUNTS).n_iter_ < 0.6 * steps
    assert not any(tmp_path.iterdir())
