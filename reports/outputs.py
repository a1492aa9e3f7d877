"""Writes a report in each format that was asked for."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from titofuzz.data.paths import portable_path
from titofuzz.data.report import Report
from titofuzz.reports.files import is_appended_to, write_atomically
from titofuzz.reports.html_page import html_page
from titofuzz.reports.json_report import write_report
from titofuzz.reports.junit import junit_xml
from titofuzz.reports.markdown import MAX_BYTES, markdown_summary
from titofuzz.reports.overview import Overview
from titofuzz.reports.portable import portable

WRITERS: dict[str, Callable[[Overview], str]] = {"html": html_page, "markdown": markdown_summary, "junit": junit_xml}


def write_outputs(report: Report, options: Mapping[str, Any]) -> None:
    """`options` holds a path by format and perhaps `fail_on`, as the command line's do. Other keys are passed over."""
    if json_path := options.get("json"):
        write_report(report, json_path)
    paths = {name: path for name in WRITERS if (path := options.get(name))}
    if paths:
        named = json_path and (portable_path(json_path) if os.path.isabs(json_path) else str(json_path))
        overview = Overview(portable(report), options.get("fail_on") or "error", named)
    for name, path in paths.items():
        if name == "markdown" and is_appended_to(path) and path.is_file() and (taken := path.stat().st_size):
            # A heading needs a line of its own, and the limit of a job summary is on the whole file.
            write_atomically(path, "\n\n" + markdown_summary(overview, MAX_BYTES - taken))
        else:
            write_atomically(path, WRITERS[name](overview))
