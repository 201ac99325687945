import datetime
import json
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxtn import storage


@storage.storable
class Pair(NamedTuple):
    left: object
    right: object


class Unregistered(NamedTuple):
    value: int


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.jaxtn"


@pytest.fixture
def round_trip(path):
    def write_and_read(value):
        storage.write(path, value)
        return storage.read(path)

    return write_and_read


@pytest.mark.parametrize(
    "value",
    [
        None, 2**70, 0.1, float("-inf"), "é\ud800", [1, (2, "3")], {1: {"array": 0}}, frozenset("ab"),
        Pair(1, Pair(None, [])), datetime.date(2020, 1, 2), datetime.time(3, 4), pd.Timedelta(5),
    ],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_plain_values_round_trip(round_trip, value):
    restored = round_trip(value)
    assert restored == value and type(restored) is type(value)


@pytest.mark.parametrize(
    "array",
    [
        np.float32([[1, np.nan]]).T,
        np.array(3),
        np.zeros((0, 2), bool),
        np.array(["a", "bc"]),
        np.array(["a", None]),
    ],
)
def test_arrays_keep_shape_and_type(round_trip, array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


def test_sparse_matrix(round_trip):
    assert round_trip(sparse.coo_array([[0, 2.5, 0]])).toarray().tolist() == [[0, 2.5, 0]]


def test_tables_keep_types_and_labels(round_trip):
    table = pd.DataFrame(
        {
            "text": pd.Series(["007", None], dtype=object),
            "big": pd.array([2**60 + 1, None], dtype="Int64"),
            "kind": pd.Categorical(["a", None], ordered=True),
            "when": pd.to_datetime(["2020-01-01", None], utc=True),
            "pair": [(1, 2), (3, 4)],
            3: [0.5, np.nan],
        }
    ).set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["group", "n"]))
    pd.testing.assert_frame_equal(round_trip(table), table)
    pd.testing.assert_series_equal(round_trip(table["big"]), table["big"])
    assert round_trip(pd.DataFrame(index=range(3))).shape == (3, 0)


@pytest.mark.parametrize("value", [object(), Unregistered(1)])
def test_unregistered_class_raises(path, value):
    with pytest.raises(TypeError, match=type(value).__name__):
        storage.write(path, value)


def test_corruption_raises_or_has_no_effect(path):
    array = np.arange(2000.0)
    storage.write(path, {"array": array})
    original = path.read_bytes()
    offsets = [*range(0, 400, 2), len(original) // 2, *range(len(original) - 150, len(original), 2)]
    damaged = [
        original[:offset] + bytes([original[offset] ^ 0x11]) + original[offset + 1 :] for offset in offsets
    ]
    error_count = 0
    for content in [b"", b"text", original[:-30], *damaged]:
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(storage.read(path)["array"], array)
        except storage.StorageError as error:
            error_count += "damaged" in str(error)
    assert error_count > len(offsets) / 2


@pytest.mark.parametrize(
    ("manifest", "message"),
    [({"version": 99}, "upgrade jaxtn"), ({"version": 1, "content": {"object": ["Popen", {}]}}, "Popen")],
)
def test_later_versions_and_unknown_classes_raise(path, manifest, message):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(storage.StorageError, match=message):
        storage.read(path)


@pytest.mark.slow
def test_a_fresh_process_imports_only_what_a_file_needs():
    code = (
        "import sys, jaxtn; jaxtn.load(sys.argv[1] + '/KatzModel.jaxtn');"
        "assert 'jaxtn.estimators.tracenorm' not in sys.modules;"
        "jaxtn.load(sys.argv[1] + '/BurstyModel.jaxtn')"
    )
    subprocess.run([sys.executable, "-c", code, Path(__file__).parents[1] / "fixtures/version_1"], check=True)
