"""The parts of a template around which a tag can go, and what each of them wrote in some conversations."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from jinja2 import nodes, pass_context

from titofuzz.format.clues import field_read
from titofuzz.models.library import library_environment
from titofuzz.models.model import Model
from titofuzz.repair.replies import Labelled
from titofuzz.repair.source import Source, Stretch, walk

_AFTER_REPLY = "loop.previtem and loop.previtem.role == 'assistant'"
_ENDS_IN_REPLY = "messages[-1].role == 'assistant'"
_AFTER_RESULT = "{} and loop.previtem and loop.previtem.role == 'tool'"
_ONE_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_CHARACTER = re.compile(r"\\(?:x\w{2}|u\w{4}|U\w{8}|[0-7]{1,3}|.)|.", re.DOTALL)
_PROBE = "_outline_probe"


class Writing(NamedTuple):
    """What one pass through a part of the template wrote."""

    text: str
    wants: bytes
    guards: frozenset[str]
    """The conditions that held there."""


@dataclass(frozen=True, eq=False)
class Part:
    """A statement, an operand of an output, template data, or a cut of a string or of data."""

    node: nodes.Node
    stretch: Stretch
    unit: Stretch
    """The statement, `{{ }}` tag or data that it is in."""
    branches: Sequence["Body"] = ()
    quote_before: str = ""
    quote_after: str = ""
    """For a cut of a string, the quotes that its stretch lacks."""
    writings: list[Writing] = field(default_factory=list)
    """One for each pass through its body."""


@dataclass(eq=False)
class Body:
    parts: list[Part]

    def writings(self, first: int, last: int) -> list[Writing]:
        """What a run of parts wrote together."""
        passes = zip(*(part.writings for part in self.parts[first : last + 1]), strict=True)
        return [
            Writing("".join(it.text for it in run), b"".join(it.wants for it in run), run[0].guards) for run in passes
        ]


class Outline:
    """Macros and `set` blocks are not looked into: transformers misplaces a generation tag that stands in one."""

    def __init__(self, source: Source, model: Model, examples: Sequence[Labelled], split_outputs: bool) -> None:
        self.source, self._split_outputs = source, split_outputs
        self.bodies: list[Body] = []
        self._depths: list[int] = []
        self._roles: list[list[str]] = []
        self._switches = _prompt_switches(source)
        self.root, statements = self._outline(source.tree.body, 0, {})
        tests = nodes.List(self._switches)
        environment = library_environment().overlay()
        environment.filters = environment.filters | {_PROBE: pass_context(lambda _, *it: self._note(*it))}
        tree = nodes.Template([*statements, _probe(tests, -1, 0)])
        tree.set_lineno(1).set_environment(environment)
        template = environment.from_string(tree)
        self._length = 0
        self._events: list[tuple[list[Any], int, int, int]] = []
        for example in examples:
            self._length, self._events, chunks = 0, [], []
            for chunk in template.generate(model.renderer.variables(example.case, False) | _clock(model)):
                self._length += len(chunk)
                chunks.append(chunk)
            if "".join(chunks) == example.text:
                self._record(example)
        for body in self.bodies if split_outputs else ():
            body.parts = [cut for part in body.parts for cut in self._cuts(part)]

    @property
    def guards(self) -> list[str]:
        """Conditions that may tell a reply from a prompt where one part writes both, the most natural first."""
        roles = dict.fromkeys(guard for guards in self._roles for guard in guards)
        return [*roles, _AFTER_REPLY, *self.switch_guards, *map(_AFTER_RESULT.format, roles), _ENDS_IN_REPLY]

    @property
    def switch_guards(self) -> list[str]:
        return [guard for test in self._switches for guard in self._either_way(test)]

    def _either_way(self, test: nodes.Node) -> tuple[str, str]:
        code = self.source.code(test)
        operand = self.source.operand(test)
        if isinstance(test, nodes.Not) and code.startswith("not "):
            return code, code.removeprefix("not ")
        return code if isinstance(test, nodes.And) else operand, f"not {operand}"

    def _outline(
        self, statements: list[nodes.Node], depth: int, roles: dict[str, nodes.Expr]
    ) -> tuple[Body, list[nodes.Node]]:
        """The body, and its statements with a probe before each part and after the last."""
        body, number, probed = Body([]), len(self.bodies), list[nodes.Node]()
        self.bodies.append(body)
        self._depths.append(depth)
        self._roles.append(list(roles))

        def probe() -> nodes.Node:
            previous = nodes.Getattr(nodes.Name("loop", "load"), "previtem", "load") if roles else nodes.Const(None)
            return _probe(nodes.List([previous, *roles.values()]), number, len(body.parts))

        for statement in statements:
            if isinstance(statement, nodes.Output):
                for operand, unit in self._operands(statement):
                    probed += [probe(), nodes.Output([operand])]
                    body.parts.append(Part(operand, self.source.place(operand), unit))
                continue
            twin, branches = copy.copy(statement), []
            slots: list[tuple[nodes.Node, str]]
            if isinstance(twin, nodes.If):
                twin.elif_ = list(map(copy.copy, twin.elif_))
                slots = [(twin, "body"), *((link, "body") for link in twin.elif_), (twin, "else_")]
            else:
                slots = [(twin, "body")] if isinstance(twin, nodes.For) and not twin.recursive else []
            inner = roles | _role_tests(self.source, statement) if isinstance(twin, nodes.For) else roles
            for holder, name in slots:
                branch, instrumented = self._outline(getattr(holder, name), depth + 1, inner)
                setattr(holder, name, instrumented)
                branches.append(branch)
            probed += [probe(), twin]
            body.parts.append(Part(statement, self.source.place(statement), self.source.place(statement), branches))
        return body, [*probed, probe()]

    def _operands(self, output: nodes.Output) -> Iterator[tuple[nodes.Expr, Stretch]]:
        for node in output.nodes:
            operands = _joined(self.source, node) if self._split_outputs else [node]
            yield from ((operand, self.source.unit_of(node)) for operand in operands)

    def _note(self, values: list[Any], body: int, index: int) -> None:
        self._events.append((values, body, index, self._length))

    def _record(self, example: Labelled) -> None:
        *events, (outcomes, *_) = self._events
        switches = [self._either_way(test)[not outcome] for test, outcome in zip(self._switches, outcomes, strict=True)]
        switches += [_ENDS_IN_REPLY] * _is(example.case.messages[-1], "assistant")
        passes: list[tuple[int, list[tuple[int, frozenset[str]]]]] = []

        def finish(at: int) -> None:
            number, marks = passes.pop()
            parts = self.bodies[number].parts
            marks += [(at, marks[-1][1])] * (len(parts) + 1 - len(marks))  # `break` and `continue` skip the rest.
            for part, ((start, guards), (end, _)) in zip(parts, pairwise(marks), strict=True):
                part.writings.append(Writing(example.text[start:end], example.wants[start:end], guards))

        for (previous, *messages), number, index, at in events:
            while len(passes) > self._depths[number] + (index > 0):
                finish(at)
            if index == 0:
                passes.append((number, []))
            held = [guard for guard, it in zip(self._roles[number], messages, strict=True) if _is(it, "assistant")]
            held += [_AFTER_RESULT.format(it) for it in held if _is(previous, "tool")]
            held += [_AFTER_REPLY] * _is(previous, "assistant")
            passes[-1][1].append((at, frozenset([*held, *switches])))
        while passes:
            finish(len(example.text))

    def _cuts(self, part: Part) -> list[Part]:
        """A string or data in pieces, cut wherever a reply starts or ends inside it."""
        code, quote = self.source.text[slice(*part.stretch)], ""
        if isinstance(part.node, nodes.TemplateData):
            offsets = list(range(len(code) + 1))
        elif isinstance(part.node, nodes.Const) and _ONE_STRING.fullmatch(code):
            quote, inner = code[0], [it.start() for it in _CHARACTER.finditer(code, 1, len(code) - 1)]
            offsets = [0, *inner[1:], len(code)]
        else:
            return [part]
        distinct = {it.wants for it in part.writings if it.text}
        edges = {at for wants in distinct for at in range(1, len(wants)) if wants[at - 1] != wants[at]}
        if not edges or any(len(wants) != len(offsets) - 1 for wants in distinct):
            return [part]
        return [
            replace(
                part,
                stretch=Stretch(part.stretch.start + offsets[start], part.stretch.start + offsets[end]),
                quote_before=quote * (start > 0),
                quote_after=quote * (end < len(offsets) - 1),
                writings=[Writing(it.text[start:end], it.wants[start:end], it.guards) for it in part.writings],
            )
            for start, end in pairwise([0, *sorted(edges), len(offsets) - 1])
        ]


def _is(message: object, role: str) -> bool:
    return isinstance(message, dict) and message.get("role") == role


def _probe(values: nodes.Expr, body: int, index: int) -> nodes.Node:
    return nodes.ExprStmt(nodes.Filter(values, _PROBE, [nodes.Const(body), nodes.Const(index)], [], None, None))


def _clock(model: Model) -> dict[str, Any]:
    return {"strftime_now": next(iter(model.templates.values())).sandbox.globals["strftime_now"]}


def _joined(source: Source, node: nodes.Expr) -> list[nodes.Expr]:
    """The strings that an expression puts together with `+` and `~`."""
    if not isinstance(node, nodes.Add | nodes.Concat) or source.is_bracketed(node):
        return [node]
    operands = [it for child in node.iter_child_nodes() for it in _joined(source, child)]  # type: ignore[arg-type]
    is_arithmetic = any(isinstance(it, nodes.Const) and not isinstance(it.value, str) for it in operands)
    return [node] if is_arithmetic or not all(map(source.stretch, operands)) else operands


def _role_tests(source: Source, loop: nodes.Node) -> dict[str, nodes.Expr]:
    """Tests for the assistant's role in the words of this loop, each with the message that it looks at."""
    own = {name.name for name in walk(loop) if isinstance(name, nodes.Name) and name.ctx == "store"}
    tests: dict[str, tuple[str, nodes.Expr]] = {}
    unasked = tests.copy()  # For a loop that writes every message alike.
    for node in walk(loop):
        holder, key = field_read(node) or (None, None)
        match holder:
            case nodes.Name(name=name) | nodes.Getitem(node=nodes.Name(), arg=nodes.Name(name=name)):
                nearest = next(it for it in source.ancestors(node) if isinstance(it, nodes.For))
                if key == "role" and name in own and nearest is loop:
                    tests.setdefault(name, (f"{source.code(node)} == 'assistant'", holder))
                elif key == "content" and name in own and nearest is loop:
                    unasked.setdefault(name, (f"{source.code(holder)}.role == 'assistant'", holder))
    return dict((tests or unasked).values())


def message_of(source: Source, node: nodes.Node) -> str | None:
    """What the template calls the message that it is writing at this node."""
    loops = (it for it in source.ancestors(node) if isinstance(it, nodes.For))
    holders = [holder for loop in loops for holder in list(_role_tests(source, loop).values())[:1]]
    return source.code(holders[-1]) if holders else None


def _prompt_switches(source: Source) -> list[nodes.Node]:
    """The conditions that decide what the generation prompt prefills, where they read plain variables."""
    tests = {}
    for block in source.tree.find_all(nodes.If):
        if any(isinstance(it, nodes.Name) and it.name == "add_generation_prompt" for it in walk(block.test)):
            for node in (it for statement in block.body for it in walk(statement)):
                if isinstance(node, nodes.If | nodes.CondExpr) and not _may_raise(node.test):
                    tests[source.code(node.test)] = node.test
    return list(tests.values())


def _may_raise(test: nodes.Node) -> bool:
    return any(isinstance(it, nodes.Getattr | nodes.Getitem | nodes.Call | nodes.Add) for it in walk(test))
