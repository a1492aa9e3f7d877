"""The text that a template writes between two marks: comparing it, cutting it, and making a pattern of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from titofuzz.data.sequences import shared_length
from titofuzz.format.markers import MARKER, any_of

NAME, KEY, ID = "\ue000", "\ue001", "\ue002"
"""These stand where a template repeats a function's name or an argument's name, or writes a call's id."""

FUNCTION_NAME = r"[\w./-]+"
_VARIABLES = {NAME: FUNCTION_NAME, KEY: "(?P=key)", ID: r"[\w.:-]*"}
_TAG = r'<[^<>\s"][^<>\n"]*>'


class Piece(NamedTuple):
    space: str
    """The whitespace before it."""
    text: str
    is_markup: bool

    @property
    def identity(self) -> str:
        """Numbers are alike, since templates count calls."""
        return self.text if self.is_markup else re.sub(r"\d+", "0", self.text)

    @property
    def pattern(self) -> str:
        pattern = escape(self.text) if self.is_markup else re.sub(r"\d+", r"\\d+", escape(self.text))
        return pattern.translate(str.maketrans(_VARIABLES))


@dataclass(frozen=True)
class Literal:
    """Tags, words and single characters. Comparisons never cut one of them, and ignore the whitespace between."""

    pieces: tuple[Piece, ...] = ()
    trailing_space: str = ""

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, part: slice) -> "Literal":
        return Literal(self.pieces[part])

    def __str__(self) -> str:
        return "".join(piece.space + piece.text for piece in self.pieces).lstrip()

    @property
    def leading_space(self) -> str:
        return self.pieces[0].space if self.pieces else self.trailing_space

    @property
    def has_markup(self) -> bool:
        return any(piece.is_markup for piece in self.pieces)

    @property
    def is_distinctive(self) -> bool:
        """More than punctuation, so it does not turn up in a reply by chance."""
        return self.has_markup or any(char.isalpha() for char in str(self))

    def shared_start(self, other: "Literal") -> "Literal":
        return self[: shared_length(self._identities, other._identities)]

    def shared_end(self, other: "Literal") -> "Literal":
        return self[len(self) - shared_length(self._identities[::-1], other._identities[::-1]) :]

    def without_start(self, start: "Literal") -> "Literal":
        return self[len(self.shared_start(start)) :]

    def without_end(self, end: "Literal") -> "Literal":
        return self[: len(self) - len(self.shared_end(end))]

    @property
    def pattern(self) -> str:
        """Any whitespace, or none, may stand where the template writes some. None is matched at either end."""
        return "".join(r"\s*" * bool(at and it.space) + it.pattern for at, it in enumerate(self.pieces))

    @property
    def _identities(self) -> list[str]:
        return [piece.identity for piece in self.pieces]


class Splitter:
    def __init__(self, control_tokens: Iterable[str]) -> None:
        markup = f"{any_of(control_tokens).pattern}|(?x:{MARKER.pattern})|{_TAG}"
        self._piece = re.compile(rf"(\s*)(?:({markup})|(\w+|\S))")

    def __call__(self, text: str) -> Literal:
        found = self._piece.findall(text)
        pieces = tuple(Piece(space, markup or plain, bool(markup)) for space, markup, plain in found)
        return Literal(pieces, text[len(text.rstrip()) :])


def escape(text: str) -> str:
    """Escapes less than `re.escape`, since people read the result."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text).replace("\n", r"\n")


def in_order(*patterns: str) -> str:
    """One after the other, with any whitespace between."""
    return r"\s*".join(filter(None, patterns))


def either(*patterns: str) -> str:
    distinct = list(dict.fromkeys(filter(None, patterns)))
    return f"(?:{'|'.join(distinct)})" if len(distinct) > 1 else "".join(distinct)


def optional(pattern: str) -> str:
    return f"(?:{pattern})?" if pattern else ""
