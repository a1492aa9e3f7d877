"""Lines up two renders."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from titofuzz.data.sequences import shared_length
from titofuzz.format.markers import MARKER

_WORD = re.compile(rf"(?x:{MARKER.pattern})|\w+|.", re.DOTALL)
_MAX_WORDS = 20_000
"""Matching takes a bit for each pair of words. A longer stretch counts as one hunk."""

Span = tuple[int, int, int, int]
"""The start and end in the old sequence, then in the new."""


class Hunk(NamedTuple):
    """A stretch in which two texts differ."""

    old_at: int
    new_at: int
    old: str
    new: str

    def includes(self, other: "Hunk") -> bool:
        """Whether this is the other change to the same old text, perhaps together with a change next to it."""
        if other.old_at > self.old_at + len(self.old) or self.old_at > other.old_at + len(other.old):
            return False
        old, new, their_old, their_new = map(Counter, (self.old, self.new, other.old, other.new))
        return their_new - their_old <= new and their_old - their_new <= old


@lru_cache(maxsize=64)
def hunks(old: str, new: str) -> list[Hunk]:
    """All of them, so that a difference at the start of every render does not hide the others."""
    if old == new:
        return []
    ours, theirs = _words(old), _words(new)
    head = shared_length(ours, theirs)
    tail = shared_length(ours[head:][::-1], theirs[head:][::-1])
    left, right = ours[head : len(ours) - tail], theirs[head : len(theirs) - tail]
    fits = max(len(left), len(right)) <= _MAX_WORDS
    gaps = list(_gaps_from_the_end(left, right))[::-1] if fits else [(0, len(left), 0, len(right))]
    spans: list[Span] = []
    for a, b, c, d in ([at + head for at in gap] for gap in gaps):
        if spans:
            spans[-1] = _slid(spans[-1], a, ours, theirs)
            # Spaces and punctuation match by chance, so they do not part two hunks.
            if not any(char.isalnum() for word in ours[spans[-1][1] : a] for char in word):
                a, _, c, _ = spans.pop()
        spans.append((a, b, c, d))
    spans[-1] = _slid(spans[-1], len(ours), ours, theirs)
    at, to = (list(accumulate(map(len, words), initial=0)) for words in (ours, theirs))
    return [Hunk(at[a], to[c], old[at[a] : at[b]], new[to[c] : to[d]]) for a, b, c, d in spans]


_words = lru_cache(maxsize=8)(_WORD.findall)


def _gaps_from_the_end(old: list[str], new: list[str]) -> Iterator[Span]:
    """What a longest common subsequence leaves out, by the bit-parallel method.

    difflib takes the longest match first, which pairs one turn with another, and is cubic on repeated turns.
    """
    places: dict[str, int] = defaultdict(int)
    for at, word in enumerate(old):
        places[word] |= 1 << at
    full = (1 << len(old)) - 1
    rows = [full]
    for word in new:
        matches = rows[-1] & places[word]
        rows.append((rows[-1] + matches | rows[-1] - matches) & full)

    def common(i: int, j: int) -> int:
        return i - (rows[j] & (1 << i) - 1).bit_count()

    i, j = len(old), len(new)
    while i or j:
        b, d, length = i, j, common(i, j)
        # Once open, a gap grows as far as it can, which keeps an insertion in one piece.
        while j and common(i, j - 1) == length:
            j -= 1
        while i and rows[j] >> i - 1 & 1:
            i -= 1
        if (i, j) != (b, d):
            yield i, b, j, d
        while i and j and old[i - 1] == new[j - 1]:
            i, j = i - 1, j - 1


def _slid(span: Span, end: int, old: list[str], new: list[str]) -> Span:
    """An insertion can often stand in several places. Taking the last gives it the same text and line in every case."""
    a, b, c, d = span
    while b < end and (new[c] == new[d] if a == b else c == d and old[a] == old[b]):
        a, b, c, d = a + 1, b + 1, c + 1, d + 1
    return a, b, c, d
