"""One finding, laid out like a compiler's diagnostic."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding, Strip
from titofuzz.reports.text import (
    CONTINUED,
    blame_remark,
    conversation_rows,
    echoes_remark,
    excuse_remarks,
    hurts_remark,
    known_remark,
    printable,
    rows_remark,
    spelled_tokens,
    strips_remark,
    visible_token,
    wrapped,
)

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_GUTTER = 9
_MASK_LABEL = "trained "


def diagnostic(
    model: str,
    finding: Finding,
    replay: str | None = None,
    width: int = 120,
    heading: str | None = None,
    echoes: Iterable[Finding] = (),
) -> Text:
    """Its `plain` is the same without colour. Data and commands are never wrapped, so that they can be copied.

    `heading` takes the place of the severity. `echoes` are the findings of the same cause that it stands for.
    """
    room = width - _GUTTER
    headline = printable(f"{model}: {finding.summary}")
    hurts = f"; hurts {uses}" if (uses := hurts_remark(finding)) else ""

    def prose(*paragraphs: str) -> list[Text]:
        return [Text(line) for paragraph in paragraphs for line in wrapped(printable(paragraph), room)]

    lines = [
        Text.assemble((heading or finding.severity, SEVERITY_STYLES[finding.severity]), " ", (headline, "bold")),
        Text(f"  {printable(finding.id)}  ({finding.tier} input{hurts})", "dim"),
        *_section("known", [Text(printable(known_remark(finding)), "dim")] if finding.known else ()),
        *_section("cause", prose(f"the same as {finding.same_as}" if finding.same_as else echoes_remark(echoes))),
        *_section("excuse", prose(*excuse_remarks(finding))),
        *_section("rows", [Text(rows_remark(finding.rows))] if finding.rows else ()),
        *_section("case", conversation_lines(finding.case)),
        *_section("twin", conversation_lines(finding.twin) if finding.twin else ()),
        *_section("tokens", _strips(finding.strips, room) if finding.strips else ()),
        *_section("detail", (Text(printable(detail)) for detail in finding.details)),
        *_section("blame", _blame(finding.blame)),
        *_section("fix", prose(finding.remedy)),
        *_section("meantime", prose(finding.workaround or "")),
        *_section("replay", [Text(printable(replay))] if replay else ()),
    ]
    return Text("\n").join(lines)


def _section(label: str, lines: Iterable[Text]) -> Iterator[Text]:
    for number, line in enumerate(lines):
        yield Text.assemble((("" if number else label).rjust(_GUTTER - 1), "blue"), " ", line)


def conversation_lines(case: Case) -> Iterator[Text]:
    for label, text in conversation_rows(case):
        yield Text.assemble((label.ljust(9), "magenta"), " ", text)


def _blame(blame: Blame) -> list[Text]:
    source = [] if blame.line is None else [Text(printable(blame.source or ""), "green")]
    return [*(_blame(blame.counterpart) if blame.counterpart else ()), Text(blame_remark(blame)), *source]


def _strips(strips: list[Strip], width: int) -> list[Text]:
    """Each sequence on one line, cut so that the first difference stands in the same column of all."""
    indent = max(cell_len(printable(strip.label)) for strip in strips) + 1
    indent = max(indent, len(_MASK_LABEL) * any(strip.mask for strip in strips))
    room = max(30, width - indent - 2)
    # Bars would drown a stand-in vocabulary's one-byte tokens.
    bar = "│" if any(len(token) > 1 and token[0] not in "<[" for it in strips for token in it.tokens) else ""
    rest = CONTINUED if bar else ""
    strips = [replace(strip, tokens=[token or rest for token in spelled_tokens(strip)]) for strip in strips]
    windows = [_window(strip, bar, room) for strip in strips]
    column = indent + max(window.lead for window in windows)
    lines = []
    for strip, (first, split, last, lead, widths) in zip(strips, windows, strict=True):
        label = set_cell_size(printable(strip.label), column - lead) + ("…" if strip.start + first else "")
        line = Text.assemble((label, "magenta"))
        for at in range(first, last):
            is_marked = at == split and strip.mark is not None
            line.append(visible_token(strip.tokens[at]), "bold reverse" if is_marked else "")
            line.append(bar, "dim")
        lines.append(line.append("…" if strip.start + last < strip.total else "", "dim"))
        if strip.mask:
            marks = (("1" if strip.mask[at] else "0").ljust(widths[at]) for at in range(first, last) if widths[at])
            lines.append(Text((set_cell_size(_MASK_LABEL, cell_len(label)) + "".join(marks)).rstrip(), "cyan"))
    if remark := strips_remark(strips):
        lines.append(Text(f"{' ' * indent}{remark}" if strips[0].mark is None else f"{' ' * column}^ {remark}", "red"))
    return lines


class _Window(NamedTuple):
    first: int
    split: int
    last: int
    lead: int
    """The columns before the marked token."""
    widths: list[int]


def _window(strip: Strip, bar: str, room: int) -> _Window:
    widths = [cell_len(visible_token(token)) + len(bar) for token in strip.tokens]
    edges = list(accumulate(widths, initial=0))
    split = len(widths) if strip.mark is None else min(max(0, strip.mark - strip.start), len(widths))
    first = bisect_left(edges, edges[split] - (room if strip.mark is None else room * 0.55))
    last = min(max(split + 1, bisect_right(edges, edges[first] + room) - 1), len(widths))
    return _Window(first, split, last, edges[split] - edges[first] + bool(strip.start + first), widths)
