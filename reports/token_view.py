"""Tokens with their ids, roles and mask, for a terminal or a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from importlib.resources import files
from typing import NamedTuple

from rich.cells import cell_len

from titofuzz.reports.text import CONTINUED, plural, printable, visible_token, whole_characters

_GUTTER = 16
_DIGITS = {1: "1", 0: "0", None: "?"}
_CLASSES = {1: " tf-trained", 0: " tf-untrained", None: " tf-unknown"}
_STYLE = """
.tf-view { display: grid; grid-template-columns: fit-content(30%) minmax(0, 1fr); gap: 10px 14px; margin: 8px 0 }
.tf-view .tf-role { font: 600 12.5px/20px system-ui, sans-serif }
.tf-view .tf-chip { text-align: center }
.tf-view .tf-chip small { display: block; font-size: 9.5px; line-height: 13px; padding-bottom: 3px; opacity: 0.65 }
.tf-chip.tf-unknown { background: none; outline: 1px dashed hsl(35 90% 45%); outline-offset: -1px }
.tf-view .tf-chip { max-width: 100%; white-space: pre-wrap; overflow-wrap: anywhere }
.tf-view .tf-role, .tf-caption { overflow-wrap: anywhere }
.tf-caption, .tf-key { font: 12.5px system-ui, sans-serif; opacity: 0.85 }
.tf-key { display: flex; flex-wrap: wrap; gap: 4px 16px }
@media (max-width: 560px) { .tf-view { grid-template-columns: minmax(0, 1fr); gap: 4px } }
"""
_KEY = {
    '<span class="tf-chip tf-trained">a</span>': "mask 1, trained",
    '<span class="tf-chip tf-untrained">a</span>': "mask 0",
    '<span class="tf-chip tf-unknown">?</span>': "no one mask is right",
    '<span class="tf-chip tf-untrained tf-control">bold</span>': "control token",
    "· ↵ →": "space, newline, tab",
    CONTINUED: "the rest of a character",
    "123": "id",
}


class Token(NamedTuple):
    id: int
    text: str
    is_control: bool
    mask: int | None
    """None where no one mask is right."""


class Passage(NamedTuple):
    role: str
    tokens: list[Token]

    def spelled(self) -> list[Token]:
        """With each character whole, on the first of its tokens."""
        texts = whole_characters([it.text for it in self.tokens], [it.mask for it in self.tokens])
        return [
            it if text == it.text else it._replace(text=text or CONTINUED)
            for it, text in zip(self.tokens, texts, strict=True)
        ]


class TokenSequence(NamedTuple):
    passages: list[Passage]
    remark: str = ""

    @property
    def tokens(self) -> list[Token]:
        return [token for passage in self.passages for token in passage.tokens]

    def caption(self) -> str:
        tokens = self.tokens
        counts = f"{plural(len(tokens), 'token')}, {sum(token.mask == 1 for token in tokens):,} trained"
        return printable("; ".join(filter(None, (counts, self.remark))))


@dataclass(frozen=True, repr=False)
class TokenView:
    sequences: list[TokenSequence]
    """One for each side of a preference pair, or each step of a rollout."""

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, width: int = 120, colour: bool = False) -> Iterator[str]:
        """Escape codes are written directly: a styled span for each of 100,000 tokens would take seconds."""
        for number, sequence in enumerate(self.sequences):
            yield from [""] * bool(number)
            for passage in sequence.passages:
                for at, cells in enumerate(_wrapped(passage.spelled(), width - _GUTTER, colour)):
                    role = printable(passage.role)[: _GUTTER - 6] * (not at)
                    labels = (_painted(role.ljust(_GUTTER), "1;35", colour), "id   ", "mask ")
                    for label, row in zip(labels, zip(*cells, strict=True), strict=True):
                        yield f"{label.rjust(_GUTTER)}{' '.join(row)}".rstrip()
                yield ""
            yield sequence.caption()

    def _repr_html_(self) -> str:
        style = files("titofuzz.reports").joinpath("tokens.css").read_text("utf-8") + _STYLE
        key = "".join(f"<span>{sample} {meaning}</span>" for sample, meaning in _KEY.items())
        return f'<style>{style}</style><p class="tf-key">{key}</p>' + "".join(map(_sequence_html, self.sequences))

    def html_page(self, title: str = "Tokens, ids and mask") -> str:
        title = escape(printable(title))
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
            f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>titofuzz: {title}</title>'
            f'<h1 style="font: 600 18px system-ui, sans-serif; overflow-wrap: anywhere">{title}</h1>'
            f"{self._repr_html_()}\n"
        )


def _wrapped(tokens: list[Token], room: int, colour: bool) -> Iterator[list[tuple[str, ...]]]:
    line: list[tuple[str, ...]] = []
    used = 0
    for token in tokens:
        size, cell = _cell(token, colour)
        if line and used + size > room:
            yield line
            line, used = [], 0
        line.append(cell)
        used += size + 1
    if line:
        yield line


@lru_cache(maxsize=65536)
def _cell(token: Token, colour: bool) -> tuple[int, tuple[str, ...]]:
    """Its width, and its text, id and mask padded to that."""
    text, id = visible_token(token.text), str(token.id)
    size = max(cell_len(text), len(id))
    code = "1;" * token.is_control + ("30;42" if token.mask else "36" if token.is_control else "39")
    return size, (
        _painted(text, code, colour) + " " * (size - cell_len(text)),
        _painted(id.ljust(size), "2", colour),
        _painted(_DIGITS[token.mask].ljust(size), "32" if token.mask else "2", colour),
    )


def _painted(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour else text


def _sequence_html(sequence: TokenSequence) -> str:
    rows = "".join(
        f'<div class="tf-role">{escape(printable(passage.role))}</div>'
        f'<div class="tf-chips">{"".join(map(_chip, passage.spelled()))}</div>'
        for passage in sequence.passages
    )
    return f'<div class="tf-view">{rows}</div><p class="tf-caption">{escape(sequence.caption())}</p>'


@lru_cache(maxsize=65536)
def _chip(token: Token) -> str:
    classes = f"tf-chip{' tf-control' * token.is_control}{_CLASSES[token.mask]}"
    text = escape(visible_token(token.text))
    below = f"{token.id} ?" if token.mask is None else token.id
    return f'<span class="{classes}" title="mask {_DIGITS[token.mask]}">{text}<small>{below}</small></span>'
