"""A scripted policy: the ids that a sampler could have emitted for a message."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.models.model import Model
from titofuzz.properties.round_trip.samples import other_spacing
from titofuzz.properties.trial import Trial, Turn


class Style(StrEnum):
    CANONICAL = "canonical"
    SPLIT = "other-split"
    SPACING = "other-spacing"
    CUT_OFF = "cut-off"
    MID_CHARACTER = "mid-character"


class Sample(NamedTuple):
    ids: list[int]
    message: Message
    """What a parser makes of the ids."""
    style: Style = Style.CANONICAL

    @property
    def is_cut_off(self) -> bool:
        return self.style in (Style.CUT_OFF, Style.MID_CHARACTER)


def sample(turn: Turn, style: Style) -> Sample | None:
    """In the canonical style where the turn has no room for the other. None if it has no start or no stop."""
    reply = turn.sampled
    if reply is None or turn.located is None or len(reply) < 2:
        return None
    styled = None
    if style is Style.SPLIT:
        styled = _split(turn, reply)
    elif style is Style.SPACING:
        styled = _respaced(turn, turn.located[0], reply)
    elif style is not Style.CANONICAL:
        styled = _cut_off(turn, reply, style)
        # Cut just after a closing token that its text spells, a reply cannot be told from a finished one.
        if styled and styled.ids[-1] in turn.model.added_tokens and "marker-text" in turn.trial.traits:
            styled = None
    return styled or Sample(reply, turn.message)


def with_room_for(style: Style, trial: Trial) -> Case:
    """A reply of one letter has no other split and no half character. The very same object if nothing changes."""
    # The second is so rare a character that vocabularies spell it in bytes.
    text = {Style.SPLIT: None if trial.model.stand_in else "the", Style.MID_CHARACTER: "a\U0002000b"}.get(style)
    case = trial.case
    for turn in trial.turns if text else ():
        if turn.following and turn.shape == "reply" and turn.text_slot and len(turn.text_slot.value) == 1:
            case = turn.text_slot.set(case, text)
    return case


def _split(turn: Turn, reply: list[int]) -> Sample | None:
    for at in reversed(range(len(reply) - 1)):
        if halves := turn.model.halves_of(reply[at]):
            return Sample([*reply[:at], *halves, *reply[at + 1 :]], turn.message, Style.SPLIT)
    return None


def _respaced(turn: Turn, start: int, reply: list[int]) -> Sample | None:
    closed, compact = turn.closed.ids, other_spacing(turn.model, turn)
    if not compact or compact == closed or compact[:start] != closed[:start]:
        return None
    after = 0 if turn.stop is None else len(closed) - turn.stop
    return Sample([*compact[start : len(compact) - after], reply[-1]], turn.message, Style.SPACING)


def _cut_sizes(model: Model, reply: list[int], style: Style) -> Iterator[int]:
    """Longest first. Only a token that is a fragment itself can end inside a character."""
    sizes = reversed(range(1, len(reply) - 1))
    return (it for it in sizes if style is Style.CUT_OFF or "\ufffd" in model.decode(reply[it - 1 : it]))


def _cut_off(turn: Turn, reply: list[int], style: Style) -> Sample | None:
    """A call is cut just before its stop token, since half a call parses as none and would get no result."""
    model, slot = turn.model, turn.text_slot
    if slot and turn.shape == "reply" and (style is Style.CUT_OFF or not slot.value.isascii()):
        text = slot.value.strip()
        begins = model.decode(reply).rfind(text)
        for size in _cut_sizes(model, reply, style) if begins >= 0 else ():
            written = model.decode(reply[:size])[begins:]
            is_partial = written.endswith("\ufffd") if style is Style.MID_CHARACTER else text.startswith(written)
            if written.strip() and written != text and is_partial:
                return Sample(reply[:size], slot.set(turn.closed.case, written).messages[-1], style)
    return Sample(reply[:-1], turn.message, style) if style is Style.CUT_OFF else None
