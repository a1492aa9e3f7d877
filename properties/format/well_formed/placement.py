"""Texts and results are written once, and in their place."""

from itertools import pairwise

from titofuzz.data.slots import Slot
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

_DISTINCTIVE_ID = 5
"""A shorter id could be in the render by chance."""
REORDERED = Fault(
    "reordered", "{subject} is written before something that came earlier", "Write things in the order given."
)
REPEATED = Fault("repeated", "{subject} is written more than once", "Write it once.")
MISCREDITED = Fault(
    "miscredited",
    "a tool result is labelled with another call's name or id",
    "Look the call up by `tool_call_id`, or refuse parallel calls.",
)


def _tagged_violation(trial: Trial, fault: Fault, slot: Slot, assertion: str, excerpt: str) -> Violation:
    script = f"""# The same conversation, with a tag after each text.
rendered = '' if refuses(**twin{trial.how}) else text(**twin{trial.how})
assert not rendered or {assertion}, rendered"""
    rendered = trial.tagged.rendered
    return Violation(
        fault, slot.role, slot.field, script, [side("tagged", rendered)], twin=rendered.case, excerpt=excerpt
    )


def reordered(trial: Trial) -> Outcomes:
    places = trial.tagged.places
    # Formats differ on where instructions go and on whether calls and results interleave.
    for field in ("content", "name"):
        shown = [(slot, tag) for slot, tag in trial.tagged.tags if slot.field == field and tag in places]
        shown = [(slot, tag) for slot, tag in shown if slot.role in ("user", "assistant", "tool")]
        for (earlier, before), (slot, after) in pairwise(shown):
            sorted_on_purpose = earlier.role == slot.role == "tool" and (
                "result-order" in trial.traits or "result-value" in trial.traits
            )
            if places[before] < places[after] or sorted_on_purpose or trial.tagged.rendered.text.count(after) > 1:
                yield HELD
            else:
                yield _tagged_violation(
                    trial, REORDERED, slot, f"rendered.find({before!r}) < rendered.find({after!r})", after
                )
    if places:
        yield HELD


def repeated(trial: Trial) -> Outcomes:
    """A template that asks for a verdict on the conversation may well quote from it."""
    tagged = trial.tagged
    for slot, tag in tagged.tags if tagged.repeats and not trial.dialect.is_for_another_task else ():
        if slot.field in ("content", "reasoning", "argument") and tagged.rendered.text.count(tag) > 1:
            yield _tagged_violation(trial, REPEATED, slot, f"rendered.count({tag!r}) <= 1", tag)


def miscredited(trial: Trial) -> Outcomes:
    """What labels a result stands between it and the turn or result before it."""
    tagged, messages = trial.tagged, trial.case.messages
    names = {slot.path[1:4:2]: tag for slot, tag in tagged.tags if slot.field == "name" and slot.role == "assistant"}
    if len(names) < 2 or "result-order" in trial.traits:
        return
    ids = {key: messages[key[0]]["tool_calls"][key[1]].get("id") for key in names}
    ids = {key: id for key, id in ids.items() if isinstance(id, str) and len(id) >= _DISTINCTIVE_ID}
    text = tagged.rendered.text
    for slot, tag in tagged.tags:
        if slot.role != "tool" or (end := tagged.places.get(tag)) is None:
            continue
        caller = next(at for at in range(slot.path[1], -1, -1) if messages[at]["role"] != "tool")
        own = (caller, slot.path[1] - caller - 1)
        start = max((at for at in tagged.places.values() if at < end), default=0)
        start = max([start, *(stop.end() for stop in trial.model.stop_text.finditer(text, start, end))][:2])
        label = text[start + 1 : end]
        suspects = [
            other
            for labels in (names, ids)
            if own in labels and labels[own] not in text[start:]
            for other in labels.values()
            if other in label
        ]
        if suspects:
            before_result = f"rendered.partition({tag!r})[0][-{len(label)}:]"
            yield _tagged_violation(trial, MISCREDITED, slot, f"{suspects[0]!r} not in {before_result}", tag)
        else:
            yield HELD
