"""From the value of `--bridge` or `--mask` to something that a property can call and a script can import."""

import base64
import copy
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import cloudpickle

from titofuzz.data.finding import Layer
from titofuzz.errors import UsageError
from titofuzz.models.model import Model
from titofuzz.plugins import import_plugins
from titofuzz.runtime.bridging import bridge
from titofuzz.runtime.errors import RemedyError
from titofuzz.subjects import presets
from titofuzz.subjects.adapters import LIBRARIES, adapter
from titofuzz.subjects.guard import Called, call, time_limit

_IMPORT_SECONDS = 180.0
_MAX_PICKLED_BYTES = 50_000
_BROKEN = {"reencode": presets.reencode, "dummy-delta": presets.dummy_delta}
_SOUND = {"titofuzz": ("titofuzz", bridge), "fork": ("titofuzz.subjects.presets", presets.fork)}
_PARAMETERS = {
    "bridge": "tokenizer, messages, ids, new_messages, tools",
    "mask": "tokenizer, messages, tools",
    "engine": "tokenizer, request",
}


@dataclass
class Subject:
    """A function under test, bound to one model."""

    name: str
    function: Callable[..., Any]
    model: Model
    source: str
    """Python that defines it as `bridge` or `mask`. Empty if there is no way to."""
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
        except RemedyError:
            return Called()


def loop_of(model: Model) -> Subject:
    if "loop" not in model.memo:
        model.memo["loop"] = choose_loop(model, model.spec.bridge)
    subject: Subject = model.memo["loop"]
    return subject


def mask_function_of(model: Model) -> Subject | None:
    if "mask function" not in model.memo:
        model.memo["mask function"] = model.spec.mask and own_function(model, model.spec.mask, "mask")
    return model.memo["mask function"] or None


def choose_loop(model: Model, choice: str | Callable[..., Any] | None) -> Subject:
    choice = choice or "titofuzz"
    if callable(choice) or ":" in choice:
        return own_function(model, choice, "bridge")
    name, _, variant = choice.lower().replace("dummy_delta", "dummy-delta").partition("=")
    if name in _SOUND and not variant:
        module, function = _SOUND[name]
        bound = f"partial({function.__name__}, stop_ids={model.stop_ids})"
        source = f"from functools import partial\nfrom {module} import {function.__name__}\n\nbridge = {bound}\n"
        return Subject(name, function, model, source, "library", is_ours=True)
    if name in _BROKEN and not variant:
        definition = inspect.getsource(_BROKEN[name]).replace(" -> Any", "").replace(": Any", "")
        return Subject(name, _BROKEN[name], model, definition.replace(_BROKEN[name].__name__, "bridge", 1))
    if name not in LIBRARIES or (variant and name == "trl"):
        known = ", ".join([*_SOUND, *_BROKEN, *LIBRARIES])
        raise UsageError(f"no loop is named {choice!r}; give MODULE:FUNCTION or one of {known}")
    with time_limit(_IMPORT_SECONDS, f"importing {name}"):
        function, chosen = adapter(name, model.tokenizer, model.stop_ids, variant or None)
    made = f"adapter({name!r}, tokenizer, {model.stop_ids}, {chosen!r})"
    source = f"from titofuzz.subjects.adapters import adapter\n\nbridge = {made}.bridge\n"
    return Subject(f"{name}={chosen}" if chosen else name, function, model, source, "library")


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
        with time_limit(_IMPORT_SECONDS, f"importing {module}"):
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
    search = "" if is_installed else f"import sys\n\nsys.path.append({str(root)!r})\n"
    return f"{search}from importlib import import_module\n\n{role} = import_module({module!r}).{path}\n"


def _pickled(function: Any, role: str) -> str:
    try:
        pickled = cloudpickle.dumps(function)
    except Exception:
        return ""
    if len(pickled) > _MAX_PICKLED_BYTES:
        return ""
    return f"""import base64
import pickle

# The function has no name to import it by, so this is a copy of it as it was tested. It needs cloudpickle.
{role} = pickle.loads(base64.b64decode({base64.b64encode(pickled).decode()!r}))
"""
