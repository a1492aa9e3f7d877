"""Reads roles and texts back from ids, by delimiters learned from marked renders."""

import re
from collections import defaultdict
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.messages import say
from titofuzz.data.rendering import Rendered
from titofuzz.format.markers import any_of
from titofuzz.models.model import Model

_MARK = re.compile(r"zq(\d+)qz")
_NUMBER = re.compile(r"\d+")
SHORT = 5
"""Messages enough to have a first, an old and a latest turn."""
_EDGE = ""
"""Stands for the role before the first message and after the last."""


def render_texts(model: Model, turns: list[tuple[str, str]], kwargs: dict[str, Any]) -> Rendered:
    case = model.dialect.express(Case([say(role, text) for role, text in turns], None, kwargs))
    return model.render(case, turns[-1][0] != "assistant")


def delimiters_of(model: Model, roles: tuple[str, ...], kwargs: dict[str, Any]) -> list[str] | None:
    """What stands before, between and after the texts. None unless each text shows once and in order."""
    marked = render_texts(model, [(role, f"zq{at}qz") for at, role in enumerate(roles)], kwargs)
    parts = _MARK.split(model.decode(marked.ids))
    return parts[::2] if parts[1::2] == [str(at) for at in range(len(roles))] else None


class Inverse:
    """Knows the delimiters of one shape of conversation and of a usual one, so it does not know a case's length."""

    def __init__(self, examples: list[tuple[tuple[str, ...], list[str]]]) -> None:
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


def inverse_for(model: Model, roles: tuple[str, ...], kwargs: dict[str, Any]) -> Inverse | None:
    key = ("inverse", roles, repr(kwargs))
    if key not in model.memo:
        usual = ("user", "assistant", "user", "assistant")
        own, others = delimiters_of(model, roles, kwargs), delimiters_of(model, usual, kwargs)
        folded = own is not None and roles[0] == "system" and (not own[1].strip() or (others and own[0] == others[0]))
        examples = [(shape, found) for shape, found in ((usual, others), (roles, own)) if found]
        model.memo[key] = Inverse(examples) if own and not folded else None
    inverse: Inverse | None = model.memo[key]
    return inverse


def stray_delimiter(model: Model, roles: tuple[str, ...], own: list[str], kwargs: dict[str, Any]) -> int | None:
    """The first message after which a long conversation has a delimiter that no short one has between those roles.

    Numbers do not count, so that a template may number its rounds.
    """
    lead = roles[: roles[0] == "system"]
    key = ("short delimiters", lead, repr(kwargs))
    if key not in model.memo:
        shapes = [(*lead, *(("user", "assistant") * SHORT)[:size]) for size in range(1, SHORT + 1)]
        learned = [(shape, delimiters_of(model, shape, kwargs) or []) for shape in shapes]
        model.memo[key] = {
            (role, _NUMBER.sub("0", it))
            for shape, found in learned
            for role, it in zip(shape, found[1:-1], strict=False)
        }
    between = enumerate(zip(roles, own[1:-1], strict=False))
    return next((at for at, (role, it) in between if (role, _NUMBER.sub("0", it)) not in model.memo[key]), None)
