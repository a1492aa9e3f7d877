"""Jinja's code generator, with the commonest reads written inline and a probe on branches."""

import copy

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

PROBE = "_branch_probe"
"""A pseudo-filter that reports which way a condition went."""

DICT_ATTRIBUTES = frozenset(dir(dict))
DICT_READERS = frozenset({"get", "items", "keys", "values"})
STR_READERS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))


class Generator(CodeGenerator):
    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.name != PROBE or node.node is None:
            super().visit_Filter(node, frame)
            return
        branch = node.args[0].as_const()
        self.write(f"((environment.reach({branch}) or True) if ")
        self.visit(node.node, frame)
        self.write(f" else (environment.reach({branch + 1}) or False))")

    def visit_ExprStmt(self, node: nodes.ExprStmt, frame: Frame) -> None:
        """The only such statement is the probe that starts each pass of a loop."""
        super().visit_ExprStmt(node, frame)
        self.write("; environment.has_fuel() or environment.check_time(context)")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in DICT_ATTRIBUTES:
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

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        """A method that only reads a dict or a string, given constants, is called directly."""
        method = node.node
        name = method.attr if isinstance(method, nodes.Getattr) else ""
        kind = "dict" if name in DICT_READERS else "str" if name in STR_READERS else None
        has_options = node.kwargs or node.dyn_args or node.dyn_kwargs or forward_caller
        if not isinstance(method, nodes.Getattr) or not kind or has_options or not all(map(_is_scalar, node.args)):
            super().visit_Call(node, _without_loop_vars(frame), forward_caller=forward_caller)
            return
        arguments = "".join(f"{argument.as_const()!r}, " for argument in node.args)
        self.write(f"(holder.{name}({arguments}) if type(holder := ")
        self.visit(method.node, frame)
        self.write(f") is {kind} else environment.call(context, environment.getattr(holder, {name!r}), {arguments}))")

    def pop_assign_tracking(self, frame: Frame) -> None:
        """Jinja copies each assignment into the context for blocks, imports and functions that take the context."""
        if self.blocks:
            super().pop_assign_tracking(frame)
        else:
            self._assign_stack.pop()

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        # Jinja records no line for constant output, and blame needs one.
        self.newline(node)
        super().visit_Output(node, frame)


def _is_scalar(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str | int | None)


def _without_loop_vars(frame: Frame) -> Frame:
    """No function that a chat template can call takes the context, so none needs the loop's variables."""
    bare = copy.copy(frame)
    bare.loop_frame = False
    return bare
