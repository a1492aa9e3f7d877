"""From the columns that datasets use to cases."""

from typing import Any, NamedTuple

from titofuzz.audit.files.rows import BadRowError, parse_json
from titofuzz.data.case import Case, Message
from titofuzz.data.messages import ROLES, is_valid, say

MAX_MESSAGES = 5_000
_DIALOGUES = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "instruction", "input")
_ENDINGS = ("chosen", "rejected", "completion", "response", "output")
_ROLE_NAMES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "observation": "tool"}
_ROLE_NAMES |= {"function": "tool", "function_response": "tool", "ipython": "tool"} | {role: role for role in ROLES}
_RESERVED = (
    *("messages", "conversation", "tools", "chat_template", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "return_dict", "return_assistant_tokens_mask"),
)


class Conversation(NamedTuple):
    case: Case
    as_written: Case | None
    """With the row's own role names, where a trainer would pass those on and they are not the standard ones."""


def conversations_in(row: Any, from_arrow: bool = False) -> list[Conversation]:
    """A preference pair gives two."""
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, dict):
        raise BadRowError("it is not a JSON object")
    columns = {key.strip().lower(): value for key, value in row.items() if value is not None}
    kwargs = _decoded(columns.get("chat_template_kwargs") or columns.get("kwargs") or {}, "chat_template_kwargs")
    if not isinstance(kwargs, dict):
        raise BadRowError("chat_template_kwargs is not an object")
    kwargs = {key: value for key, value in kwargs.items() if value is not None and key not in _RESERVED}
    tools = _tools(columns["tools"]) if columns.get("tools", "") != "" else None
    return [_conversation(turns, tools, kwargs, from_arrow) for turns in _dialogues(columns)]


def _dialogues(columns: dict[str, Any]) -> list[list[Any]]:
    name = next((name for name in _DIALOGUES if name in columns), None)
    if name:
        opening = _decoded(columns[name], name)
        if not isinstance(opening, list):
            raise BadRowError(f"{name} is not a list")
    else:
        prompts = [columns[name] for name in _PROMPTS if columns.get(name)]
        alpaca = "prompt" not in columns and len(prompts) == 2 and all(isinstance(it, str) for it in prompts)
        opening = _turns("\n\n".join(prompts) if alpaca else prompts[0], "user") if prompts else []
    endings = [columns[it] for it in _ENDINGS[:2] if it in columns]
    if not endings and not name:
        endings = [columns[it] for it in _ENDINGS[2:] if it in columns][:1]
    if not (name or opening or endings):
        found = ", ".join(list(columns)[:8]) or "none"
        raise BadRowError(f"it has no messages, conversations, prompt or token ids; its columns are {found}")
    if opening and endings and _role(opening[-1]) == "assistant":
        opening = opening[:-1]
    # Some preference sets repeat the prompt at the start of each side.
    sides = [_turns(ending, "assistant") for ending in endings]
    dialogues = [side if side and _role(side[0]) in ("user", "system") else opening + side for side in sides]
    system = columns.get("system")
    lead = [say("system", system)] if system and isinstance(system, str) else []
    return [it if it and _role(it[0]) == "system" else lead + it for it in dialogues or [opening]]


def _turns(value: Any, role: str) -> list[Any]:
    if isinstance(value, str) and value.lstrip("[{ \n").startswith(('"role"', '"content"', '"from"')):
        value = parse_json(value, "a column of messages")
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else [say(role, value)]


def _role(turn: Any) -> str | None:
    name = turn.get("role") or turn.get("from") if isinstance(turn, dict) else None
    return _ROLE_NAMES.get(name.strip().lower(), name) if isinstance(name, str) else None


def _conversation(turns: list[Any], tools: Any, kwargs: dict[str, Any], from_arrow: bool) -> Conversation:
    if len(turns) > MAX_MESSAGES:
        raise BadRowError(f"it has more than the limit of {MAX_MESSAGES:,} messages", "over-limit")
    # Only Arrow gives a user's message the key for calls. Where it has been, a null argument is its padding too.
    padded = from_arrow or any(
        isinstance(it, dict) and it.get("tool_calls", ()) is None and _role(it) == "user" for it in turns
    )
    messages = [_message(turn, number, padded) for number, turn in enumerate(turns, 1)]
    case = Case(messages, tools, kwargs)
    if not is_valid(case):
        raise BadRowError(_why_invalid(case), "invalid")
    if all(turn.get("role") in (None, message["role"]) for turn, message in zip(turns, messages, strict=True)):
        return Conversation(case, None)
    written = [it | {"role": turn.get("role") or it["role"]} for turn, it in zip(turns, messages, strict=True)]
    return Conversation(case, case.with_messages(written))


def _message(turn: Any, number: int, padded: bool) -> Message:
    if type(turn) is dict and len(turn) == 2 and type(turn.get("content")) is str and turn.get("role") in ROLES:
        return turn
    role = _role(turn)
    if role is None:
        raise BadRowError(f"message {number} has no role", "invalid")
    message = {key: value for key, value in turn.items() if value is not None or key == "content"}
    if "role" not in message:
        del message["from"]
        message = say(role, message.pop("value", None)) | message
    message["role"] = role
    if role in ("function_call", "tool_call"):
        message = say("assistant", "", tool_calls=message.get("content"))
    if isinstance(message.get("content"), list):
        message["content"] = _without_nulls(message["content"]) if role != "tool" or padded else message["content"]
    if message.get("tool_calls"):
        calls = _decoded(message["tool_calls"], f"tool_calls in message {number}")
        message["tool_calls"] = [_call(call, padded) for call in (calls if isinstance(calls, list) else [calls])]
    return message


def _call(call: Any, padded: bool) -> Any:
    if not isinstance(call, dict):
        return call
    call = _without_nulls(call) if padded else {key: value for key, value in call.items() if value is not None}
    if "function" in call:
        return call
    function = {key: call.pop(key) for key in ("name", "arguments") if key in call}
    return call | {"type": "function", "function": function}


def _tools(value: Any) -> list[Any] | None:
    tools = _decoded(value, "tools")
    if tools is not None and not isinstance(tools, list):
        raise BadRowError("tools is not a list")
    listed = [_without_nulls(_decoded(tool, "a tool"), keep="default") for tool in tools or ()]
    wrapped = [
        it if isinstance(it, dict) and "function" in it else {"type": "function", "function": it} for it in listed
    ]
    return None if tools is None else wrapped


def _decoded(value: Any, what: str) -> Any:
    return parse_json(value, what) if isinstance(value, str) else value


def _without_nulls(value: Any, keep: str | None = None) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item, keep) for key, item in value.items() if item is not None or key == keep}
    return [_without_nulls(item, keep) for item in value] if isinstance(value, list) else value


def _why_invalid(case: Case) -> str:
    messages, opening = case.messages, [say("user", "")]
    if not any(message["role"] == "user" for message in messages):
        return "it has no user message"
    if not is_valid(Case(opening, case.tools)):
        return "a tool has no name"
    for number, message in enumerate(messages, 1):
        if message["role"] != "tool" and not is_valid(Case([*opening, message])):
            return f"message {number} has content that is not text, or a call with no name or not by the assistant"
    return "a tool result has no call before it to answer"
