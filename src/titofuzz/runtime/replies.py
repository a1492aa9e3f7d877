"""Each reply of a conversation, with the prompt that a model would write it after."""

from collections.abc import Iterator
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.messages import calls_of
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length, starts_with
from titofuzz.models.model import Model
from titofuzz.runtime.errors import RemedyError, RewriteError
from titofuzz.runtime.live import render
from titofuzz.runtime.marks import MARK, with_marked_text
from titofuzz.runtime.seams import seam_between

_FULL_CHECKS = 16


class Reply(NamedTuple):
    prompt: list[int]
    written: list[int]
    """Without the stop token."""
    stop: int | None
    stops_on_header: bool


def reply_places(case: Case) -> list[int]:
    """A greeting that opens the conversation answers no prompt, so it is not a reply."""
    return [at for at, message in enumerate(case.messages) if at and message["role"] == "assistant"]


def reply_at(model: Model, case: Case, at: int) -> Reply:
    message = case.messages[at]
    if spelled := model.stop_text.search(repr(message)):
        raise RemedyError(f"messages[{at}] spells the stop token {spelled[0]}, so generation would end inside it")
    prompt, closed = render(model, case.upto(at), True), render(model, case.upto(at + 1))
    context, rest = _parted(model, prompt, closed)
    stops = [place for place, id in enumerate(rest) if id in model.terminator_ids or id in model.stop_ids]
    if stops and not all(map(model.is_filler, rest[stops[0] : stops[-1]])):
        raise RemedyError(f"the template writes a stop token in the middle of messages[{at}]")
    if calls_of(message) and all(map(model.is_filler, rest)):
        raise RemedyError(f"the template leaves out the calls of messages[{at}]")
    if stops:
        return Reply(context, rest[: stops[0]], rest[stops[0]], False)
    seam = seam_between(model, closed.case, ("tool" if calls_of(message) else "user",))
    return Reply(context, rest, model.id_of(seam.closers[0]) if seam else None, True)


def replies_in(model: Model, case: Case, ids: list[int]) -> Iterator[tuple[int, Reply]]:
    """Each reply, and where it starts in the whole conversation's ids.

    Rendering every prompt in full would take quadratic time. So past the first replies that is done only for the
    last one and at each doubling; the others are rendered after their nearest history, and must fit `ids` exactly.
    """
    places, end = reply_places(case), 0
    opening: list[int] = []
    previous: list[int] = []
    for number, at in enumerate(places):
        found = None
        if _FULL_CHECKS < number < len(places) - 1 and number & (number - 1):
            near = case.with_messages([*case.messages[: places[0]], *case.messages[places[number - 1] : at + 1]])
            found = _fitted_after(model, near, opening + previous, ids, end)
        if found is None:
            reply = reply_at(model, case, at)
            found = len(reply.prompt), reply
            if not starts_with(ids, reply.prompt + reply.written):
                raise RewriteError(
                    f"the template rewrites messages[{at}] or what comes before it as the conversation grows, so no "
                    "one mask is right; titofuzz.turn_samples gives a sample for each turn"
                )
        opening, previous = opening or found[1].prompt, found[1].written
        end = found[0] + len(previous)
        yield found


def _fitted_after(model: Model, near: Case, known: list[int], ids: list[int], end: int) -> tuple[int, Reply] | None:
    """`known` is the short conversation through its previous reply, which in `ids` stops at `end`."""
    try:
        reply = reply_at(model, near, len(near.messages) - 1)
    except RemedyError:
        return None
    new = reply.prompt[len(known) :] + reply.written
    if not starts_with(reply.prompt, known) or ids[end : end + len(new)] != new:
        return None
    return end + len(new) - len(reply.written), reply


def _parted(model: Model, prompt: Rendered, closed: Rendered) -> tuple[list[int], list[int]]:
    """A finished turn, as the reply's context and the ids from the reply on."""
    start = _reply_start(model, prompt.text, prompt.ids, closed.text, closed.ids)
    if start is not None:
        return closed.ids[:start], closed.ids[start:]
    # Finishing the turn may rewrite the messages before it, so compare from the end of the last of them.
    at = len(prompt.case.messages) - 1
    marked = closed.case.put(("messages", at), with_marked_text(closed.case.messages[at]))
    texts = render(model, marked.upto(at + 1), True).text, render(model, marked).text
    header, turn = (text[text.rfind(MARK) :] for text in texts)
    header_ids, turn_ids = model.encode(header), model.encode(turn)
    start = _reply_start(model, header, header_ids, turn, turn_ids) if all(MARK in it for it in texts) else None
    if start is None or closed.ids[len(closed.ids) - len(turn_ids) + start :] != turn_ids[start:]:
        raise RemedyError(f"the template does not start messages[{at + 1}] with its generation prompt")
    return prompt.ids[: len(prompt.ids) - len(header_ids) + start], turn_ids[start:]


def _reply_start(model: Model, prompt: str, prompt_ids: list[int], closed: str, closed_ids: list[int]) -> int | None:
    """A token that merges across the prompt's end is the reply's. Reasoning markup may be prefilled and then lost."""
    start = shared_length(prompt_ids, closed_ids)
    if closed.startswith(prompt) or not model.think_markup.sub("", model.decode(prompt_ids[start:])).strip():
        return start
    return None
