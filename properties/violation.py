"""What a property yields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from titofuzz.data.case import Case, Path
from titofuzz.data.finding import Layer, Severity, Tier, Use
from titofuzz.data.rendering import Place, Rendered


@dataclass(frozen=True, eq=False)
class Fault:
    """One way for a property to break."""

    kind: str
    summary: str
    """May mention `{subject}`, which stands for the violation's role and field in words."""
    remedy: str = ""
    layer: Layer = "template"
    once: bool = False
    """One cause whatever triggers it, so one finding per model."""
    severity: Severity = "error"
    """On plain input, for a use that it hurts."""
    any_tier: bool = False
    """As severe on hostile input as on plain, because that input needs no mistake by the caller."""
    excuse: str | None = None
    """For a milder reading of a worse fault: what the property has to have seen to choose it."""
    workaround: str | None = None
    """In a few words, what makes the model usable in spite of it."""
    hurts: tuple[Use, ...] | None = None
    """In place of the uses that its property names."""
    usual: bool = False
    """True of nearly every model."""
    of_missing_feature: bool = False
    """Only input that the template does not support can show it, so that is no excuse."""
    of_row: bool = True
    """False for a fact about the model, or one that takes a second conversation: `audit` does not report it."""
    in_data: Severity | None = None
    """Its severity in a user's own rows, where that differs."""


class Side:
    """A token sequence to show. With the render that it came from, it also leads blame to a line."""

    def __init__(
        self, label: str, ids: list[int] | None, rendered: Rendered | None = None, mask: list[int] | None = None
    ) -> None:
        self.label, self._ids, self.rendered, self.mask = label, ids, rendered, mask

    @property
    def ids(self) -> list[int]:
        return self.rendered.ids if self._ids is None and self.rendered else self._ids or []


def side(label: str, rendered: Rendered) -> Side:
    """Few violations are shown, so the render is not tokenized yet."""
    return Side(label, None, rendered)


@dataclass(slots=True)
class Violation:
    fault: Fault
    role: str | None = None
    field: str | None = None
    script: str = ""
    """Python that fails an `assert` while the fault is there. `titofuzz.reports.script` lists the names it can use."""
    sides: Sequence[Side] = ()
    mark: int | None = None
    """The first wrong token, if it is not where the sides first differ."""
    case: Case | None = None
    """The case to show, if it is not the one that was checked."""
    twin: Case | None = None
    path: Path | None = None
    """The value that went missing. Blame goes to the last line that read it."""
    place: Place | None = None
    """Where the template or the user's function raised. Shrinking keeps it the same."""
    excerpt: str | None = None
    """Wrong text in the first side's render. Blame goes to the line that wrote it."""
    tier: Tier | None = None
    """For a fault that needs more than the case, such as a non-canonical sample, to show."""
    subject: str | None = None
    """What `{subject}` in the summary stands for, if not the role and field."""
    details: Callable[[], Sequence[str]] | None = None
    """Called only for the violation that is reported."""

    @property
    def signature(self) -> tuple[str, str | None, str | None]:
        return self.fault.kind, self.role, self.field


HELD = None
type Outcomes = Iterator[Violation | None]
"""A property yields `HELD` or a violation for each assertion it makes. A case that yields nothing is not counted."""
