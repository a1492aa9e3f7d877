"""Finds the template line behind a violation."""

from itertools import accumulate, islice

from titofuzz.data.case import Case, Path
from titofuzz.data.finding import Blame
from titofuzz.data.messages import as_parts
from titofuzz.data.rendering import Place, Rendered
from titofuzz.data.sequences import shared_length
from titofuzz.data.slots import slots_of
from titofuzz.format.marks import fresh_marks
from titofuzz.models.model import Model
from titofuzz.models.tracing import Trace, Write, first_to_make, render_against, trace
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import Violation

Cause = tuple[Place, str]
_MAX_FORCED = 60
_FIELD_DEPTH = {"messages": 2, "tools": 1, "kwargs": 1}
"""A path longer than this is inside one message, or is a tool or a document."""
WROTE = "this line wrote the text"


def blame(trial: Trial, violation: Violation) -> Blame:
    layer, model = violation.fault.layer, trial.model
    renders = [side.rendered for side in violation.sides if side.rendered]
    cause = _cause(model, violation, renders) if layer == "template" else None
    if cause is None:
        return Blame(layer)
    template = model.renderer.template_for(renders[0].case if renders else trial.case)
    return Blame(layer, cause[0].line, template.quote(cause[0]), cause[1], template.name)


def blame_difference(model: Model, left: Rendered, right: Rendered) -> Cause | None:
    """The condition that went the other way just before two renders part, or else the line that wrote the rest."""
    at = shared_length(left.text, right.text)
    traces = _trace(model, left), _trace(model, right)
    writes = [_write_at(it, at) for it in traces]
    if traces[0].template is traces[1].template:
        since = min(start for start, _ in writes)
        ours, theirs = (_decisions_between(it, since, at) for it in traces)
        parted = shared_length(ours, theirs)
        for branch in ours[parted:]:
            # Branch numbers come in pairs that differ in their last bit.
            if branch ^ 1 in theirs[parted:] and branch not in theirs[parted:]:
                return traces[0].template.branches[branch][0], "this condition went the other way"
    write = writes[0][1] if writes[0][1].text else writes[1][1]
    return (write.place, WROTE) if write.text else None


def _cause(model: Model, violation: Violation, renders: list[Rendered]) -> Cause | None:
    if violation.place is not None:
        return violation.place, "this line raised"
    if not renders:
        return None
    first = renders[0]
    if violation.excerpt is not None:
        # A text that the input or the template already holds was made by no line.
        given = [*model.clues.literals, *(slot.value for slot in slots_of(first.case) if isinstance(slot.value, str))]
        is_new = not any(violation.excerpt in text for text in given)
        if is_new and (maker := first_to_make(model.renderer, first.case, first.prompt, violation.excerpt)):
            return maker, WROTE
        return _write_at(_trace(model, first), max(0, first.text.find(violation.excerpt) + 1))[1].place, WROTE
    if violation.path is not None:
        is_lost = violation.twin is not None and violation.case is None
        return (
            _blame_loss(model, first, violation.twin, violation.path)
            if is_lost
            else _blame_text(model, first, violation.path)
        )
    if len(renders) == 2 and first.text != renders[1].text:
        return blame_difference(model, *renders)
    if violation.mark is not None:
        at = min(len(model.decode(first.ids[: violation.mark])), len(first.text) - 1)
        return _write_at(_trace(model, first), at)[1].place, WROTE
    return None


def _trace(model: Model, rendered: Rendered) -> Trace:
    return trace(model.renderer, rendered.case, rendered.prompt)


def _write_at(recorded: Trace, offset: int) -> tuple[int, Write]:
    """The write that holds the offset, and where it starts. Past the end, that is the closing empty write."""
    start = 0
    for write in recorded.writes[:-1]:
        if start + len(write.text) > offset:
            return start, write
        start += len(write.text)
    return start, recorded.writes[-1]


def _decisions_between(recorded: Trace, since: int, until: int) -> list[int]:
    starts = accumulate((len(write.text) for write in recorded.writes), initial=0)
    return [
        it
        for start, write in zip(starts, recorded.writes, strict=False)
        if since <= start <= until
        for it in write.decisions
    ]


def _blame_loss(model: Model, rendered: Rendered, twin: Case | None, path: Path) -> Cause | None:
    """Whichever came later: a condition that is shown to decide, or a statement that was handed the value.

    A condition decides if the case and its twin render differently once it is forced the other way.
    """
    recorded = _trace(model, rendered)
    template, decisions = recorded.template, recorded.decisions
    reads = [it for it in recorded.reads if len(it.path) > _FIELD_DEPTH[path[0]] and it.path == path[: len(it.path)]]
    taker = next((it for it in reversed(reads) if not template.is_condition(template.place_of(it.python_line))), None)
    since = taker.decided if taker else 0
    nearest_first = dict.fromkeys([*reversed(_decisions_near(recorded, path, since)), *range(since, len(decisions))])
    for at in islice(nearest_first, _MAX_FORCED):
        place, outcome = template.branches[decisions[at]]
        if outcome != "loop" and twin is not None:
            ours, theirs = (render_against(model.renderer, it, rendered.prompt, at) for it in (rendered.case, twin))
            if ours and theirs and ours != theirs:
                return place, "it would show if this condition went the other way"
    if taker:
        return template.place_of(taker.python_line), "this line takes the value, and it does not come out"
    for read in reads[::-1][:_MAX_FORCED]:
        if render_against(model.renderer, rendered.case, rendered.prompt, read.decided) != rendered.text:
            return template.place_of(read.python_line), "this condition tests the value, and nothing writes it"
    return None


def _decisions_near(recorded: Trace, path: Path, since: int) -> list[int]:
    """Those made while the value's message or tool was the last thing read. If it never was, all."""
    reads = recorded.reads
    ends = [*(read.decided for read in reads[1:]), len(recorded.decisions)]
    spans = [(read.decided, end) for read, end in zip(reads, ends, strict=False) if read.path[:2] == path[:2]]
    return [at for start, end in spans or [(0, len(recorded.decisions))] for at in range(max(start, since), end)]


def _blame_text(model: Model, rendered: Rendered, path: Path) -> Cause | None:
    """The line that writes a text, as a mark in its place shows."""
    word = next(fresh_marks(rendered.case))
    try:
        is_text = isinstance(rendered.case.get(path), str)
    except LookupError:  # The path names a key, which a forgery has replaced.
        return None
    marked = model.render(rendered.case.put(path, word if is_text else as_parts(word)), rendered.prompt)
    if word not in marked.text:
        return None
    return _write_at(_trace(model, marked), marked.text.index(word))[1].place, WROTE
