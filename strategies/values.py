"""Strategies for the parts of a conversation: texts, tools, and calls that fit them."""

from typing import Any

from hypothesis import strategies as st

from titofuzz.data.case import Tool
from titofuzz.data.messages import make_call, make_tool
from titofuzz.strategies.texts import PUNCTUATED, SENTENCES
from titofuzz.strategies.tools import FUNCTION_NAMES, PARAMETER_NAMES, PARAMETER_SCHEMAS

_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_ALPHABET = _LETTERS + " \n.,:;!?'\"\\/{}[]()<>=+-*&%$#@_éñßøžλж中あ한🙂"


def plain_texts() -> st.SearchStrategy[str]:
    """Non-empty, in NFC, and free of outer whitespace and control characters."""
    sentences = st.sampled_from(SENTENCES + PUNCTUATED)
    random_text = st.binary(min_size=1, max_size=24).map(_spelled)
    long_text = st.builds(lambda text, times: " ".join([text] * times), sentences, st.integers(2, 12))
    return st.one_of(sentences, random_text, st.tuples(sentences, sentences).map(" ".join), long_text)


def _spelled(numbers: bytes) -> str:
    """`st.text` would first build a table of all Unicode, which takes longer than every draw together."""
    return "".join(_ALPHABET[number % len(_ALPHABET)] for number in numbers).strip() or "a"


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
        return [_draw_value(draw, schema.get("items", {"type": "string"})) for _ in range(draw(st.integers(0, 2)))]
    if schema.get("type") == "object":
        properties, required = schema.get("properties", {}), schema.get("required", ())
        return {key: _draw_value(draw, it) for key, it in properties.items() if key in required or draw(st.booleans())}
    return draw(_SCALARS.get(str(schema.get("type")), _TEXTS))
