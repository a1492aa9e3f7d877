"""What a length limit cuts off."""

from typing import Any

from titofuzz.properties import HELD, Fault, Trial, Violation
from titofuzz.properties.turn import Turn
from titofuzz.properties.violation import Outcomes, side

_REMEDY = "Raise the limit, or leave these rows out."
NO_REPLY = Fault("no-reply-left", "the length limit leaves no reply to train on", _REMEDY, "config", once=True)
REPLY_CUT = Fault("reply-cut", "the length limit cuts off a reply and its stop token", _REMEDY, "config", once=True)
STOP_CUT = Fault("stop-cut", "the length limit cuts off just the last stop token", _REMEDY, "config", once=True)
PROMPT_CUT = Fault("prompt-cut", "the length limit cuts off the end of the prompt", _REMEDY, "config", once=True)
FAULTS = (NO_REPLY, REPLY_CUT, STOP_CUT, PROMPT_CUT)


def fits(trial: Trial, limit: int) -> Outcomes:
    """Every reply ends, stop token included, within the first `limit` ids."""
    whole = trial.whole
    if not whole.ok:
        return
    is_surely_short = whole.text.isascii() and len(whole.text) < limit
    fault, needed = _loss(trial, limit) if not is_surely_short and len(whole.ids) > limit else (None, 0)
    if fault is None:
        yield HELD
        return
    spare = len(whole.ids) - needed
    script = f'assert len(ids(messages{trial.how})) - {spare} <= {limit}, "the row does not fit"'
    details = [f"This row, the shortest of them, needs {needed:,} tokens, and the limit is {limit:,}."]
    yield Violation(fault, script=script, sides=[side("ids", whole)], mark=limit, details=details.copy)


def _loss(trial: Trial, limit: int) -> tuple[Fault | None, int]:
    replies = [at for at, message in enumerate(trial.case.messages) if at and message["role"] == "assistant"]
    if not replies:
        return PROMPT_CUT, len(trial.whole.ids)
    untyped: Any = trial
    first, last = (Turn(untyped, at, at + 1) for at in (replies[0], replies[-1]))
    ids = last.closed.ids
    # A stop token typed in the reply is not its end.
    stop = last.stop if last.stop is not None and all(map(trial.model.is_filler, ids[last.stop :])) else None
    needed = len(ids) if stop is None else stop + 1
    if needed <= limit:
        return None, needed
    if len(first.prompt.ids) >= limit:
        return NO_REPLY, needed
    return STOP_CUT if stop == limit else REPLY_CUT, needed
