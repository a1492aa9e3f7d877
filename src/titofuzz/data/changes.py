"""How one report differs from an earlier one."""

from dataclasses import dataclass
from typing import Literal

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding

CHANGES_FORMAT = 1
ASPECTS = {
    "ids": "A conversation that both models render gives the same ids.",
    "masks": "Over the same ids, the generation tags of both templates give the same mask.",
    "refusals": "A conversation that one model renders, the other renders too.",
    "config": "Both tokenizers add the same tokens to plain text, and generation stops on the same tokens.",
}
"""In which two models can differ, each with what holds if they do not."""

type OutputKind = Literal["text", "ids", "mask", "outcome"]

OUTPUT_REMARKS: dict[OutputKind, str] = {
    "text": "renders as other text",
    "ids": "gives other ids for the same text",
    "mask": "trains on other text",
}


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
    doubt: str | None = None
    """Why it is not called fixed."""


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

    def outcomes(self, joiner: str) -> str:
        """Such as "rendered" and "crashed"."""
        return joiner.join("rendered" if ":" in it else it for it in (self.old, self.new))


@dataclass(frozen=True)
class Changes:
    format: int
    causes: list[Change]
    """What went into the runs: libraries, settings, and each model's revision, template and tokenizer."""
    new: list[FindingChange]
    fixed: list[FindingChange]
    changed: list[FindingChange]
    unverified: list[FindingChange]
    """Old findings that the new run lacks, without evidence that they are fixed."""
    cells: list[Change]
    """Models and cells that came or went, or that started or stopped being checked."""
    outputs: list[OutputChange]
    incomplete: list[str]
    """Why the comparison may miss something."""
