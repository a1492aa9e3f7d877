"""Writes a report in each format that was asked for."""

from collections.abc import Callable, Mapping
from pathlib import Path

from titofuzz.data.report import Report
from titofuzz.reports.json_report import write_report

WRITERS: dict[str, Callable[[Report, Path], None]] = {"json": write_report}


def write_outputs(report: Report, paths: Mapping[str, Path | None]) -> None:
    """`paths` is keyed by format, as the command-line options are. Other keys are passed over."""
    for name, write in WRITERS.items():
        if path := paths.get(name):
            write(report, path)
