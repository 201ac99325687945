"""The contract of every estimator: input, saved files, scikit-learn's settings and Ctrl-C."""

import copy
import functools
import warnings
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import jaxtn
from jaxtn.estimators.base import CountEstimator
from jaxtn.tracenorm.data import split_missing
from tests.oracles import posts

ROWS = 125  # No other dimension of any model has this size.
TABLE = posts(0, ROWS).assign(id=lambda t: "secret-id-" + t["id"], email="secret-mail", salary=54321.75)
TABLE["salary"] += 1000 * np.arange(ROWS) ** 2
CORPUS = jaxtn.read_corpus(TABLE, text="body", label="group")
FIT = {"strength": 0.75, "max_rank": 100}
LEVELS = {"levels": "group", "covariates": "salary"}
CASES = {
    "TraceNormModel": (FIT | LEVELS, "predict_proba"),
    "TraceNormClassifier": (FIT | {"level_penalty": 1.0}, "predict_proba"),
    "TraceNormClustering": (FIT | {"n_clusters": 3, "model_params": LEVELS}, "predict"),
    "BurstyModel": (FIT, "predict_proba"),
    "MeanModel": ({"lam": 30.0, "smoothing": 2.0, "tol": 2**-7, "max_iter": 500}, "predict_proba"),
    "KatzModel": ({"order": 1, "length_aware": True}, "score_samples"),
    "TermEntropy": ({"order": 1}, "transform"),
    "LSA": ({"n_components": 3, "tol": 2**-9, "weighting": "term_entropy"}, "transform"),
    "Searcher": ({"scorer": "bm25", "k1": 1.5}, "scores"),
}
NEED_DOCUMENTS = ("BurstyModel", "Searcher")
for_each_estimator = pytest.mark.parametrize("name", CASES)


@functools.cache
def get_fitted(name):
    return getattr(jaxtn, name)(**CASES[name][0]).fit(CORPUS)


def predict_dense(model, X=CORPUS):
    actual = getattr(model, CASES[type(model).__name__][1])(X)
    return actual.toarray() if sparse.issparse(actual) else np.asarray(actual)


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]
        return archive.read("manifest.json").decode(), arrays


def test_every_estimator_has_a_case():
    classes = {name: getattr(jaxtn, name) for name in jaxtn.__all__}
    assert set(CASES) == {
        k for k, v in classes.items() if isinstance(v, type) and issubclass(v, CountEstimator)
    }


@for_each_estimator
def test_a_file_contains_no_metadata_or_covariate(name, tmp_path):
    get_fitted(name).save(tmp_path / "model")
    manifest, arrays = read_archive(tmp_path / "model")
    assert "secret-mail" not in manifest and "54321.75" not in manifest
    for array in arrays:
        if array.dtype.kind == "f" and array.shape[:1] == (ROWS,):
            columns = pd.DataFrame(array.reshape(ROWS, -1)).loc[:, lambda table: table.std() > 0]
            assert not (columns.corrwith(TABLE["salary"]).abs() > 0.999).any()


@pytest.mark.parametrize("name", sorted(set(CASES) - set(NEED_DOCUMENTS)))
def test_a_file_without_documents_has_no_document_rows_and_predicts_the_same(name, tmp_path):
    model = copy.deepcopy(get_fitted(name))
    if hasattr(inner := getattr(model, "model_", model), "checkpoint"):
        inner.checkpoint = tmp_path / "secret-path"
    model.save(tmp_path / "model", documents=False)
    manifest, arrays = read_archive(tmp_path / "model")
    assert "secret" not in manifest
    assert not [array.shape for array in arrays if {ROWS, ROWS + 1} & set(array.shape)]
    shared = jaxtn.load(tmp_path / "model")
    assert_allclose(predict_dense(shared), predict_dense(model))
    assert model.has_documents_ and not shared.has_documents_ and repr(shared)


@pytest.mark.parametrize("name", NEED_DOCUMENTS)
def test_saving_without_documents_raises_if_the_model_needs_them(name, tmp_path):
    with pytest.raises(ValueError, match=r"cannot be saved without its documents: (?!it does not declare)"):
        get_fitted(name).save(tmp_path / "model", documents=False)
    assert not any(tmp_path.iterdir())


def test_a_model_without_documents_raises_until_it_is_refitted(tmp_path):
    get_fitted("LSA").save(tmp_path / "model", documents=False)
    shared = jaxtn.load(tmp_path / "model")
    with pytest.raises(ValueError, match="saved without them"):
        _ = shared.length_correlation_
    assert shared.summary()["length_correlation"].isna().all() and shared.fit(CORPUS).has_documents_


@for_each_estimator
def test_jax_scalars_and_anndata_give_the_same_fit(name, tmp_path):
    anndata = pytest.importorskip("anndata")
    columns = {"obs": TABLE.set_index("id"), "var": pd.DataFrame(index=CORPUS.vocabulary)}
    data = anndata.AnnData(sparse.csc_matrix(CORPUS.counts), **columns)
    numbers = {
        key: jnp.asarray(value) for key, value in CASES[name][0].items() if type(value) in (int, float)
    }
    labels = [TABLE["group"]] * (name == "TraceNormClassifier")
    clone(get_fitted(name)).set_params(**numbers).fit(data, *labels).save(tmp_path / "model")
    counts_only = jaxtn.Corpus(CORPUS.counts, CORPUS.vocabulary)  # A searcher tokenizes texts differently.
    expected = clone(get_fitted(name)).fit(counts_only) if name == "Searcher" else get_fitted(name)
    actual = predict_dense(jaxtn.load(tmp_path / "model"), data)
    assert_allclose(actual, predict_dense(expected, counts_only if name == "Searcher" else CORPUS), atol=1e-5)


@pytest.mark.filterwarnings("ignore:the model was fitted with the column")
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("format_name", ["csc", "coo", "lil", "dok", "bsr", "dia"])
@for_each_estimator
def test_every_sparse_format_is_read(name, format_name):
    counts = CORPUS.counts[:, : get_fitted(name).n_features_in_].copy()
    counts.resize(ROWS, get_fitted(name).n_features_in_)
    assert_allclose(
        predict_dense(get_fitted(name), counts.asformat(format_name)), predict_dense(get_fitted(name), counts)
    )


@pytest.mark.parametrize("name", sorted(set(CASES) - {"TraceNormModel"}))
def test_masked_cells_raise_in_estimators_that_do_not_model_them(name):
    masked = np.ma.masked_equal(CORPUS.counts.toarray(), 2)
    with pytest.raises(ValueError, match="masked cells"):
        clone(get_fitted(name)).fit(masked, TABLE["group"])
    with pytest.raises(ValueError, match="masked cells"):
        predict_dense(get_fitted(name), masked)


def test_a_mask_is_split_from_its_counts():
    counts, missing = split_missing(np.ma.masked_invalid([[1, np.nan], [0, 2]]))
    assert counts.tolist() == [[1, 0], [0, 2]]
    assert missing.toarray().tolist() == [[False, True], [False, False]]
    assert split_missing(np.ma.array([[1, 2]]))[1] is None


@for_each_estimator
def test_scikit_learn_global_settings_do_not_change_predictions(name, tmp_path):
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True):
        model = clone(get_fitted(name))
        if hasattr(model, "set_fit_request"):
            model.set_fit_request(**dict.fromkeys(model.get_metadata_routing().fit.requests, True))
        model.fit(CORPUS).save(tmp_path / "model")
        assert_allclose(predict_dense(jaxtn.load(tmp_path / "model")), actual := predict_dense(model))
    assert_allclose(actual, predict_dense(get_fitted(name)), atol=1e-5)


def test_kept_levels_have_names_in_a_table():
    model = get_fitted("TraceNormModel")
    with sklearn.config_context(transform_output="pandas"):
        table = model.transform(CORPUS, keep="group")
    assert table.columns.is_unique and table.shape[1] > model.rank_
    assert_allclose(table, model.transform(CORPUS, keep="group"))


def test_fitting_does_not_change_the_jax_config():
    before = dict(jax.config.values)
    for name in ("TraceNormModel", "MeanModel"):
        predict_dense(clone(get_fitted(name)).fit(CORPUS))
    assert jax.config.values == before


@pytest.fixture
def partial():
    model = copy.copy(get_fitted("TraceNormModel"))
    model.status_ = "interrupted"
    return model


def test_a_partial_model_warns_and_does_not_overwrite_a_finished_one(partial, tmp_path):
    get_fitted("LSA").save(finished := tmp_path / "finished")
    with pytest.raises(FileExistsError, match="partial"):
        partial.save(finished)
    assert isinstance(jaxtn.load(finished), jaxtn.LSA)
    for _ in range(2):  # One partial model may replace another.
        partial.save(tmp_path / "partial")
    with pytest.warns(ConvergenceWarning, match="partial"):
        loaded = jaxtn.load(tmp_path / "partial")
    with pytest.warns(ConvergenceWarning, match="partial"):
        predict_dense(loaded)


@pytest.mark.parametrize("name", ["TraceNormClassifier", "TraceNormClustering"])
def test_keyboard_interrupt_propagates_and_leaves_the_estimator_unfitted(name, monkeypatch):
    def raise_interrupt(self, *_, **__):
        self.vocabulary_ = self.encoder_ = None
        raise jaxtn.Interrupted(self)

    model = copy.copy(get_fitted(name))
    monkeypatch.setattr(jaxtn.TraceNormModel, "fit", raise_interrupt)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        model.fit(CORPUS)
    assert interrupt.value.partial.encoder_ is not None
    with pytest.raises(NotFittedError):
        predict_dense(model)


@pytest.mark.parametrize("name", ["TraceNormModel", "TraceNormClassifier", "TraceNormClustering"])
def test_a_file_contains_no_checkpoint_path(name, tmp_path):
    model, checkpoint = copy.deepcopy(get_fitted(name)), tmp_path / "private-directory/checkpoint"
    getattr(model, "model_", model).checkpoint = checkpoint
    if name != "TraceNormModel":
        model.model_params = {"checkpoint": checkpoint, "tol": 0.1}
    model.save(tmp_path / "model")
    assert "private-directory" not in read_archive(tmp_path / "model")[0]
    loaded = jaxtn.load(tmp_path / "model")
    assert getattr(loaded, "model_", loaded).checkpoint is None
    assert getattr(loaded, "model_params", {"tol": 0.1}) == {"tol": 0.1}


def convert_to_bags(counts):
    return [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in counts]


@for_each_estimator
def test_polars_frames_and_bags_of_words_give_the_same_fit(name):
    arguments = {"y": pl.Series(TABLE["group"].tolist())}
    if name in ("TraceNormModel", "TraceNormClustering"):
        arguments["metadata"] = pl.DataFrame(TABLE[["group", "salary"]].to_dict("list"))
    frame = pl.DataFrame(CORPUS.counts.toarray(), CORPUS.vocabulary.tolist())
    expected_model = clone(get_fitted(name)).fit(CORPUS.counts) if name == "Searcher" else get_fitted(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the model was fitted with the column")
        expected = predict_dense(expected_model, CORPUS.counts)
        for training, new in ((frame, frame[frame.columns[::-1]]), [convert_to_bags(CORPUS.counts)] * 2):
            model = clone(get_fitted(name)).fit(training, **arguments)
            assert_allclose(predict_dense(model, new), expected, atol=1e-5)


@pytest.mark.parametrize("column", ["body", ["body"]])
@pytest.mark.parametrize("name", ["TraceNormModel", "MeanModel", "LSA", "TermEntropy"])
def test_column_transformer_with_a_text_column(name, column):
    parameters = {key: value for key, value in CASES[name][0].items() if key not in LEVELS}
    steps = [("text", getattr(jaxtn, name)(**parameters), column)]
    transformer, table = ColumnTransformer(steps, remainder="passthrough"), TABLE[["body", "salary"]]
    width = transformer.fit_transform(table).shape[1]
    names = transformer.get_feature_names_out().tolist()
    assert len(set(names)) == width > 2 and names[-1] == "remainder__salary"
    if name != "TermEntropy":  # scikit-learn has no data frame output for sparse matrices.
        assert list(transformer.set_output(transform="pandas").transform(table)) == names


def test_prepare_reads_polars_frames_and_bags_of_words():
    expected = jax.tree.leaves(jaxtn.prepare(CORPUS.counts))
    for counts in (pl.DataFrame(CORPUS.counts.toarray()), convert_to_bags(CORPUS.counts)):
        for actual, leaf in zip(jax.tree.leaves(jaxtn.prepare(counts)), expected, strict=True):
            assert_allclose(actual, leaf)
