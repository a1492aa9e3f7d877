"""How a template joins a reply to what answers it, learned once for each shape of exchange."""

from typing import TYPE_CHECKING, Any, NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, make_result, reasoning_of, say, text_of
from titofuzz.format import specimens
from titofuzz.format.markers import any_of
from titofuzz.format.marks import mark

if TYPE_CHECKING:
    from titofuzz.format.chat_format import ChatFormat

_WRITTEN = (specimens.REPLY, specimens.PREAMBLE, specimens.ARGUMENT, specimens.OTHER_ARGUMENT)
_EARLIER = (specimens.SYSTEM, specimens.USER, specimens.DESCRIPTION)
_MAX_SHAPES = 5_000


class Shape(NamedTuple):
    system: str | None
    tools: bool | None
    calls: int
    text: bool
    reasoning: bool
    answers: tuple[str, ...]
    """The roles that follow."""


class Seam(NamedTuple):
    closers: tuple[str, ...]
    """The tokens between the reply and its answer that can end a turn. The first is the turn's terminator."""
    opens_answer: bool
    """The terminator is the answer's header, so it is right for that kind of answer alone."""
    own_stop: str | None
    """The token that ends the turn while it is the last."""
    has_one_name: bool
    """The results of parallel calls are all labelled with one call's name."""


class Seams:
    def __init__(self, model: "ChatFormat", kwargs: dict[str, Any]) -> None:
        self._model, self._kwargs = model, kwargs
        self._known: dict[Shape, Seam | None] = {}

    def after(self, case: Case, answers: tuple[str, ...]) -> Seam | None:
        """For a case that ends in a reply. None if no token ends the turn, or if text moves across that token."""
        first, reply = case.messages[0]["role"], case.messages[-1]
        shape = Shape(
            first if first in ("system", "developer") else None,
            None if case.tools is None else bool(case.tools),
            min(2, len(calls_of(reply))),
            bool(text_of(reply)),
            bool(reasoning_of(reply)),
            answers,
        )
        if shape in self._known:
            return self._known[shape]
        seam = self._learn(shape)
        if len(self._known) < _MAX_SHAPES:
            self._known[shape] = seam
        return seam

    def _learn(self, shape: Shape) -> Seam | None:
        model, (history, answers) = self._model, _specimen(shape)
        tools = None if shape.tools is None else specimens.tools * shape.tools
        closed, continued = (
            model.render(model.dialect.express(Case(messages, tools, self._kwargs)), prompt).text
            for messages, prompt in ((history, False), ([*history, *answers], True))
        )
        head, rest = _split_after_reply(continued)
        places = [rest.find(text_of(answer)) for answer in answers]
        if not head or max(places) < 0 or any(text_of(answer) in head for answer in answers):
            return None
        if any(text in rest and text not in head for text in _EARLIER):
            return None
        gap, tail = rest[: min(place for place in places if place >= 0)], _split_after_reply(closed)[1]
        own = model.stop_text.search(tail)
        closers = model.stop_text.findall(gap)
        if own and own[0] not in gap and gap.startswith(tail[: own.start()]):
            # The stop token is rewritten once the turn is history.
            rewritten = any_of(model.closers).match(gap, own.start())
            closers = [rewritten[0], *closers] if rewritten else closers
        closers = [token for token in closers if token in model.control_ids]
        if not closers:
            return None
        opens_answer = closers[0] not in model.closers and (own is None or own[0] != closers[0])
        has_one_name = shape.calls > 1 and (specimens.FUNCTION in rest) != (specimens.OTHER_FUNCTION in rest)
        return Seam(tuple(closers), opens_answer, own[0] if own else None, has_one_name and "tool" in shape.answers)


def _specimen(shape: Shape) -> tuple[list[Message], list[Message]]:
    calls = [specimens.call, specimens.other_call][: shape.calls]
    reply = say("assistant", specimens.PREAMBLE * shape.text, tool_calls=calls) if calls else specimens.reply
    thought = {"reasoning_content": specimens.REASONING} if shape.reasoning else {}
    answers: list[Message] = []
    for number, role in enumerate(shape.answers):
        text = mark(number)
        answers += [make_result(call, text) for call in calls if role == "tool"] or [say(role, text)]
    lead = [say(shape.system, specimens.SYSTEM)] if shape.system else []
    return [*lead, specimens.user, reply | thought], answers


def _split_after_reply(text: str) -> tuple[str, str]:
    end = max((text.rindex(it) + len(it) for it in _WRITTEN if it in text), default=0)
    return (text[:end], text[end:]) if end else ("", "")
