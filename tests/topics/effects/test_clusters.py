import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:.*is constant within")
ROWS = np.arange(480)
BLOGS = {"blog": ROWS % 6, "rating": ROWS % 2, "half": ROWS // 240}


def sample_shares(clusters, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([rng.dirichlet(means) for means in rng.gamma(4, 0.5, (clusters.max() + 1, 4))[clusters]])


def test_competing_columns_raise_and_are_listed(make_documents):
    shares = sample_shares(BLOGS["blog"])
    assert set(make_documents(shares, BLOGS).effects("rating + half")["cluster"]) == {"blog"}
    documents = make_documents(shares, BLOGS | {"quarter": ROWS // 120})
    with pytest.raises(ValueError, match=r"'quarter' \(4 clusters\).*'blog' \(6 clusters\).*cluster="):
        documents.effects("rating + half")
    assert set(documents.effects("rating + half", cluster="blog")["sources"]) == {6}


@pytest.mark.parametrize(("n_arms", "arms_differ"), [(4, False), (4, True), (6, False), (8, False)])
def test_unused_treatment_arms_are_not_inferred_as_clusters(make_documents, n_arms, arms_differ):
    shares = sample_shares(ROWS % n_arms * arms_differ)
    documents = make_documents(shares, {"treated": ROWS % 2, "arm": ROWS % n_arms})
    for method in (documents.effects, documents.prevalence, lambda by: documents.wording(0, by)):
        with pytest.raises(ValueError, match=r"within 'arm'.*cluster=False"):
            method("treated")
    assert documents.effects("treated", cluster=False)["dof"][0] == pytest.approx(478)


@pytest.mark.parametrize("seed", range(4))
def test_unnamed_column_never_narrows_an_interval(make_documents, seed):
    shares, metadata, widths = sample_shares(ROWS % 2, seed), {"treated": ROWS % 2}, []
    for columns in ({}, {"author": ROWS % 48}, {"author": ROWS % 48, "outlet": ROWS % 12}):
        documents = make_documents(shares, metadata | columns, counts=(100 * shares).round() + 1)
        tables = [documents.effects("treated"), documents.margins("treated", "treated")]
        tables += [
            documents.prevalence("treated"),
            documents.wording(0, "treated").sort_values(["group", "term"]),
        ]
        joint_p = documents.effects("treated", joint=True)["p"]
        widths.append(np.concatenate([joint_p, *(table["high"] - table["low"] for table in tables)]))
    assert (np.diff(widths, axis=0) >= 0).all() and set(tables[0]["cluster"]) == {"outlet"}


def test_aliases_of_the_clusters_do_not_compete(make_documents):
    metadata = {
        "treated": ROWS % 2,
        "author": ROWS % 12,
        "email": [f"{row % 12}@example.org" for row in ROWS],
    }
    table = make_documents(sample_shares(ROWS % 12), metadata).effects("treated")
    assert set(table["cluster"]) == {"author"} and not table["method"].str.contains("email").any()
