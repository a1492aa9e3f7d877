"""What `titofuzz fix` did to a model, as plain data and on a terminal."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from rich.text import Text

from titofuzz.data.finding import SEVERITIES, Finding, at_least
from titofuzz.data.report import ModelRecord, Result
from titofuzz.reports.answer import leading_reasons, reason_remark
from titofuzz.reports.terminal import Terminal, answer_text
from titofuzz.reports.text import plural

_LONG_LINE, _CONTEXT_CHARS = 200, 40
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class Patch:
    """One repair of one file. Each applies to the file as the patches before it have left it."""

    repair: str
    summary: str
    file: str
    old: str
    new: str
    """A whole template, or one entry of a JSON file."""
    closes: list[str] = field(default_factory=list)
    """The ids of the findings that are gone, and whose counterexamples this patch changed."""


@dataclass(frozen=True)
class Parser:
    """The response template that was written. With neither `notation` nor `problem`, it reads text alone."""

    notation: str | None = None
    limits: list[str] = field(default_factory=list)
    problem: str | None = None
    """Why there is none."""
    is_own: bool = False


@dataclass(frozen=True)
class Fixed:
    before: ModelRecord
    after: ModelRecord
    results: list[Result]
    """Of the search on the fixed model."""
    patches: list[Patch]
    not_repaired: dict[str, str]
    """By repair, why it was given up or dropped."""
    offers: dict[str, str]
    """The repairs that are off by default and have something to work on here, with what each would do."""
    parser: Parser
    compared: int
    """How many conversations were rendered by both versions."""


def print_fixed(terminal: Terminal, fixed: Fixed, folder: str, seed: int) -> None:
    line, name = terminal.line, fixed.before.spec.name
    repairs = {patch.repair for patch in fixed.patches}
    line(f"{name}: {plural(len(repairs), 'repair') if repairs else 'nothing was changed'}", "bold")
    for (repair, summary), group in groupby(fixed.patches, key=lambda it: (it.repair, it.summary)):
        patches = list(group)
        line("")
        line(f"{repair}: {summary}", "bold")
        for id in (id for patch in patches for id in patch.closes):
            line(f"closes {id}", "cyan")
        for text in (text for patch in patches for text in diff_lines(patch)):
            line(text.expandtabs(4), _STYLES.get(text[0], "dim"))
    line("")
    for text, style in (*_parser_lines(fixed.parser), *_what_is_left(fixed)):
        line(text, style)
    for repair, effect in fixed.offers.items():
        line(f"offered: --also {repair} would try to {effect}, which changes what the model sees")
    line("")
    _print_verdicts(terminal, fixed)
    checks = plural(sum(result.cases for result in fixed.results), "check")
    compared = plural(fixed.compared, "conversation")
    line(f"searched again with seed {seed} ({checks}); in {compared}, nothing that was right has changed")
    line(f"wrote {folder}", "bold")
    line("")


def diff_lines(patch: Patch) -> Iterator[str]:
    """A unified diff. Many templates are one long line, and of such a line only what changed is shown."""
    before, after = (text.split("\n") if text else [] for text in (patch.old, patch.new))
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(1):
        yield f"@@ {patch.file}{f':{group[0][3] + 1}' * patch.file.endswith('.jinja')} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            gone, come = before[old_start:old_end], after[new_start:new_end]
            if kind == "equal":
                yield from (" " + _shortened(text) for text in gone)
            elif gone and come and max(map(len, gone)) > _LONG_LINE:
                yield from _within_lines("\n".join(gone), "\n".join(come))
            else:
                yield from (*("-" + text for text in gone), *("+" + text for text in come))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONG_LINE else text[:_LONG_LINE] + "…"


def _within_lines(old: str, new: str) -> Iterator[str]:
    """Tag by tag."""
    before, after = (re.split(r"(?=\{[%{#])", text) for text in (old, new))
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(0):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lead = "".join(before[:old_start])[-_CONTEXT_CHARS:]
        for sign, tags in (("-", before[old_start:old_end]), ("+", after[new_start:new_end])):
            yield from [f"{sign}…{lead}{''.join(tags)}…".replace("\n", "↵")] * bool(tags)


def _parser_lines(parser: Parser) -> Iterator[tuple[str, str]]:
    if parser.problem:
        yield f"parser: none was derived: {parser.problem}", "yellow"
    elif parser.is_own:
        yield "parser: the tokenizer's own response_template is kept", ""
    else:
        calls = f" and its calls ({parser.notation})" if parser.notation else ""
        limits = f"; it does not read back {', '.join(parser.limits)}" if parser.limits else ""
        yield f"parser: response_template.json reads a reply's text{calls}{limits}", ""


def _what_is_left(fixed: Fixed) -> Iterator[tuple[str, str]]:
    for repair, reason in fixed.not_repaired.items():
        yield f"not repaired, {repair}: {reason}", "yellow"
    findings = [it for result in fixed.results for it in result.findings if at_least(it.severity, "warning")]
    findings.sort(key=lambda it: -SEVERITIES.index(it.severity))
    by_reason: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity == "error" or (finding.tier == "plain" and not finding.usual):
            style = "red" if finding.severity == "error" else "yellow"
            yield f"left, {finding.severity} {finding.id}: {finding.summary}; {_why_left(finding)}", style
        else:
            by_reason.setdefault("shared by most models" if finding.usual else f"on {finding.tier} input", []).append(
                finding
            )
    if by_reason:
        counts = ", ".join(f"{len(found)} {reason}" for reason, found in by_reason.items())
        yield f"left, other warnings: {counts}; `titofuzz check` on the new folder shows them", "dim"
    for result in fixed.results:
        if result.status == "unchecked":
            yield f"unchecked, {result.property}: {result.reason}", "magenta"


def _why_left(finding: Finding) -> str:
    where = f" (line {finding.blame.line})" if finding.blame.line else ""
    why = f"no repair that keeps the format removes it{where}"
    if finding.blame.layer not in ("template", "config"):
        why = f"the cause is in the {finding.blame.layer}"
    return why + (f" → {finding.workaround}" if finding.workaround else "")


def _print_verdicts(terminal: Terminal, fixed: Fixed) -> None:
    terminal.line(f"{'':<9}{'before':<13}after", "bold")
    for purpose, verdict in fixed.after.verdicts.items():
        row = Text(f"{purpose:<9}")
        for answer in (fixed.before.verdicts[purpose].answer, verdict.answer):
            word = answer_text(answer)
            word.pad_right(13 - len(word))
            row += word
        reasons, more = leading_reasons(verdict, 1)
        row += "".join(map(reason_remark, reasons)) + f" (and {more} more)" * bool(more)
        row.rstrip()
        terminal.console.print(row, soft_wrap=True)
