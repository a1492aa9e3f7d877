"""Input that transformers takes in its stride, and that another JSON library or Jinja implementation trips over."""

from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.messages import make_tool
from titofuzz.models.model import Model
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit

_NUMBERS = (37.7749295, 1234567.5, 1.0, -0.0, 1e-7, 1e21, 2**31, 2**53 + 1, 2**63, -(2**63) - 1)
_KEYS = (("b", "a"), ("a", "B"), ("B", "a"), ("10", "9"), ("é", "z"))
"""Sorting by code point, without regard to case, and as numbers each order some of these differently."""
_SPACES = "\u00a0\u3000\u2003\x85\x1f\x0b\x0c"
"""Python's `strip` takes all of these off, and C's `isspace` knows only the last two."""
_TEXTS = (
    *("<a> & 'b' \"c\" \\ /", "é中🙂", "ßİǆ Ǆ", "e\u0301", "สวัสดีครับ", "नमस्ते", "I'LL don'T 1234567", "a\u2028b\x7f"),
    *(f"{space}a{space}" for space in _SPACES),
)
_ARGUMENTS = ("messages", 1, "tool_calls", 0, "function", "arguments")


def own_cases(model: Model) -> Iterator[Case]:
    return (fit(case, model.dialect) for case in (*_arguments(), *_tools(), *_texts()))


def _arguments() -> Iterator[Case]:
    values: list[Any] = [*_NUMBERS, *([it] for it in (*_NUMBERS, *_TEXTS[:2], None, True)), *_TEXTS]
    objects = [{one: "v", other: "w"} for one, other in _KEYS]
    for arguments in (*({"x": value} for value in (*values, *objects)), *objects):
        yield conversation("u1").put(_ARGUMENTS, arguments)


def _tools() -> Iterator[Case]:
    """The plainest tool comes first in each of its forms, so that one difference is not reported beside another."""
    text = {"type": "string", "description": "d"}
    function = make_tool("f", "e", {"x": text}, ["x"])["function"]
    functions = [
        dict(reversed(function.items())),
        function | {"strict": True},
        function | {"return": text},
        *(make_tool("f", "e", {one: text, other: text}, [])["function"] for one, other in _KEYS),
        *(make_tool("f", "e", {"x": {**text, "type": "number", "default": it}}, [])["function"] for it in _NUMBERS),
        *(function | {"description": description} for description in _TEXTS),
    ]
    for tool in (
        {"function": function, "type": "function"},
        *({"type": "function", "function": it} for it in functions),
    ):
        yield Case(conversation("u").messages, [tool])


def _texts() -> Iterator[Case]:
    for shape in ("su", "uau", "u1"):
        for text in _TEXTS:
            case = conversation(shape)
            yield case.with_messages([it | {"content": text} if it["content"] else it for it in case.messages])
