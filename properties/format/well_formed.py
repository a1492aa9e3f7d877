"""Values are written in the notation around them, and in their place."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from titofuzz.data.case import Path, to_json
from titofuzz.data.messages import calls_of
from titofuzz.data.slots import Slot
from titofuzz.format import specimens
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_text
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

_TOJSON = "Write the value with `tojson`."
PYTHON_REPR = Fault("python-repr", "{subject} is written as a Python literal", _TOJSON)
TOOLS_AS_REPR = Fault(
    "tools-as-repr",
    "a tool's schema is written as a Python literal, not as JSON",
    _TOJSON,
    once=True,
    severity="warning",
    excuse="only the declaration is affected, which no parser reads",
    workaround="keep the model's own notation",
)
TWICE = Fault(
    "double-encoded",
    "arguments given as a JSON string are encoded a second time",
    "Write them as they are if `arguments is string`.",
    workaround="pass arguments as a dict",
)
UNESCAPED = Fault("unescaped", "{subject} is put between quotes without being escaped", _TOJSON)


def _shows(trial: Trial, fault: Fault, role: str, field: str, excerpt: str, allowed: int = 0) -> Violation:
    script = f"""rendered = "" if refuses(messages{trial.how}) else text(messages{trial.how})
assert rendered.count({excerpt!r}) <= {allowed}, rendered"""
    return Violation(fault, role, field, script, [side("render", trial.whole)], excerpt=excerpt)


def _structured_values(trial: Trial) -> Iterator[tuple[Fault, str, str, Path, Any]]:
    for at, message in enumerate(trial.case.messages):
        content = message.get("content", "")
        if not isinstance(content, str):
            yield PYTHON_REPR, message["role"], "content", ("messages", at, "content"), content
        for number, call in enumerate(calls_of(message)):
            path, arguments = (
                ("messages", at, "tool_calls", number, "function", "arguments"),
                call["function"].get("arguments"),
            )
            if isinstance(arguments, str) and trial.dialect.arguments == "dict":
                yield TWICE, "assistant", "argument", path, arguments
            elif isinstance(arguments, dict) and not trial.dialect.pythonic_calls:
                yield PYTHON_REPR, "assistant", "argument", path, arguments
                for key, value in arguments.items():
                    if value is None or isinstance(value, bool | dict | list):
                        yield PYTHON_REPR, "assistant", "argument", (*path, key), value
    for at, tool in enumerate(trial.case.tools or ()):
        yield (
            TOOLS_AS_REPR,
            "tools",
            "tool",
            ("tools", at, "function", "parameters"),
            tool["function"].get("parameters", ""),
        )


def foreign_notation(trial: Trial) -> Outcomes:
    text = trial.whole.text
    for fault, role, field, path, value in _structured_values(trial):
        wrong = to_json(value) if fault is TWICE else str(value)
        if not wrong or wrong not in text or (fault is not TWICE and wrong == to_json(value)):
            yield HELD
            continue
        # The template or another text may hold the same word, so count it with the value gone too.
        blank = "{}" if fault is TWICE else {} if isinstance(value, dict) else [] if isinstance(value, list) else ""
        without = trial.variant(trial.case.put(path, blank))
        allowed = without.text.count(wrong)
        yield _shows(trial, fault, role, field, wrong, allowed) if without.ok and text.count(wrong) > allowed else HELD


def unescaped(trial: Trial) -> Outcomes:
    marked = trial.marked
    for slot, word in marked.marks:
        if (
            word in marked.places
            and slot.field != "name"
            and ('"' in slot.value or "\\" in slot.value or "\n" in slot.value)
        ):
            openers = ('": "', '":"', '="') if '"' in slot.value else ('": "', '":"')
            opener = next((it for it in openers if f'{it}{slot.value}{word}"' in marked.rendered.text), None)
            raw = f'{opener}{slot.value}"'
            yield _shows(trial, UNESCAPED, slot.role, slot.field, raw) if opener and raw in trial.whole.text else HELD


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
            yield _marked_violation(trial, MISCREDITED, slot, f"{suspects[0]!r} not in {before_result}", word)
        else:
            yield HELD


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


@per_model
def _call_tags(model: Model) -> list[tuple[str, str]]:
    """Pairs that a conversation without calls never has: a pattern for `<call>` or `<call name=…`, and `</call>`."""
    framing = model.framing()
    usual = framing.render(specimens.user, specimens.reply).text + framing.render(specimens.user).text
    markers = [it for it in model.dialect.markers if it not in usual and not model.think_markup.search(it)]
    return [(rf"{re.escape(it[:-1])}[ =>]", f"</{it[1:]}") for it in markers if f"</{it[1:]}" in markers]


@register_property(
    "well-formed",
    family="format",
    inapplicable=lacks_text,
    faults=[PYTHON_REPR, TWICE, UNESCAPED, REORDERED, REPEATED, MISCREDITED, TOOLS_AS_REPR, UNBALANCED],
)
def well_formed(trial: Trial) -> Outcomes:
    """No Python repr, doubly encoded or unescaped value, repeated or reordered text, or miscredited result."""
    if not trial.whole.ok or not trial.marked.places:
        return
    yield from foreign_notation(trial)
    yield from unescaped(trial)
    yield from reordered(trial)
    yield from repeated(trial)
    yield from miscredited(trial)
    yield from unbalanced(trial)
