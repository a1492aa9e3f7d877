"""Gives a conversation its symptoms, and a symptom its finding."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from titofuzz.audit.dataset.checks import ON_EVERY_ROW, ROUND_TRIP, TRUNCATION, severity_of_symptom
from titofuzz.audit.dataset.known_words import KnownWords
from titofuzz.audit.dataset.row_trial import Abridged, RowTrial
from titofuzz.audit.symptoms import Cause, Symptom
from titofuzz.data.case import Case
from titofuzz.data.finding import Use
from titofuzz.engine.findings import describe, is_once, refutation, severity_override, trigger_of
from titofuzz.engine.shrinking.violations import recurrence, shrink
from titofuzz.errors import TitofuzzError
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial, Violation

_MAX_OUTLINES = 50_000


class Verdict(NamedTuple):
    asserted: tuple[str, ...]
    """The properties that had something to say."""
    faults: tuple[Symptom, ...]


class ConversationExaminer:
    def __init__(self, model: Model, checks: Sequence[Property], pulse: Callable[[], None] = lambda: None) -> None:
        self.model, self.pulse = model, pulse
        self.inapplicable = {it.name: why for it in checks if it.inapplicable and (why := it.inapplicable(model))}
        self.checks = {it.name: it for it in checks if it.name not in self.inapplicable}
        self._direct = [it for it in self.checks.values() if it.name in ON_EVERY_ROW - {ROUND_TRIP}]
        self._round_trip = [it for it in self.checks.values() if it.name == ROUND_TRIP]
        self._known_words = KnownWords(model)
        self._shared = [it for it in self.checks.values() if it.name not in ON_EVERY_ROW]
        self._verdicts: dict[int, Verdict] = {}
        """By the hash of the outline, which itself may be as long as a row."""

    def examine(self, case: Case) -> Verdict:
        trial = RowTrial(self.model, case, self.pulse)
        outline: Hashable = trial.outline if self._shared else None
        shared = self._verdicts.get(key := hash(outline))
        if shared is None:
            if len(self._verdicts) > _MAX_OUTLINES:
                self._verdicts.clear()
            shared = self._verdicts[key] = verdict_on(trial, self._shared)
        direct = verdict_on(trial, self._direct)
        abridged = Abridged(trial, self._known_words.abridge(trial.whole)) if self._round_trip else trial
        decoded = verdict_on(abridged, self._round_trip)
        faults = (*direct.faults, *decoded.faults, *shared.faults)
        symptoms = tuple(Symptom(*fault[:-1], trial.traits) for fault in faults)
        return Verdict(direct.asserted + decoded.asserted + shared.asserted, symptoms)

    def explain(self, symptom: Symptom, case: Case, uses: Collection[Use]) -> Cause:
        """Shrunk, confirmed and blamed, as the search's findings are."""
        check = self.checks[symptom.property]
        trial: Trial = RowTrial(self.model, case, self.pulse)
        violation = next((it for it in _violations(check, trial) if _symptom(check, it)[:-1] == symptom[:-1]), None)
        if violation is None:
            raise TitofuzzError(f"{symptom.kind} did not show again when its row was checked alone")
        if check.name != TRUNCATION:
            trial, violation = shrink(check, trial, violation, self.pulse)
            trial, violation = recurrence(check, self.model, trial.case, violation) or (trial, violation)
        finding = describe(check, trial, violation, uses)
        if doubt := refutation(self.model, finding, violation):
            raise TitofuzzError(f"{finding.id} did not reproduce through apply_chat_template: {doubt}")
        severity = severity_override(self.model, finding.id) or severity_of_symptom(check, symptom.kind, uses)
        finding = replace(finding, severity=severity)
        trigger = frozenset() if is_once(violation) else trigger_of(trial.traits) & symptom.traits
        return Cause(finding, symptom._replace(traits=trigger))


def verdict_on(trial: Trial, checks: Sequence[Property]) -> Verdict:
    asserted, faults = [], dict[Symptom, None]()
    for check in checks:
        if check.any_feature or trial.is_supported:
            outcomes = [it and _symptom(check, it) for it in check.check(trial)]
            if outcomes:
                asserted.append(check.name)
                faults.update(dict.fromkeys(filter(None, outcomes)))
    return Verdict(tuple(asserted), tuple(faults))


def _violations(check: Property, trial: Trial) -> Iterator[Violation]:
    return filter(None, check.outcomes(trial))


def _symptom(check: Property, violation: Violation) -> Symptom:
    return Symptom(check.name, *violation.signature, violation.place)
