"""Which characters of a finished conversation its generation tags should cover."""

import re
from enum import IntEnum
from typing import NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.format.framing import Span
from titofuzz.format.marks import MARK
from titofuzz.models.model import Model


class Want(IntEnum):
    PROMPT = 0
    REPLY = 1
    EITHER = 2
    """Reasoning markup on which the generation prompt and the finished turn disagree."""


class Labelled(NamedTuple):
    case: Case
    text: str
    wants: bytes
    """A `Want` for each character."""

    def agrees_with(self, spans: list[tuple[int, int]]) -> bool:
        given = bytearray(len(self.text))
        for start, end in spans:
            given[start:end] = bytes([Want.REPLY]) * (end - start)
        return all(want in (got, Want.EITHER) for want, got in zip(self.wants, given, strict=True))


def labelled(model: Model, case: Case) -> Labelled | None:
    """For a case with a mark in every text. None unless every reply can be found.

    The framing tells where a reply starts and stops while it is the last turn. The marks carry those places over to
    the whole conversation, in which the template may have rewritten the turn.
    """
    whole = model.render(case)
    if not whole.ok:
        return None
    wants = bytearray(len(whole.text))
    for at, message in enumerate(case.messages):
        if message["role"] != "assistant":
            continue
        prompt, closed = model.render(case.upto(at), True), model.render(case.upto(at + 1))
        own = _places(whole.text, [message])
        if not (at and prompt.ok and closed.ok and own) or case.messages[at - 1]["role"] == "assistant":
            return None
        span = model.framing(case.kwargs).span(prompt, closed)
        opening, end = _opening(span, whole.text[: own[0][0]]), _end(span, whole.text, own[-1][1])
        if opening is None or end is None or MARK.findall(whole.text, own[0][0], end) != _shown(whole.text, own):
            return None
        start, certain = opening
        wants[start:end] = bytes([Want.EITHER]) * (certain - start) + bytes([Want.REPLY]) * (end - certain)
    return Labelled(case, whole.text, bytes(wants)) if Want.REPLY in wants else None


def _places(text: str, messages: list[Message]) -> list[tuple[int, int]]:
    marks = set(MARK.findall(repr(messages)))
    return [match.span() for match in MARK.finditer(text) if match[0] in marks]


def _shown(text: str, places: list[tuple[int, int]]) -> list[str]:
    return [text[start:end] for start, end in places]


def _opening(span: Span, before: str) -> tuple[int, int] | None:
    """In the text before the reply's first mark: where the reply may start, and from where on it surely has."""
    model, prompt = span.framing.model, span.prompt
    history = _places(prompt.text, prompt.case.messages)
    anchor = _shown(prompt.text, history[-1:])
    if not anchor or anchor[0] not in before:
        return None
    asked, start = prompt.text[history[-1][1] :], before.rindex(anchor[0]) + len(anchor[0])
    found = span.framing.reply_start(asked, before[start:])
    is_exact, start = before.startswith(asked, start), start + found.at
    if is_exact:
        return start, start
    if found.header == "missing" and span.located is None:
        return None
    markup = re.compile(rf"(?:\s|{model.think_markup.pattern})*").match(before, start)
    return start, markup.end() if markup else start


def _end(span: Span, whole: str, last_mark: int) -> int | None:
    """Just past the stop token, which history may hold in another form, or as the next message's header."""
    model, closed = span.framing.model, span.closed.text
    word = MARK.findall(whole, 0, last_mark)[-1]
    if word not in closed:
        return None
    tail = closed.rpartition(word)[2]
    own_stop = None if span.stop is None else model.token_text(span.closed.ids[span.stop])
    found = re.search(re.escape(own_stop), tail) if own_stop and own_stop in tail else model.stop_text.search(tail)
    written = tail[: found.start()] if found else tail
    if not whole.startswith(written, last_mark):
        later = model.stop_text.search(whole, last_mark)
        return later.end() if later and not MARK.search(whole, last_mark, later.end()) else None
    end = last_mark + len(written)
    if stop := model.stop_text.match(whole, end):
        return stop.end()
    closers = (model.token_text(id) for id in model.encode(whole[end:])[:2] if found)
    return end + next((len(it) for it in closers if it in model.control_ids and whole.startswith(it, end)), 0)
