"""Why a longer conversation does not start with the ids of a shorter one."""

from collections.abc import Callable
from enum import Enum, auto

from titofuzz.data.case import Case
from titofuzz.data.messages import text_of
from titofuzz.data.sequences import shared_length, squeeze, starts_with
from titofuzz.models.markers import reads_as_ending
from titofuzz.models.renderer import Rendered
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
        return Rewrite.CLOSING if all(map(model.is_filler, rest)) and not _opens_turn(turn) else Rewrite.OPEN_HEADER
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
    """The rewrite goes away with the system text, tools or switches, which are written by the latest user turn."""
    case, model = turn.trial.case, turn.model
    if "switch" in turn.trial.traits and _only_marks_last_user(turn):
        return True
    lead = 1 if case.messages[0]["role"] in ("system", "developer") else 0
    if not (lead or case.tools is not None) or not model.dialect.instructions_follow_user:
        return False
    bare = Trial(model, Case(case.messages[lead:], None, case.kwargs))
    return _judge_again(bare, turn, judge, shift=lead) is not Rewrite.HISTORY


def _only_marks_last_user(turn: Turn) -> bool:
    """A later user turn changes only what follows the text of the user turn before it."""
    if not any(message["role"] == "user" for message in turn.following):
        return False
    before = turn.closed.text[: shared_length(turn.closed.text, turn.next_prompt.text)]
    asked = next(text_of(it) for it in reversed(turn.closed.case.messages) if it["role"] == "user")
    return before.rstrip(" \n/").endswith(asked.strip())


def _judge_again(trial: Trial, turn: Turn, judge: Judge, shift: int = 0) -> Rewrite | None:
    return judge(Turn(trial, turn.index - shift, turn.end - shift)) if turn.index > shift else None


def _opens_turn(turn: Turn) -> bool:
    """Whether the finished turn ends as a prompt does, in a header that may be all control tokens."""
    prompt: Rendered = turn.prompt
    last = [id for id in turn.closed.ids[(turn.stop or 0) + 1 :] if turn.model.token_text(id).strip()][-1:]
    return bool(last) and last[0] not in turn.model.stop_ids and last[0] in prompt.ids[-3:]
