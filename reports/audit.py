"""An audit in the terminal: each cause, then a table of how many rows it hits."""

from dataclasses import replace

from rich.table import Table
from rich.text import Text

from titofuzz.data.finding import SEVERITIES, Finding, Severity, at_least
from titofuzz.data.report import Report
from titofuzz.reports.diagnostic import SEVERITY_STYLES
from titofuzz.reports.terminal import Terminal
from titofuzz.reports.text import plural, printable

_MAX_MESSAGES = 8
_ALWAYS_SAID = "sample-roundtrip"
"""Its reason is the share of replies that drift, or that the rows cannot show it."""


def affected_rows(report: Report, level: Severity) -> set[int]:
    return {row for _, finding in report.findings(level) for row in finding.rows or ()}


def print_audit(terminal: Terminal, report: Report) -> None:
    total, model = report.rows or 0, report.models[0]
    findings = sorted(
        (finding for _, finding in report.findings()),
        key=lambda it: (-SEVERITIES.index(it.severity), -len(it.rows or ()), it.id),
    )
    for finding in reversed(findings):
        if at_least(finding.severity, terminal.show):
            terminal.finding(model.spec.name, _abridged(finding), replay=False)
    if findings:
        terminal.block(_table(findings, total))
        terminal.line("")
    for result in report.results:
        if result.reason and (result.status != "not-applicable" or result.property == _ALWAYS_SAID):
            is_doubt = result.status == "unchecked"
            terminal.line(f"{'unchecked: ' * is_doubt}{result.reason}", "magenta" if is_doubt else "dim")
    if model.stand_in:
        terminal.line("a bare template has a stand-in vocabulary of bytes, so token counts are not the model's", "dim")
    errors, warnings = len(affected_rows(report, "error")), len(affected_rows(report, "warning"))
    counts = f"{errors:,} with errors, {warnings - errors:,} more with warnings, {total - warnings:,} with neither"
    terminal.line(f"{plural(total, 'row')}: {counts}" + "; PARTIAL RUN" * report.partial, "bold")


def _table(findings: list[Finding], total: int) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim")
    for header in ("", "rows", "rate", "first", "cause"):
        table.add_column(header, justify="right" if header in ("rows", "rate", "first") else "left", overflow="fold")
    for finding in findings:
        rows = finding.rows or []
        rate = f"{len(rows) / total:.1%}" if len(rows) * 1000 >= total else "<0.1%"
        severity = Text(finding.severity, SEVERITY_STYLES[finding.severity])
        table.add_row(severity, f"{len(rows):,}", rate, str(rows[0]), printable(finding.summary))
    return table


def _abridged(finding: Finding) -> Finding:
    """A row that is too long is shown as it is, since shrinking would end its fault."""
    messages = finding.case.messages
    if len(messages) <= _MAX_MESSAGES:
        return finding
    remark = f"These are the last {_MAX_MESSAGES} of its {len(messages)} messages."
    case = finding.case.with_messages(messages[-_MAX_MESSAGES:])
    return replace(finding, case=case, details=[*finding.details, remark])
