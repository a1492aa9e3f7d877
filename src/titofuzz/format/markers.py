"""What control tokens look like, for when only a template's text is there to judge by."""

import re
from collections.abc import Iterable

MARKER = re.compile(
    r"""
      <[|｜][^\s<>|｜]{1,40}[|｜]>          # <|im_end|>
    | <[|｜]?/?[^\W\d][\w▁:.\-|｜/]{0,40}>  # <turn|>, </think>, <start_of_turn>
    | <\|"\|>
    | \[\|[^\s\[\]|]{1,40}\|\]              # [|user|]
    | \[/?g?[A-Z][A-Z_]{2,30}\]             # [INST]
    | \[e~\[ | \]~!?b[\[\]]
    | ◁/?\w{1,20}▷
    | 〈\|\w{1,20}\|〉
    """,
    re.VERBOSE,
)
ABOUT_REASONING = re.compile(r"think|thought|reason", re.IGNORECASE)
_ENDING = re.compile(r"end|eo[stm]|stop|close|return|^</|^\[/|^◁/|^<\w+\|>$|^\[e~", re.IGNORECASE)
_OPENING = re.compile(r"start|begin|header", re.IGNORECASE)


def markers_in(texts: Iterable[str]) -> list[str]:
    return sorted({marker for text in texts for marker in MARKER.findall(text)})


def reads_as_ending(marker: str) -> bool:
    return bool(_ENDING.search(marker)) and not _OPENING.search(marker)


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the texts at the leftmost place, and never matches if there are none."""
    ordered = sorted(set(texts) - {""}, key=lambda text: (-len(text), text))
    return re.compile("|".join(map(re.escape, ordered)) or "(?!)")
