"""titofuzz baseline"""

from argparse import Namespace
from pathlib import Path

from titofuzz.data.baseline import Baseline, KnownFinding, KnownModel
from titofuzz.data.report import Exit, Report
from titofuzz.errors import UsageError
from titofuzz.models.zoo import ZOO_FILE, read_zoo
from titofuzz.reports.baseline import DEFAULT_BASELINE, accept, is_same_file, prune, read_baseline, write_baseline
from titofuzz.reports.baseline_comparison import Fixes
from titofuzz.reports.files import check_writable, locked
from titofuzz.reports.json_report import read_named_or_last
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import plural


def run(arguments: Namespace) -> Exit:
    report = read_named_or_last(arguments.report)
    if all(record.error for record in report.models):
        raise UsageError("the report has no model that was checked, so there is nothing to accept")
    path = arguments.baseline or _baseline_of(report, arguments.zoo)
    check_writable([path], [arguments.report, arguments.zoo])
    with locked(path):
        old = read_baseline(path)
        new = accept(prune(old, report) if arguments.prune else old, report, arguments.reason)
        write_baseline(new, path)
    rows = rows_of(report)
    for record in report.models:
        Fixes(path, record.spec).forget(it.id for cell in rows[record.spec.name].values() for it in cell.findings)

    terminal = Terminal(make_console())
    _list_changes(terminal, old, new)
    unchecked = [it for it in report.unchecked() if it.property not in new.models.get(it.model, KnownModel()).blocked]
    for model, reason in dict.fromkeys((result.model, result.reason) for result in unchecked):
        terminal.line(f"unchecked {model}, so its entries stay as they were: {reason}", "magenta")
    if not arguments.prune and any(entry.fixed for entry in _entries(new).values()):
        terminal.line("Fixed findings are marked, and are new if they come back; --prune drops them.")
    if not report.baseline:
        terminal.line(f"To use it, pass --baseline {path} to `titofuzz check`, or name it in zoo.toml.")
    terminal.line(f"{path} lists {plural(len(_entries(new)), 'finding')} of {plural(len(new.models), 'model')}", "bold")
    return Exit.UNCHECKED if unchecked or report.partial else Exit.CLEAN


def _baseline_of(report: Report, zoo: Path | None) -> Path:
    """A report is data. It can say which of the user's own files is meant, but cannot name another."""
    if not zoo and (not report.baseline or is_same_file(report.baseline, DEFAULT_BASELINE)):
        return DEFAULT_BASELINE
    named = read_zoo(zoo or Path(ZOO_FILE)).baseline if zoo or Path(ZOO_FILE).exists() else None
    if zoo and not named:
        raise UsageError(f"{zoo} names no baseline; name the file with --baseline")
    if not named or not (zoo or is_same_file(named, report.baseline or "")):
        raise UsageError(f"the run's baseline was {report.baseline}; name the file to update with --baseline or --zoo")
    return named


def _entries(baseline: Baseline) -> dict[tuple[str, str], KnownFinding]:
    return {(name, entry.id): entry for name, model in baseline.models.items() for entry in model.findings}


def _list_changes(terminal: Terminal, old: Baseline, new: Baseline) -> None:
    before, after = _entries(old), _entries(new)
    for key, entry in after.items():
        was = before.get(key)
        if entry.severity != "note" and (not was or was.severity != entry.severity or was.fixed > entry.fixed):
            terminal.line(f"accepted {entry.severity} {', '.join(key)}: {entry.summary}")
    if notes := sum(entry.severity == "note" and key not in before for key, entry in after.items()):
        terminal.line(f"accepted {plural(notes, 'note')}")
    pinned = [name for name, it in new.models.items() if it.pin and it.pin != old.models.get(name, KnownModel()).pin]
    if pinned:
        terminal.line(f"pinned the format of {', '.join(pinned) if len(pinned) < 6 else plural(len(pinned), 'model')}")
    for name, known in new.models.items():
        for property in sorted(set(known.blocked) - set(old.models.get(name, KnownModel()).blocked)):
            terminal.line(f"accepted that a known fault keeps {property} from being checked on {name}", "magenta")
    for name, known in old.models.items():
        if name not in new.models:
            terminal.line(f"pruned {name}, which has left the zoo", "green")
            continue
        for entry in known.findings:
            if (name, entry.id) not in after:
                terminal.line(f"pruned {entry.severity} {name}, {entry.id}", "green")
        for property in sorted(set(known.checked) - {*new.models[name].checked, *new.models[name].blocked}):
            terminal.line(f"accepted that {property} no longer applies to {name}")
