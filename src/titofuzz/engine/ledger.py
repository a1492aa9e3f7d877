"""The findings of one property on one model."""

from collections.abc import Callable, Collection, Hashable

from titofuzz.data.finding import SEVERITIES, Finding, Use
from titofuzz.engine.causes import Cause, Causes, Symptom, wildness
from titofuzz.engine.findings import describe, is_once, refutation, trigger_of
from titofuzz.engine.shrinking.violations import shrink
from titofuzz.properties import Property, Trial, Violation


class Ledger:
    def __init__(self, property: Property, uses: Collection[Use], pulse: Callable[[], None] = lambda: None) -> None:
        self.property, self.uses, self.pulse = property, uses, pulse
        self.unconfirmed: str | None = None
        self._causes = Causes[Finding]()

    def record(self, trial: Trial, violation: Violation) -> Finding | None:
        """The finding, if the cause is new."""
        if not self._causes.admits(symptom_of(trial, violation)):
            return None
        trial, violation = shrink(self.property, trial, violation, self.pulse)
        if self._causes.explaining(symptom_of(trial, violation)):
            return None
        finding = describe(self.property, trial, violation, self.uses)
        if doubt := refutation(trial.model, finding, violation):
            self.unconfirmed = f"{finding.id} did not reproduce through apply_chat_template: {doubt}"
            return None
        self._causes.add(cause_of(trial, violation, finding))
        return finding

    def findings(self) -> list[Finding]:
        by_root: dict[Hashable, Finding] = {}
        for cause in self._causes.distinct(size=lambda finding: (len(finding.case.messages), finding.id)):
            by_root.setdefault(_root(cause), cause.example)
        by_id = {finding.id: finding for finding in reversed(by_root.values())}
        return sorted(by_id.values(), key=lambda finding: (-SEVERITIES.index(finding.severity), finding.id))


def symptom_of(trial: Trial, violation: Violation) -> Symptom:
    return Symptom(violation.fault.kind, (violation.role, violation.field, violation.place), trial.traits)


def cause_of(shrunk: Trial, violation: Violation, finding: Finding) -> Cause[Finding]:
    once = is_once(violation)
    trigger = frozenset() if once and not wildness(shrunk.traits) else trigger_of(shrunk.traits)
    return Cause(symptom_of(shrunk, violation)._replace(traits=trigger), finding, once)


def _root(cause: Cause[Finding]) -> Hashable:
    """Faults of one kind that one line causes are one fault. On a long line, the quoted part tells them apart."""
    (kind, site, trigger), blame = cause.symptom, cause.example.blame
    place = site if blame.line is None else (blame.template, blame.line, blame.source)
    return kind, place, wildness(trigger) and trigger
