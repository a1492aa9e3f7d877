"""Reads the metadata of a GGUF file: its templates, vocabulary and stop tokens. Never its weights.

The `gguf` package's reader makes several numpy arrays for each token. On a real vocabulary that takes seconds and
hundreds of megabytes, so the header is unpacked here.
"""

import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from titofuzz.errors import LoadError

MAX_ITEMS = 5_000_000
"""In one list. The largest vocabularies and lists of merges have a tenth as many."""

_TEMPLATE = "tokenizer.chat_template"
_SHARD = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)", re.IGNORECASE)
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LISTS = {"tokens": str, "merges": str, "token_type": int, "scores": float}
_NAMED_IDS = {"bos": "bos", "eos": "eos", "eot": "eot", "eom": "eom", "unk": "unknown", "pad": "padding"}


@dataclass(frozen=True)
class GgufFile:
    path: Path
    metadata: dict[str, Any]
    types: dict[str, tuple[int, int | None]]
    """The GGUF type of each value, and for a list that of its items."""

    def setting(self, name: str, default: Any = None) -> Any:
        return self.metadata.get(f"tokenizer.ggml.{name}", default)

    @property
    def has_vocabulary(self) -> bool:
        return bool(self.setting("tokens"))

    @property
    def templates(self) -> str | dict[str, str]:
        templates = {
            name.removeprefix(_TEMPLATE).lstrip(".") or "default": str(value)
            for name, value in self.metadata.items()
            if name == _TEMPLATE or name.startswith(f"{_TEMPLATE}.")
        }
        if not templates:
            raise LoadError(f"{self.path.name} has no chat template")
        return templates["default"] if list(templates) == ["default"] else templates

    @property
    def named_ids(self) -> dict[str, int]:
        """By bos, eos, eot, eom, unk and pad. Writers put the largest 32-bit number for "none"."""
        ids = {name: self.setting(f"{key}_token_id") for name, key in _NAMED_IDS.items()}
        return {name: id for name, id in ids.items() if id not in (None, -1, 2**32 - 1)}

    @property
    def stop_ids(self) -> list[int]:
        return list(dict.fromkeys(id for name, id in self.named_ids.items() if name in ("eos", "eot", "eom")))


def first_shard(path: Path) -> Path:
    """Of a split model, only the first file has the metadata."""
    return path.with_name(_SHARD.sub("-00001", path.name))


def read_gguf(path: Path) -> GgufFile:
    first = first_shard(path)
    if first != path and not first.exists():
        raise LoadError(f"{path.name} is part of a split model, whose first file {first.name} is missing")
    try:
        with first.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            read = GgufFile(first, *_Header(data).entries())
        _validate(read)
    except OSError as error:
        raise LoadError(f"cannot read {first.name}: {error.strerror}") from None
    except (struct.error, OverflowError):
        raise LoadError(f"{first.name} is not a readable GGUF file: it is cut short") from None
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{first.name} is not a readable GGUF file: {error}") from None
    return read


def read_gguf_templates(path: Path) -> str | dict[str, str]:
    return read_gguf(path).templates


def _validate(file: GgufFile) -> None:
    for name, kind in _LISTS.items():
        items = file.setting(name, [])
        if not isinstance(items, list) or (items and type(items[0]) is not kind):
            raise ValueError(f"tokenizer.ggml.{name} has the wrong type")
    size = len(file.setting("tokens", ()))
    for name in ("token_type", "scores"):
        if size and len(file.setting(name, ())) not in (0, size):
            raise ValueError(f"tokenizer.ggml.{name} is not as long as the vocabulary")
    for name, id in file.named_ids.items():
        if size and not (type(id) is int and 0 <= id < size):
            raise ValueError(f"its {name.upper()} id, {id!r}, is not among its {size:,} tokens")


class _Header:
    def __init__(self, data: mmap.mmap) -> None:
        if data[:4] != b"GGUF":
            raise ValueError("it does not start with the letters GGUF")
        self._data, self._at = data, 4
        self._order = ">" if data[4:6] == b"\0\0" else "<"
        self._length = struct.Struct(f"{self._order}Q")

    def entries(self) -> tuple[dict[str, Any], dict[str, tuple[int, int | None]]]:
        version, _, count = self._unpack("IQQ")
        if version not in (2, 3):
            raise ValueError(f"it is of version {version}, and only 2 and 3 are known")
        values, types = {}, {}
        for _ in range(_limited(count)):
            name, (kind,) = self._string(), self._unpack("I")
            types[name] = (
                kind,
                struct.unpack_from(f"{self._order}I", self._data, self._at)[0] if kind == _ARRAY else None,
            )
            (values[name],) = self._values(kind, 1)
        return values, types

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind in _NUMBERS:
            return list(self._unpack(f"{_limited(count)}{_NUMBERS[kind]}"))
        if kind == _STRING:
            return [self._string() for _ in range(_limited(count))]
        if kind == _ARRAY:
            return [self._values(*self._unpack("IQ")) for _ in range(_limited(count))]
        raise ValueError(f"it has a value of the unknown type {kind}")

    def _string(self) -> str:
        start = self._at + 8
        self._at = start + self._length.unpack_from(self._data, self._at)[0]
        if self._at > len(self._data):
            raise struct.error
        return self._data[start : self._at].decode(errors="replace")

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(self._order + layout, self._data, self._at)
        self._at += struct.calcsize(self._order + layout)
        return values


def _limited(count: int) -> int:
    if count > MAX_ITEMS:
        raise ValueError(f"it has a list of more than {MAX_ITEMS:,} items")
    return count
