"""What follows the last test: the verdicts, the matrix, and the report files."""

import io
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytest
from rich.console import Console

from titofuzz.data.report import Report
from titofuzz.errors import TitofuzzError
from titofuzz.properties import select_properties
from titofuzz.pytest_plugin.options import read_options
from titofuzz.reports.json_report import adapter, remember
from titofuzz.reports.merging import joined
from titofuzz.reports.outputs import write_outputs
from titofuzz.reports.terminal import Terminal


class Summary:
    def __init__(self, session: pytest.Session, cells: Sequence[str]) -> None:
        self._session, self._options = session, read_options(session.config)
        self._trouble: str | None = None
        parts = [adapter(Report).validate_python(json.loads(cell)) for cell in cells]
        if not session.items:  # xdist's workers finish in no fixed order.
            columns = {property.name: number for number, property in enumerate(select_properties())}
            parts.sort(key=lambda it: (it.results[0].model, columns.get(it.results[0].property, len(columns))))
        stopped = bool(session.shouldfail or session.shouldstop) or session.exitstatus == pytest.ExitCode.INTERRUPTED
        report = joined(parts)
        self.report = replace(report, partial=report.partial or stopped)

    def save(self) -> None:
        remember(self.report)
        try:
            write_outputs(self.report, vars(self._options))
        except TitofuzzError as error:
            self._trouble = f"titofuzz: {error}"
            self._session.exitstatus = self._session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def show(self, reporter: Any) -> None:
        text = io.StringIO()
        width = self._session.config.get_terminal_writer().fullwidth if reporter.isatty else 120
        console = Console(file=text, force_terminal=reporter.hasmarkup, width=width)
        terminal = Terminal(console, show=self._options.fail_on)
        if len(self.report.models) > 1:  # It comes again at the end, with its reasons, once the matrix has scrolled by.
            terminal.verdicts(self.report, with_reasons=False)
        for result, finding in self.report.findings(self._options.fail_on):
            if finding.known:
                terminal.headline("known", result.model, finding)
        for record in self.report.models:
            if record.error:
                terminal.absence(record)
        terminal.summary(self.report, listed_by="`titofuzz replay` shows the errors and warnings")
        if self._trouble:
            terminal.line(self._trouble, "bold red")
        reporter.section("titofuzz")
        reporter.write(text.getvalue())
