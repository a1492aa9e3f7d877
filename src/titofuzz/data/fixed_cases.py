"""The conversations behind a model's fingerprints.

Reports from different releases are compared by these names, so a conversation must never change under its name.
That is why they are spelled out here, and owe nothing to the generators or to a template's dialect.
"""

from typing import Any

from titofuzz.data.case import Case, Message


def _say(role: str, content: Any, **fields: Any) -> Message:
    return {"role": role, "content": content, **fields}


def _call(arguments: Any, id: str = "call00001") -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}}


def _result(content: Any, id: str = "call00001") -> Message:
    return _say("tool", content, tool_call_id=id, name="f")


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


_USER, _REPLY = _say("user", "a"), _say("assistant", "b")
_SCHEMA = {"type": "object", "properties": {"x": {"type": "string", "description": "<é>"}}, "required": ["x"]}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "d", "parameters": _SCHEMA}}]
_ARGUMENTS = {"object": {"x": "b"}, "string": '{"x": "b"}'}
_BESIDE_CALL: dict[str, Message] = {"empty": {"content": ""}, "null": {"content": None}, "missing": {}}
_VALUES = {"y": [1, 2.5, True, None], "x": {"z": "<é'\"&>\n"}}

FIXED_CASES: dict[str, Case] = {
    "prompt": Case([_USER]),
    "reply": Case([_USER, _REPLY]),
    "system": Case([_say("system", "s"), _USER, _REPLY, _say("user", "c")]),
    "whitespace": Case([_say("user", " a  b\t\r\n\n1 "), _say("assistant", "\n\nc .\n")]),
    "unicode": Case([_say("user", "It's 12345.6 é e\u0301 ﬁ 中文，한글 عربي 👩\u200d🔬\u00a0\x04▁")]),
    "parts": Case([_say("user", _parts("a")), _say("assistant", _parts("b"))]),
    "null-reply": Case([_USER, _say("assistant", None)]),
    "null-fields": Case([_USER, _REPLY | {"tool_calls": None, "reasoning_content": None}]),
    **{name: Case([_USER, _REPLY | {name: "r"}]) for name in ("reasoning_content", "thinking", "reasoning")},
    "tools": Case([_USER], _TOOLS),
    "no-tools": Case([_USER], []),
    **{
        f"call/{content}-content/{form}-args": Case(
            [_USER, {"role": "assistant", **beside, "tool_calls": [_call(arguments)]}], _TOOLS
        )
        for content, beside in _BESIDE_CALL.items()
        for form, arguments in _ARGUMENTS.items()
    },
    **{
        f"result/{form}-args": Case([_USER, _REPLY | {"tool_calls": [_call(arguments)]}, _result("c")], _TOOLS)
        for form, arguments in _ARGUMENTS.items()
    },
    "two-calls": Case(
        [
            _USER,
            _say("assistant", "", tool_calls=[_call(_VALUES), _call({}, "call00002")]),
            _result("c"),
            _result("d", "call00002"),
            _REPLY,
        ],
        _TOOLS,
    ),
}
MASK = "mask"
"""The name of one more fingerprint: what `{% generation %}` tags train on in this conversation."""
MASK_CASE = Case([_USER, _REPLY, _say("user", "c"), _say("assistant", "d")])
