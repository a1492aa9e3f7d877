"""The report of an audit: the status of its cells, the joining of its shards, and its view in the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from rich.table import Table
from rich.text import Text

from titofuzz.data.audited import Audited, UncheckedRows
from titofuzz.data.finding import SEVERITIES, Finding, Severity, at_least
from titofuzz.data.report import Report, Result, Status
from titofuzz.errors import UsageError
from titofuzz.reports.diagnostic import SEVERITY_STYLES
from titofuzz.reports.overview import Overview
from titofuzz.reports.terminal import Terminal
from titofuzz.reports.text import plural, printable

REPLIES, DRIFTED = "replies", "drifted replies"
"""The keys of `Audited.counts`."""

_DRIFT = "sample-roundtrip"
_CELLS_IN_DOUBT = {"images": ("images", "truncation"), "no-ids": (_DRIFT,)}
"""Any other doubt is the cell `rows`'s."""
_MAX_MESSAGES = 8
_MAX_NUMBERS = 5


def affected_rows(report: Report, level: Severity) -> set[int]:
    return {row for _, finding in report.findings(level) for row in finding.rows or ()}


def unchecked_rows(report: Report, level: Severity) -> set[int]:
    """Those that were not checked in full, and have no finding that settles the matter."""
    return (report.audit or Audited()).unchecked_rows - affected_rows(report, level)


def united(findings: Iterable[Finding]) -> list[Finding]:
    """One for each id, with the smallest example and all the rows."""
    by_id = defaultdict[str, list[Finding]](list)
    for finding in findings:
        by_id[finding.id].append(finding)
    joined = [
        replace(min(alike, key=_preference), rows=sorted({row for it in alike for row in it.rows or ()}))
        for alike in by_id.values()
    ]
    return sorted(joined, key=lambda it: (-SEVERITIES.index(it.severity), it.id))


def _preference(finding: Finding) -> tuple[object, ...]:
    has_example, key = finding.case.messages or finding.details or finding.strips, finding.case.key()
    return -SEVERITIES.index(finding.severity), not has_example, len(key), key, min(finding.rows or [0])


def concluded(report: Report) -> Report:
    """Gives each cell the status that its findings and its evidence allow."""
    audit = report.audit or Audited()
    audit = replace(audit, unchecked=sorted(audit.unchecked, key=lambda it: (it.rows[0], it.kind)))
    cells, doubts = [it.property for it in report.results], defaultdict[str, list[str]](list)
    for group in audit.unchecked:
        for cell in [it for it in _CELLS_IN_DOUBT.get(group.kind, ()) if it in cells] or ["rows"]:
            doubts[cell].append(_doubt_remark(group))
    for cell in cells if report.partial else ():
        doubts[cell].append("the audit did not reach its end")
    asked = [it for it in report.results if it.property != "rows"]
    if audit.chosen and "rows" not in audit.chosen and not report.shard and not any(it.cases for it in asked):
        for result in asked:
            doubts[result.property].append(f"{result.property} applies to none of the rows")
    return replace(report, results=[_with_status(it, doubts[it.property], audit) for it in report.results], audit=audit)


def _with_status(result: Result, doubts: list[str], audit: Audited) -> Result:
    status: Status = "holds"
    reason = None
    if result.property == _DRIFT and (replies := audit.counts.get(REPLIES)):
        drifted = audit.counts.get(DRIFTED, 0)
        reason = f"re-encoding would change {drifted:,} of {replies:,} replies ({drifted / replies:.1%})"
    if doubts:
        status, reason = "unchecked", "; ".join(doubts)
    elif any(at_least(finding.severity, "warning") for finding in result.findings):
        status = "broken"
    elif not result.cases:
        status, reason = "not-applicable", result.reason or "it applies to none of the rows"
    return replace(result, status=status, reason=reason)


def _doubt_remark(group: UncheckedRows) -> str:
    others = f" (and {plural(len(group.rows) - 1, 'more row')})" * (len(group.rows) > 1)
    return f"row {group.rows[0]}: {group.reason}{others}"


def joined_audits(parts: Sequence[Report]) -> Report:
    """All the shards of one audit, which `merge` has found to agree, give the report of the whole."""
    first, audits = parts[0], [it.audit for it in parts if it.audit]
    if len(audits) < len(parts) or not first.shard:
        raise UsageError("audits can be merged only if they are the shards of one, from `titofuzz audit --shard I/N`")
    if len({(it.models[0].template_hash, it.models[0].tokenizer_hash) for it in parts}) > 1:
        raise UsageError("the shards were audited with different templates or tokenizers")
    results = [
        replace(
            cells[0],
            cases=sum(it.cases for it in cells),
            findings=united(finding for it in cells for finding in it.findings),
        )
        for cells in zip(*(part.results for part in parts), strict=True)
    ]
    doubts = defaultdict[str, list[UncheckedRows]](list)
    for group in sorted(chain(*(it.unchecked for it in audits)), key=lambda it: it.rows[0]):
        doubts[group.kind].append(group)
    audit = replace(
        audits[0],
        unchecked=[replace(alike[0], rows=sorted(chain(*(it.rows for it in alike)))) for alike in doubts.values()],
        counts=dict(sum((Counter(it.counts) for it in audits), Counter())),
    )
    rows, partial = sum(it.rows or 0 for it in parts), any(it.partial for it in parts)
    return concluded(replace(first, results=results, rows=rows, partial=partial, audit=audit, shard=None, plan=None))


def print_audit(terminal: Terminal, report: Report) -> None:
    overview, model, audit = Overview(report), report.models[0], report.audit or Audited()
    findings = [finding for _, finding in overview.causes]
    for finding in reversed(findings):
        if at_least(finding.severity, terminal.show):
            terminal.finding(model.spec.name, _abridged(_with_place(finding, audit)), replay=False)
    if findings:
        terminal.block(_table(findings, overview))
        terminal.line("")
    for change, rows in audit.repairs.items():
        terminal.line(f"{change} in {plural(len(rows), 'row')}: {_some(rows)}", "green")
    for line, style in dict.fromkeys(_remarks(report)):
        terminal.line(line, style)
    counts = [f"{count:,} {label}" for label, count in overview.row_totals()]
    shard = "; shard {} of {}".format(*report.shard) if report.shard else ""
    terminal.line(
        f"{plural(report.rows or 0, 'row')}: {', '.join(counts)}{shard}" + "; PARTIAL RUN" * report.partial, "bold"
    )


def _remarks(report: Report) -> Iterator[tuple[str, str]]:
    for result in report.results:
        if result.reason and result.status == "unchecked":
            yield f"unchecked: {result.reason}", "magenta"
        elif result.reason and result.asserted:
            yield result.reason, "dim"
    if report.models[0].stand_in:
        yield "a bare template has a stand-in vocabulary of bytes, so token counts are not the model's", "dim"


def _some(rows: list[int]) -> str:
    return ", ".join(map(str, rows[:_MAX_NUMBERS])) + ", …" * (len(rows) > _MAX_NUMBERS)


def _with_place(finding: Finding, audit: Audited) -> Finding:
    """Rows are numbered on from one file to the next, so the first is placed in its own file too."""
    if len(audit.first_rows) < 2 or not finding.rows:
        return finding
    row = finding.rows[0]
    name, first = [it for it in audit.first_rows.items() if it[1] <= row][-1]
    return replace(finding, details=[*finding.details, f"Row {row} is row {row - first + 1} of {name}."])


def _table(findings: list[Finding], overview: Overview) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim")
    for header in ("", "rows", "rate", "first", "cause"):
        table.add_column(header, justify="right" if header in ("rows", "rate", "first") else "left", overflow="fold")
    for finding in findings:
        rows = finding.rows or []
        severity = Text(finding.severity, SEVERITY_STYLES[finding.severity])
        table.add_row(severity, f"{len(rows):,}", overview.rate(len(rows)), str(rows[0]), printable(finding.summary))
    return table


def _abridged(finding: Finding) -> Finding:
    """A row that is too long is shown as it is, since shrinking would end its fault."""
    messages = finding.case.messages
    if len(messages) <= _MAX_MESSAGES:
        return finding
    remark = f"These are the last {_MAX_MESSAGES} of its {len(messages)} messages."
    case = finding.case.with_messages(messages[-_MAX_MESSAGES:])
    return replace(finding, case=case, details=[*finding.details, remark])
