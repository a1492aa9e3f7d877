"""How far from everyday input a case is, which follows from its traits."""

from collections.abc import Iterable

from titofuzz.data.finding import Tier

WIRE = frozenset(
    {
        *("content-form", "null-content", "argument-form", "empty-field", "empty-text", "omitted-field"),
        *("developer", "late-system", "role-order", "result-order", "result-value", "loose-schema"),
        *("no-tool-list", "speaker-name"),
    }
)
GUESSED = "guessed"
"""A key, role, part or variable that no standard has. Its value is a guess from the template's source."""
HOSTILE = frozenset({"marker-text", "outer-whitespace", "odd-unicode", "odd-name", GUESSED})
UNSUPPORTED = "unsupported"
"""A feature that the template refuses or wholly ignores."""
UNUSUAL = WIRE | HOSTILE | {UNSUPPORTED}


def tier_of(traits: Iterable[str]) -> Tier:
    return "hostile" if not HOSTILE.isdisjoint(traits) else "plain" if WIRE.isdisjoint(traits) else "wire"
