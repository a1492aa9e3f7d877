"""One failing row, made small and neutral enough for a public bug report."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from titofuzz.audit.auditor import Auditor, Brief, auditor_for
from titofuzz.audit.dataset.checks import severity_of_symptom
from titofuzz.audit.dataset.shapes import conversations_in
from titofuzz.audit.files.rows import Row
from titofuzz.audit.logs.episodes import Episode, as_row, episodes_in, is_log_without_ids
from titofuzz.audit.logs.reducer import leftover_texts, reduce_episode
from titofuzz.data.case import Case
from titofuzz.data.finding import SEVERITIES, Finding, Severity
from titofuzz.engine.shrinking.own_values import is_neutral, own_values
from titofuzz.engine.worker import Link
from titofuzz.errors import UsageError


class Shrunk(NamedTuple):
    finding: Finding
    row: dict[str, Any]
    """In a form that `audit`, `shrink` and `show` read."""
    sizes: tuple[int, int]
    """Messages, or tokens for a rollout, before and after."""
    kept: list[Any]
    """The user's own values that the fault needs."""
    others: list[str]
    """The row's other faults, as the starts of their ids."""


@dataclass(frozen=True)
class Shrink:
    brief: Brief
    row: Row
    wanted: str = ""
    """The start of a finding's id."""

    def __call__(self, link: Link) -> Shrunk | None:
        return shrink_row(auditor_for(self.brief, link), self.row, self.wanted)


def shrink_row(auditor: Auditor, row: Row, wanted: str = "") -> Shrunk | None:
    """None if the row has no fault."""
    value = row.value()
    if is_log_without_ids(value):
        raise UsageError("it is a log without token ids, so it cannot show drift")
    if (episodes := episodes_in(value)) is not None:
        return _shrink_rollout(auditor, episodes, wanted)
    cases = [conversation.case for conversation in conversations_in(value, auditor.brief.from_arrow)]
    return _shrink_conversation(auditor, cases, wanted)


def _shrink_conversation(auditor: Auditor, cases: list[Case], wanted: str) -> Shrunk | None:
    examiner, uses = auditor.dataset, auditor.brief.uses
    found = [(symptom, case) for case in cases for symptom in examiner.examine(case).faults]
    names = [
        ("/".join(filter(None, (it.property, it.kind, ".".join(filter(None, (it.role, it.field)))))), severity)
        for it, _ in found
        for severity in [severity_of_symptom(examiner.checks[it.property], it.kind, uses)]
    ]
    for chosen, others in _choose(names, wanted):
        symptom, case = found[chosen]
        finding = examiner.explain(symptom, case, uses).finding
        small = finding.case
        row = {"messages": small.messages, "tools": small.tools, "chat_template_kwargs": small.kwargs or None}
        kept = [value for _, value, _ in own_values(small) if not is_neutral(value)]
        sizes = len(case.messages), len(small.messages)
        return Shrunk(finding, {key: it for key, it in row.items() if it is not None}, sizes, kept, others)
    return None


def _shrink_rollout(auditor: Auditor, episodes: list[Episode], wanted: str) -> Shrunk | None:
    examiner, properties = auditor.logs, auditor.brief.log_properties()
    found = [(it.fault, episode) for episode in episodes for it in examiner.examine(episode)]
    found = [pair for pair in found if pair[0].property in properties]
    for chosen, others in _choose([(f"{it.property}/{it.kind}", it.severity) for it, _ in found], wanted):
        fault, episode = found[chosen]
        small = reduce_episode(examiner, episode, fault, auditor.pulse)
        sizes = max(len(it.ids) for it in episode), max(len(it.ids) for it in small)
        return Shrunk(examiner.describe(small, fault), as_row(small), sizes, leftover_texts(examiner, small), others)
    return None


def _choose(faults: list[tuple[str, Severity]], wanted: str) -> Iterator[tuple[int, list[str]]]:
    """The place of the worst fault that is wanted, and the names of the others. Nothing if there are no faults."""
    order = sorted(range(len(faults)), key=lambda at: -SEVERITIES.index(faults[at][1]))
    names = list(dict.fromkeys(faults[at][0] for at in order))
    for at in order:
        name = faults[at][0]
        if name.startswith(wanted) or f"{wanted}/".startswith(f"{name}/"):
            yield at, [other for other in names if other != name]
            return
    if faults:
        raise UsageError(f"it has no finding {wanted!r}, but it has {', '.join(names)}")
