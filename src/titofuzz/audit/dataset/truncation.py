"""What a length limit cuts off."""

from collections.abc import Iterator, Sequence

from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.rendering import Rendered
from titofuzz.format.images import Expansion
from titofuzz.models.model import Model
from titofuzz.properties.violation import Side

CELL = "truncation"


def _fault(kind: str, what: str) -> DataFault:
    return DataFault(kind, f"the length limit {what}", "Raise the limit, or leave these rows out.", "config", cell=CELL)


NO_REPLY = _fault("no-reply-left", "leaves no reply to train on")
REPLY_CUT = _fault("reply-cut", "cuts off a reply and its stop token")
STOP_CUT = _fault("stop-cut", "cuts off just the last stop token")
PROMPT_CUT = _fault("prompt-cut", "cuts off the end of the prompt")
IMAGE_CUT = _fault("image-cut", "cuts into the tokens of an image, which then do not match its pixels")


def is_surely_short(text: str, limit: int) -> bool:
    """Spares the tokenizer. Each token of ASCII text has at least one character."""
    return text.isascii() and len(text) < limit


def check_chat(
    model: Model, whole: Rendered, trained: Sequence[int], limit: int, images: Expansion | None
) -> Iterator[Sighting]:
    """Every trained reply ends, stop token included, within the first `limit` ids."""
    if not whole.ok or (images is None and is_surely_short(whole.text, limit)):
        return
    ids, case = whole.ids if images is None else images.ids, whole.case
    if len(ids) <= limit:
        return
    start = stop = None
    end = len(whole.ids)
    if trained := [at for at in trained if at]:
        render = model.renderer.render_afresh
        last = model.framing(case.kwargs).span(
            render(case.upto(trained[-1]), True), render(case.upto(trained[-1] + 1), False)
        )
        start, closed = len(render(case.upto(trained[0]), True).ids), last.closed.ids
        # A stop token typed in the reply is not its end.
        stop = last.stop if last.stop is not None and all(map(model.is_filler, closed[last.stop :])) else None
        end = len(closed) if stop is None else stop + 1
    if images:
        start, stop, end = start and images.place_of(start), stop and images.place_of(stop), images.place_of(end)
        if cut := [span for span in images.spans if span[1] > limit]:
            detail = f"an image takes tokens {cut[0][0]:,} to {cut[0][1]:,}, and the limit is {limit:,}"
            yield Sighting(IMAGE_CUT, detail, sides=[Side("ids", ids)], mark=limit, case=case)
    yield from (it._replace(case=case) for it in check_ids(ids, start, stop, end, limit))


def check_ids(ids: list[int], start: int | None, stop: int | None, end: int, limit: int) -> Iterator[Sighting]:
    """The loss starts at `start`, which a prompt lacks, and ends before `end`. `stop` is its last stop token."""
    if end > limit:
        fault = (
            PROMPT_CUT if start is None else NO_REPLY if start >= limit else STOP_CUT if stop == limit else REPLY_CUT
        )
        yield Sighting(
            fault, f"it needs {end:,} tokens, and the limit is {limit:,}", sides=[Side("ids", ids)], mark=limit
        )
