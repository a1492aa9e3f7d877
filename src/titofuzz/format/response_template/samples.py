"""Replies as the model would write them, and what comes of parsing them."""

import re
from functools import cached_property
from typing import Any

from titofuzz.data.case import Case, Message, Tool
from titofuzz.data.messages import call_id, make_call, make_result, say
from titofuzz.format import specimens
from titofuzz.format.chat_format import ChatFormat
from titofuzz.format.response_template.literals import ID, KEY, NAME, Literal, Splitter, either, escape
from titofuzz.format.response_template.typed_calls import declare

TEXT, REASONING = specimens.REPLY, specimens.REASONING
FUNCTION, OTHER_FUNCTION = specimens.FUNCTION, specimens.OTHER_FUNCTION
# In alphabetical order, for the templates that sort arguments.
FIRST_KEY, SECOND_KEY = "zqkey", "zqlock"
FIRST_VALUE, SECOND_VALUE = specimens.ARGUMENT, specimens.OTHER_ARGUMENT
ARGUMENTS = {FIRST_KEY: FIRST_VALUE, SECOND_KEY: SECOND_VALUE}
_REPEATS = {FUNCTION: NAME, OTHER_FUNCTION: NAME, FIRST_KEY: KEY, SECOND_KEY: KEY, call_id(1): ID, call_id(2): ID}


def calling(*calls: tuple[str, dict[str, Any]], text: str = "", **fields: Any) -> Message:
    made = [make_call(name, arguments, number) for number, (name, arguments) in enumerate(calls, 1)]
    return say("assistant", text, **fields, tool_calls=made)


class Sampler:
    """All text here is decoded from ids, as a parser gets it: some tokenizers put a space after each control token."""

    def __init__(self, model: ChatFormat) -> None:
        self.model, self.dialect = model, model.dialect
        self._split = Splitter(marker for marker in model.dialect.markers if marker in model.control_ids)
        self.stops = list(dict.fromkeys(map(model.token_text, (*model.stop_ids, *model.terminator_ids))))
        self.end_of_reply = either(*map(escape, self.stops), r"\Z")
        self.settings: list[dict[str, Any]] = [{}, *({name: value} for name, value in model.dialect.switches)]

    def literal(self, text: str) -> Literal:
        for mark, variable in _REPEATS.items():
            text = text.replace(mark, variable)
        return self._split(text)

    def turn(self, message: Message, setting: dict[str, Any] | None = None) -> str:
        """From the end of the header through the stop token, so with any prefill. Empty if it does not render."""
        tools = declare(message) or None
        prompt = self._after(specimens.USER, [], tools, setting, prompt=True)
        closed = self._after(specimens.USER, [message], tools, setting, prompt=False)
        lead = self.literal(self.model.think_markup.split(prompt)[0]).shared_start(self.literal(closed))
        turn = closed.lstrip()[len(re.match(lead.pattern, closed.lstrip())[0]) :]
        last_mark = max((found.end() for found in re.finditer(r"zq[a-z]+", turn)), default=0)
        stop = self.model.stop_text.search(turn, last_mark)
        return turn[: stop.end()] if stop else turn

    def without_stop(self, text: str) -> str:
        return self.model.stop_text.split(text)[0]

    @cached_property
    def prompt_endings(self) -> list[tuple[str, str]]:
        """Each way for a prompt to end, after a user's text or a tool result: the header, and then the prefill."""
        call = calling((FUNCTION, ARGUMENTS))
        loop = [call, make_result(call["tool_calls"][0], specimens.RESULT)]
        histories = {specimens.USER: []} | ({specimens.RESULT: loop} if self.dialect.results.usable else {})
        endings = []
        for setting in self.settings:
            for mark, history in histories.items():
                ending = self._after(mark, history, declare(call) if history else None, setting, prompt=True)
                header = self.model.think_markup.split(ending)[0]
                closed = self.literal(self._after(mark, history, declare(call) if history else None, setting, False))
                added = self.literal(header).without_start(closed)
                endings.append(
                    (str(added if added.is_distinctive else self.literal(header)[-1:]), ending[len(header) :])
                )
        return [ending for ending in dict.fromkeys(endings) if ending[0]]

    def _after(
        self, mark: str, messages: list[Message], tools: list[Tool] | None, setting: dict[str, Any] | None, prompt: bool
    ) -> str:
        opening = [specimens.system] * self.dialect.needs_system + [specimens.user]
        tools = tools or (specimens.tools if self.dialect.needs_tools else None)
        rendered = self.model.render(self.dialect.express(Case(opening + messages, tools, setting or {})), prompt)
        _, found, ending = rendered.text.rpartition(mark)
        return self.model.decode(self.model.encode(found + ending)).partition(mark)[2]
