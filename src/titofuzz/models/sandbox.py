"""Jinja's immutable sandbox, with short cuts for the lookups and calls that are known to be safe."""

import marshal
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import cycle
from types import BuiltinMethodType
from typing import Any

from jinja2 import Environment, pass_context
from jinja2.nodes import EvalContext
from jinja2.runtime import Context, LoopContext, Macro, Undefined
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import Namespace, missing

from titofuzz.errors import LimitError
from titofuzz.limits import PATIENCE_SECONDS, overrun
from titofuzz.models.codegen import (
    DICT_ATTRIBUTES,
    DICT_READERS,
    NUMBERED,
    POSITION_KEYS,
    PROBE,
    STR_READERS,
    Generator,
)
from titofuzz.models.library import NOON

_MAX_MEMOISED_BYTES = 50_000
_STEPS_PER_LOOK = 200
"""So many loop passes and macro calls go by between two looks at the clock."""
_LOOP_READERS = frozenset({*POSITION_KEYS, "previtem", "nextitem"})
_SIZED: frozenset[type] = frozenset({list, tuple, range, type({}.items())})
_MAX_NUMBERED = 64


class _Namespace(Namespace):
    """Without the hooks that make each access to the library's namespace a few calls. Private names go to that."""

    __getattribute__ = object.__getattribute__

    def __init__(self, library: Any, values: dict[Any, Any]) -> None:
        self._library, self._Namespace__attrs = library, values

    def __getattr__(self, name: str) -> Any:
        try:
            return self._Namespace__attrs[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name[0] == "_":
            self._library()[name] = value
        self._Namespace__attrs[name] = value


class LightContext(Context):
    """For a template with no blocks and no change of escaping, which is all that the rest of a context serves."""

    name = None

    def __init__(self, evaluation: EvalContext, variables: defaultdict[str, Any]) -> None:
        """A variable that is not given defaults to `missing`."""
        self.resolve_or_missing = variables.__getitem__  # type: ignore[method-assign,assignment]
        self.environment, self.eval_ctx, self.parent = evaluation.environment, evaluation, variables
        self.vars, self.exported_vars, self.blocks = {}, set(), {}


class FastSandbox(ImmutableSandboxedEnvironment):
    """Everything that is not short-cut goes through the full checks of the parent class."""

    code_generator_class = Generator
    namespace_type = _Namespace
    nothing = Undefined()

    def __init__(self, model: Environment, reach: Callable[[int], None]) -> None:
        super().__init__()
        self.reach = reach
        self.now: datetime = NOON
        self.luck = 0
        self.span_edge = ""
        self.filters.update(model.filters)
        self.tests.update(model.tests)
        self.globals.update(model.globals)
        self.globals["strftime_now"] = lambda format: self.now.strftime(format)
        self.filters["random"] = pass_context(lambda _, items: random.Random(self.luck).choice(items))
        self.filters["tojson"] = _memoised(self.filters["tojson"])
        self.filters[PROBE] = pass_context(lambda *_: None)
        self.filters[NUMBERED] = pass_context(_numbered)
        self._namespace: Any = self.globals["namespace"]
        self.has_fuel = cycle(range(_STEPS_PER_LOOK)).__next__
        self._timed: tuple[Context | None, float] = None, 0.0

    def check_time(self, context: Context) -> None:
        """Ends a render that runs away, on any thread and any system. Each render has a context of its own."""
        if context is not self._timed[0]:
            self._timed = context, time.thread_time()
        elif passed := overrun(PATIENCE_SECONDS, time.thread_time() - self._timed[1], 0):
            raise LimitError(f"the template was stopped after {passed} without finishing")

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
            if attribute in DICT_READERS:
                return getattr(obj, attribute)
        elif kind is _Namespace:
            attributes = obj._Namespace__attrs
            if attribute in attributes and attribute[0] != "_":
                return attributes[attribute]
        elif (kind is LoopContext and attribute in _LOOP_READERS) or (kind is str and attribute in STR_READERS):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        try:
            return obj[argument]
        except (TypeError, LookupError):
            if type(obj) is dict and type(argument) is str and argument not in DICT_ATTRIBUTES:
                return self.undefined(obj=obj, name=argument)
            return super().getitem(obj, argument)

    def checked(self, context: Context, callee: Any) -> Callable[..., Any]:
        return partial(self.call, context, callee)

    def call(self, context: Context, callee: Any, /, *args: Any, _block_vars: Any = None, **kw: Any) -> Any:
        # A template can only have got hold of a method through the checks in `getattr`.
        kind = type(callee)
        if kind is BuiltinMethodType or callee is safe_range:
            return callee(*args, **kw)
        if callee is self._namespace:
            is_usual = not args and " _" not in " " + " ".join(kw)
            return _Namespace(callee, kw) if is_usual else callee(*args, **kw)
        if kind is Macro:
            if not self.has_fuel():
                self.check_time(context)
            if callee.catch_kwargs or callee.catch_varargs or callee.caller:
                return callee(context.eval_ctx, *args, **kw)
            if len(args) == len(callee.arguments) and not kw:
                return callee._func(*args)
            names = callee.arguments[len(args) :]
            if not names or not kw.keys() <= set(names):
                return callee(context.eval_ctx, *args, **kw)
            return callee._func(*args, *[kw.get(name, missing) for name in names])
        return super().call(context, callee, *args, **kw)


def _numbered(_: Context, items: Any) -> Iterable[tuple[Any, Any]]:
    """It takes the context only so that Jinja does not call it while compiling."""
    if type(items) in _SIZED and len(items) <= _MAX_NUMBERED:
        return zip(items, _positions(len(items)))  # noqa: B905  # The keyword is slow.
    return LoopContext(items, Undefined)


@cache
def _positions(length: int) -> list[dict[str, Any]]:
    return [{key: getattr(loop, key) for key in POSITION_KEYS} for _, loop in LoopContext(range(length), Undefined)]


def _memoised(tojson: Callable[..., str]) -> Callable[..., str]:
    """Every render of a case writes the same tools again, and indented JSON is written in pure Python."""

    @lru_cache(maxsize=512)
    def from_key(key: bytes) -> str:
        args, options = marshal.loads(key)
        return tojson(*args, **options)

    def memoised(*args: Any, **options: Any) -> str:
        try:
            key = marshal.dumps((args, options), 2)
        except ValueError:
            return tojson(*args, **options)
        return from_key(key) if len(key) < _MAX_MEMOISED_BYTES else tojson(*args, **options)

    return memoised
