"""Parquet, through the optional pyarrow."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from titofuzz.audit.files.rows import MAX_ROW_BYTES, TOO_LARGE, Row
from titofuzz.errors import UsageError, first_line

_BATCH_ROWS = 256


def count_rows(path: Path) -> int:
    with _opened(path) as table:
        return int(table.metadata.num_rows)


def parquet_rows(path: Path) -> Iterator[Row]:
    # Images, dates and the like say nothing to a template.
    encode = json.JSONEncoder(ensure_ascii=False, default=lambda _: None).encode
    with _opened(path) as table:
        values = (value for batch in _batches(table) for value in batch.to_pylist())
        for number, value in enumerate(values, 1):
            source = encode(value).encode()
            yield Row(number, source) if len(source) <= MAX_ROW_BYTES else Row(number, b"", TOO_LARGE)


def copy_parquet_rows(path: Path, target: IO[bytes], wanted: Callable[[int], bool]) -> None:
    with _opened(path) as table, import_module("pyarrow.parquet").ParquetWriter(target, table.schema_arrow) as writer:
        done = 0
        for batch in _batches(table):
            writer.write_batch(batch.filter([wanted(done + at + 1) for at in range(len(batch))]))
            done += len(batch)


def _batches(table: Any) -> Iterator[Any]:
    # One group at a time: given them all, pyarrow reads far ahead.
    for group in range(table.num_row_groups):
        yield from table.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ImportError:
        raise UsageError("reading Parquet needs pyarrow: pip install 'titofuzz[parquet]'") from None
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20) as table:
            yield table
    except (arrow.ArrowException, OSError) as error:
        raise UsageError(f"cannot read or copy {path} as Parquet: {first_line(error)}") from None
