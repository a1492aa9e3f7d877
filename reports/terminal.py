"""The terminal report: diagnostics as models finish, then the matrix."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from titofuzz.data.finding import SEVERITIES, Finding, Severity, at_least
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.matrix import matrix
from titofuzz.reports.text import plural, printable, replay_command


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 120
    return console


class Terminal:
    def __init__(self, console: Console, *, show: Severity = "warning", report_path: str | None = None) -> None:
        """Findings below `show` are folded away. `report_path` goes into the replay commands."""
        self.console, self.show, self.report_path = console, show, report_path

    def line(self, text: str, style: str = "") -> None:
        self.console.print(Text(printable(text), style), soft_wrap=True)

    def finding(self, model: str, finding: Finding, replay: bool = True) -> None:
        command = replay_command(model, finding.id, self.report_path) if replay else None
        self.console.print(diagnostic(model, finding, command, self.console.width), end="\n\n", soft_wrap=True)

    def model(self, record: ModelRecord, results: Iterable[Result], verbose: bool = False) -> None:
        name = record.spec.name
        if record.error:
            self.line(f"{'skipped' if record.skipped else 'unchecked'} {name}: {record.error}", "magenta")
            return
        results = list(results)
        findings = [
            finding for result in results for finding in result.findings if at_least(finding.severity, self.show)
        ]
        for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
            self.finding(name, finding)
        for result in results:
            if result.reason and (verbose or result.status != "not-applicable"):
                self.line(f"{result.status} {name}, {result.property}: {result.reason}", "magenta")
        if verbose:
            self._particulars(record)

    def _particulars(self, record: ModelRecord) -> None:
        self.line(f"{record.spec.name}: " + "; ".join(f"{name}: {value}" for name, value in record.dialect.items()))
        self.line(f"  stops on {', '.join(record.stop_tokens) or 'nothing'}{' (inferred)' * record.stops_inferred}")
        for branch in record.coverage.missed if record.coverage else ():
            outcome = "never entered" if branch.outcome == "loop" else f"never {branch.outcome}"
            self.line(f"  line {branch.line} {outcome}: {branch.source}", "dim")
        self.line("")

    def summary(self, report: Report) -> None:
        self.console.print(matrix(report), soft_wrap=True)
        counts = Counter(finding.severity for _, finding in report.findings())
        parts = [plural(counts[severity], severity) for severity in reversed(SEVERITIES)]
        if folded := [it for it in reversed(SEVERITIES) if counts[it] and not at_least(it, self.show)]:
            parts[-1] += f" (--show {folded[-1]} lists them)"
        if unchecked := report.unchecked():
            parts.append(f"{plural(len(unchecked), 'cell')} unchecked")
        checks = plural(sum(result.cases for result in report.results), "check")
        self.line(f"{', '.join(parts)}; {checks}, seed {report.seed}" + "; PARTIAL RUN" * report.partial, "bold")
