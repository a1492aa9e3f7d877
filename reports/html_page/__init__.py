"""The HTML report: one file that needs no network.

The header and the verdicts are HTML. The rest is JSON, a block for each model, which the page's script parses when that
model is opened and shows as text nodes. So a large zoo opens quickly, and no content is ever read as markup. Every text
in that JSON is ready to show, so that wording lives in Python alone.
"""

import base64
import hashlib
import json
import shlex
from bisect import bisect_left
from importlib.resources import files
from itertools import groupby, pairwise
from typing import Any
from urllib.parse import urlencode

from titofuzz.data.finding import Blame, Finding, Strip
from titofuzz.data.report import ModelRecord, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.reports.answer import (
    FEATURES,
    cause_remark,
    leading_reasons,
    not_checked,
    stops_remark,
    switch_remark,
)
from titofuzz.reports.glossary import GLOSSARY
from titofuzz.reports.matrix import MARKS
from titofuzz.reports.overview import PARTIAL, Overview, level_of, urgency
from titofuzz.reports.own_code import SUBJECTS, subjects_of
from titofuzz.reports.text import (
    CONTINUED,
    blame_remark,
    branch_remark,
    change_remark,
    conversation_rows,
    echoes_remark,
    excuse_remarks,
    hurts_remark,
    id_remark,
    known_remark,
    plural,
    printable,
    spelled_tokens,
    strips_remark,
    visible_token,
)

type View = dict[str, Any]


def html_page(overview: Overview) -> str:
    from jinja2 import Environment, StrictUndefined

    here, report = files(__name__), overview.report
    style = (files("titofuzz.reports") / "tokens.css").read_text("utf-8") + (here / "page.css").read_text("utf-8")
    script = (here / "page.js").read_text("utf-8")
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
    environment.filters |= {"printable": printable, "change_remark": change_remark}
    return environment.from_string((here / "page.jinja").read_text("utf-8")).render(
        overview=overview,
        partial=PARTIAL,
        marks=MARKS,
        glossary=GLOSSARY | {"properties": _definitions(overview)},
        features=FEATURES,
        causes=[_cause(*pair) for pair in overview.causes] if report.rows is not None else [],
        address_of=_address_of,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index=_embedded(_index(overview)),
        models=(_embedded(_model(overview, model)) for model in overview.rows),
    )


def _embedded(value: Any) -> str:
    """Only "</" and "<!" can end or derail the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("</", "<\\/").replace("<!", "<\\u0021")


def _address_of(model: str, finding_id: str | None = None) -> str:
    return "#" + urlencode({"model": printable(model)} | ({"finding": printable(finding_id)} if finding_id else {}))


def _definitions(overview: Overview) -> dict[str, str]:
    """The first paragraph of each."""
    known = overview.report.definitions
    return {name: " ".join(known[name].partition("\n\n")[0].split()) for name in overview.properties if known.get(name)}


def _cause(result: Result, finding: Finding) -> View:
    return {
        "summary": printable(finding.summary),
        "severity": finding.severity,
        "count": len(finding.rows or ()),
        "address": _address_of(result.model, finding.id),
    }


def _index(overview: Overview) -> View:
    """What the matrix and the filters need. A finding is here its column, its level and its number in `topics`."""
    columns = {name: at for at, name in enumerate(overview.properties)}
    topics: dict[str, int] = {}
    models = []
    for name, row in overview.rows.items():
        record = overview.records.get(name)
        findings = [
            [columns[cell.property], level_of(it), topics.setdefault(printable(f"{it.id} {it.summary}"), len(topics))]
            for cell in row.values()
            for it in cell.findings
        ]
        models.append(
            {
                "name": printable(name),
                "cells": [overview.state(row[it]) if it in row else "" for it in columns],
                "findings": findings,
                "coverage": record.coverage.share if record and record.coverage else None,
            }
        )
    definitions = _definitions(overview)
    return {
        "properties": list(map(printable, columns)),
        "definitions": [printable(definitions.get(name, "")) for name in columns],
        "glossary": {word: meaning for topic in GLOSSARY.values() for word, meaning in topic.items()},
        "marks": MARKS,
        "topics": list(topics),
        "models": models,
    }


def _model(overview: Overview, model: str) -> View:
    row, record = overview.rows[model], overview.records.get(model)
    findings = sorted(((cell, it) for cell in row.values() for it in cell.findings), key=lambda pair: urgency(pair[1]))
    coverage, echoes = record.coverage if record else None, overview.echoes[model]
    return {
        "error": record and record.error and printable(record.error),
        "skipped": bool(record and record.skipped),
        "verdicts": _verdicts(record) if record and record.verdicts else None,
        "notChecked": not_checked(record, None) if record else [],
        "sheet": _sheet(record) if record and record.verdicts else [],
        "changes": [
            [it.kind, printable(change_remark(it)), it.example and _finding(overview, it.example)]
            for it in overview.baseline_changes.get(model, ())
        ],
        "cells": [row.get(it) and [row[it].cases, printable(row[it].reason or "")] for it in overview.properties],
        "findings": [
            _finding(overview, it, _command(overview, cell, it))
            | {
                "column": overview.properties.index(cell.property),
                "isEcho": it.id not in echoes,
                "echoes": echoes_remark(echoes.get(it.id, ())),
            }
            for cell, it in findings
        ],
        "facts": _facts(record) if record and not record.error else [],
        "coverage": coverage
        and {
            "reached": coverage.reached,
            "total": coverage.total,
            "missed": [
                [printable(f"{it.template or ''} {it.line}".strip()), branch_remark(it), printable(it.source)]
                for it in coverage.missed
            ],
        },
    }


def _verdicts(record: ModelRecord) -> list[Any]:
    return [
        (
            purpose,
            verdict.answer,
            [
                (cause_remark(it), printable(it.remedy or ""), printable(it.finding or ""))
                for it in leading_reasons(verdict, None)[0]
            ],
        )
        for purpose, verdict in record.verdicts.items()
    ]


def _sheet(record: ModelRecord) -> list[tuple[str, str, str]]:
    """Each line is a subject, what is done with it, and a remark."""
    if not (sheet := record.sheet) or sheet.other_task:
        return []
    return [
        *((printable(subject), it.handling, printable(it.detail)) for subject, it in sheet.inputs.items()),
        *((printable(name), "", switch_remark(switch)) for name, switch in sheet.switches.items()),
        ("stops on", "", stops_remark(record, sheet)),
    ]


def _command(overview: Overview, result: Result, finding: Finding) -> str | None:
    """A search that finds it again. Unlike a replay it needs no JSON report, which the page's reader may not have."""
    report, record = overview.report, overview.records.get(result.model)
    if not record or report.rows is not None or _needs_a_zoo_entry(record.spec, finding):
        return None
    spec = record.spec
    options = {
        "template": spec.template,
        "property": result.property,
        **{key: choice for key, choice in subjects_of(spec).items() if SUBJECTS[key] == result.property},
        "for": ",".join(spec.uses or report.uses),
        "seed": report.seed,
        "examples": report.examples if report.examples != Settings.examples else None,
        "show": finding.severity,
    }
    source = f"{spec.source}@{spec.revision}" if spec.revision else spec.source
    words = [f"--{name}={value}" for name, value in options.items() if value]
    words += ["--weights"] * spec.weights
    return printable(shlex.join(["titofuzz", "check", *words, *["--"] * source.startswith("-"), source]))


def _needs_a_zoo_entry(spec: ModelSpec, finding: Finding) -> bool:
    """The command line has no option for these. The finding's script holds them all the same."""
    needs_import = any(it.startswith(("--plugin", "--import-from")) for it in finding.replay_options)
    return bool(spec.kwargs or spec.stop_tokens or needs_import)


def _finding(overview: Overview, finding: Finding, command: str | None = None) -> View:
    rows = finding.rows
    view: View = {
        "level": level_of(finding),
        "severity": finding.severity,
        "id": printable(finding.id),
        "label": id_remark(finding),
        "summary": printable(finding.summary),
        "usual": finding.usual,
        "sameAs": printable(finding.same_as or ""),
        "excuses": excuse_remarks(finding),
        "tier": finding.tier,
        "known": finding.known and known_remark(finding),
        "rows": [f"{plural(len(rows), 'row')} ({overview.rate(len(rows))})", _ranges(rows)] if rows else None,
        "case": list(conversation_rows(finding.case)),
        "twin": finding.twin and list(conversation_rows(finding.twin)),
        "strips": list(map(_strip, finding.strips)),
        "difference": strips_remark(finding.strips),
        "details": list(map(printable, finding.details)),
        "blame": [_blame(it) for it in (finding.blame.counterpart, finding.blame) if it],
        "hurts": hurts_remark(finding),
        "remedy": printable(finding.remedy),
        "workaround": printable(finding.workaround or ""),
        "command": command,
        "script": finding.script,
    }
    return {key: it for key, it in view.items() if it}


def _blame(blame: Blame) -> list[Any]:
    return [blame_remark(blame), blame.line is not None and [blame.line, printable(blame.source or "")]]


def _ranges(numbers: list[int]) -> str:
    """Such as "1, 4-7"."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), key=lambda it: it[1] - it[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def _strip(strip: Strip) -> View:
    """A stand-in vocabulary spells each word byte by byte, so a run of its bytes becomes one chip without an id."""
    marked = None if strip.mark is None else strip.mark - strip.start
    tokens = spelled_tokens(strip)
    is_byte = [
        0 <= id < 256 and token == (chr(id) if id < 128 else f"<0x{id:02X}>")
        for id, token in zip(strip.ids, strip.tokens, strict=False)
    ]
    mask = strip.mask or [0] * len(is_byte)
    starts = [
        at
        for at in range(len(is_byte))
        if (tokens[at] or not is_byte[at])
        and not (at and is_byte[at] and is_byte[at - 1] and mask[at] == mask[at - 1] and marked not in (at, at - 1))
    ]
    runs = list(pairwise([*starts, len(is_byte)]))
    return {
        "label": printable(strip.label),
        "tokens": [visible_token("".join(tokens[at:end])) or CONTINUED for at, end in runs],
        "ids": [strip.ids[at] if end == at + 1 or not is_byte[at] else None for at, end in runs],
        "mask": [mask[at] for at in starts] if strip.mask else None,
        "marked": None if marked is None else bisect_left(starts, marked),
        "before": strip.start,
        "after": max(0, strip.total - strip.start - len(is_byte)),
    }


def _facts(record: ModelRecord) -> list[tuple[str, str]]:
    stops = " ".join(record.stop_tokens) or "nothing"
    learned = {"stops on": stops + " (inferred)" * record.stops_inferred, **record.dialect}
    facts = {
        "source": record.spec.source,
        "revision": record.revision,
        "template file": record.spec.template,
        "template hash": record.template_hash,
        "tokenizer": "a stand-in vocabulary: bytes, plus the template's markers" if record.stand_in else None,
        "tokenizer hash": record.tokenizer_hash,
        **({} if record.sheet and record.verdicts else learned),
    }
    return [(printable(name), printable(value)) for name, value in facts.items() if value]
