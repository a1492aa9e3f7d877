"""Ways to change one thing in a case. Each gives twins, whose ids should differ from the case's own."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from titofuzz.data.case import REMOVE, Case, to_json
from titofuzz.data.messages import calls_of
from titofuzz.data.slots import Slot
from titofuzz.format.markers import MARKER
from titofuzz.format.marks import fresh_marks
from titofuzz.properties.trial import Trial

_PIECE = re.compile(rf"{MARKER.pattern}|\w+|\s+|.", re.VERBOSE | re.DOTALL)
_MAX_PIECES = 8


class Change(NamedTuple):
    what: str
    """One of value, type, edges, form, piece, role and order."""
    twin: Case
    span: tuple[int, int] = (0, 0)
    """For a piece, where in the text it is."""


def value_changes(case: Case, slot: Slot) -> Iterator[Change]:
    """The whole value is replaced, so equal ids mean that none of it shows."""
    value = slot.value
    if slot.field == "required":
        yield Change("value", slot.set(case, []))
    elif slot.field == "type":
        yield Change("value", slot.set(case, "boolean" if value != "boolean" else "string"))
    elif slot.field == "id":
        yield Change("value", slot.set(case, value[:-1] + ("y" if value.endswith("z") else "z")))
    elif isinstance(value, str):
        yield Change("value", slot.set(case, _other_text(case, slot)))
        if slot.describes_parameter and value.strip():  # Another description may show where this one does not.
            yield Change("value", slot.set(case, ""))
    else:
        yield Change("value", slot.set(case, _other_value(value)))


def typed_changes(case: Case, slot: Slot) -> Iterator[Change]:
    value = slot.value
    if slot.field != "argument":
        return
    if not value:
        yield Change("value" if value is not None else "type", case.put(slot.path, REMOVE))
    if not isinstance(value, str):
        if value in (0, False):
            yield Change("value", slot.set(case, ""))
        for text in dict.fromkeys([to_json(value), str(value)]):
            yield Change("type", slot.set(case, text))


def text_edits(text: str, shown_in: str) -> Iterator[tuple[str, str, tuple[int, int]]]:
    """Parts of a text are taken out, most of all around the first character that the render lacks.

    Each is a `Change` with the shorter text in place of its twin, since few are tried.
    """
    if text != text.strip():
        yield "edges", text.strip(), (0, 0)
    if not unicodedata.is_normalized("NFC", text):
        yield "form", unicodedata.normalize("NFC", text), (0, 0)
        return
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    pieces = [match.span() for match in _PIECE.finditer(text, start, end)]
    if len(pieces) > _MAX_PIECES:
        shown = _longest_shown_prefix(text, shown_in)
        first = next((at for at, (_, stop) in enumerate(pieces) if stop > shown), len(pieces) // 2)
        pieces = sorted({pieces[0], *pieces[first : first + 3], pieces[-1]})
    for left, right in pieces:
        # A word may be lost whole, or lose only its end. A marker in pieces is no longer the same marker.
        for cut in dict.fromkeys([left] if MARKER.fullmatch(text, left, right) else [right - 1, left]):
            if (shorter := text[:cut] + text[right:]).strip():
                yield "piece", shorter, (cut, right)


def structure_changes(case: Case, index: int) -> Iterator[Change]:
    messages, message = case.messages, case.messages[index]
    calls = calls_of(message)
    if len(calls) > 1 and calls[0]["function"]["name"] != calls[1]["function"]["name"]:
        swapped = [{**calls[0], "function": calls[1]["function"]}, {**calls[1], "function": calls[0]["function"]}]
        yield Change("order", case.put(("messages", index, "tool_calls"), [*swapped, *calls[2:]]))
    is_last_result = message["role"] == "tool" and (index + 1 == len(messages) or messages[index + 1]["role"] != "tool")
    if message.get("content") and (is_last_result or (message["role"] in ("assistant", "system") and not calls)):
        for role in ("user", "assistant") if message["role"] == "tool" else ("user",):
            yield Change("role", case.put(("messages", index), {"role": role, "content": message["content"]}))


def _other_text(case: Case, slot: Slot) -> str:
    taken = to_json(case.get(slot.path[:-1])) if slot.is_key else slot.value
    return next(text for text in chain("zy", fresh_marks(case)) if text not in taken)


def _other_value(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 7 if value != 7 else 8
    return {"z": "z"} if isinstance(value, dict) else ["z"] if isinstance(value, list) else "z"


def _longest_shown_prefix(text: str, render: str) -> int:
    low, high = 0, len(text) + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if text[:middle] in render else (low, middle)
    return low


def collides(trial: Trial, change: Change) -> bool:
    twin, whole = trial.variant(change.twin), trial.whole
    return twin.ok and (twin.text == whole.text or trial.model.gives_same_ids(twin, whole))
