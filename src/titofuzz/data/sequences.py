"""Comparing texts and id lists."""

import re
from collections.abc import Iterable, Sequence


def shared_length(left: Sequence[object], right: Sequence[object]) -> int:
    """The length of the common prefix. Bisecting on slices keeps the comparisons in C."""
    low, high = 0, min(len(left), len(right))
    if left[:high] == right[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        if left[low:middle] == right[low:middle]:
            low = middle
        else:
            high = middle
    return low


def starts_with(ids: list[int], prefix: list[int]) -> bool:
    return ids[: len(prefix)] == prefix


def first_of(ids: list[int], wanted: Iterable[int], start: int) -> int | None:
    """The first position from `start` on that holds one of the wanted ids."""
    tail = ids[start:]
    return min((start + tail.index(id) for id in wanted if id in tail), default=None)


def squeeze(text: str) -> str:
    """The text without its whitespace."""
    return "".join(text.split())


def after_opening(opening: str, text: str) -> str | None:
    """The rest of a text that starts with `opening`, whitespace aside."""
    if text.startswith(opening):
        return text[len(opening) :]
    spaced = r"\s*".join(["", *map(re.escape, squeeze(opening))]) + r"\s*" * opening[-1:].isspace()
    return text[found.end() :] if (found := re.match(spaced, text)) else None
