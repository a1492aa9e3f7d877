"""A report as the page's script wants it: every text ready to show, so that wording lives in Python alone."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

from titofuzz.data.finding import Finding, Strip
from titofuzz.data.report import ModelRecord, Result
from titofuzz.reports.matrix import MARKS
from titofuzz.reports.overview import Overview, level_of, urgency
from titofuzz.reports.text import (
    blame_remark,
    branch_remark,
    change_remark,
    conversation_rows,
    hurts_remark,
    known_remark,
    plural,
    printable,
    rows_remark,
    spelled_tokens,
    strips_remark,
    visible_token,
)

View = dict[str, Any]


def index_view(overview: Overview) -> View:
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
    return {"properties": list(map(printable, columns)), "verdicts": MARKS, "topics": list(topics), "models": models}


def model_view(overview: Overview, model: str) -> View:
    row, record = overview.rows[model], overview.records.get(model)
    findings = sorted(((cell, it) for cell in row.values() for it in cell.findings), key=lambda pair: urgency(pair[1]))
    coverage = record.coverage if record else None
    return {
        "error": record and record.error and printable(record.error),
        "skipped": bool(record and record.skipped),
        "changes": [[it.kind, printable(change_remark(it))] for it in overview.baseline_changes.get(model, ())],
        "cells": [row.get(it) and [row[it].cases, printable(row[it].reason or "")] for it in overview.properties],
        "findings": [_finding(overview, *pair) for pair in findings],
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


def _finding(overview: Overview, result: Result, finding: Finding) -> View:
    blame = finding.blame
    view = {
        "level": level_of(finding),
        "severity": finding.severity,
        "id": printable(finding.id),
        "summary": printable(finding.summary),
        "tier": finding.tier,
        "known": finding.known and known_remark(finding),
        "rows": finding.rows and f"{plural(len(finding.rows), 'row')}: {rows_remark(finding.rows)}",
        "case": list(conversation_rows(finding.case)),
        "twin": finding.twin and list(conversation_rows(finding.twin)),
        "strips": list(map(_strip, finding.strips)),
        "difference": strips_remark(finding.strips),
        "details": list(map(printable, finding.details)),
        "blame": blame_remark(blame),
        "source": blame.line is not None and [blame.line, printable(blame.source or "")],
        "hurts": hurts_remark(finding),
        "remedy": printable(finding.remedy),
        "replay": overview.replay(result.model, finding),
        "script": finding.script,
    }
    return {"column": overview.properties.index(result.property)} | {key: it for key, it in view.items() if it}


def _strip(strip: Strip) -> View:
    """A stand-in vocabulary spells each word byte by byte, so a run of its bytes becomes one chip without an id."""
    marked = None if strip.mark is None else strip.mark - strip.start
    tokens = spelled_tokens(strip)
    is_byte = [
        spelled != token or (0 <= id < 128 and token == chr(id))
        for id, token, spelled in zip(strip.ids, strip.tokens, tokens, strict=False)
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
        "tokens": [visible_token("".join(tokens[at:end])) for at, end in runs],
        "ids": [strip.ids[at] if end == at + 1 or not is_byte[at] else None for at, end in runs],
        "mask": [mask[at] for at in starts] if strip.mask else None,
        "marked": None if marked is None else bisect_left(starts, marked),
        "before": strip.start,
        "after": max(0, strip.total - strip.start - len(is_byte)),
    }


def _facts(record: ModelRecord) -> list[tuple[str, str]]:
    stops = " ".join(record.stop_tokens) or "nothing"
    facts = {
        "source": record.spec.source,
        "revision": record.revision,
        "template file": record.spec.template,
        "template hash": record.template_hash,
        "tokenizer": "a stand-in vocabulary: bytes, plus the template's markers" if record.stand_in else None,
        "tokenizer hash": record.tokenizer_hash,
        "stops on": stops + " (inferred)" * record.stops_inferred,
        **record.dialect,
    }
    return [(printable(name), printable(value)) for name, value in facts.items() if value]
