"""How severe a finding is: as its fault says, unless an excuse applies to this one finding."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from titofuzz.data.finding import SEVERITIES, Excuse, Severity, Use, at_least
from titofuzz.properties.violation import Fault
from titofuzz.strategies.traits import GUESSED, UNSUPPORTED, UNUSUAL, tier_of


class Grade(NamedTuple):
    severity: Severity
    excuses: list[Excuse]


def grade(fault: Fault, traits: Collection[str], hurts: Collection[Use], uses: Collection[Use]) -> Grade:
    """`traits` are those of the shrunk case. Shrinking has tried it without each of them, and the fault went away."""
    lowering = [
        (level, it) for level, it in _excuses(fault, traits, hurts, uses) if not at_least(level, fault.severity)
    ]
    own = [Excuse(fault.kind, fault.excuse)] if fault.excuse else []
    severity = min((level for level, _ in lowering), key=SEVERITIES.index, default=fault.severity)
    return Grade(severity, [*own, *(excuse for _, excuse in lowering)])


_CONVERSIONS = {
    "content-form": "convert content to the form that the template takes",
    "null-content": "send empty content in the form that the template takes",
    "argument-form": "convert arguments to the form that the template takes",
    "empty-field": "leave empty fields out",
    "result-value": "send results as text",
    "developer": "send developer messages as system",
    "no-tool-list": "always pass the tool list",
    "client-id": "replace call ids with nine letters and digits",
    "reused-id": "give every call an id of its own",
    "omitted-field": "fill in optional fields",
    "result-order": "answer every call, in call order",
    "late-system": "move system text to the start",
    "media": "send media in user messages only",
    "role-order": "join neighbouring messages of one role",
}
"""Shapes that a server can convert before it renders."""


def workaround_for(fault: Fault, traits: Collection[str]) -> str | None:
    """A shrunk case keeps only the shapes that the fault needs, so converting any one of them avoids it."""
    needed = sorted(UNUSUAL.intersection(traits))
    return _CONVERSIONS[needed[0]] if needed and set(needed) <= _CONVERSIONS.keys() else fault.workaround


def _excuses(
    fault: Fault, traits: Collection[str], hurts: Collection[Use], uses: Collection[Use]
) -> Iterator[tuple[Severity, Excuse]]:
    tier, at_stake = tier_of(traits), [use for use in hurts if use in uses]
    if GUESSED in traits:
        yield "note", Excuse("guessed-input", "it takes a key, role or variable that no standard has")
    if UNSUPPORTED in traits and not fault.of_missing_feature:
        yield "note", Excuse("unsupported-feature", "it takes a feature that the template refuses or shows no sign of")
    if not at_stake:
        yield "warning", Excuse("other-use", f"it hurts only {', '.join(hurts)}, which was not asked for")
    if not fault.any_tier and (tier == "hostile" or (tier == "wire" and "serving" not in at_stake)):
        needed = ", ".join(sorted(UNUSUAL.intersection(traits) - {UNSUPPORTED}))
        yield "warning", Excuse(f"{tier}-input", f"it takes input that training data need not have ({needed})")
