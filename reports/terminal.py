"""The terminal report: diagnostics as models finish, then the matrix."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

from titofuzz.data.finding import SEVERITIES, Finding, Severity, at_least
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.reports.diagnostic import SEVERITY_STYLES, diagnostic
from titofuzz.reports.matrix import matrix
from titofuzz.reports.text import branch_remark, change_remark, plural, printable, replay_command

_CHANGE_STYLES = {"changed": "cyan", "fixed": "green", "regressed": "bold red"}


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
        text = diagnostic(model, finding, command, self.console.width)
        if self.console.is_terminal:
            # The headline is prose, so it breaks between words. In a log it stays one line, for grep.
            headline, *rest = text.split("\n")
            self.block(headline)
            self.console.print(Text("\n").join(rest), end="\n\n", soft_wrap=True)
        else:  # Laying out styles that nobody sees would be half the cost of merging a large zoo.
            print(text.plain, end="\n\n", file=self.console.file, flush=True)

    def headline(self, label: str, model: str, finding: Finding) -> None:
        """A finding in one line."""
        reason = f" ({finding.known_reason})" if finding.known_reason else ""
        style = "dim" if finding.known else SEVERITY_STYLES[finding.severity].removeprefix("bold ")
        self.line(f"{label} {finding.severity} {model}, {finding.id}: {finding.summary}{reason}", style)

    def sighting(self, model: str, finding: Finding) -> None:
        self.line(f"found {finding.severity} {model}, {finding.id}; the search goes on, and the details follow", "dim")

    def block(self, renderable: RenderableType) -> None:
        """A table or wrapped prose, without the spaces that rich pads its lines with."""
        for segments in self.console.render_lines(renderable, pad=False):
            line = Text.assemble(*((it.text, it.style or "") for it in segments))
            line.rstrip()
            self.console.print(line, soft_wrap=True)

    def absence(self, record: ModelRecord) -> None:
        self.line(f"{'skipped' if record.skipped else 'unchecked'} {record.spec.name}: {record.error}", "magenta")

    def model(self, record: ModelRecord, results: Iterable[Result], verbose: bool = False) -> None:
        name = record.spec.name
        results = list(results)
        findings = [
            finding for result in results for finding in result.findings if at_least(finding.severity, self.show)
        ]
        for finding in sorted(findings, key=lambda finding: (not finding.known, SEVERITIES.index(finding.severity))):
            if finding.known and not verbose:
                self.headline("known", name, finding)
            else:
                self.finding(name, finding)
        if record.error:
            self.absence(record)
            return
        for result in results:
            if result.reason and (verbose or result.status != "not-applicable"):
                self.line(f"{result.status} {name}, {result.property}: {result.reason}", "magenta")
        if verbose:
            self._particulars(record)

    def _particulars(self, record: ModelRecord) -> None:
        self.line(f"{record.spec.name}: " + "; ".join(f"{name}: {value}" for name, value in record.dialect.items()))
        self.line(f"  stops on {', '.join(record.stop_tokens) or 'nothing'}{' (inferred)' * record.stops_inferred}")
        for branch in record.coverage.missed if record.coverage else ():
            self.line(f"  line {branch.line} {branch_remark(branch)}: {branch.source}", "dim")
        self.line("")

    def summary(self, report: Report, listed_by: str | None = None) -> None:
        """`listed_by` tells how to see the folded findings, where --show is not the way."""
        if report.baseline:
            self._differences(report)
        # A matrix of nothing but question marks would push the reason off the screen.
        if report.results and not (report.models and all(record.error for record in report.models)):
            self.console.print(matrix(report), soft_wrap=True)
        counts = Counter(finding.severity for _, finding in report.findings() if not finding.known)
        new = "new " if report.baseline else ""
        parts = [plural(counts[severity], new + severity) for severity in reversed(SEVERITIES)]
        if folded := [it for it in reversed(SEVERITIES) if counts[it] and not at_least(it, self.show)]:
            parts[-1] += f" ({listed_by or f'--show {folded[-1]} lists them'})"
        tally = Counter[str](change.kind for change in report.baseline_changes)
        tally["known"] = sum(finding.known for _, finding in report.findings())
        parts += [f"{tally[word]:,} {word}" for word in ("known", "fixed", "regressed") if tally[word]]
        if unchecked := report.unchecked():
            parts.append(f"{plural(len(unchecked), 'cell')} unchecked")
        checks = plural(sum(result.cases for result in report.results), "check")
        shard = "; shard {} of {}".format(*report.shard) if report.shard else ""
        self.line(f"{', '.join(parts)}; {checks}, seed {report.seed}{shard}" + "; PARTIAL RUN" * report.partial, "bold")

    def _differences(self, report: Report) -> None:
        """Gathered at the end, where the reader of a long log looks."""
        new = [pair for pair in report.findings(self.show) if not pair[1].known]
        self.line("")
        if new or report.baseline_changes:
            self.line(f"Against the baseline {report.baseline}:", "bold")
            for change in report.baseline_changes:
                self.line(f"{change.kind} {change_remark(change)}", _CHANGE_STYLES[change.kind])
            for result, finding in new:
                self.headline("new", result.model, finding)
            if not report.unchecked():
                self.line("To accept this run: titofuzz baseline --prune", "dim")
            self.line("")
