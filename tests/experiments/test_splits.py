"""The command that builds the data directory, on archives that the tests make and serve on loopback."""

import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer

from experiments import datasets
from experiments.__main__ import main
from experiments.corpora import build, sources
from experiments.corpora.recipe import select_frequent_terms, split_texts
from experiments.corpora.sources import Download, Source

WORDS = ["apple", "banana", "cherry", "damson", "élder", "fig", "the", "ox", "b2b"]
TEXTS = [" ".join(np.random.default_rng(n).choice(WORDS, 3 if n % 9 == 0 else 50)) for n in range(40)]
FILES = {f"{'ab'[n // 20]}/{n:03}.txt": text for n, text in enumerate(TEXTS)}


@pytest.fixture(autouse=True)
def disable_public_sources(monkeypatch):
    """No test can reach a real address."""
    monkeypatch.setattr(build, "SOURCES", {})
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    site = SimpleNamespace(files={}, requests=[], missing_bytes=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            body = site.files.get(self.path[1:], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body) + site.missing_bytes))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        site.url = f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield site
        listener.shutdown()


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "fruit.zip", "w") as zip_file:
        for name, text in reversed({**FILES, "README.TXT": "apple " * 30}.items()):
            zip_file.writestr(f"fruit/{name}", text)
    return (tmp_path / "fruit.zip").read_bytes()


def test_directory_of_texts_is_split_by_the_recipe(tmp_path):
    directory = write_files(
        tmp_path / "fruit", {**FILES, "README.txt": "notes", "a/.hidden.txt": "apple " * 30}
    )
    main(["splits", "--data", str(tmp_path / "data"), "--corpus", str(directory), "--terms", "5"])
    split = datasets.load_split("fruit", tmp_path / "data")

    is_test, texts = np.random.default_rng(0).random(40) >= 0.7, np.array(TEXTS)
    vectorizer = CountVectorizer(
        stop_words="english", token_pattern=r"(?u)\b[^\W\d_]{3,}\b", min_df=5, max_features=5
    )
    train, test = (
        vectorizer.fit_transform(texts[~is_test]).toarray(),
        vectorizer.transform(texts[is_test]).toarray(),
    )
    keep_mask, test = train.sum(axis=1) >= 5, test[test.sum(axis=1) >= 10]
    assert_array_equal(split.vocabulary, vectorizer.get_feature_names_out())
    assert_array_equal(split.train.toarray(), train[keep_mask])
    assert_array_equal(split.train_labels, np.repeat(["a", "b"], 20)[~is_test][keep_mask])
    assert_array_equal(split.test.toarray(), test)
    assert_array_equal(
        split.observed.toarray()[test > 0], np.random.default_rng(0).binomial(test[test > 0], 0.5)
    )
    assert datasets.load_corpus("fruit", tmp_path / "data").texts == TEXTS

    main(
        ["splits", "--out", str(tmp_path / "again"), "--corpus", str(tmp_path / "data/text"), "--terms", "5"]
    )
    assert datasets.load_split("fruit", tmp_path / "again").compute_checksum() == split.compute_checksum()
    with pytest.raises(FileExistsError, match="a different split"):
        build.build_corpus(str(directory), tmp_path / "data", tmp_path / "data", term_count=4)


def test_ties_go_to_the_earlier_term_unless_tie_mask_is_set():
    totals = np.array([3, 9, 3, 1, 3, 3])
    assert select_frequent_terms(totals, 3).tolist() == [0, 1, 2]
    assert select_frequent_terms(totals, 3, tie_mask="50").tolist() == [1, 2, 5]


def test_a_source_is_downloaded_once_and_checked(server, archive, tmp_path, capsys):
    expected = split_texts("fruit", pd.DataFrame({"text": TEXTS, "label": np.repeat(["a", "b"], 20)}), 9)
    download = Download(f"{server.url}/fruit.zip", hashlib.sha256(archive).hexdigest())
    server.files["fruit.zip"] = archive
    build.SOURCES["fruit"] = Source(sources.read_bbc, (download,), 9, "0" * 64, "ff")
    with pytest.raises(SystemExit, match="could not build: fruit"):
        main(["splits", "--data", str(tmp_path / "data")])
    assert "not the published" in capsys.readouterr().err and not (tmp_path / "data/splits").exists()
    build.SOURCES["fruit"] = build.SOURCES["fruit"]._replace(checksum=expected.compute_checksum())
    main(["splits", "--data", str(tmp_path / "data")])
    assert ", the published split" in capsys.readouterr().out and server.requests == ["/fruit.zip"]
    assert datasets.load_split("fruit", tmp_path / "data").compute_checksum() == expected.compute_checksum()


@pytest.mark.parametrize(
    ("body", "sha256", "missing_bytes", "message"),
    [
        (b"", None, 0, "404.*download it manually"),
        (b"PK", None, 9, "truncated"),
        (b"other", "0" * 64, 0, "should have SHA-256"),
        (b"<html>Sign in</html>", None, 0, "is not a zip"),
    ],
)
def test_failed_download_leaves_no_file(server, tmp_path, body, sha256, missing_bytes, message):
    server.files["x.zip"], server.missing_bytes = body, missing_bytes
    with pytest.raises((OSError, ValueError), match=message):
        build.fetch_file(Download(f"{server.url}/x.zip", sha256), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("read", "files", "expected"),
    [
        (
            sources.read_reuters,
            {"cats.txt": "test/1 oil\ntraining/10 a b\ntraining/9 tin\n", "test/1": b"f\xfcr\n"}
            | {"training/10": "X &lt;Y>\n  z\n", "training/9": "w"},
            [
                ["training/9", "w", "tin", "train"],
                ["training/10", "X <Y>\n  z", "", "train"],
                ["test/1", "für", "oil", "test"],
            ],
        ),
        (
            sources.read_brown,
            {"cats.txt": "ca01 news\n", "ca01": "\n\n\tThe/at 1/2/cd ./.\n\n\n\tSo/rb \n"},
            [["ca01", "The 1/2 .\nSo", "news", "all"]],
        ),
        (
            sources.read_stackoverflow,
            {"title_StackOverflow.txt": "One\u2028?\r\nTwo\r\n", "label_StackOverflow.txt": "18\r\n3\r\n"},
            [["1", "One\u2028?", "linq", "all"], ["2", "Two", "svn", "all"]],
        ),
        (
            sources.read_bbc,
            {"sport/199.txt": b"a \xa315m deal\n"},
            [["sport/199", "a \ufffd15m deal", "sport", "all"]],
        ),
        (
            sources.read_directory,
            {"train/x/1.txt": "a", "test/2.txt": "b"},
            [["test/2", "b", "", "test"], ["train/x/1", "a", "x", "train"]],
        ),
    ],
)
def test_each_layout_is_read(tmp_path, read, files, expected):
    assert read(write_files(tmp_path, files)).to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [({"a.txt": b"caf\xe9"}, "not UTF-8"), ({"a.md": "x"}, "no .txt"), ({"a.txt": "few words"}, "too small")],
)
def test_invalid_directories_raise(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        build.build_corpus(str(write_files(tmp_path / "own", files)), tmp_path, tmp_path)
