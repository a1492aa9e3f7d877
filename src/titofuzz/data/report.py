"""The outcome of a run."""

import builtins
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, get_args

from titofuzz.data.audited import Audited
from titofuzz.data.finding import Finding, Severity, Use, at_least
from titofuzz.data.spec import ModelSpec

FORMAT = 1

type Status = Literal["holds", "broken", "not-applicable", "unchecked"]
type Purpose = Literal["sft", "rl", "tools", "serving"]
"""What a verdict is about. `tools` is training with tool calls, so `sft` and `rl` are about chats without them."""
type Answer = Literal["ready", "with-care", "broken", "unsupported", "unchecked"]
type Handling = Literal[
    "rendered", "required", "moved", "kept", "dropped", "ignored", "refused", "lost", "garbled", "crashes"
]

PURPOSES: tuple[Purpose, ...] = get_args(Purpose.__value__)


class Exit(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    USAGE = 2
    UNCHECKED = 3


@dataclass(frozen=True)
class Result:
    """One cell of the matrix."""

    model: str
    property: str
    status: Status
    cases: int = 0
    reason: str | None = None
    findings: list[Finding] = field(default_factory=list)
    blocked: bool = False
    """It is unchecked because of a fault that another cell reports."""
    known: bool = False
    """The baseline accepts that it is blocked, so it fails nothing."""

    @builtins.property
    def asserted(self) -> bool:
        return self.status in ("holds", "broken")


Outcome = Literal["true", "false", "loop"]


@dataclass(frozen=True)
class Branch:
    line: int
    outcome: Outcome
    source: str
    template: str | None = None


@dataclass(frozen=True)
class Coverage:
    reached: int
    total: int
    missed: list[Branch] = field(default_factory=list)

    @property
    def share(self) -> float:
        return self.reached / self.total if self.total else 1.0


@dataclass(frozen=True)
class Reason:
    text: str
    remedy: str | None = None
    """None if nothing of ours makes up for it."""
    finding: str | None = None
    """Its id. A fact of the sheet, or a gap in the run, has none."""


@dataclass(frozen=True)
class Verdict:
    """Whether a model is ready for one purpose. Each list starts with what matters most."""

    answer: Answer
    because: list[str] = field(default_factory=list)
    """The ids of the findings that decide it."""
    reasons: list[Reason] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Input:
    """What a template does with one thing that clients send."""

    handling: Handling
    detail: str = ""


@dataclass(frozen=True)
class Switch:
    """A template variable that the caller can set. Values are written as JSON."""

    values: list[str]
    """Those that the template honours. Empty if it takes any text or any number."""
    default: str | None = None
    """The value that renders as leaving the variable out does."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Other values that it accepts, each with the honoured value that it renders as."""


@dataclass(frozen=True)
class Stop:
    token: str
    id: int | None
    """None in a stand-in vocabulary, whose ids mean nothing."""


@dataclass(frozen=True)
class Sheet:
    """What a template does with each thing that clients send."""

    inputs: dict[str, Input] = field(default_factory=dict)
    switches: dict[str, Switch] = field(default_factory=dict)
    stops: list[Stop] = field(default_factory=list)
    other_task: str | None = None
    """Why it is not a template for chat."""

    def handling(self, subject: str) -> Handling | None:
        return self.inputs[subject].handling if subject in self.inputs else None


@dataclass(frozen=True)
class ModelRecord:
    """What was loaded under one name, or why nothing was."""

    spec: ModelSpec
    error: str | None = None
    skipped: bool = False
    """An optional model that could not be reached. Its cells are unchecked, but it does not fail the run."""
    revision: str | None = None
    template_hash: str | None = None
    tokenizer_hash: str | None = None
    stand_in: bool = False
    stop_tokens: list[str] = field(default_factory=list)
    stops_inferred: bool = False
    dialect: dict[str, str] = field(default_factory=dict)
    coverage: Coverage | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)
    """What fixed conversations gave, so that two reports show a change of ids that breaks no property."""
    seconds: float = 0.0
    sheet: Sheet | None = None
    verdicts: dict[Purpose, Verdict] = field(default_factory=dict)
    """Worked out from the model's cells by `titofuzz.data.answer.answered`. Audits and diffs have none."""
    templates: dict[str, str] = field(default_factory=dict)
    """Their sources by name, for a baseline to pin."""
    vocabulary: str | None = None
    """`SIZE:CHECKSUM` of the tokens in the order of their ids."""
    adds_bos: bool | None = None
    """Whether the tokenizer puts BOS before plain text. None for a stand-in, and in the reports of earlier releases."""


@dataclass(frozen=True)
class BaselineChange:
    """A difference from the baseline, other than a new finding."""

    kind: Literal["fixed", "regressed", "changed"]
    """Only `regressed` fails the run. `changed` is news, such as another hash or version."""
    model: str
    property: str | None
    description: str
    finding_id: str | None = None
    topic: Literal["format", "lapsed", "renamed", "returned"] | None = None
    """The ids or masks differ; or a known finding can no longer be tested, has another id, or is back after a fix."""
    example: Finding | None = field(default=None, hash=False)
    """The smallest conversation that shows a change of format."""


@dataclass(frozen=True)
class Report:
    format: int
    seed: int
    versions: dict[str, str]
    results: list[Result]
    models: list[ModelRecord] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    plugins: list[str] = field(default_factory=list)
    """The modules that registered the custom properties."""
    import_paths: list[str] = field(default_factory=list)
    """The folders in which those modules, and the functions under test, were found."""
    baseline: str | None = None
    """The file that the run was compared with."""
    baseline_changes: list[BaselineChange] = field(default_factory=list)
    shard: tuple[int, int] | None = None
    """This is part I of N."""
    plan: str | None = None
    """A digest of the whole zoo and the options. The shards of one run have the same."""
    rows: int | None = None
    """In an audit, how many rows were read."""
    partial: bool = False
    """The run was cut short. The cells that it did not finish are unchecked."""
    data_file: str | None = None
    """In an audit, the name of the file that was read."""
    definitions: dict[str, str] = field(default_factory=dict)
    """What each property asserts, for readers who do not have titofuzz."""
    examples: int | None = None
    time: float | None = None
    """How hard the run searched."""
    audit: Audited | None = None

    def findings(self, level: Severity = "note") -> Iterator[tuple[Result, Finding]]:
        for result in self.results:
            yield from ((result, finding) for finding in result.findings if at_least(finding.severity, level))

    def unchecked(self) -> list[Result]:
        skipped = {record.spec.name for record in self.models if record.skipped}
        return [it for it in self.results if it.status == "unchecked" and not it.known and it.model not in skipped]

    def exit_status(self, fail_on: Severity = "error") -> Exit:
        # A cell that is no longer checked is a regression too, but the status for it is UNCHECKED.
        unchecked = {(it.model, property) for it in self.unchecked() for property in (it.property, None)}
        regressed = any(
            it.kind == "regressed" and (it.topic or (it.model, it.property) not in unchecked)
            for it in self.baseline_changes
        )
        if regressed or any(not finding.known for _, finding in self.findings(fail_on)):
            return Exit.FINDINGS
        # A shard may well hold nothing, or only skipped models. The merged report answers for the run.
        nothing_ran = not self.shard and not any(result.asserted for result in self.results)
        return Exit.UNCHECKED if self.partial or nothing_ran or unchecked else Exit.CLEAN
