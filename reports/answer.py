"""The verdicts and the sheet in words, and the table that sets several models side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from titofuzz.data.messages import ROLES
from titofuzz.data.report import Answer, Input, ModelRecord, Reason, Report, Sheet, Switch, Verdict
from titofuzz.reports.text import printable

FEATURES = ("parallel calls", "reasoning")
"""The lines of the sheet that most often decide between models."""
_MAX_NAMES = 5


def cause_remark(reason: Reason) -> str:
    """A finding's summary does not say which input shows it, and the end of its id does."""
    *_, trigger = ["", *(reason.finding or "").split("/")[2:]]
    is_trigger = trigger and "." not in trigger and trigger not in (*ROLES, "other", "calls", "results")
    return printable(reason.text + (f" ({trigger.replace('+', ', ')})" if is_trigger else ""))


def reason_remark(reason: Reason) -> str:
    return cause_remark(reason) + (f" → {printable(reason.remedy)}" if reason.remedy else "")


def leading_reasons(verdict: Verdict, most: int | None = 2) -> tuple[list[Reason], int]:
    """Those that are shown, and how many others there are."""
    distinct = list({reason_remark(reason): reason for reason in verdict.reasons}.values())
    return distinct[:most], len(distinct) - len(distinct[:most])


def not_checked(record: ModelRecord, most_reasons: int | None = 2) -> list[str]:
    """What no verdict gives as a reason already."""
    verdicts = record.verdicts.values()
    said = {reason.text for verdict in verdicts for reason in leading_reasons(verdict, most_reasons)[0]}
    return [printable(gap) for gap in dict.fromkeys(it for v in verdicts for it in v.not_checked) if gap not in said]


def repair_hint(report: Report) -> list[str]:
    """`fix` edits the model's files, so it is no help where a loop, a parser or an engine is at fault."""
    breaking = {
        (record.spec.name, id)
        for record in report.models
        for verdict in record.verdicts.values()
        if verdict.answer == "broken"
        for id in verdict.because
    }
    layers = {
        it.blame.layer for result in report.results for it in result.findings if (result.model, it.id) in breaking
    }
    return ["`titofuzz fix` tries to repair a template"] * bool(layers - {"your-code", "engine", "library"})


def features_of(record: ModelRecord) -> list[str]:
    return [(record.sheet and record.sheet.handling(subject)) or "–" for subject in FEATURES]


def input_remark(input: Input) -> str:
    return printable(f"{input.handling} {input.detail}".strip())


def switch_remark(switch: Switch) -> str:
    values = [value + " (default)" * (value == switch.default) for value in switch.values]
    aliases = [f"{alias} as {value}" for alias, value in switch.aliases.items()]
    return printable(", ".join([*values, *aliases]) or "any value")


def stops_remark(record: ModelRecord, sheet: Sheet) -> str:
    stops = ", ".join(stop.token if stop.id is None else f"{stop.token} {stop.id}" for stop in sheet.stops)
    return printable((stops or "nothing") + " (inferred)" * record.stops_inferred)


def sheet_rows(record: ModelRecord) -> Iterator[tuple[str, str]]:
    """The sheet in few lines: the inputs by what happens to them, then the switches and the stops."""
    if not (sheet := record.sheet) or sheet.other_task:
        return
    groups: dict[str, list[str]] = {}
    for subject, input in sheet.inputs.items():
        label, detail = _LABELS[input.handling], input.detail
        if input.handling not in _LABELLED_ALONE:
            detail = input_remark(input)
        groups.setdefault(label, []).append(subject + (f" ({detail})" if detail else ""))
    labels = dict.fromkeys(_LABELS.values())
    yield from ((label, printable(", ".join(groups[label]))) for label in labels if label in groups)
    if sheet.switches:
        yield "switches", "; ".join(f"{printable(name)}: {switch_remark(it)}" for name, it in sheet.switches.items())
    yield "stops on", stops_remark(record, sheet)


_LABELS = {
    **dict.fromkeys(("rendered", "required", "moved", "kept"), "renders"),
    **dict.fromkeys(("ignored", "dropped"), "ignores"),
    "refused": "refuses",
    **dict.fromkeys(("lost", "garbled", "crashes"), "fails on"),
}
_LABELLED_ALONE = ("rendered", "ignored", "refused")
"""The label of their line says all there is to say."""


class Cell(NamedTuple):
    answer: Answer
    notes: str
    """The numbers of its reasons, with "+" if it has more."""


class Row(NamedTuple):
    model: str
    cells: list[Cell]
    features: list[str]


@dataclass(frozen=True)
class Choice:
    """One table to choose a model from. Models share most of their reasons, so those are numbered notes."""

    rows: list[Row]
    notes: list[str]
    remarks: list[str]
    """What was not checked, and a key to the notes."""


def choice_of(report: Report, most_reasons: int = 2) -> Choice:
    records = [record for record in report.models if record.verdicts]
    numbers: dict[str, int] = {}
    gaps: dict[str, list[str]] = {}

    def cell(record: ModelRecord, verdict: Verdict) -> Cell:
        reasons, more = leading_reasons(verdict, most_reasons)
        if record.error:  # Each format gives the error itself, which can be long, elsewhere.
            reasons = [Reason("the model was skipped" if record.skipped else "the model could not be checked")]
        notes = [numbers.setdefault(reason_remark(reason), len(numbers) + 1) for reason in reasons]
        return Cell(verdict.answer, ",".join(map(str, notes)) + "+" * bool(more))

    rows = []
    for record in records:
        name = printable(record.spec.name)
        rows.append(Row(name, [cell(record, verdict) for verdict in record.verdicts.values()], features_of(record)))
        for gap in not_checked(record, most_reasons):
            gaps.setdefault(gap, []).append(name)
    checked = sum(bool(record.sheet and not record.sheet.other_task) for record in records)
    unseen = "; ".join(gap + _whose(names) * (len(names) < checked) for gap, names in gaps.items())
    has_more = any(cell.notes.endswith("+") for row in rows for cell in row.cells)
    remarks = (
        ["+ marks a verdict with further reasons"] * has_more
        + repair_hint(report)
        + [f"Not checked: {unseen}"] * bool(unseen)
    )
    return Choice(rows, list(numbers), remarks)


def _whose(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return f" [{', '.join(names[:_MAX_NAMES])}{more}]"
