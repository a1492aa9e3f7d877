"""What a team already knows about its zoo."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.finding import Severity, Tier

FORMAT = 1


class _Edited:
    """People edit baselines by hand. A misspelt key is refused, as the next write would lose it."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012


@dataclass(frozen=True, kw_only=True)
class KnownFinding(_Edited):
    id: str
    reason: str | None = None
    severity: Severity
    tier: Tier
    summary: str
    property: str
    kind: str
    line: int | None = None
    case: Case
    twin: Case | None = None


@dataclass(frozen=True)
class KnownModel(_Edited):
    revision: str | None = None
    template_hash: str | None = None
    tokenizer_hash: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The zoo entry's keywords, stop tokens and functions."""
    checked: list[str] = field(default_factory=list)
    """The properties that were asserted, whether they held or broke."""
    findings: list[KnownFinding] = field(default_factory=list)


@dataclass(frozen=True)
class Baseline(_Edited):
    format: int
    versions: dict[str, str]
    models: dict[str, KnownModel]


def without_keywords(case: Case, fixed: Mapping[str, Any]) -> Case:
    """A finding's case also spells out the keywords that its model is always given. This takes them out."""
    return replace(case, kwargs={key: it for key, it in case.kwargs.items() if key not in fixed or fixed[key] != it})
