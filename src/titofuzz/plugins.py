"""Users' own modules."""

import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from titofuzz.errors import UsageError, first_line

_added: set[str] = set()


def make_importable(*folders: Path) -> None:
    """Here and in the workers started from now on. Installed packages come first."""
    for folder in (str(it.absolute()) for it in folders):
        _added.add(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def import_plugins(modules: Iterable[str], folder: Path | None = None) -> list[ModuleType]:
    """Modules are looked for in `folder` and the working directory too, as when Python runs a script there."""
    if folder:
        make_importable(folder)
    imported = []
    for module in modules:
        make_importable(Path.cwd())
        try:
            imported.append(importlib.import_module(module))
        except Exception as error:
            raise UsageError(f"cannot import {module}: {type(error).__name__}: {first_line(error)}") from None
    return imported


def import_paths(functions: Iterable[Callable[..., Any]]) -> list[str]:
    """The folders from which a later process can import these functions, and those named as MODULE:FUNCTION."""
    folders = set(_added)
    for function in functions:
        if code := getattr(function, "__code__", None):
            file = Path(code.co_filename)
            depth = function.__module__.count(".") + (file.stem == "__init__")
            folders.update(map(str, file.parents[depth : depth + 1] if file.is_absolute() else ()))
    return sorted(folders)
