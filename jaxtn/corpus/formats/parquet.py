"""Parquet files, and the directories of them that Spark, Dask and similar tools write."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jaxtn.corpus.formats.files import import_optional

# In these tables a log determines which of the Parquet files are current.
_TABLE_LOGS = {"Delta": "_delta_log/*.json", "Iceberg": "metadata/*.metadata.json"}


def find_parquet_files(directory: Path) -> list[Path]:
    """Return the parts of a dataset, including those in partitions such as year=2020, with 2 before 10."""
    paths = [path for path in directory.glob("[!._]*") if path.suffix.lower() in (".parquet", ".pq")]
    paths += [path for child in directory.glob("[!._]*=*/") for path in find_parquet_files(child)]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def read_parquet_tables(root: Path, paths: list[Path], size: int | None) -> Iterator[pd.DataFrame]:
    """Yield tables of `size` rows from the files `paths`, which are `root` or are inside it."""
    for name, pattern in _TABLE_LOGS.items():
        if root.is_dir() and any(any(parent.glob(pattern)) for parent in paths[0].resolve().parents):
            raise ValueError(
                f"{name} tables keep deleted rows in their Parquet files; export the current rows, as with "
                f"polars.scan_{name.lower()}(TABLE).sink_parquet('table.parquet'), and pass that file"
            )
    arrow, datasets = import_optional("pyarrow"), import_optional("pyarrow.dataset")
    try:
        # By default the first file determines the schema, and the partitions 007 and 07 are one integer.
        schemas = [import_optional("pyarrow.parquet").read_schema(path) for path in paths]
        keys = [name.split("=")[0] for path in paths for name in path.relative_to(root).parent.parts]
        partitions = arrow.schema({key: arrow.string() for key in keys if key not in schemas[0].names})
        dataset = datasets.dataset(
            list(map(str, paths)),
            arrow.unify_schemas([*schemas, partitions], promote_options="permissive"),
            partitioning=datasets.partitioning(partitions, flavor="hive"),
            partition_base_dir=str(root),
        )
        row_count = 0
        for table in _iter_batches(dataset, size) if size else [dataset.to_table()]:
            yield _convert_table(table, row_count)
            row_count += len(table)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"cannot read it as Parquet: {error}") from error


def _iter_batches(dataset: Any, size: int) -> Iterator[Any]:
    """Like `dataset.to_batches`, which would read most of a large file ahead into memory."""
    import pyarrow as pa
    from pyarrow.dataset import get_partition_keys
    from pyarrow.parquet import ParquetFile

    for fragment in dataset.get_fragments():
        for batch in ParquetFile(fragment.path, buffer_size=2**20, pre_buffer=False).iter_batches(size):
            for key, value in get_partition_keys(fragment.partition_expression).items():
                batch = batch.append_column(key, pa.repeat(value, len(batch)))
            tables = [dataset.schema.empty_table(), pa.table(batch)]
            yield pa.concat_tables(tables, promote_options="permissive")


def _convert_table(table: Any, first_row: int) -> pd.DataFrame:
    """Name a struct's fields like "user.name", and number the rows from `first_row`."""
    while any(map(import_optional("pyarrow").types.is_struct, table.schema.types)):
        table = table.flatten()
    frame = table.to_pandas(integer_object_nulls=True)
    index = (table.schema.pandas_metadata or {}).get("index_columns") or [{"start": 0, "step": 1}]
    if isinstance(index[0], dict):  # pandas saves a range of row numbers as its start and step.
        start, step = index[0]["start"] + first_row * index[0]["step"], index[0]["step"]
        frame.index = pd.RangeIndex(start, start + len(frame) * step, step, name=index[0].get("name"))
    return frame
