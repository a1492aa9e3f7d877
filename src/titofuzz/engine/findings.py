"""From a shrunk violation to a finding, which is confirmed through the real `apply_chat_template`."""

from collections.abc import Collection
from dataclasses import replace

from titofuzz.data.finding import Finding, Severity, Use
from titofuzz.engine.blame import blame
from titofuzz.engine.identity import finding_id
from titofuzz.engine.strips import strips_of
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial, Violation
from titofuzz.properties.severity import severity_of
from titofuzz.properties.violation import Fault
from titofuzz.reports.script import script_body, script_for_own_property
from titofuzz.strategies.tiers import tier_of
from titofuzz.strategies.traits import traits_of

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
    return Finding(
        id=identity,
        kind=fault.kind,
        severity=severity_override(model, identity) or severity_of(fault, traits, property.uses, uses),
        tier=violation.tier or tier_of(traits),
        summary=_summary(fault, violation),
        blame=blame(trial, violation),
        case=case,
        twin=twin,
        script=f"{model.origin.script}\n{script_body(case, twin, assertion)}",
        details=list(violation.details()) if violation.details else [],
        strips=strips_of(model, violation.sides, violation.mark),
        hurts=list(property.uses),
        remedy=fault.remedy,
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
    return fault.summary.replace("{subject}", _SUBJECTS.get((role, field), noun))
