import gzip
import io

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from jaxtn.corpus import read_corpus, read_like

COUNTS = np.array([[2, 0, 1, 0], [0, 0, 0, 0], [0, 5, 1, 0]])
TERMS = ["null", "007", "new york", "unused"]
MTX = "%%MatrixMarket matrix coordinate integer general\n"


def write_to_bytes(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


FILES = {
    "a.mtx": write_to_bytes(lambda file: scipy.io.mmwrite(file, sparse.coo_array(COUNTS))),
    "dense.mtx": write_to_bytes(lambda file: scipy.io.mmwrite(file, COUNTS)),
    "a.npz": write_to_bytes(lambda file: sparse.save_npz(file, sparse.csc_array(COUNTS))),
    "zero.svm": write_to_bytes(lambda file: dump_svmlight_file(COUNTS, [1, 2, 1], file)),
    "one.txt": write_to_bytes(
        lambda file: dump_svmlight_file(COUNTS, [1, 2, 1], file, zero_based=False, comment="x")
    ),
    "a.dat": b"2 2:1 0:2\r\n0\r\n2 1:5 2:1.0 \r\n",
    "docword.a.txt": b"3\n4\n4\n1 1 2\n1 3 1\n3 2 5\n3 3 1\n",
}


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_each_format_round_trips(tmp_path, name, is_gzipped):
    path = tmp_path / (name + ".gz" * is_gzipped)
    path.write_bytes(gzip.compress(FILES[name]) if is_gzipped else FILES[name])
    (tmp_path / ("vocab.a.txt" if "docword" in name else "vocab.txt")).write_text("\n".join(TERMS) + "\n")
    corpus = read_corpus(path)
    np.testing.assert_array_equal(corpus.counts.toarray(), COUNTS)
    assert corpus.vocabulary.tolist() == TERMS


def test_svmlight_files_stay_aligned_whichever_terms_they_use():
    train = read_corpus(io.BytesIO(b"1 0:1 2:3\n-1 1:2\n"))
    assert train.labels.tolist() == [1, -1]
    new = read_like(io.BytesIO(b"1 1:4 9:7\n"), train.vocabulary, None, format="svmlight")
    assert (new.counts.toarray().tolist(), new.unknown.tolist()) == ([[0, 4, 0]], [7])


def test_vocabulary_length_mismatch(tmp_path):
    path = tmp_path / "a.mtx"
    path.write_bytes(FILES["a.mtx"])
    with pytest.raises(ValueError, match="--transpose"):
        read_corpus(path, vocabulary=TERMS[:3])
    np.testing.assert_array_equal(
        read_corpus(path, vocabulary=TERMS[:3], transpose=True).counts.toarray(), COUNTS.T
    )
    (tmp_path / "a.vocab").write_text("\n".join([*TERMS, "stray"]))
    with pytest.warns(match="from 'stray'"):
        assert read_corpus(path).vocabulary.tolist() == TERMS


@pytest.mark.parametrize(
    ("format_name", "content", "message"),
    [
        ("mtx", MTX + "2000000000 2000000000 1\n1 1 1\n", "too large"),
        ("mtx", MTX + "3 3 999999999999\n1 1 1\n", "too large"),
        ("mtx", MTX + f"{10**30} 3 1\n1 1 1\n", "too large|range"),
        ("mtx", "%%MatrixMarket matrix array real general\n100000 100000\n1\n", "too large"),
        ("mtx", MTX + "3 3 2\n1 1 1\n", "Truncated"),
        ("mtx", MTX + "3 3 1\n1 1 -1\n", "negative"),
        ("uci", "99999999999\n4\n1\n1 1 1\n", "too large"),
        ("uci", "3\n4\n2\n1 1 1\n", "Truncated file. Expected another 1"),
        ("uci", "3\n4\n1\n0 1 1\n", "Line 4: Row index out of bounds"),
        ("ldac", "1 99999999999:1\n", "too large"),
        ("ldac", "1 0:1\n3 0:1 1:1\n", "line 2"),
        ("svmlight", "1 2000000000:1\n", "too large"),
        ("npz", "words", "save_npz"),
        ("h5ad", "words", "AnnData"),
    ],
)
def test_invalid_files_raise(format_name, content, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(io.BytesIO(content.encode()), format=format_name)


@pytest.mark.parametrize("relative_path", ["", "s1_matrix.mtx.gz"])
def test_10x_has_cells_in_rows_and_only_genes(tmp_path, relative_path):
    files = {
        "matrix.mtx": write_to_bytes(lambda file: scipy.io.mmwrite(file, sparse.coo_array(COUNTS.T))),
        "barcodes.tsv": b"A-1\nC-1\nG-1\n",
        "features.tsv": b"1\tCD4\t%s\n2\tNA\t%s\n3\tCD4\t%s\n4\tx\tAntibody\n" % ((b"Gene Expression",) * 3),
    }
    for name, content in files.items():
        (tmp_path / f"s1_{name}.gz").write_bytes(gzip.compress(content))
    with pytest.warns(match="excluded 1"):
        corpus = read_corpus(tmp_path / relative_path)
    np.testing.assert_array_equal(corpus.counts.toarray(), COUNTS[:, :3])
    assert (corpus.vocabulary.tolist(), corpus.ids.tolist()) == (
        ["CD4", "NA", "CD4-1"],
        ["A-1", "C-1", "G-1"],
    )


@pytest.mark.parametrize("version", [2, 3])
def test_cell_rangers_h5(tmp_path, version):
    genes_by_cells = sparse.csc_array(COUNTS.T)
    with h5py.File(tmp_path / "filtered.h5", "w") as file:
        group = file.create_group("matrix" if version == 3 else "GRCh38")
        for field in ("data", "indices", "indptr", "shape"):
            group[field] = getattr(genes_by_cells, field)
        group["barcodes"] = np.array(["A-1", "C-1", "G-1"], "S")
        group["features/name" if version == 3 else "gene_names"] = np.array(TERMS, "S")
        if version == 3:
            group["features/feature_type"] = np.array(["Gene Expression"] * 4, "S")
    corpus = read_corpus(tmp_path / "filtered.h5")
    np.testing.assert_array_equal(corpus.counts.toarray(), COUNTS)
    assert (corpus.ids.tolist(), corpus.vocabulary.tolist()) == (["A-1", "C-1", "G-1"], TERMS)


def test_each_10x_sample_uses_its_own_sidecar_files(tmp_path):
    for sample in "AB":
        scipy.io.mmwrite(tmp_path / f"GSM_{sample}.counts.mtx", sparse.coo_array(COUNTS.T))
    (tmp_path / "GSM_A.barcodes.txt").write_text("a\nb\nc\n")
    (tmp_path / "cells.txt").write_text("d\ne\nf\n")
    (tmp_path / "GSE_genes.tsv").write_text("\n".join(TERMS))
    with pytest.raises(ValueError, match="several samples"):
        read_corpus(tmp_path)
    assert read_corpus(tmp_path / "GSM_A.counts.mtx").ids.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="--barcodes"):
        read_corpus(tmp_path / "GSM_B.counts.mtx")
    corpus = read_corpus(tmp_path / "GSM_B.counts.mtx", barcodes=tmp_path / "cells.txt")
    assert (corpus.ids.tolist(), corpus.vocabulary.tolist()) == (["d", "e", "f"], TERMS)


def test_anndata_prefers_raw_counts(tmp_path):
    def build_index(values):
        return pd.Index(values, dtype=object)

    cells = pd.DataFrame(
        {"type": pd.Categorical.from_codes([1, 0, 1], build_index(["B", "T"]))},
        index=build_index(list("xyz")),
    )
    data = anndata.AnnData(np.log1p(COUNTS), cells, pd.DataFrame(index=build_index(TERMS)))
    with pytest.warns(match="not integers"):
        read_corpus(data)
    data.layers["counts"] = sparse.csr_matrix(COUNTS)
    data.write_h5ad(tmp_path / "a.h5ad")
    corpus = read_corpus(tmp_path / "a.h5ad", label="Type")
    np.testing.assert_array_equal(corpus.counts.toarray(), COUNTS)
    assert (corpus.labels.tolist(), corpus.ids.tolist()) == (["T", "B", "T"], ["x", "y", "z"])


def test_integer_matrix_market_accepts_exponents(tmp_path):
    (tmp_path / "r.mtx").write_text("%%MatrixMarket matrix coordinate integer general\n1 2 2\n1 1 1e5\n1 2 3")
    assert read_corpus(tmp_path / "r.mtx").counts.toarray().tolist() == [[100_000, 3]]


def test_directory_with_matrix_and_vocabulary_is_read_as_counts(tmp_path):
    (tmp_path / "docword.pets.txt").write_text("1\n2\n2\n1 1 4\n1 2 1\n")
    (tmp_path / "vocab.pets.txt").write_text("cat\ndog\n")
    corpus = read_corpus(tmp_path)
    assert corpus.counts.toarray().tolist() == [[4, 1]] and corpus.vocabulary.tolist() == ["cat", "dog"]
    (tmp_path / "more.dat").write_text("1 0:2\n")
    with pytest.raises(ValueError, match="pass one"):
        read_corpus(tmp_path)


@pytest.mark.parametrize("is_raw", [False, True])
def test_anndata_keeps_only_genes(is_raw):
    features = pd.DataFrame({"feature_types": ["Gene Expression"] * 3 + ["Antibody Capture"]}, TERMS)
    data = anndata.AnnData(sparse.csr_matrix(COUNTS), pd.DataFrame(index=list("xyz")), features)
    if is_raw:
        data.raw, data.X = data.copy(), data.X / 7
    with pytest.warns(match="excluded 1 features"):
        corpus = read_corpus(data)
    np.testing.assert_array_equal(corpus.counts.toarray(), COUNTS[:, :3])
    assert corpus.vocabulary.tolist() == TERMS[:3]
