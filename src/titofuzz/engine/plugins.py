"""Users' own modules."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from titofuzz.errors import UsageError, first_line


def import_plugins(modules: Iterable[str], folder: Path | None = None) -> list[ModuleType]:
    """Modules are looked for in `folder` and the working directory too, as when Python runs a script there."""
    modules = list(modules)
    for place in (Path.cwd(), folder) if modules else ():
        if place and str(place.absolute()) not in sys.path:
            sys.path.append(str(place.absolute()))
    imported = []
    for module in modules:
        try:
            imported.append(importlib.import_module(module))
        except Exception as error:
            raise UsageError(f"cannot import {module}: {type(error).__name__}: {first_line(error)}") from None
    return imported
