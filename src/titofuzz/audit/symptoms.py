"""What rows show, before it is known which of it has one cause."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from titofuzz.audit.files.rows import Row
from titofuzz.data.finding import Finding
from titofuzz.data.rendering import Place

ROWS = "rows"
"""The cell for rows that cannot be read or checked."""


class Symptom(NamedTuple):
    property: str
    kind: str
    role: str | None = None
    field: str | None = None
    place: Place | None = None
    traits: frozenset[str] = frozenset()
    """Those of the whole conversation. Shrinking tells which of them matter."""

    def implies(self, other: "Symptom") -> bool:
        """The cause of this one is there in the other's rows too."""
        return self[:-1] == other[:-1] and self.traits <= other.traits


class Cause(NamedTuple):
    finding: Finding
    pattern: Symptom
    """It explains each symptom that this implies."""


@dataclass
class Tally:
    """It comes out the same in whatever order, and in whatever batches, the rows are added."""

    rows: dict[Symptom, "array[int]"] = field(default_factory=dict)
    examples: dict[Symptom, Row] = field(default_factory=dict)
    """The shortest row of each symptom that no other implies."""
    checked: Counter[str] = field(default_factory=Counter)
    """On how many rows each property asserted something."""
    counts: Counter[str] = field(default_factory=Counter)
    """Rows of each sort, and replies."""

    def add(self, symptom: Symptom, row: Row) -> None:
        self._offer(symptom, row)
        self.rows.setdefault(symptom, array("Q")).append(row.number)

    def merge(self, other: "Tally") -> None:
        for symptom, row in other.examples.items():
            self._offer(symptom, row)
        for symptom, numbers in other.rows.items():
            self.rows.setdefault(symptom, array("Q")).extend(numbers)
        self.checked.update(other.checked)
        self.counts.update(other.counts)

    def _offer(self, symptom: Symptom, row: Row) -> None:
        if held := self.examples.get(symptom):
            if _rank(symptom, row) < _rank(symptom, held):
                self.examples[symptom] = row
        elif symptom not in self.rows and not any(it.implies(symptom) for it in self.examples):
            self.examples = {it: held for it, held in self.examples.items() if not symptom.implies(it)}
            self.examples[symptom] = row


def _rank(symptom: Symptom, row: Row) -> tuple[int, int]:
    return 0 if symptom.property == ROWS else len(row.source.strip()), row.number
