"""Each value is written in the notation around it. This is part of `well-formed`."""

import html
import re
from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import Path, to_json
from titofuzz.data.messages import arguments_of, calls_of
from titofuzz.data.sequences import shared_length, squeeze
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

_FOREIGN_QUOTE = re.compile(r"""[\[{](?:'|\\")""")
"""How a Python literal or doubly encoded JSON starts."""
_ENTITY = re.compile("&(?:#34|#39|quot|amp|lt|gt);")
_TOJSON = "Write the value with `tojson`."
PYTHON_REPR = Fault("python-repr", "{subject} is written as a Python literal", _TOJSON)
TOOLS_AS_REPR = Fault(
    "tools-as-repr",
    "a tool's schema, or part of it, is written as a Python literal, not as JSON",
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
TEXT_TWICE = Fault(
    "json-encoded-twice",
    "{subject} that is JSON already is encoded a second time",
    "Write a string as it is, and use `tojson` once on anything else.",
    severity="warning",
    excuse="the model only reads it, and nothing is lost",
    workaround="pass results as objects",
)
FOREIGN_ARGUMENTS = Fault(
    "arguments-not-converted",
    "arguments given as a JSON string are put as they are into a call that is not JSON",
    "Refuse a string, so that the caller parses it.",
    once=True,
    workaround="pass arguments as a dict",
)
FRAME_ESCAPED = Fault(
    "html-escaped",
    "quotes or brackets that the template itself writes come out as HTML entities",
    "Take out `| safe` or `| escape`: adding a string to such a value escapes the string.",
)
VALUE_ESCAPED = Fault(
    "html-escaped-value",
    "{subject} is written with HTML entities",
    "Write the value as it is, or make sure that the parser undoes this.",
    severity="warning",
    excuse="only the value's own characters are escaped, which can be undone",
    workaround="unescape it after parsing",
)
UNESCAPED = Fault("unescaped", "{subject} is put between quotes without being escaped", _TOJSON)


def _shows(
    trial: Trial, fault: Fault, role: str | None, field: str | None, excerpt: str, allowed: int = 0
) -> Violation:
    script = f"""rendered = "" if refuses(messages{trial.how}) else text(messages{trial.how})
assert rendered.count({excerpt!r}) <= {allowed}, rendered"""
    mark = shared_length(trial.whole.ids, trial.model.encode(trial.whole.text.rpartition(excerpt)[0]))
    return Violation(fault, role, field, script, [side("render", trial.whole)], mark, excerpt=excerpt)


def _structured_values(trial: Trial) -> Iterator[tuple[Fault, str, str, Path, Any]]:
    for at, message in enumerate(trial.case.messages):
        content = message.get("content", "")
        if not isinstance(content, str):
            yield PYTHON_REPR, message["role"], "content", ("messages", at, "content"), content
        elif message["role"] == "tool" and content.startswith('{"') and f": {to_json(content)}" not in trial.whole.text:
            # As the value of a key in the template's own JSON, a string has to be encoded.
            yield TEXT_TWICE, "tool", "content", ("messages", at, "content"), content
        for number, call in enumerate(calls_of(message)):
            path: Path = ("messages", at, "tool_calls", number, "function", "arguments")
            arguments = call["function"].get("arguments")
            if isinstance(arguments, str) and trial.dialect.arguments == "dict":
                yield TWICE, "assistant", "argument", path, arguments
            elif isinstance(arguments, dict) and not trial.dialect.pythonic_calls:
                yield PYTHON_REPR, "assistant", "argument", path, arguments
                for key, value in arguments.items():
                    if value is None or isinstance(value, bool | dict | list):
                        yield PYTHON_REPR, "assistant", "argument", (*path, key), value
    for at, tool in enumerate(trial.case.tools or ()) if _FOREIGN_QUOTE.search(trial.whole.text) else ():
        path, parameters = ("tools", at, "function", "parameters"), tool["function"].get("parameters", "")
        yield TEXT_TWICE, "tools", "tool", path, to_json(parameters)
        yield from ((TOOLS_AS_REPR, "tools", "tool", inner, it) for inner, it in _containers(parameters, path))


def _containers(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        yield path, value
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _containers(item, (*path, key))


def foreign_notation(trial: Trial) -> Outcomes:
    text = trial.whole.text
    for fault, role, field, path, value in _structured_values(trial):
        is_twice = fault in (TWICE, TEXT_TWICE)
        wrong = to_json(value)[role == "tools" : -1 if role == "tools" else None] if is_twice else str(value)
        wrong = wrong.upper() if fault is TOOLS_AS_REPR and wrong not in text else wrong
        if not wrong or wrong not in text or (value if is_twice else to_json(value)) == wrong:
            yield HELD
            continue
        # The template or another text may hold the same word, so count it with the value gone too.
        blank = (
            "{}" if fault is TWICE else type(held)() if isinstance(held := trial.case.get(path), dict | list) else ""
        )
        without = trial.variant(trial.case.put(path, blank))
        allowed = without.text.count(wrong)
        yield _shows(trial, fault, role, field, wrong, allowed) if without.ok and text.count(wrong) > allowed else HELD


def unconverted_arguments(trial: Trial) -> Outcomes:
    """A JSON string stands in the render as it was given, where the same arguments as a dict are not JSON."""
    for turn in trial.turns if "argument-form" in trial.traits and trial.dialect.arguments == "dict" else ():
        for number, call in enumerate(calls_of(turn.message)):
            given, path = call["function"].get("arguments"), ("messages", turn.index, "tool_calls", number)
            if isinstance(given, str) and arguments_of(call) and given in trial.whole.text:
                own = trial.variant(trial.case.put((*path, "function", "arguments"), arguments_of(call)))
                allowed = own.text.count(given)
                is_foreign = own.ok and squeeze(own.text).count(squeeze(given)) < trial.whole.text.count(given)
                is_repr = str(arguments_of(call)) in own.text  # Then the dict is what goes wrong.
                is_wrong = is_foreign and not is_repr
                yield _shows(trial, FOREIGN_ARGUMENTS, "assistant", "argument", given, allowed) if is_wrong else HELD


def html_entities(trial: Trial) -> Outcomes:
    found = _ENTITY.search(trial.whole.text)
    if not found:
        yield HELD
    if not found or any(found[0] in literal for literal in trial.model.clues.literals):
        return
    entity, character = found[0], html.unescape(found[0])
    holders = [slot for slot in trial.slots if isinstance(slot.value, str) and set(slot.value) & {character, "&"}]
    if not holders and entity not in repr(trial.case):
        yield _shows(trial, FRAME_ESCAPED, None, None, entity)
    for slot in holders if entity not in repr(trial.case) else ():
        if slot.is_text and entity not in trial.variant(slot.set(trial.case, "a")).text:
            yield _shows(trial, VALUE_ESCAPED, slot.role, slot.field, entity)


def unescaped(trial: Trial) -> Outcomes:
    for slot in trial.new_slots:
        value = slot.value
        if not (isinstance(value, str) and slot.field != "name" and ('"' in value or "\\" in value or "\n" in value)):
            continue
        openers = ('": "', '":"', '="') if '"' in value else ('": "', '":"')
        # The mark tells this slot from another that holds the same.
        shown = (it for it in openers if f'{it}{value}"' in trial.whole.text)
        words = ((it, word) for it in shown for marked, word in trial.marked.marks if marked == slot)
        opener = next((it for it, word in words if f'{it}{value}{word}"' in trial.marked.rendered.text), None)
        yield _shows(trial, UNESCAPED, slot.role, slot.field, f'{opener}{value}"') if opener else HELD


def notation_holds(trial: Trial) -> Outcomes:
    for check in (foreign_notation, unconverted_arguments, html_entities, unescaped):
        yield from check(trial)


NOTATION_FAULTS = [
    *(PYTHON_REPR, TOOLS_AS_REPR, TWICE, TEXT_TWICE, FOREIGN_ARGUMENTS),
    *(FRAME_ESCAPED, VALUE_ESCAPED, UNESCAPED),
]
