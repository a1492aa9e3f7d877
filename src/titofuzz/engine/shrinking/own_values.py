"""The keys and values that a case's author chose. Shrinking leaves none that the fault does not need."""

from collections.abc import Iterator
from contextlib import suppress
from json import loads
from typing import Any

from titofuzz.data.case import Case, Path
from titofuzz.data.messages import MEDIA_TYPES, REASONING_FIELDS, ROLES, call_id
from titofuzz.data.slots import slots_of
from titofuzz.format.dialect import Dialect
from titofuzz.strategies.traits import LOOSE_SCHEMA_KEYS

_STANDARD_WORDS = frozenset(
    {
        *(*ROLES, *REASONING_FIELDS, "role", "content", "tool_calls", "tool_call_id", "name", "id", "type", "text"),
        *("function", "arguments", "description", "parameters", "properties", "required", "items", "enum", "default"),
        *(*LOOSE_SCHEMA_KEYS, *MEDIA_TYPES, "nullable", "string", "integer", "number", "boolean", "array", "object"),
        *("null", *map(call_id, range(1, 10))),
    }
)


def own_values(case: Case) -> Iterator[tuple[Path, Any, bool]]:
    """Each with its path and whether it is a key. The names of template variables are the template's."""
    yield from _walk(case.messages, ("messages",))
    yield from _walk(case.tools, ("tools",))
    for name, value in case.kwargs.items():
        yield from _walk(value, ("kwargs", name))


def is_neutral(value: Any) -> bool:
    if isinstance(value, str):
        return (
            value in _STANDARD_WORDS
            or not value.strip("a")
            or (len(value) == 1 and value.isalnum() and value.isascii())
        )
    return value is None or value in (0, 1)


def neutralize_rest(case: Case, _: Dialect) -> Iterator[Case]:
    """A move of the reducer, for what the others pass over: inner keys, numbers, extra fields, and odd ids."""
    slots = slots_of(case)
    texts = {slot.path for slot in slots if slot.is_text}
    linked = {slot.value for slot in slots if slot.field in ("name", "key", "parameter", "id")}
    for path, value, is_key in own_values(case):
        if is_neutral(value) or value in linked or (path in texts and not is_key):
            continue
        if is_key:
            taken = str(case.get(path[:-1]))
            yield case.rename(
                path, next((it for it in "kqjw" if f"'{it}'" not in taken and f'"{it}"' not in taken), value)
            )
        elif isinstance(value, str):
            yield from (case.put(path, text) for text in ("a", "a" * len(value)))
        else:
            yield case.put(path, type(value)(1))


def _walk(value: Any, path: Path) -> Iterator[tuple[Path, Any, bool]]:
    if path[-1] == "arguments" and isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = loads(value)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, (*path, key))
            yield from [((*path, key), key, True)] if isinstance(key, str) else ()
    else:
        yield path, value, False
