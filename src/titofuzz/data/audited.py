"""What the report of an audit holds beside its findings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class UncheckedRows:
    """Rows that are neither clean nor faulty, as far as the audit could tell."""

    kind: str
    reason: str
    """That of the first of them."""
    rows: list[int]


@dataclass(frozen=True)
class Audited:
    unchecked: list[UncheckedRows] = field(default_factory=list)
    first_rows: dict[str, int] = field(default_factory=dict)
    """The number of each file's first row."""
    counts: dict[str, int] = field(default_factory=dict)
    """The replies of a log, and how many of them drift."""
    chosen: list[str] = field(default_factory=list)
    """The properties that were asked for by name."""
    repairs: dict[str, list[int]] = field(default_factory=dict)
    """Each change that `--repair` made, and in which rows."""

    @property
    def unchecked_rows(self) -> set[int]:
        return {row for group in self.unchecked for row in group.rows}
