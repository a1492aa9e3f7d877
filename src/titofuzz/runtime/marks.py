"""Marks a message, so that its end can be found in a render without counting on any prefix being kept."""

import secrets
from typing import Any

from titofuzz.data.case import Message, to_json
from titofuzz.data.messages import arguments_of, as_parts, calls_of, is_text_part
from titofuzz.runtime.errors import RemedyError

MARK = f"zq{secrets.token_hex(6)}qz"
"""Drawn by chance, so that no message can hold it."""


def with_marked_text(message: Message) -> Message:
    content = message.get("content")
    if not isinstance(content, list):
        return {**message, "content": (content if isinstance(content, str) else "") + MARK}
    if content and is_text_part(content[-1]):
        return {**message, "content": [*content[:-1], {**content[-1], "text": content[-1]["text"] + MARK}]}
    return {**message, "content": [*content, *as_parts(MARK)]}


def with_marked_calls(message: Message) -> Message:
    return {**message, "tool_calls": [_marked_call(call) for call in calls_of(message)]}


def _marked_call(call: Any) -> dict[str, Any]:
    if not isinstance(call, dict) or not isinstance(function := call.get("function", call), dict):
        raise RemedyError("a tool call should be a dict with a function's name and arguments")
    arguments: Any = dict.fromkeys(arguments_of({"function": function}) or ["zqkey"], MARK)
    marked = {**function, "arguments": to_json(arguments) if isinstance(function.get("arguments"), str) else arguments}
    return marked if function is call else {**call, "function": marked}
