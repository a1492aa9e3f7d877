"""The usual recipe for a tool round: render a dummy conversation with and without the results, and subtract."""

from titofuzz.data.case import Case, Tool
from titofuzz.data.messages import calls_of, say
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_replies, lacks_tool_rounds
from titofuzz.properties.registry import register_property
from titofuzz.properties.tito.oracle import Cut, NoCut, cut_after_kept_prefix, specimen, true_bridge
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

_REAL = "Take the ids from the real conversation, as titofuzz.bridge does."
DIFFERS = Fault(
    "delta-differs",
    "the ids for a tool result depend on history that a dummy conversation lacks",
    _REAL,
    severity="warning",
    workaround="append with titofuzz.bridge",
)
NO_PREFIX = Fault(
    "dummy-rewritten",
    "a tool result changes the dummy conversation before it, so there is no suffix to take",
    _REAL,
    once=True,
    severity="warning",
    workaround="append with titofuzz.bridge",
)
MOVES = Fault(
    "text-moves",
    "a tool result moves text across the end of the call, so subtracting two renders gives no suffix",
    "Keep the sampled ids, and append the results as they follow a bare call, as titofuzz.bridge does.",
    severity="warning",
    workaround="append with titofuzz.bridge",
)
_SUBTRACT = """dummy, results = {dummy!r}, messages[{start}:{end}]
before = ids(dummy, tools)
after = ids(dummy + results, tools, add_generation_prompt=True)
real = ids(messages[:{end}], add_generation_prompt=True)
end = len(before) - {tail}  # just after the stop token
assert after[:end] == before[:end], (tokenizer.decode(before), tokenizer.decode(after))
suffix = after[end - 1 :]
assert real[-len(suffix) :] == suffix, (tokenizer.decode(suffix), tokenizer.decode(real))"""
_AS_LONG = """
assert len(after) - after.index({terminator}, end - 1) - 1 == {size}, "the real suffix is longer\""""
_MOVES = """before = ids(messages[:{start}])
after = ids(messages[:{end}], add_generation_prompt=True)
assert after[: len(before)] == before, (tokenizer.decode(before), tokenizer.decode(after))"""


def _lacks_cuts(model: Model) -> str | None:
    if reason := lacks_tool_rounds(model) or lacks_replies(model):
        return reason
    if all(true_bridge(turn) is NoCut.UNKNOWN for turn in specimen(model, "u1").turns):
        return "no stop token stands between a call and its result, so there is nothing to append to"
    return None


@register_property(
    "tool-delta",
    family="tito",
    uses=["rl"],
    inapplicable=_lacks_cuts,
    faults=[DIFFERS, NO_PREFIX, MOVES],
    is_costly=True,
)
def tool_delta(trial: Trial) -> Outcomes:
    """The suffix taken from a dummy conversation, with matching calls, equals the true bridge in the real one.

    Both are cut at the token that ends the call.
    """
    for turn in trial.some([it for it in trial.turns if it.has_results]):
        cut, span = true_bridge(turn), {"start": turn.index + 1, "end": turn.end}
        has_moved = cut is NoCut.MOVED or (isinstance(cut, Cut) and cut.has_moved_text)
        if has_moved and turn.next_prompt.ids[: len(turn.closed.ids)] != turn.closed.ids:
            sides = (side("before", turn.closed), side("after", turn.next_prompt))
            yield Violation(MOVES, script=_MOVES.format(**span), sides=sides)
        if has_moved or not isinstance(cut, Cut):
            continue
        # Without the tool list the dummy is much cheaper to render, and nearly always gives the same.
        if (dummy := _dummy(turn, None)) and cut_after_kept_prefix(dummy) == cut:
            yield HELD
        elif dummy := _dummy(turn, trial.case.tools):
            yield from _compared(turn, cut, dummy, span)


def _dummy(turn: Turn, tools: list[Tool] | None) -> Turn | None:
    calls = [{**it, "function": {**it["function"], "arguments": {"x": "dummy"}}} for it in calls_of(turn.message)]
    history = turn.model.dialect.express(Case([say("user", "dummy"), say("assistant", "", tool_calls=calls)]))
    messages = [*history.messages, *turn.following]
    dummy = Turn(Trial(turn.model, Case(messages, tools, turn.trial.case.kwargs)), 1, len(messages))
    return dummy if dummy.closed.ok and dummy.next_prompt.ok else None


def _compared(turn: Turn, cut: Cut, dummy: Turn, span: dict[str, int]) -> Outcomes:
    taken, closed = cut_after_kept_prefix(dummy), dummy.closed.ids
    end = len(closed) if dummy.stop is None else dummy.stop + 1
    script = _SUBTRACT.format(dummy=dummy.closed.case.messages, tail=len(closed) - end, **span)
    if taken and taken.bridge == cut.bridge:
        yield HELD
    elif taken:
        sides = [Side(label, [it.terminator, *it.bridge]) for label, it in (("dummy", taken), ("real", cut))]
        exactly = _AS_LONG.format(terminator=taken.terminator, size=len(cut.bridge))
        yield Violation(DIFFERS, script=script + exactly * (len(taken.bridge) < len(cut.bridge)), sides=sides)
    elif dummy.next_prompt.ids[:end] != closed[:end]:
        sides = [side("dummy", dummy.closed), side("with result", dummy.next_prompt)]
        yield Violation(NO_PREFIX, script=script, sides=sides)
