"""titofuzz shrink"""

from argparse import Namespace
from functools import partial

from titofuzz.audit.auditor import Auditor
from titofuzz.audit.files.rows import Row
from titofuzz.audit.shrinking import Shrunk, shrink_row
from titofuzz.cli.one_model import on_one_row
from titofuzz.data.case import to_json
from titofuzz.data.report import Exit
from titofuzz.engine.worker import Link
from titofuzz.reports.files import write_atomically
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import plural, quoted


def run(arguments: Namespace) -> Exit:
    outputs = [arguments.output, arguments.script]
    terminal = Terminal(make_console())
    name, outcome = on_one_row(arguments, outputs, partial(_shrink, arguments.id))
    shrunk: Shrunk | None = outcome
    if shrunk is None:
        terminal.line(f"Row {arguments.row} has no fault on {name}. `titofuzz audit` finds the rows that do.")
        return Exit.CLEAN
    if shrunk.row is None:
        terminal.finding(name, shrunk.finding, replay=False)
        terminal.line("This fault is in the row itself, so there is nothing to shrink. The above quotes your data.")
    else:
        _present(shrunk, name, terminal, arguments)
    if shrunk.others:
        terminal.line(f"The row's other findings, for --id: {', '.join(shrunk.others)}", "dim")
    return Exit.FINDINGS


def _shrink(wanted: str, row: Row, auditor: Auditor, _: Link) -> Shrunk | None:
    return shrink_row(auditor, row, wanted)


def _present(shrunk: Shrunk, name: str, terminal: Terminal, arguments: Namespace) -> None:
    finding, (before, after) = shrunk.finding, shrunk.sizes
    if arguments.output:
        write_atomically(arguments.output, to_json(shrunk.row) + "\n")
    if arguments.script and finding.script:
        write_atomically(arguments.script, finding.script)
    terminal.finding(name, finding, replay=False)
    terminal.line(f"{plural(before, 'message' if finding.case.messages else 'token')} became {after:,}:", "bold")
    terminal.line(to_json(shrunk.row))
    kept = ", ".join(dict.fromkeys(map(quoted, shrunk.kept)))
    terminal.line(f"The fault needs this of your data: {kept}" if kept else "None of your text is left in it.")
    if arguments.script and not finding.script:
        terminal.line("No script was written: a log's fault lies in the code that wrote the log.", "magenta")
