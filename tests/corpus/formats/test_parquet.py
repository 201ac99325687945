import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from jaxtn.corpus import read_batches, read_corpus


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)


def test_parts_are_read_in_numeric_order(tmp_path):
    texts = [f"word{number}" for number in range(12)]
    for number, text in enumerate(texts):
        write_part(tmp_path / f"part.{number}.parquet", text=[text])
    corpus = read_corpus(tmp_path)
    batches = list(read_batches(tmp_path, corpus.vocabulary, corpus.encoder))
    assert corpus.texts == [text for batch in batches for text in batch.texts] == texts
    assert np.concatenate([batch.ids for batch in batches]).tolist() == corpus.ids.tolist()


def test_schemas_of_the_parts_are_unified(tmp_path):
    write_part(tmp_path / "0.parquet", text=["red"], kind=[None], score=[1])
    write_part(tmp_path / "1.parquet", text=["blue"], kind=["a"], score=[2.5], extra=["x"])
    expected = {"kind": ["-", "a"], "score": [1, 2.5], "extra": ["-", "x"]}
    assert read_corpus(tmp_path).metadata.fillna("-").to_dict("list") == expected


def test_partitions_keep_their_spelling(tmp_path):
    for site in ("007", "07", "a%2Fb"):
        write_part(tmp_path / f"site={site}/year=2020/0.parquet", text=["red"])
    metadata = read_corpus(tmp_path).metadata
    assert sorted(metadata["site"]) == ["007", "07", "a/b"] and metadata["year"].tolist() == [2020] * 3


def test_batches_have_the_partitions_and_the_unified_columns(tmp_path):
    write_part(tmp_path / "site=007/0.parquet", text=["red"])
    write_part(tmp_path / "site=__HIVE_DEFAULT_PARTITION__/0.parquet", text=["red"], kind=["a"])
    corpus = read_corpus(tmp_path)
    batches = [batch.metadata for batch in read_batches(tmp_path, corpus.vocabulary, corpus.encoder)]
    for metadata in (corpus.metadata, pd.concat(batches)):
        assert metadata.fillna("-").to_dict("list") == {"kind": ["-", "a"], "site": ["007", "-"]}


def test_partition_that_is_also_in_the_files(tmp_path):
    for year in (2019, 2020):
        write_part(tmp_path / f"year={year}/0.parquet", text=["red"], year=[year])
    assert read_corpus(tmp_path).metadata.to_dict("list") == {"year": [2019, 2020]}


def test_pandas_index_becomes_the_ids(tmp_path):
    for number in range(2):
        pd.DataFrame({"text": ["red"]}, [f"d{number}"]).to_parquet(tmp_path / f"{number}.parquet")
    assert read_corpus(tmp_path).ids.tolist() == ["d0", "d1"]


@pytest.mark.parametrize(
    ("log", "data", "source", "message"),
    [
        ("_delta_log/0.json", ".", ".", "scan_delta"),
        ("_delta_log/0.json", "year=2020", "year=2020", "scan_delta"),
        ("metadata/v1.metadata.json", "data", "data", "scan_iceberg"),
    ],
)
def test_table_with_a_transaction_log_raises(tmp_path, log, data, source, message):
    write_part(tmp_path / data / "removed.parquet", text=["red"])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(ValueError, match=message):
        read_corpus(tmp_path / source)
