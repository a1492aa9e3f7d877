"""From symptoms to one finding per cause, without shrinking every row."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from titofuzz.audit.symptoms import Cause, Symptom, Tally
from titofuzz.data.finding import SEVERITIES, Finding
from titofuzz.errors import TitofuzzError

_MAX_SHRINKS = 12
"""For one kind of fault in one field. Rows left over join the last cause found."""

Explain = Callable[[Sequence[Symptom]], Iterable[tuple[Symptom, Cause | TitofuzzError]]]


class Grouping:
    """Symptoms are taken in a fixed order, so the outcome does not depend on the number of workers."""

    def __init__(self, tally: Tally, explain: Explain) -> None:
        self.tally = tally
        self.doubts: dict[str, str] = {}
        """By property, why a symptom has no finding."""
        self._causes: dict[tuple[object, ...], list[Cause]] = defaultdict(list)
        waiting = sorted(tally.examples, key=lambda it: (len(it.traits), tally.examples[it].number, repr(it[:-1])))
        for _ in range(_MAX_SHRINKS):
            firsts = list({symptom[:-1]: symptom for symptom in reversed(waiting)}.values())
            for symptom, outcome in sorted(explain(firsts), key=lambda pair: repr(pair[0][:-1])):
                if isinstance(outcome, Cause):
                    self._causes[symptom[:-1]].append(outcome)
                else:
                    self.doubts[symptom.property] = f"row {tally.examples[symptom].number}: {outcome}"
            waiting = [it for it in waiting if it not in firsts and not self._explaining(it)]

    def findings(self, property: str) -> list[Finding]:
        shown: dict[object, Finding] = {}
        rows: dict[object, list[Iterable[int]]] = defaultdict(list)
        for symptom, numbers in self.tally.rows.items():
            causes = self._explaining(symptom) or self._causes[symptom[:-1]][-1:]
            if symptom.property == property and causes:
                finding = causes[0].finding
                shown[finding.id] = min(finding, shown.get(finding.id, finding), key=_preference)
                rows[finding.id].append(numbers)
        found = [replace(finding, rows=sorted(set(chain(*rows[key])))) for key, finding in shown.items()]
        return sorted(found, key=lambda it: (-SEVERITIES.index(it.severity), it.id))

    def _explaining(self, symptom: Symptom) -> list[Cause]:
        return [cause for cause in self._causes[symptom[:-1]] if cause.pattern.implies(symptom)]


def _preference(finding: Finding) -> tuple[int, bytes, str]:
    return len(finding.case.key()), finding.case.key(), repr(finding)
