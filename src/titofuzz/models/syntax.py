"""Reading the nodes of a Jinja syntax tree."""

from collections.abc import Iterator
from typing import Any

from jinja2 import nodes


def names_in(node: nodes.Node) -> set[str]:
    """The variables and keys that a piece of template reads."""
    return {name for it in walk(node) if (name := it.name if isinstance(it, nodes.Name) else key_read(it))}


def walk(node: nodes.Node) -> Iterator[nodes.Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(list(node.iter_child_nodes()))


def key_read(node: nodes.Node) -> str | None:
    match node:
        case nodes.Call(node=nodes.Getattr(attr="get"), args=[nodes.Const(value=str(key)), *_]):
            return key
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            return str(key)
    return None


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
