"""What the commands that take one model and one data file share."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from titofuzz.audit.auditor import Brief
from titofuzz.audit.dataset.checks import TRUNCATION, row_checks
from titofuzz.audit.files.reading import DataFile
from titofuzz.audit.files.rows import Row
from titofuzz.audit.symptoms import ROWS
from titofuzz.audit.tasks import load_everywhere
from titofuzz.cli.naming import files_of, one_model
from titofuzz.data.spec import Settings
from titofuzz.engine.pool import Pool, Task
from titofuzz.errors import UsageError
from titofuzz.reports.files import check_writable


def brief_of(arguments: Namespace, data: DataFile, outputs: list[Path | None]) -> Brief:
    spec, options = one_model(arguments.model, arguments.template), vars(arguments)
    check_writable(outputs, [data.path, *files_of(spec)])
    properties = options.get("property", ())
    uses = tuple(spec.uses or options.get("uses", Settings.uses))
    brief = Brief(spec, properties, uses, options.get("max_length"), from_arrow=data.format == "parquet")
    named = {name.lower() for name in properties}
    if TRUNCATION in named and not brief.max_length:
        raise UsageError(f"{TRUNCATION} needs `titofuzz audit --max-length N`")
    if not (ROWS in named or row_checks(properties, brief.max_length) or brief.log_properties()):
        raise UsageError(f"{', '.join(properties)} says nothing about a row; `titofuzz check` tests it on the model")
    return brief


def on_one_row(arguments: Namespace, outputs: list[Path | None], task: Callable[[Brief, Row], Task]) -> tuple[str, Any]:
    """The model's name, and what the task gives in a worker for the row that `--row` names."""
    data = DataFile(arguments.data)
    brief = brief_of(arguments, data, outputs)
    with Pool(1) as pool:
        row = data.row(arguments.row)
        load_everywhere(pool, brief, 1)
        *_, last = pool.run([task(brief, row)], retire=False)
    if last.kind == "failed":
        raise UsageError(f"row {row.number} of {data.path}: {last.payload}")
    return brief.spec.name, last.payload
