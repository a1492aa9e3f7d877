"""Copies some of a file's rows to another, in the same format."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from titofuzz.audit.files.parquet import copy_parquet_rows
from titofuzz.audit.files.reading import DataFile
from titofuzz.errors import UsageError


def copy_rows(data: DataFile, path: Path, wanted: Callable[[int], bool]) -> None:
    with _replacing(path) as target:
        if data.format == "parquet":
            copy_parquet_rows(data.path, target, wanted)
        elif data.format == "jsonl":
            _copy_lines(data, target, wanted)
        else:
            target.write(b"[")
            for count, row in enumerate(row for row in data.rows() if wanted(row.number)):
                target.write((b",\n" if count else b"\n") + (row.source or json.dumps(row.problem).encode()))
            target.write(b"\n]\n")


def _copy_lines(data: DataFile, target: IO[bytes], wanted: Callable[[int], bool]) -> None:
    """Byte for byte, broken and oversized lines included."""
    with data.open() as file:
        for number, line in enumerate((line for line in file if not line.isspace()), 1):
            if wanted(number):
                target.write(line if line.endswith(b"\n") else line + b"\n")


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file is swapped in only once it is whole. A device such as /dev/null is written to as it is."""
    is_device = path.exists() and not path.is_file()
    draft = path if is_device else path.resolve().with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        if not is_device:
            draft.replace(path.resolve())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_device and draft.exists():
            draft.unlink()
