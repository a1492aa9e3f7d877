"""The tags of a tool call come in pairs."""

import re

from titofuzz.models.model import Model
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import Fault, Outcomes, Violation, side
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit

UNBALANCED = Fault(
    "unbalanced", "a tag in a tool call is opened and not closed, or the reverse", "Write both, once each."
)
_SCRIPT = """prompt = text(messages[:{index}], add_generation_prompt=True)
reply = text(messages[:{index} + 1]).removeprefix(prompt)
assert len(re.findall({opening!r}, reply)) == reply.count({closing!r}), reply"""


def unbalanced(trial: Trial) -> Outcomes:
    for turn in trial.turns if _call_tags(trial.model) else ():
        if turn.shape != "call" or not turn.extends_prompt or "<" in repr(turn.message):
            continue
        reply = turn.closed.text[len(turn.prompt.text) :]
        for opening, closing in _call_tags(trial.model):
            if len(re.findall(opening, reply)) != reply.count(closing):
                script = _SCRIPT.format(index=turn.index, opening=opening, closing=closing)
                sides = [side("finished", turn.closed)]
                yield Violation(UNBALANCED, "assistant", "call", script, sides, mark=len(turn.closed.ids) - 1)
                return


def _call_tags(model: Model) -> list[tuple[str, str]]:
    """Pairs that a conversation without calls never has: a pattern for `<call>` or `<call name=…`, and `</call>`."""
    if "call tags" not in model.memo:
        chat = fit(conversation("ua"), model.dialect)
        usual = model.render(chat).text + model.render(chat.upto(1), True).text
        markers = [it for it in model.dialect.markers if it not in usual and not model.think_markup.search(it)]
        paired = [marker for marker in markers if f"</{marker[1:]}" in markers]
        model.memo["call tags"] = [(rf"{re.escape(it[:-1])}[ =>]", f"</{it[1:]}") for it in paired]
    pairs: list[tuple[str, str]] = model.memo["call tags"]
    return pairs
