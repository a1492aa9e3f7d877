"""Calls as parsers give them back, and the declarations that tell a parser their types."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from titofuzz.data.case import Message, Tool
from titofuzz.data.messages import arguments_of, calls_of, make_tool

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.arguments.items())})"


def calls_in(message: Message) -> list[Call]:
    return [Call(call["function"]["name"], arguments_of(call)) for call in calls_of(message)]


def same(ours: Any, theirs: Any) -> bool:
    """Equality as JSON has it: 1 equals 1.0 but not true, and the order of keys does not count."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(same(value, theirs[key]) for key, value in ours.items())
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)


def declare(message: Message) -> list[Tool]:
    """Tools that the message's calls fit. Where a notation has no quotes, only these tell `1` from `"1"`."""
    uses: dict[str, list[dict[str, Any]]] = {}
    for name, arguments in calls_in(message):
        uses.setdefault(name, []).append(arguments)
    return [make_tool(name, "", _properties_of(arguments), []) for name, arguments in uses.items()]


def _schema_of(values: Sequence[Any]) -> dict[str, Any]:
    """Null is declared as an optional string, the commonest parameter to take it."""
    types = [name for it in values for name in (["string", "null"] if it is None else [_TYPES[type(it)]])]
    types = list(dict.fromkeys(types))
    schema: dict[str, Any] = {"type": types[0] if len(types) == 1 else types}
    if "array" in types:
        schema["items"] = _schema_of([item for it in values if isinstance(it, list) for item in it] or [""])
    if "object" in types:
        schema["properties"] = _properties_of([it for it in values if isinstance(it, dict)])
    return schema


def _properties_of(objects: Sequence[dict[str, Any]]) -> dict[str, Any]:
    keys = dict.fromkeys(key for it in objects for key in it)
    return {key: _schema_of([it[key] for it in objects if key in it]) for key in keys}
