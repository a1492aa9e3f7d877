"""Names, schemas and argument values for tools."""

from typing import Any

FUNCTION_NAMES = ("get_weather", "search", "add", "run_sql", "readFile", "send-mail", "list_v2", "files.read")
# The later names are also dict methods or JSON Schema keywords, which templates confuse them with.
PARAMETER_NAMES = ("city", "query", "count", "x", "max_results", "name", "type", "items", "description", "properties")
ARGUMENT_VALUES: tuple[Any, ...] = (
    *(1, True, None, 0, False, "", [], {}, -2.5, "1", 10**12),
    *(["x", "y"], [1, 2], {"k": "x"}, [{"k": None}], {"k": {"j": [True, 0]}}),
)
_TEXT = {"type": "string"}
PARAMETER_SCHEMAS: tuple[dict[str, Any], ...] = (
    _TEXT,
    {"type": "integer"},
    {"type": "boolean"},
    {"type": "number", "default": 0},
    {"type": "string", "enum": ["low", "high"]},
    {"type": "string", "enum": ["low", "high"], "default": "low"},
    {"type": "string", "nullable": True},
    {"type": "array", "items": _TEXT},
    {"type": "array", "items": {"type": "integer"}},
    {"type": "object", "properties": {"k": {**_TEXT, "description": "Inner."}}, "required": ["k"]},
    {"type": "array", "items": {"type": "object", "properties": {"k": {**_TEXT, "description": "Inner."}}}},
    {"type": "integer", "enum": [1, 2]},
    {"type": "array", "items": {"type": "string", "enum": ["low", "high"]}},
    {"type": "object", "properties": {"k": {**_TEXT, "description": "Inner.", "enum": ["low", "high"]}}},
)
LOOSE_SCHEMAS: tuple[dict[str, Any], ...] = (
    {"type": ["string", "null"]},
    {"anyOf": [_TEXT, {"type": "integer"}]},
    {"oneOf": [{**_TEXT, "description": "Inner."}, {"type": "integer", "default": 1}]},
    {"type": "array"},
    {"type": "object"},
    {"type": "array", "items": {"type": ["string", "integer"]}},
    {"type": "object", "additionalProperties": _TEXT},
    {},
    {"$ref": "#/$defs/Item"},
    {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None, "title": "Limit"},
    {"type": "array", "items": {"$ref": "#/$defs/Item"}},
    {"allOf": [{"$ref": "#/$defs/Item"}]},
    {"type": "integer", "minimum": 1, "maximum": 9},
    {"type": "string", "const": "low", "format": "date", "pattern": "^l"},
    {"enum": ["low", 2]},
)
"""Valid JSON Schema, as pydantic and MCP servers write it, that says less or says it in another way."""


def with_definitions(parameters: dict[str, Any]) -> dict[str, Any]:
    """Adds what the references in `LOOSE_SCHEMAS` point to."""
    definitions = {"Item": {"type": "object", "properties": {"k": {**_TEXT, "description": "Inner."}}}}
    return parameters | {"$defs": definitions} if "$ref" in repr(parameters) else parameters
