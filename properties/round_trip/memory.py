"""Spares a round trip that has held before. Many cases share the part that makes it."""

from collections.abc import Hashable

from titofuzz.properties.violation import HELD, Outcomes

_MAX_REMEMBERED = 5_000


def unless_held(held: set[Hashable], key: Hashable | None, outcomes: Outcomes) -> Outcomes:
    """`key` is all that the outcomes depend on, or None if that is not known. They are not drawn if it has held."""
    found = [HELD] if key in held else list(outcomes)
    if key is not None and found == [HELD] and len(held) < _MAX_REMEMBERED:
        held.add(key)
    yield from found
