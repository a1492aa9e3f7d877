"""Jinja's code generator, with the commonest operations written inline and a probe on branches.

Each short cut tests the exact type of its operand, and leaves any other to Jinja. So a render is the same as Jinja's,
errors included. The generated code keeps that operand in `holder`.
"""

import copy

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.filters import FILTERS
from jinja2.tests import TESTS

PROBE = "_branch_probe"
"""A pseudo-filter that reports which way a condition went. If `reach` returns anything, it goes the other way."""
NUMBERED = "_numbered"
"""A filter that pairs each item of a loop with its position."""

DICT_ATTRIBUTES = frozenset(dir(dict))
DICT_READERS = frozenset({"get", "items", "keys", "values"})
STR_READERS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))
POSITION_KEYS = ("index0", "index", "revindex0", "revindex", "first", "last", "length")

_POSITION = "_loop_position"
_NOTHING = "nothing"
_INLINE_TESTS = {
    "defined": ("(not isinstance(", ", Undefined))"),
    "undefined": ("isinstance(", ", Undefined)"),
    "string": ("isinstance(", ", str)"),
    "none": ("((holder := ", ") is None)"),
    "true": ("((holder := ", ") is True)"),
    "false": ("((holder := ", ") is False)"),
}
_NEVER_RAISE_FOR_UNDEFINED = {"eq": "==", "ne": "!=", "in": "in", "notin": "not in"}


class Generator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        self._namespaces = {target.name for target in node.find_all(nodes.NSRef)}
        if not node.find(nodes.Block) and all(name.name != _POSITION for name in node.find_all(nodes.Name)):
            for loop in reversed(list(node.find_all(nodes.For))):
                _number_items(loop)
        super().visit_Template(node, frame)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("reach, has_fuel, nothing = environment.reach, environment.has_fuel, environment.nothing")

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        if frame.eval_ctx.volatile or frame.eval_ctx.autoescape:
            super().visit_Concat(node, frame)
            return
        self.write(f"({'%s' * len(node.nodes)!r} % (")
        for operand in node.nodes:
            self.visit(operand, frame)
            self.write(", ")
        self.write("))")

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.node is not None and node.name == PROBE:
            branch = node.args[0].as_const()
            self.write(f"((reach({branch}) is None) if ")
            self._visit_condition(node.node, frame)
            self.write(f" else (reach({branch + 1}) is not None))")
        elif node.node is not None and node.name == "trim" and _is_bare(node) and self._is_stock_trim():
            self.write("(holder.strip() if type(holder := ")
            self.visit(node.node, frame)
            self.write(f") is str else {self.filters['trim']}(holder))")
        else:
            super().visit_Filter(node, frame)

    def _is_stock_trim(self) -> bool:
        return self.environment.filters["trim"] is FILTERS["trim"]

    def visit_ExprStmt(self, node: nodes.ExprStmt, frame: Frame) -> None:
        """The only such statement is the probe that starts each pass of a loop."""
        assert isinstance(node.node, nodes.Filter)
        self.writeline(f"reach({node.node.args[0].as_const()}); ", node)
        self.write("has_fuel() or environment.check_time(context)")

    def _visit_condition(self, node: nodes.Expr, frame: Frame) -> None:
        """Writes an expression that is true when `node` is."""
        if isinstance(node, nodes.And | nodes.Or):
            self.write("(")
            self._visit_condition(node.left, frame)
            self.write(f" {node.operator} ")
            self._visit_condition(node.right, frame)
            self.write(")")
        elif isinstance(node, nodes.Not):
            self.write("(not ")
            self._visit_condition(node.node, frame)
            self.write(")")
        else:
            self._visit_or_default(node, "None", frame)

    def _visit_or_default(self, node: nodes.Expr, default: str, frame: Frame) -> None:
        """Making an `Undefined` is slow, and is needless where no error message can name what was missing."""
        key = _key_of(node)
        if isinstance(node, nodes.Name):
            variable = frame.symbols.ref(node.name)
            self.write(f"({default} if {variable} is missing else {variable})")
        elif isinstance(node, nodes.Getattr | nodes.Getitem) and key is not None and not self._is_namespace(node.node):
            self.write(f"(holder.get({key!r}, {default}) if type(holder := ")
            self.visit(node.node, frame)
            self.write(f") is dict else environment.{type(node).__name__.lower()}(holder, {key!r}))")
        else:
            self.write("(")
            self.visit(node, frame)
            self.write(")")

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        if node.name in _INLINE_TESTS and _is_bare(node) and self.environment.tests[node.name] is TESTS[node.name]:
            before, after = _INLINE_TESTS[node.name]
            self.write(before)
            self._visit_or_default(node.node, _NOTHING, frame)
            self.write(after)
        else:
            super().visit_Test(node, frame)

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        if len(node.ops) > 1 or node.ops[0].op not in _NEVER_RAISE_FOR_UNDEFINED:
            super().visit_Compare(node, frame)
            return
        self.write("(")
        self._visit_or_default(node.expr, _NOTHING, frame)
        self.write(f" {_NEVER_RAISE_FOR_UNDEFINED[node.ops[0].op]} ")
        self._visit_or_default(node.ops[0].expr, _NOTHING, frame)
        self.write(")")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if self._is_namespace(node.node) and not node.attr.startswith("_"):
            self.write(f"(holder._Namespace__attrs[{node.attr!r}] if type(holder := ")
            self.visit(node.node, frame)
            self.write(f") is environment.namespace_type and {node.attr!r} in holder._Namespace__attrs")
            self.write(f" else environment.getattr(holder, {node.attr!r}))")
        elif node.attr in DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._read_key(node.node, node.attr, "getattr", frame)

    def _is_namespace(self, node: nodes.Expr) -> bool:
        """A guess, which only decides the type that is tried first."""
        return isinstance(node, nodes.Name) and node.name in self._namespaces

    def visit_NSRef(self, node: nodes.NSRef, frame: Frame) -> None:
        if node.attr.startswith("_"):
            super().visit_NSRef(node, frame)
            return
        name = frame.symbols.ref(node.name)
        self.write(f"({name}._Namespace__attrs if type({name}) is environment.namespace_type else {name})")
        self.write(f"[{node.attr!r}]")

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
        """A method that only reads a dict or a string is called directly."""
        method = node.node
        name = method.attr if isinstance(method, nodes.Getattr) else ""
        kind = "dict" if name in DICT_READERS else "str" if name in STR_READERS else None
        has_options = node.kwargs or node.dyn_args or node.dyn_kwargs or forward_caller
        if not isinstance(method, nodes.Getattr) or not kind or has_options:
            super().visit_Call(node, _without_loop_vars(frame), forward_caller=forward_caller)
            return
        self.write(f"(holder.{name} if type(holder := ")
        self.visit(method.node, frame)
        self.write(f") is {kind} else environment.checked(context, environment.getattr(holder, {name!r})))(")
        for argument in node.args:
            self.visit(argument, frame)
            self.write(", ")
        self.write(")")

    def visit_Macro(self, node: nodes.Macro, frame: Frame) -> None:
        """Only blocks look for a macro in the context. There it would make a cycle of each render."""
        unexported = copy.copy(frame)
        unexported.toplevel = frame.toplevel and bool(self.blocks)
        super().visit_Macro(node, unexported)

    def leave_frame(self, frame: Frame, with_python_scope: bool = False) -> None:
        """A macro that calls itself is a cycle too, until the template's variables are cleared."""
        super().leave_frame(frame, with_python_scope and not (frame.rootlevel and not self.blocks))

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


def _number_items(loop: nodes.For) -> None:
    """Where a body only asks `loop` for its position, it gets a ready-made dict in place of Jinja's object.

    Inner loops must have had their turn, so that each `loop` that is left is known to be this one's.
    """
    body = nodes.Scope(loop.body)
    uses = _loop_names(body)
    asked = [it.node for it in body.find_all(nodes.Getattr) if it.attr in POSITION_KEYS]
    if not uses or loop.recursive or loop.test or not set(map(id, uses)) <= set(map(id, asked)):
        return
    if any(_loop_names(nodes.Scope(inner.body)) for inner in body.find_all(nodes.For)):
        return
    for use in uses:
        use.name = _POSITION
    loop.target = nodes.Tuple([loop.target, nodes.Name(_POSITION, "store")], "store")
    loop.iter = nodes.Filter(loop.iter, NUMBERED, [], [], None, None, lineno=loop.lineno)
    loop.iter.environment = loop.environment


def _loop_names(node: nodes.Node) -> list[nodes.Name]:
    return [name for name in node.find_all(nodes.Name) if name.name == "loop"]


def _key_of(node: nodes.Expr) -> str | None:
    """The constant key that the node reads, unless a dict has an attribute of that name."""
    match node:
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))) if key not in DICT_ATTRIBUTES:
            return key
    return None


def _is_bare(node: nodes.Filter | nodes.Test) -> bool:
    return not (node.args or node.kwargs or node.dyn_args or node.dyn_kwargs)


def _without_loop_vars(frame: Frame) -> Frame:
    """No function that a chat template can call takes the context, so none needs the loop's variables."""
    bare = copy.copy(frame)
    bare.loop_frame = False
    return bare
