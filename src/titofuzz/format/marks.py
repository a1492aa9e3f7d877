"""Follows a field into a render, by putting a mark in it: a word that no template holds and no escape changes."""

import marshal
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import as_parts, is_text_part
from titofuzz.data.rendering import Render, Rendered
from titofuzz.data.slots import Slot

MARK = re.compile(r"zq[a-z\d]+?qz")
_NUMBERED = re.compile(rb"zq\d+qz")


def mark(name: str | int) -> str:
    """The name is a number, or lower-case letters and digits."""
    return f"zq{name}qz"


def fresh_marks(case: Case) -> Iterator[str]:
    """Marks that the case does not hold. It may hold some: a finding's twin does, and so could a user's text."""
    key = case.key()
    taken = {it.decode() for it in _NUMBERED.findall(key)} if b"zq" in key else ()
    return (it for it in map(mark, count()) if it not in taken)


def with_marks(case: Case, slots: Iterable[Slot]) -> tuple[Case, list[tuple[Slot, str]]]:
    """Appends a distinct mark to each non-empty text, function name and argument key among the slots."""
    markable = (it for it in slots if it.value and (it.is_text or it.field in ("name", "key")) and it.field != "detail")
    marks = list(zip(markable, fresh_marks(case), strict=False))
    copy = Case(*marshal.loads(case.key()))
    # Backwards, so that a key is renamed only after the values under it are done.
    for slot, word in reversed(marks):
        holder: Any = getattr(copy, slot.path[0])
        for step in slot.path[1:-1]:
            holder = holder if isinstance(holder, str) else holder[step]
        if isinstance(holder, str) or slot.is_key:
            copy = slot.set(copy, slot.value + word)
        else:
            holder[slot.path[-1]] += word
    return copy, marks


def with_end_marked(message: Message, word: str) -> Message:
    """The message with a mark after its text, in whichever form its content is. Data in place of text is dropped."""
    content = message.get("content")
    if not isinstance(content, list):
        return {**message, "content": (content if isinstance(content, str) else "") + word}
    if content and is_text_part(content[-1]):
        return {**message, "content": [*content[:-1], {**content[-1], "text": content[-1]["text"] + word}]}
    return {**message, "content": [*content, *as_parts(word)]}


class Marked:
    """The render of a case with a mark in each slot, and where each mark went."""

    def __init__(self, render: Render, case: Case, slots: Iterable[Slot], prompt: bool = False) -> None:
        marked, self.marks = with_marks(case, slots)
        self.rendered: Rendered = render(marked, prompt)
        matches = list(MARK.finditer(self.rendered.text))
        self.places = {match[0]: match.start() for match in reversed(matches)}
        """Where each mark first shows."""
        self.repeats = len(matches) > len(self.places)

    @cached_property
    def missing(self) -> list[Slot]:
        return [slot for slot, word in self.marks if word not in self.places]


def frame_of(render: Render, case: Case, slot: Slot, prompt: bool = False) -> tuple[str, str] | None:
    """What the template writes before and after one text. None unless the text shows exactly once."""
    parts = render(slot.set(case, word := next(fresh_marks(case))), prompt).text.split(word)
    return (parts[0], parts[1]) if len(parts) == 2 else None


def between(text: str, first: str, second: str | None = None) -> str:
    """The text after the last `first`, up to `second` or the end. Empty if either is missing."""
    _, found, rest = text.rpartition(first)
    if not found or (second is not None and second not in rest):
        return ""
    return rest if second is None else rest.partition(second)[0]
