"""Accepts a report into a baseline."""

from collections.abc import Mapping
from dataclasses import replace

from titofuzz.data.baseline import FORMAT, Baseline, KnownFinding, KnownModel, without_keywords
from titofuzz.data.finding import Finding
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.reports.baseline_comparison import RELEVANT_LIBRARIES, options_of
from titofuzz.reports.matrix import rows_of


def accept(baseline: Baseline, report: Report, reason: str | None = None) -> Baseline:
    """Adds the report's findings, the new ones with `reason`. What the report did not check stays as it was."""
    models, rows = dict(baseline.models), rows_of(report)
    for record in report.models:
        if not record.error:
            name = record.spec.name
            models[name] = _accepted(models.get(name) or KnownModel(), record, rows[name], reason)
    versions = {name: version for name, version in report.versions.items() if name in RELEVANT_LIBRARIES}
    return Baseline(FORMAT, versions, models)


def prune(baseline: Baseline, report: Report) -> Baseline:
    """Drops the findings that are fixed, and the models and properties that the run missed from its zoo."""
    rows = rows_of(report)
    fixed = {(it.model, it.finding_id) for it in report.baseline_changes if it.kind == "fixed"}
    lapsed = {(it.model, it.property) for it in report.baseline_changes if it.kind == "regressed"}

    def is_retired(model: str, property: str) -> bool:
        return (model, property) in lapsed and property not in rows[model]

    def is_gone(model: str, entry: KnownFinding) -> bool:
        result = rows[model].get(entry.property)
        if result is None or result.status == "unchecked":
            return is_retired(model, entry.property)
        # A run with a baseline has replayed the counterexample. Of any other, absence is all there is to go by.
        if report.baseline and result.asserted:
            return (model, entry.id) in fixed
        return all(it.id != entry.id for it in result.findings)

    models = {
        name: replace(
            known,
            checked=[it for it in known.checked if not is_retired(name, it)],
            findings=[it for it in known.findings if not is_gone(name, it)],
        )
        for name, known in baseline.models.items()
        if rows[name] or (name, None) not in lapsed
    }
    return replace(baseline, models=models)


def _accepted(known: KnownModel, record: ModelRecord, results: Mapping[str, Result], reason: str | None) -> KnownModel:
    entries = {entry.id: entry for entry in known.findings}
    for result in results.values():
        for finding in result.findings:
            old = entries.get(finding.id)
            new = _entry(finding, result.property, record, (old.reason if old else finding.known_reason or reason))
            # Each seed has an equally small example of its own. Keeping the first keeps the file's diffs short.
            is_same = old and replace(new, case=old.case, twin=old.twin) == old
            if not (is_same and record.template_hash == known.template_hash):
                entries[finding.id] = new
    checked = {*known.checked, *(name for name, it in results.items() if it.asserted)}
    checked -= {name for name, it in results.items() if it.status == "not-applicable"}
    identity = record.revision, record.template_hash, record.tokenizer_hash, options_of(record.spec)
    return KnownModel(*identity, sorted(checked), list(entries.values()))


def _entry(finding: Finding, property: str, record: ModelRecord, reason: str | None) -> KnownFinding:
    """Its cases leave out the zoo entry's own keywords, so that a fix made by changing those shows."""
    return KnownFinding(
        id=finding.id,
        reason=reason,
        severity=finding.severity,
        tier=finding.tier,
        summary=finding.summary,
        property=property,
        kind=finding.kind,
        line=finding.blame.line,
        case=without_keywords(finding.case, record.spec.kwargs),
        twin=finding.twin and without_keywords(finding.twin, record.spec.kwargs),
    )
