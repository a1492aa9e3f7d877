"""How one report differs from an earlier one."""

from dataclasses import dataclass
from typing import Literal

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding

CHANGES_FORMAT = 1

type OutputKind = Literal["text", "ids", "mask", "outcome"]


@dataclass(frozen=True)
class Change:
    """`old` or `new` is None where that run did not have it."""

    model: str | None
    what: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class FindingChange:
    model: str
    property: str
    finding: Finding
    """As the later of the reports that have it gives it."""
    changes: list[Change]


@dataclass(frozen=True)
class OutputChange:
    """A fixed conversation that gives something else now."""

    model: str
    conversation: str
    change: OutputKind
    old: str
    new: str
    case: Case | None
    """None if this release does not know the conversation."""


@dataclass(frozen=True)
class Changes:
    format: int
    causes: list[Change]
    """What went into the runs: libraries, settings, and each model's revision, template and tokenizer."""
    new: list[FindingChange]
    fixed: list[FindingChange]
    changed: list[FindingChange]
    unverified: list[FindingChange]
    """Old findings in cells that the new run did not check, so nothing says that they are fixed."""
    cells: list[Change]
    """Models and cells that came or went, or that started or stopped being checked."""
    outputs: list[OutputChange]
    incomplete: list[str]
    """Why the comparison may miss something."""
