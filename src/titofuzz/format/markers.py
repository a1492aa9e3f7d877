"""The shapes of control tokens, for a bare template, which has no vocabulary to ask."""

import re
from collections.abc import Iterable

MARKER = re.compile(
    r"""
      <[|｜][^\s<>|｜]{1,40}[|｜]>                          # bars inside angle brackets
    | <[|｜]?/?[^\W\d][\w▁:.\-|｜/]{0,40}>                  # a tag, perhaps with a bar on one side
    | \[/?[a-z]?[A-Z][A-Z_]{2,30}\]                         # capitals in square brackets
    | [\[\]] (?=[\w!]*[|~]) [|~!]*\w{1,40}[|~!]* [\[\]]       # a name and symbols between square brackets
    | [^\x00-\x7f\w\s] \|\w{1,20}\| [^\x00-\x7f\w\s]          # bars inside other brackets
    | [\u25a0-\u25ff] /?[A-Za-z_]{1,20} [\u25a0-\u25ff]       # a tag between geometric shapes
    """,
    re.VERBOSE,
)


def markers_in(texts: Iterable[str]) -> list[str]:
    return sorted({marker for text in texts for marker in MARKER.findall(text)})


def is_closing_tag(marker: str) -> bool:
    return marker[1:2] == "/" or marker[1:3] in ("|/", "｜/")


def are_partners(one: str, other: str) -> bool:
    """Whether two markers differ in punctuation alone, as a tag and its closing tag do."""
    return one != other and re.sub(r"\W", "", one) == re.sub(r"\W", "", other) != ""


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the texts at the leftmost place, and never matches if there are none."""
    ordered = sorted(set(texts) - {""}, key=lambda text: (-len(text), text))
    return re.compile("|".join(map(re.escape, ordered)) or "(?!)")
