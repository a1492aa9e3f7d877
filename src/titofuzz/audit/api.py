"""`titofuzz.audit`, for the datasets and batches that a training script holds."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.files.arrow_files import rows_in
from titofuzz.audit.files.rows import BadRowError, Row
from titofuzz.audit.files.source import Source
from titofuzz.audit.logs.formats import batch_size, unbatched
from titofuzz.audit.objects import as_lists, model_of
from titofuzz.audit.run import audit_here
from titofuzz.data.finding import USES, Use
from titofuzz.data.report import Report
from titofuzz.data.spec import Settings
from titofuzz.errors import UsageError

_TABLE_ROWS = 256


def audit(
    model: Any,
    rows: Any,
    *,
    max_length: int | None = None,
    properties: Iterable[str] | str = (),
    uses: Iterable[Use] = Settings.uses,
) -> Report:
    """What `titofuzz audit` does, in this process and with no limit on time or memory.

    `model` is a tokenizer, a processor, a loaded model, or a hub id or path. `rows` is a `datasets.Dataset`, before or
    after a trainer has prepared it, a collator's batch, an iterable of rows or of batches, or a path. Each sequence of
    a batch is a row.
    """
    if not (max_length is None or (type(max_length) is int and max_length > 0)):
        raise UsageError(f"max_length should be a positive number, not {max_length!r}")
    if not (uses := tuple(uses)) or not set(uses) <= set(USES):
        raise UsageError(f"uses should be some of {', '.join(USES)}, not {uses!r}")
    names = tuple(map(str.strip, properties.split(",")) if isinstance(properties, str) else properties)
    source, model = Source(Path(rows)) if isinstance(rows, str | Path) else None, model_of(model)
    auditor = Auditor(model, Brief(model.spec, names, uses, max_length, source.paths[0].parent if source else None))
    if source is None:
        return audit_here(auditor, (row._replace(number=at) for at, row in enumerate(_rows_of(rows), 1)))
    report = audit_here(auditor, source.rows())
    return replace(report, data_file=source.name, partial=source.cut_short)


def _rows_of(rows: Any) -> Iterator[Row]:
    if hasattr(rows, "to_batches"):
        yield from rows_in(rows.to_batches(_TABLE_ROWS))
    elif (
        hasattr(rows, "data")
        and isinstance(format := getattr(rows, "format", None), dict)
        and format["type"] != "custom"
    ):
        # Its tables tell which nulls are Arrow's.
        for table in rows.with_format("arrow").iter(_TABLE_ROWS):
            yield from rows_in(table.to_batches())
    elif isinstance(rows, Mapping) and rows and all(hasattr(it, "column_names") for it in rows.values()):
        raise UsageError(f"this has the splits {', '.join(map(str, rows))}; pass one of them")
    elif not isinstance(rows, Iterable) or isinstance(rows, bytes):
        raise UsageError(f"expected a dataset, a batch or an iterable of rows, not {type(rows).__name__}")
    else:
        for item in [rows] if isinstance(rows, Mapping) or _is_conversation(rows) else rows:
            yield from _rows_of_item(as_lists(item))


def _is_conversation(rows: Any) -> bool:
    return isinstance(rows, list) and all(
        isinstance(it, dict) and it.keys() >= {"role", "content"} for it in rows[:1] or [0]
    )


def _rows_of_item(item: Any) -> list[Row]:
    size = batch_size(item) if isinstance(item, dict) and "is_last_step" not in item else None
    with suppress(BadRowError):  # The batch is then reported as one faulty row.
        return [Row.of(it) for it in (unbatched(item, size) if size else [item])]
    return [Row.of(item)]
