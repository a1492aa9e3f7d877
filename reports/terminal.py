"""The terminal report: each model's answer and findings as it finishes, then the matrix and the table of verdicts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rich.console import Console, RenderableType
from rich.text import Text

from titofuzz.data.answer import verdicts_of
from titofuzz.data.finding import SEVERITIES, TIERS, Finding, Severity, at_least
from titofuzz.data.report import PURPOSES, Answer, ModelRecord, Reason, Report, Result
from titofuzz.reports.answer import (
    FEATURES,
    Choice,
    cause_remark,
    choice_of,
    leading_reasons,
    not_checked,
    reason_remark,
    repair_hint,
    sheet_rows,
)
from titofuzz.reports.baseline import accept_command
from titofuzz.reports.diagnostic import SEVERITY_STYLES, diagnostic
from titofuzz.reports.matrix import matrix
from titofuzz.reports.overview import Overview, echoes_in
from titofuzz.reports.text import (
    branch_remark,
    change_remark,
    echoes_remark,
    id_remark,
    plural,
    printable,
    replay_command,
    usual_remark,
    wrapped,
)

MAX_LINES = 60
"""What one model takes by default, the end of the run included."""
_CLOSING_LINES = 8
"""For the first signs of a run, one model's row of the matrix, its verdicts once more, and the totals."""
_LINES_AFTER_THE_TABLE = 3
_ANSWER_STYLES: dict[Answer, str] = {
    "ready": "bold green",
    "with-care": "bold yellow",
    "broken": "bold red",
    "unsupported": "bold",
    "unchecked": "bold magenta",
}
_CHANGE_STYLES = {"changed": "cyan", "fixed": "green", "regressed": "bold red"}
_LABEL_WIDTH = 9


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 120
    return console


def answer_text(answer: Answer) -> Text:
    return Text(answer, _ANSWER_STYLES[answer])


class Terminal:
    def __init__(
        self, console: Console, *, show: Severity = "warning", report_path: str | None = None, brief: bool = False
    ) -> None:
        """Findings below `show` are folded away. `report_path` goes into the replay commands.

        With `brief`, a model takes at most `MAX_LINES`.
        """
        self.console, self.show, self.report_path, self.brief = console, show, report_path, brief

    def line(self, text: str, style: str = "") -> None:
        self._print([Text(printable(text), style)])

    def _print(self, lines: Iterable[Text]) -> None:
        for line in lines:
            if self.console.is_terminal:
                self.console.print(line, soft_wrap=True)
            else:  # Laying out styles that nobody sees would be half the cost of merging a large zoo.
                print(line.plain, file=self.console.file, flush=True)

    def block(self, renderable: RenderableType) -> None:
        """A table or wrapped prose, without the spaces that rich pads its lines with."""
        self._print(self._laid_out(renderable))

    def _laid_out(self, renderable: RenderableType) -> Iterator[Text]:
        for segments in self.console.render_lines(renderable, pad=False):
            line = Text.assemble(*((it.text, it.style or "") for it in segments))
            line.rstrip()
            yield line

    def finding(self, model: str, finding: Finding, replay: bool = True, heading: str | None = None) -> None:
        self._print(self._in_full(model, finding, replay, heading))

    def _in_full(
        self,
        model: str,
        finding: Finding,
        replay: bool = True,
        heading: str | None = None,
        echoes: Iterable[Finding] = (),
    ) -> list[Text]:
        command = replay_command(model, finding.id, self.report_path, finding.replay_options) if replay else None
        headline, *rest = diagnostic(model, finding, command, self.console.width, heading, echoes).split("\n")
        # The headline is prose, so it breaks between words. In a log it stays one line, for grep.
        return [*(self._laid_out(headline) if self.console.is_terminal else [headline]), *rest, Text()]

    def headline(self, label: str, model: str, finding: Finding) -> None:
        """A finding in one line."""
        self._print([_labelled_line(label, model, finding)])

    def sighting(self, model: str, finding: Finding) -> None:
        self.line(f"found {finding.severity} {model}, {finding.id}; the search goes on, and the details follow", "dim")

    def absence(self, record: ModelRecord) -> None:
        self.line(f"{'skipped' if record.skipped else 'unchecked'} {record.spec.name}: {record.error}", "magenta")

    def model(self, record: ModelRecord, results: Iterable[Result], verbose: bool = False) -> None:
        name, results = record.spec.name, list(results)
        is_brief = self.brief and not verbose
        judged = replace(record, verdicts=verdicts_of(record, results))
        answer = list(_answer_lines(judged, self.console.width, 2 if is_brief else None))
        remarks = [] if record.error else list(_cell_remarks(name, results, verbose))
        findings = [it for result in results for it in result.findings if at_least(it.severity, self.show)]
        echoes = echoes_in(findings)
        findings = [it for it in findings if it.id in echoes]
        findings.sort(key=lambda it: (it.known, -SEVERITIES.index(it.severity), TIERS.index(it.tier)))
        self._print(answer)
        if is_brief:
            self._print(
                self._briefly(name, findings, echoes, MAX_LINES - _CLOSING_LINES - len(answer) - len(remarks) - 1)
            )
        else:
            for finding in findings:
                if finding.known and not verbose:
                    self.headline("known", name, finding)
                else:
                    self._print(self._in_full(name, finding, echoes=echoes[finding.id]))
        self._print(remarks)
        if record.error:
            self.absence(record)
        elif verbose:
            self._particulars(record)
        self.line("")

    def _briefly(
        self, model: str, findings: list[Finding], echoes: Mapping[str, list[Finding]], room: int
    ) -> list[Text]:
        """New errors in full, as far as they fit. Each other finding gets a line, or else is counted."""
        usual = [it for it in findings if it.usual and it.severity != "error"]
        waiting = [it for it in findings if not it.usual or it.severity == "error"]
        closing = [Text(f"usual {printable(model)}: {usual_remark(usual)}", "dim")] if usual else []
        room -= len(closing) + 1
        lines: list[Text] = []
        while waiting and _is_new_error(waiting[0]):
            in_full = self._in_full(model, waiting[0], echoes=echoes[waiting[0].id])
            if len(lines) + len(in_full) + sum(map(_is_new_error, waiting[1:])) > room:
                break
            lines += in_full
            del waiting[0]
        listed = waiting[: max(0, room - len(lines))]
        lines += (
            _labelled_line("known", model, it) if it.known else _short_line(model, it, echoes[it.id]) for it in listed
        )
        if waiting or usual:
            left_out = Counter("known finding" if it.known else it.severity for it in waiting[len(listed) :])
            counts = " and ".join(plural(count, f"more {noun}") for noun, count in left_out.items())
            advice = "-v" if all(it.known for it in (*waiting, *usual)) else "--show warning"
            closing.append(Text(f"{counts + '; ' if counts else ''}{advice} prints each in full", "dim"))
        return [*lines, *closing]

    def _particulars(self, record: ModelRecord) -> None:
        self.line(f"{record.spec.name}: " + "; ".join(f"{name}: {value}" for name, value in record.dialect.items()))
        for branch in record.coverage.missed if record.coverage else ():
            self.line(f"  line {branch.line} {branch_remark(branch)}: {branch.source}", "dim")

    def verdicts(self, report: Report, with_reasons: bool = True) -> None:
        """Several models get one reason for each verdict, so that the answer fits on a screen."""
        choice, width = choice_of(report, 1 if len(report.models) > 1 else 2), self.console.width
        if choice.rows:
            table = list(_table_lines(choice, width, with_reasons))
            notes = list(_note_lines(choice, width)) if with_reasons else []
            # Where the two do not fit together, it is the table that must not scroll away.
            fits = len(table) + len(notes) + _LINES_AFTER_THE_TABLE <= self.console.height
            self._print([*table, *notes, Text()] if fits or not notes else [*notes, Text(), *table, Text()])

    def summary(self, report: Report, listed_by: str | None = None) -> None:
        """`listed_by` tells how to see the folded findings, where --show is not the way."""
        # A matrix of nothing but question marks would push the reason off the screen.
        has_cells = bool(report.results) and not (report.models and all(record.error for record in report.models))
        is_one_brief = self.brief and len(report.models) == 1
        # A short table is the last thing printed. A long one would only hide what differs from the baseline.
        is_short = len(report.models) < self.console.height // 2
        if has_cells:
            self._print([matrix(report, self.console.width), *[Text()] * (not is_one_brief)])
        if is_short:
            self._differences(report)
        if has_cells and is_one_brief:
            self._print([_verdicts_in_a_line(report)])
        elif has_cells:
            self.verdicts(report)
        if not is_short:
            self._differences(report)
        self.line(self._totals(report, listed_by), "bold")

    def _totals(self, report: Report, listed_by: str | None) -> str:
        counts = Overview(report).counts
        new = "new " if report.baseline else ""
        parts = [plural(counts[severity], new + severity) for severity in reversed(SEVERITIES)]
        if folded := [it for it in reversed(SEVERITIES) if counts[it] and not at_least(it, self.show)]:
            parts[-1] += f" ({listed_by or f'--show {folded[-1]} lists them'})"
        parts += [f"{counts[word]:,} {word}" for word in ("known", "fixed", "regressed") if counts[word]]
        if unchecked := report.unchecked():
            parts.append(f"{plural(len(unchecked), 'cell')} unchecked")
        checks = plural(sum(result.cases for result in report.results), "check")
        shard = "; shard {} of {}".format(*report.shard) if report.shard else ""
        return f"{', '.join(parts)}; {checks}, seed {report.seed}{shard}" + "; PARTIAL RUN" * report.partial

    def _differences(self, report: Report) -> None:
        """Gathered near the end, where the reader of a long log looks."""
        new = [
            (cell, it) for cell, it in Overview(report).distinct if at_least(it.severity, self.show) and not it.known
        ]
        if not report.baseline or not (new or report.baseline_changes):
            return
        self.line(f"Against the baseline {report.baseline}:", "bold")
        for change in report.baseline_changes:
            self.line(f"{change.kind} {change_remark(change)}", _CHANGE_STYLES[change.kind])
            if change.example:
                self.finding(change.model, change.example, replay=False, heading="format")
        for result, finding in new:
            self.headline("new", result.model, finding)
        if not report.unchecked():
            self.line(f"To accept this run: {accept_command(report, self.report_path)}", "dim")
        self.line("")


def _is_new_error(finding: Finding) -> bool:
    return finding.severity == "error" and not finding.known


def _short_line(model: str, finding: Finding, echoes: Iterable[Finding]) -> Text:
    remarks = "; ".join(filter(None, (id_remark(finding), echoes_remark(echoes))))
    severity = (finding.severity, SEVERITY_STYLES[finding.severity])
    return Text.assemble(severity, printable(f" {model}: {finding.summary}  "), (remarks, "dim"))


def _labelled_line(label: str, model: str, finding: Finding) -> Text:
    reason = f" ({finding.known_reason})" if finding.known_reason else ""
    style = "dim" if finding.known else SEVERITY_STYLES[finding.severity].removeprefix("bold ")
    return Text(
        printable(f"{label} {finding.severity} {model}, {id_remark(finding)}: {finding.summary}{reason}"), style
    )


def _cell_remarks(model: str, results: Sequence[Result], verbose: bool) -> Iterator[Text]:
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        if result.reason and (verbose or result.status != "not-applicable"):
            groups.setdefault((result.status, result.reason), []).append(result.property)
    for (status, reason), properties in groups.items():
        label = "remark" if status in ("holds", "broken") else status  # Their reason is no cause of the status.
        yield Text(printable(f"{label} {model}, {', '.join(properties)}: {reason}"), "magenta")


def _hanging(lead: Text, paragraphs: Iterable[str], width: int, style: str = "") -> Iterator[Text]:
    """Each paragraph starts a line, and all stand to the right of `lead`."""
    lines = [line for it in paragraphs for line in wrapped(it, width - lead.cell_len, indent="  ")]
    for number, text in enumerate(lines or [""]):
        line = Text.assemble(" " * lead.cell_len if number else lead, (text, style))
        line.rstrip()
        yield line


def _label(label: str) -> Text:
    return Text.assemble((label.rjust(_LABEL_WIDTH), "blue"), " ")


def _answer_lines(record: ModelRecord, width: int, most_reasons: int | None) -> Iterator[Text]:
    if not record.sheet:
        return
    name = Text(printable(record.spec.name), "bold underline")
    if record.sheet.other_task:
        yield Text.assemble(
            name, ": ", answer_text("unsupported"), ", ", reason_remark(record.verdicts["sft"].reasons[0])
        )
        return
    yield name
    column = max(len(verdict.answer) for verdict in record.verdicts.values()) + 2
    first_with: dict[tuple[str, ...], str] = {}
    said: set[Reason] = set()
    for purpose, verdict in record.verdicts.items():
        reasons, more = leading_reasons(verdict, most_reasons)
        remarks = [reason_remark(reason) for reason in reasons]
        if remarks and (same := first_with.setdefault(tuple(remarks), purpose)) != purpose:
            remarks = [f"the same reasons as {same}"]
        else:  # A remedy is given once.
            remarks = [
                f"{cause_remark(it)} (as above)" if it in said and it.remedy else reason_remark(it) for it in reasons
            ]
        said.update(reasons)
        if more:
            remarks[-1] += f" (and {more} more)"
        answer = answer_text(verdict.answer)
        yield from _hanging(Text.assemble(_label(purpose), answer, " " * (column - len(answer))), remarks, width)
    if gaps := not_checked(record, most_reasons):
        yield from _hanging(_label(""), [f"not checked: {'; '.join(gaps)}"], width, "dim")
    for label, remark in sheet_rows(record):
        yield from _hanging(_label(label), [remark], width)
    yield Text()


def _verdicts_in_a_line(report: Report) -> Text:
    (record,) = report.models
    answers = (Text.assemble(f"{purpose} ", answer_text(it.answer)) for purpose, it in record.verdicts.items())
    hints = ((f"; {hint}", "dim") for hint in repair_hint(report))
    return Text.assemble((printable(record.spec.name), "bold"), ": ", Text(", ").join(answers), *hints)


def _table_lines(choice: Choice, width: int, with_notes: bool) -> Iterator[Text]:
    table = [[Text(), *(Text(heading, "bold") for heading in (*PURPOSES, *FEATURES))]]
    for row in choice.rows:
        cells = (Text.assemble(answer_text(it.answer), (f" {it.notes}" * with_notes, "dim")) for it in row.cells)
        table.append([Text(row.model, "bold"), *cells, *map(Text, row.features)])
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]

    def joined(cells: Sequence[Text], sizes: Sequence[int]) -> Text:
        line = Text("  ").join(it + " " * (size - it.cell_len) for it, size in zip(cells, sizes, strict=False))
        line.rstrip()
        return line

    if sum(widths) + 2 * (len(widths) - 1) <= width:
        yield from (joined(cells, widths) for cells in table)
        return
    # The name and the features go on a line of their own, above the verdicts.
    for name, *rest in table:
        if name:
            features = (f"{what} {it}" for what, it in zip(FEATURES, rest[len(PURPOSES) :], strict=True))
            yield joined([name, Text(", ".join(it for it in features if not it.endswith("–")), "dim")], [0, 0])
        yield joined([Text(), *rest], [0, *widths[1 : 1 + len(PURPOSES)]])


def _note_lines(choice: Choice, width: int) -> Iterator[Text]:
    digits = len(str(len(choice.notes)))
    for number, note in enumerate(choice.notes, 1):
        yield from _hanging(Text(f"{number:>{digits}} ", "dim"), [note], width)
    if choice.remarks:
        yield from _hanging(Text(), [". ".join(choice.remarks)], width, "dim")
