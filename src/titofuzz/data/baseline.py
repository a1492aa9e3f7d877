"""What a team already knows about its zoo, and what a run finds when it looks at that again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding, Severity, Tier

FORMAT = 2


class _Edited:
    """People edit baselines by hand. A misspelt key is refused, as the next write would lose it."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012


@dataclass(frozen=True, kw_only=True)
class KnownFinding(_Edited):
    id: str
    reason: str | None = None
    fixed: bool = False
    """It was accepted as gone, so it is new if it shows again."""
    returns: int = 0
    """How often it was accepted again after a fix. Each time, what earlier runs remember of that fix lapses."""
    severity: Severity
    tier: Tier
    summary: str
    property: str
    kind: str
    line: int | None = None
    case: Case
    twin: Case | None = None


@dataclass(frozen=True)
class Pin(_Edited):
    """The format that was accepted.

    After an edit, the stored template is searched against the new one. An earlier tokenizer or library cannot be
    stored, so checksums stand for what those gave.
    """

    vocabulary: str | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)
    templates: dict[str, list[str]] = field(default_factory=dict)
    """By name, as lines, so that the baseline's own diff shows an edit."""

    def sources(self) -> dict[str, str]:
        return {name: "\n".join(lines) for name, lines in self.templates.items()}


@dataclass(frozen=True, kw_only=True)
class KnownModel(_Edited):
    revision: str | None = None
    template_hash: str | None = None
    tokenizer_hash: str | None = None
    stop_tokens: list[str] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The zoo entry's keywords, stop tokens and code under test."""
    weights: bool = False
    """Its embeddings were checked too."""
    versions: dict[str, str] | None = None
    """Of the libraries that it was accepted under, where they are not those of the whole baseline."""
    legacy: bool = False
    """Its findings are named and graded as they were in format 1."""
    checked: list[str] = field(default_factory=list)
    """The properties that were asserted, whether they held or broke."""
    blocked: list[str] = field(default_factory=list)
    """Those that cannot be asserted while a known fault stands."""
    findings: list[KnownFinding] = field(default_factory=list)
    pin: Pin | None = None


@dataclass(frozen=True)
class Baseline(_Edited):
    format: int
    versions: dict[str, str]
    models: dict[str, KnownModel]

    def versions_of(self, known: KnownModel) -> dict[str, str]:
        return self.versions if known.versions is None else known.versions


class Shown(NamedTuple):
    property: str
    finding: Finding


@dataclass(frozen=True)
class Retest:
    """What a stored counterexample shows now. With nothing in any field, that is evidence of a fix."""

    standing: Finding | None = None
    """A fault of the same kind."""
    heir: Shown | None = None
    """What looks like the same fault under another name. Only an upgrade of titofuzz can rename one."""
    instead: Finding | None = None
    """A warning or an error of a kind that was not listed, which may well hide the old one."""
    doubt: str | None = None
    """Why the case is no evidence either way."""


@dataclass(frozen=True)
class FormatCheck:
    differences: tuple[Finding, ...] = ()
    """Each is a smallest conversation whose ids or mask are not the pinned ones."""
    remark: str | None = None
    """A difference that no conversation was found for, or why the comparison is incomplete."""


@dataclass(frozen=True)
class Review:
    retests: Mapping[str, Retest] = field(default_factory=dict)
    """By the id of the known finding."""
    format: FormatCheck | None = None
    """None if nothing is pinned."""


def known_finding(finding: Finding, property: str, keywords: Mapping[str, Any]) -> KnownFinding:
    """Its cases leave out the zoo entry's own `keywords`, so that a fix made by changing those shows."""
    return KnownFinding(
        id=finding.id,
        severity=finding.severity,
        tier=finding.tier,
        summary=finding.summary,
        property=property,
        kind=finding.kind,
        line=finding.blame.line,
        case=without_keywords(finding.case, keywords),
        twin=finding.twin and without_keywords(finding.twin, keywords),
    )


def without_keywords(case: Case, fixed: Mapping[str, Any]) -> Case:
    """A finding's case also spells out the keywords that its model is always given. This takes them out."""
    return replace(case, kwargs={key: it for key, it in case.kwargs.items() if key not in fixed or fixed[key] != it})
