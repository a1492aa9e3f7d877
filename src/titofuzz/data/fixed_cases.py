"""The conversations behind a model's fingerprints.

Reports from different releases are compared by these names, so a conversation must never change under its name.
That is why they are spelled out here, and owe nothing to the generators or to a template's dialect.
"""

from collections.abc import Mapping
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.changes import OutputChange, OutputKind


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
_PROSE = (
    "Hello! The quick brown fox doesn't jump over 1,024 lazy dogs; WE'LL see at https://example.org/a_b?c=3.\n\n"
    "Grüße aus Köln, où il pleut. Привет, мир! こんにちは、世界。 नमस्ते สวัสดี ＡＢＣ ½ 🙂"
)
_CODE = 'def main(args):\n    if args.n >= 10:\n\t\treturn {"ok": True, "ids": [0, -1, 2.5e9]}  # <b>done</b>'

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
    "prose": Case([_say("user", _PROSE), _say("assistant", _CODE)]),
}
MASK = "mask"
MASK_CASES = {
    MASK: Case([_USER, _REPLY, _say("user", "c"), _say("assistant", "d")]),
    "mask/tools": Case([_USER, _REPLY | {"tool_calls": [_call({"x": "b"})]}, _result("c"), _REPLY], _TOOLS),
    "mask/spaces": Case([_USER, _say("assistant", " 中 b ", reasoning_content="r")]),
}
"""For these, the fingerprint is of what `{% generation %}` tags train on."""


def changed_outputs(model: str, old: Mapping[str, str], new: Mapping[str, str]) -> list[OutputChange]:
    """A fingerprint is `TEXT:IDS`, or a word for how the render failed."""
    changes = []
    for name in {**old, **new}:
        # A template without generation tags has no mask. Any other gap is a conversation that one release lacks.
        absent = "no tags" if name == MASK and old and new else None
        before, after = old.get(name, absent), new.get(name, absent)
        if before is None or after is None:
            continue
        (old_text, _, old_ids), (new_text, _, new_ids) = before.partition(":"), after.partition(":")
        case = MASK_CASES.get(name) or FIXED_CASES.get(name)
        if not (old_ids and new_ids):
            if before != after:
                changes.append(OutputChange(model, name, "outcome", before, after, case))
        elif old_ids != new_ids:
            change: OutputKind = "ids" if old_text == new_text else "mask" if name in MASK_CASES else "text"
            changes.append(OutputChange(model, name, change, before, after, case))
    return changes
