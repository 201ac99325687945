import csv
import gzip
import json
import weakref

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxtn.corpus import read_batches, read_corpus, write_table
from jaxtn.corpus.writing import write_tables

TEXTS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "007", "#N/A"]
TABLE = pd.DataFrame({"=text": TEXTS, "value": [-1.5, 1 / 3, np.nan, 0, 1, 2]})


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.TSV", "\t"), ("a.csv.gz", ",")])
def test_delimited_text_cannot_run_as_a_formula(tmp_path, name, delimiter):
    write_table(TABLE, tmp_path / name)
    actual = pd.read_csv(tmp_path / name, sep=delimiter, keep_default_na=False, na_values=[""])
    assert actual["'=text"].tolist() == [f"'{text}" for text in TEXTS[:4]] + TEXTS[4:]
    np.testing.assert_allclose(actual["value"], TABLE["value"])
    assert TABLE["=text"].tolist() == TEXTS


def test_a_carriage_return_does_not_start_a_row(tmp_path):
    write_table(pd.DataFrame({"text": ["a\r=1", "-1"], "n": [1, 2]}), tmp_path / "a.csv")
    with open(tmp_path / "a.csv", newline="") as file:
        assert list(csv.reader(file))[1:] == [["a\n=1", "1"], ["-1", "2"]]


def test_xlsx_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    write_table(TABLE, tmp_path / "a.xlsx")
    texts, values = openpyxl.load_workbook(tmp_path / "a.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in texts] == [(text, "s") for text in ["=text", *TEXTS]]
    assert [values[1].value, values[3].value] == [-1.5, None]


def test_json_and_parquet_are_exact(tmp_path):
    for name in ("a.json", "a.jsonl", "a.parquet"):
        write_table(TABLE, tmp_path / name)
    records = json.loads((tmp_path / "a.json").read_text())
    assert records == [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert records[1:3] == [{"=text": "+cmd", "value": 1 / 3}, {"=text": "-2+3", "value": None}]
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), TABLE)


def test_named_index_is_written(tmp_path):
    write_table(pd.DataFrame({"n": [1]}, index=pd.Index(["cat"], name="term")), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "term,n\ncat,1\n"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.xlsx").write_text("old")
    with pytest.raises(ValueError, match="longer than"):
        write_table(pd.DataFrame({"text": ["x" * 40_000]}), tmp_path / "a.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_gzipped_table_records_no_name(tmp_path):
    write_table(TABLE, tmp_path / "a.csv.gz")
    data = (tmp_path / "a.csv.gz").read_bytes()
    assert not data[3] & gzip.FNAME and gzip.decompress(data).startswith(b"'=text,value\n")


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "json", "jsonl.gz", "parquet", "xlsx"])
def test_batches_equal_one_write_and_are_released(tmp_path, suffix):
    table = TABLE.assign(note=[None, None, "é", "b", None, "c"])
    references = []

    def generate_batches():
        for rows in (slice(0), slice(2), slice(2, 3), slice(3, 3), slice(3, 4), slice(4, 5), slice(5, 6)):
            assert sum(batch() is not None for batch in references) <= 2
            references.append(weakref.ref(batch := table[rows].copy()))
            yield batch

    single_path, batched_path = tmp_path / f"single.{suffix}", tmp_path / f"batched.{suffix}"
    write_table(table, single_path)
    assert write_tables(generate_batches(), batched_path) == 6
    if read_table := {"parquet": pd.read_parquet, "xlsx": pd.read_excel}.get(suffix):
        pd.testing.assert_frame_equal(read_table(batched_path), read_table(single_path))
    else:
        assert batched_path.read_bytes() == single_path.read_bytes()


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "xlsx"])
def test_error_in_a_later_batch_leaves_the_old_file(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_text("old")
    with pytest.raises(ValueError, match="columns change after row 6"):
        write_tables([TABLE, TABLE[["value"]]], path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_table_with_no_rows_keeps_its_header(tmp_path):
    assert write_tables([TABLE[:0], TABLE[:0]], tmp_path / "a.csv") == 0
    assert (tmp_path / "a.csv").read_text() == "'=text,value\n"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "jsonl", "xlsx", "parquet"])
def test_ids_and_terms_survive_writing_and_reading(tmp_path, suffix):
    ids, terms = ["@bob", "=1+1", "-x", "'@quoted", "''=", "'tis", "-1", "'-1"], ["@cat", "-ing", "'+"]
    counts = pd.DataFrame(np.arange(24).reshape(8, 3) % 5, pd.Index(ids, name="id"), terms)
    write_table(counts, path := tmp_path / f"a.{suffix}")
    corpus = read_corpus(path)
    (batch,) = read_batches(path, corpus.vocabulary, None)
    assert (corpus.ids.tolist(), batch.ids.tolist(), corpus.vocabulary.tolist()) == (ids, ids, terms)
