import gzip
import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxtn.corpus import read_batches, read_corpus, read_like

RNG = np.random.default_rng(0)
WORDS = ["café", "cat", '"dog"', "mice,\nrats", "NA", "猫", "zebra"]
TABLE = pd.DataFrame(
    {
        "text": [" ".join(RNG.choice(WORDS, size)) for size in RNG.integers(0, 9, 2500)],
        "year": RNG.integers(2000, 2020, 2500),
    }
)
COUNTS = pd.DataFrame(RNG.poisson(1, (2500, 4)), columns=["cat", "dog", "emu", "mice"]).rename("d{}".format)
REFERENCE = read_corpus(["café cat dog mice"])
FILES = {
    "a.csv": lambda: ("Survey\n\n" + TABLE.to_csv(index=False, lineterminator="\r\n")).encode(),
    "r.csv": lambda: TABLE.to_csv(quoting=2).encode(),
    "a.tsv.gz": lambda: gzip.compress(TABLE.to_csv(sep="\t", index=False).encode()),
    "a.jsonl.gz": lambda: gzip.compress(TABLE.to_json(orient="records", lines=True).encode()),
    "a.json": lambda: TABLE.to_json(orient="records", indent=1).encode(),
    "a.txt": lambda: "\r\n".join(TABLE["text"].str.replace("\n", " ")).encode(),
    "a.parquet": lambda: TABLE[::-1].to_parquet(row_group_size=700),
    "a.parquet.gz": lambda: gzip.compress(TABLE.rename("p{}".format).to_parquet()),
    "counts.csv": lambda: pd.concat([COUNTS, COUNTS.sum().to_frame("Total").T]).to_csv().encode(),
}


@pytest.mark.filterwarnings("ignore:excluded the last row")
@pytest.mark.parametrize("name", FILES)
def test_concatenated_batches_equal_read_like(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name]())
    expected = read_like(path, REFERENCE.vocabulary, REFERENCE.encoder)
    batches = list(read_batches(path, REFERENCE.vocabulary, REFERENCE.encoder, 600))
    assert len(expected) >= 2499 and max(map(len, batches)) == 600
    assert (sparse.vstack([batch.counts for batch in batches]) != expected.counts).nnz == 0
    for attribute in ("ids", "unknown"):
        assert np.concatenate([getattr(batch, attribute) for batch in batches]).tolist() == list(
            getattr(expected, attribute)
        )
    metadata = pd.concat([batch.metadata for batch in batches], ignore_index=True)
    assert metadata.to_dict("list") == expected.metadata.to_dict("list")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.txt"])
def test_a_batch_needs_only_the_start_of_the_file(name):
    stream = io.BytesIO(FILES[name]() * 150)  # gzip reads 128 KiB at a time.
    next(
        read_batches(
            stream,
            REFERENCE.vocabulary,
            REFERENCE.encoder,
            100,
            format=name.split(".")[1].replace("txt", "lines"),
        )
    )
    assert stream.tell() < len(stream.getvalue()) / 10


def test_error_in_a_later_batch_names_its_line():
    lines = ['{"text": "cat"}'] * 3000 + ['{"text": cat}', '{"text": "cat"}']
    with pytest.raises(ValueError, match="line 3001 is not valid"):
        list(read_batches(io.StringIO("\n".join(lines)), REFERENCE.vocabulary, REFERENCE.encoder, 100))


def test_later_records_may_omit_or_respell_the_text_field():
    lines = ['{"text": "cat"}'] * 1000 + ['{"n": 1}'] * 1000 + ['{"Text": "dog"}']
    batches = read_batches(io.StringIO("\n".join(lines)), REFERENCE.vocabulary, REFERENCE.encoder, 1000)
    assert [batch.counts.sum() for batch in batches] == [1000, 0, 1]
