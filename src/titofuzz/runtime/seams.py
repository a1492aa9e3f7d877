"""How a template joins a reply to what answers it, learned once for each shape of exchange."""

import re
from typing import NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, make_result, reasoning_of, say, text_of
from titofuzz.format import specimens as mark
from titofuzz.format.markers import any_of, reads_as_ending
from titofuzz.models.model import Model

_ENDS_MESSAGE = re.compile(r"(?<![a-z])eo[mt](?![a-z])", re.IGNORECASE)
_WRITTEN = (mark.REPLY, mark.PREAMBLE, mark.ARGUMENT, mark.OTHER_ARGUMENT)
_EARLIER = (mark.SYSTEM, mark.USER, mark.DESCRIPTION)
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
    stand_ins: frozenset[str]
    """Stop tokens that the template also ends turns with, and that the terminator need not follow."""
    has_one_name: bool
    """The results of parallel calls are all labelled with one call's name."""


def seam_between(model: Model, case: Case, answers: tuple[str, ...]) -> Seam | None:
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
    known: dict[tuple[Shape, str], Seam | None] = model.memo.setdefault("seams", {})
    key = (shape, repr(case.kwargs))
    if key not in known:
        if len(known) > _MAX_SHAPES:
            known.clear()
        known[key] = _learn(model, shape, case)
    return known[key]


def _learn(model: Model, shape: Shape, case: Case) -> Seam | None:
    history, answers = _specimen(shape)
    tools = mark.tools if shape.tools else case.tools
    closed, continued = (
        model.render(model.dialect.express(Case(messages, tools, case.kwargs)), prompt).text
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
        rewritten = any_of(model.dialect.markers).match(gap, own.start())
        closers = [rewritten[0], *closers] if rewritten and reads_as_ending(rewritten[0]) else closers
    closers = [token for token in closers if token in model.control_ids]
    if not closers:
        return None
    stand_ins = {token for token in model.dialect.markers if _ENDS_MESSAGE.search(token)} | {own[0] if own else ""}
    opens_answer = not reads_as_ending(closers[0]) and (own is None or own[0] != closers[0])
    has_one_name = shape.calls > 1 and (mark.FUNCTION in rest) != (mark.OTHER_FUNCTION in rest)
    return Seam(tuple(closers), opens_answer, frozenset(stand_ins), has_one_name and "tool" in shape.answers)


def _specimen(shape: Shape) -> tuple[list[Message], list[Message]]:
    calls = [mark.call, mark.other_call][: shape.calls]
    reply = say("assistant", mark.PREAMBLE * shape.text, tool_calls=calls) if calls else mark.reply
    thought = {"reasoning_content": mark.REASONING} if shape.reasoning else {}
    answers: list[Message] = []
    for number, role in enumerate(shape.answers):
        text = f"{mark.FOLLOW_UP}{number}"
        answers += [make_result(call, text) for call in calls if role == "tool"] or [say(role, text)]
    return [*([say(shape.system, mark.SYSTEM)] if shape.system else []), mark.user, reply | thought], answers


def _split_after_reply(text: str) -> tuple[str, str]:
    end = max((text.rindex(it) + len(it) for it in _WRITTEN if it in text), default=0)
    return (text[:end], text[end:]) if end else ("", "")
