"""The evidence that a repair does no harm: a search of the result, and a comparison with the original."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from titofuzz.data.answer import verdicts_of
from titofuzz.data.baseline import without_keywords
from titofuzz.data.case import Case
from titofuzz.data.finding import Finding, at_least
from titofuzz.data.messages import is_valid
from titofuzz.data.spec import Settings
from titofuzz.engine.exploration import Candidate
from titofuzz.engine.job import record_of
from titofuzz.engine.search import Search
from titofuzz.engine.sharing import SharedSearch
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial
from titofuzz.repair.editing import Draft
from titofuzz.repair.forms import FORMS
from titofuzz.repair.steps import Ask, is_refused, is_same
from titofuzz.strategies.sketch import Sketch

TAGS = "generation-tags"


class Searched(Search):
    """A finished search that has kept every case, so that two templates can be compared on them."""

    def __init__(
        self,
        model: Model,
        properties: Sequence[Property],
        settings: Settings,
        sketches: Sequence[Sketch],
        pulse: Callable[[], None],
        stored: Iterable[Case] = (),
    ) -> None:
        super().__init__(model, properties, settings, pulse=pulse)
        self.properties = {it.name: it for it in properties}
        self.cases: dict[bytes, Case] = {}
        self.found = self.run(sketches, stored)
        self.corpus = self.explorer.corpus
        self.cases |= {case.key(): case for case in self.corpus}
        self.unchecked = {it.property for it in self.found if it.status == "unchecked"}
        record = record_of(model)
        self.record = replace(record, verdicts=verdicts_of(record, self.found))
        self.findings = [(it.property, found) for it in self.found for found in it.findings]

    def _on_batch(self, batch: list[Candidate]) -> list[Candidate]:
        self.cases |= {it.trial.case.key(): it.trial.case for it in batch}
        return batch

    def case_of(self, finding: Finding) -> Case:
        return without_keywords(finding.case, self.model.kwargs)

    def kinds_shown(self, property: str, case: Case) -> set[str]:
        """The faults that one case shows on this model."""
        (cell,) = (it for it in self.cells if it.property.name == property)
        if not cell.is_open or property in self.unchecked or not is_valid(case):
            return set()
        return {it.fault.kind for it in cell.property.outcomes(Trial(self.model, case, thorough=True)) if it}


class SearchedOnTwoCores(Searched, SharedSearch):
    pass


class Objection(NamedTuple):
    repair: str
    reason: str
    asks: list[Ask]
    """Renders that the next attempt should get right."""


def changed_renders(
    model: Model, drafts: Mapping[str, Draft], cases: Iterable[Case], pulse: Callable[[], None]
) -> list[Objection]:
    """Against each repair that changes a render which was sound, with or without the generation prompt."""
    changed: dict[str, list[Ask]] = {}
    for case in cases:
        pulse()
        draft = draft_for(model, drafts, case)
        for prompt in (False, True) if draft.applied else ():
            is_kept = is_same(model.render(case, prompt), draft.render(case, prompt))
            if not is_kept and (repair := draft.culprit(case, prompt)):
                changed.setdefault(repair, []).append((case, prompt))
    reason = "it changed a conversation that was rendered soundly"
    return [Objection(it, reason, sorted(asks, key=lambda ask: len(ask[0].key()))[:8]) for it, asks in changed.items()]


def draft_for(model: Model, drafts: Mapping[str, Draft], case: Case) -> Draft:
    return drafts[model.renderer.template_for(case).name or "default"]


def added_findings(before: Searched, after: Searched, drafts: Mapping[str, Draft]) -> Iterator[Objection]:
    """A fresh seed also finds what the original had and the first search missed, so each case is tried on both."""
    known = {finding.id for _, finding in before.findings}
    for property, finding in after.findings:
        if finding.id in known or not at_least(finding.severity, "warning"):
            continue
        case = plain = after.case_of(finding)
        for form in FORMS:
            plain = form.plain(plain, before.model.dialect)
        shown = before.kinds_shown(property, case) | before.kinds_shown(property, plain)
        # Where input has no place in the format, to refuse it is the repair.
        is_meant = property == "renders" and any(is_refused(after.model.render(*ask)) for ask in prefixes_of(case))
        # A mask that is off by a space, or on wild input, is still better than one that is all zeros.
        is_milder = property == "mask" and shown and (finding.severity != "error" or finding.tier != "plain")
        if finding.kind in shown or is_meant or is_milder:
            continue
        if repair := cause_of(before, after, drafts, property, finding):
            yield Objection(repair, f"it added the finding {finding.id}", [(case, False), (case, True)])


def closed_findings(before: Searched, after: Searched, drafts: Mapping[str, Draft]) -> Iterator[tuple[str, str]]:
    """Each repair with the id of a finding that it closes: the new search lacks it, and its case no longer shows it."""
    standing = {finding.id for _, finding in after.findings}
    for property, finding in before.findings:
        if finding.id in standing or property in after.unchecked:
            continue
        if finding.kind in after.kinds_shown(property, before.case_of(finding)):
            continue
        if repair := cause_of(before, after, drafts, property, finding):
            yield repair, finding.id


def cause_of(
    before: Searched, after: Searched, drafts: Mapping[str, Draft], property: str, finding: Finding
) -> str | None:
    """The repair that makes the two models differ on a finding's case."""
    case = before.case_of(finding)
    draft = draft_for(before.model, drafts, case)
    if property == "mask" and any(it.name == TAGS for it in draft.applied):
        return TAGS
    for name, model, step in draft.applied:
        asks = (ask for it in (case, finding.twin) if it for ask in prefixes_of(it))
        if not all(is_same(model.render(*ask), step.variant.render(*ask)) for ask in asks):
            return name
    if property == "tokenizer-config" and before.model.pad_id != after.model.pad_id:
        return "pad-token"
    return "stop-ids" if not before.model.stand_in and before.model.stop_ids != after.model.stop_ids else None


def prefixes_of(case: Case) -> Iterator[Ask]:
    return ((case.upto(end), prompt) for end in range(len(case.messages), 0, -1) for prompt in (False, True))
