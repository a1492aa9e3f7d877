"""titofuzz merge"""

from argparse import Namespace

from titofuzz.cli.verdict import conclude, open_terminal
from titofuzz.data.report import Exit
from titofuzz.reports.json_report import read_check_report
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.merging import merge


def run(arguments: Namespace) -> Exit:
    terminal = open_terminal(arguments, inputs=arguments.reports)
    report = merge([(str(path), read_check_report(path)) for path in arguments.reports])
    rows = rows_of(report)

    def show_findings() -> None:
        for record in report.models:
            terminal.model(record, rows[record.spec.name].values())

    return conclude(report, terminal, arguments, show_findings)
