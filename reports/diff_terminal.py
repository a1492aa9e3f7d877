"""What `titofuzz diff` prints."""

from collections import defaultdict

from rich.text import Text

from titofuzz.data.changes import OUTPUT_REMARKS, Change, Changes, FindingChange, OutputChange
from titofuzz.data.finding import at_least
from titofuzz.data.report import Report
from titofuzz.reports.diagnostic import conversation_lines, diagnostic
from titofuzz.reports.terminal import Terminal
from titofuzz.reports.text import plural

_MAX_MODELS = 5


def print_model_diff(terminal: Terminal, report: Report) -> None:
    for result, finding in report.findings():
        text = diagnostic(result.property, finding, width=terminal.console.width, heading="differs")
        terminal.console.print(text, end="\n\n", soft_wrap=True)
    for label, record in zip(("old", "new"), report.models, strict=False):
        remarks = [f"revision {record.revision}"] * bool(record.revision) + ["stand-in vocabulary"] * record.stand_in
        if record.coverage and record.coverage.total:
            remarks.append(f"{record.coverage.reached} of {record.coverage.total} branches reached")
        terminal.line(f"{label}  {record.spec.name}" + (f" ({', '.join(remarks)})" if remarks else ""), "dim")
    for result in report.results:
        count = len(result.findings)
        same = (
            "BOS, EOS and stop tokens" if result.property == "config" else f"on {plural(result.cases, 'conversation')}"
        )
        verdict, style = {
            "holds": (f"the same {same}", "green"),
            "broken": (plural(count, "difference"), "bold red"),
            "not-applicable": ("not compared", "dim"),
            "unchecked": ("unchecked", "magenta"),
        }[result.status]
        terminal.line(f"{result.property:<9}{verdict}" + (f": {result.reason}" if result.reason else ""), style)


def print_changes(terminal: Terminal, changes: Changes) -> int:
    """Returns how many differences it listed. Findings below `terminal.show` are only counted."""
    groups = {"new": changes.new, "fixed": changes.fixed, "changed": changes.changed, "unverified": changes.unverified}
    shown = {name: [it for it in group if _is_shown(terminal, it)] for name, group in groups.items()}
    _section(terminal, "New findings", shown["new"])
    for it in shown["new"]:
        terminal.finding(it.model, it.finding, replay=False)
    titles = {"changed": "Changed findings", "fixed": "Fixed findings", "unverified": "Gone, but not shown to be fixed"}
    for name, title in titles.items():
        _section(terminal, title, shown[name])
        for it in shown[name]:
            what = "; ".join(map(_change, it.changes)) or it.finding.summary + f" ({it.doubt})" * bool(it.doubt)
            terminal.line(f"  {it.model}, {it.finding.id}: {what}", "green" if name == "fixed" else "")
        terminal.console.line(bool(shown[name]))
    _outputs(terminal, changes.outputs)
    configs = list(filter(_changes_config, changes.causes))
    causes = [it for it in changes.causes if it not in configs]
    for title, group in (
        ("Cells", changes.cells),
        ("BOS and stop tokens", configs),
        ("What changed between the runs", causes),
    ):
        _section(terminal, title, group)
        for change in group:
            terminal.line(f"  {change.model + ': ' if change.model else ''}{_change(change)}")
        terminal.console.line(bool(group))
    for gap in changes.incomplete:
        terminal.line(f"incomplete: {gap}", "magenta")
    counts = [f"{len(shown[name]):,} {name}" for name in groups if shown[name] or name != "unverified"]
    total = sum(map(len, shown.values()))
    folded = sum(map(len, groups.values())) - total
    rest = f" ({folded:,} milder; --show note lists them)" if folded else ""
    outputs, cells = plural(len(changes.outputs), "fingerprint"), plural(len(changes.cells), "cell")
    settings = f"{plural(len(configs), 'setting')}, " * bool(configs)
    terminal.line(f"findings: {', '.join(counts)}{rest}; {settings}{outputs} and {cells} changed", "bold")
    return total + len(changes.outputs) + len(changes.cells) + len(configs)


def _changes_config(cause: Change) -> bool:
    """It changes what a model gets or where it stops, and no fingerprint shows that."""
    if cause.what not in ("stop tokens", "adds BOS") or not (cause.old and cause.new):
        return False
    return set(cause.old.split()) != set(cause.new.split())


def _is_shown(terminal: Terminal, change: FindingChange) -> bool:
    """A finding that became milder is listed by what it was."""
    earlier = [it.old for it in change.changes if it.what == "severity"]
    return at_least(change.finding.severity, terminal.show) or "error" in earlier or terminal.show in earlier


def _section(terminal: Terminal, title: str, items: object) -> None:
    if items:
        terminal.line(title, "bold underline")


def _change(change: Change) -> str:
    return f"{change.what} {change.old or 'absent'} → {change.new or 'absent'}"


def _outputs(terminal: Terminal, outputs: list[OutputChange]) -> None:
    """By conversation, since a library upgrade does the same to many models."""
    _section(terminal, "Fixed conversations that give something else", outputs)
    groups: dict[str, list[OutputChange]] = defaultdict(list)
    for output in outputs:
        groups[output.conversation].append(output)
    for name, group in groups.items():
        terminal.line(f"  {name}", "bold")
        models: dict[str, list[str]] = defaultdict(list)
        for it in group:
            models[OUTPUT_REMARKS.get(it.change) or it.outcomes(" → ")].append(it.model)
        for what, names in models.items():
            more = f" and {len(names) - _MAX_MODELS:,} more" if len(names) > _MAX_MODELS else ""
            terminal.line(f"    {', '.join(names[:_MAX_MODELS])}{more}: {what}", "yellow")
        for line in conversation_lines(group[0].case) if group[0].case else ():
            terminal.console.print(Text.assemble("    ", line), soft_wrap=True)
    terminal.console.line(bool(outputs))
