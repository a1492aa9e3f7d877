"""A conversation drawn once and then bound to each model."""

from dataclasses import dataclass

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of
from titofuzz.models.dialect import Dialect, Support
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
    messages: list[Message] = []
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
    if dialect.calls_need_tools and not tools and any(map(calls_of, messages)):
        messages = [message for message in messages if message["role"] != "tool" and not calls_of(message)]
    return dialect.express(Case(messages, tools, case.kwargs))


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
