"""A function under test, as something that a property can call and a script can import."""

import base64
import copy
import inspect
import os
import pickletools
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import cloudpickle

from titofuzz.data.finding import Layer
from titofuzz.data.paths import portable_path
from titofuzz.errors import UsageError
from titofuzz.models.model import Model
from titofuzz.plugins import import_plugins
from titofuzz.runtime.errors import RemedyError
from titofuzz.subjects.guard import Called, call, time_limit

IMPORT_SECONDS = 180.0
_MAX_PICKLED_BYTES = 50_000
_PARAMETERS = {
    "bridge": "tokenizer, messages, ids, new_messages, tools",
    "mask": "tokenizer, messages, tools",
    "parser": "tokenizer, ids, prefix, tools",
    "engine": "tokenizer, request",
}


@dataclass
class Subject:
    """A function under test, bound to one model."""

    name: str
    function: Callable[..., Any]
    model: Model
    source: str
    """Python that defines it as `bridge`, `mask` or `parser`. Empty if there is no way to."""
    layer: Layer = "your-code"
    is_ours: bool = False
    """It keeps no state, changes nothing, and takes the loaded model in place of its tokenizer."""

    @cached_property
    def tokenizer(self) -> Any:
        """What the function sets on this copy does not reach the other properties."""
        tokenizer = copy.copy(self.model.tokenizer)
        vars(tokenizer).update({name: it.copy() for name, it in vars(tokenizer).items() if isinstance(it, dict)})
        return tokenizer

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    def names(self, keyword: str) -> bool:
        return keyword in self._parameters

    def needs(self, keyword: str) -> bool:
        return self._parameters[keyword].default is inspect.Parameter.empty

    def default_of(self, keyword: str) -> Any:
        return self._parameters[keyword].default if self.names(keyword) else None

    def keywords(self, kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """The template variables to pass. None if the case sets one that the function has no way to be told."""
        if any(it.kind is it.VAR_KEYWORD for it in self._parameters.values()):
            return self.model.kwargs | kwargs
        if not all(map(self.names, kwargs)):
            return None
        return {name: value for name, value in (self.model.kwargs | kwargs).items() if self.names(name)}

    def call(self, data: dict[str, Any], keywords: dict[str, Any]) -> Called:
        if not self.is_ours:
            return call(self.name, self.function, self.tokenizer, data, **keywords)
        variables = {name: it for name, it in keywords.items() if (name, it) not in self.model.kwargs.items()}
        try:
            return Called(self.function(self.model, *data.values(), **variables))
        except RemedyError as error:
            return Called(error)


def own_function(model: Model, choice: str | Callable[..., Any], role: str) -> Subject:
    if isinstance(choice, str):
        module, _, path = choice.partition(":")
        name, function = choice, _imported(module, path, role)
    else:
        module, path = getattr(choice, "__module__", ""), getattr(choice, "__qualname__", type(choice).__name__)
        name, function = path, choice
    try:
        signature = inspect.signature(function)
        fitting = signature.parameters.keys() & {"max_length", "padding_side"} if role == "mask" else ()
        signature.bind(*_PARAMETERS[role].split(", "), **dict.fromkeys(fitting))
    except (TypeError, ValueError):
        raise UsageError(f"{name} should be a function of ({_PARAMETERS[role]})") from None
    return Subject(name, function, model, _import_source(module, path, function, role) or _pickled(function, role))


def _imported(module: str, path: str, role: str) -> Any:
    if not all(part.isidentifier() for part in f"{module}.{path}".split(".")) or module.endswith(".py"):
        raise UsageError(f"--{role} should be MODULE:FUNCTION, as in train.data:{role} for a function in train/data.py")
    try:
        with time_limit(IMPORT_SECONDS, f"importing {module}"):
            imported = import_plugins([module])[0]
        return reduce(getattr, path.split("."), imported)
    except SystemExit:
        raise UsageError(f'{module} exits when imported; put its script under `if __name__ == "__main__"`') from None
    except AttributeError:
        raise UsageError(f"the module {module} has no function {path}") from None


def _import_source(module: str, path: str, function: Any, role: str) -> str:
    """Empty unless importing gives this very function."""
    imported = sys.modules.get(module) if module != "__main__" else None
    found = reduce(lambda holder, name: getattr(holder, name, None), path.split("."), imported)
    file = getattr(imported, "__file__", None)
    if found != function or not file:
        return ""
    root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
    is_installed = root.name in ("site-packages", "dist-packages") or module.partition(".")[0] == "titofuzz"
    folder = f"os.path.expanduser({portable_path(root)!r})"
    search = "" if is_installed else f"import os\nimport sys\n\nsys.path.append({folder})\n"
    return f"{search}from importlib import import_module\n\n{role} = import_module({module!r}).{path}\n"


def _without_folders(pickled: bytes) -> bytes:
    """Code remembers the path of its file. Protocol 3 has no frames, so a string in it can be shortened in place."""

    def stored(text: str) -> bytes:
        return b"X" + struct.pack("<I", len(text.encode())) + text.encode()

    for text in {it for _, it, _ in pickletools.genops(pickled) if isinstance(it, str)}:
        if os.path.isabs(text) and text.endswith(".py"):
            pickled = pickled.replace(stored(text), stored(os.path.basename(text)))
    return pickled


def _pickled(function: Any, role: str) -> str:
    try:
        pickled = _without_folders(cloudpickle.dumps(function, protocol=3))
    except Exception:
        return ""
    if len(pickled) > _MAX_PICKLED_BYTES:
        return ""
    return f"""import base64
import pickle

# The function has no name to import it by, so this is a copy of it as it was tested. It needs cloudpickle.
{role} = pickle.loads(base64.b64decode({base64.b64encode(pickled).decode()!r}))
"""
