"""What the commands that take one model and one data file share."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from titofuzz.audit.auditor import Brief
from titofuzz.audit.dataset.checks import row_checks
from titofuzz.audit.files.reading import DataFile
from titofuzz.audit.files.rows import Row
from titofuzz.audit.tasks import load_everywhere
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.pool import Pool, Task
from titofuzz.errors import UsageError
from titofuzz.models.sources import builtin_models, resolve
from titofuzz.models.zoo import ZOO_FILE, read_zoo


def _named_model(arguments: Namespace) -> ModelSpec:
    name = arguments.model
    spec = resolve(name)
    if not Path(name).exists() and not set(name) & set("/:"):
        entries = read_zoo(Path(ZOO_FILE)).models if Path(ZOO_FILE).exists() else []
        spec = next((it for it in (*entries, *builtin_models()) if it.name == name), spec)
    if template := arguments.template:
        spec = replace(spec, template=str(Path(template).absolute()) if Path(template).is_file() else template)
    return spec


def brief_of(arguments: Namespace, data: DataFile) -> Brief:
    spec, options = _named_model(arguments), vars(arguments)
    properties = tuple(name for names in options.get("property", ()) for name in names.split(","))
    uses = tuple(spec.uses or options.get("uses", Settings.uses))
    brief = Brief(spec, properties, uses, options.get("max_length"), from_arrow=data.format == "parquet")
    if not row_checks(properties, brief.max_length) and not brief.log_properties():
        raise UsageError(f"{', '.join(properties)} says nothing about a row; `titofuzz check` tests it on the model")
    return brief


def on_one_row(arguments: Namespace, task: Callable[[Brief, Row], Task]) -> tuple[str, Any]:
    """The model's name, and what the task gives in a worker for the row that `--row` names."""
    data = DataFile(arguments.data)
    brief = brief_of(arguments, data)
    with Pool(1) as pool:
        row = data.row(arguments.row)
        load_everywhere(pool, brief, 1)
        *_, last = pool.run([task(brief, row)], retire=False)
    if last.kind == "failed":
        raise UsageError(f"row {row.number} of {data.path}: {last.payload}")
    return brief.spec.name, last.payload
