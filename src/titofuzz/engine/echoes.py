"""Finds the findings of one model that have one cause."""

from dataclasses import replace
from itertools import chain

from titofuzz.data.finding import SEVERITIES, Finding
from titofuzz.data.report import Result
from titofuzz.engine.findings import trigger_of
from titofuzz.models.model import Model
from titofuzz.strategies.traits import HOSTILE, traits_of

_COMMONPLACE = HOSTILE | {"system", "multi-turn", "tools", "calls", "results", "arguments", "parameters", "switch"}
"""Many unrelated faults need just these, so having them in common shows nothing."""


def with_echoes_marked(results: list[Result], model: Model) -> list[Result]:
    """Each such finding stays in its cell, and names the most severe one of its cause."""
    findings = [it for result in results for it in result.findings if it.blame.layer == "template"]
    firsts: list[tuple[Finding, frozenset[str]]] = []
    same_as: dict[str, str] = {}
    for finding in sorted(findings, key=lambda it: -SEVERITIES.index(it.severity)):
        trigger = trigger_of(traits_of(finding.case, model))
        alike = (it for it, its in firsts if its == trigger and _is_one_cause(it, finding, trigger))
        first = next(chain(alike, (it for it, _ in firsts if _has_one_culprit(it, finding))), None)
        if first:
            same_as[finding.id] = first.id
        else:
            firsts.append((finding, trigger))
    return [replace(it, findings=[replace(f, same_as=same_as.get(f.id)) for f in it.findings]) for it in results]


def _has_one_culprit(one: Finding, other: Finding) -> bool:
    """One tag does the same wrong in two properties, or one `raise_exception` refuses input of several shapes."""
    if one.blame != other.blame or one.blame.line is None:
        return False
    if one.kind == other.kind and one.tier == other.tier and _property(one) != _property(other):
        return True
    return all(it.kind.endswith("refused") and it.tier == "wire" for it in (one, other))


def _property(finding: Finding) -> str:
    return finding.id.partition("/")[0]


def _is_one_cause(one: Finding, other: Finding, trigger: frozenset[str]) -> bool:
    """For two findings that need the same traits."""
    if one.usual or other.usual or _property(one) == _property(other):
        return False
    same_line = one.blame.line is not None and (one.blame.line, one.blame.source) == (
        other.blame.line,
        other.blame.source,
    )
    return same_line or one.kind == other.kind or bool(trigger - _COMMONPLACE)
