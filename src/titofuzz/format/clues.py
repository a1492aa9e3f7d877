"""What a template's source gives away about the inputs that it treats specially."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser


@dataclass
class Clues:
    literals: list[str] = field(default_factory=list)
    """Every string in the template."""
    needles: list[str] = field(default_factory=list)
    """Strings that it looks for inside a text."""
    replaced: list[str] = field(default_factory=list)
    """The needles that it replaces."""
    numbers: list[int] = field(default_factory=list)
    """Its whole numbers, which may be counts or lengths."""
    keys: list[str] = field(default_factory=list)
    """Keys and attributes that it reads, and words that it looks for in what may be a dict."""
    structure_keys: list[str] = field(default_factory=list)
    """Those that it certainly reads."""
    message_keys: list[str] = field(default_factory=list)
    """Those that it reads from something whose role it reads too."""
    used_variables: list[str] = field(default_factory=list)
    """Names whose value it writes, loops over or passes on, as opposed to only testing them."""
    compared: dict[str, list[Any]] = field(default_factory=dict)
    """For a key or variable, the constants that it is compared with or defaults to."""
    containers: list[str] = field(default_factory=list)
    """Keys and variables in which it looks for a constant, so that the constant is a member and not a value."""
    variables: list[str] = field(default_factory=list)
    """Names that the caller can set."""
    flags: list[str] = field(default_factory=list)
    """The variables that are only ever tested, never printed or taken apart."""
    carried: list[str] = field(default_factory=list)
    """What it counts from message to message, or keeps of one message to compare with another."""
    carried_over_parts: list[str] = field(default_factory=list)
    """The same from one content part to the next, such as the number of an image."""


def merge(all_clues: list[Clues]) -> Clues:
    """The clues of a model's named templates, taken together, each clue once."""
    merged = Clues()
    for clues in all_clues:
        for name, found in vars(clues).items():
            if isinstance(found, list):
                setattr(merged, name, _distinct(getattr(merged, name) + found))
        for key, values in clues.compared.items():
            merged.compared[key] = _distinct(merged.compared.get(key, []) + values)
    return merged


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


_TEXT_METHODS = {"startswith", "endswith", "split", "rsplit", "replace", "find", "count", "partition", "rpartition"}
_PROVIDED = {"messages", "tools", "add_generation_prompt", "loop", "caller", "varargs", "kwargs", "self"}
# `apply_chat_template` keeps these for itself, so a caller cannot pass them on to the template.
_PROVIDED |= {
    "continue_final_message",
    "chat_template",
    "conversation",
    "tokenize",
    "padding",
    "truncation",
    "max_length",
}
_GLOBALS = {"raise_exception", "strftime_now", "namespace", "range", "dict", "lipsum", "cycler", "joiner"}


def clues_in(source: str) -> Clues:
    """For a caller that has no syntax tree. Generation tags, which plain Jinja lacks, are read as a scope."""
    environment = Environment(extensions=[loopcontrols, _GenerationTags], trim_blocks=True, lstrip_blocks=True)
    return mine(environment.parse(source))


class _GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def mine(tree: nodes.Template) -> Clues:
    clues = Clues()
    compared: dict[str, list[Any]] = defaultdict(list)
    aliases: list[tuple[str, str]] = []
    assigned: dict[str, list[Any]] = defaultdict(list)
    for node in walk(tree):
        if (key := key_read(node)) is not None:
            clues.keys.append(key)
            clues.structure_keys.append(key)
        match node:
            case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
                clues.literals.append(text)
            case nodes.Compare():
                _mine_comparison(node, clues, compared)
            case nodes.Call(node=nodes.Getattr(attr=method)) if method in _TEXT_METHODS and node.args:
                clues.needles += strings_in(node.args[0])
                clues.replaced += strings_in(node.args[0]) if method == "replace" else []
            case nodes.Filter(name="replace") if node.args:
                clues.needles += strings_in(node.args[0])
                clues.replaced += strings_in(node.args[0])
            case nodes.Filter(name="selectattr" | "rejectattr", args=[nodes.Const(value=str(key)), *rest]):
                clues.keys.append(key)
                compared[key] += constants_in(rest[1]) if len(rest) > 1 else []
            case nodes.Filter(name="default" | "d") if node.args and (subject := subject_of(node)):
                compared[subject] += constants_in(node.args[0])
            case nodes.Const(value=int(number)) if not isinstance(number, bool):
                clues.numbers.append(number)
            case nodes.Mul(left=nodes.Const(value=int(left)), right=nodes.Const(value=int(right))):
                clues.numbers.append(left * right)
            case nodes.Assign(target=nodes.Name(name=name) | nodes.NSRef(attr=name)):
                assigned[name] += constants_in(node.node)
                aliases += ((name, source) for source in sources_of(node.node) if source != name)
    for name in _tested_names(tree):
        clues.needles += (value for value in assigned.get(name, ()) if isinstance(value, str) and 0 < len(value) < 80)
    used_as_values = set(_value_names(tree))
    for name, source in reversed(aliases):
        compared[source] += compared.get(name, [])
        used_as_values |= {source} if name in used_as_values else set()
    clues.compared = {name: values for name, values in compared.items() if values}
    clues.variables = list(_free_names(tree, set()))
    for loop in tree.find_all(nodes.For):
        carried = (name for name in _carried(loop) if _may_show(tree, name))
        (clues.carried_over_parts if subject_of(loop.iter) == "content" else clues.carried).extend(carried)
    clues.message_keys = list(_message_keys(tree))
    uses = (it.iter if isinstance(it, nodes.For) else it for it in tree.find_all((nodes.Output, nodes.For)))
    clues.used_variables = [it.name for use in uses for it in walk(use) if isinstance(it, nodes.Name)]
    # A name that the template sets for itself, and never asks about, is not meant for the caller.
    asked_about = {subject_of(it.node) for it in tree.find_all((nodes.Test, nodes.Filter))}
    own = {it.target.name for it in tree.find_all(nodes.Assign) if isinstance(it.target, nodes.Name)} - asked_about
    clues.flags = [name for name in clues.variables if name not in used_as_values | own]
    return merge([clues])


def _carried(loop: nodes.For) -> Iterator[str]:
    """A position in a loop is left out: it says where a message is, and not what it holds."""
    kept = set()
    over_parts = (it for it in loop.find_all(nodes.For) if subject_of(it.iter) == "content")
    inner = {id(node) for it in over_parts for node in it.find_all(nodes.Assign)}
    for node in (it for it in loop.find_all(nodes.Assign) if id(it) not in inner):
        match node:
            case nodes.Assign(target=nodes.NSRef(attr=name), node=nodes.Add(right=nodes.Const(value=int()))):
                yield name
            case nodes.Assign(target=nodes.NSRef(attr=name), node=value) if not isinstance(value, nodes.Const):
                kept.add(name)
    for test in loop.find_all(nodes.Compare):
        sides = (test.expr, test.ops[0].expr)
        is_position = any(key_read(it) in ("index", "index0") for it in sides)
        if test.ops[0].op in ("eq", "ne") and not is_position and not any(isinstance(it, nodes.Const) for it in sides):
            yield from kept.intersection(map(key_read, sides))


def _may_show(node: nodes.Node, name: str) -> bool:
    """Whether an attribute of a namespace is read for more than to count on, or to refuse a conversation."""
    match node:
        case nodes.Assign(target=nodes.NSRef(attr=target)) if target == name:
            return False
        case nodes.If(body=[nodes.Output(nodes=[nodes.Call(node=nodes.Name(name="raise_exception"))])]):
            return any(_may_show(it, name) for it in (*node.elif_, *node.else_))
        case nodes.Getattr(node=nodes.Name(name="loop")):
            return False
    return key_read(node) == name or any(_may_show(it, name) for it in node.iter_child_nodes())


def _mine_comparison(node: nodes.Compare, clues: Clues, compared: dict[str, list[Any]]) -> None:
    left = node.expr
    for operand in node.ops:
        right = operand.expr
        if operand.op in ("in", "notin") and isinstance(left, nodes.Const):
            clues.needles += strings_in(left)
            clues.keys += (text for text in strings_in(left) if text.isidentifier())
            if subject := subject_of(right):
                compared[subject] += strings_in(left)
                clues.containers.append(subject)
        for subject_node, other in ((left, right), (right, left)):
            constants = constants_in(other)
            if (subject := subject_of(subject_node)) and subject_node is not other:
                compared[subject] += constants
        left = right


def _message_keys(tree: nodes.Template) -> Iterator[str]:
    keys_by_holder: dict[str, list[str]] = defaultdict(list)
    for node in tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Call)):
        holder: Any = node.node.node if isinstance(node, nodes.Call) and key_read(node) else node.node  # type: ignore[attr-defined]
        if isinstance(holder, nodes.Name) and (key := key_read(node)):
            keys_by_holder[holder.name].append(key)
    return (key for keys in keys_by_holder.values() if "role" in keys for key in keys)


def _free_names(node: nodes.Node, bound: set[str]) -> Iterator[str]:
    """Names read before anything in the source sets them."""
    match node:
        case nodes.Name(ctx="load") if node.name not in bound | _PROVIDED | _GLOBALS:
            yield node.name
        case nodes.Name(ctx="store" | "param"):
            bound.add(node.name)
        case nodes.Assign():
            yield from _free_names(node.node, bound)
            yield from _free_names(node.target, bound)
        case nodes.Template():
            bound.update(macro.name for macro in node.find_all(nodes.Macro))
            for child in node.body:
                yield from _free_names(child, bound)
        case _:
            inner = set(bound) if isinstance(node, nodes.Macro) else bound
            for child in node.iter_child_nodes():
                yield from _free_names(child, inner)


def _tested_names(tree: nodes.Template) -> Iterator[str]:
    """Variables that a text or a name is compared with or searched for. The constants in them are needles too."""
    for node in walk(tree):
        if isinstance(node, nodes.Compare):
            sides = [node.expr, *(operand.expr for operand in node.ops)]
            if any(subject_of(side) in ("content", "text", "name", "arguments") for side in sides):
                yield from (side.name for side in sides if isinstance(side, nodes.Name))
        elif isinstance(node, nodes.Call) and key_read(node.node) in _TEXT_METHODS:
            yield from (argument.name for argument in node.args[:1] if isinstance(argument, nodes.Name))


def _value_names(tree: nodes.Template) -> Iterator[str]:
    for node in walk(tree):
        operands: list[Any] = []
        if isinstance(node, nodes.Output | nodes.Add | nodes.Concat | nodes.Getattr | nodes.Getitem):
            operands = list(node.iter_child_nodes())
        elif isinstance(node, nodes.Operand) and node.op in ("in", "notin"):
            operands = [node.expr]
        elif isinstance(node, nodes.For):
            operands = [node.iter]
        elif isinstance(node, nodes.Filter) and node.name not in ("default", "d"):
            operands = [node.node]
        yield from (operand.name for operand in operands if isinstance(operand, nodes.Name))


def walk(node: nodes.Node) -> Iterator[nodes.Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(list(node.iter_child_nodes()))


def field_read(node: nodes.Node) -> tuple[nodes.Expr, str] | None:
    """The holder and the key, for `holder.key`, `holder['key']` and `holder.get('key')`."""
    match node:
        case nodes.Call(node=nodes.Getattr(node=holder, attr="get"), args=[nodes.Const(value=str(key)), *_]):
            return holder, key
        case nodes.Getattr(node=holder, attr=key) | nodes.Getitem(node=holder, arg=nodes.Const(value=str(key))):
            return holder, key
    return None


def key_read(node: nodes.Node) -> str | None:
    return read[1] if (read := field_read(node)) else None


def subject_of(node: nodes.Node | None) -> str | None:
    """The key or variable that an expression is about, seen through filters and string methods."""
    if node is None:
        return None
    if (key := key_read(node)) is not None:
        return key
    match node:
        case nodes.Name():
            return node.name
        case nodes.Filter() if node.name not in ("length", "count"):
            return subject_of(node.node)
        case nodes.Call(node=nodes.Getattr(node=inner)):
            return subject_of(inner)
    return None


def sources_of(node: nodes.Node | None) -> Iterator[str]:
    if isinstance(node, nodes.CondExpr):
        yield from (*sources_of(node.expr1), *sources_of(node.expr2))
    elif isinstance(node, nodes.Or):
        yield from (*sources_of(node.left), *sources_of(node.right))
    elif subject := subject_of(node):
        yield subject


def constants_in(node: nodes.Node) -> list[Any]:
    if isinstance(node, nodes.List | nodes.Tuple):
        return [item.value for item in node.items if isinstance(item, nodes.Const)]
    if isinstance(node, nodes.Dict):
        return [pair.key.value for pair in node.items if isinstance(pair.key, nodes.Const)]
    return [node.value] if isinstance(node, nodes.Const) else []


def strings_in(node: nodes.Node) -> list[str]:
    return [value for value in constants_in(node) if isinstance(value, str) and value]
