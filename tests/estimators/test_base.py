import numpy as np
import pandas as pd
import pytest
from sklearn.base import TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from jaxtn import storage
from jaxtn.corpus import Corpus, read_corpus
from jaxtn.estimators.base import CountEstimator

TEXTS = ["cats chase mice", "dogs chase cats", "mice", "dogs"]


@storage.storable
class IdentityTransformer(TransformerMixin, CountEstimator):
    def fit(self, X, y=None):
        self._validate_training_counts(X)
        return self

    def transform(self, X):
        return self._validate_new_counts(X).toarray()

    def score(self, X, y=None):
        return self.transform(X).sum()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_a_subclass_passes_the_estimator_checks():
    check_estimator(IdentityTransformer())


@pytest.mark.parametrize(
    "new",
    [
        ["Mice, zebras and dogs"],
        pd.Series(["mice dogs"]),
        [["mice", "dogs"]],
        read_corpus(["dogs mice zebras yaks"]),
        read_corpus(["dogs mice"], stem="english"),
        Corpus([[1, 9, 1]], ["mice", "yaks", "dogs"]),
        pd.DataFrame({"mice": [1], "dogs": [1], "chase": [0], "cats": [0]}),
        [[0, 0, 1, 1]],
    ],
)
def test_new_input_is_aligned_to_the_fitted_columns(new):
    assert IdentityTransformer().fit(TEXTS).transform(new).tolist() == [[0, 0, 1, 1]]


def test_frames_are_matched_by_column():
    model = IdentityTransformer().fit(pd.DataFrame({"a": [1], "b": [2]}))
    with pytest.warns(match="1 of the model's terms"):
        assert model.transform(pd.DataFrame({"b": [3]})).tolist() == [[0, 3]]
    numbered = pd.DataFrame([[1, 2, 3]])
    assert IdentityTransformer().fit(numbered).transform(numbered[[2, 0, 1]]).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("train", "new", "cause"),
    [
        (TEXTS, np.ones((1, 3)), "3 features, but IdentityTransformer is expecting 4"),
        (TEXTS, Corpus(np.ones((1, 4)), list("wxyz")), "share no term"),
        (np.eye(2), ["cats"], "fitted on counts"),
        (np.zeros((2, 2)), None, "empty"),
    ],
)
def test_errors_name_the_cause(train, new, cause):
    with pytest.raises(ValueError, match=cause):
        IdentityTransformer().fit(train).transform(new)


def test_scikit_learn_can_split_a_corpus():
    assert cross_val_score(IdentityTransformer(), read_corpus(TEXTS), cv=2).tolist() == [6, 2]


def test_saving_needs_a_fit_and_loading_needs_the_tokenizer(tmp_path):
    path = tmp_path / "model.jaxtn"
    with pytest.raises(NotFittedError):
        IdentityTransformer().save(path)
    IdentityTransformer().fit(read_corpus(["ab", "b"], tokenizer=list)).save(path)
    assert storage.read(path, list).transform(["bba"]).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="own tokenizer"):
        storage.read(path).transform(["bba"])


def test_bags_of_words_are_aligned_by_index():
    bags = [[(0, 1), (2, 2)], [(1, 1), (2, 1)]]
    model = IdentityTransformer().fit(bags)
    assert model.transform([[(1, 3)], []]).tolist() == [[0, 3, 0], [0, 0, 0]]
    assert model.transform([[(1, 3), (7, 1)]]).tolist() == [[0, 3, 0]]
    assert model.transform([[]]).tolist() == [[0, 0, 0]]
    pruned = IdentityTransformer().fit(read_corpus(bags, min_df=2))
    assert pruned.transform([[(0, 5)], [(2, 4)]]).tolist() == [[0], [4]]
    with pytest.raises(ValueError, match="8 features"):
        IdentityTransformer().fit(read_corpus(bags, vocabulary=list("abc"))).transform([[(7, 1)]])
