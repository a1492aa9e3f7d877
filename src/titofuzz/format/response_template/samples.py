"""Marked replies, as the model would write them."""

from functools import cached_property
from typing import Any

from titofuzz.data.case import Message
from titofuzz.data.messages import call_id, make_call, say
from titofuzz.data.sequences import shared_length
from titofuzz.format import specimens
from titofuzz.format.chat_format import ChatFormat
from titofuzz.format.marks import MARK, between, mark
from titofuzz.format.response_template.literals import ID, KEY, NAME, Literal, Splitter, either, escape

TEXT, REASONING = specimens.REPLY, specimens.REASONING
FUNCTION, OTHER_FUNCTION = specimens.FUNCTION, specimens.OTHER_FUNCTION
# In alphabetical order, for the templates that sort arguments.
FIRST_KEY, SECOND_KEY = specimens.KEY, mark("lock")
FIRST_VALUE, SECOND_VALUE = specimens.ARGUMENT, specimens.OTHER_ARGUMENT
ONE_ARGUMENT = {FIRST_KEY: FIRST_VALUE}
TWO_ARGUMENTS = ONE_ARGUMENT | {SECOND_KEY: SECOND_VALUE}
_REPEATS = {FUNCTION: NAME, OTHER_FUNCTION: NAME, FIRST_KEY: KEY, SECOND_KEY: KEY, call_id(1): ID, call_id(2): ID}


def calling(*calls: tuple[str, dict[str, Any]], text: str = "", **fields: Any) -> Message:
    made = [make_call(name, arguments, number) for number, (name, arguments) in enumerate(calls, 1)]
    return say("assistant", text, **fields, tool_calls=made)


class Sampler:
    """All text here is decoded from ids, as a parser gets it: some tokenizers put a space after each control token."""

    def __init__(self, model: ChatFormat) -> None:
        self.model = model
        self.settings: list[dict[str, Any]] = [{}, *({name: value} for name, value in model.dialect.switches)]
        self.stops = list(dict.fromkeys(map(model.token_text, (*model.stop_ids, *model.terminator_ids))))
        self.end_of_reply = either(*map(escape, self.stops), r"\Z")
        self._split = Splitter(marker for marker in model.dialect.markers if marker in model.control_ids)
        self._turns: dict[str, str] = {}

    def literal(self, text: str) -> Literal:
        for word, variable in _REPEATS.items():
            text = text.replace(word, variable)
        return self._split(text)

    def turn(self, message: Message, setting: dict[str, Any] | None = None) -> str:
        """From the end of the header through the stop token, so with any prefill. Empty if it does not render."""
        key = repr((message, setting or {}))
        if key not in self._turns:
            turn = self._after_header(message, setting)
            last_mark = max((found.end() for found in MARK.finditer(turn)), default=0)
            stop = self.model.stop_text.search(turn, last_mark)
            self._turns[key] = turn[: stop.end()] if stop else turn
        return self._turns[key]

    def _after_header(self, message: Message, setting: dict[str, Any] | None) -> str:
        framing = self.model.framing(setting)
        closed = framing.render(specimens.user, message, tools=specimens.tools if "tool_calls" in message else None)
        if not closed.ok:  # A template that fails on the tool list may still write calls.
            closed = framing.render(specimens.user, message)
        prompt = self.model.render(closed.case.upto(-1), True)
        located = framing.span(prompt, closed).located if prompt.ok and closed.ok else None
        if located is None:
            return self.model.decode(self.model.encode(between(closed.text, specimens.USER)))
        start, unwritten = located
        through_header = self.model.encode(prompt.text.removesuffix(framing.prefill))
        prefill = len(prompt.ids) - shared_length(prompt.ids, through_header)
        return self.model.decode(closed.ids[start - max(0, prefill - unwritten) :])

    @cached_property
    def anchor(self) -> dict[str, Any]:
        """What a prompt has just before the reply and its prefill, after a user's text or a tool result."""
        histories = {specimens.USER: [specimens.user]}
        if self.model.dialect.results.usable:
            histories[specimens.RESULT] = [specimens.user, specimens.calling, specimens.result]
        found = [self._anchor(word, history, it) for it in self.settings for word, history in histories.items()]
        anchors = [it for it in dict.fromkeys(found) if it is not None]
        # Where a prompt lacks its anchor, transformers would parse earlier turns as part of the reply.
        return {"start_anchor": anchors} if anchors and all(anchors) else {"start_anchor_pattern": r"\Z"}

    def _anchor(self, word: str, history: list[Message], setting: dict[str, Any]) -> str | None:
        """The header. Where the generation prompt adds none, the last tag of the message before."""
        renders = [self.model.framing(setting).render(*history, prompt=it) for it in (False, True)]
        if word not in renders[1].text:
            return None
        bare, prompted = (self.literal(between(self.model.decode(it.ids), word)) for it in renders)
        header = self.literal(self.model.think_markup.split(str(prompted.without_start(bare)))[0])
        if header.is_distinctive:
            return str(header)
        before = prompted[: len(prompted.shared_start(bare)) + len(header)]
        tags = [at for at, piece in enumerate(before.pieces) if piece.is_markup]
        return str(before[max(tags, default=0) :])
