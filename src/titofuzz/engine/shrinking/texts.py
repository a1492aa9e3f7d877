"""The reducer's moves on texts and names. Each gives candidates that are shorter or plainer than the case."""

from collections.abc import Iterator
from string import ascii_lowercase

from titofuzz.data.case import Case
from titofuzz.data.slots import Slot, slots_of
from titofuzz.format.dialect import Dialect


def letters_for_all(case: Case, _: Dialect) -> Iterator[Case]:
    """Most texts do not matter, so try them all at once, then by halves."""
    long = [slot for slot in slots_of(case) if slot.is_text and len(slot.value) > 1]
    for group in (long, long[: len(long) // 2], long[len(long) // 2 :]) if len(long) > 1 else ():
        shorter = case
        for number, slot in enumerate(group):
            shorter = slot.set(shorter, ascii_lowercase[number % 26])
        yield shorter


def shorten_texts(case: Case, _: Dialect) -> Iterator[Case]:
    slots = [slot for slot in slots_of(case) if slot.is_text and (slot.value or slot.field != "content")]
    for slot in slots:
        text = slot.value
        if len(text) == 1 and text in ascii_lowercase:
            continue
        unused = next((it for it in ascii_lowercase if all(it != other.value for other in slots)), "a")
        yield slot.set(case, unused)
        if len(text) > 1:
            yield slot.set(case, "a" * len(text))
            yield from (slot.set(case, shorter) for shorter in _cuts(text))


def _cuts(text: str) -> Iterator[str]:
    size = len(text) // 2
    while size:
        starts = range(0, len(text), size) if text.strip(text[0]) else (0,)
        yield from (text[:start] + text[start + size :] for start in starts)
        size //= 2


def shorten_names(case: Case, _: Dialect) -> Iterator[Case]:
    """A name, key or id changes everywhere at once, so that calls still match their tools and results."""
    alphabets = {"name": "fghijklmn", "key": "xyzuvw", "parameter": "xyzuvw", "id": "123456789"}
    named = [slot for slot in slots_of(case) if slot.field in alphabets]
    taken = {slot.value for slot in named}
    for slot in {slot.value: slot for slot in named}.values():
        fresh = next((it for it in alphabets[slot.field] if it not in taken), None)
        if fresh and slot.value not in list(alphabets[slot.field]):
            yield _renamed(case, named, slot.value, fresh)
            for shorter in _cuts(slot.value) if slot.field != "id" else ():
                if shorter not in taken:
                    yield _renamed(case, named, slot.value, shorter)


def _renamed(case: Case, named: list[Slot], old: str, new: str) -> Case:
    for slot in named:
        if slot.value == old:
            case = slot.set(case, new)
    for at, message in enumerate(case.messages):
        for key in ("tool_call_id", "name") if message["role"] == "tool" else ():
            if message.get(key) == old:
                case = case.put(("messages", at, key), new)
    for slot in slots_of(case):
        if slot.field == "required" and isinstance(slot.value, list):
            case = slot.set(case, [new if name == old else name for name in slot.value])
    return case


def neutralize(case: Case, _: Dialect) -> Iterator[Case]:
    """Characters that must be there but need not be themselves become "a", which also takes a user's words out."""
    for slot in slots_of(case):
        text = slot.value if slot.is_text and len(slot.value) > 1 else ""
        size = len(text) // 2
        while size:
            for start in range(0, len(text), size):
                if (piece := text[start : start + size]).strip("a"):
                    yield slot.set(case, text[:start] + "a" * len(piece) + text[start + size :])
            size //= 2


def letters_in_order(case: Case, _: Dialect) -> Iterator[Case]:
    """One-letter texts read a, b, c, so that each can be found in the render."""
    letters = [
        slot for slot in slots_of(case) if slot.is_text and len(slot.value) == 1 and slot.value in ascii_lowercase
    ]
    for number, slot in enumerate(letters):
        case = slot.set(case, ascii_lowercase[number % 26])
    yield case
