"""Puts `{% generation %}` tags around exactly what the model writes.

Where each part of the template writes either prompt or reply, the tags go around those parts, and a string is cut
where the header ends. Where they are entangled, the turn is captured with `set` and cut as text. The smaller edit wins.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby, pairwise, product
from typing import NamedTuple

from jinja2 import nodes

from titofuzz.errors import LoadError
from titofuzz.models.model import Model
from titofuzz.repair import samples
from titofuzz.repair.cutting import cutting_lines
from titofuzz.repair.layout import Line, original, removals, rewritten
from titofuzz.repair.outline import Body, Outline, Part, Writing
from titofuzz.repair.replies import Labelled, Want, labelled
from titofuzz.repair.source import Edit, NoEditError, Source, Stretch, edited, walk
from titofuzz.repair.steps import Step, Task, is_same, natural
from titofuzz.repair.variants import Variant

_OPEN, _CLOSE = "{% generation %}", "{% endgeneration %}"
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}")
_LINE_COST = 8
_CAPTURE_COST = 60
"""In characters. Tags in plain sight are easier to review than a turn that is cut afterwards."""
_RISK_COST = 1_000
"""For a plan that may be wrong on a branch that no example reached."""


class _Wrap(NamedTuple):
    body: Body
    first: int
    last: int
    opening: Sequence[Line]
    closing: Sequence[Line]
    extra_cost: int = 0


type _Plan = list[_Wrap]


def generation_tags(task: Task) -> Step | None:
    model = task.model
    if not model.dialect.shows_replies or model.dialect.other_task:
        return None
    chats, loops, switched, explored = (
        [example for case in cases if (example := labelled(model, case))]
        for cases in (
            samples.chats(model),
            samples.tool_loops(model),
            samples.switched(model),
            samples.explored(task.explored),
        )
    )
    loops += (example for case, _ in task.guarded if (example := labelled(model, samples.marked(case))))
    if not chats:
        raise NoEditError("no generation tags were placed, since the finished turn does not show where a reply starts")
    current = Variant(model, task.text) if model.templates["default"].has_generation_tags else None
    # Tags that are right on common conversations are worth having where none are right on all. The proof decides.
    tiers = [[*chats, *loops, *switched, *explored], [*chats, *loops, *switched], [*chats, *loops], chats]
    for examples in {len(tier): tier for tier in tiers}.values():
        if current and _has_right_tags(current, examples):
            return None
        for variant in _tagged_versions(model, task.text, examples):
            asks = [*task.guarded, *natural(samples.awkward(model)), *natural(it.case for it in examples)]
            if all(is_same(model.render(*ask), variant.render(*ask)) for ask in asks):
                summary = f"{'move the' if current else 'put'} generation tags around each reply and its stop token"
                return Step(summary, variant, lambda *_: False)
    raise NoEditError("no place was found for generation tags: the template does not write its turns one at a time")


def _has_right_tags(variant: Variant, examples: Sequence[Labelled]) -> bool:
    spans = (variant.renderer.generation_spans(it.case) for it in examples)
    return all(found is not None and it.agrees_with(found) for it, found in zip(examples, spans, strict=True))


def _tagged_versions(model: Model, text: str, examples: Sequence[Labelled]) -> Iterator[Variant]:
    """Templates whose tags are right on the examples, the better first."""
    source = _without_tags(Source(text))
    for split_outputs in (True, False):
        plan = _Planner(Outline(source, model, examples, split_outputs), model).plan()
        try:
            variant = plan and Variant(model, edited(source.text, _edits(source, plan)))
        except LoadError:
            continue
        if variant and _has_right_tags(variant, examples):
            yield variant


def _without_tags(source: Source) -> Source:
    def skeleton(it: Source) -> str:
        """Every token but the tags' own, which is all that decides what is rendered."""
        tags = [Stretch(*match.span()) for match in _tags_in(it)]
        kept = (token for token in it.tokens if not any(tag.start <= token.start < tag.end for tag in tags))
        return "".join(it.text[token.start : token.end] for token in kept)

    while tags := _tags_in(source):
        # The last tag that opens is closed by the one after it.
        opening = max(at for at, match in enumerate(tags) if not match[1])
        ways = product(*(removals(source, Stretch(*match.span())) for match in tags[opening : opening + 2]))
        versions = (Source(edited(source.text, way)) for way in ways)
        wanted = skeleton(source)
        source = next(it for it in versions if skeleton(it) == wanted)
    return source


def _tags_in(source: Source) -> list[re.Match[str]]:
    starts = (it.start for it in source.tokens if it.kind == "block_begin")
    return [match for start in starts if (match := _GENERATION_TAG.match(source.text, start))]


class _Planner:
    def __init__(self, outline: Outline, model: Model) -> None:
        self.outline, self.source, self.model = outline, outline.source, model
        self._plan_for = cache(self._best_plan)

    def plan(self) -> _Plan | None:
        return self._plan_for(self.outline.root)

    def _best_plan(self, body: Body) -> _Plan | None:
        replying = [at for at, part in enumerate(body.parts) if _has(part.writings, Want.REPLY)]
        if not replying:
            return []
        first, last = replying[0], replying[-1]
        # What stands between the header and the reply, and wrote nothing in the examples, is the reply's too.
        header = max((at for at in range(first) if any(it.text for it in body.parts[at].writings)), default=first)
        first = next((at for at in range(header + 1, first) if _may_write(body.parts[at].node)), first)
        plans = [self._direct(body, first, last, descend) for descend in (True, False)]
        plans.append(self._captured(body, first, last))
        return min((plan for plan in plans if plan is not None), key=_cost, default=None)

    def _direct(self, body: Body, first: int, last: int, descend: bool) -> _Plan | None:
        """`descend` prefers tags in the branches of a statement to a test of the role around it."""
        plan: _Plan = []
        runs: list[tuple[str, int, int]] = []
        is_open = False
        for at, part in enumerate(body.parts[first : last + 1], first):
            if not _has(part.writings, Want.REPLY) and at > first:
                is_open = is_open and not _has(part.writings, Want.PROMPT)
                continue
            guard = self._guard(part.writings)
            inside = self._inside(part) if guard is None or (guard and descend) else None
            if inside is not None:
                plan += inside
            elif guard is None:
                rest = self._captured(body, at, last) if at > first else None
                return _together([plan, *(self._wrapped(body, *run) for run in runs), rest])
            elif is_open and runs[-1][0] == guard:
                runs[-1] = (guard, runs[-1][1], at)
            else:
                runs.append((guard, at, at))
            is_open = inside is None
        return _together([plan, *(self._wrapped(body, *run) for run in runs)])

    def _inside(self, part: Part) -> _Plan | None:
        plan = _together([self._plan_for(branch) for branch in part.branches]) if part.branches else None
        is_reply_only = all(Want.REPLY in it.wants for it in part.writings if it.text)
        if plan and is_reply_only and any(map(_is_unreached, part.branches)):
            return [plan[0]._replace(extra_cost=plan[0].extra_cost + _RISK_COST), *plan[1:]]
        return plan

    def _guard(self, writings: list[Writing]) -> str | None:
        """The condition under which these are replies: empty if they always are, and None if there is none."""
        replies = [it for it in writings if Want.REPLY in it.wants]
        return None if _has(replies, Want.PROMPT) else self._separating(writings)

    def _separating(self, writings: list[Writing]) -> str | None:
        replies = {it.guards for it in writings if Want.REPLY in it.wants}
        prompts = {it.guards for it in writings if Want.PROMPT in it.wants and Want.REPLY not in it.wants}
        guards = (it for it in self.outline.guards if all(it in held for held in replies))
        return next((it for it in guards if not any(it in held for held in prompts)), None) if prompts else ""

    def _wrapped(self, body: Body, guard: str, first: int, last: int) -> _Plan | None:
        """A tag opens a scope, so it is closed and opened again around a `set` whose value is needed later."""
        parts = body.parts[first : last + 1]
        if not _has(body.writings(first, last), Want.REPLY):
            return []
        if (at := self._escaping(body, first, last)) is not None:
            inside = self._inside(body.parts[at]) if _has(body.parts[at].writings, Want.REPLY) else []
            sides = (self._wrapped(body, guard, *_writers(body, *it)) for it in ((first, at - 1), (at + 1, last)))
            return _together([inside, *sides])
        if not guard:
            return [_Wrap(body, first, last, [Line(_OPEN)], [Line(_CLOSE)])]
        plans = [self._captured(body, first, last)]
        if parts[0].unit == parts[-1].unit and isinstance(parts[0].node, nodes.Expr):
            copy = _line_of(self.source, parts)._replace(depth=1, is_original=False)
            closing = [Line(_CLOSE, 1), Line("{% else %}"), copy, Line("{% endif %}")]
            plans.append([_Wrap(body, first, last, [Line(f"{{% if {guard} %}}"), Line(_OPEN, 1)], closing)])
        return min(filter(None, plans), key=_cost, default=None)

    def _captured(self, body: Body, first: int, last: int) -> _Plan | None:
        parts, writings = body.parts[first : last + 1], body.writings(first, last)
        guard, name = self._separating(writings), self.source.fresh_name("turn")
        if guard is None or any(_jumps(part.node) for part in parts):
            return None
        replies = [it for it in writings if Want.REPLY in it.wants]
        lines = cutting_lines(name, replies, self.outline, self.model)
        if lines is None:
            return None
        if guard:
            inner = [it._replace(depth=it.depth + 1) for it in lines]
            otherwise = [Line("{% else %}"), Line(f"{{{{ {name} }}}}", 1), Line("{% endif %}")]
            lines = [Line(f"{{% if {guard} %}}"), *inner, *otherwise]
        cost = _CAPTURE_COST + _RISK_COST * (self._escaping(body, first, last) is not None)
        return [_Wrap(body, first, last, [Line(f"{{% set {name} %}}")], [Line("{% endset %}"), *lines], cost)]

    def _escaping(self, body: Body, first: int, last: int) -> int | None:
        """The first part of a run that leaves the loop, or sets a variable which is read after the run."""
        later = [part.node for part in body.parts[last + 1 :]]
        node = body.parts[last].node
        for parent in self.source.ancestors(node):
            if isinstance(parent, nodes.For):
                later += _after(parent.body, node)
                break
            for branch in (getattr(parent, name, []) for name in ("body", "else_")):
                later += _after(branch, node)
            node = parent
        read = {it.name for node in later for it in walk(node) if isinstance(it, nodes.Name) and it.ctx == "load"}
        parts = enumerate(body.parts[first : last + 1], first)
        return next((at for at, it in parts if _jumps(it.node) or not read.isdisjoint(_assigned(it.node))), None)


def _has(writings: list[Writing], want: Want) -> bool:
    return any(want in it.wants for it in writings)


def _together(plans: Sequence[_Plan | None]) -> _Plan | None:
    return None if None in plans else [wrap for plan in plans for wrap in plan or ()]


def _cost(plan: _Plan) -> int:
    lines = (line for wrap in plan for line in (*wrap.opening, *wrap.closing))
    return sum(len(line.text) + _LINE_COST for line in lines) + sum(wrap.extra_cost for wrap in plan)


def _writers(body: Body, first: int, last: int) -> tuple[int, int]:
    """The run without the statements at its ends that write nothing."""
    writers = [at for at in range(first, last + 1) if _may_write(body.parts[at].node)]
    return (writers[0], writers[-1]) if writers else (0, -1)


def _may_write(node: nodes.Node) -> bool:
    match node:
        case nodes.Call(node=nodes.Name(name="raise_exception")) | nodes.Assign() | nodes.AssignBlock() | nodes.Macro():
            return False
        case nodes.Expr():
            return True
        case nodes.If() | nodes.For():
            return any(map(_may_write, node.iter_child_nodes(only=["body", "elif_", "else_"])))
    return any(map(_may_write, node.iter_child_nodes()))


def _is_unreached(branch: Body) -> bool:
    return any(_may_write(part.node) and not part.writings for part in branch.parts)


def _after(statements: list[nodes.Node], node: nodes.Node) -> list[nodes.Node]:
    return next((statements[at + 1 :] for at, it in enumerate(statements) if it is node), [])


def _in_same_scope(node: nodes.Node) -> Iterator[nodes.Node]:
    yield node
    if isinstance(node, nodes.If):
        yield from (it for child in node.iter_child_nodes(exclude=["test"]) for it in _in_same_scope(child))


def _jumps(node: nodes.Node) -> bool:
    return any(isinstance(it, nodes.Break | nodes.Continue) for it in _in_same_scope(node))


def _assigned(node: nodes.Node) -> set[str]:
    statements = list(_in_same_scope(node))
    targets = (it.target for it in statements if isinstance(it, nodes.Assign | nodes.AssignBlock))
    macros = (it.name for it in statements if isinstance(it, nodes.Macro))
    return {*macros, *(it.name for target in targets for it in walk(target) if isinstance(it, nodes.Name))}


def _line_of(source: Source, parts: Sequence[Part]) -> Line:
    """Neighbouring parts of one output tag or piece of data, as a tag or data of their own."""
    first, last = parts[0], parts[-1]
    code = first.quote_before + source.text[first.stretch.start : last.stretch.end] + last.quote_after
    return Line(code, is_data=True) if isinstance(first.node, nodes.TemplateData) else Line(f"{{{{ {code} }}}}")


def _edits(source: Source, plan: _Plan) -> Iterator[Edit]:
    openings = {wrap.body.parts[wrap.first]: wrap.opening for wrap in plan}
    closings = {wrap.body.parts[wrap.last]: wrap.closing for wrap in plan}
    for body in {wrap.body for wrap in plan}:
        for unit, group in groupby(body.parts, key=lambda part: part.unit):
            parts = list(group)
            if not any(part in openings or part in closings for part in parts):
                continue
            cuts = [at for at in range(1, len(parts)) if parts[at] in openings or parts[at - 1] in closings]
            lines: list[Line] = []
            for start, end in pairwise([0, *cuts, len(parts)]):
                opening, closing = openings.get(parts[start], ()), closings.get(parts[end - 1], ())
                line = _line_of(source, parts[start:end]) if cuts else original(source, unit)
                depth = opening[-1].depth + 1 if opening and closing and isinstance(parts[0].node, nodes.Expr) else 0
                lines += [*opening, line._replace(depth=depth), *closing]
            yield rewritten(source, unit, lines)
