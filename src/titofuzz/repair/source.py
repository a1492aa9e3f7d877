"""A template's syntax tree with the place of each node in its text, so that an edit leaves the rest as it was."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import Environment, nodes
from jinja2.lexer import TokenStream, ignored_tokens
from jinja2.parser import Parser

from titofuzz.models.library import library_environment

_UNPARSED = ignored_tokens | {"raw_begin", "raw_end"}
_LAYOUT = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "'": "\\'"}


class NoEditError(Exception):
    """The template has a fault, and no edit that was tried removes it. The message says so in a user's terms."""


class Stretch(NamedTuple):
    start: int
    end: int

    def overlaps(self, other: "Stretch") -> bool:
        return self.start < other.end and other.start < self.end


class Edit(NamedTuple):
    """Puts `text` in the place of a stretch, which may be empty."""

    start: int
    end: int
    text: str

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.start, self.end)

    @property
    def growth(self) -> int:
        return len(self.text) - (self.end - self.start)


class Token(NamedTuple):
    kind: str
    start: int
    end: int


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Insertions at one place keep their order."""
    pieces, done = [], 0
    for edit in sorted(edits, key=lambda it: it.stretch):
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


def quoted(text: str) -> str:
    """A Jinja string literal."""
    return "'" + "".join(_LAYOUT.get(it, it) for it in text) + "'"


def _spanning(parse: Callable[..., Any]) -> Callable[..., Any]:
    def parse_and_note(parser: "_Parser", *args: Any, **options: Any) -> Any:
        operand = args[0] if args and isinstance(args[0], nodes.Expr) else None
        known = parser.stretches.get(id(operand))
        start = known.start if known else parser.tokens[parser.stream.current.lineno].start
        node = parse(parser, *args, **options)
        parser.note(node, start, parser.stream.current.lineno - 1)
        return node

    return parse_and_note


class _Parser(Parser):
    """Each token's line number is its index, which is how a parsing method learns what it consumed."""

    def __init__(self, environment: Environment, text: str) -> None:
        super().__init__(environment, "")
        self.tokens: list[Token] = []
        self.stretches: dict[int, Stretch] = {}
        self.bracketed: set[int] = set()
        self._noted: list[Any] = []  # Keeps discarded nodes alive, or their ids would be used again.
        numbered, end = [], 0
        for _, kind, value in environment.lex(text):
            start = text.index(value, end)
            end = start + len(value)
            if kind not in _UNPARSED:
                numbered.append((len(self.tokens), kind, value))
                self.tokens.append(Token(kind, start, end if kind == "data" else start + len(value.rstrip())))
        self.stream = TokenStream(environment.lexer.wrap(numbered), None, None)

    def note(self, node: Any, start: int, last_token: int) -> None:
        self._noted.append(node)
        self.stretches[id(node)] = Stretch(start, self.tokens[last_token].end)

    def parse_statement(self) -> Any:
        start = self.tokens[self.stream.current.lineno - 1].start
        node = super().parse_statement()
        self.note(node, start, self.stream.current.lineno)
        return node

    @_spanning
    def parse_primary(self, with_namespace: bool = False) -> nodes.Expr:
        opens_bracket = self.stream.current.type == "lparen"
        node = super().parse_primary(with_namespace)
        if opens_bracket:
            self.bracketed.add(id(node))
        return node

    parse_condexpr = _spanning(Parser.parse_condexpr)
    parse_or = _spanning(Parser.parse_or)
    parse_and = _spanning(Parser.parse_and)
    parse_not = _spanning(Parser.parse_not)
    parse_compare = _spanning(Parser.parse_compare)
    parse_math1 = _spanning(Parser.parse_math1)
    parse_concat = _spanning(Parser.parse_concat)
    parse_unary = _spanning(Parser.parse_unary)
    parse_tuple = _spanning(Parser.parse_tuple)
    parse_subscript = _spanning(Parser.parse_subscript)
    parse_call = _spanning(Parser.parse_call)


class Source:
    def __init__(self, text: str) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        parser = _Parser(library_environment(), self.text)
        self.tree = parser.parse()
        self.tokens, self._stretches, self._parser = parser.tokens, parser.stretches, parser

    def stretch(self, node: nodes.Node) -> Stretch | None:
        """With the parentheses around it. None for the inner links of a chain of filters."""
        if isinstance(node, nodes.TemplateData):
            return Stretch(*self.tokens[node.lineno][1:])
        known = self._stretches.get(id(node))
        if known is None and isinstance(node, nodes.BinExpr):
            left, right = self.stretch(node.left), self.stretch(node.right)
            return left and right and Stretch(left.start, right.end)
        return known

    def place(self, node: nodes.Node) -> Stretch:
        """For a node that is sure to have a stretch: a statement, a whole expression or an operand."""
        stretch = self.stretch(node)
        if stretch is None:
            raise NoEditError("the template has an expression that cannot be edited in place")
        return stretch

    def code(self, node: nodes.Node) -> str:
        return self.text[slice(*self.place(node))]

    def is_bracketed(self, node: nodes.Node) -> bool:
        return id(node) in self._parser.bracketed

    def operand(self, node: nodes.Node) -> str:
        """Its code, fit to stand beside `and` or after `not`."""
        is_loose = isinstance(node, nodes.And | nodes.Or | nodes.CondExpr) and not self.is_bracketed(node)
        return f"({self.code(node)})" if is_loose else self.code(node)

    def tag_around(self, offset: int) -> Stretch:
        at = bisect_right(self.tokens, offset, key=lambda token: token.start)
        opening = next(it for it in reversed(self.tokens[:at]) if it.kind in ("block_begin", "variable_begin"))
        closing = next(it for it in self.tokens[at:] if it.kind in ("block_end", "variable_end"))
        return Stretch(opening.start, closing.end)

    def unit_of(self, node: nodes.Node) -> Stretch:
        """The whole statement, output tag or piece of data that a node is in, or is."""
        while not isinstance(self.parent(node), nodes.Output):
            if isinstance(node, nodes.Stmt) and (stretch := self.stretch(node)):
                return stretch
            node = next(self.ancestors(node))
        return self.place(node) if isinstance(node, nodes.TemplateData) else self.tag_around(self.place(node).start)

    @cached_property
    def _parents(self) -> dict[int, nodes.Node]:
        return {id(child): node for node in walk(self.tree) for child in node.iter_child_nodes()}

    def parent(self, node: nodes.Node) -> nodes.Node | None:
        return self._parents.get(id(node))

    def ancestors(self, node: nodes.Node) -> Iterator[nodes.Node]:
        """The nearest first."""
        while parent := self.parent(node):
            yield (node := parent)

    @cached_property
    def names(self) -> frozenset[str]:
        macros = (it.name for it in self.tree.find_all(nodes.Macro))
        return frozenset({*(it.name for it in self.tree.find_all(nodes.Name)), *macros})

    def fresh_name(self, name: str) -> str:
        while name in self.names:
            name += "_"
        return name

    def indent_at(self, offset: int) -> str | None:
        """None unless only whitespace stands before this place on its line."""
        before = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return None if before.strip() else before

    @cached_property
    def is_laid_out(self) -> bool:
        """Most statements have a line of their own, as against templates that are written on one."""
        starts = [it.start for it in self.tokens if it.kind == "block_begin"]
        return 2 * sum(self.indent_at(it) is not None for it in starts) > len(starts)

    @cached_property
    def indent_step(self) -> str:
        indents = (self.indent_at(it.start) for it in self.tokens if it.kind in ("block_begin", "variable_begin"))
        return min(filter(None, indents), key=len, default="")


def walk(node: nodes.Node) -> Iterator[nodes.Node]:
    yield node
    yield from node.find_all(nodes.Node)
