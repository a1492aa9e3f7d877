"""Reading and writing OpenAI-style messages, and the rules of a valid conversation."""

import json
from collections.abc import Callable
from typing import Any

from titofuzz.data.case import Case, Message, Tool

ROLES = ("system", "developer", "user", "assistant", "tool")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "thought")
STANDARD_SWITCHES: dict[str, tuple[Any, ...]] = {
    "enable_thinking": (True, False),
    "reasoning_effort": ("low", "medium", "high"),
}
"""Clients send these to any model."""
MEDIA_TYPES = ("image", "image_url", "audio", "input_audio", "video")


def media_part(type: str) -> dict[str, Any]:
    return {"type": type, type: {"url": "q"} if type == "image_url" else {"data": "q"} if "_" in type else "q"}


def is_media_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in MEDIA_TYPES


def say(role: str, content: Any, **fields: Any) -> Message:
    return {"role": role, "content": content, **fields}


def call_id(number: int) -> str:
    # Nine letters and digits: the one form that every template with a rule for ids accepts.
    return f"call{number:05d}"


def is_short_call_id(id: Any) -> bool:
    return isinstance(id, str) and len(id) == len(call_id(0)) and id.isalnum()


def make_call(name: str, arguments: Any, number: int = 1) -> dict[str, Any]:
    return {"id": call_id(number), "type": "function", "function": {"name": name, "arguments": arguments}}


def make_result(call: dict[str, Any], content: Any) -> Message:
    answers = {"tool_call_id": call["id"]} if "id" in call else {}
    return {"role": "tool", "content": content, **answers, "name": call["function"]["name"]}


def make_tool(name: str, description: str, properties: dict[str, Any], required: list[str]) -> Tool:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def as_parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def in_parts(message: Message) -> Message:
    """With its text as a list of one part."""
    content = message.get("content")
    return message | {"content": as_parts(content)} if isinstance(content, str) else message


def with_arguments(message: Message, change: Callable[[dict[str, Any]], object]) -> Message:
    """`change` gets each call's arguments as a dict, whichever form they have."""
    calls = [it | {"function": it["function"] | {"arguments": change(arguments_of(it))}} for it in calls_of(message)]
    return message | {"tool_calls": calls} if calls else message


def calls_of(message: Message) -> list[dict[str, Any]]:
    return message.get("tool_calls") or []


def with_fresh_ids(messages: list[Message]) -> list[Message]:
    renamed: dict[str, str] = {}
    fresh = []
    for at, message in enumerate(messages):
        if calls := calls_of(message):
            renamed = {str(call.get("id")): call_id(10 * at + number) for number, call in enumerate(calls)}
            calls = [{**call, "id": renamed[str(call["id"])]} if "id" in call else call for call in calls]
            message = {**message, "tool_calls": calls}
        elif str(message.get("tool_call_id", "")) in renamed:
            message = {**message, "tool_call_id": renamed[str(message["tool_call_id"])]}
        fresh.append(message)
    return fresh


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """Some data has a call's name and arguments at its top level."""
    function: dict[str, Any] = call.get("function", call)
    return function


def arguments_of(call: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, in whichever form they came. Anything but a JSON object counts as none."""
    arguments = call["function"].get("arguments")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            return {}
    return arguments if isinstance(arguments, dict) else {}


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(part["text"] for part in content if is_text_part(part))
    return content if isinstance(content, str) else ""


def reasoning_of(message: Message) -> str:
    return next((text for name in REASONING_FIELDS if isinstance(text := message.get(name), str) and text), "")


def is_valid(case: Case) -> bool:
    """Whether a client could send this: well-typed, with a user turn, and no result without a call to answer."""
    awaited = 0
    for message in case.messages:
        if not _is_message(message):
            return False
        if message["role"] == "tool":
            awaited -= 1
            if awaited < 0:
                return False
        else:
            awaited = len(calls_of(message))
    has_user = any(message["role"] == "user" for message in case.messages)
    documents = case.kwargs.get("documents")
    if documents is not None and not (isinstance(documents, list) and all(isinstance(it, dict) for it in documents)):
        return False
    return has_user and all(_names_function(tool) for tool in case.tools or ())


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return False
    if message["role"] != "tool" and not isinstance(message.get("content"), str | list | None):
        return False
    calls = message.get("tool_calls")
    if calls is None:
        return True
    return isinstance(calls, list) and all(message["role"] == "assistant" and _names_function(call) for call in calls)


def _names_function(entry: Any) -> bool:
    function = entry.get("function") if isinstance(entry, dict) else None
    return isinstance(function, dict) and isinstance(function.get("name"), str)
