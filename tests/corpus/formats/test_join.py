"""A separate table of metadata."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from jaxtn.corpus import Corpus, read_batches, read_corpus

IDS = ["007", "b", "c", "d"]
COUNTS = pd.DataFrame([[1, 0, 2], [0, 3, 1], [2, 2, 0], [0, 1, 4]], IDS, ["cat", "dog", "emu"])
METADATA = pd.DataFrame({"party": ["red", "blue", "red", "NA"], "age": [30, 41, 52, 63]}, IDS)
SHUFFLED = METADATA.iloc[[2, 0, 3, 1]]
EXPECTED = METADATA.to_dict("list")


@pytest.mark.parametrize(
    "table",
    [
        SHUFFLED,
        SHUFFLED.reset_index(names="id"),
        SHUFFLED.reset_index(names="respondent"),
        pl.DataFrame(SHUFFLED.reset_index(names="sample").to_dict("list")),
        pd.concat([SHUFFLED, METADATA[:1].set_axis(["unused"])]),
        METADATA.reset_index(drop=True),
        EXPECTED,
    ],
    ids=["index", "id", "any-name", "polars", "extra-row", "position", "mapping"],
)
def test_rows_are_matched_by_id_or_else_by_position(table):
    corpus = read_corpus(COUNTS, metadata=table, label="Party")
    assert corpus.metadata.to_dict("list") == EXPECTED
    assert (corpus.ids.tolist(), corpus.labels.tolist()) == (IDS, EXPECTED["party"])


def test_matrix_is_matched_by_position_and_takes_the_ids():
    corpus = read_corpus(sparse.csr_array(COUNTS), metadata=SHUFFLED)
    assert corpus.ids.tolist() == list(SHUFFLED.index)
    assert corpus.metadata.to_dict("list") == SHUFFLED.to_dict("list")


def test_numeric_ids_match_only_a_column_of_ids():
    counts = COUNTS.reset_index(drop=True).assign(person=[1, 2, 3, 4])
    table = SHUFFLED.reset_index(drop=True).assign(rank=[1, 2, 3, 4], person=[3, 1, 4, 2])
    assert read_corpus(counts, metadata=table, id="person").metadata["age"].tolist() == EXPECTED["age"]
    numbered = Corpus(COUNTS, ids=counts["person"])
    corpus = read_corpus(numbered, metadata=table.rename(columns={"person": "id"}))
    assert corpus.metadata["age"].tolist() == EXPECTED["age"]


@pytest.mark.parametrize("name", ["meta.csv", "meta.csv.bz2", "meta.xlsx", "meta.parquet"])
def test_metadata_file_in_python_and_in_a_command(cli, tmp_path, name):
    COUNTS.assign(wave=[1, 1, 2, 2]).to_csv(counts := tmp_path / "counts.csv")
    writer = {"xlsx": "to_excel", "parquet": "to_parquet"}.get(name.split(".")[1], "to_csv")
    getattr(SHUFFLED, writer)(path := tmp_path / name)
    expected = {"wave": [1, 1, 2, 2], **EXPECTED}
    assert read_corpus(counts, metadata=["wave", str(path)]).metadata.to_dict("list") == expected
    (batch,) = read_batches(counts, np.array(["cat"], object), None, metadata=["wave", path])
    assert batch.metadata.to_dict("list") == expected
    result = cli("inspect", counts, "--metadata", "wave", "--metadata-file", path, "--json").json()
    assert pd.DataFrame(row["metadata"] for row in result["rows"]).to_dict("list") == expected
    assert "also an input" in cli("katz", counts, "--metadata-file", path, "--save", path).err


def test_row_numbers_that_r_writes_are_not_ids(tmp_path):
    METADATA.set_axis([1, 2, 3, 4]).to_csv(tmp_path / "meta.csv", quoting=2)
    assert read_corpus(COUNTS, metadata=tmp_path / "meta.csv").metadata.to_dict("list") == EXPECTED


def test_passages_of_texts_get_their_documents_metadata(tmp_path):
    (tmp_path / "a.txt").write_text("red cats sleep often\nblue dogs\nold emus\nnew yaks\n")
    corpus = read_corpus(tmp_path / "a.txt", metadata=METADATA, label="age", passage_length=2)
    assert (corpus.sources.tolist(), corpus.labels.tolist()) == (["007", *IDS], [30, 30, 41, 52, 63])


@pytest.mark.parametrize(
    ("counts", "table", "message"),
    [
        (COUNTS, SHUFFLED[:3], "lacks 1 of the 4 documents' ids, first 'b'"),
        (COUNTS, METADATA.add_prefix("x", axis="index").reset_index(names="id"), "lacks 4 of the 4"),
        (COUNTS, pd.concat([METADATA, METADATA[:1]]).reset_index(names="id"), "several rows .* '007'"),
        (COUNTS.to_numpy(), METADATA[:3], "4 documents, but metadata has 3 rows"),
        (COUNTS.set_axis([2, 0, 1, 3]), EXPECTED, "shuffled row numbers"),
        (COUNTS, np.eye(4), "at most one table|named columns"),
    ],
)
def test_mismatch_raises(counts, table, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(counts, metadata=table)
