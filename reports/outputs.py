"""Writes a report in each format that was asked for."""

from collections.abc import Callable, Mapping
from typing import Any

from titofuzz.data.report import Report
from titofuzz.reports.files import write_atomically
from titofuzz.reports.html_page import html_page
from titofuzz.reports.json_report import write_report
from titofuzz.reports.junit import junit_xml
from titofuzz.reports.markdown import markdown_summary
from titofuzz.reports.overview import Overview

WRITERS: dict[str, Callable[[Overview], str]] = {"html": html_page, "markdown": markdown_summary, "junit": junit_xml}


def write_outputs(report: Report, options: Mapping[str, Any]) -> None:
    """`options` holds a path by format and perhaps `fail_on`, as the command line's do. Other keys are passed over."""
    if json_path := options.get("json"):
        write_report(report, json_path)
    overview = Overview(report, options.get("fail_on") or "error", json_path and str(json_path))
    for name, write in WRITERS.items():
        if path := options.get(name):
            write_atomically(path, write(overview))
