"""Texts, results, placeholders and tags are written once, and in their place."""

import re
from itertools import pairwise, product

from titofuzz.data.case import REMOVE
from titofuzz.data.messages import is_media_part
from titofuzz.data.sequences import shared_length
from titofuzz.data.slots import Slot
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.format.notation import NOTATION_FAULTS, notation_holds
from titofuzz.properties.preconditions import lacks_text
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial, Turn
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


def _marked_violation(trial: Trial, fault: Fault, slot: Slot, assertion: str, excerpt: str) -> Violation:
    script = f"""# The same conversation, with a mark after each text.
rendered = '' if refuses(**twin{trial.how}) else text(**twin{trial.how})
assert not rendered or {assertion}, rendered"""
    rendered = trial.marked.rendered
    return Violation(
        fault, slot.role, slot.field, script, [side("marked", rendered)], twin=rendered.case, excerpt=excerpt
    )


def reordered(trial: Trial) -> Outcomes:
    places = trial.marked.places
    # Formats differ on where instructions go and on whether calls and results interleave.
    for field in ("content", "name"):
        shown = [(slot, word) for slot, word in trial.marked.marks if slot.field == field and word in places]
        shown = [(slot, word) for slot, word in shown if slot.role in ("user", "assistant", "tool")]
        for (earlier, before), (slot, after) in pairwise(shown):
            sorted_on_purpose = earlier.role == slot.role == "tool" and (
                "result-order" in trial.traits or "result-value" in trial.traits
            )
            if places[before] < places[after] or sorted_on_purpose or trial.marked.rendered.text.count(after) > 1:
                yield HELD
            else:
                yield _marked_violation(
                    trial, REORDERED, slot, f"rendered.find({before!r}) < rendered.find({after!r})", after
                )
    if places:
        yield HELD


def repeated(trial: Trial) -> Outcomes:
    marked = trial.marked
    for slot, word in marked.marks if marked.repeats else ():
        if slot.field in ("content", "reasoning", "argument") and marked.rendered.text.count(word) > 1:
            yield _marked_violation(trial, REPEATED, slot, f"rendered.count({word!r}) <= 1", word)


def miscredited(trial: Trial) -> Outcomes:
    """What labels a result stands between it and the turn or result before it."""
    marked, messages = trial.marked, trial.case.messages
    names = {slot.path[1:4:2]: word for slot, word in marked.marks if slot.field == "name" and slot.role == "assistant"}
    if len(names) < 2 or "result-order" in trial.traits:
        return
    ids = {key: messages[key[0]]["tool_calls"][key[1]].get("id") for key in names}
    ids = {key: id for key, id in ids.items() if isinstance(id, str) and len(id) >= _DISTINCTIVE_ID}
    text = marked.rendered.text
    for slot, word in marked.marks:
        if slot.role != "tool" or (end := marked.places.get(word)) is None:
            continue
        caller = next(at for at in range(slot.path[1], -1, -1) if messages[at]["role"] != "tool")
        own = (caller, slot.path[1] - caller - 1)
        start = max((at for at in marked.places.values() if at < end), default=0)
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
            before_result = f"rendered.partition({word!r})[0][-{len(label)}:]"
            yield _marked_violation(
                trial,
                MISCREDITED,
                slot,
                f"{suspects[0]!r} not in {before_result}",
                label[label.index(suspects[0]) :] + word,
            )
        else:
            yield HELD


UNBALANCED = Fault(
    "unbalanced", "a tag around {subject} is opened and not closed, or the reverse", "Write both, once each."
)
PLACEHOLDERS = Fault(
    "placeholder-count",
    "an image, audio or video part of {subject} does not get exactly one placeholder",
    "Write one placeholder for each part, or refuse such parts in this role.",
    severity="warning",
    excuse="a single part in a user's message does get its placeholder",
    workaround="send media in user messages only",
    in_data="error",
)
_BALANCE = """rendered = text(messages[:{end}])[{start}:]
assert len(re.findall({opening!r}, rendered)) == rendered.count({closing!r}), rendered"""


def unbalanced(trial: Trial) -> Outcomes:
    """Each reply is judged alone, and so are the results that follow it. Instructions may well mention a lone tag."""
    for turn in trial.turns if _paired_tags(trial.model) and "marker-text" not in trial.traits else ():
        if not turn.extends_prompt or "<" in repr([turn.message, *turn.following]):
            continue
        ending, prompts = trial.framing.generation_prompt, (turn.prompt.text, turn.next_prompt.text)
        is_usual = bool(ending) and prompts[0].endswith(ending)
        opened = len(prompts[0]) - len(ending) if is_usual else shared_length(prompts[0], trial.render(turn.index).text)
        # Taking the generation prompt off spares a render. Only if that leaves a lone tag is it made.
        answered = prompts[1].removesuffix(ending) if turn.has_results else ""
        if not trial.thorough and answered != prompts[1] and not _lone_tag(turn, opened, answered):
            continue
        if lone := _lone_tag(turn, opened, trial.render(turn.end).text if turn.has_results else ""):
            role, start, opening, closing = lone
            end, field = (turn.end, "content") if role == "tool" else (turn.index + 1, turn.shape)
            script, rendered = (
                _BALANCE.format(end=end, start=start, opening=opening, closing=closing),
                trial.render(end),
            )
            yield Violation(UNBALANCED, role, field, script, [side("render", rendered)], len(rendered.ids) - 1)
            return


def _lone_tag(turn: Turn, opened: int, answered: str) -> tuple[str, int, str, str] | None:
    """The role in whose text it is, where that text starts, and the tag's opening and closing."""
    parts = [("assistant", turn.closed.text, opened)]
    parts += [("tool", answered, len(turn.closed.text))] * (bool(answered) and answered.startswith(turn.closed.text))
    for (role, text, start), (opening, closing) in product(parts, _paired_tags(turn.model)):
        if len(opening.findall(text, start)) == text.count(closing, start):
            continue
        if closing not in turn.model.dialect.think_closers or (role == "assistant" and _reasons(turn)):
            return role, start, opening.pattern, closing
    return None


def _reasons(turn: Turn) -> bool:
    """Whether the reply's reasoning is in the render. Without any, a template may write a lone closing tag."""
    thoughts = [
        word for slot, word in turn.trial.marked.marks if slot.path[1] == turn.index and slot.field == "reasoning"
    ]
    return any(word in turn.trial.marked.places for word in thoughts)


@per_model
def _paired_tags(model: Model) -> list[tuple[re.Pattern[str], str]]:
    """A pattern for `<call>` or `<call name=…`, and `</call>`. The vocabulary may have a half that is missing."""
    framing, written = model.framing(), model.dialect.markers
    around_text = framing.lead + framing.tail
    closings = {it for it in written if it.startswith("</") and it.endswith(">") and len(it) > len("</>")}
    closings |= {f"</{it[1:]}" for it in written} & model.control_ids.keys()
    # What frames every reply opens in the header or closes the turn, as `<s>` and `</s>` do.
    inner = (it for it in closings - model.closers if it in model.dialect.think_closers or it not in around_text)
    return [(re.compile(rf"<{re.escape(it[2:-1])}[ =>]"), it) for it in sorted(inner)]


def placeholders(trial: Trial) -> Outcomes:
    marker_of, text = dict(trial.dialect.media), trial.whole.text
    for at, message in enumerate(trial.case.messages) if "media" in trial.traits else ():
        # Where the message's text is lost too, `lossless` reports the parts as a whole.
        if not isinstance(message.get("content"), list) or any(it.path[1] == at for it in trial.marked.missing):
            continue
        for number, part in enumerate(message["content"]):
            if is_media_part(part) and repr(part) not in text and (marker := marker_of.get(part["type"])):
                without = trial.variant(trial.case.put(("messages", at, "content", number), REMOVE))
                if not without.ok or text.count(marker) == without.text.count(marker) + 1:
                    yield HELD
                    continue
                counts = (f"text({it}{trial.how}).count({marker!r})" for it in ("messages", "**twin"))
                script = "assert refuses(messages) or {} == {} + 1".format(*counts)
                sides = (side("case", trial.whole), side("without it", without))
                yield Violation(PLACEHOLDERS, message["role"], "message", script, sides, twin=without.case)


@register_property(
    "well-formed",
    family="format",
    inapplicable=lacks_text,
    faults=[*NOTATION_FAULTS, REORDERED, REPEATED, MISCREDITED, UNBALANCED, PLACEHOLDERS],
)
def well_formed(trial: Trial) -> Outcomes:
    """Values are in the notation around them, and texts, results, placeholders and tags are in their place.

    That rules out a Python repr, a doubly encoded or unescaped value, an HTML entity, repeated or reordered text, a
    result labelled with another call, and an unclosed tag.
    """
    if trial.whole.ok and (trial.like or trial).marked.places:
        yield from notation_holds(trial)
        for check in () if trial.like else (reordered, repeated, miscredited, unbalanced, placeholders):
            yield from check(trial)
