"""Markdown for a CI job's summary."""

import re
from collections.abc import Iterable

from titofuzz.data.finding import Finding, at_least
from titofuzz.data.report import Exit, Result
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.overview import PARTIAL, VERDICTS, Overview, urgency
from titofuzz.reports.text import change_remark, plural, printable, printable_lines

MAX_BYTES = 1_000_000
"""GitHub drops a job summary of more than 1 MiB."""
_RESERVE = 4_000
"""For the headings, and for the lines that say what was left out."""
_ICONS = {"error": "🔴", "warning": "🟡", "note": "🔵", "known": "⚪", "unchecked": "❓", "skipped": "⏭️", "holds": "✓"}
_OUTCOME_ICONS = {Exit.CLEAN: "✅", Exit.FINDINGS: "❌", Exit.UNCHECKED: "❓"}
_OPEN_FINDINGS = 5
# An underscore inside a word, as in most model names, starts no emphasis.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def markdown_summary(overview: Overview, max_bytes: int = MAX_BYTES) -> str:
    """Each section may take a share of the room that is left, so that none crowds out those after it."""
    findings = sorted(overview.report.findings(), key=lambda pair: urgency(pair[1]))
    fresh = [pair for pair in findings if overview.fails(pair[1]) or _is_news(pair[1])]
    page = _Page(max_bytes)
    page.add(_header(overview))
    page.section("### Against the baseline\n", _baseline(overview), 0.15)
    page.section("### Not checked in full\n", _reasons(overview, ("unchecked", "broken", "holds")), 0.15)
    blocks = (_finding(overview, *pair, at < _OPEN_FINDINGS) for at, pair in enumerate(fresh))
    page.section("### Findings\n", blocks, 0.7, count=len(fresh))
    legend = " · ".join(f"{_icon(key)} {words}" for key, (_, words) in VERDICTS.items())
    columns = _row(["model", *map(_text, overview.properties)]) + "\n|---" + "|:-:" * len(overview.properties) + "|"
    page.section(f"### Matrix\n\n{legend}\n\n{columns}", _matrix(overview), 0.8)
    page.folded("Known findings", [_known(*pair) for pair in findings if pair[1].known], 0.8)
    page.folded("Not applicable", _reasons(overview, ("not-applicable",)), 1)
    page.add(f"<sub>{_text(overview.versions())}</sub>")
    return "\n\n".join(page.blocks) + "\n"


class _Page:
    def __init__(self, max_bytes: int) -> None:
        self.blocks: list[str] = []
        self._room = max_bytes - _RESERVE

    def add(self, block: str) -> None:
        self.blocks.append(block)
        self._room -= len(block.encode())

    def section(self, opening: str, items: Iterable[str], share: float, count: int | None = None) -> None:
        """With `count`, the items that do not fit are never made."""
        if count is None:
            items = list(items)
            count = len(items)
        kept, room = [], self._room * share - len(opening.encode())
        for item in items:
            room -= len(item.encode()) + 1
            if room < 0:
                break
            kept.append(item)
        if count:
            self.add("\n".join([opening, *kept]))
        if len(kept) < count:
            self.add(f"_{count - len(kept):,} more did not fit. The HTML and JSON reports have everything._")

    def folded(self, title: str, items: list[str], share: float) -> None:
        if items:
            self.section(f"<details><summary>{title}</summary>\n", items, share)
            self.add("</details>")


def _header(overview: Overview) -> str:
    tally = ", ".join(phrase for _, phrase in overview.tally()) or "no findings"
    title = f"## {_OUTCOME_ICONS[overview.status]} titofuzz {overview.outcome.lower()}: {tally}"
    return "\n\n".join([title, *[f"> **{PARTIAL}**"] * overview.report.partial, _text(overview.scope())])


def _is_news(finding: Finding) -> bool:
    return not finding.known and at_least(finding.severity, "warning")


def _baseline(overview: Overview) -> list[str]:
    changes = sorted(overview.report.baseline_changes, key=lambda it: ("regressed", "fixed", "changed").index(it.kind))
    return [f"- **{change.kind}** {_text(change_remark(change))}" for change in changes]


def _reasons(overview: Overview, statuses: tuple[str, ...]) -> list[str]:
    """A line for each model and reason, since a model that does not load gives every cell the same one."""
    lines = []
    for model, row in overview.rows.items():
        groups: dict[tuple[str, str], list[str]] = {}
        for cell in row.values():
            if cell.reason and cell.status in statuses:
                groups.setdefault((VERDICTS[overview.verdict(cell)][1], cell.reason), []).append(cell.property)
        for (words, reason), names in groups.items():
            place = model if len(names) == len(row) > 1 else f"{model} ({', '.join(names)})"
            lines.append(f"- **{words}** {_text(place)}: {_text(reason)}")
    return lines


def _finding(overview: Overview, result: Result, finding: Finding, is_open: bool) -> str:
    rows = f" ({plural(len(finding.rows), 'row')})" if finding.rows else ""
    title = f"{_ICONS[finding.severity]} <b>{_text(result.model)}</b>, {_text(f'{result.property}: {finding.summary}')}"
    body = _fenced(diagnostic(result.model, finding, overview.replay(result.model, finding), 110).plain, "text")
    if finding.script and is_open:
        body += f"\n\n<details><summary>Script</summary>\n\n{_fenced(finding.script, 'python')}\n\n</details>"
    return f"<details{' open' * is_open}><summary>{title}{rows}</summary>\n\n{body}\n\n</details>"


def _known(result: Result, finding: Finding) -> str:
    reason = f": {finding.known_reason}" if finding.known_reason else ""
    return f"- **{finding.severity}** {_text(f'{result.model}, {finding.id}{reason}')}"


def _matrix(overview: Overview) -> list[str]:
    """The models that need attention come first, so that they are the ones that fit."""
    order = list(VERDICTS)
    rows = {model: {it.property: overview.verdict(it) for it in row.values()} for model, row in overview.rows.items()}
    return [
        _row([_text(model), *(_icon(row[it]) if it in row else "" for it in overview.properties)])
        for model, row in sorted(rows.items(), key=lambda item: min(map(order.index, item[1].values())))
    ]


def _icon(verdict: str) -> str:
    return _ICONS.get(verdict, VERDICTS[verdict][0])


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """Entities, because unlike backslashes they also work inside the HTML of a <summary>."""
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0])};", printable(text))


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{printable_lines(code.rstrip())}\n{fence}"
