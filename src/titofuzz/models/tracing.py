"""A slow render that records what the template wrote, decided and read."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from types import FrameType
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Path
from titofuzz.data.rendering import Place
from titofuzz.models.renderer import Renderer
from titofuzz.models.template import Template


class Write(NamedTuple):
    text: str
    place: Place
    decisions: list[int]
    """The branches taken since the write before."""


class Read(NamedTuple):
    path: Path
    """It may end in a key that the case lacks."""
    python_line: int
    decided: int
    """How many decisions came before it."""


@dataclass
class Trace:
    template: Template
    writes: list[Write] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    decisions: list[int] = field(default_factory=list)


class _Watched(dict[str, Any]):
    """Not exactly a dict, so the compiled template takes no short cut when it reads one."""


def trace(renderer: Renderer, case: Case, prompt: bool) -> Trace:
    template, variables = renderer.template_for(case), renderer.variables(case, prompt)
    # A copy in which no two paths lead to the same object, so that identity tells where a read went.
    places: dict[int, Path] = {}
    for root in ("messages", "tools"):
        variables[root] = _copy(variables[root], (root,), places)
    for name in case.kwargs:
        variables[name] = _copy(variables[name], ("kwargs", name), places)
    result, sandbox = Trace(template), template.sandbox
    decisions, reported = result.decisions, 0

    def watching(lookup: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def watched(holder: Any, key: Any) -> Any:
            place, line = places.get(id(holder)), sys._getframe(1).f_lineno
            if place is None or not isinstance(key, str | int):
                return lookup(holder, key)
            if key == "get" and isinstance(holder, dict):
                return lambda name, *default: _note(result, (*place, name), line, holder.get(name, *default))
            return _note(result, (*place, key), line, lookup(holder, key))

        return watched

    patches = {"reach": decisions.append, "getattr": watching(sandbox.getattr), "getitem": watching(sandbox.getitem)}
    original = dict(vars(sandbox))
    vars(sandbox).update(patches)
    try:
        chunks: Any = template.chunks(variables)
        with suppress(Exception):  # What was recorded up to a failure is still of use.
            for text in chunks:
                result.writes.append(Write(text, template.place_of(chunks.gi_frame.f_lineno), decisions[reported:]))
                reported = len(decisions)
        result.writes.append(Write("", template.places[-1], decisions[reported:]))
    finally:
        vars(sandbox).clear()
        vars(sandbox).update(original)
    return result


def render_against(renderer: Renderer, case: Case, prompt: bool, decision: int) -> str:
    """The text, had one decision of the trace gone the other way. Empty if the template then fails."""
    template, made = renderer.template_for(case), count()
    sandbox, reach = template.sandbox, template.sandbox.reach
    sandbox.reach = lambda _: next(made) == decision or None  # type: ignore[assignment,return-value,unused-ignore]
    try:
        return renderer.render_afresh(case, prompt).text
    finally:
        sandbox.reach = reach


def first_to_make(renderer: Renderer, case: Case, prompt: bool, text: str) -> Place | None:
    """The line after which a variable or a captured output first holds the text.

    What a macro or a `set` block makes is written by another line, which is all that `trace` sees.
    """
    template, found = renderer.template_for(case), list[int]()
    previous: dict[FrameType, int] = {}

    def holds(value: Any) -> bool:
        pieces = value[-4:] if type(value) is list else [value]
        return any(isinstance(piece, str) and text in piece for piece in pieces)

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if found or not template.owns(frame):
            return None
        if frame in previous and any(map(holds, frame.f_locals.values())):
            found.append(previous[frame])
        previous[frame] = frame.f_lineno
        return on_line

    debugger = sys.gettrace()
    sys.settrace(on_line)
    try:
        renderer.render_afresh(case, prompt)
    finally:
        sys.settrace(debugger)
    return template.place_of(found[0]) if found else None


def _note(result: Trace, path: Path, line: int, value: Any) -> Any:
    result.reads.append(Read(path, line, len(result.decisions)))
    return value


def _copy(value: Any, path: Path, places: dict[int, Path]) -> Any:
    if isinstance(value, dict):
        value = _Watched({key: _copy(item, (*path, key), places) for key, item in value.items()})
    elif isinstance(value, list):
        value = [_copy(item, (*path, index), places) for index, item in enumerate(value)]
    else:
        return value
    places[id(value)] = path
    return value
