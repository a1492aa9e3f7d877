"""How `check` and `merge` begin and end."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from titofuzz.cli.options.common import FORMATS
from titofuzz.data.finding import SEVERITIES, Severity
from titofuzz.data.report import Exit, Report
from titofuzz.reports.files import check_writable
from titofuzz.reports.json_report import remember
from titofuzz.reports.outputs import write_outputs
from titofuzz.reports.terminal import Terminal, make_console


def check_outputs(arguments: Namespace, inputs: Iterable[Path | None]) -> None:
    """Makes sure that the outputs can be written, and would replace none of the `inputs`."""
    check_writable([getattr(arguments, name) for name in FORMATS], inputs)


def open_terminal(arguments: Namespace, inputs: Iterable[Path | None]) -> Terminal:
    check_outputs(arguments, inputs)
    asked: Severity = arguments.show or "warning"
    show: Severity = min(asked, arguments.fail_on, key=SEVERITIES.index)
    # Whoever asks for a level, or fails on warnings, gets those findings in full.
    brief = arguments.show is None and arguments.fail_on == "error"
    return Terminal(make_console(), show=show, report_path=arguments.json and str(arguments.json), brief=brief)


def conclude(
    report: Report, terminal: Terminal, arguments: Namespace, show_findings: Callable[[], None] = lambda: None
) -> Exit:
    """Neither a full disk nor a closed pipe keeps the outcome from the other of the two."""
    try:
        remember(report)
        write_outputs(report, vars(arguments))
    finally:
        show_findings()
        terminal.summary(report)
    return report.exit_status(arguments.fail_on)
