"""Pickles a task for a worker, with those of the user's functions that the worker could not import."""

import io
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from titofuzz.errors import UsageError, first_line


def pack(task: object) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(task)
    except Exception as error:
        raise UsageError(
            f"your function cannot be sent to a worker process ({first_line(error)}); "
            "create that object inside the function, or move the function to a module that can be imported"
        ) from None
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type) and (module := sys.modules.get(value.__module__)):
            _ship_if_out_of_reach(module)
        return super().reducer_override(value)


@cache
def _ship_if_out_of_reach(module: ModuleType) -> None:
    """pytest loads conftest.py and test files by path, under names that lead nowhere or to another file."""
    name, file = module.__name__, getattr(module, "__file__", None)
    if file and not name.startswith("titofuzz"):
        found = _find_afresh(name)
        if name.rpartition(".")[2] == "conftest" or not found or found.origin not in (file, "frozen"):
            with suppress(ValueError):  # It is listed under another name, and then cloudpickle ships it anyway.
                cloudpickle.register_pickle_by_value(module)


def _find_afresh(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec` would answer from `sys.modules`, which the worker does not share."""
    parent, path = name.rpartition(".")[0], None
    if parent:
        package = _find_afresh(parent)
        if not package or package.submodule_search_locations is None:
            return None
        path = list(package.submodule_search_locations)
    return next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path)), None)
