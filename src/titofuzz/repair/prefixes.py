"""Repairs that make a turn render the same when something follows it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from jinja2 import nodes

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, make_result, reasoning_of, say, text_of
from titofuzz.data.rendering import Place, Render
from titofuzz.format.dialect import Support
from titofuzz.format.markers import any_of
from titofuzz.format.marks import MARK, between, mark
from titofuzz.models.model import Model
from titofuzz.models.tracing import trace
from titofuzz.repair import samples
from titofuzz.repair.layout import Line, original, rewritten
from titofuzz.repair.outline import Outline, message_of
from titofuzz.repair.replies import Labelled
from titofuzz.repair.source import Edit, NoEditError, Source, Stretch, edited, walk
from titofuzz.repair.steps import Ask, Step, Task, is_same, natural
from titofuzz.repair.switchboard import Option, Switchboard, dropping, fits, replacing
from titofuzz.repair.variants import Variant

_ANSWER = mark("answer")
_MAX_EDITS = 4


@dataclass(frozen=True)
class _Goal:
    """A kind of turn, and what follows it."""

    model: Model
    is_call: bool

    def applies_to(self, message: Message) -> bool:
        return bool(calls_of(message)) if self.is_call else message["role"] == "assistant"

    def answered(self, closed: Case) -> Case:
        results = [make_result(call, _ANSWER) for call in calls_of(closed.messages[-1])]
        answers = (
            results if self.is_call else [*results, *[say("assistant", "a")] * bool(results), say("user", _ANSWER)]
        )
        return closed.with_messages([*closed.messages, *map(self.model.dialect.express_message, answers)])

    def is_rewritten(self, render: Render, closed: Case) -> bool:
        before, after = render(closed), render(self.answered(closed), True)
        # Some templates end the last turn in another token than the earlier ones, which is not about reasoning.
        kept = before.text if self.is_call else before.text.removesuffix(self.model.framing(closed.kwargs).tail)
        return before.ok and after.ok and not after.text.startswith(kept)

    def is_unsound(self, render: Render, case: Case, prompt: bool) -> bool:
        turns = (at for at, message in enumerate(case.messages) if self.applies_to(message))
        return any(self.is_rewritten(render, case.upto(at + 1)) for at in turns)


def tool_prefix(task: Task) -> Step | None:
    model = task.model
    if not model.dialect.calls is model.dialect.results is Support.SUPPORTED:
        return None
    summary = "render a call the same when its result follows"
    return _keep(task, _Goal(model, True), summary, "appending a tool result rewrites the turn before it")


def keep_reasoning(task: Task) -> Step | None:
    if not task.model.dialect.reasoning.usable:
        return None
    summary = "keep the reasoning of earlier turns"
    return _keep(task, _Goal(task.model, False), summary, "a later user turn rewrites the reasoning before it")


def _keep(task: Task, goal: _Goal, summary: str, fault: str) -> Step | None:
    screen = _Screen(task, goal)
    if not screen.broken:
        return None
    best, source = None, Source(task.text)
    for start, tests in [(source, []), *_with_text_moved(task, source, screen.broken)][::-1]:
        variant = _with_conditions_edited(task.model, start, tests, screen)
        left = len(screen.unmended(variant.render))
        if left < (best[0] if best else len(screen.broken)) and screen.is_harmless(variant.render):
            best = left, variant
        if best and not best[0]:
            break
    if best is None:
        raise NoEditError(f"{fault}, and no change of a condition or of the order of two blocks keeps it")
    return Step(summary, best[1], goal.is_unsound)


class _Screen:
    def __init__(self, task: Task, goal: _Goal) -> None:
        model = self._model = task.model
        self.goal = goal
        self._endings = any_of([*model.closers, *map(model.token_text, model.stop_ids)])
        odd_orders = (samples.sample(model, shape, reasoning=it) for shape in ("uaa", "uau") for it in (False, True))
        cases = [*samples.tool_loops(model), *samples.chats(model), *samples.switched(model), *odd_orders]
        turns = (
            it.upto(at + 1) for it in cases for at, message in enumerate(it.messages) if message["role"] == "assistant"
        )
        self._turns = samples.distinct(turns)
        ours = [it for it in self._turns if goal.applies_to(it.messages[-1])]
        self.broken = [it for it in ours if goal.is_rewritten(model.render, it)]
        self._kept = [it for it in ours if it not in self.broken]
        asks = [*natural(cases), *((it, True) for it in cases[-4:]), *((goal.answered(it), True) for it in ours)]
        asks += ((it.upto(-1), True) for it in self._turns)
        self._asks: list[Ask] = [*asks, *natural(ours)] if self.broken else []
        self._sound = [*task.guarded, *(ask for ask in self._asks if not goal.is_unsound(model.render, *ask))]

    def unmended(self, render: Render) -> list[Case]:
        return [it for it in self.broken if not self.is_mended(render, it)]

    def is_mended(self, render: Render, closed: Case) -> bool:
        """The turn is kept, and the prompt after the answer ends as it does after the simplest such turn."""
        ending = between(self._model.render(self.simplest(closed), True).text, _ANSWER)
        after = render(self.goal.answered(closed), True)
        is_kept = after.ok and render(closed).ok and not self.goal.is_rewritten(render, closed)
        return is_kept and between(after.text, _ANSWER) == ending

    def simplest(self, closed: Case) -> Case:
        """Answered, and with no text beside any call."""
        messages = [it | {"content": ""} if calls_of(it) and text_of(it) else it for it in closed.messages]
        return self.goal.answered(self._model.dialect.express(closed.with_messages(messages)))

    def is_harmless(self, render: Render) -> bool:
        old = self._model.render
        return (
            all(is_same(old(*ask), render(*ask)) for ask in self._sound)
            and not any(self.goal.is_rewritten(render, it) for it in self._kept)
            and all(_extends_prompt(render, it) for it in self._turns if _extends_prompt(old, it))
            and all(self._loses_nothing(old, render, ask) for ask in self._asks)
        )

    def changed_prompts(self, render: Render) -> int:
        return sum(not is_same(self._model.render(*ask), render(*ask)) for ask in self._asks if ask[1])

    def _loses_nothing(self, old: Render, new: Render, ask: Ask) -> bool:
        before, after = old(*ask), new(*ask)
        stops = self._endings
        keeps_stop = ask[1] or not stops.search(MARK.split(before.text)[-1]) or stops.search(MARK.split(after.text)[-1])
        return (
            before.ok == after.ok and bool(keeps_stop) and {*MARK.findall(before.text)} <= {*MARK.findall(after.text)}
        )


def _extends_prompt(render: Render, closed: Case) -> bool:
    return render(closed).text.startswith(render(closed.upto(-1), True).text)


def _with_conditions_edited(model: Model, source: Source, tests: list[str], screen: _Screen) -> Variant:
    """Adds the edit that mends the most and changes the fewest prompts, for as long as one helps."""
    start = Variant(model, source.text)
    left = screen.unmended(start.render)
    suspects = {place for closed in left[:6] + left[-2:] for place in _suspects(start, screen, closed)}
    options = [it for test in _conditions(source, suspects) for it in _mutations(source, test, screen.goal, tests)]
    if not options:
        return start
    board, chosen = Switchboard(model, source, options), list[Option]()
    while left and len(chosen) < _MAX_EDITS:
        ranked = []
        for option in (it for it in board.options if fits(it, chosen)):
            render = board.render([*chosen, option])
            if any(screen.is_mended(render, it) for it in (left[0], left[len(left) // 2], left[-1])):
                ranked.append((screen.unmended(render), screen.changed_prompts(render), option))
        ranked.sort(key=lambda it: (len(it[0]), it[1], not it[2].code.endswith(tuple(tests)), it[2].edit.growth))
        helpful = (it for it in ranked if len(it[0]) < len(left) and screen.is_harmless(board.render([*chosen, it[2]])))
        if (best := next(helpful, None)) is None:
            break
        left = best[0]
        chosen.append(best[2])
    return Variant(model, edited(source.text, (it.edit for it in chosen))) if chosen else start


def _suspects(variant: Variant, screen: _Screen, closed: Case) -> Iterator[Place]:
    """The conditions that go another way once the turn is answered, or for the text beside its calls."""

    def decisions(case: Case, prompt: bool) -> dict[Place, list[int]]:
        traced, by_place = trace(variant.renderer, case, prompt), defaultdict[Place, list[int]](list)
        for branch in traced.decisions:
            place, outcome = traced.template.branches[branch]
            by_place[place] += [branch] * (outcome != "loop")
        return by_place

    after = decisions(screen.goal.answered(closed), True)
    for other in (decisions(closed, False), decisions(screen.simplest(closed), True)):
        yield from (place for place, taken in other.items() if after[place][: len(taken)] != taken)


def _conditions(source: Source, places: set[Place]) -> Iterator[nodes.Node]:
    """The tests in the tags at these places."""
    line_starts = [0, *(at + 1 for at, character in enumerate(source.text) if character == "\n")]
    starts = {line_starts[place.line - 1] + place.column for place in places}
    for node in walk(source.tree):
        if isinstance(node, nodes.If | nodes.CondExpr) and source.stretch(node.test):
            tag = source.tag_around(source.place(node.test).start)
            if any(tag.start <= start < tag.end for start in starts):
                yield node.test


def _mutations(source: Source, test: nodes.Node, goal: _Goal, tests: Sequence[str]) -> Iterator[Option]:
    """The test, or a part of it, taken out or made to depend on whether the turn has calls."""
    code, parent = source.code(test), source.parent(test)
    calls = f"{message_of(source, test) or 'messages[-1]'}.tool_calls"
    tight = f"({code})" if isinstance(test, nodes.Or | nodes.CondExpr) and not source.is_bracketed(test) else code
    for conjunct in [*tests, *[f"not {calls}"] * goal.is_call]:
        yield replacing(source, test, f"{tight} and {conjunct}", is_loose=isinstance(parent, nodes.Not))
    if goal.is_call:
        yield replacing(source, test, f"{code} or {calls}", is_loose=isinstance(parent, nodes.Not | nodes.And))
    if dropped := dropping(source, test):
        yield dropped
    elif not goal.is_call and not isinstance(parent, nodes.Not):
        # A variable, so that the old behaviour is still there for whoever serves the model.
        yield replacing(source, test, f"{code} or keep_reasoning | default(true)")
        yield replacing(source, test, f"{tight} and not keep_reasoning | default(true)")
    if isinstance(test, nodes.And | nodes.Or | nodes.Not):
        for operand in filter(source.stretch, test.iter_child_nodes()):
            yield from _mutations(source, operand, goal, tests)


def _with_text_moved(task: Task, source: Source, broken: list[Case]) -> Iterator[tuple[Source, list[str]]]:
    """For a template that writes a call's results first and the text beside the call after them.

    With each version come the tests of the branches that the text was not moved past. A later condition may need them.
    """
    goal = _Goal(task.model, True)
    closed = next((it for it in broken if text_of(it.messages[-1]) and not reasoning_of(it.messages[-1])), None)
    if closed is None or not calls_of(closed.messages[-1]):
        return
    case, preamble = goal.answered(closed), text_of(closed.messages[-1])
    text = task.model.render(case).text
    for body in Outline(source, task.model, [Labelled(case, text, bytes(len(text)))], False).bodies:
        written = ["".join(it.text for it in part.writings) for part in body.parts]
        for results, reply in product(range(len(written)), repeat=2):
            if results < reply and _ANSWER in written[results] and preamble in written[reply]:
                ahead, block = (
                    body.parts[results],
                    Stretch(body.parts[results + 1].unit.start, body.parts[reply].unit.end),
                )
                taken = [any(it.text for part in branch.parts for it in part.writings) for branch in ahead.branches]
                yield _moved(source, block, ahead.node, taken.index(True) if True in taken else 0)


def _moved(source: Source, block: Stretch, past: nodes.Node, branch: int) -> tuple[Source, list[str]]:
    """If the results come from an `elif`, the block goes in front of that alone, and the `if` is split there."""
    moved, target = Line(source.text[slice(*block)], is_original=True), source.unit_of(past)
    removal = Edit(target.end, block.end, "")
    if not isinstance(past, nodes.If) or not 0 < branch <= len(past.elif_):
        return Source(edited(source.text, [rewritten(source, target, [moved, original(source, target)]), removal])), []
    *skipped, test = (source.operand(it.test) for it in [past, *past.elif_][: branch + 1])
    reopening = Line(f"{{% if {' and '.join([*(f'not {it}' for it in skipped), test])} %}}")
    tag = source.tag_around(source.place(past.elif_[branch - 1].test).start)
    return Source(
        edited(source.text, [rewritten(source, tag, [Line("{% endif %}"), moved, reopening]), removal])
    ), skipped
