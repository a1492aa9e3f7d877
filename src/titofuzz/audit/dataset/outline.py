"""What is left of a row when its prose is cut out of its renders.

Rows differ mostly in text that the template copies. Two rows, or two turns, with the same outline were treated alike
by the template and the tokenizer, so the properties need to run on only one of them. Text that the template changes
in any way is not cut out, and so makes an outline of its own.
"""

import json
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from titofuzz.data.case import Case, Tool, to_json
from titofuzz.data.messages import calls_of
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length, starts_with
from titofuzz.data.slots import Slot, message_slots, slots_of
from titofuzz.format.markers import any_of
from titofuzz.models.model import Model

WHOLE_JSON = "json"
_SEAM_CHARS = 120
_FIRST_WORD = re.compile(r"^\s*\S*")
_NEEDS_ESCAPING = re.compile(r'["\\\n]')


class Prose(NamedTuple):
    """One value, parted into what a template should only copy and what it may act on."""

    runs: list[str]
    form: Hashable
    """The markers and the whitespace around the runs, or else the value's type."""


def values_of(case: Case, render: str) -> list[Slot]:
    """The slots, tools first as templates write them. A schema or arguments that show whole as JSON count as one."""
    values: list[Slot] = []
    for at, tool in enumerate(case.tools or ()):
        if text := _schema_in(render, tool):
            values.append(Slot(("tools", at), "tools", WHOLE_JSON, text))
        else:
            values += (it._replace(path=("tools", at, *it.path[2:])) for it in slots_of(Case([], [tool])))
    for at, message in enumerate(case.messages):
        slots = message_slots(message, at)
        for number, call in enumerate(calls_of(message)):
            path, given = ("messages", at, "tool_calls", number), call["function"].get("arguments")
            if given and (text := given if isinstance(given, str) else to_json(given)) in render:
                slots = [it for it in slots if it.path[:4] != path or it.field in ("name", "id")]
                name = next(place for place, it in enumerate(slots) if it.path[:4] == path)
                slots.insert(name + 1, Slot(path, "assistant", WHOLE_JSON, text))
        for key in ("name", "tool_call_id") if message["role"] == "tool" else ():
            if isinstance(message.get(key), str):
                slots.insert(0, Slot(("messages", at, key), "tool", "id", message[key]))
        values += slots
    return values


def _schema_in(render: str, tool: Tool) -> str | None:
    if (text := to_json(tool["function"])) in render:
        return text
    is_indented = f"{to_json(tool['function']['name'])},\n" in render
    texts = (json.dumps(tool, ensure_ascii=False, indent=indent) for indent in (4, 2) if is_indented)
    return next((text for text in texts if text in render), None)


def prose_of(slot: Slot, model: Model) -> Prose:
    value = slot.value
    if slot.field == "required" and isinstance(value, list):
        return Prose([str(name) for name in value], len(value))
    if not isinstance(value, str):
        is_number = type(value) in (int, float) and value
        return Prose([str(value)], type(value).__name__) if is_number else Prose([], repr(value))
    if slot.field == "type":
        return Prose([], value)
    if "outline markers" not in model.memo:
        markers = any_of([*model.dialect.markers, *model.dialect.think_markup])
        model.memo["outline markers"] = re.compile(f"({markers.pattern})")
    parts = model.memo["outline markers"].split(value)
    runs = [part.strip() for part in parts[::2]]
    if len(parts) == 1 and len(runs[0]) == len(value):
        return Prose(runs if value else [], bool(value))
    edges = [part.replace(run, "\0") if run else part for part, run in zip(parts[::2], runs, strict=True)]
    return Prose([run for run in runs if run], (*edges, *parts[1::2]))


def locate(text: str, runs: Iterable[str]) -> list[tuple[int, int] | None]:
    """Where each run is in a render, as it is or as JSON writes it. Each is first looked for after the one before."""
    spans: list[tuple[int, int] | None] = []
    at = 0
    for run in runs:
        start = text.find(run, at)
        if start < 0 and (start := text.find(run)) < 0:
            run = to_json(run)[1:-1]
            start = text.find(run, at)
            start = text.find(run) if start < 0 else start
        spans.append((start, start + len(run)) if start >= 0 else None)
        at = start + len(run) if start >= 0 else at
    return spans


def residue(text: str, runs: Sequence[str]) -> Hashable:
    """The text between the runs, with the number of the run that stood in each gap."""
    if not text:
        return ()
    parts: list[Hashable] = []
    at = 0
    for (start, end), number in sorted((span, number) for number, span in enumerate(locate(text, runs)) if span):
        # Between quotes, it matters whether a run was escaped and whether it had to be.
        quoting = text[start - 1 : start] == '"' and (
            end - start == len(runs[number]),
            frozenset(_NEEDS_ESCAPING.findall(runs[number])),
        )
        parts += (text[at:start], number, quoting, start < at)
        at = max(at, end)
    return *parts, text[at:]


def growth(model: Model, before: Rendered, after: Rendered, runs: Sequence[str]) -> Hashable:
    """How one render turns into the next."""
    if not (before.ok and after.ok):
        return before.failure, after.failure
    if not after.text.startswith(before.text):
        at = shared_length(before.text, after.text)
        return residue(before.text[at:], runs), residue(after.text[at:], runs)
    added = after.text[len(before.text) :]
    return _merges(model, before.text, added) and ("merges", added[:1].isalpha()), residue(added, runs)


def _merges(model: Model, before: str, added: str) -> bool:
    """Whether a token spans the join. No token reaches back over a control token, or on beyond a word."""
    *_, left = pieces = model.split_at_control_tokens(before[-_SEAM_CHARS:])
    left = pieces[-2] + left if len(pieces) > 1 else left[max(0, left.rstrip().rfind(" ")) :]
    right = _FIRST_WORD.findall(added[:_SEAM_CHARS])[0]
    return not starts_with(model.encode(left + right), model.encode(left))
