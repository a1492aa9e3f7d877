"""Writes tags into a template in its own style, without adding or losing any whitespace in what it renders."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from titofuzz.repair.source import Edit, Source, Stretch


class Line(NamedTuple):
    text: str
    """One tag or more, or template data."""
    depth: int = 0
    is_data: bool = False
    is_original: bool = False
    """It is left as it stands, so that it stays out of the diff."""

    @property
    def opens_block(self) -> bool:
        return not self.is_data and self.text.startswith(("{%", "{#"))

    @property
    def closes_block(self) -> bool:
        return not self.is_data and self.text.endswith(("%}", "#}"))


def original(source: Source, unit: Stretch) -> Line:
    return Line(source.text[slice(*unit)], is_data=_is_data(source, unit.start), is_original=True)


def rewritten(source: Source, unit: Stretch, lines: Sequence[Line]) -> Edit:
    """Puts lines in the place of a statement, an output tag or data. They trim around them as it did."""
    old, (first, *rest) = original(source, unit), lines
    indent = source.indent_at(unit.start) if source.is_laid_out else None
    if not first.is_original and not first.is_data:
        sign = "" if old.is_data else old.text[2] * (old.text[2] in "-+")
        keeps_indent = source.indent_at(unit.start) and _is_data(source, unit.start - 1)
        first = _with_left(first, sign or "+" * bool(first.opens_block and keeps_indent))
    text, previous = "", first
    for line in rest:
        previous, gap, line = _parted(
            previous, line, None if indent is None else indent + source.indent_step * line.depth
        )
        text += previous.text + gap
        previous = line
    return Edit(*unit, text + _closed(source, unit, old, previous))


def inserted(source: Source, lines: Sequence[Line]) -> Edit:
    """Puts tags that write nothing before the template's first statement, and so after any opening comment."""
    first = source.tokens[0]
    end = next(it.end for it in source.tokens if it.kind in ("data", "block_end", "variable_end"))
    unit = Stretch(first.start, end)
    return rewritten(source, unit, [*lines, original(source, unit)])


def removals(source: Source, tag: Stretch) -> list[Edit]:
    """Ways to take a block tag out, the tidiest first. The last one trims whitespace exactly as the tag did."""
    text, indent = source.text, source.indent_at(tag.start)
    left, right = (it * (it in "-+") for it in (text[tag.start + 2], text[tag.end - 3]))
    own_line = indent is not None and text.startswith("\n", tag.end)
    start = len(text[: tag.start].rstrip()) if left == "-" else tag.start
    end = len(text) - len(text[tag.end :].lstrip()) if right == "-" else tag.end + text.startswith("\n", tag.end)
    return [
        *[Edit(tag.start - len(indent or ""), tag.end + 1, "")] * own_line,
        Edit(*tag, ""),
        Edit(start, end, ""),
        Edit(*tag, f"{{#{left} {right}#}}"),
    ]


def _parted(left: Line, right: Line, indent: str | None) -> tuple[Line, str, Line]:
    """Two neighbours and what goes between them."""
    touches_space = (left.is_data and left.text[-1].isspace()) or (right.is_data and right.text[0].isspace())
    if indent is None or touches_space:
        last_line = left.text.rpartition("\n")[2]
        if left.is_data and right.opens_block and last_line.isspace():
            right = _with_left(right, "+")
        # A block tag swallows the newline after it, so it is given one of its own.
        return left, "\n" * (left.closes_block and right.is_data and right.text[0] == "\n"), right
    if not right.is_original and not right.is_data:
        right = _with_left(right, "-")
    elif right.is_data or right.text[2] != "-":
        left = left._replace(text=_with_right(left.text))
    return left, f"\n{indent}", right


def _closed(source: Source, unit: Stretch, old: Line, last: Line) -> str:
    if last.is_original or last.is_data:
        return last.text
    following = source.text[unit.end : unit.end + 1]
    if _is_data(source, unit.end):
        return last.text + "\n" * (following == "\n" and last.closes_block and not old.closes_block)
    trims = (not old.is_data and old.text[-3] == "-") or (old.is_data and following in (" ", "\t"))
    return _with_right(last.text) if trims else last.text


def _with_left(line: Line, sign: str) -> Line:
    return line._replace(text=line.text[:2] + sign + line.text[2:].lstrip("-+"))


def _with_right(tag: str) -> str:
    return tag[:-2].removesuffix("-") + "-" + tag[-2:]


def _is_data(source: Source, offset: int) -> bool:
    """Whether the character there is written out."""
    at = bisect_left(source.tokens, offset + 1, key=lambda token: token.end)
    return at < len(source.tokens) and source.tokens[at].kind == "data" and source.tokens[at].start <= offset
