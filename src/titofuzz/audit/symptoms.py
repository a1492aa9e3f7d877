"""What rows show, before it is known which of it has one cause."""

import builtins
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from titofuzz.audit.files.rows import Row
from titofuzz.data.case import Case
from titofuzz.data.finding import Finding
from titofuzz.data.rendering import Place
from titofuzz.engine import causes
from titofuzz.properties.violation import Fault, Side

ROWS = "rows"
"""The cell for what is wrong with a row on any model, or with the form that it is written in."""


class Symptom(NamedTuple):
    property: str
    kind: str
    role: str | None = None
    field: str | None = None
    place: Place | None = None
    traits: frozenset[str] = frozenset()
    """Those of the whole conversation. Shrinking tells which of them matter."""

    @builtins.property
    def general(self) -> causes.Symptom:
        return causes.Symptom((self.property, self.kind, self.place), (self.role, self.field), self.traits)

    def implies(self, other: "Symptom") -> bool:
        """The cause of this one is there in the other's rows too."""
        return self[:-1] == other[:-1] and self.traits <= other.traits


@dataclass(frozen=True, eq=False)
class DataFault(Fault):
    """A fault that only a user's data can have. No property finds it, so it names the cell that it is listed under."""

    cell: str = field(default=ROWS, kw_only=True)

    def __post_init__(self) -> None:
        DATA_FAULTS.setdefault((self.cell, self.kind), self)  # A later one is a variant of the first.


DATA_FAULTS: dict[tuple[str, str], DataFault] = {}
"""Each one in the modules imported so far, by cell and kind. `explain` and the manual list them."""


class Sighting(NamedTuple):
    """A `DataFault` in one row."""

    fault: DataFault
    detail: str = ""
    subject: str | None = None
    """What tells this cause from others of the kind, such as the type of a lost block."""
    sides: Sequence[Side] = ()
    mark: int | None = None
    case: Case | None = None

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.fault.cell, self.fault.kind, None, self.subject)


class Doubt(NamedTuple):
    """Why a row, or a part of it, was not checked. Such a row is neither clean nor faulty."""

    kind: str
    reason: str


@dataclass(slots=True)
class Examination:
    """All that one row shows."""

    sightings: list[Sighting] = field(default_factory=list)
    symptoms: dict[Symptom, tuple[Fault, Case]] = field(default_factory=dict)
    """What the properties found, and in which conversation."""
    doubts: list[Doubt] = field(default_factory=list)
    asserted: tuple[str, ...] = ()
    """The cells that had something to say."""


@dataclass
class Tally:
    """It comes out the same in whatever order, and in whatever batches, the rows are added."""

    rows: dict[Symptom, "array[int]"] = field(default_factory=dict)
    examples: dict[Symptom, Row] = field(default_factory=dict)
    """The shortest row of each symptom that no other implies."""
    drafts: dict[tuple[object, ...], Finding] = field(default_factory=dict)
    """For each symptom less its traits, a finding to fall back on if none of its rows gets shrunk."""
    unchecked: dict[str, "array[int]"] = field(default_factory=dict)
    reasons: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each kind of doubt, its first row and that row's reason."""
    checked: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """On how many rows just these properties asserted something."""
    counts: Counter[str] = field(default_factory=Counter)
    """The replies of a log, and how many of them drift."""

    @property
    def size(self) -> int:
        return self.checked.total()

    def cases(self, property: str) -> int:
        return sum(count for names, count in self.checked.items() if property in names)

    def add(self, symptom: Symptom, row: Row) -> None:
        self._offer(symptom, row)
        self.rows.setdefault(symptom, array("Q")).append(row.number)

    def add_doubt(self, doubt: Doubt, numbers: Sequence[int]) -> None:
        self.unchecked.setdefault(doubt.kind, array("Q")).extend(numbers)
        reason = min(numbers), doubt.reason
        self.reasons[doubt.kind] = min(reason, self.reasons.get(doubt.kind, reason))

    def merge(self, other: "Tally") -> None:
        for symptom, row in other.examples.items():
            self._offer(symptom, row)
        for symptom, numbers in other.rows.items():
            self.rows.setdefault(symptom, array("Q")).extend(numbers)
        for kind, numbers in other.unchecked.items():
            self.add_doubt(Doubt(kind, other.reasons[kind][1]), numbers)
        self.drafts |= other.drafts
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
