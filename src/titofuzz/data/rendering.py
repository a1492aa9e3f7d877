"""The outcome of rendering a case."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from titofuzz.data.case import Case


class Place(NamedTuple):
    line: int
    column: int = 0


@dataclass(frozen=True, slots=True)
class Failure:
    refused: bool
    """Raised on purpose, by `raise_exception`."""
    type: str
    message: str
    place: Place | None


class Rendered:
    """The outcome of one render. Its text and ids are empty if it failed."""

    __slots__ = ("_ids", "case", "encode", "failure", "ok", "prompt", "text")

    def __init__(
        self, case: Case, prompt: bool, text: str, failure: Failure | None, encode: Callable[[str], list[int]]
    ) -> None:
        self.case, self.prompt, self.text, self.failure = case, prompt, text, failure
        self.ok = failure is None
        self.encode = encode
        self._ids: list[int] | None = None

    @property
    def ids(self) -> list[int]:
        if self._ids is None:
            self._ids = self.encode(self.text)
        return self._ids


class Render(Protocol):
    def __call__(self, case: Case, prompt: bool = False) -> Rendered:
        """`prompt` is `add_generation_prompt`."""
