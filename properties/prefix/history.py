"""Appending to a finished turn."""

from titofuzz.format.dialect import Support
from titofuzz.models.model import Model
from titofuzz.properties.prefix.rewrites import Rewrite, after_appending
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn, lacks_replies
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

_BRIDGE = "Until then, keep the sampled ids and append to them with titofuzz.bridge."
_KEEP = f"Render a turn the same way whatever follows it. {_BRIDGE}"
_FORK = "In RL, start a new sample at the rewrite; in SFT, train on one sample per turn (titofuzz.assistant_mask)."

_SHARED = {
    Rewrite.HISTORY: Fault("history-rewritten", "appending {subject} changes the ids before it", _KEEP),
    Rewrite.SEAM: Fault(
        "token-seam",
        "the turn's last token merges with {subject} that follows it",
        "End each turn with a control token.",
        "tokenizer",
    ),
    Rewrite.OPEN_HEADER: Fault(
        "open-header",
        "a finished conversation ends in a new assistant header although add_generation_prompt is off",
        "Write the header only under `if add_generation_prompt`.",
        once=True,
    ),
    Rewrite.CLOSING: Fault(
        "closing-token",
        "the whitespace or closing token at the end of a turn changes when something follows",
        "Cut at the stop token, as titofuzz.bridge does, not at the end of the shorter render.",
        once=True,
        severity="warning",
    ),
    Rewrite.STOP: Fault("stop-rewritten", "the stop token is rewritten once the turn is history", severity="note"),
    Rewrite.INSTRUCTIONS: Fault(
        "instructions-move",
        "the system text, the tool list or a switch's instruction moves to the latest user turn",
        _FORK,
        once=True,
        severity="warning",
    ),
}
_AFTER_RESULT = _SHARED | {
    Rewrite.REASONING: Fault("reasoning-dropped", "appending a tool result drops the reasoning before it", _KEEP),
    Rewrite.THINK_BLOCK: Fault(
        "think-block-dropped", "appending a tool result removes or adds the empty reasoning block before it", _KEEP
    ),
}
OLD_REASONING = Fault(
    "old-reasoning", "old reasoning is dropped after a later user turn or final reply", _FORK, severity="note"
)
_AFTER_USER = _SHARED | {Rewrite.REASONING: OLD_REASONING, Rewrite.THINK_BLOCK: OLD_REASONING}


def lacks_tool_rounds(model: Model) -> str | None:
    dialect = model.dialect
    if dialect.has_epilogue:
        return lacks_replies(model)
    for support, what in ((dialect.calls, "tool calls"), (dialect.results, "tool results")):
        if support is Support.PARTIAL:
            return f"{what} do not reach the ids; see lossless and renders"
        if support is not Support.SUPPORTED:
            return f"the template {'refuses' if support is Support.REFUSED else 'ignores'} {what}"
    return None


def lacks_later_turns(model: Model) -> str | None:
    takes_more = model.dialect.multi_turn is Support.SUPPORTED
    return lacks_replies(model) or (
        None if takes_more else "the template does not render a whole conversation of two turns"
    )


@register_property(
    "tool-prefix", family="prefix", uses=["rl"], inapplicable=lacks_tool_rounds, faults=_AFTER_RESULT.values()
)
def tool_prefix(trial: Trial) -> Outcomes:
    """Appending a turn's tool results, all at once, keeps the ids before them, in every round."""
    for turn in trial.turns:
        if turn.following and all(message["role"] == "tool" for message in turn.following) and turn.next_prompt.ok:
            yield _appended(turn, _AFTER_RESULT)


@register_property(
    "turn-prefix",
    family="prefix",
    uses=["rl", "sft"],
    inapplicable=lacks_later_turns,
    faults=dict.fromkeys(_AFTER_USER.values()),
)
def turn_prefix(trial: Trial) -> Outcomes:
    """Appending a user or system turn keeps the ids before it."""
    for turn in trial.turns:
        if turn.following and all(message["role"] != "tool" for message in turn.following) and turn.next_prompt.ok:
            yield _appended(turn, _AFTER_USER)


def _appended(turn: Turn, faults: dict[Rewrite, Fault]) -> Violation | None:
    rewrite = after_appending(turn)
    if rewrite is None:
        return HELD
    script = f"""before = ids(messages[:{turn.index + 1}])
after = ids(messages[:{turn.end}], add_generation_prompt=True)
assert after[: len(before)] == before, (tokenizer.decode(before), tokenizer.decode(after))"""
    sides = (side("before", turn.closed), side("after", turn.next_prompt))
    return Violation(faults[rewrite], turn.following[0]["role"], "message", script, sides)
