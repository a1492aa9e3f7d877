"""A scripted policy: the ids that a sampler could have emitted for a message."""

from enum import StrEnum
from typing import NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.sequences import shared_length
from titofuzz.properties.round_trip.samples import other_spacing
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn, first_of

_LONGEST_HEADER = 64
_TOKENS_SEARCHED = 48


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


def sample(turn: Turn, style: Style, header: int | None) -> Sample | None:
    """In the canonical style where the turn has no room for the other. `header` ends a turn that has no stop token."""
    ids, start = turn.closed.ids, _start(turn)
    if start is None or (turn.stop is None and header is None):
        return None
    reply = [*ids[start:], header] if turn.stop is None and header is not None else ids[start : (turn.stop or 0) + 1]
    if len(reply) < 2:
        return None
    styled = None
    if style is Style.SPLIT:
        styled = _split(turn, reply)
    elif style is Style.SPACING:
        styled = _respaced(turn, start, reply)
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


def _start(turn: Turn) -> int | None:
    """If finishing the turn rewrites what is before it, the reply follows the longest match of the prompt's end."""
    if turn.start is not None:
        return turn.start
    closed, ending = turn.closed.ids[: turn.stop][::-1], turn.prompt.ids[: -_LONGEST_HEADER - 1 : -1]
    places = (at for at, id in enumerate(closed) if ending and id == ending[0])
    best = max(places, key=lambda at: shared_length(closed[at : at + _LONGEST_HEADER], ending), default=None)
    if best is None or first_of(closed[:best], turn.model.stop_ids, 0) is not None:
        return None
    return len(closed) - best


def _split(turn: Turn, reply: list[int]) -> Sample | None:
    for at in range(len(reply) - 2, max(-1, len(reply) - _TOKENS_SEARCHED), -1):
        if halves := turn.model.halves_of(reply[at]):
            return Sample([*reply[:at], *halves, *reply[at + 1 :]], turn.message, Style.SPLIT)
    return None


def _respaced(turn: Turn, start: int, reply: list[int]) -> Sample | None:
    closed, compact = turn.closed.ids, other_spacing(turn.model, turn)
    if not compact or compact == closed or compact[:start] != closed[:start]:
        return None
    after = 0 if turn.stop is None else len(closed) - turn.stop
    return Sample([*compact[start : len(compact) - after], reply[-1]], turn.message, Style.SPACING)


def _cut_off(turn: Turn, reply: list[int], style: Style) -> Sample | None:
    """A call is cut just before its stop token, since half a call parses as none and would get no result."""
    model, slot = turn.model, turn.text_slot
    if slot and turn.shape == "reply" and (style is Style.CUT_OFF or not slot.value.isascii()):
        text = slot.value.strip()
        begins = model.decode(reply).rfind(text)
        for size in range(len(reply) - 2, max(0, len(reply) - _TOKENS_SEARCHED), -1) if begins >= 0 else ():
            written = model.decode(reply[:size])[begins:]
            is_partial = written.endswith("\ufffd") if style is Style.MID_CHARACTER else text.startswith(written)
            if written.strip() and written != text and is_partial:
                return Sample(reply[:size], slot.set(turn.closed.case, written).messages[-1], style)
    return Sample(reply[:-1], turn.message, style) if style is Style.CUT_OFF else None
