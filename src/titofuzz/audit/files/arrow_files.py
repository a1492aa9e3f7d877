"""Parquet and Arrow files, through the optional pyarrow."""

import io
import json
import mmap
import pickle
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import batched
from typing import IO, Any

from titofuzz.audit.files.json_files import as_json
from titofuzz.audit.files.rows import Row
from titofuzz.errors import UsageError, first_line

type Batches = Iterator[Any]
"""Record batches of a few rows each."""

ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
_BATCH_ROWS = 256


def pyarrow(module: str = "pyarrow") -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UsageError("this file format needs pyarrow: pip install 'titofuzz[parquet]'") from None


@contextmanager
def naming_errors(action: str) -> Iterator[None]:
    failure = pyarrow().ArrowException
    try:
        yield
    except (failure, OSError, OverflowError) as error:
        raise UsageError(f"cannot {action}: {first_line(error)}") from None


def parquet_batches(file: IO[bytes]) -> Batches:
    with pyarrow("pyarrow.parquet").ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
        # One group at a time: given them all, pyarrow reads far ahead.
        for group in range(table.num_row_groups):
            yield from table.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False)


def arrow_batches(file: IO[bytes]) -> Batches:
    """A file may be one huge batch, so it is mapped, and the pages that were read are given back."""
    arrow, ipc = pyarrow(), pyarrow("pyarrow.ipc")
    if not isinstance(getattr(file, "raw", None), io.FileIO):
        raise OSError("it is compressed as a whole; unpack it first")
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if mapped[: len(ARROW_FILE)] == ARROW_FILE:
        reader = ipc.open_file(arrow.py_buffer(mapped))
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = ipc.open_stream(arrow.py_buffer(mapped))
    for batch in batches:
        for start in range(0, len(batch), _BATCH_ROWS):
            yield batch.slice(start, _BATCH_ROWS)
            if hasattr(mmap, "MADV_DONTNEED"):
                mapped.madvise(mmap.MADV_DONTNEED)


def rows_in(batches: Iterable[Any]) -> Iterator[Row]:
    """The values as `datasets` gives them, not yet numbered."""
    for batch in batches:
        kind = pyarrow().struct(list(batch.schema))
        structs, decode = frozenset(_struct_fields(kind)), _decoder(kind)
        for value in batch.to_pylist():
            yield Row.of(decode(value) if decode else value, 0, structs)


def _struct_fields(kind: Any) -> Iterator[str]:
    for field in map(kind.field, range(kind.num_fields)):
        if pyarrow().types.is_struct(field.type):
            yield field.name
        yield from _struct_fields(field.type)


def _decoder(kind: Any) -> Callable[[Any], Any] | None:
    """Parses the values of Arrow's JSON type. None if there are none."""
    if getattr(kind, "extension_name", None) == "arrow.json":
        return _parsed
    fields = map(kind.field, range(kind.num_fields))
    inner = {field.name: decode for field in fields if (decode := _decoder(field.type))}
    if not inner or pyarrow().types.is_map(kind):
        return None
    if pyarrow().types.is_struct(kind):
        return lambda value: value and value | {name: decode(value[name]) for name, decode in inner.items()}
    (decode,) = inner.values()
    return lambda value: value and list(map(decode, value))


def _parsed(text: str | None) -> Any:
    with suppress(ValueError, RecursionError):
        return text and json.loads(text)
    return text


def write_parquet(target: IO[bytes], batches: Batches) -> None:
    _write(pyarrow("pyarrow.parquet").ParquetWriter, target, batches)


def write_arrow(target: IO[bytes], batches: Batches) -> None:
    """As a stream, which is what `datasets` reads."""
    _write(pyarrow("pyarrow.ipc").new_stream, target, batches)


def _write(writer_for: Callable[[IO[bytes], Any], Any], target: IO[bytes], batches: Batches) -> None:
    first = next(batches, None)
    schema = pyarrow().schema([]) if first is None else first.schema
    with writer_for(target, schema) as writer:
        if first is not None:
            writer.write_batch(first)
        for batch in batches:
            if not batch.schema.equals(schema):
                raise OSError("the files differ in their columns; write JSONL, or one file at a time")
            if len(batch):
                writer.write_batch(batch)


def filtered(batches: Iterable[Any], wanted: Callable[[int], bool]) -> Batches:
    done = 0
    for batch in batches:
        yield batch.filter(pyarrow().array([wanted(done + at + 1) for at in range(len(batch))], pyarrow().bool_()))
        done += len(batch)


def batches_of(values: Iterable[dict[str, Any]], json_columns: Collection[str] | None) -> Batches:
    """Objects in the `json_columns` get Arrow's JSON type, since a struct would fill them with nulls again.

    A schema has to be known before the first row is written, so the rows wait in a temporary file.
    """
    arrow, schemas, count = pyarrow(), list[Any](), 0
    with tempfile.TemporaryFile() as spool:
        for chunk in batched(values, _BATCH_ROWS):
            names = dict.fromkeys(name for value in chunk for name in value)
            chosen = names if json_columns is None else json_columns
            table = arrow.table({name: _column([it.get(name) for it in chunk], name in chosen) for name in names})
            schemas = [arrow.unify_schemas([*schemas, table.schema], promote_options="permissive")]
            pickle.dump(table, spool)
            count += 1
        spool.seek(0)
        for _ in range(count):
            table = pickle.load(spool)
            columns = [
                table[it.name].cast(it.type) if it.name in table.column_names else arrow.nulls(len(table), it.type)
                for it in schemas[0]
            ]
            yield from arrow.Table.from_arrays(columns, schema=schemas[0]).to_batches()


def _column(values: list[Any], holds_json: bool) -> Any:
    arrow, kinds = pyarrow(), {type(value) for value in values if value is not None}
    has_objects = dict in kinds or any(dict in map(type, value) for value in values if isinstance(value, list))
    if not (holds_json and has_objects):
        return arrow.array(values)
    if kinds == {list}:
        texts = [value and [as_json(item).decode() for item in value] for value in values]
        return arrow.array(texts, arrow.list_(arrow.string())).cast(arrow.list_(arrow.json_()))
    return arrow.array([None if value is None else as_json(value).decode() for value in values], arrow.json_())
