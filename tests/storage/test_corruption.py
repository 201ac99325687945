"""Files whose checksums are valid, but whose arrays or manifest were changed."""

import contextlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import jaxtn
from jaxtn import storage

FIXTURES = Path(__file__).parents[1] / "fixtures/version_2"
ARRAY_CHANGES = [
    lambda array, random: np.where(random.random(array.shape) < 0.1, 10**9, array).astype(array.dtype),
    lambda array, random: random.permutation(array),
    lambda array, random: -array,
    lambda array, random: array[: random.integers(len(array) + 1)],
    lambda array, random: array[None],
    lambda array, random: array.astype(random.choice(["f4", "i1", "u8", "U3", "?", ">i4"])),
]
JSON_VALUES = [None, -1, 0, 10**12, 0.5, "x", [], {}, {"array": 0}, {"tuple": [3, 10**9]}]


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def encode_array(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def list_slots(node):
    """Return (container, key) for every value in a JSON tree."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    return [slot for key in keys for slot in [(node, key), *list_slots(node[key])]]


def change_member(members, random):
    name = random.choice(sorted(members)) if random.random() < 0.6 else "manifest.json"
    if name == "manifest.json":
        slots = list_slots(manifest := json.loads(members[name]))
        slots = [(node, key) for node, key in slots if not (type(key) is int and type(node[key]) is str)]
        node, key = slots[random.integers(len(slots))]
        node[key] = JSON_VALUES[random.integers(len(JSON_VALUES))]
        return members | {name: json.dumps(manifest)}
    array = np.atleast_1d(np.load(io.BytesIO(members[name])))
    change = ARRAY_CHANGES[random.integers(len(ARRAY_CHANGES))]
    return members | {name: encode_array(change(array.astype(int) if array.dtype == bool else array, random))}


def list_sparse_matrices(value):
    if sparse.issparse(value):
        return [value]
    children = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return [matrix for child in children for matrix in list_sparse_matrices(child)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Searcher", "BurstyModel", "TraceNormModel", "LSA", "Sweep", "Topics"])
def test_changed_file_raises_storage_error_or_has_valid_indices(tmp_path, name):
    members, random, error_count = read_members(FIXTURES / f"{name}.jaxtn"), np.random.default_rng(0), 0
    for _ in range(100):
        write_members(tmp_path / "changed", change_member(members, random))
        try:
            model = jaxtn.load(tmp_path / "changed")
        except storage.StorageError:
            error_count += 1
            continue
        for matrix in list_sparse_matrices(model):
            assert len(matrix.indptr) == matrix.shape[0] + 1 and (np.diff(matrix.indptr) >= 0).all()
            assert ((matrix.indices >= 0) & (matrix.indices < matrix.shape[1])).all()
        if name == "Searcher":  # An exception is acceptable here. A crash would end the test run.
            with contextlib.suppress(Exception):
                model.scores(["cat dog star stock"])
    assert 0 < error_count < 100


@pytest.mark.parametrize(
    ("member", "array"),
    [
        ("1.npy", [0, 7]),
        ("1.npy", [-1, 1]),
        ("2.npy", [0, 9, 2]),
        ("2.npy", [0, 9, 0]),
        ("2.npy", [0, 1, -1]),
    ],
)
def test_sparse_index_out_of_range_raises(tmp_path, member, array):
    storage.write(path := tmp_path / "matrix", sparse.eye_array(2))
    write_members(path, read_members(path) | {member: encode_array(np.int32(array))})
    with pytest.raises(storage.StorageError, match="damaged"):
        storage.read(path)


def test_array_larger_than_its_member_raises(tmp_path):
    storage.write(path := tmp_path / "array", np.zeros(2))
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    write_members(path, read_members(path) | {"0.npy": header.getvalue()})
    with pytest.raises(storage.StorageError, match="smaller than the shape"):
        storage.read(path)


def test_invalid_tokenizer_raises(tmp_path):
    members = read_members(FIXTURES / "LSA.jaxtn")
    members["manifest.json"] = members["manifest.json"].replace(b'"ngrams": 1', b'"ngrams": 1000000000')
    write_members(tmp_path / "changed", members)
    with pytest.raises(storage.StorageError, match="ngrams must be"):
        jaxtn.load(tmp_path / "changed")
