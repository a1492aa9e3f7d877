"""titofuzz explain"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from rich.table import Table
from rich.text import Text

from titofuzz.audit.auditor import OWN_CELLS
from titofuzz.audit.dataset import typed_marks
from titofuzz.audit.symptoms import DATA_FAULTS
from titofuzz.data.report import Exit
from titofuzz.errors import UsageError
from titofuzz.properties import select_properties
from titofuzz.properties.violation import Fault
from titofuzz.reports.diagnostic import SEVERITY_STYLES
from titofuzz.reports.glossary import TOPICS
from titofuzz.reports.json_report import read_named_or_last
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import excuse_remarks

_SUBJECTS = {
    "tool-prefix": "a tool result",
    "turn-prefix": "a message",
    "rollout": "a message",
    "stop-token": "a reply",
}
"""What a finding would name in the place of `{subject}`."""


def run(arguments: Namespace) -> Exit:
    """Takes a property, a family, a finding's id, or a word of the glossary."""
    terminal = Terminal(make_console())
    if arguments.property is None:
        table = Table.grid(padding=(0, 2))
        for property in select_properties():
            table.add_row(Text(property.family, "dim"), Text(property.name, "bold"), property.definition.split("\n")[0])
        terminal.block(table)
        terminal.line("")
        terminal.line(f"Also: {', '.join(TOPICS)}, or any word of these, such as with-care or wire.", "dim")
        return Exit.CLEAN
    if meanings := _meanings(arguments.property.lower()):
        table = Table.grid(padding=(0, 2))
        for word, meaning in meanings.items():
            table.add_row(Text(word, "bold"), meaning)
        terminal.block(table)
        return Exit.CLEAN
    name, *rest = arguments.property.split("/")
    in_data = audit_faults().get(name, [])
    named_in_data = [fault for fault in in_data if fault.kind in rest[:1]]
    if name in OWN_CELLS:
        terminal.block(Text(f"{name}: {OWN_CELLS[name]} Only `titofuzz audit` reports it.\n"))
        terminal.block(_faults(named_in_data or in_data, "a part of the row"))
        return Exit.CLEAN
    for number, property in enumerate(select_properties([name])):
        about = f"  ({property.family}; hurts {', '.join(property.uses)})\n"
        terminal.block(Text.assemble("\n" * bool(number), (property.name, "bold"), about))
        for paragraph in property.definition.split("\n\n"):
            terminal.block(Text(paragraph.replace("\n", " ") + "\n"))
        named = [fault for fault in property.faults if fault.kind in rest[:1]] or named_in_data
        if rest and not named:
            terminal.block(Text(f"It has no finding of the kind {rest[0]!r}.\n"))
        lead = "This way of breaking it, with its" if named else "The ways it breaks, with their"
        terminal.block(Text(f"{lead} severity on plain input:\n"))
        terminal.block(_faults(named or property.faults, _SUBJECTS.get(property.name, "a text or value")))
    if rest:
        _in_the_last_run(terminal, arguments.property)
    return Exit.CLEAN


def audit_faults() -> dict[str, list[Fault]]:
    """The faults that `audit` adds to those of the properties, by the cell that it lists them under."""
    faults: dict[str, list[Fault]] = defaultdict(list, unforgeable=list(typed_marks.FAULTS))
    for (cell, _), fault in sorted(DATA_FAULTS.items()):
        faults[cell].append(fault)
    return faults


def _meanings(word: str) -> dict[str, str]:
    """Of a topic's words, or of one word. The name of a property or family comes first."""
    if any(word in (it.name, it.family) for it in select_properties()):
        return {}
    return TOPICS.get(word) or next(({word: topic[word]} for topic in TOPICS.values() if word in topic), {})


def _in_the_last_run(terminal: Terminal, finding_id: str) -> None:
    """Most excuses belong to one finding and not to its kind, so only a report has them."""
    with suppress(UsageError):
        found = [pair for pair in read_named_or_last(None).findings() if f"{pair[1].id}/".startswith(f"{finding_id}/")]
        if found:
            terminal.block(Text("\nIn the last run:\n"))
        for result, finding in found:
            terminal.line(f"{finding.severity} {result.model}, {finding.id}")
            for remark in excuse_remarks(finding):
                terminal.line(f"  excuse {remark}", "dim")


def _faults(faults: Sequence[Fault], subject: str) -> Table:
    """Faults with the same remedy stand together, above it."""
    by_remedy: dict[str, list[Fault]] = defaultdict(list)
    for fault in faults:
        by_remedy[fault.remedy].append(fault)
    table = Table.grid(padding=(0, 2))
    for remedy, group in by_remedy.items():
        if table.row_count:
            table.add_row()
        for fault in group:
            summary = Text(fault.summary.replace("{subject}", subject))
            table.add_row(Text(fault.severity, SEVERITY_STYLES[fault.severity]), fault.kind, summary)
            for label, remark in (("Excuse", fault.excuse), ("Workaround", fault.workaround)):
                if remark:
                    table.add_row("", "", Text(f"{label}: {remark}", "dim"))
        if remedy:
            table.add_row("", "", Text(f"Fix: {remedy}", "dim"))
    return table
