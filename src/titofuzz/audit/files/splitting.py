"""Copies some of a file's rows to another, in the same format."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import IO

from titofuzz.audit.files.parquet import copy_parquet_rows
from titofuzz.audit.files.reading import DataFile
from titofuzz.reports.files import replacing


def copy_rows(data: DataFile, path: Path, wanted: Callable[[int], bool]) -> None:
    with replacing(path) as target:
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
