"""Why a longer conversation does not start with the ids of a shorter one."""

from collections.abc import Callable
from enum import Enum, auto

from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length, squeeze, starts_with
from titofuzz.format.markers import MARKER
from titofuzz.format.marks import MARK
from titofuzz.properties.reasoning import bare_text, is_reasoning
from titofuzz.properties.trial import Trial, Turn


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


type Judge = Callable[[Turn], Rewrite | None]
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
    if at == turn.stop and after.ids[at:] and model.token_text(after.ids[at]) in model.closers:
        return Rewrite.STOP
    if at == turn.stop or (turn.stop is None and all(model.token_text(id).isspace() for id in rest)):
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


def _renders_compared(turn: Turn, judge: Judge) -> tuple[Rendered, Rendered]:
    return (turn.closed, turn.next_prompt) if judge is after_appending else (turn.prompt, turn.closed)


def _inside(turn: Turn, before: str, after: str, judge: Judge) -> Rewrite:
    if bare_text(after, turn.model).startswith(bare_text(before, turn.model)) and _parts_at_markup(turn, before, after):
        return Rewrite.THINK_BLOCK
    if thoughtless := turn.trial.thoughtless:
        again = Turn(thoughtless, turn.index, turn.end)
        remaining = judge(again)
        if remaining is not None and remaining not in _BESIDE_REASONING:
            return remaining
        return Rewrite.REASONING if _only_drops_reasoning(turn, again, judge) else Rewrite.HISTORY
    return Rewrite.INSTRUCTIONS if _instructions_move(turn, judge) else Rewrite.HISTORY


def _parts_at_markup(turn: Turn, before: str, after: str) -> bool:
    """The texts differ in reasoning markup, or in the whitespace that touches some."""
    at, markup = shared_length(before, after), turn.model.dialect.think_markup
    touches = before[:at].rstrip().endswith(markup) or before[at:].lstrip().startswith(markup)
    return touches or not squeeze(after).startswith(squeeze(before))


def _only_drops_reasoning(turn: Turn, thoughtless: Turn, judge: Judge) -> bool:
    """The longer render is what it would be had the reasoning that it lacks never been there."""
    model, trial, after = turn.model, turn.trial, _renders_compared(turn, judge)[1]
    if after.text == _renders_compared(thoughtless, judge)[1].text or "marker-text" in trial.traits:
        return True
    marked = Turn(Trial(model, trial.marked.rendered.case), turn.index, turn.end)
    shorter, longer = (it.text for it in _renders_compared(marked, judge))
    thoughts = [(slot, word) for slot, word in trial.marked.marks if is_reasoning(slot, trial.case, model)]
    dropped = [slot for slot, word in thoughts if word in shorter and word not in longer]
    case = after.case
    for slot in dropped:
        case = slot.set(case, "")
    return bool(dropped) and bare_text(model.render(case, after.prompt).text, model) == bare_text(after.text, model)


def _instructions_move(turn: Turn, judge: Judge) -> bool:
    """The rewrite is confined to the latest user turn, or goes away with the instructions that are written there."""
    case, model = turn.trial.case, turn.model
    follow_user = model.dialect.instructions_follow_user
    if _parts_at_last_user(turn, judge, anywhere_in_it=follow_user):
        return True
    lead = 1 if case.messages[0]["role"] in ("system", "developer") else 0
    if not follow_user or not (lead or case.tools is not None or "repeated-text" in turn.trial.traits):
        return False
    bare = Trial(model, Case(turn.trial.marked.rendered.case.messages[lead:], None, case.kwargs))
    return turn.index <= lead or judge(Turn(bare, turn.index - lead, turn.end - lead)) is not Rewrite.HISTORY


def _parts_at_last_user(turn: Turn, judge: Judge, anywhere_in_it: bool) -> bool:
    """The two renders part after every message before the user's, before any after it, and lose none of them.

    Unless the system text or tool list is known to go there, they must part at words that follow the user's text.
    """
    marked, header = turn.trial.marked, turn.framing.header.strip()
    again = Turn(Trial(turn.model, marked.rendered.case), turn.index, turn.end)
    before, after = _renders_compared(again, judge)
    kept = before.text[: shared_length(before.text, after.text)]
    asked = max((at for at, it in enumerate(before.case.messages) if it["role"] == "user"), default=0)
    shown = [
        (slot.path[1], word)
        for slot, word in marked.marks
        if slot.role in ("user", "assistant", "tool") and slot.field in ("content", "name") and word in before.text
    ]
    in_history = len(kept) < len(again.prompt.text.rstrip()) - len(header)
    following = MARKER.sub("", MARK.split(before.text[len(kept) : len(again.prompt.text)])[0])
    has_words = any(map(str.isalpha, following.replace(MARKER.sub("", header), "")))
    in_place = all(
        word in after.text and (word in kept) == (at <= asked - anywhere_in_it)
        for at, word in shown
        if (at, anywhere_in_it) != (asked, True)
    )
    return in_history and in_place and asked in dict(shown) and (anywhere_in_it or has_words)


def _opens_turn(turn: Turn) -> bool:
    """Whether what follows the stop token ends the generation prompt too, although none was asked for."""
    tail = squeeze(turn.model.decode(turn.closed.ids[(turn.stop or 0) + 1 :]))
    return bool(tail) and not turn.model.stop_text.search(tail) and squeeze(turn.prompt.text).endswith(tail)
