"""The file formats and compressions. Adding one takes an entry in a table."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from titofuzz.audit.files import arrow_files, json_files
from titofuzz.audit.files.arrow_files import ARROW_FILE, ARROW_STREAM, Batches
from titofuzz.audit.files.rows import Row


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    starts: Callable[[bytes, bool], bool]
    """Takes the first bytes of a file, and whether its name has one of the suffixes."""


@dataclass(frozen=True)
class TextFormat(Format):
    read: Callable[[IO[bytes], int], Iterator[bytes | None]]
    """Gives each row as JSON, or None for one that has more bytes than it is told to hold."""
    write: Callable[[IO[bytes], Iterable[Row]], None]


@dataclass(frozen=True)
class TableFormat(Format):
    read: Callable[[IO[bytes]], Batches]
    write: Callable[[IO[bytes], Batches], None]


FORMATS: tuple[TextFormat | TableFormat, ...] = (
    TableFormat(
        "Parquet",
        (".parquet", ".pq"),
        lambda head, _: head.startswith(b"PAR1"),
        arrow_files.parquet_batches,
        arrow_files.write_parquet,
    ),
    TableFormat(
        "Arrow",
        (".arrow", ".arrows", ".feather"),
        lambda head, _: head.startswith((ARROW_FILE, ARROW_STREAM)),
        arrow_files.arrow_batches,
        arrow_files.write_arrow,
    ),
    TextFormat("JSONL", (".jsonl", ".ndjson"), json_files.is_lines, json_files.read_lines, json_files.write_lines),
    TextFormat(
        "JSON", (".json",), lambda head, _: json_files.is_json(head), json_files.read_document, json_files.write_array
    ),
)
"""A file has the first format that it starts like."""


@dataclass(frozen=True)
class Compression:
    suffixes: tuple[str, ...]
    magic: bytes
    open: Callable[[IO[bytes], str], Any]


def _open_zstd(file: IO[bytes], mode: str) -> Any:
    try:
        return import_module("compression.zstd").open(file, mode)
    except ImportError:  # Before Python 3.14.
        arrow = arrow_files.pyarrow()
    if mode == "rb":
        return io.BufferedReader(arrow.CompressedInputStream(_KeptOpen(file), "zstd"))
    return arrow.CompressedOutputStream(_KeptOpen(file), "zstd")


class _KeptOpen:
    """The streams of pyarrow close the file under them, which its owner still needs."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return (lambda: None) if name == "close" else getattr(self._file, name)


COMPRESSIONS = (
    Compression((".gz", ".gzip"), b"\x1f\x8b", gzip.open),
    Compression((".zst", ".zstd"), b"\x28\xb5\x2f\xfd", _open_zstd),
    Compression((".bz2",), b"BZh", bz2.open),
    Compression((".xz",), b"\xfd7zXZ\0", lzma.open),
)


def named_by(path: Path) -> tuple[TextFormat | TableFormat | None, Compression | None]:
    """What a name such as rows.jsonl.gz says."""
    compression = next((it for it in COMPRESSIONS if path.suffix.lower() in it.suffixes), None)
    suffix = (path.with_suffix("") if compression else path).suffix.lower()
    return next((it for it in FORMATS if suffix in it.suffixes), None), compression
