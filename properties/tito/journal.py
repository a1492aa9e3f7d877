"""What happened in a rollout, as a print-out and as a script."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from titofuzz.data.case import Message
from titofuzz.models.model import Model
from titofuzz.properties.tito.faults import DECLINED, MISCREDITED, MUTATES
from titofuzz.properties.tito.oracle import Cut
from titofuzz.properties.tito.policy import Sample, Style
from titofuzz.properties.violation import Fault

_TOKENS_SHOWN = 14
_STYLES = {
    Style.CANONICAL: "",
    Style.SPLIT: ", with one token split in two",
    Style.SPACING: ", with compact JSON",
    Style.CUT_OFF: ", cut off at the length limit",
    Style.MID_CHARACTER: ", cut off inside a character",
}


class Started(NamedTuple):
    """A new sample, whose prompt is the render of the messages before `end`."""

    end: int
    size: int


class Rewrote(NamedTuple):
    messages: list[Message]


class Stepped(NamedTuple):
    at: int
    end: int
    sample: Sample
    is_altered: bool
    answers: list[Message]
    outcome: str


Event = Started | Rewrote | Stepped


def print_out(model: Model, events: Sequence[Event]) -> list[str]:
    lines = (line for event in events for line in _told(model, event))
    return [f"{number}. {line}" for number, line in enumerate(lines, 1)]


def _told(model: Model, event: Event) -> Iterator[str]:
    if isinstance(event, Started):
        yield f"a sample starts from a prompt of {event.size} ids"
    elif isinstance(event, Rewrote):
        yield "the environment rewrites the history"
    else:
        ids = event.sample.ids
        tokens = "│".join(repr(model.token_text(id))[1:-1] for id in ids[-_TOKENS_SHOWN:])
        yield f"the policy samples {'…' * (len(ids) > _TOKENS_SHOWN)}{tokens}{_STYLES[event.sample.style]}"
        roles = ", ".join(message["role"] for message in event.answers)
        yield f"the environment answers ({roles}), and the loop {event.outcome}"


def first_wrong_id(model: Model, at: int, result: list[int], expected: list[int]) -> str:
    got, wanted = (f"{it[at]} {model.token_text(it[at])!r}" if at < len(it) else "the end" for it in (result, expected))
    return f"id {at} is {got}, and should be {wanted}"


_STEP = """

def step(end, so_far, answered):
    arguments = [messages[:end], so_far, messages[end:answered], tools]
    given = copy.deepcopy(arguments)
    try:
        result = bridge(tokenizer, *given{keywords})
    except (Exception, SystemExit) as error:
        raise AssertionError(f"the loop raises {{error!r}}") from error
{unchanged}    return result

"""
_UNCHANGED = '    assert given == arguments, "the loop changes an argument"\n'
_VERDICT = """if result is not None:
    assert isinstance(result, list) and all(type(id) is int for id in result), "not a list of ids"
    assert all(0 <= id < len(tokenizer) for id in set(result) - set(so_far)), "not the tokenizer's ids"
if type(result).__name__ == "Fork":
    assert result == ids(messages[:{end}], add_generation_prompt=True), "not the template's prompt"
elif result is not None:
    assert result[: len(so_far)] == so_far, "the ids so far are not kept"
    added = result[len(so_far) :]
"""
_CLOSED = """    closed = next((at + 1 for at, id in enumerate(added) if id in {closers}), 0)
    assert closed and closed <= {most}, "the turn is not closed"
    added = added[closed:]
"""
_BRIDGE = """    expected = {bridge}  # what the template writes after the turn's terminator
    assert added == expected, (tokenizer.decode(added), tokenizer.decode(expected))"""
_MISCREDITED = """    mislabelled = {bridge}  # what the template writes, with one call's name on another's result
    assert added != mislabelled, tokenizer.decode(added)"""
_NO_BRIDGE = '    assert not added, "the template writes the answer before the end of this turn, so appending is wrong"'


def script(
    model: Model, source: str, keywords: dict[str, Any], events: Sequence[Event], cut: Cut | None, fault: Fault
) -> str:
    """Takes the same steps, and asserts all that the last one should meet."""
    unchanged = _UNCHANGED if fault is MUTATES else ""
    lines = [source + _STEP.format(keywords=f", **{keywords!r}" * bool(keywords), unchanged=unchanged)]
    for event in events:
        if isinstance(event, Started):
            lines.append(f"so_far = ids(messages[:{event.end}], add_generation_prompt=True)")
        elif isinstance(event, Rewrote):
            lines.append(f"messages = {event.messages!r}  # the history is rewritten")
        else:
            lines += [f"messages[{event.at}] = {event.sample.message!r}  # as parsed"] * event.is_altered
            lines.append(f"so_far = so_far + {event.sample.ids}  # sampled")
            lines.append(f"{'result' if event is events[-1] else 'so_far'} = step({event.at + 1}, so_far, {event.end})")
    last = events[-1]
    assert isinstance(last, Stepped)
    if fault is DECLINED:
        return "\n".join([*lines, 'assert result is not None, "the step is declined"'])
    verdict = _VERDICT.format(end=last.end)
    if cut and last.sample.is_cut_off:
        closers = sorted({cut.terminator, *model.stop_ids})
        verdict += _CLOSED.format(closers=closers, most=f"len(added) - {len(cut.bridge)}")
    ending = (_MISCREDITED if fault is MISCREDITED else _BRIDGE).format(bridge=cut.bridge) if cut else _NO_BRIDGE
    return "\n".join([*lines, verdict + ending])
