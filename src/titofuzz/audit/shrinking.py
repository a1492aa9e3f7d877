"""One failing row, made small and neutral enough for a public bug report."""

from collections.abc import Container
from typing import Any, NamedTuple

from titofuzz.audit.auditor import Auditor
from titofuzz.audit.files.rows import Row
from titofuzz.audit.logs.formats import as_row
from titofuzz.audit.logs.moves import leftover_texts
from titofuzz.audit.symptoms import ROWS, Symptom
from titofuzz.data.finding import SEVERITIES, Finding
from titofuzz.engine.shrinking.own_values import is_neutral, own_values
from titofuzz.errors import UsageError


class Shrunk(NamedTuple):
    finding: Finding
    others: list[str]
    """The row's other faults, as the starts of their ids."""
    row: dict[str, Any] | None = None
    """In a form that `audit`, `shrink` and `show` read. None if the fault is in the row's own form."""
    sizes: tuple[int, int] = (0, 0)
    """Messages, or tokens for a rollout, before and after."""
    kept: tuple[Any, ...] = ()
    """The user's own values that the fault needs."""


def shrink_row(auditor: Auditor, row: Row, wanted: str = "") -> Shrunk | None:
    """None if the row has no fault. `wanted` is the start of a finding's id."""
    found = auditor.examination(row)
    drafts = {symptom: auditor.draft(symptom, fault) for symptom, fault in auditor.faults_of(found).items()}
    # A note on the row's own form is nothing to file a report about.
    drafts = {it: draft for it, draft in drafts.items() if it.property != ROWS or draft.severity != "note"}
    if not drafts:
        if found.doubts:
            raise UsageError(f"it could not be checked: {found.doubts[0].reason}")
        return None
    if unusable := [it for it in found.sightings if it.fault.kind in ("unreadable", "invalid")]:
        raise UsageError(unusable[0].detail)
    symptom = _chosen(drafts, wanted, found.symptoms.keys())
    others = [name for name in dict.fromkeys(it.id for it in drafts.values()) if name != drafts[symptom].id]
    if episodes := auditor.shrunk_episode(symptom, row):
        whole, small, sighting = episodes
        sizes = max(len(it.ids) for it in whole), max(len(it.ids) for it in small)
        return Shrunk(
            auditor.describe(sighting), others, as_row(small), sizes, (*leftover_texts(auditor.model, small),)
        )
    finding = auditor.explain(symptom, row).example
    if symptom not in found.symptoms:
        return Shrunk(finding, others)
    case = finding.case
    columns = {"messages": case.messages, "tools": case.tools, "chat_template_kwargs": case.kwargs or None}
    kept = tuple(value for _, value, _ in own_values(case) if not is_neutral(value))
    sizes = len(found.symptoms[symptom][1].messages), len(case.messages)
    return Shrunk(finding, others, {key: it for key, it in columns.items() if it is not None}, sizes, kept)


def _chosen(drafts: dict[Symptom, Finding], wanted: str, shrinkable: Container[Symptom]) -> Symptom:
    """The worst of those that are wanted."""
    order = sorted(drafts, key=lambda it: (-SEVERITIES.index(drafts[it].severity), it not in shrinkable))
    for symptom in order:
        if drafts[symptom].id.startswith(wanted) or f"{wanted}/".startswith(f"{drafts[symptom].id}/"):
            return symptom
    names = dict.fromkeys(drafts[it].id for it in order)
    raise UsageError(f"it has no finding {wanted!r}, but it has {', '.join(names)}")
