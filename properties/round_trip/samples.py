"""What a model samples, against what comes back when the conversation is rendered again."""

import json

from titofuzz.data.case import to_json
from titofuzz.data.messages import arguments_of, calls_of
from titofuzz.format.marks import mark
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_replies
from titofuzz.properties.registry import register_property
from titofuzz.properties.round_trip.alterations import ALTERATIONS, alteration
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

NON_CANONICAL = Fault(
    "non-canonical",
    "a sample with another token split or other JSON spacing does not survive re-encoding, as with every model",
    "Keep the sampled ids and append to them with titofuzz.bridge.",
    "tokenizer",
    severity="note",
    usual=True,
)


@register_property(
    "sample-roundtrip",
    family="round-trip",
    uses=["rl"],
    inapplicable=lacks_replies,
    faults=[*ALTERATIONS, NON_CANONICAL],
)
def sample_roundtrip(trial: Trial) -> Outcomes:
    """Sampled ids survive being decoded, parsed, rendered and encoded.

    The message that the sample was made from stands for the parse. Samples include other token splits and other
    JSON spacing.
    """
    turns = [it for it in trial.turns if trial.is_new(it.index) and (it.text_slot or it.shape == "call")]
    # A call without text can show only what holds for every model, and short cases are enough for that.
    is_short = trial.thorough or len(trial.case.messages) <= (2 if trial.case.tools else 3)
    for turn in trial.some([turn for turn in turns if turn.text_slot or is_short]):
        if turn.frame and turn.text_slot:
            yield _text_survives(turn, *turn.frame)
        if not is_short or turn.start is None:
            continue
        if other := other_split(trial.model, turn) or other_spacing(trial.model, turn):
            yield Violation(
                NON_CANONICAL,
                tier="hostile",
                script=f"sampled = {other!r}\n{_SURVIVES.format(end=turn.index + 1)}",
                sides=(Side("sampled", other), side("encoded again", turn.closed)),
            )


_HOLE = mark("reply")
_SURVIVES = 'assert ids(messages[:{end}]) == sampled, "encoding the conversation again changes the sampled ids"'


def _text_survives(turn: Turn, head: str, tail: str) -> Violation | None:
    model, slot = turn.model, turn.text_slot
    assert slot is not None
    sampled = head + slot.value + tail
    if sampled == turn.closed.text or model.encode(sampled) == turn.closed.ids:
        return HELD

    def send(text: str) -> str | None:
        again = model.render(slot.set(turn.closed.case, text)).text
        return again[len(head) : len(again) - len(tail)] if again.startswith(head) and again.endswith(tail) else None

    script = f"""reply = {slot.value!r}
marked = copy.deepcopy(messages[:{turn.index + 1}])
marked{"".join(f"[{step!r}]" for step in slot.path[1:])} = {_HOLE!r}
sampled = tokenizer.encode(text(marked).replace({_HOLE!r}, reply), add_special_tokens=False)
{_SURVIVES.format(end=turn.index + 1)}"""
    sides = (Side("sampled", model.encode(sampled)), side("encoded again", turn.closed))
    fault = alteration(model, slot.value, send)
    return Violation(fault, "assistant", "content", script, sides, path=slot.path)


def other_split(model: Model, turn: Turn) -> list[int] | None:
    """The finished turn's ids with one token of the reply spelled as two."""
    ids = turn.closed.ids
    for at in range(turn.start or 0, min(len(ids), (turn.start or 0) + 8)):
        if halves := model.halves_of(ids[at]):
            return [*ids[:at], *halves, *ids[at + 1 :]]
    return None


def other_spacing(model: Model, turn: Turn) -> list[int] | None:
    """The finished turn's ids with a call's arguments as compact JSON."""
    for call in calls_of(turn.message)[:1]:
        arguments = arguments_of(call)
        head, spaced, tail = turn.closed.text.rpartition(to_json(arguments))
        if spaced and arguments and isinstance(call["function"]["arguments"], dict):
            return model.encode(head + json.dumps(arguments, ensure_ascii=False, separators=(",", ":")) + tail)
    return None
