"""A row on its way from a file to a worker, and the limits on it."""

import json
import pickle
from typing import Any, NamedTuple

from titofuzz.errors import LimitError, TitofuzzError, first_line

MAX_ROW_BYTES = 32_000_000
MAX_DEPTH = 64
TOO_LARGE = f"it is larger than the limit of {MAX_ROW_BYTES // 1_000_000} MB"
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class BadRowError(TitofuzzError):
    """One row is faulty in a way that keeps it from being read. The others still run."""

    def __init__(self, message: str, kind: str = "unreadable") -> None:
        super().__init__(message)
        self.kind = kind


class BrokenFileError(TitofuzzError):
    """Nothing after this place in a file can be read."""


class Row(NamedTuple):
    number: int
    """From 1. Blank lines do not count."""
    source: bytes
    """JSON, which is left to the workers to parse. For a row of a table, its pickled value."""
    problem: str | None = None
    """Why the reader could not hand it over."""
    structs: frozenset[str] | None = None
    """For a row of a table, the fields that Arrow stores as structs. It fills the keys that they lack with nulls."""

    @classmethod
    def of(cls, value: Any, number: int = 1, structs: frozenset[str] = frozenset()) -> "Row":
        return cls(number, pickle.dumps(value), None, structs)

    def value(self) -> Any:
        if self.problem:
            raise LimitError(TOO_LARGE) if self.problem == TOO_LARGE else BadRowError(self.problem)
        if self.structs is not None:
            return pickle.loads(self.source)
        try:
            return parse_json(self.source.decode().removeprefix("\ufeff"), "it")
        except UnicodeDecodeError:
            raise BadRowError("it is not UTF-8 text") from None


def parse_json(text: str, what: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except ValueError as error:
        reason = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else None
        raise BadRowError(f"{what} is not valid JSON: {reason or first_line(error)}") from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
        raise LimitError(TOO_DEEP)
    if "\\ud" in text or "\\uD" in text:
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise BadRowError(f"{what} holds half of a surrogate pair, which no tokenizer accepts") from None
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for holder in level
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if type(item) is dict or type(item) is list
        ]
    return bool(level)
