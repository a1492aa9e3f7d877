"""titofuzz merge"""

from argparse import Namespace
from pathlib import Path

from titofuzz.cli.verdict import conclude, open_terminal
from titofuzz.data.report import Exit, Report
from titofuzz.reports.audit import print_audit
from titofuzz.reports.json_report import as_check_report, read_report
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.merging import merge
from titofuzz.reports.outputs import write_outputs


def run(arguments: Namespace) -> Exit:
    terminal = open_terminal(arguments, inputs=arguments.reports)
    report = merge([(str(path), _read(path)) for path in arguments.reports])
    if report.rows is not None:
        try:
            write_outputs(report, vars(arguments))
        finally:
            print_audit(terminal, report)
        return report.exit_status(arguments.fail_on)
    rows = rows_of(report)

    def show_findings() -> None:
        for record in report.models:
            terminal.model(record, rows[record.spec.name].values())

    return conclude(report, terminal, arguments, show_findings)


def _read(path: Path) -> Report:
    report = read_report(path)
    return as_check_report(report, path) if report.rows is None else report
