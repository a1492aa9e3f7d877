"""What the HTML, Markdown and JUnit reports all say about a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from titofuzz.data.finding import SEVERITIES, Finding, Severity, at_least
from titofuzz.data.report import BaselineChange, Exit, ModelRecord, Report, Result
from titofuzz.reports.answer import Choice, choice_of
from titofuzz.reports.matrix import rows_of, state_of
from titofuzz.reports.text import plural, replay_command

_SERIOUS: tuple[Severity, ...] = ("error", "warning")


@dataclass(frozen=True)
class Overview:
    report: Report
    fail_on: Severity = "error"
    json_path: str | None = None
    """Where the JSON report went, for the replay commands."""

    @cached_property
    def rows(self) -> dict[str, dict[str, Result]]:
        return dict(rows_of(self.report))

    @cached_property
    def properties(self) -> list[str]:
        return list(dict.fromkeys(result.property for result in self.report.results))

    @cached_property
    def records(self) -> dict[str, ModelRecord]:
        return {record.spec.name: record for record in self.report.models}

    @cached_property
    def baseline_changes(self) -> dict[str, list[BaselineChange]]:
        """By model."""
        changes = defaultdict(list)
        for change in self.report.baseline_changes:
            changes[change.model].append(change)
        return dict(changes)

    @cached_property
    def choice(self) -> Choice:
        return choice_of(self.report)

    @cached_property
    def echoes(self) -> dict[str, dict[str, list[Finding]]]:
        """By model, as `echoes_in` gives them."""
        return {name: echoes_in(it for cell in row.values() for it in cell.findings) for name, row in self.rows.items()}

    @cached_property
    def distinct(self) -> list[tuple[Result, Finding]]:
        """One finding for each cause."""
        return [(cell, it) for cell, it in self.report.findings() if it.id in self.echoes[cell.model]]

    @cached_property
    def causes(self) -> list[tuple[Result, Finding]]:
        """An audit's findings, the most severe first, then by how many rows they hit."""
        return sorted(self.report.findings(), key=lambda pair: (urgency(pair[1]), -len(pair[1].rows or ())))

    def row_totals(self) -> list[tuple[str, int]]:
        """An audit's rows, each counted under its worst finding."""
        errors, serious = (
            {row for _, it in self.report.findings(level) for row in it.rows or ()} for level in _SERIOUS
        )
        unchecked = self.report.audit.unchecked_rows - serious if self.report.audit else set()
        return [
            ("with errors", len(errors)),
            ("more with warnings", len(serious - errors)),
            *[("unchecked", len(unchecked))] * bool(unchecked),
            ("with neither", (self.report.rows or 0) - len(serious) - len(unchecked)),
        ]

    def rate(self, count: int) -> str:
        total = self.report.rows or 1
        return (
            "<0.1%"
            if 0 < count * 1000 < total
            else ">99.9%"
            if 0 < (total - count) * 1000 < total
            else f"{count / total:.1%}"
        )

    @cached_property
    def status(self) -> Exit:
        return self.report.exit_status(self.fail_on)

    @cached_property
    def counts(self) -> Counter[str]:
        """Findings by level, baseline changes by kind, unchecked cells and skipped models."""
        counts = Counter(level_of(finding) for _, finding in self.distinct)
        counts.update(change.kind for change in self.report.baseline_changes)
        counts.update(unchecked=len(self.report.unchecked()), skipped=sum(it.skipped for it in self.report.models))
        return counts

    @property
    def outcome(self) -> str:
        return {Exit.CLEAN: "Passed", Exit.FINDINGS: "Failed"}.get(self.status, "Incomplete")

    def tally(self) -> list[tuple[str, str]]:
        """Each count that is not zero, by its key and in words."""
        counts = self.counts
        words: dict[str, str] = {
            "regressed": plural(counts["regressed"], "regression"),
            **{severity: plural(counts[severity], severity) for severity in reversed(SEVERITIES)},
            "known": f"{counts['known']:,} known",
            "fixed": f"{counts['fixed']:,} fixed",
            "unchecked": f"{plural(counts['unchecked'], 'cell')} unchecked",
            "skipped": f"{plural(counts['skipped'], 'model')} skipped",
        }
        return [(key, phrase) for key, phrase in words.items() if counts[key]]

    def scope(self) -> str:
        report = self.report
        parts = [
            *filter(None, [report.data_file]),
            plural(len(report.models) or len(self.rows), "model"),
            *([] if report.rows is None else [f"{plural(report.rows, 'row')} audited"]),
            plural(sum(result.cases for result in report.results), "check"),
            *([f"for {', '.join(report.uses)}"] if report.uses else []),
            *([f"against {report.baseline}"] if report.baseline else []),
            *([f"shard {report.shard[0]} of {report.shard[1]}"] if report.shard else []),
            f"seed {report.seed}",
        ]
        return " · ".join(parts)

    def versions(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.report.versions.items())

    def state(self, result: Result) -> str:
        return state_of(result, self.records.get(result.model))

    def fails(self, finding: Finding) -> bool:
        return not finding.known and at_least(finding.severity, self.fail_on)

    def replay(self, model: str, finding: Finding) -> str | None:
        """A diff's cells belong to no one model, and an audit's findings come from its data."""
        replayable = model in self.records and self.report.rows is None
        return replay_command(model, finding.id, self.json_path, finding.replay_options) if replayable else None


PARTIAL = "This run was cut short, so the report is partial. The cells that it did not finish are unchecked."


def echoes_in(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """The id of each of a model's findings that is shown, with the findings of the same cause that it stands for."""
    by_id = {finding.id: finding for finding in findings}
    echoes: dict[str, list[Finding]] = {}
    for finding in by_id.values():
        first = by_id.get(finding.same_as or "")
        if first and (finding.known or not first.known):  # A known finding must not hide a new one.
            echoes.setdefault(first.id, []).append(finding)
        else:
            echoes.setdefault(finding.id, [])
    return echoes


def level_of(finding: Finding) -> str:
    return "known" if finding.known else finding.severity


def urgency(finding: Finding) -> tuple[bool, int]:
    return finding.known, -SEVERITIES.index(finding.severity)
