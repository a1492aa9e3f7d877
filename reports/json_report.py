"""The JSON report."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from titofuzz.data.answer import answered
from titofuzz.data.report import FORMAT, Report
from titofuzz.errors import UsageError
from titofuzz.reports.files import LAST_RUN, prepare_state_folder, write_atomically
from titofuzz.reports.own_code import as_typed
from titofuzz.reports.portable import portable

_last_written: list[tuple[Report, str]] = []


def write_report(report: Report, path: Path) -> None:
    """A run's report is written as the last run too, and laying out a large one takes longer than reading it."""
    if not _last_written or _last_written[0][0] is not report:
        _last_written[:] = [(report, to_text(portable(report)) + "\n")]
    write_atomically(path, _last_written[0][1])


def to_text(report: Report) -> str:
    return json.dumps(report, default=jsonable)


def remember(report: Report) -> None:
    """Keeps it as the last run. That is a convenience, so a folder that cannot be written to is no reason to fail."""
    with suppress(UsageError):
        prepare_state_folder()
        write_report(report, LAST_RUN)


def read_named_or_last(path: Path | None) -> Report:
    if path is None and not LAST_RUN.exists():
        raise UsageError("there is no earlier run in this folder; name a JSON report")
    return read_check_report(path or LAST_RUN)


def read_check_report(path: Path) -> Report:
    return as_check_report(read_report(path), path)


def as_check_report(report: Report, path: Path) -> Report:
    """Audits and comparisons of models have the same format, but their cells mean something else."""
    wanted = "and this needs one of `titofuzz check`"
    if report.rows is not None:
        raise UsageError(f"{path} is the report of an audit, {wanted}; run the audit again, or `shrink` a row")
    # The row of a comparison is named after both models.
    if not report.uses and {it.model for it in report.results} - {it.spec.name for it in report.models}:
        raise UsageError(f"{path} is the report of a diff, {wanted}; run the diff again, or a finding's script")
    return answered(report)


def read_report(path: Path) -> Report:
    return read_stored(path, Report, "report", FORMAT)


def jsonable(value: Any) -> Any:
    """A `default` for `json.dumps`."""
    if names := _field_names(cast(Any, type(value))):
        return {name: getattr(value, name) for name in names}
    return as_typed(value) if callable(value) else str(value)


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else ()


@cache
def adapter(shape: Any) -> TypeAdapter[Any]:
    """Building one costs more than reading a small report."""
    return TypeAdapter(shape)


@contextmanager
def _without_collection() -> Iterator[None]:
    """For reading many small objects, none of them garbage. Each pass of the collector would walk them all."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collection()
def read_stored[T](path: Path, shape: type[T], noun: str, newest_format: int) -> T:
    """A versioned JSON file that titofuzz wrote."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    found = content.get("format") if isinstance(content, dict) else None
    if isinstance(found, int) and found > newest_format:
        raise UsageError(f"{path} has format {found}, and this titofuzz reads up to {newest_format}; upgrade it")
    try:
        return cast(T, adapter(cast(type, shape)).validate_python(content))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise UsageError(f"{path} is not a titofuzz {noun}: {place}: {first['msg']}") from None
