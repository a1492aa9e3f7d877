"""The tokens that a finding shows: those around the first wrong one."""

from collections.abc import Sequence

from titofuzz.data.finding import Strip
from titofuzz.data.sequences import shared_length
from titofuzz.models.model import Model
from titofuzz.properties.violation import Side

_CHARS_BEFORE, _CHARS_AFTER = 90, 50


def strips_of(model: Model, sides: Sequence[Side], mark: int | None = None) -> list[Strip]:
    if not sides:
        return []
    ids = sides[0].ids
    if mark is None and len(sides) > 1 and ids != sides[1].ids:
        mark = shared_length(ids, sides[1].ids)
    centre = len(ids) if mark is None else min(mark, len(ids))
    start = centre - _tokens_within(model, ids[:centre][::-1], _CHARS_BEFORE + _CHARS_AFTER * (mark is None))
    strips = []
    for label, ids, _, mask in sides:
        end = centre + _tokens_within(model, ids[centre:], _CHARS_AFTER)
        tokens = [model.token_text(id) for id in ids[start:end]]
        strips.append(Strip(label, ids[start:end], tokens, start, len(ids), mark, mask and mask[start:end]))
    return strips


def _tokens_within(model: Model, ids: list[int], chars: int) -> int:
    for count, id in enumerate(ids):
        if chars <= 0:
            return count
        chars -= len(model.token_text(id))
    return len(ids)
