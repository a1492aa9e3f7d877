"""Markdown for a CI job's summary."""

import re
from collections.abc import Iterable

from titofuzz.data.finding import Finding, at_least
from titofuzz.data.report import PURPOSES, Exit, Result
from titofuzz.reports.answer import FEATURES, sheet_rows
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.matrix import MARKS
from titofuzz.reports.overview import PARTIAL, Overview, urgency
from titofuzz.reports.text import change_remark, id_remark, plural, printable, printable_lines

MAX_BYTES = 1_000_000
"""GitHub drops a job summary of more than 1 MiB."""
_RESERVE = 4_000
"""For the headings, and for the lines that say what was left out."""
_ICONS = {"error": "🔴", "warning": "🟡", "note": "🔵", "known": "⚪", "unchecked": "❓", "skipped": "⏭️", "holds": "✓"}
_ANSWER_ICONS = {"ready": "🟢", "with-care": "🟡", "broken": "🔴", "unsupported": "⚪", "unchecked": "❓"}
_OUTCOME_ICONS = {Exit.CLEAN: "✅", Exit.FINDINGS: "❌", Exit.UNCHECKED: "❓"}
_OPEN_FINDINGS = 5
# An underscore inside a word, as in most model names, starts no emphasis.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def markdown_summary(overview: Overview, max_bytes: int = MAX_BYTES) -> str:
    """Each section may take a share of the room that is left, so that none crowds out those after it."""
    findings = sorted(overview.distinct, key=lambda pair: urgency(pair[1]))
    fresh = [pair for pair in findings if overview.fails(pair[1]) or _is_news(pair[1])]
    page = _Page(max_bytes)
    page.add(_header(overview))
    _answer(page, overview)
    if overview.report.rows is not None:
        _audit(page, overview)
    page.section("### Against the baseline\n", _baseline(overview), 0.15)
    page.section("### Not checked in full\n", _reasons(overview, ("unchecked", "broken", "holds")), 0.15)
    blocks = (_finding(overview, *pair, at < _OPEN_FINDINGS) for at, pair in enumerate(fresh))
    page.section("### Findings\n", blocks, 0.7, count=len(fresh))
    page.section("### Usual, as with nearly every model\n", _usual(overview), 0.1)
    legend = " · ".join(f"{_icon(key)} {mark.words}" for key, mark in MARKS.items())
    columns = _row(["model", *map(_text, overview.properties)]) + "\n|---" + "|:-:" * len(overview.properties) + "|"
    page.section(f"### Matrix\n\n{legend}\n\n{columns}", _matrix(overview), 0.8)
    page.folded("What each template does with what clients send", _sheets(overview), 0.5)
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
            self.add("\n".join([opening, *kept]).lstrip())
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


def _answer(page: _Page, overview: Overview) -> None:
    choice, headings = overview.choice, ["model", *PURPOSES, *FEATURES]
    rows = [
        [
            _text(row.model),
            *(
                f"{_ANSWER_ICONS[it.answer]} {it.answer}" + f" <sup>{it.notes}</sup>" * bool(it.notes)
                for it in row.cells
            ),
            *row.features,
        ]
        for row in choice.rows
    ]
    page.section(f"### Verdicts\n\n{_row(headings)}\n{'|---' * len(headings)}|", map(_row, rows), 0.25)
    page.section("", [f"{number}. {_text(note)}" for number, note in enumerate(choice.notes, 1)], 0.1)
    page.section("", [f"- {_text(remark)}" for remark in choice.remarks], 0.05)


def _sheets(overview: Overview) -> list[str]:
    sheets = ((name, list(sheet_rows(record))) for name, record in overview.records.items() if record.verdicts)
    return [
        "\n".join([f"- **{_text(name)}**", *(f"  - {label}: {_text(remark)}" for label, remark in rows)])
        for name, rows in sheets
        if rows
    ]


def _audit(page: _Page, overview: Overview) -> None:
    page.add(
        _text(", ".join(f"{count:,} rows {words} ({overview.rate(count)})" for words, count in overview.row_totals()))
    )
    causes = ((it, len(it.rows or ())) for _, it in overview.causes)
    rows = [_row([it.severity, f"{count:,}", _text(overview.rate(count)), _text(it.summary)]) for it, count in causes]
    page.section("| severity | rows | rate | cause |\n|---|--:|--:|---|", rows, 0.1)


def _is_news(finding: Finding) -> bool:
    return not finding.known and at_least(finding.severity, "error" if finding.usual else "warning")


def _usual(overview: Overview) -> list[str]:
    models: dict[str, set[str]] = {}
    for result, finding in overview.report.findings("warning"):
        if not (finding.known or _is_news(finding) or overview.fails(finding)):
            models.setdefault(f"{id_remark(finding)}: {finding.summary}", set()).add(result.model)
    return [f"- {_text(remark)} ({plural(len(names), 'model')})" for remark, names in models.items()]


def _baseline(overview: Overview) -> list[str]:
    changes = sorted(overview.report.baseline_changes, key=lambda it: ("regressed", "fixed", "changed").index(it.kind))
    lines = []
    for change in changes:
        line = f"- **{change.kind}** {_text(change_remark(change))}"
        example = change.example and diagnostic(change.model, change.example, width=110, heading="format")
        lines.append(f"{line}\n\n{_fenced(example.plain, 'text')}\n" if example else line)
    return lines


def _reasons(overview: Overview, statuses: tuple[str, ...]) -> list[str]:
    """A line for each model and reason, since a model that does not load gives every cell the same one."""
    lines = []
    for model, row in overview.rows.items():
        groups: dict[tuple[str, str], list[str]] = {}
        for cell in row.values():
            if cell.reason and cell.status in statuses:
                groups.setdefault((MARKS[overview.state(cell)].words, cell.reason), []).append(cell.property)
        for (words, reason), names in groups.items():
            place = model if len(names) == len(row) > 1 else f"{model} ({', '.join(names)})"
            lines.append(f"- **{words}** {_text(place)}: {_text(reason)}")
    return lines


def _finding(overview: Overview, result: Result, finding: Finding, is_open: bool) -> str:
    rows = f" ({plural(len(finding.rows), 'row')})" if finding.rows else ""
    title = f"{_ICONS[finding.severity]} <b>{_text(result.model)}</b>, {_text(f'{result.property}: {finding.summary}')}"
    replay, echoes = overview.replay(result.model, finding), overview.echoes[result.model][finding.id]
    body = _fenced(diagnostic(result.model, finding, replay, 110, echoes=echoes).plain, "text")
    if finding.script and is_open:
        body += f"\n\n<details><summary>Script</summary>\n\n{_fenced(finding.script, 'python')}\n\n</details>"
    return f"<details{' open' * is_open}><summary>{title}{rows}</summary>\n\n{body}\n\n</details>"


def _known(result: Result, finding: Finding) -> str:
    reason = f": {finding.known_reason}" if finding.known_reason else ""
    return f"- **{finding.severity}** {_text(f'{result.model}, {id_remark(finding)}{reason}')}"


def _matrix(overview: Overview) -> list[str]:
    """The models that need attention come first, so that they are the ones that fit."""
    order = list(MARKS)
    rows = {model: {it.property: overview.state(it) for it in row.values()} for model, row in overview.rows.items()}
    return [
        _row([_text(model), *(_icon(row[it]) if it in row else "" for it in overview.properties)])
        for model, row in sorted(rows.items(), key=lambda item: min(map(order.index, item[1].values())))
    ]


def _icon(state: str) -> str:
    return _ICONS.get(state, MARKS[state].sign)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """Entities, because unlike backslashes they also work inside the HTML of a <summary>."""
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0])};", printable(text))


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{printable_lines(code.rstrip())}\n{fence}"
