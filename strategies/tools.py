"""Tool schemas, and calls that fit them."""

from typing import Any

from hypothesis import strategies as st

from titofuzz.data.case import Tool
from titofuzz.data.messages import make_call, make_tool
from titofuzz.strategies.texts import plain_texts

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


_TEXTS = plain_texts()
_SCALARS: dict[str, st.SearchStrategy[Any]] = {
    "string": st.one_of(_TEXTS, st.sampled_from(["a", "", "1", "true"])),
    "integer": st.integers(-3, 100),
    "number": st.sampled_from([0.0, 0.5, -2.5, 1e-7]),
    "boolean": st.booleans(),
}
_PARAMETERS = st.lists(
    st.tuples(st.sampled_from(PARAMETER_NAMES), st.sampled_from(PARAMETER_SCHEMAS), st.booleans()), max_size=3
)


@st.composite
def tool_schemas(draw: st.DrawFn) -> Tool:
    """One function, in the form that `transformers.utils.get_json_schema` gives."""
    name, description = draw(st.sampled_from(FUNCTION_NAMES)), draw(_TEXTS)
    drawn = {key: (schema, needed) for key, schema, needed in draw(_PARAMETERS)}
    properties = {key: {**schema, "description": f"The {key}."} for key, (schema, _) in drawn.items()}
    return make_tool(name, description, properties, [key for key, (_, needed) in drawn.items() if needed])


def tool_lists(max_size: int = 3) -> st.SearchStrategy[list[Tool]]:
    """Functions with distinct names."""
    drawn = st.lists(tool_schemas(), min_size=1, max_size=max_size)
    return drawn.map(lambda tools: list({tool["function"]["name"]: tool for tool in tools}.values()))


@st.composite
def tool_calls(draw: st.DrawFn, tools: list[Tool], number: int = 1) -> dict[str, Any]:
    """A call to one of `tools` whose arguments fit its schema. `number` goes into its id."""
    function = tools[draw(st.integers(0, len(tools) - 1))]["function"]
    return make_call(function["name"], _draw_value(draw, function["parameters"]), number)


def tool_results() -> st.SearchStrategy[str]:
    """The content of a tool message."""
    return st.one_of(st.sampled_from(["4", "ok", '{"temperature": 21, "rain": false}', "[]", "Error: timeout"]), _TEXTS)


def _draw_value(draw: st.DrawFn, schema: dict[str, Any]) -> Any:
    if schema.get("nullable") and draw(st.booleans()):
        return None
    if "enum" in schema:
        return schema["enum"][draw(st.integers(0, len(schema["enum"]) - 1))]
    if schema.get("type") == "array":
        return [_draw_value(draw, schema.get("items", _TEXT)) for _ in range(draw(st.integers(0, 2)))]
    if schema.get("type") == "object":
        properties, required = schema.get("properties", {}), schema.get("required", ())
        return {key: _draw_value(draw, it) for key, it in properties.items() if key in required or draw(st.booleans())}
    return draw(_SCALARS.get(str(schema.get("type")), _TEXTS))
