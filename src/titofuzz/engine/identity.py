"""What makes two violations one finding, and the id that names it."""

from titofuzz.data.messages import ROLES
from titofuzz.properties import Property, Trial, Violation
from titofuzz.properties.severity import ceiling
from titofuzz.strategies.tiers import UNSUPPORTED, UNUSUAL

_PADDING = {"system", "multi-turn", "calls", "results", "parallel-calls", "several-rounds", "repeated-text"}
"""In a conversation that has to be long, these only make up the length."""
_IMPLIED = {"calls": {"parallel-calls", "several-rounds", "text-beside-call", "results", "arguments"}}


def is_once(violation: Violation) -> bool:
    """Whether one finding covers the fault whatever triggers it."""
    fault = violation.fault
    return fault.once or (ceiling(fault) == "note" and violation.place is None and "{subject}" not in fault.summary)


def trigger_of(traits: frozenset[str]) -> frozenset[str]:
    """The traits that tell one cause from another. Beside a wire or hostile one, the plain ones are incidental."""
    if traits & UNUSUAL - {UNSUPPORTED}:
        return traits & UNUSUAL
    return traits - _PADDING if "deep" in traits else traits


def finding_id(property: Property, trial: Trial, violation: Violation) -> str:
    parts = [property.name, violation.fault.kind]
    if not is_once(violation):
        role = violation.role if violation.role in (*ROLES, "tools", None) else "other"
        trigger = trigger_of(trial.traits) - {UNSUPPORTED}
        trigger -= {trait for trait, stronger in _IMPLIED.items() if stronger & trigger}
        parts += [".".join(filter(None, (role, violation.field))), "+".join(sorted(trigger))]
    return "/".join(filter(None, parts))
