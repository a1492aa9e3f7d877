"""Tells what a baseline knows from what is new, fixed or no longer checked."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from titofuzz.data.baseline import Baseline, KnownFinding, KnownModel
from titofuzz.data.case import to_json
from titofuzz.data.finding import TIERS, Finding, at_least
from titofuzz.data.report import BaselineChange, ModelRecord, Result
from titofuzz.data.spec import ModelSpec
from titofuzz.reports.json_report import jsonable

EVERY_MODEL = "all models"
RELEVANT_LIBRARIES = ("jinja2", "titofuzz", "tokenizers", "transformers")
_IDENTITY = {"revision": "the revision", "template_hash": "the template", "tokenizer_hash": "the tokenizer"}


@dataclass(frozen=True)
class Comparison:
    baseline: Baseline
    versions: Mapping[str, str]
    """Of the libraries in this run."""

    def known(self, model: str) -> KnownModel:
        return self.baseline.models.get(model) or KnownModel()

    def of_model(
        self, record: ModelRecord, results: list[Result], gone: Collection[str] = ()
    ) -> tuple[list[Result], list[BaselineChange]]:
        """The results with known findings marked. `gone` names those whose stored counterexample passes now."""
        name = record.spec.name
        known = self.known(name)
        changes = list(_changes_of_identity(known, record))
        same_code = not changes and not self.of_libraries()
        marked = []
        for result in results:
            entries = [it for it in known.findings if it.property == result.property]
            standing = [it for it in entries if it.id not in gone]
            findings = [_marked(it, result, standing, same_code) for it in result.findings]
            marked.append(replace(result, findings=findings))
            if result.asserted:
                fixed = (it for it in entries if it.id in gone)
                changes += (BaselineChange("fixed", name, it.property, it.summary, it.id) for it in fixed)
            elif result.property in known.checked and not record.error:
                lapse = "is no longer checked" if result.status == "unchecked" else "no longer applies"
                changes.append(BaselineChange("regressed", name, result.property, f"it {lapse}: {result.reason}"))
        if known.checked and record.error and not record.skipped:
            changes.append(BaselineChange("regressed", name, None, f"it is no longer checked: {record.error}"))
        return marked, changes

    def of_libraries(self) -> list[BaselineChange]:
        return [
            BaselineChange("changed", EVERY_MODEL, None, f"the library {name} went from {old} to {self.versions[name]}")
            for name, old in self.baseline.versions.items()
            if self.versions.get(name, old) != old
        ]

    def of_missing_models(self, zoo: Collection[str]) -> list[BaselineChange]:
        missing = sorted(self.baseline.models.keys() - set(zoo))
        return [BaselineChange("regressed", name, None, "it is in the baseline but not in the zoo") for name in missing]

    def of_missing_properties(self, model: str, registered: Collection[str]) -> list[BaselineChange]:
        missing = (name for name in self.known(model).checked if name not in registered)
        return [BaselineChange("regressed", model, name, "the property is no longer registered") for name in missing]


def _changes_of_identity(known: KnownModel, record: ModelRecord) -> Iterator[BaselineChange]:
    for key, noun in _IDENTITY.items():
        old, new = getattr(known, key), getattr(record, key)
        if old and new and old != new:
            yield BaselineChange("changed", record.spec.name, None, f"{noun} went from {old[:12]} to {new[:12]}")
    if known.template_hash and known.options != (options := options_of(record.spec)):
        change = f"the zoo entry went from {to_json(known.options)} to {to_json(options)}"
        yield BaselineChange("changed", record.spec.name, None, change)


def options_of(spec: ModelSpec) -> dict[str, Any]:
    """The parts of a zoo entry that change what is tested, as they read back from JSON."""
    options = {key: value for key in ("kwargs", "stop_tokens", "bridge", "mask") if (value := getattr(spec, key))}
    return dict(json.loads(json.dumps(options, default=jsonable)))


def _marked(finding: Finding, result: Result, entries: list[KnownFinding], same_code: bool) -> Finding:
    """A finding that got more severe is new, whatever its id."""
    alike = [it for it in entries if it.kind == finding.kind and at_least(it.severity, finding.severity)]
    for entry in sorted(alike, key=lambda it: it.id != finding.id):
        if entry.id == finding.id or _is_another_view(finding, entry, result, same_code):
            return replace(finding, known=True, known_reason=entry.reason)
    return finding


def _is_another_view(finding: Finding, entry: KnownFinding, result: Result, same_code: bool) -> bool:
    """Whether another seed has merely come upon a known fault from another side, and so under another id."""
    if all(it.id != entry.id for it in result.findings):
        # The stored counterexample still fails, and the search put it down to this finding's cause.
        return same_code or TIERS.index(finding.tier) >= TIERS.index(entry.tier)
    # An edit can give a faulty line a second fault, so the place counts only while nothing has changed. No hash
    # covers the user's own code, and a fault on plain input that has no line is found by every seed or by none.
    is_placed = finding.blame.layer != "your-code" and (entry.line is not None or finding.tier != "plain")
    return same_code and is_placed and entry.line == finding.blame.line
