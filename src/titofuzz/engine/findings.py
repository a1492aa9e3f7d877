"""From a shrunk violation to a finding, which is confirmed through the real `apply_chat_template`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from titofuzz.data.finding import Excuse, Finding, Severity, Strip, Use, at_least
from titofuzz.data.messages import ROLES
from titofuzz.data.sequences import shared_length
from titofuzz.engine.blame import blame
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial, Violation
from titofuzz.properties.severity import grade, workaround_for
from titofuzz.properties.violation import Fault, Side
from titofuzz.reports.script import script_body, script_for_own_property
from titofuzz.strategies.traits import UNSUPPORTED, UNUSUAL, tier_of, traits_of

_SUBJECTS = {
    ("assistant", "reply"): "a reply",
    ("assistant", "call"): "a tool call",
    ("assistant", "reasoning"): "reasoning",
    ("assistant", "name"): "a call's name",
    ("assistant", "key"): "an argument's name",
    ("assistant", "argument"): "an argument",
    ("assistant", "content"): "the assistant's text",
    ("assistant", "message"): "an assistant message",
    ("tool", "content"): "a tool result",
    ("tool", "message"): "a tool result",
    ("tools", "tool"): "a tool",
    ("tools", "required"): "a tool's list of required parameters",
    ("tools", "type"): "a parameter's type",
    ("tools", "detail"): "a detail of a parameter's schema",
}


def describe(property: Property, trial: Trial, violation: Violation, uses: Collection[Use]) -> Finding:
    model, fault = trial.model, violation.fault
    shown = violation.case or trial.case
    traits = trial.traits if shown is trial.case else traits_of(shown, model)
    identity = finding_id(property, trial, violation)
    case, twin = (it and replace(it, kwargs=model.kwargs | it.kwargs) for it in (shown, violation.twin))
    assert case is not None
    assertion = violation.script or script_for_own_property(property.check.__module__, property.name)
    hurts = property.uses if fault.hurts is None else fault.hurts
    severity, excuses = grade(fault, traits, hurts, uses)
    if (chosen := severity_override(model, identity)) and chosen != severity:
        excuses = [Excuse("zoo-entry", f"the zoo entry makes it a {chosen}")] * at_least(severity, chosen)
    return Finding(
        id=identity,
        kind=fault.kind,
        severity=chosen or severity,
        tier=violation.tier or tier_of(traits),
        summary=_summary(fault, violation),
        blame=blame(trial, violation),
        case=case,
        twin=twin,
        script=f"{model.origin.script}\n{script_body(case, twin, assertion)}",
        details=list(violation.details()) if violation.details else [],
        strips=strips_of(model, violation.sides, violation.mark),
        hurts=list(hurts),
        remedy=fault.remedy,
        excuses=excuses,
        workaround=workaround_for(fault, traits),
        usual=fault.usual,
    )


def refutation(model: Model, finding: Finding, violation: Violation) -> str | None:
    """Runs the finding's script on the real tokenizer. None if it fails its assertion, as it should."""
    if not violation.script:
        return None
    try:
        exec(finding.script.removeprefix(model.origin.script), {"tokenizer": model.tokenizer})
    except AssertionError:
        return None
    except Exception as error:
        return f"its script raised {error!r}"
    return "its script passed"


def severity_override(model: Model, identity: str) -> Severity | None:
    """The most specific of the zoo entry's overrides."""
    matches = [key for key in model.spec.severity if f"{identity}/".startswith(f"{key}/")]
    return model.spec.severity[max(matches, key=len)] if matches else None


def _summary(fault: Fault, violation: Violation) -> str:
    role, field = violation.role or "", violation.field or ""
    noun = {"content": f"the text of a {role} message", "message": f"a {role} message"}.get(field, f"a tool's {field}")
    return fault.summary.replace("{subject}", violation.subject or _SUBJECTS.get((role, field), noun))


_PADDING = {"system", "multi-turn", "calls", "results", "parallel-calls", "several-rounds", "repeated-text"}
"""In a conversation that has to be long, these only make up the length."""
_IMPLIED = {"calls": {"parallel-calls", "several-rounds", "text-beside-call", "results", "arguments"}}


def is_once(violation: Violation) -> bool:
    """Whether one finding covers the fault whatever triggers it."""
    fault = violation.fault
    return fault.once or (fault.severity == "note" and violation.place is None and "{subject}" not in fault.summary)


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


_CHARS_BEFORE, _CHARS_AFTER = 90, 50


def strips_of(model: Model, sides: Sequence[Side], mark: int | None = None) -> list[Strip]:
    if not sides:
        return []
    ids = sides[0].ids
    if mark is None and len(sides) > 1 and ids != sides[1].ids:
        mark = shared_length(ids, sides[1].ids)
    centre = len(ids) if mark is None else min(mark, len(ids))
    start = centre - _tokens_within(model, ids[:centre][::-1], _CHARS_BEFORE + _CHARS_AFTER * (mark is None))
    strips = []
    for label, ids, mask in ((it.label, it.ids, it.mask) for it in sides):
        end = centre + _tokens_within(model, ids[centre:], _CHARS_AFTER)
        tokens = [model.token_text(id) for id in ids[start:end]]
        strips.append(Strip(label, ids[start:end], tokens, start, len(ids), mark, mask and mask[start:end]))
    return strips


def _tokens_within(model: Model, ids: list[int], chars: int) -> int:
    for count, id in enumerate(ids):
        if chars <= 0:
            return count
        chars -= len(model.token_text(id))
    return len(ids)
