"""One finding, laid out like a compiler's diagnostic."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.text import Text

from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding, Strip
from titofuzz.reports.text import conversation_rows, printable, visible_token

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
USE_NAMES = {"rl": "reinforcement learning", "sft": "fine-tuning", "serving": "serving"}
_GUTTER = 9


def diagnostic(model: str, finding: Finding, replay: str | None = None, width: int = 120) -> Text:
    """Its `plain` is the same without colour. Data and commands are never wrapped, so that they can be copied."""
    room = width - _GUTTER
    hurts = ", ".join(USE_NAMES[use] for use in finding.hurts) if finding.severity != "note" else ""
    headline = printable(f"{model}: {finding.summary}")
    lines = [
        Text.assemble((finding.severity, SEVERITY_STYLES[finding.severity]), " ", (headline, "bold")),
        Text(f"  {printable(finding.id)}  ({finding.tier} input)", "dim"),
        *_section("case", _conversation(finding.case)),
        *_section("twin", _conversation(finding.twin) if finding.twin else ()),
        *_section("tokens", _strips(finding.strips, room) if finding.strips else ()),
        *_section("detail", (Text(printable(detail)) for detail in finding.details)),
        *_section("blame", _blame(finding.blame)),
        *_section("hurts", map(Text, textwrap.wrap(hurts, room))),
        *_section("fix", map(Text, textwrap.wrap(printable(finding.remedy), room))),
        *_section("replay", [Text(replay)] if replay else ()),
    ]
    return Text("\n").join(lines)


def _section(label: str, lines: Iterable[Text]) -> Iterator[Text]:
    for number, line in enumerate(lines):
        yield Text.assemble((("" if number else label).rjust(_GUTTER - 1), "blue"), " ", line)


def _conversation(case: Case) -> Iterator[Text]:
    for label, text in conversation_rows(case):
        yield Text.assemble((label.ljust(9), "magenta"), " ", text)


def _blame(blame: Blame) -> list[Text]:
    if blame.line is None:
        return [Text(blame.layer)]
    name = f"template {blame.template}" if blame.template else blame.layer
    return [Text(printable(f"{name}, line {blame.line}: {blame.reason}")), Text(printable(blame.source or ""), "green")]


def _strips(strips: list[Strip], width: int) -> list[Text]:
    """Each sequence on one line, cut so that the first difference stands in the same column of all."""
    indent = max(len(strip.label) for strip in strips) + 1
    room, mark = max(30, width - indent - 2), strips[0].mark
    split = len(strips[0].tokens) if mark is None else mark - strips[0].start
    # Bars would drown a stand-in vocabulary's one-byte tokens.
    bar = "│" if any(len(token) > 1 and token[0] not in "<[" for it in strips for token in it.tokens) else ""
    first = split
    while first and _width(strips[0].tokens[first - 1 : split], bar) <= (room if mark is None else room * 0.55):
        first -= 1
    lines, column = [], 0
    for strip in strips:
        lead = strip.label.ljust(indent) + ("…" if strip.start + first else "")
        column = max(column, cell_len(lead) + _width(strip.tokens[first:split], bar))
        last = min(split + 1, len(strip.tokens))
        while last < len(strip.tokens) and _width(strip.tokens[first : last + 1], bar) <= room:
            last += 1
        line = Text.assemble((lead, "magenta"))
        for at in range(first, last):
            line.append(visible_token(strip.tokens[at]), "bold reverse" if at == split and mark is not None else "")
            line.append(bar, "dim")
        lines.append(line.append("…" if strip.start + last < strip.total else "", "dim"))
        if strip.mask:
            marks = (
                ("1" if strip.mask[at] else "0").ljust(_width(strip.tokens[at : at + 1], bar))
                for at in range(first, last)
            )
            lines.append(Text(" " * cell_len(lead) + "".join(marks), "cyan"))
    if mark is not None:
        found = " against ".join(
            dict.fromkeys(str(it.ids[split]) if split < len(it.ids) else "the end" for it in strips)
        )
        lines.append(Text(f"{' ' * column}^ token {mark}: {found}", "red"))
    elif len(strips) > 1:
        lines.append(Text(f"{' ' * indent}the same {strips[0].total} ids", "red"))
    return lines


def _width(tokens: list[str], bar: str) -> int:
    return sum(cell_len(visible_token(token)) + len(bar) for token in tokens)
