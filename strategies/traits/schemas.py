"""The traits of a tool's schema."""

from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import Tool
from titofuzz.strategies.tiers import GUESSED

SCHEMA_KEYS = {"type", "description", "enum", "default", "nullable", "items", "properties", "required"}
_LOOSE_SCHEMA_KEYS = {"anyOf", "oneOf", "additionalProperties"}
_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")


def tool_traits(tool: Tool) -> Iterator[str]:
    function = tool["function"]
    parameters = function.get("parameters", {})
    if tool.keys() != {"type", "function"} or tool["type"] != "function" or not isinstance(parameters, dict):
        yield GUESSED
        return
    if not {"name", "description", "parameters"}.issuperset(function):
        yield GUESSED
    if not isinstance(function.get("description", ""), str):
        yield GUESSED
    elif not function.get("description") or not {"properties", "required"}.issubset(parameters):
        yield "omitted-field"
    if parameters:
        yield from _schema_traits(parameters, depth=0)


def _schema_traits(schema: Any, depth: int) -> Iterator[str]:
    if not isinstance(schema, dict) or not (SCHEMA_KEYS | _LOOSE_SCHEMA_KEYS).issuperset(schema):
        yield GUESSED
        return
    kind, properties = schema.get("type"), schema.get("properties", {})
    shapes = {"properties": dict, "required": list, "enum": list, "description": str, "items": dict}
    if any(not isinstance(schema.get(key, shape()), shape) for key, shape in shapes.items()):
        yield GUESSED
        return
    if (isinstance(kind, str) and kind not in _JSON_TYPES) or (depth == 0 and kind != "object"):
        yield GUESSED
    unspecified = (kind == "array" and "items" not in schema) or (kind == "object" and depth and not properties)
    if not isinstance(kind, str) or unspecified or not _LOOSE_SCHEMA_KEYS.isdisjoint(schema):
        yield "loose-schema"
    if depth:
        yield "parameters"
    if depth and (kind != "string" or not {"type", "description"}.issuperset(schema)):
        yield "rich-schema"
    if "items" in schema:
        yield from _schema_traits(schema["items"], depth + 1)
    for inner in properties.values():
        if isinstance(inner, dict) and not inner.get("description"):
            yield "omitted-field"
        yield from _schema_traits(inner, depth + 1)
