"""From a cell of the matrix to a test's outcome."""

from argparse import Namespace

import pytest

from titofuzz.data.report import Report
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.text import change_remark, printable, replay_command


def settle(cell: Report, options: Namespace, is_first: bool) -> None:
    """A model that cannot be loaded fails its first test only, and so gives one message and not sixteen."""
    (result,), (record,) = cell.results, cell.models
    serious = [finding for _, finding in cell.findings(options.fail_on)]
    problems = [
        diagnostic(result.model, it, replay_command(result.model, it.id, options.json and str(options.json))).plain
        for it in serious
        if not it.known
    ]
    if result.status == "unchecked" and not record.skipped and (is_first or not record.error):
        problems.append(printable(f"unchecked {result.model}: {result.reason}"))
    for change in cell.baseline_changes:
        is_said_above = result.status == "unchecked" and change.model == result.model and not change.topic
        if change.kind == "regressed" and not is_said_above:
            problems.append(printable(f"regressed {change_remark(change)}"))
            problems += [diagnostic(change.model, change.example, heading="format").plain] if change.example else []
    if problems:
        pytest.fail("\n\n".join(problems), pytrace=False)
    if not result.asserted:
        raise pytest.skip.Exception(
            printable(f"{result.model}: {result.status.replace('-', ' ')}: {result.reason}"), _use_item_location=True
        )
    if serious:
        reasons = (it.summary + (f" ({it.known_reason})" if it.known_reason else "") for it in serious)
        pytest.xfail(printable("; ".join(dict.fromkeys(reasons))))
