"""The matrix of models and properties."""

from collections import defaultdict
from dataclasses import replace

from rich.text import Text

from titofuzz.data.report import Report, Result
from titofuzz.reports.text import printable

MARKS = {
    "error": ("E", "bold red"),
    "warning": ("w", "yellow"),
    "holds": ("✓", "green"),
    "not-applicable": ("–", "dim"),
    "unchecked": ("?", "bold magenta"),
}
_KNOWN = ("k", "blue")
_MAX_NAME = 48


def verdict(result: Result) -> str:
    """The status, with a broken cell named by its worst finding."""
    if result.status != "broken":
        return result.status
    return "error" if any(finding.severity == "error" for finding in result.findings) else "warning"


def rows_of(report: Report) -> dict[str, dict[str, Result]]:
    rows: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        rows[result.model][result.property] = result
    return rows


def matrix(report: Report) -> Text:
    """Property names hang over their columns like a staircase, which fits sixteen of them in a narrow terminal."""
    rows = rows_of(report)
    properties = list(dict.fromkeys(result.property for result in report.results))
    records = {record.spec.name: record for record in report.models}
    indent = min(_MAX_NAME, max((len(printable(name)) for name in rows), default=0)) + 2
    lines = [Text.assemble(" " * indent, ("│ " * at, "dim"), printable(name)) for at, name in enumerate(properties)]
    for name, results in rows.items():
        line = Text(printable(name).ljust(indent - 1) + " ")
        for property in properties:
            mark, style = _mark(results[property]) if property in results else (" ", "")
            line.append(mark + " ", style)
        record = records.get(name)
        remarks = ["skipped"] if record and record.skipped else []
        if record and record.coverage and record.coverage.total:
            remarks.append(f"{record.coverage.share:4.0%} of branches")
        remarks += ["stand-in vocabulary"] if record and record.stand_in else []
        remarks += ["stops inferred"] if record and record.stops_inferred else []
        line.append(" " + ", ".join(remarks), "dim").rstrip()
        lines.append(line)
    marks = MARKS | ({"known": _KNOWN} if any(it.known for _, it in report.findings("warning")) else {})
    legend = (
        Text.assemble((mark, style), " ", (name.replace("-", " "), "dim")) for name, (mark, style) in marks.items()
    )
    return Text("\n").join([*lines, Text(), Text("   ").join(legend)])


def _mark(result: Result) -> tuple[str, str]:
    """A cell is marked by what is new in it."""
    new = [finding for finding in result.findings if finding.severity != "note" and not finding.known]
    return _KNOWN if result.status == "broken" and not new else MARKS[verdict(replace(result, findings=new))]
