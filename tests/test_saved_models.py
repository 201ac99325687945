"""A file of each released format version loads with all its attributes, and reproduces its outputs.

`python -m tests.test_saved_models` writes the fixtures of a new version. Released fixtures never change.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxtn
from jaxtn.storage import FORMAT_VERSION
from tests.oracles import posts

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = sorted(int(path.name.removeprefix("version_")) for path in FIXTURES.glob("version_*"))
TEXTS = ["cat dog dog star", "stock bond loan loan loan", "moon rocket tax unheard", ""]
CASES = {
    "TraceNormModel": ({"levels": "group", "covariates": "mix"}, "predict_proba"),
    "TraceNormClassifier": ({}, "predict_proba"),
    "TraceNormClustering": ({}, "predict"),
    "BurstyModel": ({"strength": 1.0}, "predict_proba"),
    "MeanModel": ({"lam": 3.0}, "predict_proba"),
    "KatzModel": ({"length_aware": True}, "score_samples"),
    "TermEntropy": ({}, "transform"),
    "LSA": ({"n_components": 3, "weighting": "term_entropy"}, "transform"),
    "Searcher": ({}, "scores"),
}


def compute_output(model):
    output = getattr(model, CASES[type(model).__name__][1])(TEXTS)
    return output.toarray() if hasattr(output, "toarray") else output


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", CASES)
def test_released_estimator_loads(name, version):
    directory = FIXTURES / f"version_{version}"
    model = jaxtn.load(directory / f"{name}.jaxtn")
    expected = json.loads((directory / "answers.json").read_text())[name]
    np.testing.assert_allclose(compute_output(model), expected["answer"], rtol=5e-3, atol=1e-5)
    assert set(expected["attributes"]) <= set(vars(model)) and repr(model).startswith(name)


def load_version_2(name):
    recorded_outputs = json.loads((FIXTURES / "version_2/other_answers.json").read_text())
    return jaxtn.load(FIXTURES / f"version_2/{name}.jaxtn"), recorded_outputs[name]


def test_released_topics_load():
    topics, expected = load_version_2("Topics")
    np.testing.assert_allclose(topics.documents(TEXTS).shares, expected["shares"], atol=1e-5)
    assert topics.top_terms(3) == expected["top_terms"]


@pytest.mark.filterwarnings("ignore:the model was fitted with the column")
def test_released_sweep_loads():
    result, expected = load_version_2("Sweep")
    assert result.table["score"].tolist() == expected["scores"]
    assert list(result.table) == expected["columns"] and result.best_params == expected["best_params"]
    np.testing.assert_allclose(result.best_model.predict_proba(TEXTS), expected["probabilities"], rtol=5e-3)
    assert result.model(0).objective_ == pytest.approx(expected["objective"], abs=1e-2)
    assert result.document_scores is None


def test_released_model_with_likelihood_object_loads():
    model, expected = load_version_2("KatzLikelihood")
    assert model.likelihood_.coupling == 0.4
    np.testing.assert_allclose(model.log_probabilities(TEXTS), expected["log_probabilities"], atol=2e-2)


if __name__ == "__main__":
    (directory := FIXTURES / f"version_{FORMAT_VERSION}").mkdir()
    corpus, recorded_outputs = jaxtn.read_corpus(posts(0, 60), text="body", label="group"), {}
    for name, (parameters, _) in CASES.items():
        (model := getattr(jaxtn, name)(**parameters).fit(corpus)).save(directory / f"{name}.jaxtn")
        output = compute_output(model).round(7).tolist()
        recorded_outputs[name] = {"answer": output, "attributes": sorted(vars(model))}
    (directory / "answers.json").write_text(json.dumps(recorded_outputs) + "\n")
