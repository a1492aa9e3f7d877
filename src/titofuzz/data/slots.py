"""The places in a case that hold a value the model should see."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Message, Path, Tool
from titofuzz.data.messages import REASONING_FIELDS, arguments_of, is_text_part

FREE_TEXT = frozenset({"content", "reasoning", "argument", "description", "detail"})
"""Fields whose strings may hold anything. The others are identifiers."""


class Slot(NamedTuple):
    """`field` is one of content, reasoning, name, key, argument and id in a message, and one of name, description,
    parameter, type, required and detail in a tool, whose `role` is "tools"."""

    path: Path
    role: str
    field: str
    value: Any

    @property
    def is_key(self) -> bool:
        return self.field in ("key", "parameter")

    @property
    def is_text(self) -> bool:
        return self.field in FREE_TEXT and isinstance(self.value, str)

    @property
    def describes_parameter(self) -> bool:
        return self.field == "detail" and self.path[6:] == ("description",) and isinstance(self.value, str)

    def set(self, case: Case, value: Any) -> Case:
        return case.rename(self.path, value) if self.is_key else case.put(self.path, value)


def slots_of(case: Case) -> list[Slot]:
    found: list[Slot] = []
    for index, message in enumerate(case.messages):
        found += message_slots(message, index)
    return found + tool_slots(case.tools or [])


def tool_slots(tools: list[Tool]) -> list[Slot]:
    return [it for at, tool in enumerate(tools) for it in _function_slots(tool["function"], ("tools", at, "function"))]


def message_slots(message: Message, index: int) -> list[Slot]:
    role, content = message["role"], message.get("content")
    found: list[Slot] = []
    if role == "assistant":
        for name in REASONING_FIELDS:
            if isinstance(message.get(name), str):
                found.append(Slot(("messages", index, name), role, "reasoning", message[name]))
    path = ("messages", index, "content")
    if isinstance(content, str):
        found.append(Slot(path, role, "content", content))
    elif isinstance(content, list) and (role != "tool" or any(map(is_text_part, content))):
        parts = ((number, part) for number, part in enumerate(content) if is_text_part(part))
        found += (Slot((*path, number, "text"), role, "content", part["text"]) for number, part in parts)
    elif content is not None:
        found += (Slot(at, role, "content", leaf) for at, leaf in leaves(content, path))
    for number, call in enumerate(message.get("tool_calls") or ()):
        at = ("messages", index, "tool_calls", number)
        found.append(Slot((*at, "function", "name"), role, "name", call["function"]["name"]))
        if isinstance(call.get("id"), str):
            found.append(Slot((*at, "id"), role, "id", call["id"]))
        for key, value in arguments_of(call).items():
            argument = (*at, "function", "arguments", key)
            found.append(Slot(argument, role, "key", key))
            found += (Slot(inner, role, "argument", leaf) for inner, leaf in leaves(value, argument))
    return found


def leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Scalars and empty containers."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def _function_slots(function: dict[str, Any], path: Path) -> Iterator[Slot]:
    yield Slot((*path, "name"), "tools", "name", function["name"])
    if isinstance(function.get("description"), str):
        yield Slot((*path, "description"), "tools", "description", function["description"])
    parameters = function.get("parameters")
    if not isinstance(parameters, dict) or not isinstance(parameters.get("properties"), dict):
        return
    if parameters.get("required"):
        yield Slot((*path, "parameters", "required"), "tools", "required", parameters["required"])
    for name, schema in parameters["properties"].items():
        at = (*path, "parameters", "properties", name)
        yield Slot(at, "tools", "parameter", name)
        for inner, leaf in leaves(schema, at):
            if inner != at and "required" not in inner[len(at) :]:
                is_type = isinstance(leaf, str) and "type" in inner[len(at) :][-2:]
                yield Slot(inner, "tools", "type" if is_type else "detail", leaf)
    if parameters.get("$defs"):
        definitions = leaves(parameters["$defs"], (*path, "parameters", "$defs"))
        yield from (Slot(inner, "tools", "detail", leaf) for inner, leaf in definitions if "type" not in inner[-1:])
