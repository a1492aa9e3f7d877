"""Appending to a finished turn."""

from dataclasses import replace

from titofuzz.data.sequences import starts_with
from titofuzz.properties.preconditions import lacks_later_turns, lacks_tool_rounds
from titofuzz.properties.prefix.rewrites import Rewrite, after_appending
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

_BRIDGE = "Until then, keep the sampled ids and append to them with titofuzz.bridge."
_KEEP = f"Render a turn the same way whatever follows it. {_BRIDGE}"
_FORK = "In RL, start a new sample at the rewrite; in SFT, train on one sample per turn (titofuzz.assistant_mask)."

_SHARED = {
    Rewrite.HISTORY: Fault(
        "history-rewritten",
        "appending {subject} changes the ids before it",
        _KEEP,
        workaround="append with titofuzz.bridge, and train on titofuzz.turn_samples",
    ),
    Rewrite.SEAM: Fault(
        "token-seam",
        "the turn's last token merges with {subject} that follows it",
        "End each turn with a control token.",
        "tokenizer",
        workaround="append with titofuzz.bridge, and train on titofuzz.turn_samples",
    ),
    Rewrite.OPEN_HEADER: Fault(
        "open-header",
        "a finished conversation ends in a new assistant header although add_generation_prompt is off",
        "Write the header only under `if add_generation_prompt`.",
        once=True,
        workaround="cut at the stop token, as titofuzz.assistant_mask does",
    ),
    Rewrite.CLOSING: Fault(
        "closing-token",
        "the whitespace or closing token at the end of a turn changes when something follows",
        "Cut at the stop token, as titofuzz.bridge does, not at the end of the shorter render.",
        once=True,
        severity="warning",
        excuse="the ids up to the stop token are kept",
        workaround="append with titofuzz.bridge",
    ),
    Rewrite.STOP: Fault(
        "stop-rewritten",
        "the stop token is rewritten once the turn is history",
        severity="note",
        excuse="the ids before the stop token are kept, and a closing token takes its place",
    ),
    Rewrite.INSTRUCTIONS: Fault(
        "instructions-move",
        "the system text, the tool list or a switch's instruction moves to the latest user turn",
        _FORK,
        once=True,
        severity="warning",
        excuse="every message stays in its place, and only instructions move",
        workaround="train on titofuzz.turn_samples",
    ),
}
_KEEP_CALL = f"Render a call the same way when its result follows; `titofuzz fix` offers an edit. {_BRIDGE}"
_AFTER_RESULT = _SHARED | {
    Rewrite.HISTORY: replace(_SHARED[Rewrite.HISTORY], remedy=_KEEP_CALL),
    Rewrite.REASONING: Fault(
        "reasoning-dropped",
        "appending a tool result drops the reasoning before it",
        _KEEP_CALL,
        workaround="append with titofuzz.bridge, and train on titofuzz.turn_samples",
    ),
    Rewrite.THINK_BLOCK: Fault(
        "think-block-dropped",
        "appending a tool result removes or adds the empty reasoning block before it",
        _KEEP_CALL,
        workaround="append with titofuzz.bridge, and train on titofuzz.turn_samples",
    ),
}
OLD_REASONING = Fault(
    "old-reasoning",
    "old reasoning is dropped after a later user turn or final reply",
    _FORK,
    severity="note",
    excuse="the same conversation without its reasoning keeps its prefix",
)
_AFTER_USER = _SHARED | {Rewrite.REASONING: OLD_REASONING, Rewrite.THINK_BLOCK: OLD_REASONING}


@register_property(
    "tool-prefix", family="prefix", uses=["rl"], inapplicable=lacks_tool_rounds, faults=_AFTER_RESULT.values()
)
def tool_prefix(trial: Trial) -> Outcomes:
    """Appending a turn's tool results, all at once, keeps the ids before them, in every round."""
    yield from _kept(trial, [it for it in trial.turns if it.has_results], _AFTER_RESULT)


@register_property(
    "turn-prefix",
    family="prefix",
    uses=["rl", "sft"],
    inapplicable=lacks_later_turns,
    faults=dict.fromkeys(_AFTER_USER.values()),
)
def turn_prefix(trial: Trial) -> Outcomes:
    """Appending a user or system turn keeps the ids before it."""
    turns = [it for it in trial.turns if it.following and all(answer["role"] != "tool" for answer in it.following)]
    yield from _kept(trial, turns, _AFTER_USER)


def _kept(trial: Trial, turns: list[Turn], faults: dict[Rewrite, Fault]) -> Outcomes:
    """Every turn is compared. To say why one differs takes more renders, and a long case mostly repeats the reason."""
    rendered = [turn for turn in turns if turn.next_prompt.ok]
    rewritten = [turn for turn in rendered if not starts_with(turn.next_prompt.ids, turn.closed.ids)]
    yield from [HELD] * (len(rendered) - len(rewritten))
    explained = rewritten if trial.scope.is_own_data else [*trial.some(rewritten[:-1]), *rewritten[-1:]]
    for turn in explained:
        yield _appended(turn, faults)


def _appended(turn: Turn, faults: dict[Rewrite, Fault]) -> Violation | None:
    rewrite = after_appending(turn)
    if rewrite is None:
        return HELD
    script = f"""before = ids(messages[:{turn.index + 1}])
after = ids(messages[:{turn.end}], add_generation_prompt=True)
assert after[: len(before)] == before, (tokenizer.decode(before), tokenizer.decode(after))"""
    sides = (side("before", turn.closed), side("after", turn.next_prompt))
    return Violation(faults[rewrite], turn.following[0]["role"], "message", script, sides)
