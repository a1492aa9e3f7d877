"""What a template supports, and in which form it wants its input."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.messages import as_parts
from titofuzz.format import specimens


class Support(StrEnum):
    SUPPORTED = "supported"
    PARTIAL = "partial"
    """The template has code for the feature, yet loses it or crashes. That is a fault, so it is still generated."""
    REFUSED = "refused"
    IGNORED = "ignored"

    @property
    def usable(self) -> bool:
        return self is Support.SUPPORTED or self is Support.PARTIAL


@dataclass(frozen=True)
class Dialect:
    """The defaults describe the format that transformers documents."""

    user: Support = Support.SUPPORTED
    system: Support = Support.SUPPORTED
    tools: Support = Support.SUPPORTED
    calls: Support = Support.SUPPORTED
    parallel_calls: Support = Support.SUPPORTED
    text_beside_calls: Support = Support.SUPPORTED
    results: Support = Support.SUPPORTED
    reasoning: Support = Support.SUPPORTED
    prefill: Support = Support.SUPPORTED
    """Whether a final assistant message shows."""
    multi_turn: Support = Support.SUPPORTED

    roles_in_parts: frozenset[str] = frozenset()
    """Roles whose text shows only when it comes as a list of content parts."""
    arguments: Literal["dict", "string"] = "dict"
    content_beside_calls: Literal["empty", "null", "missing"] = "empty"
    needs_system: bool = False
    """Nothing renders without a system message."""
    needs_tools: bool = False
    """Nothing renders without a tool list."""
    calls_need_tools: bool = False
    """A tool loop renders as it should only with a tool list."""
    pythonic_calls: bool = False
    """Calls are written as Python source, so Python literals are in order."""
    fields_read: frozenset[str] = frozenset()
    """Which of a call's `id` and `type` and a result's `tool_call_id` and `name` make a difference."""
    reasoning_field: str = "reasoning_content"
    reasoning_shown_on: frozenset[str] = frozenset({"reply", "call"})
    """The kinds of final turn that show their reasoning, under some setting of the switches."""
    preamble_is_reasoning: bool = False
    """Text beside a call is rendered as if it were reasoning."""
    instructions_follow_user: bool = False
    """The system text or the tool list is written next to the latest user turn."""
    other_task: str | None = None
    """Why it is no chat template, if it is not. A reranker's, a transcriber's and a judge's are not."""
    media: tuple[tuple[str, str], ...] = ()
    """Each type of content part that it writes a placeholder for, with that placeholder."""
    documents: Support = Support.IGNORED
    switches: tuple[tuple[str, Any], ...] = ()
    unlisted_switches: tuple[tuple[str, Any], ...] = ()
    """Standard values of standard switches that it reads, and either refuses or does not name."""

    markers: tuple[str, ...] = ()
    """Control tokens and other structural strings that the template writes or looks for."""
    separators: tuple[str, ...] = ()
    """The template's text between two messages."""
    think_markup: tuple[str, ...] = ()
    """The markers and phrases that frame reasoning. No plain word is among them."""
    think_closers: tuple[str, ...] = ()
    """Those that end it."""
    keywords: tuple[str, ...] = ()
    """Ordinary text that the template looks for."""
    names: tuple[str, ...] = ()
    """Function and argument names that it may treat specially."""
    numbers: tuple[int, ...] = ()

    @property
    def shows_replies(self) -> bool:
        return self.prefill is Support.SUPPORTED

    def complete(self, case: Case) -> Case:
        """Adds a specimen's system message or tool list, where the template cannot do without."""
        has_calls = any(message.get("tool_calls") for message in case.messages)
        needs_tools = self.needs_tools or (has_calls and self.calls_need_tools)
        lead = [specimens.system] * (self.needs_system and case.messages[0]["role"] == "user")
        return Case(
            [*lead, *case.messages], case.tools or (specimens.tools if needs_tools else case.tools), case.kwargs
        )

    def express(self, case: Case) -> Case:
        """Put a conversation in the documented format into this template's own form."""
        return case.with_messages([self.express_message(message) for message in case.messages])

    def express_message(self, message: Message) -> Message:
        message = {self.reasoning_field if key == "reasoning_content" else key: item for key, item in message.items()}
        if message.get("tool_calls"):
            if self.arguments == "string":
                message["tool_calls"] = [_with_string_arguments(call) for call in message["tool_calls"]]
            if message.get("content") == "" and self.content_beside_calls != "empty":
                message["content"] = None
                if self.content_beside_calls == "missing":
                    del message["content"]
        if message["role"] in self.roles_in_parts and isinstance(text := message.get("content"), str):
            message["content"] = as_parts(text) if text or not message.get("tool_calls") else []
        return message

    def summary(self) -> dict[str, str]:
        supports = {name.replace("_", " "): str(it) for name, it in vars(self).items() if isinstance(it, Support)}
        return supports | {
            "arguments": self.arguments,
            "content": "parts" if self.roles_in_parts else "string",
            "reasoning field": self.reasoning_field if self.reasoning.usable else "none",
            "switches": ", ".join(dict.fromkeys(name for name, _ in self.switches)) or "none",
        }


def _with_string_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"]["arguments"]
    if isinstance(arguments, str):
        return call
    return {**call, "function": {**call["function"], "arguments": to_json(arguments)}}
