"""A row on its way from a file to a worker, and the limits on it."""

import json
from typing import Any, NamedTuple

from titofuzz.errors import TitofuzzError, first_line

MAX_ROW_BYTES = 32_000_000
MAX_DEPTH = 64
TOO_LARGE = f"it is larger than the limit of {MAX_ROW_BYTES // 1_000_000} MB"
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class BadRowError(TitofuzzError):
    """One row cannot be used. The others still run."""

    def __init__(self, message: str, kind: str = "unreadable") -> None:
        super().__init__(message)
        self.kind = kind


class Row(NamedTuple):
    number: int
    """From 1. Blank lines do not count."""
    source: bytes
    """JSON, which is left to the workers to parse."""
    problem: str | None = None
    """Why the reader could not hand it over."""

    def value(self) -> Any:
        if self.problem:
            raise BadRowError(self.problem, "over-limit" if self.problem in (TOO_LARGE, TOO_DEEP) else "unreadable")
        try:
            return parse_json(self.source.decode("utf-8-sig"), "it")
        except UnicodeDecodeError:
            raise BadRowError("it is not UTF-8 text") from None


def parse_json(text: str, what: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise BadRowError(TOO_DEEP, "over-limit") from None
    except ValueError as error:
        reason = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else None
        raise BadRowError(f"{what} is not valid JSON: {reason or first_line(error)}") from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
        raise BadRowError(TOO_DEEP, "over-limit")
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
