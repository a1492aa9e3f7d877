"""From a case to what an OpenAI client would send.

Whatever a client must add, such as a call's id, is added to the conversation that transformers gets too. The one
thing that differs between the two is that arguments travel as JSON text.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from titofuzz.data.case import Case, Message, Tool, to_json
from titofuzz.data.messages import (
    ROLES,
    arguments_of,
    call_id,
    calls_of,
    is_text_part,
    make_result,
    say,
    with_arguments,
)
from titofuzz.format.dialect import Dialect
from titofuzz.models.model import Model
from titofuzz.subjects.engines import Request

REASONING = "reasoning_content"
OTHER_REASONING_NAMES = ("reasoning", "thinking")
_CALL = {"id", "type", "function"}
_MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}
_TOOL_FIELDS = {"name": str, "description": str, "parameters": dict, "strict": bool, "return": dict}


def sendable(case: Case, model: Model) -> Case | None:
    """The case as a client could hold it: complete, and awaiting a reply. None if it is no OpenAI request.

    Only text is ever sent. A guessed image part could make a server fetch a URL.
    """
    dialect = model.dialect
    switches = [*dialect.switches, *model.kwargs.items()]
    is_standard = (
        all(_is_standard_message(message, dialect) for message in case.messages)
        and all(map(_is_standard_tool, case.tools or ()))
        and all(switch in switches for switch in case.kwargs.items())
    )
    return case.with_messages(list(_completed(case.messages, dialect))) if is_standard else None


def request_for(case: Case, model: Model, reasoning_as: str = REASONING) -> Request:
    names = {model.dialect.reasoning_field: reasoning_as}
    request: Request = {"messages": [_on_the_wire(message, names) for message in case.messages]}
    if case.tools is not None:
        request["tools"] = case.tools
    if variables := model.kwargs | case.kwargs:
        request["chat_template_kwargs"] = variables
    return request


def _on_the_wire(message: Message, names: dict[str, str]) -> Message:
    return {names.get(key, key): value for key, value in with_arguments(message, to_json).items()}


def _completed(messages: list[Message], dialect: Dialect) -> Iterator[Message]:
    taken = {call.get("id") for message in messages for call in calls_of(message)}
    ids = (it for it in map(call_id, count(1)) if it not in taken)
    awaited: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] == "tool":
            message = message | {"tool_call_id": message.get("tool_call_id", awaited.pop(0)["id"])}
        else:
            awaited = [
                {"id": next(ids), "type": "function"} | it if it.keys() < _CALL else it for it in calls_of(message)
            ]
            if awaited:
                message = with_arguments(
                    message | {"tool_calls": list(awaited)}, to_json if dialect.arguments == "string" else dict
                )
        yield message
    if messages[-1]["role"] == "assistant":
        yield from map(dialect.express_message, [make_result(call, "r") for call in awaited] or [say("user", "z")])


def _is_standard_message(message: Message, dialect: Dialect) -> bool:
    role, content, field = message["role"], message.get("content"), dialect.reasoning_field
    is_parts = isinstance(content, list) and all(is_text_part(part) and len(part) == 2 for part in content)
    return (
        role in ROLES
        and message.keys() <= _MESSAGE_FIELDS | ({field} if role == "assistant" else set())
        and (isinstance(content, str) or is_parts or (content is None and bool(calls_of(message))))
        and all(isinstance(message.get(key, ""), str) for key in ("name", "tool_call_id"))
        and isinstance(message.get(field), str | None)
        and all(map(_is_standard_call, calls_of(message)))
    )


def _is_standard_call(call: dict[str, Any]) -> bool:
    function = call["function"]
    return (
        call.keys() <= _CALL
        and call.get("type", "function") == "function"
        and isinstance(call.get("id", ""), str)
        and function.keys() == {"name", "arguments"}
        and (bool(arguments_of(call)) or function["arguments"] in ({}, "{}"))
    )


def _is_standard_tool(tool: Tool) -> bool:
    fields = tool["function"].items()
    is_function = tool.keys() == {"type", "function"} and tool["type"] == "function"
    return is_function and all(type(value) is _TOOL_FIELDS.get(key) for key, value in fields)
