"""Compares two reports."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf

from titofuzz.data.case import to_json
from titofuzz.data.changes import CHANGES_FORMAT, Change, Changes, FindingChange
from titofuzz.data.finding import Finding
from titofuzz.data.fixed_cases import MASK_CASES, changed_outputs
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.own_code import is_called_by, subjects_of
from titofuzz.reports.text import plural


class _Run:
    def __init__(self, report: Report) -> None:
        self.report, self.rows = report, rows_of(report)
        self.records = {record.spec.name: record for record in report.models if not record.error}
        self.replayed_as_fixed = {(it.model, it.finding_id) for it in report.baseline_changes if it.kind == "fixed"}


class _Cell:
    """It may be missing from its run."""

    def __init__(self, run: _Run, model: str, property: str) -> None:
        self.run, self.model, self.property = run, model, property
        self.record, self.result = run.records.get(model), run.rows.get(model, {}).get(property)
        self.findings = self.result.findings if self.result else []


def compare_reports(old: Report, new: Report) -> Changes:
    old = _under_new_name(old, new)
    changes = Changes(CHANGES_FORMAT, [], [], [], [], [], [], [], [*_gaps("old", old), *_gaps("new", new)])
    changes.causes.extend(_unequal(None, _run_facts(old), _run_facts(new)))
    before, after = _Run(old), _Run(new)
    for model, record in after.records.items():
        if earlier := before.records.get(model):
            changes.causes.extend(_unequal(model, _model_facts(earlier), _model_facts(record)))
            changes.outputs.extend(changed_outputs(model, earlier.fingerprints, record.fingerprints))
    for model in {**after.rows, **before.rows}:
        ours, theirs = before.rows.get(model, {}), after.rows.get(model, {})
        changes.cells.extend(_cells(model, ours, theirs))
        for property in {**theirs, **ours}:
            _compare_findings(changes, _Cell(before, model, property), _Cell(after, model, property))
    return changes


def _under_new_name(old: Report, new: Report) -> Report:
    """Two reports of one model each are about the same model, whatever it was called."""
    if len(old.models) != 1 or len(new.models) != 1:
        return old
    name, (record,) = new.models[0].spec.name, old.models
    results = [replace(result, model=name) for result in old.results]
    return replace(old, results=results, models=[replace(record, spec=replace(record.spec, name=name))])


def _gaps(label: str, report: Report) -> Iterator[str]:
    if report.partial:
        yield f"the {label} run was cut short"
    elif not any(result.asserted for result in report.results):
        yield f"the {label} run checked nothing"
    elif unchecked := [result for result in report.results if result.status == "unchecked"]:
        yield f"the {label} run left {plural(len(unchecked), 'cell')} unchecked"


def _run_facts(report: Report) -> dict[str, str | None]:
    shard = report.shard and "/".join(map(str, report.shard))
    return {**report.versions, "seed": str(report.seed), "--for": ",".join(sorted(report.uses)), "shard": shard}


def _model_facts(record: ModelRecord) -> dict[str, str | None]:
    return {
        "revision": record.revision,
        "template": record.template_hash,
        "tokenizer": record.tokenizer_hash,
        "stop tokens": " ".join(record.stop_tokens),
        "adds BOS": None if record.adds_bos is None else "yes" if record.adds_bos else "no",
        "kwargs": to_json(dict(sorted(record.spec.kwargs.items()))),
        **subjects_of(record.spec),
    }


def _finding_facts(finding: Finding) -> dict[str, str | None]:
    """Not the example or the line number, which vary with the seed and with edits elsewhere."""
    rows = None if finding.rows is None else f"{len(finding.rows):,}"
    return {"severity": finding.severity, "tier": finding.tier, "layer": finding.blame.layer, "rows": rows}


def _unequal(model: str | None, old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[Change]:
    return [Change(model, key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]


def _cells(model: str, old: dict[str, Result], new: dict[str, Result]) -> list[Change]:
    """A move between holds and broken shows as a finding. A model that came or went as a whole is one change."""
    before, after = ({name: "checked" if it.asserted else it.status for name, it in row.items()} for row in (old, new))
    moved = _unequal(model, before, after)
    if len(moved) > 1 and len(moved) == len(before | after):
        states = (max(row.values(), key="checked".__eq__, default=None) for row in (before, after))
        return [Change(model, "every property", *states)]
    return moved


def _compare_findings(changes: Changes, old: _Cell, new: _Cell) -> None:
    model, property = new.model, new.property
    before, after = ({finding.id: finding for finding in cell.findings} for cell in (old, new))
    added = [finding for id, finding in after.items() if id not in before]
    changes.new.extend(FindingChange(model, property, finding, []) for finding in added)
    for id, finding in before.items():
        if id in after:
            if moved := _unequal(model, _finding_facts(finding), _finding_facts(after[id])):
                changes.changed.append(FindingChange(model, property, after[id], moved))
        elif doubt := _why_not_fixed(finding, old, new, added):
            changes.unverified.append(FindingChange(model, property, finding, [], doubt))
        else:
            changes.fixed.append(FindingChange(model, property, finding, []))


def _why_not_fixed(finding: Finding, old: _Cell, new: _Cell, added: list[Finding]) -> str | None:
    """Nothing is run here. So the new run must have replayed the case, or else searched as the old one did."""
    if not (new.result and new.result.asserted and new.result.cases):
        return "the new run did not check its cell"
    if (new.model, finding.id) in new.run.replayed_as_fixed:
        return None
    if rival := next((it for it in added if it.kind == finding.kind or it.severity == "error"), None):
        return f"{rival.id} may stand in its place"
    before, after = old.run.report, new.run.report
    if before.rows is not None or after.rows is not None:  # An audit reads every row, and searches for nothing.
        return None
    if before.versions.get("titofuzz") != after.versions.get("titofuzz"):
        return "another release of titofuzz made the new report"
    is_weaker = (after.examples or inf) < (before.examples or 0) or (after.time or 0) < (before.time or 0)
    if before.seed != after.seed or is_weaker:
        return "the new run had another seed or searched less"
    if old.record and new.record:
        dropped = subjects_of(old.record.spec).keys() - subjects_of(new.record.spec).keys()
        if key := next((it for it in dropped if is_called_by(new.property, it, old.record.spec)), None):
            return f"the new run was given no {key}"
        if lost := _lost_input(old.record, new.record):
            return lost
        is_same = _model_facts(old.record) == _model_facts(new.record) and before.versions == after.versions
        if is_same and finding.blame.layer != "your-code" and not finding.replay_options:
            return "neither the model nor a library changed"
    return None


def _lost_input(old: ModelRecord, new: ModelRecord) -> str | None:
    """A template that does less has fewer faults."""
    for output in changed_outputs(new.spec.name, old.fingerprints, new.fingerprints):
        if output.change == "outcome" and ":" in output.old and output.conversation not in MASK_CASES:
            return f"the template no longer renders the fixed conversation {output.conversation}"
    if len({it for it in new.fingerprints.values() if ":" in it}) == 1 < len(set(old.fingerprints.values())):
        return "the template writes the same for every conversation"
    for feature, support in old.dialect.items():
        if support in ("supported", "partial") and new.dialect.get(feature) in ("refused", "ignored"):
            return f"the template no longer supports {feature}"
    return None
