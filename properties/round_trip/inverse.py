"""Reads roles and texts back from ids, by delimiters learned from marked renders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from titofuzz.format.framing import Framing
from titofuzz.format.markers import any_of

_NUMBER = re.compile(r"\d+")
SHORT = 5
"""Messages enough to have a first, an old and a latest turn."""
_EDGE = ""
"""Stands for the role before the first message and after the last."""


class Inverse:
    """Knows the delimiters of one shape of conversation and of a usual one, so it does not know a case's length."""

    def __init__(self, examples: Sequence[tuple[Sequence[str], Sequence[str]]]) -> None:
        self._next: dict[str, dict[str, str]] = defaultdict(dict)
        self._closings: dict[str, set[str]] = defaultdict(set)
        for roles, delimiters in examples:
            for before, delimiter, after in zip((_EDGE, *roles), delimiters, roles, strict=False):
                self._next[before][delimiter] = after
            self._closings[roles[-1]].add(delimiters[-1])
        self.own = examples[-1][1]
        self._patterns = {role: any_of(self._next[role]) for role in {*self._next, *self._closings}}
        self.delimiters = {delimiter for role in self._next if role != _EDGE for delimiter in self._next[role]}

    def read(self, text: str) -> list[tuple[str, str]] | None:
        opening = max((it for it in self._next[_EDGE] if text.startswith(it)), key=len, default=None)
        if opening is None:
            return None
        turns: list[tuple[str, str]] = []
        role, at = self._next[_EDGE][opening], len(opening)
        while True:
            closing = max((it for it in self._closings[role] if text.endswith(it, at)), key=len, default=None)
            end = len(text) - len(closing or "")
            found = self._patterns[role].search(text, at)
            if found is None or (closing is not None and found.start() >= end):
                return None if closing is None else [*turns, (role, text[at:end])]
            turns.append((role, text[at : found.start()]))
            role, at = self._next[role][found[0]], found.end()


def inverse_for(framing: Framing, roles: tuple[str, ...]) -> Inverse | None:
    """None if a text does not show once, or if the system text is folded into the user's turn."""
    usual = ("user", "assistant", "user", "assistant")
    own, others = framing.delimiters(roles), framing.delimiters(usual)
    if own is None or (roles[0] == "system" and (not own[1].strip() or (others and own[0] == others[0]))):
        return None
    return _inverse(tuple((shape, tuple(found)) for shape, found in ((usual, others), (roles, own)) if found))


_inverse = lru_cache(256)(Inverse)


def stray_delimiter(framing: Framing, roles: tuple[str, ...], own: Sequence[str]) -> int | None:
    """The first message after which a long conversation has a delimiter that no short one has between those roles.

    Numbers do not count, so that a template may number its rounds.
    """
    lead = roles[: roles[0] == "system"]
    shapes = [(*lead, *(("user", "assistant") * SHORT)[:size]) for size in range(1, SHORT + 1)]
    learned = {pair for shape in shapes for pair in zip(shape, (framing.delimiters(shape) or [])[1:-1], strict=False)}
    usual = {(role, _NUMBER.sub("0", it)) for role, it in learned}
    between = enumerate(zip(roles, own[1:-1], strict=False))
    return next((at for at, (role, it) in between if (role, _NUMBER.sub("0", it)) not in usual), None)
