"""Checks a caller's arguments, and turns them into the plain data that a template sees."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from titofuzz.data.case import Case, Message, Tool
from titofuzz.data.messages import function_of
from titofuzz.runtime.errors import RemedyError

PROMPT_OPTIONS = ("add_generation_prompt", "continue_final_message")
_TOKENIZER_OPTIONS = frozenset(
    {
        *("tokenize", "padding", "truncation", "max_length", "tokenizer_kwargs"),
        *("sanitize_control_tokens", "split_special_tokens"),
        *("return_tensors", "return_dict", "return_assistant_tokens_mask"),
    }
)
_SCALARS = frozenset({str, int, float, bool, type(None)})


def case_for(messages: Any, tools: Any, variables: dict[str, Any], refused: Iterable[str] = PROMPT_OPTIONS) -> Case:
    if variables and (unusable := sorted(variables.keys() & {*_TOKENIZER_OPTIONS, *refused})):
        raise RemedyError(f"{unusable[0]} is not supported here; further keywords are template variables")
    return Case(plain_messages(messages, "messages"), _plain_tools(tools), plain(variables))


def plain_messages(messages: Any, name: str) -> list[Message]:
    return [plain_message(message, f"{name}[{at}]") for at, message in enumerate(_listed(messages, name))]


def history_in(messages: Any) -> list[Message]:
    """Checks the roles only and copies no dict, for a caller that reads few of the messages."""
    history = _listed(messages, "messages")
    is_plain = set(map(type, history)) == {dict} and {type(message.get("role")) for message in history} == {str}
    return history if is_plain else plain_messages(history, "messages")


def _listed(messages: Any, name: str) -> list[Any]:
    if not isinstance(messages, list | tuple) or not messages:
        raise RemedyError(f"{name} should be a list of at least one message")
    return list(messages)


def plain_message(message: Any, name: str) -> Message:
    """`name` is what an error calls it."""
    copy = plain(message)
    if not isinstance(copy, dict) or not isinstance(copy.get("role"), str):
        raise RemedyError(f"{name} should be a dict with a role")
    calls = copy.get("tool_calls") or []
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise RemedyError(f"the tool_calls of {name} should be a list of dicts")
    if not all(isinstance(function_of(call), dict) for call in calls):
        raise RemedyError(f"each tool call of {name} should have a function with a name and arguments")
    return copy


def _plain_tools(tools: Any) -> list[Tool] | None:
    if tools is None:
        return None
    if not isinstance(tools, list | tuple) or not all(isinstance(tool, dict) or callable(tool) for tool in tools):
        raise RemedyError("tools should be a list of JSON schemas or functions")
    return [plain(tool if isinstance(tool, dict) else _schema_of(tool)) for tool in tools]


def _schema_of(function: Any) -> Any:
    from transformers.utils import get_json_schema

    try:
        return get_json_schema(function)
    except Exception as error:
        raise RemedyError(f"no schema can be made of the tool {function!r}: {error}") from error


def plain(value: Any) -> Any:
    """A copy in JSON's types, of pydantic models, dataclasses, enums and NumPy numbers too.

    Text that stayed inside such an object would reach the template without being searched for control tokens.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict | Mapping):
        return {key if type(key) is str else plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return plain(value.model_dump())
    if type(value).__module__ == "numpy" and type(value).__name__ != "ndarray":
        return plain(value.item())
    return f"<{type(value).__name__}>"  # Transformers hides images and other objects from a template in this way.


def flat(numbers: Any) -> list[Any] | None:
    """A new list of what a list, an array or a tensor holds. None for anything else."""
    values = numbers.tolist() if hasattr(numbers, "tolist") else numbers
    return list(values) if isinstance(values, list | tuple) else None


def token_ids(ids: Any, name: str) -> list[int]:
    values = flat(ids)
    if values and set(map(type, values)) != {int}:
        values = plain(values)
    if not values or set(map(type, values)) != {int} or min(values) < 0:
        raise RemedyError(f"{name} should be one flat list of token ids")
    return values
