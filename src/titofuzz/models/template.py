"""A chat template, compiled for speed and with a probe on every branch."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import repeat
from types import FrameType, TracebackType
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.runtime import Context
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from titofuzz.data.rendering import Place
from titofuzz.data.report import Branch, Outcome
from titofuzz.errors import LimitError, LoadError, first_line
from titofuzz.format.clues import Clues, mine
from titofuzz.models.codegen import PROBE
from titofuzz.models.library import library_environment
from titofuzz.models.places import parse_with_places
from titofuzz.models.sandbox import FastSandbox, LightContext

MAX_SOURCE_CHARS = 1_000_000
_SURROGATE = re.compile("[\\ud800-\\udfff]")
_CONDITION = re.compile(r"\s*(\{%[-+]?\s*(el)?if\b|(and|or)\b)")
_FILENAME = "<chat template>"


class Template:
    def __init__(self, source: str, name: str | None = None) -> None:
        if len(source) > MAX_SOURCE_CHARS:
            raise LimitError(f"the template is longer than {MAX_SOURCE_CHARS:,} characters")
        try:
            library = library_environment(source)
        except TemplateSyntaxError as error:
            raise LoadError(f"Jinja syntax error on line {error.lineno}: {error.message}") from None
        except (SyntaxError, RecursionError) as error:
            raise LoadError(f"the template does not compile: {first_line(error)}") from None
        self.source, self.name = source, name
        self.lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self.reached: set[int] = set()
        """Every render adds its branches. Whoever wants to know them clears this first."""
        self.covered: set[int] = set()
        """The branches that a search has reached with valid conversations."""
        self.sandbox = FastSandbox(library, self.reached.add)
        tree, self.places = parse_with_places(library, "\n".join(self.lines))
        self.clues: Clues = mine(tree)
        if any(_SURROGATE.search(literal) for literal in self.clues.literals):
            raise LoadError("the template holds half of a surrogate pair, which no tokenizer can encode")
        captures = tree.find_all((nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock))
        self.spans_are_exact = not any(
            it.find(nodes.ExtensionAttribute) for node in captures for it in node.iter_child_nodes(only=["body"])
        )
        """No generation tag is in captured output, where transformers gets its position wrong."""
        self._needs_full_context = bool(tree.find(nodes.Block) or tree.find(nodes.EvalContextModifier))
        self._globals = defaultdict(repeat(missing).__next__, self.sandbox.globals)
        self._evaluation = nodes.EvalContext(self.sandbox)
        probes = _Probes(self.places)
        tree = probes.visit(tree).set_environment(self.sandbox)
        self.branches: dict[int, tuple[Place, Outcome]] = probes.branches
        self.has_generation_tags: bool = probes.has_generation_tags
        code = self.sandbox.compile(tree, filename=_FILENAME)
        self._compiled = self.sandbox.template_class.from_code(self.sandbox, code, self.sandbox.globals)
        lineno_of, places = self._compiled.get_corresponding_lineno, self.places
        self.place_of: Callable[[int], Place] = cache(lambda line: places[lineno_of(line)])
        """From a line of the generated Python to the template."""

    def chunks(self, variables: dict[str, Any]) -> Iterator[str]:
        if self._needs_full_context:
            context = Context(self.sandbox, self.sandbox.globals | variables, None, self._compiled.blocks)
        else:
            context = LightContext(self._evaluation, self._globals | variables)
        return self._compiled.root_render_func(context)

    def failing_place(self, traceback: TracebackType | None) -> Place | None:
        line = None
        while traceback is not None:
            if traceback.tb_frame.f_code.co_filename == _FILENAME:
                line = traceback.tb_lineno
            traceback = traceback.tb_next
        return None if line is None else self.place_of(line)

    def quote(self, place: Place, width: int = 160) -> str:
        """The line, or if that is too long, its part from the place on."""
        line = self.lines[min(place.line, len(self.lines)) - 1]
        if len(line.strip()) <= width:
            return line.strip()
        text = "…" * bool(line[: place.column].strip()) + line[place.column :].strip()
        return text if len(text) <= width else text[: width - 1] + "…"

    def owns(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename == _FILENAME

    def is_condition(self, place: Place) -> bool:
        return bool(_CONDITION.match(self.lines[min(place.line, len(self.lines)) - 1], place.column))

    def missed(self) -> list[Branch]:
        branches = (it for number, it in self.branches.items() if number not in self.covered)
        return [Branch(place.line, outcome, self.quote(place), self.name) for place, outcome in branches]


def compile_templates(chat_template: str | dict[str, str] | None) -> dict[str, Template]:
    """Of several named templates, those that transformers picks by itself."""
    if chat_template is None:
        raise LoadError("it has no chat template; supply one with --template")
    if isinstance(chat_template, str):
        return {"default": Template(chat_template)}
    if "default" not in chat_template:
        raise LoadError(f"it has no default template; choose one with --template: {', '.join(sorted(chat_template))}")
    return {name: Template(chat_template[name], name) for name in ("default", "tool_use") if name in chat_template}


class _Probes(NodeTransformer):
    """Numbers the branches: a condition reports 2n when true and 2n + 1 when false, a loop 2n on each pass."""

    def __init__(self, places: list[Place]) -> None:
        self.places = places
        self.branches: dict[int, tuple[Place, Outcome]] = {}
        self.has_generation_tags = False
        self._next = 0

    def _probe(self, test: nodes.Node, line: int, *outcomes: Outcome) -> nodes.Expr:
        first, self._next = self._next, self._next + 2
        for offset, outcome in enumerate(outcomes):
            self.branches[first + offset] = self.places[line], outcome
        return nodes.Filter(test, PROBE, [nodes.Const(first)], [], None, None, lineno=line)

    def visit_If(self, node: nodes.If | nodes.CondExpr) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.test, nodes.Const):
            node.test = self._probe(node.test, node.lineno, "true", "false")
        return node

    visit_CondExpr = visit_If

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        if node.test is not None:
            node.test = self._probe(node.test, node.lineno, "true", "false")
        node.body.insert(0, nodes.ExprStmt(self._probe(nodes.Const(True), node.lineno, "loop"), lineno=node.lineno))
        return node

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.call.node, nodes.ExtensionAttribute):
            return node
        # `{% generation %}` opens a scope. Its edges write nothing unless the spans are asked for.
        self.has_generation_tags = True
        edge = [nodes.Output([nodes.EnvironmentAttribute("span_edge")], lineno=node.lineno) for _ in "[]"]
        return nodes.Scope([edge[0], *node.body, edge[1]], lineno=node.lineno)
