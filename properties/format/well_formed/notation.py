"""Values are written in the notation around them."""

from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import Path, to_json
from titofuzz.data.messages import calls_of
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

_TOJSON = "Write the value with `tojson`."
PYTHON_REPR = Fault("python-repr", "{subject} is written as a Python literal", _TOJSON)
TOOLS_AS_REPR = Fault(
    "tools-as-repr", "a tool's schema is written as a Python literal, not as JSON", _TOJSON, once=True
)
TWICE = Fault(
    "double-encoded",
    "arguments given as a JSON string are encoded a second time",
    "Write them as they are if `arguments is string`.",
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
    tagged = trial.tagged
    for slot, tag in tagged.tags:
        if (
            tag in tagged.places
            and slot.field != "name"
            and ('"' in slot.value or "\\" in slot.value or "\n" in slot.value)
        ):
            openers = ('": "', '":"', '="') if '"' in slot.value else ('": "', '":"')
            opener = next((it for it in openers if f'{it}{slot.value}{tag}"' in tagged.rendered.text), None)
            raw = f'{opener}{slot.value}"'
            yield _shows(trial, UNESCAPED, slot.role, slot.field, raw) if opener and raw in trial.whole.text else HELD
