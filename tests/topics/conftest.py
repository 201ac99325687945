import pytest

import jaxtn
from tests.oracles import posts


@pytest.fixture(scope="session")
def post_corpus():
    """Posts on three subjects. Row 7 is empty."""
    table = posts(0)
    table.loc[7, "body"] = ""
    return jaxtn.read_corpus(table, text="body", label="group")


@pytest.fixture(scope="session")
def post_model(post_corpus):
    return jaxtn.TraceNormModel(1.0).fit(post_corpus)
