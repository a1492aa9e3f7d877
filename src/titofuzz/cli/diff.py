"""titofuzz diff"""

import json
from argparse import Namespace
from pathlib import Path

from titofuzz.cli.naming import files_of, one_model
from titofuzz.cli.verdict import check_outputs
from titofuzz.data.changes import ASPECTS
from titofuzz.data.report import Exit
from titofuzz.data.spec import Settings
from titofuzz.errors import UsageError
from titofuzz.models.sources import is_template_file, with_distinct_names
from titofuzz.reports.changes import compare_reports
from titofuzz.reports.diff_terminal import print_changes, print_model_diff
from titofuzz.reports.files import write_atomically
from titofuzz.reports.json_report import jsonable, read_report
from titofuzz.reports.outputs import WRITERS, write_outputs
from titofuzz.reports.terminal import Terminal, make_console


def run(arguments: Namespace) -> Exit:
    reports = [name for name in (arguments.old, arguments.new) if _is_report(Path(name))]
    if len(reports) == 1:
        raise UsageError(f"{reports[0]} would be read as a report; give two reports, or two models or templates")
    terminal = Terminal(make_console(), show=arguments.show)
    return _diff_reports(arguments, terminal) if reports else _diff_models(arguments, terminal)


def _is_report(path: Path) -> bool:
    """A pipe counts, as in `diff <(git show main:report.json) report.json`."""
    return not path.is_dir() and (path.suffix.lower() == ".json" or path.is_fifo())


def _diff_reports(arguments: Namespace, terminal: Terminal) -> Exit:
    for option in (*WRITERS, "only", "tokenizer", "time"):
        if getattr(arguments, option):
            raise UsageError(f"--{option} is for two models, not for two reports")
    old, new = Path(arguments.old), Path(arguments.new)
    check_outputs(arguments, [old, new])
    changes = compare_reports(read_report(old), read_report(new))
    if arguments.json:
        write_atomically(arguments.json, json.dumps(changes, default=jsonable) + "\n")
    if print_changes(terminal, changes):
        return Exit.FINDINGS
    return Exit.UNCHECKED if changes.incomplete else Exit.CLEAN


def _diff_models(arguments: Namespace, terminal: Terminal) -> Exit:
    # Imported late, so that comparing two reports starts at once.
    from titofuzz.engine.diff.run import diff_models

    specs = with_distinct_names([one_model(arguments.old), one_model(arguments.new)])
    host = one_model(arguments.tokenizer) if arguments.tokenizer else None
    if host and not any(is_template_file(Path(spec.source)) for spec in specs):
        raise UsageError("--tokenizer is for bare templates, and both of these have a tokenizer")
    if host and is_template_file(Path(host.source)):
        raise UsageError("--tokenizer needs a hub id or a model's folder, not a template file")
    check_outputs(arguments, files_of(*specs, host))
    aspects = [aspect for aspect in ASPECTS if aspect in (arguments.only or ASPECTS)]
    settings = Settings(examples=arguments.examples, time=arguments.time, seed=arguments.seed)
    with terminal.console.status("comparing"):
        report = diff_models(specs[0], specs[-1], aspects, settings, host)
    print_model_diff(terminal, report)
    write_outputs(report, vars(arguments) | {"fail_on": "note"})
    return report.exit_status("note")
