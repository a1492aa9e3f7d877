"""Tells what a baseline knows from what is new, fixed or no longer checked."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from titofuzz.data.baseline import Baseline, FormatCheck, KnownFinding, KnownModel, Retest, Review, Shown
from titofuzz.data.case import to_json
from titofuzz.data.finding import TIERS, Finding, at_least
from titofuzz.data.paths import portable_path
from titofuzz.data.report import BaselineChange, ModelRecord, Result
from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.reports.baseline import options_of
from titofuzz.reports.files import STATE_FOLDER, prepare_state_folder, write_atomically
from titofuzz.reports.json_report import adapter
from titofuzz.reports.own_code import SUBJECTS, as_typed, is_called_by, subjects_of
from titofuzz.reports.text import plural

EVERY_MODEL = "all models"
LEFT_THE_ZOO = "it is in the baseline but not in the zoo"
_MAX_EXAMPLES = 3
_IDENTITY = {"revision": "the revision", "template_hash": "the template", "tokenizer_hash": "the tokenizer"}


@dataclass(frozen=True)
class Comparison:
    baseline: Baseline
    versions: Mapping[str, str]
    """Of the libraries in this run."""
    path: Path | None = None
    """The baseline's file. With it, fixes are remembered from one run to the next."""

    def known(self, model: str) -> KnownModel:
        return self.baseline.models.get(model) or KnownModel()

    def is_upgraded(self, model: str) -> bool:
        """Whether another release of titofuzz named and graded the model's known findings."""
        known = self.known(model)
        return known.legacy or "titofuzz" in self._moved(self.baseline.versions_of(known))

    def of_model(
        self, record: ModelRecord, results: list[Result], review: Review | None = None
    ) -> tuple[list[Result], list[BaselineChange]]:
        """The results with known findings marked. A model that was not checked to the end has no `review`."""
        name, known, review = record.spec.name, self.known(record.spec.name), review or Review()
        if name not in self.baseline.models:
            remark = "it is not in the baseline, so its format is not pinned"
            return results, [] if record.error else [BaselineChange("changed", name, None, remark)]
        fixes = Fixes(self.path, record.spec) if self.path else None
        moved = self._moved(self.baseline.versions_of(known))
        judge = _Judge(known, record, review, self.is_upgraded(name), moved, fixes.among(known) if fixes else set())
        marked = [judge.marked(result) for result in results]
        if record.error:
            lapse = BaselineChange("regressed", name, None, f"it is no longer checked: {record.error}")
            return marked, [lapse] if known.checked and not record.skipped else []
        changes = [*self._of_libraries(name, known.versions or {}), *judge.changes(marked)]
        # An edit that breaks the model can make a known fault vanish too, and undoing that brings nothing back.
        if fixes and all(it.known or it.severity != "error" for result in marked for it in result.findings):
            fixes.remember(known, {it.finding_id for it in changes if it.kind == "fixed"})
        return marked, changes

    def of_libraries(self) -> list[BaselineChange]:
        return self._of_libraries(EVERY_MODEL, self.baseline.versions)

    def of_missing_models(self, zoo: Collection[str]) -> list[BaselineChange]:
        missing = sorted(self.baseline.models.keys() - set(zoo))
        return [BaselineChange("regressed", name, None, LEFT_THE_ZOO) for name in missing]

    def of_missing_properties(self, model: str, registered: Collection[str]) -> list[BaselineChange]:
        missing = (name for name in self.known(model).checked if name not in registered)
        return [BaselineChange("regressed", model, name, "the property is no longer run") for name in missing]

    def _moved(self, versions: Mapping[str, str]) -> list[str]:
        return [name for name, old in versions.items() if self.versions.get(name, old) != old]

    def _of_libraries(self, model: str, versions: Mapping[str, str]) -> list[BaselineChange]:
        news = (f"the library {it} went from {versions[it]} to {self.versions[it]}" for it in self._moved(versions))
        return [BaselineChange("changed", model, None, remark) for remark in news]


class _Judge:
    """One model's run against its entry in the baseline."""

    def __init__(
        self,
        known: KnownModel,
        record: ModelRecord,
        review: Review,
        is_upgraded: bool,
        moved_libraries: Collection[str],
        seen_fixed: Collection[str],
    ) -> None:
        self.known, self.record, self.review, self.seen_fixed = known, record, review, seen_fixed
        self.name = record.spec.name
        self.edits = {} if record.error else dict(_edits(known, record))
        edited = self.edits.keys() - {"revision"}
        if known.pin and known.pin.templates and review.format == FormatCheck():
            edited -= {"template_hash"}
        self.is_same_model = not edited and not record.error
        """Its files and options are as they were accepted, but for edits that change no output."""
        self.is_migrating = is_upgraded and self.is_same_model
        """Whatever is judged differently now is due to titofuzz, and not to the model."""
        self.is_same_code = self.is_same_model and not set(moved_libraries) - {"titofuzz"}
        self.shown = {it.id: shown for it in known.findings if (shown := self._shown_by(it))}
        """By known finding, what its counterexample shows of it now."""

    def _shown_by(self, entry: KnownFinding) -> Shown | None:
        retest = self.review.retests.get(entry.id, Retest())
        if retest.standing:
            return Shown(entry.property, retest.standing)
        return retest.heir if self.is_migrating else None

    def marked(self, result: Result) -> Result:
        # An earlier release may have had no such cell, or may have let the fault pass there.
        is_carried_over = self.is_migrating and any(it.severity != "note" for it in self.known.findings)
        is_accepted = result.blocked and (result.property in self.known.blocked or is_carried_over)
        return replace(result, findings=[self._marked(it, result) for it in result.findings], known=is_accepted)

    def _marked(self, finding: Finding, result: Result) -> Finding:
        entries = (it for it in self.known.findings if not it.fixed and it.id not in self.seen_fixed)
        covering = [it for it in entries if self._covers(it, finding, result)]
        if not covering:
            return finding
        # The closest entry gives the reason. Entries that an upgrade has made one each give theirs.
        covering.sort(key=lambda it: (it.id != finding.id, self._id_now(it) != finding.id))
        merged = (it for it in covering if self.is_migrating and self._id_now(it) == finding.id)
        reasons = dict.fromkeys(it.reason for it in (covering[0], *merged) if it.reason)
        return replace(finding, known=True, known_reason="; ".join(reasons) or None)

    def _id_now(self, entry: KnownFinding) -> str | None:
        return self.shown[entry.id].finding.id if entry.id in self.shown else None

    def _covers(self, entry: KnownFinding, finding: Finding, result: Result) -> bool:
        is_no_worse = at_least(entry.severity, finding.severity)
        is_tamer = TIERS.index(finding.tier) < TIERS.index(entry.tier)
        if finding.id == entry.id and is_no_worse and (self.is_same_model or not is_tamer):
            return True
        if entry.id not in self.shown:
            return False
        property, now = self.shown[entry.id]
        if (property, now.kind) != (result.property, finding.kind):
            return False
        if not (is_no_worse or (self.is_migrating and at_least(now.severity, finding.severity))):
            return False
        # The search reports one finding for each cause, and another seed may come upon this cause from another side.
        stands_in = all(it.id != now.id for it in result.findings)
        is_same_place = finding.blame.line == now.blame.line
        if not self.is_same_model or _tests_own_code(finding):
            # An edit can give a faulty line a second fault, and no hash covers the user's own code.
            is_same_fault = now.id == entry.id or self.is_migrating
            return is_same_fault and not is_tamer and (finding.id == now.id or (stands_in and is_same_place))
        if finding.id == now.id or (stands_in and (self.is_same_code or is_same_place)):
            return True
        # A fault on plain input that has no line is found by every seed or by none.
        return self.is_same_code and is_same_place and (now.blame.line is not None or finding.tier != "plain")

    def changes(self, results: list[Result]) -> Iterator[BaselineChange]:
        yield from (BaselineChange("changed", self.name, None, edit) for edit in self.edits.values())
        yield from self._of_format()
        for result in results:
            if untested := self._untested(result.property):
                yield BaselineChange("regressed", self.name, result.property, f"{untested} is no longer tested")
            elif result.asserted:
                entries = (it for it in self.known.findings if it.property == result.property)
                yield from filter(None, (self._of_entry(entry, result) for entry in entries))
            elif result.property in self.known.checked:
                lapse = "is no longer checked" if result.status == "unchecked" else "no longer applies"
                is_ours = self.is_migrating and (result.blocked or result.status == "not-applicable")
                remark = f"it {lapse}: {result.reason}"
                yield BaselineChange("changed" if is_ours else "regressed", self.name, result.property, remark)
        new = sum(not it.known and it.severity != "note" for result in results for it in result.findings)
        if new and self.is_migrating:
            remark = f"the model is as it was accepted, but this release of titofuzz finds {plural(new, 'more fault')}"
            yield BaselineChange("changed", self.name, None, remark)

    def _untested(self, property: str) -> str | None:
        """Without its option, a property tests something else, and says nothing of what it found before."""
        spec = self.record.spec
        chosen: dict[str, Any] = {key: str(it) if (it := self.known.options.get(key)) else None for key in SUBJECTS}
        for key in subjects_of(earlier := replace(spec, **chosen)).keys() - subjects_of(spec).keys():
            if is_called_by(property, key, earlier):
                return f"the {key} {chosen[key]}"
        is_unweighed = self.known.weights and not spec.weights and property == "tokenizer-config"
        return "what --weights reads" if is_unweighed else None

    def _of_format(self) -> Iterator[BaselineChange]:
        check = self.review.format
        if not self.known.pin:
            yield BaselineChange("changed", self.name, None, "its format is not pinned until a run is accepted")
        if not check:
            return
        for example in check.differences[:_MAX_EXAMPLES]:
            remark = f"the format changed: {example.summary}"
            yield BaselineChange("regressed", self.name, None, remark, example.id, "format", example)
        if more := len(check.differences[_MAX_EXAMPLES:]):
            remark = f"the format changed in {plural(more, 'more way')}"
            yield BaselineChange("regressed", self.name, None, remark, topic="format")
        if check.remark:
            yield BaselineChange("regressed", self.name, None, check.remark, topic="format")

    def _of_entry(self, entry: KnownFinding, result: Result) -> BaselineChange | None:
        change = BaselineChange("changed", self.name, entry.property, entry.summary, entry.id)
        if entry.fixed or (entry.id in self.seen_fixed and entry.id in self.shown):
            is_back = not entry.fixed or any(it.id == entry.id for it in result.findings)
            return replace(change, description="it was fixed, and has come back", topic="returned") if is_back else None
        if entry.id in self.shown:
            now = self.shown[entry.id].finding
            if self.is_migrating and now.id != entry.id:
                return replace(change, description=f"titofuzz now calls it {now.severity} {now.id}", topic="renamed")
            if self.is_migrating and now.severity != entry.severity:
                return replace(change, description=f"titofuzz now grades it {now.severity}, not {entry.severity}")
            return None
        retest = self.review.retests.get(entry.id)
        if retest is None:
            return None
        if self.is_migrating:
            return replace(change, description="this release of titofuzz does not report it", topic="lapsed")
        if retest.instead:
            remark = f"its case now shows {retest.instead.id}, so it is not known to be fixed"
            return replace(change, description=remark, topic="lapsed")
        if retest.doubt:
            remark = f"it can no longer be tested: {retest.doubt}"
            change = replace(change, description=remark, topic="lapsed")
            return change if entry.severity == "note" else replace(change, kind="regressed")
        return replace(change, kind="fixed")


def _edits(known: KnownModel, record: ModelRecord) -> Iterator[tuple[str, str]]:
    for key, noun in _IDENTITY.items():
        old, new = getattr(known, key), getattr(record, key)
        if old and old != new:
            yield key, f"{noun} went from {old[:12]} to {(new or 'none')[:12]}"
    if known.stop_tokens is not None and known.stop_tokens != record.stop_tokens:
        yield "stop_tokens", f"the stop tokens went from {to_json(known.stop_tokens)} to {to_json(record.stop_tokens)}"
    if known.options != (options := options_of(record.spec)):
        yield "options", f"the zoo entry went from {to_json(known.options)} to {to_json(options)}"


def _tests_own_code(finding: Finding) -> bool:
    return finding.blame.layer == "your-code" or bool(finding.replay_options)


class Fixes:
    """The known findings of one model that earlier runs in this folder saw fixed.

    If a fix is undone before anybody accepts it, the model and the baseline are just as they were at first. Only a
    record of the runs in between can tell.
    """

    def __init__(self, baseline: Path, spec: ModelSpec) -> None:
        key = ascii((portable_path(baseline.expanduser()), spec.name))
        self._file = STATE_FOLDER / "fixed" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        # Trying out another template or loop for one run fixes nothing.
        self._setup = to_json([as_typed(spec.source), as_typed(spec.template or ""), subjects_of(spec)])
        self._by_setup: dict[str, dict[str, int]] = {}
        """Each finding's id, with the `returns` that its entry had then."""
        with suppress(OSError, ValidationError):
            self._by_setup = adapter(dict[str, dict[str, int]]).validate_json(self._file.read_bytes())

    def among(self, known: KnownModel) -> set[str]:
        seen = self._by_setup.get(self._setup, {})
        return {it.id for it in known.findings if seen.get(it.id) == it.returns}

    def remember(self, known: KnownModel, ids: Collection[str | None]) -> None:
        fixed = {*self.among(known), *ids}
        self._save(self._by_setup | {self._setup: {it.id: it.returns for it in known.findings if it.id in fixed}})

    def forget(self, accepted: Iterable[str]) -> None:
        ids = set(accepted)
        self._save({setup: {id: it[id] for id in it.keys() - ids} for setup, it in self._by_setup.items()})

    def _save(self, by_setup: dict[str, dict[str, int]]) -> None:
        by_setup = {setup: seen for setup, seen in by_setup.items() if seen}
        if by_setup != self._by_setup:
            with suppress(UsageError):  # A folder that cannot be written to must not cost the verdicts.
                prepare_state_folder()
                write_atomically(self._file, json.dumps(by_setup))
