"""What a worker does with rows of any sort."""

import gc
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from titofuzz.audit.dataset import images, sense, truncation
from titofuzz.audit.dataset.examiner import ON_ROWS, SAME_SIDES, DatasetExaminer, plain_data
from titofuzz.audit.dataset.shapes import Chat, Layout, layout_of
from titofuzz.audit.files.rows import BadRowError, Row
from titofuzz.audit.logs import faults
from titofuzz.audit.logs.examiner import examine_episode, unknown_edges
from titofuzz.audit.logs.formats import Episode, episodes_in, is_log_without_ids, is_pair
from titofuzz.audit.logs.moves import reduce_episode
from titofuzz.audit.symptoms import ROWS, DataFault, Doubt, Examination, Sighting, Symptom, Tally
from titofuzz.data.case import Case
from titofuzz.data.finding import USES, Blame, Excuse, Finding, Use, at_least
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.causes import Cause
from titofuzz.engine.findings import severity_override, strips_of
from titofuzz.engine.job import load_guarded
from titofuzz.engine.worker import Link
from titofuzz.errors import LimitError, TitofuzzError, UsageError, first_line
from titofuzz.format.images import image_parts
from titofuzz.limits import PATIENCE_SECONDS
from titofuzz.models.model import Model
from titofuzz.properties import Fault, Property, select_properties
from titofuzz.properties.severity import grade
from titofuzz.properties.violation import Side

OWN_CELLS = {
    ROWS: "Each row can be read, makes sense as a conversation or rollout, and is in a form that the template reads.",
    truncation.CELL: "Each row fits in --max-length tokens, its images and its last stop token included.",
    images.CELL: "Each image has a placeholder, reaches the processor, and is outside the loss.",
}
"""No property stands behind these."""

_MEND = "Mend it or leave it out."
_BAD_ROWS = {
    fault.kind: replace(fault, layer="your-code")
    for fault in (
        DataFault("unreadable", "the row cannot be read", _MEND),
        DataFault("invalid", "the row is not a valid conversation", _MEND),
        DataFault("mask-length", "a mask is not as long as its ids", "Append to the ids and to the mask together."),
        DataFault("labels-differ", "a label is not the id in its place", "Do not shift labels: the model does that."),
        DataFault("padding-trained", "the loss takes in padding", "Pad the labels with -100, or the mask with 0."),
    )
}
OTHER_IDS = DataFault(
    "other-ids",
    "the row's ids are not what the model's template makes of its messages",
    "The trainer may have swapped in a template of its own. Serve the model with the one that it was trained with.",
    "your-code",
    severity="warning",
)
_NOTHING_TO_TRAIN = replace(sense.NO_REPLY, summary="the row has no reply to train on", remedy=_MEND, severity="error")
_NO_IDS = "it is a log with no token ids, so it cannot show drift between sampled and re-encoded ids"
_LOADING_SECONDS = 300.0


@dataclass(frozen=True)
class Brief:
    """What to check on each row."""

    spec: ModelSpec
    properties: tuple[str, ...] = ()
    uses: tuple[Use, ...] = Settings.uses
    max_length: int | None = None
    folder: Path | None = None
    """Where the paths of images start from."""

    def chosen(self) -> list[Property]:
        registered = [name for name in self.properties if name.lower() not in OWN_CELLS]
        return select_properties(registered) if registered or not self.properties else []

    def cells(self) -> list[str]:
        """In the order of the report."""
        named = {name.lower() for name in self.properties}
        if truncation.CELL in named and not self.max_length:
            raise UsageError(f"{truncation.CELL} needs `titofuzz audit --max-length N`")
        cells = [it.name for it in self.chosen() if it.name in (*ON_ROWS, *faults.PROPERTIES)]
        if named and not cells and named.isdisjoint(OWN_CELLS):
            names = ", ".join(self.properties)
            raise UsageError(f"{names} says nothing about a row; `titofuzz check` tests it on the model")
        cells += [images.CELL] * (not named or images.CELL in named) + [truncation.CELL] * bool(self.max_length)
        return [ROWS, *cells]


class Auditor:
    def __init__(self, model: Model, brief: Brief, pulse: Callable[[], None] = lambda: None) -> None:
        self.model, self.brief, self.pulse = model, brief, pulse
        self.cells = frozenset(brief.cells())
        self.dataset = DatasetExaminer(model, brief.chosen(), brief.max_length, brief.folder, pulse)
        for check in self.dataset.checks.values():
            if check.prepare:
                check.prepare(model)

    def examine(self, row: Row, tally: Tally) -> None:
        self.pulse()
        found = self.examination(row, tally.counts)
        tally.checked[found.asserted] += 1
        for kind, reason in dict(reversed(found.doubts)).items() if found.doubts else ():
            tally.add_doubt(Doubt(kind, reason), [row.number])
        if found.sightings or found.symptoms:
            for symptom, fault in self.faults_of(found).items():
                tally.add(symptom, row)
                if symptom[:-1] not in tally.drafts:
                    tally.drafts[symptom[:-1]] = self.draft(symptom, fault)

    def faults_of(self, found: Examination) -> dict[Symptom, Fault]:
        seen: dict[Symptom, Fault] = {it.symptom: it.fault for it in found.sightings if it.fault.cell in self.cells}
        return seen | {symptom: fault for symptom, (fault, _) in found.symptoms.items()}

    def examination(self, row: Row, counts: Counter[str] | None = None) -> Examination:
        found = Examination()
        try:
            self._examine(row, Counter() if counts is None else counts, found)
        except BadRowError as error:
            found.sightings.append(Sighting(_BAD_ROWS[error.kind], str(error)))
        except (LimitError, RecursionError) as error:
            found.doubts.append(Doubt("over-limit", first_line(error)))
        except TitofuzzError as error:
            found.doubts.append(Doubt("failed", str(error)))
        except Exception as error:  # Rows hold anything, and no one of them may end the audit.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            found.doubts.append(Doubt("failed", f"{type(error).__name__} at {place}: {first_line(error)}"))
        return found

    def _examine(self, row: Row, counts: Counter[str], found: Examination) -> None:
        value = row.value()
        if (episodes := episodes_in(value)) is not None:
            self._examine_ids(value, episodes, row, counts, found)
        elif is_log_without_ids(value):
            found.doubts.append(Doubt("no-ids", _NO_IDS))
        else:
            self.dataset.examine(layout_of(value, self.dataset.switches), row.structs or (), found)

    def _examine_ids(
        self, value: Any, episodes: list[Episode], row: Row, counts: Counter[str], found: Examination
    ) -> None:
        model, limit = self.model, self.brief.max_length
        if model.stand_in:
            raise TitofuzzError("it holds token ids, which need the model's own tokenizer, not a bare template")
        if not episodes:
            raise BadRowError("it holds no sequence of ids")
        for episode in episodes:
            found.sightings += examine_episode(model, episode, counts)
            found.doubts += [Doubt("no-framing", why)] if (why := unknown_edges(model, episode)) else []
            for ids, mask, *_ in episode if limit else ():
                if limit and any(mask):
                    end = len(mask) - mask[::-1].index(1)
                    found.sightings += truncation.check_ids(ids, mask.index(1), end - 1, end, limit)
        found.asserted += (*faults.PROPERTIES, *[truncation.CELL] * bool(limit))
        if is_pair(value) and any(first == second for first, second in zip(episodes[::2], episodes[1::2], strict=True)):
            found.sightings.append(Sighting(SAME_SIDES))
        if len(episodes) == 1 and (layout := _conversation_beside(value, self.dataset.switches)):
            self.dataset.examine(layout, row.structs or (), found)
            self._compare(layout.examples[0], episodes[0][0].ids, found)

    def _compare(self, chat: Chat, ids: list[int], found: Examination) -> None:
        """A trainer may cut the ids off, or add an EOS token to them."""
        case = plain_data(chat.case)
        rendered = self.model.renderer.render_afresh(case, False)
        at = shared_length(ids, rendered.ids)
        if (
            rendered.ok
            and at < min(len(ids), len(rendered.ids))
            and not any(image_parts(case))
            and not _differs_in_date(self.model, rendered, ids)
        ):
            sides = Side("the row's", ids), Side("template", rendered.ids)
            found.sightings.append(Sighting(OTHER_IDS, sides=sides, mark=at))

    def draft(self, symptom: Symptom, fault: Fault) -> Finding:
        """What is known of a symptom without an example."""
        if fault is sense.NO_REPLY and "rl" not in self.brief.uses:
            fault = _NOTHING_TO_TRAIN
        site = ".".join(filter(None, (symptom.role, symptom.field)))
        id = "/".join(filter(None, (symptom.property, symptom.kind, site.replace(" ", "-"))))
        summary = fault.summary.replace("{subject}", site or "a part of the row")
        hurts = USES if isinstance(fault, DataFault) else fault.hurts or self.dataset.checks[symptom.property].uses
        finding = Finding(id, fault.kind, "error", "plain", summary, Blame(fault.layer), Case([]), hurts=list(hurts))
        return self._graded(replace(finding, remedy=fault.remedy, workaround=fault.workaround), fault)

    def _graded(self, finding: Finding, fault: Fault) -> Finding:
        """No kind of input excuses a fault here, since the rows really hold that input."""
        as_it_is = replace(fault, severity=fault.in_data, excuse=None) if fault.in_data else fault
        severity, excuses = grade(as_it_is, (), finding.hurts, self.brief.uses)
        if (chosen := severity_override(self.model, finding.id)) and chosen != severity:
            excuses = [Excuse("zoo-entry", f"the zoo entry makes it a {chosen}")] * at_least(severity, chosen)
        return replace(finding, severity=chosen or severity, excuses=excuses, usual=False)

    def describe(self, sighting: Sighting, number: int | None = None) -> Finding:
        details = f"row {number}: {sighting.detail}" if number else sighting.detail
        return replace(
            self.draft(sighting.symptom, sighting.fault),
            case=sighting.case or Case([]),
            details=[details] if sighting.detail else [],
            strips=strips_of(self.model, sighting.sides, sighting.mark),
        )

    def explain(self, symptom: Symptom, row: Row) -> Cause[Finding]:
        found = self.examination(row)
        if symptom in found.symptoms:
            fault, case = found.symptoms[symptom]
            cause = self.dataset.explain(symptom, case, self.brief.uses)
            return replace(cause, example=self._graded(cause.example, fault))
        if shrunk := self.shrunk_episode(symptom, row):
            return Cause(symptom.general, self.describe(shrunk[2]))
        if (sighting := next((it for it in found.sightings if it.symptom == symptom), None)) is None:
            raise TitofuzzError(f"{symptom.kind} did not show again when its row was checked alone")
        return Cause(symptom.general, self.describe(sighting, row.number))

    def shrunk_episode(self, symptom: Symptom, row: Row) -> tuple[Episode, Episode, Sighting] | None:
        """The episode that has the symptom, the least of it that does, and the fault in that."""
        for episode in episodes_in(row.value()) or () if symptom.property in faults.PROPERTIES else ():
            for sighting in examine_episode(self.model, episode):
                if sighting.symptom == symptom:
                    small = reduce_episode(self.model, episode, sighting.fault, self.pulse)
                    return (
                        episode,
                        small,
                        next(it for it in examine_episode(self.model, small) if it.symptom == symptom),
                    )
        return None


def _differs_in_date(model: Model, rendered: Rendered, ids: list[int]) -> bool:
    """Whether the ids are the render's but for the date that the template writes, as if prepared on another day."""
    sandbox = model.renderer.template_for(rendered.case).sandbox
    today = sandbox.now
    try:
        sandbox.now = datetime(1999, 1 + (today.month + 5) % 12, 1 + (today.day + 10) % 28, 1 + (today.hour + 11) % 23)
        other = model.renderer.render_afresh(rendered.case, False).text
    finally:
        sandbox.now = today
    if other == rendered.text:
        return False
    # The date is taken to fill its line, since two dates may share their first or last characters.
    head = rendered.text[: shared_length(other, rendered.text)].rpartition("\n")[0]
    tail = rendered.text[len(rendered.text) - shared_length(other[::-1], rendered.text[::-1]) :].partition("\n")[2]
    text = model.decode(ids)
    rest = text[len(head) + 1 :].partition("\n")[2]
    return text.startswith(head) and (rest.startswith(tail) or tail.startswith(rest))


def _conversation_beside(row: Any, switches: frozenset[str]) -> Layout | None:
    """A trainer's prepared dataset keeps the columns that it tokenized."""
    if not isinstance(row, dict) or "input_ids" not in row:
        return None
    if not (
        isinstance(row.get("messages"), list) or all(isinstance(row.get(it), list) for it in ("prompt", "completion"))
    ):
        return None
    return layout_of(row, switches)


_MODELS: dict[str, Model] = {}
_AUDITORS: dict[str, Auditor] = {}


def auditor_for(brief: Brief, link: Link) -> Auditor:
    """In a worker, which loads the model once for all its tasks."""
    key, name = repr(brief), repr(brief.spec)
    if key not in _AUDITORS:
        model = _MODELS[name] = _MODELS.get(name) or load_guarded(brief.spec, link)
        link.begin("importing the mask function", _LOADING_SECONDS)
        _AUDITORS[key] = Auditor(model, brief, link.pulse)
        gc.freeze()  # Or every collection would walk all of transformers.
    link.begin("the template", PATIENCE_SECONDS)
    return _AUDITORS[key]
