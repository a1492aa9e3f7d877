"""The reducer's moves on a conversation. Each yields copies with one thing removed, or replaced by a plainer one."""

from collections.abc import Iterator
from string import ascii_lowercase
from typing import Any

from titofuzz.data.case import REMOVE, Case, Message, Path, to_json
from titofuzz.data.messages import arguments_of, call_id, calls_of, make_tool, text_of
from titofuzz.data.slots import Slot, slots_of
from titofuzz.format.dialect import Dialect
from titofuzz.strategies.traits import UNUSUAL, tool_traits

_EVERY_RANGE_BELOW = 10
_LONG = 24


def keep_one_stretch(case: Case, _: Dialect) -> Iterator[Case]:
    """A check costs the square of a conversation's length, so trying every short stretch beats halving a long one."""
    messages, count = case.messages, len(case.messages)
    if count < _LONG:
        return
    first_user = next(at for at, message in enumerate(messages) if message["role"] == "user")
    starts = [at for at in range(first_user, count) if messages[at]["role"] != "tool"]
    for size in (2, 4):
        for start, end in zip(starts, [*starts[size:], *[count] * size], strict=False):
            opening = messages[: first_user + (messages[start]["role"] != "user")]
            yield case.with_messages(opening + messages[start:end])


def drop_messages(case: Case, _: Dialect) -> Iterator[Case]:
    messages, count = case.messages, len(case.messages)
    if count < _EVERY_RANGE_BELOW:
        ranges = [(start, start + size) for size in range(count - 1, 0, -1) for start in range(count - size, -1, -1)]
    else:
        # Whole turns can always go, so halve over those before trying short runs of messages.
        turns = [0, *(at for at in range(1, count) if messages[at]["role"] == "user"), count]
        rounds = [*(at for at in range(count) if messages[at]["role"] == "assistant"), count]
        ranges = [*_halvings(turns), *_halvings(rounds), *((at, at + size) for size in (2, 1) for at in range(count))]
    for start, end in ranges:
        if end - start < count:
            yield case.with_messages(messages[:start] + messages[end:])


def _halvings(cuts: list[int]) -> Iterator[tuple[int, int]]:
    size = max(1, len(cuts) // 2)
    while size:
        yield from ((cuts[max(0, at - size)], cuts[at]) for at in range(len(cuts) - 1, 0, -size))
        size //= 2


def drop_context(case: Case, _: Dialect) -> Iterator[Case]:
    # First, or the case could trade an unusual schema for the equally unusual lack of a tool list.
    if any(not UNUSUAL.isdisjoint(tool_traits(tool)) for tool in case.tools or ()):
        yield Case(
            case.messages, [make_tool(it["function"]["name"], "a", {}, []) for it in case.tools or ()], case.kwargs
        )
    if case.tools is not None:
        yield Case(case.messages, None, case.kwargs)
    if len(case.tools or ()) > _EVERY_RANGE_BELOW:
        yield from (Case(case.messages, [tool], case.kwargs) for tool in case.tools or ())
    for index in range(len(case.tools or ())) if len(case.tools or ()) > 1 else ():
        yield case.put(("tools", index), REMOVE)
    for name in case.kwargs:
        yield case.put(("kwargs", name), REMOVE)


def drop_calls(case: Case, dialect: Dialect) -> Iterator[Case]:
    messages = case.messages
    for at, message in enumerate(messages):
        calls = calls_of(message)
        answers = next(
            (n for n, later in enumerate(messages[at + 1 :]) if later["role"] != "tool"), len(messages) - at - 1
        )
        for number in range(len(calls)) if len(calls) > 1 else ():
            fewer = case.put(("messages", at, "tool_calls", number), REMOVE)
            yield fewer.put(("messages", at + 1 + number), REMOVE) if number < answers else fewer
        if calls:
            kept = {key: value for key, value in message.items() if key != "tool_calls"}
            reply = dialect.express_message(kept | {"content": text_of(message) or "a"})
            yield case.with_messages([*messages[:at], reply, *messages[at + 1 + answers :]])


def tame(case: Case, dialect: Dialect) -> Iterator[Case]:
    """Other shapes give way to the template's own."""
    for at, message in enumerate(case.messages):
        if message["role"] == "developer":
            yield case.put(("messages", at, "role"), "system")
        for tamed in _tamer_messages(message, dialect):
            if to_json(tamed) != to_json(message):
                yield case.put(("messages", at), tamed)


def _tamer_messages(message: Message, dialect: Dialect) -> Iterator[Message]:
    calls = calls_of(message)
    yield message | {
        "content": dialect.express_message(message | {"content": text_of(message) or "a" * (not calls)}).get("content")
    }
    if calls:
        yield dialect.express_message(message | {"content": ""})
        parsed = [{**call, "function": {**call["function"], "arguments": arguments_of(call)}} for call in calls]
        yield message | {"tool_calls": dialect.express_message(message | {"tool_calls": parsed})["tool_calls"]}


def drop_fields(case: Case, _: Dialect) -> Iterator[Case]:
    for at, message in enumerate(case.messages):
        yield from _smaller(case, ("messages", at), message)
    for at, tool in enumerate(case.tools or ()):
        yield from _smaller(case, ("tools", at), tool)
        parameters = tool["function"].get("parameters")
        if isinstance(parameters, dict) and isinstance(parameters.get("properties"), dict):
            for name, schema in parameters["properties"].items():
                simplest = {"type": "string", "description": "a"}
                if isinstance(schema, dict) and (schema.keys() != simplest.keys() or schema["type"] != "string"):
                    yield case.put(("tools", at, "function", "parameters", "properties", name), simplest)
    for name, value in case.kwargs.items():
        yield from _smaller(case, ("kwargs", name), value)


def _smaller(case: Case, path: Path, value: Any) -> Iterator[Case]:
    """Each key or item removed, at any depth. Validity and tier keep the ones that must stay."""
    if path[-1] == "arguments" and isinstance(value, str):
        value = arguments_of({"function": {"arguments": value}})
    if not isinstance(value, dict | list) or path[-1] == "tool_calls":
        for number, call in enumerate(value) if isinstance(value, list) else ():
            yield from _smaller(case, (*path, number), call)
        return
    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
        if key != "role" or len(path) > 2:
            yield _without(case, (*path, key))
        if "arguments" in path and not isinstance(item, str):
            yield case.put((*path, key), "a")
            if type(item) in (int, float) and item not in (0, 1):
                yield case.put((*path, key), 1)
        yield from _smaller(case, (*path, key), item)


def _without(case: Case, path: Path) -> Case:
    """A property takes its entry in `required` with it."""
    smaller = case.put(path, REMOVE)
    if path[0] == "tools" and path[-2] == "properties":
        required = case.get(path[:-2]).get("required")
        if isinstance(required, list):
            return smaller.put((*path[:-2], "required"), [name for name in required if name != path[-1]])
    return smaller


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


def shorten_names(case: Case, dialect: Dialect) -> Iterator[Case]:
    """A name, key or id changes everywhere at once, so that calls still match their tools and results."""
    # A template that reads ids may have a rule for them, and a shorter one would then fail for another reason.
    ids = [call_id(number) for number in range(1, 10)] if "id" in dialect.fields_read else "123456789"
    alphabets = {"name": "fghijklmn", "key": "xyzuvw", "parameter": "xyzuvw", "id": ids}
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
