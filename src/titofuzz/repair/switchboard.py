"""Tries many small edits of expressions for the price of compiling the template once."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jinja2 import nodes

from titofuzz.data.case import Case
from titofuzz.data.rendering import Render, Rendered
from titofuzz.models.model import Model
from titofuzz.repair.source import Edit, Source, Stretch, edited
from titofuzz.repair.variants import Variant

_SWITCHES = "edits_switched_on"


class Option(NamedTuple):
    """Another expression in the place of one."""

    stretch: Stretch
    code: str
    edit: Edit
    """How it is written for good, which may be neater: a test that becomes `true` is taken out of its `and`."""


def replacing(source: Source, node: nodes.Node, code: str, *, is_loose: bool = False) -> Option:
    """`is_loose` code gets parentheses unless it stands alone."""
    stretch, parent = source.place(node), source.parent(node)
    stands_alone = isinstance(parent, nodes.Output | nodes.Assign) or (
        isinstance(parent, nodes.If | nodes.For) and " if " not in code
    )
    return Option(stretch, code, Edit(*stretch, f"({code})" if is_loose and not stands_alone else code))


def dropping(source: Source, node: nodes.Node) -> Option | None:
    """Takes an operand out of its `and` or `or`."""
    parent = source.parent(node)
    if not isinstance(parent, nodes.And | nodes.Or):
        return None
    left, right = source.place(parent.left), source.place(parent.right)
    gone = (left.start, right.start) if node is parent.left else (left.end, right.end)
    return Option(source.place(node), "true" if isinstance(parent, nodes.And) else "false", Edit(*gone, ""))


def fits(option: Option, others: Iterable[Option]) -> bool:
    return not any(option.edit.stretch.overlaps(it.edit.stretch) for it in others)


class Switchboard:
    """A template that holds every option, each behind a switch."""

    def __init__(self, model: Model, source: Source, options: Sequence[Option], preamble: str = "") -> None:
        """`preamble` defines what the options call."""
        self.options = list(dict.fromkeys(options))
        self._numbers = {option: number for number, option in enumerate(self.options)}
        self._source = source
        nested = sorted({it.stretch for it in self.options}, key=lambda it: (it.start, -it.end))
        text = self._with_switches(Stretch(0, len(source.text)), nested)
        self._renderer = Variant(model, preamble + text).renderer

    def render(self, switched_on: Collection[Option]) -> Render:
        numbers = frozenset(self._numbers[it] for it in switched_on)

        def render(case: Case, prompt: bool = False) -> Rendered:
            switched = Case(case.messages, case.tools, case.kwargs | {_SWITCHES: numbers})
            return self._renderer.render_afresh(switched, prompt)

        return render

    def _with_switches(self, outer: Stretch, stretches: list[Stretch]) -> str:
        edits = []
        while stretches:
            stretch, *rest = stretches
            inner = self._with_switches(stretch, [it for it in rest if it.end <= stretch.end])
            here = (it for it in self.options if it.stretch == stretch)
            choices = "".join(f"({it.code}) if {self._numbers[it]} in {_SWITCHES} else " for it in here)
            edits.append(Edit(stretch.start - outer.start, stretch.end - outer.start, f"({choices}({inner}))"))
            stretches = [it for it in rest if it.end > stretch.end]
        return edited(self._source.text[slice(*outer)], edits)
