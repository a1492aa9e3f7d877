"""Streams the rows of a JSONL, JSON or Parquet file."""

import codecs
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal

import ijson  # type: ignore[import-untyped, unused-ignore]

from titofuzz.audit.files.parquet import count_rows, parquet_rows
from titofuzz.audit.files.rows import MAX_ROW_BYTES, TOO_DEEP, TOO_LARGE, Row
from titofuzz.errors import UsageError, first_line

_HEAD_BYTES = 1 << 16


class DataFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file; name one JSONL, JSON or Parquet file")
        with self.open() as file:
            self.size = path.stat().st_size
            self.format = self._format(file)
        self._rows_read, self._share_read = 0, 1.0
        self.cut_short = False
        """A fault in a JSON document hid the rows after it."""

    def open(self) -> IO[bytes]:
        """Positioned after the byte order mark, if there is one."""
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
        return file

    def rows(self) -> Iterator[Row]:
        if self.format == "parquet":
            total = count_rows(self.path)
            for row in parquet_rows(self.path):
                self._rows_read, self._share_read = row.number, row.number / total
                yield row
            return
        with self.open() as file:
            for row in _lines(file) if self.format == "jsonl" else self._document(file):
                self._rows_read, self._share_read = row.number, file.tell() / self.size
                yield row

    def expected_rows(self) -> int:
        """Judging by those read so far."""
        return round(self._rows_read / self._share_read)

    def row(self, number: int) -> Row:
        last = 0
        for row in self.rows():
            last = row.number
            if last == number:
                return row
        raise UsageError(f"{self.path} has no row {number}: it has {last:,}")

    def _format(self, file: IO[bytes]) -> Literal["jsonl", "json", "parquet"]:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return "parquet"
        if b"\0" in head[:16]:
            raise UsageError(f"{self.path} is not UTF-8 text or Parquet; unpack it, or save it as UTF-8")
        # The name settles little: exporters write lines into .json files, and people save arrays as .jsonl.
        first = head.lstrip().partition(b"\n")[0].rstrip()
        if self.path.suffix.lower() in (".jsonl", ".ndjson"):
            return "json" if first in (b"[", b"{") else "jsonl"
        if first and not first.startswith((b"{", b"[")):
            raise UsageError(f"{self.path} is not JSONL, JSON or Parquet")
        is_whole = first.endswith(b"}") or b"\n" not in head.lstrip()
        return "jsonl" if not first or (first.startswith(b"{") and is_whole) else "json"

    def _document(self, file: IO[bytes]) -> Iterator[Row]:
        """The items of an array, or objects one after another. An array of messages is one conversation."""
        start = file.tell()
        prefix = "item" if file.read(_HEAD_BYTES).lstrip().startswith(b"[") else ""
        file.seek(start)
        metered, number = _Metered(file), 0
        try:
            items = ijson.items(metered, prefix, use_float=True, multiple_values=True)
            for number, item in enumerate(items, 1):
                if number == 1 and isinstance(item, dict) and ("role" in item or {"from", "value"} <= item.keys()):
                    number = 0
                    item = list(chain([item], items))
                metered.allowance = MAX_ROW_BYTES
                yield _as_row(number or 1, item)
        except (ijson.JSONError, UnicodeDecodeError, OverflowError) as error:
            self.cut_short = True
            reason = f"the JSON is broken here, so no later row can be read: {first_line(error)}"
            yield Row(number + 1, b"", TOO_LARGE if metered.allowance < 0 else reason)


class _Metered:
    """Stops the parser from building a row of any size."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.allowance = file, MAX_ROW_BYTES

    def read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        self.allowance -= len(chunk)
        if self.allowance < 0:
            raise OverflowError
        return chunk


def _as_row(number: int, item: Any) -> Row:
    try:
        return Row(number, json.dumps(item, ensure_ascii=False).encode(errors="backslashreplace"))
    except RecursionError:
        return Row(number, b"", TOO_DEEP)


def _lines(file: IO[bytes]) -> Iterator[Row]:
    number = 0
    while line := file.readline(MAX_ROW_BYTES + 1):
        if len(line) > MAX_ROW_BYTES:
            number += 1
            while line and not line.endswith(b"\n"):
                line = file.readline(MAX_ROW_BYTES)
            yield Row(number, b"", TOO_LARGE)
        elif not line.isspace():
            number += 1
            yield Row(number, line)
