"""Reads a model's text files, with errors that name the file and what is wrong with it."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from titofuzz.errors import LoadError, first_line

_LFS_POINTER = b"version https://git-lfs"
_SAVED_WINDOW = re.compile(rb'"(truncation|padding)"\s*:\s*\{')
_JSON_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "vocab.json",
    "tekken.json",
)


def refuse_lfs_pointer(path: Path) -> None:
    """A clone that was made without Git LFS has three lines of text in place of each large file."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise LoadError(f"cannot read {path.name}: {error.strerror}") from None
    if start == _LFS_POINTER:
        raise LoadError(f"{path.name} is a Git LFS pointer and not the file itself; run `git lfs pull`")


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    refuse_lfs_pointer(path)
    try:
        return path.read_text(encoding=encoding)
    except UnicodeDecodeError:
        raise LoadError(f"{path.name} is not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        content = json.loads(read_text(path)) if path.exists() else {}
    except ValueError as error:
        raise LoadError(f"{path.name} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise LoadError(f"{path.name} is damaged: it should hold a JSON object")
    return content


def template_files(folder: Path) -> list[Path]:
    """Those that transformers reads."""
    return [*folder.glob("chat_template.jinja"), *folder.glob("additional_chat_templates/*.jinja")]


def saved_window(folder: Path) -> list[str]:
    """Which of `truncation` and `padding` were left switched on in tokenizer.json."""
    path = folder / "tokenizer.json"
    return [it.decode() for it in _SAVED_WINDOW.findall(path.read_bytes())] if path.exists() else []


def raise_for_damaged_file(folder: Path) -> None:
    """After transformers has failed to load a folder, finds the file at fault, which its errors do not name."""
    from tokenizers import Tokenizer

    for path in filter(Path.exists, (folder / name for name in _JSON_FILES)):
        read_json(path)
        if path.read_bytes().startswith(codecs.BOM_UTF8):
            raise LoadError(f"{path.name} starts with a byte-order mark, which transformers cannot read; remove it")
    for path in (*template_files(folder), *folder.glob("merges.txt"), *folder.glob("vocab.txt")):
        read_text(path)
    if not (whole := folder / "tokenizer.json").exists():
        for path in folder.glob("*.model*"):
            refuse_lfs_pointer(path)
        return
    try:
        Tokenizer.from_file(str(whole))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in Rust is not an Exception.
        raise LoadError(f"{whole.name} is damaged: {first_line(error)}") from None
