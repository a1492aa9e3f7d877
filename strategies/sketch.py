"""A conversation drawn once and then bound to each model."""

from dataclasses import dataclass

from titofuzz.data.case import Case, Message, Tool, to_json
from titofuzz.data.messages import arguments_of, calls_of, make_tool, say, text_of
from titofuzz.format.dialect import Dialect, Support
from titofuzz.strategies.twists import TWISTS


@dataclass(frozen=True)
class Sketch:
    plain: Case
    """In the documented format, using any feature."""
    twists: tuple[tuple[str, int, int], ...] = ()
    """Names in `TWISTS`, with numbers that pick a site and a value once the model is known."""

    def bind(self, dialect: Dialect) -> Case:
        case = fit(self.plain, dialect)
        for name, site, value in self.twists:
            case = TWISTS[name].apply(case, dialect, site, value)
        return case


def fit(case: Case, dialect: Dialect) -> Case:
    """Leave out what the template refuses or ignores, and put the rest in its own form."""
    lacks_system = dialect.needs_system and case.messages[0]["role"] != "system"
    messages: list[Message] = [say("system", "s")] * lacks_system
    answered = 0
    for message in case.messages:
        if message["role"] == "system" and not dialect.system.usable:
            continue
        if message["role"] == "user" and dialect.multi_turn is Support.REFUSED and any(map(_is_user, messages)):
            break
        if message["role"] == "tool":
            if answered:
                messages.append(message)
                answered -= 1
            continue
        if message["role"] == "assistant":
            if calls_of(message) and not (
                dialect.calls.usable and (dialect.results.usable or message is case.messages[-1])
            ):
                continue
            message = _fit_reply(message, dialect)
        answered = len(calls_of(message))
        messages.append(message)
    tools = case.tools if dialect.tools.usable or dialect.calls_need_tools else None
    if not tools and (dialect.needs_tools or (dialect.calls_need_tools and any(map(calls_of, messages)))):
        tools = _tools_for(messages)
    return dialect.express(Case(messages, tools, case.kwargs))


def plain_equivalent(case: Case, dialect: Dialect) -> Case:
    """The same conversation in the template's own shapes."""
    messages = []
    for message in case.messages:
        content = message.get("content")
        is_data = content is not None and not isinstance(content, str) and not text_of(message)
        plain = {key: value for key, value in message.items() if value} | {
            "content": to_json(content) if is_data else text_of(message)
        }
        if calls := calls_of(message):
            plain["tool_calls"] = [
                {**it, "function": {**it["function"], "arguments": arguments_of(it)}} for it in calls
            ]
        messages.append(plain | {"role": "system"} if message["role"] == "developer" else plain)
    return dialect.express(Case(messages, case.tools or None, case.kwargs))


def _tools_for(messages: list[Message]) -> list[Tool]:
    names = {call["function"]["name"]: None for message in messages for call in calls_of(message)}
    return [make_tool(name, "e", {}, []) for name in names or ["f"]]


def _is_user(message: Message) -> bool:
    return bool(message["role"] == "user")


def _fit_reply(message: Message, dialect: Dialect) -> Message:
    message = dict(message)
    if not dialect.reasoning.usable:
        message.pop("reasoning_content", None)
    if calls_of(message):
        if not dialect.parallel_calls.usable:
            message["tool_calls"] = message["tool_calls"][:1]
        if not dialect.text_beside_calls.usable or (dialect.preamble_is_reasoning and "reasoning_content" in message):
            message["content"] = ""
    return message
