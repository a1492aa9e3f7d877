"""titofuzz replay"""

from argparse import Namespace
from collections import defaultdict
from difflib import get_close_matches
from pathlib import Path

from titofuzz.cli.naming import with_template
from titofuzz.data.case import Case
from titofuzz.data.finding import SEVERITIES, Finding
from titofuzz.data.report import Exit, Report, Result
from titofuzz.data.spec import Settings
from titofuzz.engine.run import Run
from titofuzz.errors import UsageError
from titofuzz.plugins import import_plugins, make_importable
from titofuzz.properties import select_properties
from titofuzz.reports.json_report import read_named_or_last
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import plural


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
    terminal = Terminal(make_console())
    remaining, unchecked, fixed = 0, [], []
    for result, finding in sorted(chosen, key=lambda pair: SEVERITIES.index(pair[1].severity)):
        cell = cells[result.model, result.property]
        same = next((it for it in cell.findings if it.id == finding.id), None)
        same = same or next((it for it in cell.findings if it.kind == finding.kind), None)
        if same:
            terminal.finding(result.model, same, replay=False)
            remaining += 1
        elif errors[result.model] or (cell.status == "unchecked" and cell.cases):
            unchecked.append(f"unchecked {result.model}, {finding.id}: {cell.reason}")
        else:
            reason = cell.reason if cell.status == "not-applicable" else "its case no longer applies"
            fixed.append(f"fixed {result.model}, {finding.id}" + f" ({reason})" * (not cell.cases))
    for lines, style in ((fixed, "green"), (unchecked, "magenta")):
        for line in lines:
            terminal.line(line, style)
    if not chosen:
        terminal.line("The report has no warning or error to replay.")
        return Exit.CLEAN
    tally = f"{len(fixed):,} fixed, {remaining:,} still there" + f", {len(unchecked):,} unchecked" * bool(unchecked)
    terminal.line(f"{plural(len(chosen), 'finding')} replayed: {tally}", "bold")
    if fixed:
        terminal.line("Only the stored cases were tried; `titofuzz check` searches for new ones.", "dim")
    return Exit.FINDINGS if remaining else Exit.UNCHECKED if unchecked else Exit.CLEAN


def _choose(report: Report, model: str | None, prefix: str | None) -> list[tuple[Result, Finding]]:
    """Notes are replayed only when asked for by id."""
    names = [record.spec.name for record in report.models]
    if model and model not in names:
        raise UsageError(f"the report has no model {model!r}{_nearest(model, names)}")
    found = [pair for pair in report.findings("note" if prefix else "warning") if model in (None, pair[0].model)]
    chosen = [pair for pair in found if pair[1].id == prefix] or [
        it for it in found if it[1].id.startswith(prefix or "")
    ]
    if not chosen and prefix:
        raise UsageError(f"no finding's id starts with {prefix!r}{_nearest(prefix, [it.id for _, it in found])}")
    return chosen


def _nearest(name: str, names: list[str]) -> str:
    return "".join(f"; the nearest is {it!r}" for it in get_close_matches(name, names, n=1, cutoff=0))


def _check_again(report: Report, chosen: list[tuple[Result, Finding]], template: str | None) -> Report:
    stored: dict[str, list[Case]] = defaultdict(list)
    for result, finding in chosen:
        stored[result.model] += filter(None, (finding.case, finding.twin))
    specs = [with_template(it.spec, template) for it in report.models if it.spec.name in stored]
    if len(specs) < len(stored):
        raise UsageError("the report does not say where its models came from")
    make_importable(*map(Path, report.import_paths))
    properties = {result.property for result, _ in chosen}
    if not properties <= {it.name for it in select_properties()}:
        import_plugins(report.plugins)
    settings = Settings(tuple(properties), tuple(report.uses or Settings.uses))
    return Run(specs, settings, stored, search=False).finish()
