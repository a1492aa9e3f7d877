"""Why a longer conversation does not start with the ids of a shorter one."""

from collections.abc import Callable
from enum import Enum, auto

from titofuzz.data.case import Case
from titofuzz.data.sequences import shared_length, squeeze, starts_with
from titofuzz.format.markers import MARKER, reads_as_ending
from titofuzz.properties.reasoning import bare_text
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn


class Rewrite(Enum):
    CLOSING = auto()
    """Only whitespace or control tokens after the reply."""
    OPEN_HEADER = auto()
    STOP = auto()
    SEAM = auto()
    REASONING = auto()
    THINK_BLOCK = auto()
    """Empty reasoning markup."""
    INSTRUCTIONS = auto()
    """Instructions are written by the latest user turn."""
    HISTORY = auto()


Judge = Callable[[Turn], Rewrite | None]
_BESIDE_REASONING = (Rewrite.CLOSING, Rewrite.OPEN_HEADER, Rewrite.STOP, Rewrite.THINK_BLOCK)


def after_appending(turn: Turn) -> Rewrite | None:
    """How the finished turn changes when the environment's answer is appended. None if it does not."""
    before, after, model = turn.closed, turn.next_prompt, turn.model
    if not after.ok or starts_with(after.ids, before.ids):
        return None
    at = shared_length(before.ids, after.ids)
    rest = before.ids[at:]
    if turn.stop is not None and at > turn.stop:
        if _opens_turn(turn):
            return Rewrite.OPEN_HEADER
        return Rewrite.CLOSING if all(map(model.is_filler, rest)) else Rewrite.HISTORY
    if at == turn.stop and after.ids[at:] and reads_as_ending(model.token_text(after.ids[at])):
        return Rewrite.STOP
    if at == turn.stop or (turn.stop is None and len(rest) < 8 and not model.decode(rest).strip()):
        return Rewrite.CLOSING
    if after.text.startswith(before.text):
        return Rewrite.SEAM
    kept = before.ids if turn.stop is None else before.ids[: turn.stop]
    return _inside(turn, model.decode(kept), model.decode(after.ids), after_appending)


def after_finishing(turn: Turn) -> Rewrite | None:
    """How the messages before a reply change when the reply is added. None if they do not."""
    if turn.start is not None:
        return None
    history = turn.trial.render(turn.index)
    shown = turn.prompt.text[: shared_length(turn.prompt.text, history.text)]
    return _inside(turn, shown, turn.closed.text, after_finishing)


def _inside(turn: Turn, before: str, after: str, judge: Judge) -> Rewrite:
    at = shared_length(before, after)
    near_markup = turn.model.think_markup.search(before, max(0, at - 24), at + 24)
    only_spacing = squeeze(after).startswith(squeeze(before))
    if (near_markup or not only_spacing) and bare_text(after, turn.model).startswith(bare_text(before, turn.model)):
        return Rewrite.THINK_BLOCK
    if thoughtless := turn.trial.thoughtless:
        remaining = _judge_again(thoughtless, turn, judge)
        if remaining is None or remaining in _BESIDE_REASONING:
            return Rewrite.REASONING
        return remaining
    return Rewrite.INSTRUCTIONS if _instructions_move(turn, judge) else Rewrite.HISTORY


def _instructions_move(turn: Turn, judge: Judge) -> bool:
    """The rewrite is confined to the latest user turn, or goes away with the instructions that are written there."""
    case, model = turn.trial.case, turn.model
    follow_user = model.dialect.instructions_follow_user
    if _parts_at_last_user(turn, judge, anywhere_in_it=follow_user):
        return True
    lead = 1 if case.messages[0]["role"] in ("system", "developer") else 0
    if not follow_user or not (lead or case.tools is not None or "repeated-text" in turn.trial.traits):
        return False
    bare = Trial(model, Case(turn.trial.tagged.rendered.case.messages[lead:], None, case.kwargs))
    return _judge_again(bare, turn, judge, shift=lead) is not Rewrite.HISTORY


def _parts_at_last_user(turn: Turn, judge: Judge, anywhere_in_it: bool) -> bool:
    """The two renders part after every message before the user's, before any after it, and lose none of them.

    Unless instructions are known to go there, they must part at words that follow the user's text.
    """
    tagged = turn.trial.tagged
    again = Turn(Trial(turn.model, tagged.rendered.case), turn.index, turn.end)
    before, after = (again.closed, again.next_prompt) if judge is after_appending else (again.prompt, again.closed)
    kept = before.text[: shared_length(before.text, after.text)]
    asked = max((at for at, it in enumerate(before.case.messages) if it["role"] == "user"), default=0)
    spoken = [
        (slot.path[1], tag)
        for slot, tag in tagged.tags
        if slot.role in ("user", "assistant", "tool") and slot.field == "content"
    ]
    shown = [(at, tag) for at, tag in spoken if tag in before.text]
    in_history = len(kept) < len(again.prompt.text.rstrip()) - len(turn.model.dialect.header)
    following = MARKER.sub("", before.text[len(kept) :].partition("zq")[0][: len(again.prompt.text) - len(kept)])
    has_words = any(map(str.isalpha, following.replace(MARKER.sub("", turn.model.dialect.header), "")))
    last_kept = asked - anywhere_in_it
    in_place = all(
        tag in after.text and (tag in kept) == (at <= last_kept)
        for at, tag in shown
        if (at, anywhere_in_it) != (asked, True)
    )
    return in_history and in_place and asked in dict(shown) and (anywhere_in_it or has_words)


def _judge_again(trial: Trial, turn: Turn, judge: Judge, shift: int = 0) -> Rewrite | None:
    return judge(Turn(trial, turn.index - shift, turn.end - shift)) if turn.index > shift else None


def _opens_turn(turn: Turn) -> bool:
    """Whether the finished turn ends as its own header does, which may be all control tokens."""
    ids, start = turn.closed.ids, turn.start or 0
    last = [id for id in ids[(turn.stop or 0) + 1 :] if turn.model.token_text(id).strip()][-1:]
    return bool(last) and last[0] not in turn.model.stop_ids and last[0] in ids[max(0, start - 3) : start]
