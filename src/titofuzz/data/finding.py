"""One cause of failure, with all that a report shows of it."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from titofuzz.data.case import Case

type Severity = Literal["note", "warning", "error"]
type Tier = Literal["plain", "wire", "hostile"]
type Layer = Literal["template", "tokenizer", "config", "library", "engine", "your-code"]
type Use = Literal["rl", "sft", "serving"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity.__value__)
TIERS: tuple[Tier, ...] = get_args(Tier.__value__)
USES: tuple[Use, ...] = get_args(Use.__value__)


def at_least(severity: Severity, level: Severity) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(level)


@dataclass(frozen=True)
class Blame:
    layer: Layer
    line: int | None = None
    source: str | None = None
    """The text of that line."""
    reason: str | None = None
    """What the line did, such as "this condition went the other way"."""
    template: str | None = None
    """Which of a model's named templates the line is in."""
    counterpart: "Blame | None" = None
    """In a comparison of two templates, the line that stands in its place in the other."""


@dataclass(frozen=True)
class Strip:
    """A window on a token sequence, around the place that matters."""

    label: str
    ids: list[int]
    tokens: list[str]
    start: int = 0
    """Where the window starts in the whole sequence."""
    total: int = 0
    """The length of the whole sequence."""
    mark: int | None = None
    """The first wrong token, as a position in the whole sequence."""
    mask: list[int] | None = None


@dataclass(frozen=True)
class Excuse:
    """A rule that made one finding milder than its kind of fault is."""

    name: str
    reason: str
    """What was observed that makes the rule apply."""


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    severity: Severity
    tier: Tier
    summary: str
    blame: Blame
    case: Case
    twin: Case | None = None
    script: str = ""
    details: list[str] = field(default_factory=list)
    strips: list[Strip] = field(default_factory=list)
    hurts: list[Use] = field(default_factory=list)
    remedy: str = ""
    rows: list[int] | None = None
    """In an audit, the rows that have it, numbered from 1."""
    known: bool = False
    """The baseline lists it, so it fails nothing."""
    known_reason: str | None = None
    excuses: list[Excuse] = field(default_factory=list)
    workaround: str | None = None
    """In a few words, what makes the model usable in spite of this. None if nothing of ours does."""
    replay_options: list[str] = field(default_factory=list)
    """What `titofuzz replay` must be told, since it runs no code that only a report names."""
    same_as: str | None = None
    """The id of another finding that has the same cause, and is shown in its place."""
    usual: bool = False
    """It is true of nearly every model, so it is a line of the answer and not a diagnostic."""
