"""titofuzz audit"""

from argparse import Namespace
from collections.abc import Iterator

from titofuzz.audit.files.reading import DataFile
from titofuzz.audit.files.splitting import copy_rows
from titofuzz.audit.run import Audit
from titofuzz.cli.one_model import brief_of
from titofuzz.cli.options.common import FORMATS
from titofuzz.cli.progress import progress_bar
from titofuzz.cli.verdict import open_terminal
from titofuzz.data.report import Exit, Report
from titofuzz.reports.audit import affected_rows, print_audit
from titofuzz.reports.outputs import write_outputs
from titofuzz.reports.terminal import make_console
from titofuzz.reports.text import plural


def run(arguments: Namespace) -> Exit:
    data = DataFile(arguments.data)
    brief = brief_of(arguments, data, [getattr(arguments, name) for name in ("clean", "affected", *FORMATS)])
    audit, terminal = Audit(data, brief, arguments.jobs), open_terminal(arguments, [data.path])
    with progress_bar(make_console(stderr=True), "rows") as bar:
        task = bar.add_task("", total=None)
        report = audit.finish(lambda done: bar.update(task, completed=done, total=data.expected_rows()))
    try:
        write_outputs(report, vars(arguments))
        copied = list(_split(data, report, arguments))
    finally:
        print_audit(terminal, report)
    for line in copied:
        terminal.line(line)
    return report.exit_status(arguments.fail_on)


def _split(data: DataFile, report: Report, arguments: Namespace) -> Iterator[str]:
    if not (arguments.clean or arguments.affected):
        return
    if report.partial or report.unchecked():
        yield "No rows were copied: the audit could not tell for every row whether it is clean."
        return
    affected = affected_rows(report, arguments.fail_on)
    if arguments.clean:
        copy_rows(data, arguments.clean, lambda number: number not in affected)
        yield (f"wrote {plural((report.rows or 0) - len(affected), 'clean row')} to {arguments.clean}")
    if arguments.affected:
        copy_rows(data, arguments.affected, affected.__contains__)
        yield (f"wrote {plural(len(affected), 'affected row')} to {arguments.affected}")
