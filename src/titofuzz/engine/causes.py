"""Groups symptoms into causes. A search, an audit and a diff each see a cause many times, and shrink it once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from titofuzz.data.finding import TIERS
from titofuzz.strategies.traits import GUESSED, UNSUPPORTED, WIRE, tier_of

MAX_SHRINKS = 12
"""For one kind, site and tier. It bounds the work on a template that fails in every way."""


class Symptom(NamedTuple):
    """What is known of a failure before it is shrunk."""

    kind: Hashable
    """What broke. No cause spans two kinds."""
    site: Hashable
    """Where it broke, such as a role and field."""
    traits: frozenset[str]
    """Those of the whole conversation. Shrinking tells which of them matter."""


@dataclass(frozen=True)
class Cause[Example]:
    symptom: Symptom
    """That of the shrunk example, with only the traits that it needs."""
    example: Example
    once: bool = False
    """It is the cause of its whole kind, on input that is no tamer than its own."""

    def explains(self, other: Symptom) -> bool:
        """For a symptom of the same kind."""
        trigger = self.symptom.traits
        if self.once:
            return not trigger or wildness(trigger) <= wildness(other.traits)
        # A shape that the template mishandles is one cause, in whichever message it stands.
        anywhere = GUESSED in trigger or not WIRE.isdisjoint(trigger)
        return trigger <= other.traits and (anywhere or other.site == self.symptom.site)


class Causes[Example]:
    def __init__(self, max_shrinks: int = MAX_SHRINKS) -> None:
        self._max_shrinks = max_shrinks
        self._known: dict[Hashable, list[Cause[Example]]] = defaultdict(list)
        self._shrinks: Counter[Hashable] = Counter()

    def explaining(self, symptom: Symptom) -> Cause[Example] | None:
        return next((cause for cause in self._known.get(symptom.kind, ()) if cause.explains(symptom)), None)

    def of_kind(self, kind: Hashable) -> list[Cause[Example]]:
        return self._known.get(kind, [])

    def admits(self, symptom: Symptom) -> bool:
        """Whether to shrink it: no known cause explains it, and its budget, which this draws on, is not spent."""
        if self.explaining(symptom):
            return False
        budget = (symptom.kind, symptom.site, wildness(symptom.traits))
        self._shrinks[budget] += 1
        return self._shrinks[budget] <= self._max_shrinks

    def add(self, cause: Cause[Example]) -> None:
        self._known[cause.symptom.kind].append(cause)

    def distinct(self, size: Callable[[Example], Any]) -> list[Cause[Example]]:
        """Without those that a tamer or smaller one, found later, turned out to explain."""
        distinct: list[Cause[Example]] = []
        for causes in self._known.values():
            kept: list[Cause[Example]] = []
            for cause in sorted(causes, key=lambda it: (*_tameness(it.symptom), size(it.example))):
                if not any(it.explains(cause.symptom) for it in kept):
                    kept.append(cause)
            distinct += kept
        return distinct


def wildness(traits: frozenset[str]) -> int:
    """0 for plain input, then wire, hostile, and last what is guessed or unsupported."""
    return len(TIERS) if GUESSED in traits or UNSUPPORTED in traits else TIERS.index(tier_of(traits))


def _tameness(symptom: Symptom) -> tuple[int, int]:
    return wildness(symptom.traits), len(symptom.traits)
