"""A dataset on disk, as one stream of numbered rows, and copies of some of them."""

import codecs
import glob
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO

from titofuzz.audit.files import arrow_files
from titofuzz.audit.files.formats import COMPRESSIONS, FORMATS, TableFormat, TextFormat, named_by
from titofuzz.audit.files.rows import MAX_ROW_BYTES, TOO_LARGE, BrokenFileError, Row
from titofuzz.errors import TitofuzzError, UsageError, first_line
from titofuzz.reports.files import replacing

_HEAD_BYTES = 1 << 16
_FORMAT_NAMES = ", ".join(it.name for it in FORMATS)
_NOT_ROWS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class DataFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw: IO[bytes] | None = None
        try:
            self.size = path.stat().st_size
            if not path.is_file():
                raise UsageError(f"{path} is not a regular file; save it first, since it is read more than once")
            with self._open() as file:
                head = file.read(_HEAD_BYTES)
        except TitofuzzError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}") from None
        self._skipped = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        named, head = named_by(path)[0], head[self._skipped :]
        found = next((it for it in FORMATS if it.starts(head, it is named)), None)
        if found is None or (isinstance(found, TextFormat) and b"\0" in head[:16]):
            raise UsageError(f"{path} is not one of {_FORMAT_NAMES}, with its text in UTF-8")
        self.format = found

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as self._raw:
            head = self._raw.peek(8)
            compression = next((it for it in COMPRESSIONS if head.startswith(it.magic)), None)
            with compression.open(self._raw, "rb") if compression else self._raw as file:
                yield file

    def bytes_read(self) -> int:
        return self._raw.tell() if self._raw and not self._raw.closed else self.size * bool(self._raw)

    def batches(self) -> arrow_files.Batches:
        assert isinstance(self.format, TableFormat)
        with arrow_files.naming_errors(f"read {self.path} as {self.format.name}"), self._open() as file:
            yield from self.format.read(file)

    def rows(self, before: int, limit: int) -> Iterator[Row]:
        """Numbered on from `before`. Rows of more than `limit` bytes are not held in memory."""
        if isinstance(self.format, TableFormat):
            for number, row in enumerate(arrow_files.rows_in(self.batches()), before + 1):
                yield row._replace(number=number) if len(row.source) <= limit else Row(number, b"", TOO_LARGE)
            return
        try:
            with self._open() as file:
                file.read(self._skipped)
                for number, source in enumerate(self.format.read(file, limit), before + 1):
                    yield Row(number, b"", TOO_LARGE) if source is None else Row(number, source)
        except Exception as error:
            raise BrokenFileError(first_line(error)) from None


class Source:
    """Files, folders and patterns. The rows are numbered on from one file to the next."""

    def __init__(self, *paths: Path) -> None:
        self.name = paths[0].name + f" and {len(paths) - 1} more" * (len(paths) > 1)
        self.files = [DataFile(path) for path in dict.fromkeys(it for path in paths for it in _files_at(path))]
        self.size = sum(file.size for file in self.files)
        self.first_rows: dict[str, int] = {}
        """The number of each file's first row, as far as they have been read."""
        self.cut_short = False
        """A fault in a file hid the rows after it."""
        self._has_splits = any(len(_splits(path)) > 1 for path in paths)
        self.rows_read, self._reading = 0, 0

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    def rows(self, limit: int | None = None) -> Iterator[Row]:
        number = 0
        for place, file in enumerate(self.files):
            self._reading = place
            self.first_rows[self._short_name(file.path)] = number + 1
            try:
                for row in file.rows(number, limit or MAX_ROW_BYTES):
                    self.rows_read = number = row.number
                    yield row
            except BrokenFileError as error:
                self.cut_short, number = True, number + 1
                yield Row(number, b"", f"{file.path.name} is broken here, so none of its later rows was read: {error}")

    def whole_rows(self) -> Iterator[Row]:
        """For copying, which keeps even the rows that are too large to check."""
        return self.rows(sys.maxsize - 1)

    def _short_name(self, path: Path) -> str:
        is_alone = all(it.path.parent == path.parent for it in (self.files[0], self.files[-1]))
        return path.name if is_alone else f"{path.parent.name}/{path.name}"

    def expected_rows(self) -> int | None:
        """Judging by those read so far."""
        done = sum(file.size for file in self.files[: self._reading]) + self.files[self._reading].bytes_read()
        return round(self.rows_read * self.size / done) if done > _HEAD_BYTES else None

    def row(self, number: int) -> Row:
        last = 0
        for row in self.rows():
            last = row.number
            if last == number:
                return row
        raise UsageError(f"{self.name} has no row {number}: it has {last:,}")

    def format_for(self, target: Path) -> TextFormat | TableFormat:
        """The format that the target's name asks for, or else the data's own."""
        if self._has_splits:
            raise UsageError(f"{self.name} has several splits, which {target} would mix; name the folder of one")
        own, (named, compression) = self.files[0].format, named_by(target)
        # People keep lines in .json files and arrays in .jsonl files.
        chosen = own if named is None or named is named_by(self.files[0].path)[0] else named
        if compression and isinstance(chosen, TableFormat):
            raise UsageError(f"cannot write {target}: {chosen.name} is not compressed as a whole")
        return chosen

    def copy(self, target: Path, wanted: Callable[[int], bool]) -> None:
        """Text is copied byte for byte, and a table keeps its schema."""
        format = self.format_for(target)
        if isinstance(format, TableFormat) and all(isinstance(it.format, TableFormat) for it in self.files):
            batches = (batch for file in self.files for batch in file.batches())
            with replacing(target) as file, arrow_files.naming_errors(f"write {target}"):
                format.write(file, arrow_files.filtered(batches, wanted))
        else:
            write_rows(target, format, (row for row in self.whole_rows() if wanted(row.number)))


def write_rows(
    target: Path, format: TextFormat | TableFormat, rows: Iterable[Row], json_columns: Collection[str] | None = None
) -> None:
    """In a table, the objects in the `json_columns` are stored as JSON. By default that is all of them."""
    with replacing(target) as file, ExitStack() as stack:
        if isinstance(format, TextFormat):
            if compression := named_by(target)[1]:
                file = stack.enter_context(closing(compression.open(file, "wb")))
            format.write(file, rows)
        else:
            with arrow_files.naming_errors(f"write {target}"):
                format.write(file, arrow_files.batches_of(_records(rows, target), json_columns))


def _records(rows: Iterable[Row], target: Path) -> Iterator[dict[str, object]]:
    for row in rows:
        try:
            value = row.value()
        except TitofuzzError as error:
            raise UsageError(f"cannot put row {row.number} in a table such as {target}: {error}; write JSONL") from None
        yield value if isinstance(value, dict) else {"messages": value}


def _files_at(path: Path) -> Sequence[Path]:
    if not path.exists():
        matches = _in_order(map(Path, glob.glob(str(path), recursive=True)))
        return [file for match in matches if match.exists() for file in _files_at(match)] or [path]
    if not path.is_dir():
        return [path]
    if splits := _splits(path):
        return [file for split in splits for file in _files_at(split)]
    # A folder of `save_to_disk` also collects the caches of `map`, so its own list decides.
    listed = _listed(path / "state.json", "_data_files")
    inside = (it for it in path.iterdir() if not it.name.startswith((".", "_")) and it.name not in _NOT_ROWS)
    files = listed or _in_order(it for it in inside if it.is_file() and named_by(it)[0])
    if not files:
        folders = ", ".join(sorted(it.name for it in path.iterdir() if it.is_dir() and not it.name.startswith(".")))
        raise UsageError(f"{path} has no file of {_FORMAT_NAMES}" + f"; its folders are {folders}" * bool(folders))
    return files


def _splits(folder: Path) -> list[Path]:
    return _listed(folder / "dataset_dict.json", "splits")


def _listed(index: Path, key: str) -> list[Path]:
    """The files or folders beside an index of `datasets` that it names."""
    try:
        entries = json.loads(index.read_bytes()).get(key, []) if index.is_file() else []
        return [index.with_name(it["filename"] if isinstance(it, dict) else it) for it in entries]
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{index} is damaged: {first_line(error)}") from None


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Part 2 comes before part 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(12), str(path)))
