"""Where the template's ids stand in what a mask function returned, which may be padded or truncated."""

from collections.abc import Sequence
from typing import NamedTuple

from titofuzz.data.sequences import shared_length
from titofuzz.models.model import Model
from titofuzz.properties.turn import Turn


class Alignment(NamedTuple):
    expected: list[int | None] | None
    """The reference mask for the returned ids. None if they are not the template's."""
    lead: int
    """How much padding comes first."""
    needed: int
    """How many of the template's ids have to follow it. The rest is whitespace and closing tokens."""
    extras: set[int]
    """The ids that may come after those."""
    lacks_header: bool = False
    """Generation stops on the next message's header, and no stop token was added in its place."""


def pad_id_for(model: Model) -> int | None:
    """Where the tokenizer has no pad token, a training script would choose one: a spare if there is one, or EOS."""
    if "pad id" not in model.memo:
        taken = {model.bos_id, *model.stop_ids, *(model.control_ids.get(it) for it in model.dialect.markers)}
        spare = (id for id, token in model.added_tokens.items() if token.special and id not in taken)
        model.memo["pad id"] = next(spare, model.eos_id) if model.pad_id is None else model.pad_id
    pad_id: int | None = model.memo["pad id"]
    return pad_id


def align(turn: Turn, reference: Sequence[int | None], ids: list[int], max_length: int | None) -> Alignment:
    """`turn` is the conversation's last."""
    model, whole = turn.model, turn.closed.ids
    pads = {pad_id_for(model), model.eos_id} - {None}
    lead = max(0, _leading(ids, pads) - _leading(whole, pads))
    if lead == 1 and ids[0] == model.bos_id and len(ids) != max_length:
        lead = 0  # A second BOS, not padding.
    body, needed = ids[lead:], len(whole) if turn.stop is None else turn.stop + 1
    # A round length is taken for a limit of the function's own.
    is_full = len(ids) == max_length or (len(ids) > 0 and (len(ids) % 64 == 0 or len(ids) % 100 == 0))
    needed = min(needed, len(body)) if is_full else needed
    extras = {*whole[needed:], *model.stop_ids, *(id for id in pads if id is not None)}
    if is_full and len(ids) < len(whole) and whole[-len(ids) :] == ids:
        return Alignment(list(reference[-len(ids) :]), 0, needed, extras)
    shared = shared_length(body, whole)
    if shared < needed or not extras.issuperset(body[needed:]):
        return Alignment(None, lead, needed, extras)
    expected: list[int | None] = [*[0] * lead, *reference[:shared], *[0] * (len(body) - shared)]
    is_open = turn.stop is None and shared == len(whole)
    wants_header = is_open and turn.next_header is not None
    if is_open and body[shared : shared + 1] and body[shared] in model.stop_ids:
        # Where the template ends a reply with nothing at all, adding a stop token is right.
        expected[lead + shared] = 1 if wants_header else None
        return Alignment(expected, lead, needed, extras)
    return Alignment(expected, lead, needed, extras, wants_header and not (is_full and len(body) == shared))


def _leading(ids: list[int], pads: set[int | None]) -> int:
    return next((at for at, id in enumerate(ids) if id not in pads), len(ids))
