"""What the commands that take one model and one dataset share."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.files.rows import Row
from titofuzz.audit.files.source import Source
from titofuzz.audit.run import WithAuditor, load_everywhere
from titofuzz.cli.naming import files_of, one_model
from titofuzz.data.spec import Settings
from titofuzz.engine.pool import Pool
from titofuzz.engine.worker import Link
from titofuzz.errors import UsageError
from titofuzz.plugins import make_importable
from titofuzz.reports.files import check_writable


def brief_of(arguments: Namespace, data: Source, outputs: list[Path | None]) -> Brief:
    spec, options = one_model(arguments.model, arguments.template), vars(arguments)
    check_writable(outputs, [*data.paths, *files_of(spec)])
    spec = replace(spec, mask=options.get("mask") or spec.mask)
    if isinstance(spec.mask, str) and ":" in spec.mask:
        make_importable(Path.cwd())
    uses = tuple(spec.uses or options.get("uses", Settings.uses))
    brief = Brief(spec, options.get("property", ()), uses, options.get("max_length"), data.paths[0].parent)
    brief.cells()  # A wrong name is refused before the model loads.
    return brief


def on_one_row(
    arguments: Namespace, outputs: list[Path | None], job: Callable[[Row, Auditor, Link], Any]
) -> tuple[str, Any]:
    """The model's name, and what the job gives in a worker for the row that `--row` names."""
    data = Source(*arguments.data)
    brief = brief_of(arguments, data, outputs)
    with Pool(1) as pool:
        row = data.row(arguments.row)
        load_everywhere(pool, brief, 1)
        *_, last = pool.run([WithAuditor(brief, partial(job, row))], retire=False)
    if last.kind == "failed":
        raise UsageError(f"row {row.number} of {data.name}: {last.payload}")
    return brief.spec.name, last.payload
