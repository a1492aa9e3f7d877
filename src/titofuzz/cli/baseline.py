"""titofuzz baseline"""

from argparse import Namespace
from pathlib import Path

from titofuzz.data.baseline import Baseline, KnownFinding
from titofuzz.data.report import Exit, Report
from titofuzz.errors import UsageError
from titofuzz.reports.baseline import DEFAULT_BASELINE, read_baseline, write_baseline
from titofuzz.reports.baseline_update import accept, prune
from titofuzz.reports.json_report import read_named_or_last
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import plural


def run(arguments: Namespace) -> Exit:
    report = read_named_or_last(arguments.report)
    if all(record.error for record in report.models):
        raise UsageError("the report has no model that was checked, so there is nothing to accept")
    path = arguments.baseline or _baseline_of(report)
    old = read_baseline(path)
    new = accept(prune(old, report) if arguments.prune else old, report, arguments.reason)
    write_baseline(new, path)

    terminal = Terminal(make_console())
    _list_changes(terminal, old, new)
    unchecked = report.unchecked()
    for model, reason in dict.fromkeys((result.model, result.reason) for result in unchecked):
        terminal.line(f"unchecked {model}, so its entries stay as they were: {reason}", "magenta")
    if not arguments.prune and any(change.kind == "fixed" for change in report.baseline_changes):
        terminal.line("Fixed findings are still listed; --prune drops them.")
    if not report.baseline:
        terminal.line(f"To use it, pass --baseline {path} to `titofuzz check`, or name it in zoo.toml.")
    terminal.line(f"{path} lists {plural(len(_entries(new)), 'finding')} of {plural(len(new.models), 'model')}", "bold")
    return Exit.UNCHECKED if unchecked or report.partial else Exit.CLEAN


def _baseline_of(report: Report) -> Path:
    """A report may come from another machine, so it can make a new file only under this folder."""
    path = Path(report.baseline or DEFAULT_BASELINE)
    if not (path.exists() or path.resolve().is_relative_to(Path.cwd().resolve())):
        raise UsageError(f"the run's baseline, {path}, is not here; name the file with --baseline")
    return path


def _entries(baseline: Baseline) -> dict[tuple[str, str], KnownFinding]:
    return {(name, entry.id): entry for name, model in baseline.models.items() for entry in model.findings}


def _list_changes(terminal: Terminal, old: Baseline, new: Baseline) -> None:
    before, after = _entries(old), _entries(new)
    for key, entry in after.items():
        if entry.severity != "note" and (key not in before or before[key].severity != entry.severity):
            terminal.line(f"accepted {entry.severity} {', '.join(key)}: {entry.summary}")
    if notes := sum(entry.severity == "note" and key not in before for key, entry in after.items()):
        terminal.line(f"accepted {plural(notes, 'note')}")
    for name, known in old.models.items():
        if name not in new.models:
            terminal.line(f"pruned {name}, which has left the zoo", "green")
            continue
        for entry in known.findings:
            if (name, entry.id) not in after:
                terminal.line(f"pruned {entry.severity} {name}, {entry.id}", "green")
        for property in sorted(set(known.checked) - set(new.models[name].checked)):
            terminal.line(f"accepted that {property} no longer applies to {name}")
