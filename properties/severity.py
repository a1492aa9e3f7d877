"""The one table that decides severity. Where several rows match, the mildest wins."""

from collections.abc import Collection, Iterable

from titofuzz.data.finding import SEVERITIES, Severity, Use
from titofuzz.properties.violation import Fault
from titofuzz.strategies.traits import GUESSED, UNSUPPORTED, tier_of

_ABOUT_A_MISSING_FEATURE = frozenset({"no-room-for-text", "system-unused", "basics-refused"})
"""Only input that the template does not support can show these, so that does not excuse them."""


def severity_of(fault: Fault, traits: Collection[str], hurts: Iterable[Use], uses: Collection[Use]) -> Severity:
    tier = tier_of(traits)
    at_stake = [use for use in hurts if use in uses]
    rows: list[Severity] = [fault.severity]
    if GUESSED in traits or (UNSUPPORTED in traits and fault.kind not in _ABOUT_A_MISSING_FEATURE):
        rows.append("note")
    is_expected_input = tier == "plain" or (tier == "wire" and "serving" in at_stake)
    if not at_stake or not (is_expected_input or fault.any_tier):
        rows.append("warning")
    return min(rows, key=SEVERITIES.index)
