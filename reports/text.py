"""Plain-text forms of cases and tokens, shared by every report."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any

from rich.cells import cell_len

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.finding import Blame, Finding, Strip
from titofuzz.data.report import BaselineChange, Branch

CONTINUED = "⋯"
"""Stands for a token that holds only the rest of a character."""
_BYTE = re.compile(r"<0x([89A-F][0-9A-F])>")
_VISIBLE_WHITESPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "→"})
_MAX_VALUE_CHARS = 300
_MAX_ROWS = 12


def printable(text: str) -> str:
    """Control, invisible and bidirectional characters become escapes, so that text cannot drive a terminal."""
    return text if text.isprintable() else "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def padded(text: str, width: int) -> str:
    """Like `ljust`, in the columns of a terminal."""
    return text + " " * (width - cell_len(text))


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Names such as `tool-prefix` stay whole, so that they can be searched for."""
    return textwrap.wrap(text, max(width, 20), subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


@lru_cache(maxsize=8192)
def visible_token(token: str) -> str:
    return printable(token.translate(_VISIBLE_WHITESPACE))


def whole_characters(tokens: Sequence[str], mask: Sequence[int | None] | None = None, marked: int = -1) -> list[str]:
    """Puts a character of several tokens on the first of them, or on the marked one, and takes it off the rest.

    Its bytes come written as `<0xE2>`. They stay so if the character is incomplete, or if the mask cuts through it.
    """
    spelled = list(tokens)
    for has_bytes, run in groupby(range(len(tokens)), key=lambda at: bool(_BYTE.search(tokens[at]))):
        if not has_bytes:
            continue
        pieces = {at: _bytes_of(tokens[at]) for at in run}
        owners = (at for at, piece in pieces.items() for _ in piece)
        for at in pieces:
            spelled[at] = ""
        for character in b"".join(pieces.values()).decode(errors="surrogateescape"):
            raw = character.encode(errors="surrogateescape")
            holders = list(islice(owners, len(raw)))
            if "\udc80" <= character <= "\udcff" or (mask and len({mask[at] for at in holders}) > 1):
                for at, byte in zip(holders, raw, strict=True):
                    spelled[at] += f"<0x{byte:02X}>"
            else:
                spelled[marked if marked in holders else holders[0]] += character
    return spelled


def _bytes_of(token: str) -> bytes:
    parts = enumerate(_BYTE.split(token))
    return b"".join(bytes.fromhex(it) if number % 2 else it.encode(errors="replace") for number, it in parts)


def spelled_tokens(strip: Strip) -> list[str]:
    return whole_characters(strip.tokens, strip.mask, -1 if strip.mark is None else strip.mark - strip.start)


def quoted(value: Any) -> str:
    text = printable(to_json(value))
    if len(text) <= _MAX_VALUE_CHARS:
        return text
    return f"{text[: _MAX_VALUE_CHARS - 60]}…{text[-40:]} ({len(text):,} characters)"


def conversation_rows(case: Case) -> Iterator[tuple[str, str]]:
    """A label and a line of text for the tools, the switches and each message."""
    for tool in case.tools or ():
        yield "tools", quoted(tool.get("function", tool))
    if case.tools == []:
        yield "tools", "[]"
    for name, value in case.kwargs.items():
        yield "with", f"{printable(name)}={quoted(value)}"
    for message in case.messages:
        yield printable(str(message.get("role"))), " ".join(_message_parts(message))


def _message_parts(message: Message) -> Iterator[str]:
    if "content" in message:
        yield quoted(message["content"])
    for key, value in message.items():
        if key == "tool_calls" and value and isinstance(value, list):
            yield from map(_call, value)
        elif key not in ("role", "content"):
            yield f"{printable(key)}={quoted(value)}"


def _call(call: Any) -> str:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return f"calls {quoted(call)}"
    extras = {key: value for key, value in call.items() if key != "function" and (key, value) != ("type", "function")}
    extras |= {key: value for key, value in function.items() if key not in ("name", "arguments")}
    arguments = quoted(function["arguments"]) if "arguments" in function else ""
    name = function["name"] if re.fullmatch(r"[\w.-]+", function["name"]) else quoted(function["name"])
    return " ".join(
        [f"calls {printable(name)}({arguments})", *(f"{printable(k)}={quoted(v)}" for k, v in extras.items())]
    )


def known_remark(finding: Finding) -> str:
    return "in the baseline" + (f": {printable(finding.known_reason)}" if finding.known_reason else "")


def id_remark(finding: Finding) -> str:
    """The id, and the names of the excuses. One that is named after the finding's kind is in the id already."""
    names = ", ".join(excuse.name for excuse in finding.excuses if excuse.name != finding.kind)
    return printable(finding.id + (f" [{names}]" if names else ""))


def echoes_remark(echoes: Iterable[Finding]) -> str:
    names = ", ".join(dict.fromkeys(it.id.partition("/")[0] for it in echoes))
    return printable(names and f"also breaks {names}")


def excuse_remarks(finding: Finding) -> list[str]:
    return [printable(f"{excuse.name}: {excuse.reason}") for excuse in finding.excuses]


def usual_remark(findings: Iterable[Finding]) -> str:
    return f"as with nearly every model, {', '.join(map(id_remark, findings))}"


def rows_remark(rows: list[int]) -> str:
    more = f" and {len(rows) - _MAX_ROWS:,} more" if len(rows) > _MAX_ROWS else ""
    return ", ".join(map(str, rows[:_MAX_ROWS])) + more


def hurts_remark(finding: Finding) -> str:
    return ", ".join(finding.hurts) if finding.severity != "note" else ""


def blame_remark(blame: Blame) -> str:
    if blame.line is None:
        return printable(": ".join(filter(None, (blame.layer, blame.reason))))
    name = f"template {blame.template}" if blame.template else blame.layer
    return printable(f"{name}, line {blame.line}" + (f": {blame.reason}" if blame.reason else ""))


def strips_remark(strips: list[Strip]) -> str:
    """Which token is marked and its id in each sequence, or that the sequences are equal."""
    if not strips or strips[0].mark is None:
        return f"the same {strips[0].total} ids" if len(strips) > 1 else ""
    places = [(it.ids, it.mark - it.start) for it in strips if it.mark is not None]
    found = dict.fromkeys(str(ids[at]) if 0 <= at < len(ids) else "the end" for ids, at in places)
    return f"token {strips[0].mark}: {' against '.join(found)}"


def change_remark(change: BaselineChange) -> str:
    return ", ".join(filter(None, (change.model, change.finding_id or change.property))) + f": {change.description}"


def branch_remark(branch: Branch) -> str:
    return "never entered" if branch.outcome == "loop" else f"never {branch.outcome}"


def replay_command(model: str, finding_id: str, report: str | None = None, options: Iterable[str] = ()) -> str:
    # "=" keeps a name that starts with a dash from reading as an option.
    words = ["titofuzz", "replay", *([report] if report else []), f"--model={model}", f"--id={finding_id}"]
    return printable(shlex.join([*words, *options]))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
