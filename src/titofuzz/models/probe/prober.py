"""Renders marked conversations in the dialect learned so far."""

import re
from dataclasses import replace
from typing import Any

from titofuzz.data.case import Case, Message, Tool
from titofuzz.models.clues import Clues
from titofuzz.models.dialect import Dialect, Support
from titofuzz.models.probe import specimens as mark
from titofuzz.models.renderer import Rendered, Renderer


class Prober:
    def __init__(self, renderer: Renderer, clues: Clues) -> None:
        self.renderer, self.clues = renderer, clues
        self.dialect = Dialect()

    def learn(self, **facts: Any) -> None:
        self.dialect = replace(self.dialect, **facts)

    def render(
        self, *messages: Message, tools: list[Tool] | None = None, kwargs: dict[str, Any] | None = None
    ) -> Rendered:
        """A conversation that awaits a reply gets the generation prompt."""
        has_calls = any("tool_calls" in message for message in messages)
        if self.dialect.needs_tools or (has_calls and self.dialect.calls_need_tools):
            tools = tools or mark.tools
        if self.dialect.needs_system and messages[0]["role"] == "user":
            messages = (mark.system, *messages)
        case = self.dialect.express(Case(list(messages), tools, kwargs or {}))
        return self.renderer.render(case, prompt=messages[-1]["role"] != "assistant")

    def find_content_form(self, role: str, text: str, *messages: Message) -> None:
        """Switch one role to the other content form, if its text shows only that way."""
        before = self.dialect.roles_in_parts
        if not shows(self.render(*messages), text):
            self.learn(roles_in_parts=before ^ {role})
            if not shows(self.render(*messages), text):
                self.learn(roles_in_parts=before)


def shows(rendered: Rendered, text: str) -> bool:
    """The text is there, and not as part of a printed list of content parts."""
    return text in rendered.text and not re.search(rf"""text\\?['"]: ?\\?['"]{text}""", rendered.text)


def support(rendered: Rendered, *texts: str) -> Support:
    if rendered.failure:
        return Support.REFUSED if rendered.failure.refused else Support.PARTIAL
    return Support.SUPPORTED if any(text in rendered.text for text in texts) else Support.IGNORED
