"""titofuzz audit"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from titofuzz.audit.files.source import Source
from titofuzz.audit.repairing import repair
from titofuzz.audit.run import Audit, jobs_for
from titofuzz.cli.one_model import brief_of
from titofuzz.cli.options.common import FORMATS
from titofuzz.cli.progress import progress_bar
from titofuzz.cli.verdict import open_terminal
from titofuzz.data.report import Exit, Report
from titofuzz.engine.pool import Pool
from titofuzz.errors import UsageError
from titofuzz.reports.audit import affected_rows, print_audit, unchecked_rows
from titofuzz.reports.outputs import write_outputs
from titofuzz.reports.terminal import make_console
from titofuzz.reports.text import plural

_COPIES = ("clean", "affected", "unchecked")


def run(arguments: Namespace) -> Exit:
    data, options = Source(*arguments.data), vars(arguments)
    brief = brief_of(arguments, data, [options[name] for name in ("repair", *_COPIES, *FORMATS)])
    if arguments.repair and arguments.shard:
        raise UsageError("--repair writes one whole file; repair first, then audit that file in shards")
    for target in filter(None, (options[name] for name in ("repair", *_COPIES))):
        data.format_for(target)
    terminal, repairs, written = open_terminal(arguments, data.paths), {}, []
    with Pool(jobs := jobs_for(data, arguments.jobs)) as pool:
        if arguments.repair:
            repairs = repair(data, arguments.repair, brief, pool, jobs)
            changed = len({row for rows in repairs.values() for row in rows})
            written.append(f"wrote {plural(data.rows_read, 'row')} to {arguments.repair}, {changed:,} of them changed")
            terminal.line(
                f"This is the audit of the repaired rows in {arguments.repair}. Each keeps its number.", "dim"
            )
            terminal.line("")
            data = Source(arguments.repair)
        with progress_bar(make_console(stderr=True), "rows") as bar:
            task, shards = bar.add_task("", total=None), arguments.shard[1] if arguments.shard else 1
            report = Audit(data, brief, jobs, arguments.shard).finish(
                lambda done: bar.update(task, completed=done * shards, total=data.expected_rows()), pool
            )
    report = replace(report, audit=report.audit and replace(report.audit, repairs=repairs))
    try:
        write_outputs(report, options)
        written += _split(data, report, arguments)
    finally:
        print_audit(terminal, report)
    for line in written:
        terminal.line(line)
    return report.exit_status(arguments.fail_on)


def _split(data: Source, report: Report, arguments: Namespace) -> Iterator[str]:
    """No row is left out of all the files without having been found faulty."""
    if not any(getattr(arguments, name) for name in _COPIES):
        return
    if report.partial:
        yield "No rows were copied, since the audit did not reach them all."
        return
    affected, unchecked = affected_rows(report, arguments.fail_on), unchecked_rows(report, arguments.fail_on)
    part, parts = report.shard or (1, 1)
    if arguments.clean and report.unchecked() and not (report.audit and report.audit.unchecked):
        yield f"{arguments.clean} was not written: the chosen properties checked none of the rows."
    elif arguments.clean and unchecked and not arguments.unchecked:
        rows = plural(len(unchecked), "unchecked row")
        yield f"{arguments.clean} was not written, since it would drop {rows}. Add --unchecked FILE to set them aside."
    elif arguments.clean:
        data.copy(arguments.clean, lambda it: (it - part) % parts == 0 and it not in affected and it not in unchecked)
        yield f"wrote {plural((report.rows or 0) - len(affected) - len(unchecked), 'clean row')} to {arguments.clean}"
    for name, numbers in (("affected", affected), ("unchecked", unchecked)):
        if target := getattr(arguments, name):
            data.copy(target, numbers.__contains__)
            yield f"wrote {plural(len(numbers), name + ' row')} to {target}"
