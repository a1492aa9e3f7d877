"""Lines up two renders."""

import re
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from titofuzz.data.sequences import shared_length
from titofuzz.models.markers import MARKER

_WORD = re.compile(rf"(?x:{MARKER.pattern})|\w+|.", re.DOTALL)
_MAX_WORDS = 400
"""Matching takes quadratic time at worst. Longer stretches count as one hunk until they have been shrunk."""

Span = tuple[int, int, int, int]
"""The start and end in the old sequence, then in the new."""


class Hunk(NamedTuple):
    """A stretch in which two texts differ."""

    old_at: int
    new_at: int
    old: str
    new: str


@lru_cache(maxsize=256)
def hunks(old: str, new: str) -> list[Hunk]:
    """All of them, so that a difference at the start of every render does not hide the others."""
    if old == new:
        return []
    ours, theirs = _WORD.findall(old), _WORD.findall(new)
    head = shared_length(ours, theirs)
    tail = shared_length(ours[head:][::-1], theirs[head:][::-1])
    left, right = ours[head : len(ours) - tail], theirs[head : len(theirs) - tail]
    spans = [(0, len(left), 0, len(right))] if left or right else []
    if left and right and max(len(left), len(right)) <= _MAX_WORDS:
        spans = _unequal_spans(left, right)
    spans = [(a + head, b + head, c + head, d + head) for a, b, c, d in spans]
    ends = [*(span[0] for span in spans[1:]), len(ours)]
    spans = [_slid(span, end, ours, theirs) for span, end in zip(spans, ends, strict=False)]
    at, to = (list(accumulate(map(len, words), initial=0)) for words in (ours, theirs))
    return [Hunk(at[a], to[c], old[at[a] : at[b]], new[to[c] : to[d]]) for a, b, c, d in spans]


def _unequal_spans(left: list[str], right: list[str]) -> list[Span]:
    spans: list[Span] = []
    for tag, a, b, c, d in SequenceMatcher(None, left, right, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        # Spaces and punctuation match by chance, so they do not part two hunks.
        if spans and not any(char.isalnum() for word in left[spans[-1][1] : a] for char in word):
            a, _, c, _ = spans.pop()
        spans.append((a, b, c, d))
    return spans


def _slid(span: Span, end: int, old: list[str], new: list[str]) -> Span:
    """An insertion can often stand in several places. Taking the last gives it the same text and line in every case."""
    a, b, c, d = span
    while b < end and (new[c] == new[d] if a == b else c == d and old[a] == old[b]):
        a, b, c, d = a + 1, b + 1, c + 1, d + 1
    return a, b, c, d
