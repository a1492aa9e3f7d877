"""The traits of messages: their order, fields, content and calls."""

from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import REASONING_FIELDS, ROLES, arguments_of, calls_of, is_text_part, reasoning_of, text_of
from titofuzz.models.dialect import Dialect
from titofuzz.strategies.tiers import GUESSED

_MESSAGE_KEYS = {
    "assistant": {"role", "content", "tool_calls", *REASONING_FIELDS},
    "tool": {"role", "content", "tool_call_id", "name"},
}


def order_traits(case: Case) -> Iterator[str]:
    previous, rounds = "", 0
    users: list[str] = []
    awaited: list[dict[str, Any]] = []
    for message in case.messages:
        role = message["role"]
        if role == "tool":
            call = awaited.pop(0) if awaited else {}
            labels = {"tool_call_id": call.get("id"), "name": call.get("function", {}).get("name")}
            if any(own is not None and message.get(key, own) != own for key, own in labels.items()):
                yield "result-order"
        elif awaited:
            yield "result-order"
        if role in ("system", "developer") and previous:
            yield "late-system"
        elif (role, previous) in (("user", "user"), ("user", "tool"), ("assistant", "assistant")) or (
            role == "assistant" and not users
        ):
            yield "role-order"
        if role == "user":
            users.append(text_of(message))
        if role != "tool":
            awaited = list(calls_of(message))
            rounds += bool(awaited)
        previous = role
    if awaited and previous == "tool":
        yield "result-order"
    counts = {"multi-turn": len(users) > 1, "several-rounds": rounds > 1, "deep": len(case.messages) > 6}
    yield from (trait for trait, present in counts.items() if present)
    if len(set(users)) < len(users):
        yield "repeated-text"


def message_traits(message: Message, dialect: Dialect) -> Iterator[str]:
    role, content, calls = message["role"], message.get("content"), calls_of(message)
    if role not in ROLES or not _MESSAGE_KEYS.get(role, {"role", "content", "name"}).issuperset(message):
        yield GUESSED
    elif role != "tool" and "name" in message:
        yield "speaker-name" if isinstance(message["name"], str) else GUESSED
    if role in ("system", "developer"):
        yield role
    elif role == "tool":
        yield "results"
        if any(name in dialect.fields_read and name not in message for name in ("tool_call_id", "name")):
            yield "omitted-field"
    elif role == "assistant" and len(message) > 2:
        if reasoning_of(message):
            yield "reasoning"
        for name, value in message.items():
            if name not in ("role", "content") and not value:
                yield "empty-field"
            elif name in REASONING_FIELDS and (name != dialect.reasoning_field or not isinstance(value, str)):
                yield GUESSED
    if calls:
        yield from _call_traits(calls, dialect)
        if text_of(message):
            yield "text-beside-call"
        elif content is None or content in ("", []):
            form = "empty" if content is not None else "null" if "content" in message else "missing"
            if form != dialect.content_beside_calls:
                yield "null-content"
            return
    yield from _content_traits(role, content, dialect)


def _content_traits(role: str, content: Any, dialect: Dialect) -> Iterator[str]:
    if content is None:
        yield "null-content"
    elif isinstance(content, str):
        if role in dialect.roles_in_parts:
            yield "content-form"
        if not content:
            yield "empty-text"
    elif isinstance(content, list) and all(is_text_part(part) and len(part) == 2 for part in content):
        if role not in dialect.roles_in_parts or len(content) != 1:
            yield "content-form"
        if not content or not all(part["text"] for part in content):
            yield "empty-text"
    elif role == "tool" and not (isinstance(content, list) and any(isinstance(part, dict) for part in content)):
        yield "result-value"
    else:
        yield GUESSED


def _call_traits(calls: list[dict[str, Any]], dialect: Dialect) -> Iterator[str]:
    yield "calls"
    if len(calls) > 1:
        yield "parallel-calls"
    for call in calls:
        function = call["function"]
        given, arguments = function.get("arguments"), arguments_of(call)
        if not {"id", "type", "function"}.issuperset(call) or not {"name", "arguments"}.issuperset(function):
            yield GUESSED
        if call.get("type", "function") != "function" or not isinstance(call.get("id", ""), str):
            yield GUESSED
        if not arguments and given not in ({}, "{}"):
            yield GUESSED
        elif isinstance(given, str) != (dialect.arguments == "string"):
            yield "argument-form"
        if any(name in dialect.fields_read and name not in call for name in ("id", "type")):
            yield "omitted-field"
        if arguments:
            yield "arguments"
        for value in arguments.values():
            if not value:
                yield "falsy-argument"
            if not isinstance(value, str):
                yield "nested-argument" if isinstance(value, dict | list) else "typed-argument"
