"""Jinja's immutable sandbox, with short cuts for the lookups and calls that are known to be safe."""

import marshal
import random
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any

from jinja2 import Environment, nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

from titofuzz.models.library import NOON

PROBE = "_branch_probe"
"""A pseudo-filter that reports which way a condition went."""

_MAX_MEMOISED_BYTES = 50_000
_DICT_ATTRIBUTES = frozenset(dir(dict))
_DICT_READERS = frozenset({"get", "items", "keys", "values"})
_STR_ATTRIBUTES = frozenset(dir(str))
_STR_READERS = frozenset(name for name in _STR_ATTRIBUTES if not name.startswith(("_", "format")))
_LOOP_READERS = frozenset({"first", "last", "index", "index0", "length", "revindex", "previtem", "nextitem"})


class _Generator(CodeGenerator):
    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.name != PROBE or node.node is None:
            super().visit_Filter(node, frame)
            return
        branch = node.args[0].as_const()
        self.write(f"((environment.reach({branch}) or True) if ")
        self.visit(node.node, frame)
        self.write(f" else (environment.reach({branch + 1}) or False))")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._read_key(node.node, node.attr, "getattr", frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and type(node.arg.value) is str:
            self._read_key(node.node, node.arg.value, "getitem", frame)
        else:
            super().visit_Getitem(node, frame)

    def _read_key(self, holder: nodes.Expr, key: str, fallback: str, frame: Frame) -> None:
        """A key that a plain dict has is read without a call."""
        self.write(f"(holder[{key!r}] if type(holder := ")
        self.visit(holder, frame)
        self.write(f") is dict and {key!r} in holder else environment.{fallback}(holder, {key!r}))")

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        # Jinja records no line for constant output, and blame needs one.
        self.newline(node)
        super().visit_Output(node, frame)


class FastSandbox(ImmutableSandboxedEnvironment):
    """Everything that is not short-cut goes through the full checks of the parent class."""

    code_generator_class = _Generator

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
        self._namespace = self.globals["namespace"]

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in _DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
            if attribute in _DICT_READERS:
                return getattr(obj, attribute)
        elif kind is self._namespace:
            attributes = object.__getattribute__(obj, "_Namespace__attrs")
            if attribute in attributes and attribute[0] != "_":
                return attributes[attribute]
        elif (kind is LoopContext and attribute in _LOOP_READERS) or (kind is str and attribute in _STR_READERS):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        try:
            return obj[argument]
        except (TypeError, LookupError):
            if type(obj) is dict and type(argument) is str and argument not in _DICT_ATTRIBUTES:
                return self.undefined(obj=obj, name=argument)
            return super().getitem(obj, argument)

    def call(
        self, context: Context, callee: Any, /, *args: Any, _loop_vars: Any = None, _block_vars: Any = None, **kw: Any
    ) -> Any:
        # A template can only have got hold of a method through the checks in `getattr`.
        kind = type(callee)
        if kind is BuiltinMethodType or callee is self._namespace:
            return callee(*args, **kw)
        if kind is Macro:
            return callee(context.eval_ctx, *args, **kw)
        return super().call(context, callee, *args, **kw)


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
