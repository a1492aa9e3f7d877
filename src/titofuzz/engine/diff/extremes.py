"""Makes a conversation extreme in one way at a time.

An edit shows only on input that both reaches its place and has some quality, such as length. The search finds a
conversation for each branch and tries each quality somewhere. Crossing the two leaves nothing to luck.
"""

import json
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.messages import with_fresh_ids
from titofuzz.models.model import Model
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit

_MAX_CLUES = 6
_LEAST_LENGTH, _MAX_SHARED_LENGTH, _MAX_LENGTH = 300, 2_000, 200_000
_LEAST_DEPTH, _MAX_DEPTH = 4, 64
_PARTS = {"role": None, "type": "types", "id": "ids", "tool_call_id": "ids", "name": "names", "required": "keys"}
"""By key, the part of a conversation that a string belongs to. All others are texts."""


class Extremes:
    """Words, numbers and variables that only one of the templates has are the likely triggers of an edit."""

    def __init__(self, leader: Model, other: Model) -> None:
        ours, theirs = leader.clues, other.clues

        def in_one(these: list[Any], those: list[Any]) -> list[Any]:
            return sorted(set(these) ^ set(those))[:_MAX_CLUES]

        numbers = in_one(ours.numbers, theirs.numbers)
        modest = (it for it in ours.numbers if it <= _MAX_SHARED_LENGTH)
        length = max([_LEAST_LENGTH, *modest, *(it for it in numbers if it <= _MAX_LENGTH)])
        filler = (" lorem ipsum" * (length // 12 + 1))[:length]
        self._changes: list[Callable[[str], str]] = [lambda text: f' \n{text}{filler} "A" <é>\n ']
        self._changes += (_surrounding(word) for word in in_one(ours.needles, theirs.needles))
        self._constants = {it for values in ours.compared.values() for it in values if isinstance(it, str)}
        given = {*leader.kwargs, *other.kwargs, *leader.tokenizer.SPECIAL_TOKENS_ATTRIBUTES}
        given.update(leader.tokenizer.special_tokens_map)
        self._switches = [
            (name, value)
            for name in in_one(ours.variables, theirs.variables)
            if name not in given
            for value in (True, False, *ours.compared.get(name, ()), *theirs.compared.get(name, ()))
        ]
        depth = max([_LEAST_DEPTH, *(it + 1 for it in numbers if it < _MAX_DEPTH)])
        dialect = leader.dialect
        stretches = [conversation(shape) for shape in ("ua" * depth, f"u{'1' * depth}a", "uc" * depth)]
        fitted = (fit(it, dialect).messages for it in stretches[:2])
        # A template can count the calls that it leaves out, so they go in whether it shows them or not.
        candidates = [*fitted, *(dialect.express(it).messages for it in stretches[1:])]
        self._stretches = list({to_json(it): [m for m in it if m["role"] != "system"] for it in candidates}.values())

    def of(self, case: Case) -> Iterator[Case]:
        for change in self._changes:
            for part in ("texts", "names", "keys", "ids", "types"):
                # A string that the template compares with may be what leads to the branch.
                sparing = partial(_unless_in, () if part == "types" else self._constants, change)
                yield Case(*(_changed(it, part, sparing) for it in (case.messages, case.tools, case.kwargs)))
        for name, value in self._switches:
            yield case.put(("kwargs", name), value)
        for stretch in self._stretches:
            yield from (case.with_messages(with_fresh_ids(it)) for it in _lengthened(case.messages, stretch))


def _unless_in(spared: Collection[str], change: Callable[[str], str], text: str) -> str:
    return text if text in spared else change(text)


def _surrounding(word: str) -> Callable[[str], str]:
    return lambda text: f"{word} {text} {word}"


def _changed(value: Any, part: str, change: Callable[[str], str], key: str = "") -> Any:
    """Equal strings change alike, so a result still names its call and a schema its parameters."""
    if isinstance(value, list):
        return [_changed(item, part, change, key) for item in value]
    if isinstance(value, dict):
        has_own_keys = key in ("arguments", "properties")
        return {
            change(name) if has_own_keys and part == "keys" else name: _changed(item, part, change, name)
            for name, item in value.items()
        }
    if not isinstance(value, str) or not value:
        return value
    if key == "arguments" and value.startswith("{"):
        try:
            return (
                f" {to_json(_changed(json.loads(value), part, change, key))} " if part in ("texts", "keys") else value
            )
        except ValueError:
            pass
    return change(value) if _PARTS.get(key, "texts") == part else value


def _lengthened(messages: list[Message], stretch: list[Message]) -> Iterator[list[Message]]:
    """The stretch goes before the first user turn, before the last, and at the end."""
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    for at in dict.fromkeys((asked[0], asked[-1])):
        yield [*messages[:at], *stretch, *messages[at:]]
    yield [*messages, *stretch[messages[-1]["role"] != "assistant" :]]
