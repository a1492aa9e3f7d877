"""Sums a long conversation up, so that a step does not have to render all of it.

A template reads earlier messages for their roles, their fields, the strings that it looks for, and their number. Two
steps that agree in all of these are in the same *situation*. The helpers render the whole conversation the first time
that they meet a situation, and take a shortcut there only after it gave the same result.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from copy import copy
from itertools import compress, repeat
from operator import contains
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.format.chat_format import ChatFormat, per_model

type Kind = tuple[Any, ...]
"""A message's role, and then all that a template can tell about it short of its exact text."""

_LONGEST_CYCLE = 16
_NEAR = 2
_MAX_SITUATIONS = 20_000


class Outline:
    def __init__(self, chat: ChatFormat) -> None:
        self.messages: list[Message] = []
        self.kinds: list[Kind] = []
        compared = [*chat.clues.compared.get("content", ()), *chat.clues.compared.get("text", ())]
        self._needles = [it for it in dict.fromkeys([*chat.clues.needles, *compared]) if it and isinstance(it, str)]
        self._numbers = sorted({2, *chat.dialect.numbers})
        self._needs_all, self._counts_parts = bool(chat.clues.carried), bool(chat.clues.carried_over_parts)
        self._first: dict[Kind, int] = {}
        self._last: dict[Kind, int] = {}
        self._counts: Counter[Kind] = Counter()
        self._characters: Counter[str] = Counter()

    def extend(self, messages: Sequence[Message], kinds: list[Kind] | None = None) -> None:
        kinds = kinds or self.kinds_of(messages)
        places = range(len(self.messages), len(self.messages) + len(messages))
        self._first = dict(zip(reversed(kinds), reversed(places), strict=True)) | self._first
        self._last.update(zip(kinds, places, strict=True))
        self._counts.update(kinds)
        if self._numbers[-1] > _LONGEST_CYCLE:  # So large a number may be a limit on the length of texts.
            for kind, text in zip(kinds, _texts_of(messages), strict=True):
                self._characters[kind[0]] += len(text)
        if self._counts_parts and not self._needs_all:
            self._needs_all = any(type(it.get("content")) is list for it in messages)
        self.messages += messages
        self.kinds += kinds

    def extended(self, messages: Sequence[Message]) -> "Outline":
        """A longer copy, for a step that may still fail."""
        longer = copy(self)
        vars(longer).update({name: it.copy() for name, it in vars(self).items() if isinstance(it, list | dict)})
        longer.extend(messages)
        return longer

    def kinds_of(self, messages: Sequence[Message]) -> list[Kind]:
        kinds: list[Kind] = [
            (it["role"], _form_of(it.get("content")), len(it.get("tool_calls") or ()) > 1, *filter(it.get, it))
            for it in messages
        ]
        texts = _texts_of(messages)
        # One character is found far faster than a string, and needles mostly start alike.
        for first in dict.fromkeys(needle[0] for needle in self._needles):
            needles = [needle for needle in self._needles if needle[0] == first]
            for at in compress(range(len(texts)), map(contains, texts, repeat(first))):
                kinds[at] += tuple((needle,) for needle in needles if needle in texts[at])
        return kinds

    def situation(self) -> Hashable:
        """The kinds met so far, the latest exchange, and how the counts stand to each number in the template."""
        roles: Counter[str] = Counter()
        for kind, count in self._counts.items():
            roles[kind[0]] += count
        counts = (len(self.messages), roles["assistant"], roles["user"], roles["tool"])
        lengths = (self._characters.total(), *self._characters.values())
        distances = [max(-_NEAR, min(_NEAR, count - number)) for number in self._numbers for count in counts]
        distances += [length > number for number in self._numbers for length in lengths]
        cycles = [count % number for number in self._numbers if number <= _LONGEST_CYCLE for count in counts[:2]]
        latest = self.kinds[self._exchange(len(self.kinds) - 2).start :]
        # From the third of a kind on, an excerpt leaves some out.
        met = frozenset((kind, min(count, 3)) for kind, count in self._counts.items())
        return met, tuple(latest), tuple(distances), tuple(cycles)

    def excerpt(self) -> list[Message]:
        """The exchanges that hold the first or the last message of some kind, or all if each of them may count."""
        if self._needs_all:
            return self.messages
        exchanges = set(map(self._exchange, {*self._first.values(), *self._last.values()}))
        return [self.messages[at] for exchange in sorted(exchanges, key=lambda it: it.start) for at in exchange]

    def _exchange(self, place: int) -> range:
        """The reply at or before a place with its answers, or the messages before the first reply."""
        start, end = max(0, place), place + 1
        while start and self.kinds[start][0] != "assistant":
            start -= 1
        while end < len(self.kinds) and self.kinds[end][0] != "assistant":
            end += 1
        return range(start, end)


def setting_of(case: Case) -> Hashable:
    """The part of a situation that lies outside the messages."""
    return None if case.tools is None else len(case.tools), repr(case.kwargs)


def proven_for(chat: ChatFormat) -> dict[object, Any]:
    """What a render of the whole conversation showed, for each situation. Forgetting it costs only time."""
    proven = _proven(chat)
    if len(proven) > _MAX_SITUATIONS:
        proven.clear()
    return proven


@per_model
def _proven(_: ChatFormat) -> dict[object, Any]:
    return {}


def _texts_of(messages: Sequence[Message]) -> list[str]:
    return [content if type(content := it.get("content")) is str else repr(content) for it in messages]


def _form_of(content: Any) -> tuple[Any, ...]:
    if type(content) is list:
        return tuple(str(part.get("type")) if isinstance(part, dict) else type(part) for part in content)
    return type(content), type(content) is str and content.isspace()
