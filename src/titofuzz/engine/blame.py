"""Finds the template line behind a violation."""

from itertools import accumulate

from titofuzz.data.case import Path
from titofuzz.data.finding import Blame
from titofuzz.data.rendering import Place, Rendered
from titofuzz.data.sequences import shared_length
from titofuzz.models.model import Model
from titofuzz.models.tracing import Trace, Write, trace
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import Violation

Cause = tuple[Place, str]
_WROTE = "this line wrote the text"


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
    return (write.place, _WROTE) if write.text else None


def _cause(model: Model, violation: Violation, renders: list[Rendered]) -> Cause | None:
    if violation.place is not None:
        return violation.place, "this line raised"
    if not renders:
        return None
    first = renders[0]
    if violation.excerpt is not None:
        return _write_at(_trace(model, first), max(0, first.text.find(violation.excerpt) + 1))[1].place, _WROTE
    if violation.path is not None:
        recorded = _trace(model, first)
        is_lost = violation.twin is not None and violation.case is None
        return (is_lost and _skipping_condition(recorded, violation.path)) or _last_reader(recorded, violation.path)
    if len(renders) == 2 and first.text != renders[1].text:
        return blame_difference(model, *renders)
    if violation.mark is not None:
        at = min(len(model.decode(first.ids[: violation.mark])), len(first.text) - 1)
        return _write_at(_trace(model, first), at)[1].place, _WROTE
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


def _skipping_condition(recorded: Trace, path: Path) -> Cause | None:
    """The first condition, while the value's message was at hand, whose other side alone would have written it."""
    template, reads = recorded.template, recorded.reads
    steps = [step for step in (*["tools"] * (path[0] == "tools"), *path[2:]) if isinstance(step, str)]
    ends = [*(read.decided for read in reads[1:]), len(recorded.decisions)]
    at_hand = [(read.decided, end) for read, end in zip(reads, ends, strict=False) if read.path[:2] == path[:2]]
    skipped: dict[str, Place] = {}
    for start, end in at_hand or [(0, len(recorded.decisions))]:
        for branch in recorded.decisions[start:end]:
            for step in steps:
                if step in template.may_write.get(branch, ()):
                    # The value had another chance, so an earlier condition is not why it is lost.
                    skipped.pop(step, None)
                elif step in template.may_write.get(branch ^ 1, ()):
                    skipped.setdefault(step, template.branches[branch][0])
    return next(((place, "this condition passed over the code that writes it") for place in skipped.values()), None)


def _last_reader(recorded: Trace, path: Path) -> Cause | None:
    """The last line that read the value, or failing that, the nearest thing around it."""
    for size in range(len(path), 1, -1):
        exact = [read for read in recorded.reads if read.path == path[:size]]
        near = exact or [read for read in recorded.reads if read.path[:size] == path[:size]]
        if near:
            reason = "the value was last read here" if exact and size == len(path) else "the last line to look near it"
            return recorded.template.place_of(near[-1].python_line), reason
    return None
