"""Follows a case's fields into its render."""

import marshal
import re
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.data.slots import Slot

TAG = re.compile(r"zq\d+qz")


class Tagged:
    def __init__(self, rendered: Rendered, tags: list[tuple[Slot, str]]) -> None:
        self.rendered, self.tags = rendered, tags
        matches = list(TAG.finditer(rendered.text))
        self.places = {match[0]: match.start() for match in reversed(matches)}
        """Where each tag first shows."""
        self.repeats = len(matches) > len(self.places)


def tag(case: Case, slots: list[Slot]) -> tuple[Case, list[tuple[Slot, str]]]:
    """Appends a tag to each non-empty text, function name and argument key."""
    key = case.key()
    # A case may hold tags already, as the twin of a finding does.
    first = 1 + max(map(int, re.findall(rb"zq(\d{1,9})qz", key)), default=-1) if b"zq" in key else 0
    tags = [
        (slot, f"zq{number}qz")
        for number, slot in enumerate(slots, first)
        if slot.value and (slot.is_text or slot.field in ("name", "key")) and slot.field != "detail"
    ]
    tagged = Case(*marshal.loads(key))
    # Backwards, so that a key is renamed only after the values under it are done.
    for slot, mark in reversed(tags):
        holder: Any = getattr(tagged, slot.path[0])
        for step in slot.path[1:-1]:
            holder = holder if isinstance(holder, str) else holder[step]
        if isinstance(holder, str) or slot.is_key:
            tagged = slot.set(tagged, slot.value + mark)
        else:
            holder[slot.path[-1]] += mark
    return tagged, tags
