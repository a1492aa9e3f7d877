"""The baseline file, and how a report is accepted into it."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from titofuzz.data.baseline import FORMAT, Baseline, KnownFinding, KnownModel, Pin, known_finding
from titofuzz.data.report import BaselineChange, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.reports.files import write_atomically
from titofuzz.reports.json_report import jsonable, read_stored
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.own_code import subjects_of

DEFAULT_BASELINE = Path("titofuzz-baseline.json")
_RELEVANT_LIBRARIES = ("jinja2", "titofuzz", "tokenizers", "transformers")


def existing_baseline(path: Path) -> Path:
    """For a path that was typed, where a slip should not pass for an empty baseline."""
    if not path.exists():
        raise UsageError(f"there is no baseline {path}; `titofuzz baseline REPORT --baseline {path}` makes one")
    return path


def read_baseline(path: Path) -> Baseline:
    """A file that is not there yet knows nothing."""
    baseline = read_stored(path, Baseline, "baseline", FORMAT) if path.exists() else Baseline(FORMAT, {}, {})
    if baseline.format == 1:
        return Baseline(FORMAT, baseline.versions, {n: replace(it, legacy=True) for n, it in baseline.models.items()})
    return baseline


def write_baseline(baseline: Baseline, path: Path) -> None:
    """Sorted, and in ASCII so that a reviewer sees invisible characters. Cases keep their key order, which matters."""
    content = {
        "format": baseline.format,
        "versions": dict(sorted(baseline.versions.items())),
        "models": {name: _model_content(known) for name, known in sorted(baseline.models.items())},
    }
    write_atomically(path, _layout(content) + "\n")


class _OneLine(str):
    """JSON that is already laid out."""


def _model_content(known: KnownModel) -> dict[str, Any]:
    def compact(content: dict[str, Any], optional: Sequence[str], on_one_line: Sequence[str]) -> dict[str, Any]:
        kept = {key: it for key, it in content.items() if key not in optional or it or it == {}}
        return {key: _OneLine(json.dumps(it)) if key in on_one_line else it for key, it in kept.items()}

    content: dict[str, Any] = asdict(known) | {"checked": sorted(known.checked)}
    findings = sorted(content["findings"], key=lambda finding: finding["id"])
    content["findings"] = [compact(it, ("fixed", "returns"), ("case", "twin")) for it in findings]
    content["pin"] = content["pin"] and compact(content["pin"], (), ("fingerprints",))
    optional = ("weights", "versions", "legacy", "blocked", "pin")
    return compact(content, optional, ("stop_tokens", "options", "versions", "checked", "blocked"))


def _layout(value: Any, indent: str = "") -> str:
    """As `json.dumps(indent=2)`, but a conversation or a list of names takes one line and not forty."""
    inner = indent + "  "
    if value and isinstance(value, dict):
        members = (f"{inner}{json.dumps(key)}: {_layout(it, inner)}" for key, it in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if value and isinstance(value, list):
        return "[\n" + ",\n".join(inner + _layout(it, inner) for it in value) + f"\n{indent}]"
    return value if isinstance(value, _OneLine) else json.dumps(value)


def options_of(spec: ModelSpec) -> dict[str, Any]:
    """The parts of a zoo entry that change what is tested, as they read back from JSON."""
    options = {key: value for key in ("kwargs", "stop_tokens") if (value := getattr(spec, key))}
    return dict(json.loads(json.dumps(options, default=jsonable))) | subjects_of(spec)


def is_same_file(one: str | Path, other: str | Path) -> bool:
    return len({os.path.realpath(os.path.expanduser(it)) for it in (one, other)}) == 1


def accept_command(report: Report, report_path: str | None = None) -> str:
    """It names the baseline, since `titofuzz baseline` writes to no path that only a report names."""
    is_default = not report.baseline or is_same_file(report.baseline, DEFAULT_BASELINE)
    named = [] if is_default else [f"--baseline={report.baseline}"]
    return shlex.join(["titofuzz", "baseline", *filter(None, [report_path]), "--prune", *named])


def accept(baseline: Baseline, report: Report, reason: str | None = None) -> Baseline:
    """Adds the report's findings, the new ones with `reason`, and pins its formats. What it did not check stays."""
    versions = {name: version for name, version in report.versions.items() if name in _RELEVANT_LIBRARIES}
    models = {name: replace(known, versions=baseline.versions_of(known)) for name, known in baseline.models.items()}
    rows, changes = rows_of(report), _changes_by_model(report)
    for record in report.models:
        if not record.error:
            name = record.spec.name
            known = models.get(name) or KnownModel()
            entries = _accepted_findings(known, record, rows[name], changes.get(name, []), reason)
            models[name] = _accepted_model(known, record, rows[name], versions, entries)
    models = {name: replace(it, versions=None) if it.versions == versions else it for name, it in models.items()}
    return Baseline(FORMAT, versions, models)


def _changes_by_model(report: Report) -> dict[str, list[BaselineChange]]:
    changes: dict[str, list[BaselineChange]] = {}
    for change in report.baseline_changes:
        changes.setdefault(change.model, []).append(change)
    return changes


def _accepted_model(
    known: KnownModel,
    record: ModelRecord,
    results: Mapping[str, Result],
    versions: dict[str, str],
    entries: list[KnownFinding],
) -> KnownModel:
    checked = {*known.checked, *(name for name, it in results.items() if it.asserted)}
    # With no fault on record to account for it, a blocked cell is just unchecked.
    is_faulty = any(it.severity != "note" and not it.fixed for it in entries)
    blocked = {name for name in known.blocked if name not in results} | {n for n, it in results.items() if it.blocked}
    blocked = blocked if is_faulty else set()
    checked -= blocked | {name for name, it in results.items() if it.status == "not-applicable"}
    # Entries that this run did not look at are still named and graded as an earlier titofuzz had them.
    settled = blocked | {name for name, it in results.items() if it.status != "unchecked"}
    is_whole = all(it.property in settled for it in known.findings)
    templates = {name: source.split("\n") for name, source in record.templates.items()}
    return KnownModel(
        revision=record.revision,
        template_hash=record.template_hash,
        tokenizer_hash=record.tokenizer_hash,
        stop_tokens=record.stop_tokens,
        options=options_of(record.spec),
        weights=record.spec.weights,
        versions=versions if is_whole else known.versions,
        legacy=not templates or (known.legacy and not is_whole),
        checked=sorted(checked),
        blocked=sorted(blocked),
        findings=entries,
        # A report of the first release holds no templates, and must not weaken a pin that does.
        pin=Pin(record.vocabulary, record.fingerprints, templates) if templates else known.pin,
    )


def _accepted_findings(
    known: KnownModel,
    record: ModelRecord,
    results: Mapping[str, Result],
    changes: Sequence[BaselineChange],
    reason: str | None,
) -> list[KnownFinding]:
    news = {change.finding_id: change.topic or change.kind for change in changes}

    def is_gone(entry: KnownFinding) -> bool:
        result = results.get(entry.property)
        return news.get(entry.id) in ("fixed", "lapsed") or (result is not None and result.status == "not-applicable")

    entries = {it.id: replace(it, fixed=it.fixed or is_gone(it)) for it in known.findings}
    entries = {id: entry for id, entry in entries.items() if news.get(id) != "renamed"}
    for result in results.values():
        for finding in result.findings:
            new = known_finding(finding, result.property, record.spec.kwargs)
            if old := entries.get(finding.id):
                returns = old.returns + (news.get(old.id) == "returned")
                has_gained_reason = not old.reason or (finding.known_reason or "").startswith(f"{old.reason}; ")
                kept = finding.known_reason if has_gained_reason else old.reason
                new = replace(new, reason=kept or (None if finding.known else reason), returns=returns)
                # Each seed has an equally small example of its own. Keeping the first keeps the file's diffs short.
                if replace(new, case=old.case, twin=old.twin) == old and record.template_hash == known.template_hash:
                    continue
            else:
                new = replace(new, reason=finding.known_reason or reason)
            entries[finding.id] = new
    return list(entries.values())


def prune(baseline: Baseline, report: Report) -> Baseline:
    """Drops the findings that are fixed, and the models and properties that the run missed from its zoo."""
    rows = rows_of(report)
    fixed = {(it.model, it.finding_id) for it in report.baseline_changes if it.kind == "fixed" or it.topic == "lapsed"}
    missed = {(it.model, it.property) for it in report.baseline_changes if it.kind == "regressed" and not it.topic}

    def is_retired(model: str, property: str) -> bool:
        return (model, property) in missed and property not in rows[model]

    def is_gone(model: str, entry: KnownFinding) -> bool:
        result = rows[model].get(entry.property)
        if result is None or result.status == "unchecked":
            return is_retired(model, entry.property)
        # A run with a baseline has replayed the counterexample. Of any other, absence is all there is to go by.
        # That is safe here: a finding that is dropped in error is new when it shows again.
        if report.baseline and result.asserted and not entry.fixed:
            return (model, entry.id) in fixed
        return all(it.id != entry.id for it in result.findings)

    models = {
        name: replace(
            known,
            checked=[it for it in known.checked if not is_retired(name, it)],
            findings=[it for it in known.findings if not is_gone(name, it)],
        )
        for name, known in baseline.models.items()
        if rows[name] or (name, None) not in missed
    }
    return replace(baseline, models=models)
