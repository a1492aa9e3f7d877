"""titofuzz replay"""

from argparse import Namespace
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding
from titofuzz.data.report import Exit, Report, Result
from titofuzz.data.spec import Settings
from titofuzz.engine.run import Run
from titofuzz.errors import UsageError
from titofuzz.plugins import import_plugins, make_importable
from titofuzz.properties import select_properties
from titofuzz.reports.json_report import read_named_or_last
from titofuzz.reports.terminal import Terminal, make_console


def run(arguments: Namespace) -> Exit:
    report = read_named_or_last(arguments.report)
    chosen = _choose(report, arguments.model, arguments.id)
    if arguments.script:
        if len(chosen) != 1:
            raise UsageError(f"--script needs one finding, and {len(chosen)} match; narrow it with --model and --id")
        print(chosen[0][1].script, end="")
        return Exit.CLEAN
    again = _check_again(report, chosen, arguments.template)
    cells = {(result.model, result.property): result for result in again.results}
    errors = {record.spec.name: record.error for record in again.models}
    terminal, statuses = Terminal(make_console()), set()
    for result, finding in chosen:
        cell = cells[result.model, result.property]
        same = next((it for it in cell.findings if it.id == finding.id), None)
        same = same or next((it for it in cell.findings if it.kind == finding.kind), None)
        if same:
            terminal.finding(result.model, same, replay=False)
            statuses.add(Exit.FINDINGS)
        elif errors[result.model] or (cell.status == "unchecked" and cell.cases):
            terminal.line(f"unchecked {result.model}, {finding.id}: {cell.reason}", "magenta")
            statuses.add(Exit.UNCHECKED)
        else:
            remark = (
                ""
                if cell.cases
                else f" ({cell.reason if cell.status == 'not-applicable' else 'its case no longer applies'})"
            )
            terminal.line(f"fixed {result.model}, {finding.id}{remark}", "green")
    if not chosen:
        terminal.line("The report has no warning or error to replay.")
    return min(statuses, default=Exit.CLEAN)


def _choose(report: Report, model: str | None, prefix: str | None) -> list[tuple[Result, Finding]]:
    """Notes are replayed only when asked for by id."""
    found = [pair for pair in report.findings("note" if prefix else "warning") if model in (None, pair[0].model)]
    chosen = [pair for pair in found if pair[1].id == prefix] or [
        it for it in found if it[1].id.startswith(prefix or "")
    ]
    if not chosen and (model or prefix):
        raise UsageError("the report has no such finding")
    return chosen


def _check_again(report: Report, chosen: list[tuple[Result, Finding]], template: str | None) -> Report:
    stored: dict[str, list[Case]] = defaultdict(list)
    for result, finding in chosen:
        stored[result.model] += filter(None, (finding.case, finding.twin))
    specs = [replace(it.spec, template=template or it.spec.template) for it in report.models if it.spec.name in stored]
    if len(specs) < len(stored):
        raise UsageError("the report does not say where its models came from")
    make_importable(*map(Path, report.import_paths))
    properties = {result.property for result, _ in chosen}
    if not properties <= {it.name for it in select_properties()}:
        import_plugins(report.plugins)
    settings = Settings(tuple(properties), tuple(report.uses or Settings.uses))
    return Run(specs, settings, stored, search=False).finish()
