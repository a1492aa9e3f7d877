"""The matrix of models and properties: the state of each cell, and how a terminal draws it."""

from collections import defaultdict
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.reports.text import padded, printable, wrapped


class Mark(NamedTuple):
    sign: str
    words: str
    style: str


MARKS = {
    "error": Mark("E", "error", "bold red"),
    "warning": Mark("w", "warning", "yellow"),
    "known": Mark("k", "known, in the baseline", "blue"),
    "unchecked": Mark("?", "unchecked", "bold magenta"),
    "skipped": Mark("s", "skipped", "magenta"),
    "holds": Mark("✓", "holds", "green"),
    "not-applicable": Mark("–", "not applicable", "dim"),
}
"""By the state of a cell, the most urgent first."""
_MAX_NAME = 48


def state_of(result: Result, record: ModelRecord | None) -> str:
    """A key of `MARKS`. Only findings that the baseline lacks give a broken cell its colour."""
    if result.status == "broken":
        fresh = {it.severity for it in result.findings if not it.known}
        is_known = "warning" not in fresh and any(it.known for it in result.findings)
        return "error" if "error" in fresh else "known" if is_known else "warning"
    is_excused = result.known or (record and record.skipped)
    return "skipped" if result.status == "unchecked" and is_excused else result.status


def rows_of(report: Report) -> dict[str, dict[str, Result]]:
    rows: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        rows[result.model][result.property] = result
    return rows


def matrix(report: Report, width: int) -> Text:
    records = {record.spec.name: record for record in report.models}
    states = {
        name: {property: state_of(result, records.get(name)) for property, result in row.items()}
        for name, row in rows_of(report).items()
    }
    if len(states) == 1:
        ((name, row),) = states.items()
        return _one_row(row, records.get(name), width)
    properties = list(dict.fromkeys(result.property for result in report.results))
    indent = min(_MAX_NAME, max(cell_len(printable(name)) for name in states)) + 2
    # Property names hang over their columns like a staircase, which fits them all in a narrow terminal.
    lines = [Text.assemble(" " * indent, ("│ " * at, "dim"), printable(name)) for at, name in enumerate(properties)]
    for name, row in states.items():
        marks = (MARKS[row[it]] if it in row else Mark(" ", "", "") for it in properties)
        line = Text.assemble(padded(printable(name), indent - 1), " ", *((it.sign + " ", it.style) for it in marks))
        line.append(" " + _remarks(records.get(name)), "dim").rstrip()
        lines.append(line)
    used = {state for row in states.values() for state in row.values()}
    legend = (Text.assemble((it.sign, it.style), " ", (it.words, "dim")) for key, it in MARKS.items() if key in used)
    return Text("\n").join([*lines, Text("   ").join(legend)])


def _one_row(row: dict[str, str], record: ModelRecord | None, width: int) -> Text:
    """For one model a staircase would take a third of the output, so its properties are listed by state."""
    groups = {state: [printable(name) for name in row if row[name] == state] for state in MARKS}
    parts = [f"{MARKS[state].words}: {', '.join(names)}" for state, names in groups.items() if names]
    return Text("\n".join(wrapped("; ".join(filter(None, [*parts, _remarks(record).strip()])), width)), "dim")


def _remarks(record: ModelRecord | None) -> str:
    if not record:
        return ""
    remarks = ["skipped"] * record.skipped
    if record.coverage and record.coverage.total:
        remarks.append(f"{record.coverage.share:4.0%} of branches")
    return ", ".join(remarks + ["stand-in vocabulary"] * record.stand_in + ["stops inferred"] * record.stops_inferred)
