import pytest

from tests import oracles


@pytest.fixture(scope="session")
def data_directory(cli, tmp_path_factory):
    """A directory with posts.csv, new.csv, and model.jaxtn from `jaxtn fit`. Row 1 of posts.csv is empty."""
    path = tmp_path_factory.mktemp("posts")
    table = oracles.posts(0)
    table.loc[1, "body"] = ""
    table.to_csv(path / "posts.csv", index=False)
    oracles.posts(1, 30).to_csv(path / "new.csv", index=False)
    result = cli("fit", path / "posts.csv", "--text", "body", "--out", path / "model.jaxtn")
    assert result.status == 0 and "certified optimal" in result.out, result.err
    return path
