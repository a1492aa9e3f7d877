"""JSONL and JSON arrays.

Both are cut into the bytes of each row and parsed later, so a row reads and copies the same in either, and a broken
row costs only itself.
"""

import base64
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from titofuzz.audit.files.rows import BrokenFileError, Row

_CHUNK_BYTES = 1 << 16
_STRING_BODY = rb'(?:[^"\\]++|\\.)*+'
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"%s")*+' % _STRING_BODY, re.DOTALL)
_UP_TO_QUOTE = re.compile(_STRING_BODY, re.DOTALL)
_BARE_VALUE = re.compile(rb'[^\s,"\[\]{}]*+')
_GAP = re.compile(rb"(?:[\s,]++|\xef\xbb\xbf)*+")
_MESSAGE_KEYS = {"role", "content", "from", "value", "text", "tool_calls", "parts"}


def is_json(head: bytes) -> bool:
    return head.lstrip()[:1] in (b"{", b"[")


def is_lines(head: bytes, is_named_lines: bool) -> bool:
    """The name settles little: exporters write lines into .json files, and people save arrays as .jsonl."""
    first, newline, rest = head.strip().partition(b"\n")
    first = first.rstrip()
    if not first or first.startswith(b"{"):
        return not newline or first.endswith(b"}") or (is_named_lines and first != b"{")
    if not first.startswith(b"["):
        return is_named_lines and b"\0" not in first
    if rest:
        return first.endswith(b"]")
    with suppress(BrokenFileError):
        return is_named_lines and _is_message(_Scanner(io.BytesIO(first[1:]), len(first)).value())
    return False


def read_lines(file: IO[bytes], limit: int) -> Iterator[bytes | None]:
    """None stands for a row of more than `limit` bytes."""
    while line := file.readline(limit + 1):
        if len(line) > limit:
            while line and not line.endswith(b"\n"):
                line = file.readline(_CHUNK_BYTES)
            yield None
        elif not line.isspace():
            yield line


def read_document(file: IO[bytes], limit: int) -> Iterator[bytes | None]:
    """The items of arrays, or values one after another. An array of messages is one row."""
    scanner = _Scanner(file, limit)
    while opener := scanner.peek():
        if opener != b"[":
            yield scanner.value()
            continue
        items = scanner.items()
        for item in items:
            if _is_message(item):
                yield _as_array(item, items, limit)
            else:
                yield item
                yield from items


def _is_message(item: bytes | None) -> bool:
    try:
        value = json.loads(item or b"")
    except (ValueError, RecursionError):
        return False
    if not isinstance(value, dict) or not ("role" in value or "from" in value):
        return False
    # A dataset may have a column named role.
    is_nested = any(isinstance(it, list) for key, it in value.items() if key not in _MESSAGE_KEYS)
    return len(value.keys() & _MESSAGE_KEYS) > 1 and not is_nested


def _as_array(first: bytes | None, rest: Iterable[bytes | None], limit: int) -> bytes | None:
    whole: bytearray | None = bytearray(b"[" + (first or b""))
    for item in rest:
        if whole is None or item is None or len(whole) + len(item) > limit:
            whole = None
        else:
            whole += b", " + item
    return None if whole is None else bytes(whole + b"]")


class _Scanner:
    """Finds where each value ends by counting brackets. Parsers stop at the first bad value, and alter numbers."""

    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file, self._limit = file, limit
        self._chunk, self._at = b"", 0
        self._start: int | None = None
        """Where in the chunk the value that is being read starts."""
        self._held = bytearray()
        """The part of that value that earlier chunks had, up to just past the limit."""

    def peek(self) -> bytes:
        """The first byte of what comes next, which is empty at the end of the file."""
        self._pass(_GAP)
        return self._chunk[self._at : self._at + 1]

    def items(self) -> Iterator[bytes | None]:
        self._at += 1
        while self.peek() != b"]":
            yield self.value()
        self._at += 1

    def value(self) -> bytes | None:
        if self.peek() in (b"]", b"}"):
            raise BrokenFileError("a bracket is closed that was not opened")
        self._start, depth = self._at, 0
        while True:
            if not (byte := self._chunk[self._at : self._at + 1]):
                raise BrokenFileError("the file ends before a bracket is closed")
            self._at += 1
            if byte == b'"':
                self._pass_string()
            elif byte in b"[{]}":
                depth += 1 if byte in b"[{" else -1
            else:
                self._pass(_BARE_VALUE)
            if not depth:
                break
            self._pass(_UP_TO_BRACKET)
        value = bytes(self._held + self._chunk[self._start : self._at])
        self._start, self._held = None, bytearray()
        return value if len(value) <= self._limit else None

    def _pass_string(self) -> None:
        self._pass(_UP_TO_QUOTE)
        while self._chunk[self._at : self._at + 1] != b'"':  # The chunk ended in a backslash.
            if not self._refill():
                raise BrokenFileError("the file ends before a string is closed")
            self._pass(_UP_TO_QUOTE)
        self._at += 1

    def _pass(self, pattern: re.Pattern[bytes]) -> None:
        while match := pattern.match(self._chunk, self._at):
            self._at = match.end()
            if self._at < len(self._chunk) or not self._refill():
                return

    def _refill(self) -> bool:
        if self._start is not None:
            if len(self._held) <= self._limit:
                self._held += self._chunk[self._start : self._at]
            self._start = 0
        more = self._file.read(_CHUNK_BYTES)
        self._chunk, self._at = self._chunk[self._at :] + more, 0
        return bool(more)


def write_lines(target: IO[bytes], rows: Iterable[Row]) -> None:
    for row in rows:
        text = _json_of(row)
        if b"\n" in text[:-1]:  # An item of an indented array. JSON has no raw newline inside a string.
            text = b" ".join(map(bytes.strip, text.splitlines()))
        target.write(text if text.endswith(b"\n") else text + b"\n")


def write_array(target: IO[bytes], rows: Iterable[Row]) -> None:
    target.write(b"[")
    for count, row in enumerate(rows):
        target.write((b",\n" if count else b"\n") + _json_of(row).strip())
    target.write(b"\n]\n")


def _json_of(row: Row) -> bytes:
    return row.source if row.structs is None else as_json(row.value())


def as_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, default=_as_text).encode(errors="backslashreplace")


def _as_text(value: Any) -> str:
    """What a table holds and JSON cannot: images, dates and decimals."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
