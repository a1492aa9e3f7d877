"""Compares two reports."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from titofuzz.data.case import to_json
from titofuzz.data.changes import CHANGES_FORMAT, Change, Changes, FindingChange, OutputChange, OutputKind
from titofuzz.data.finding import Finding
from titofuzz.data.fixed_cases import FIXED_CASES, MASK, MASK_CASE
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.text import plural


def compare_reports(old: Report, new: Report) -> Changes:
    old = _under_new_name(old, new)
    changes = Changes(CHANGES_FORMAT, [], [], [], [], [], [], [], [*_gaps("old", old), *_gaps("new", new)])
    changes.causes.extend(_unequal(None, _run_facts(old), _run_facts(new)))
    records = {record.spec.name: record for record in old.models if not record.error}
    for record in new.models:
        if not record.error and (earlier := records.get(record.spec.name)):
            changes.causes.extend(_unequal(record.spec.name, _model_facts(earlier), _model_facts(record)))
            changes.outputs.extend(_outputs(earlier, record))
    before, after = rows_of(old), rows_of(new)
    for model in {**after, **before}:
        ours, theirs = before.get(model, {}), after.get(model, {})
        changes.cells.extend(_cells(model, ours, theirs))
        for property in {**theirs, **ours}:
            _compare_findings(changes, model, property, ours.get(property), theirs.get(property))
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
    elif unchecked := report.unchecked():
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
        "kwargs": to_json(dict(sorted(record.spec.kwargs.items()))),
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


def _compare_findings(changes: Changes, model: str, property: str, old: Result | None, new: Result | None) -> None:
    before, after = ({finding.id: finding for finding in cell.findings} if cell else {} for cell in (old, new))
    for id, finding in after.items():
        if id not in before:
            changes.new.append(FindingChange(model, property, finding, []))
        elif moved := _unequal(model, _finding_facts(before[id]), _finding_facts(finding)):
            changes.changed.append(FindingChange(model, property, finding, moved))
    gone = changes.fixed if new and new.asserted else changes.unverified
    gone.extend(FindingChange(model, property, finding, []) for id, finding in before.items() if id not in after)


def _outputs(old: ModelRecord, new: ModelRecord) -> Iterator[OutputChange]:
    """A fingerprint is `TEXT:IDS`, or a word for how the render failed."""
    for name in {**old.fingerprints, **new.fingerprints}:
        # A template without generation tags has no mask. Any other gap is a conversation that one release lacks.
        absent = "no tags" if name == MASK and old.fingerprints and new.fingerprints else None
        before, after = old.fingerprints.get(name, absent), new.fingerprints.get(name, absent)
        if before is None or after is None:
            continue
        (old_text, _, old_ids), (new_text, _, new_ids) = before.partition(":"), after.partition(":")
        model, case = new.spec.name, MASK_CASE if name == MASK else FIXED_CASES.get(name)
        if not (old_ids and new_ids):
            if before != after:
                yield OutputChange(model, name, "outcome", before, after, case)
        elif old_ids != new_ids:
            change: OutputKind = "ids" if old_text == new_text else "mask" if name == MASK else "text"
            yield OutputChange(model, name, change, before, after, case)
