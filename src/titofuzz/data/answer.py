"""Whether a model is ready for each use, decided from its cells and its sheet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from titofuzz.data.finding import Finding, Severity, Use
from titofuzz.data.messages import calls_of
from titofuzz.data.report import (
    PURPOSES,
    Answer,
    Handling,
    ModelRecord,
    Purpose,
    Reason,
    Report,
    Result,
    Sheet,
    Verdict,
)

USES_OF: dict[str, tuple[Use, ...]] = {"sft": ("sft",), "rl": ("rl",), "tools": ("rl", "sft"), "serving": ("serving",)}
"""A finding bears on a purpose if it hurts one of these."""

_COMMON = (
    *("unforgeable", "lossless", "text-roundtrip", "message-roundtrip", "prompt-prefix", "stop-token"),
    *("renders", "well-formed", "deterministic", "tokenizer-config"),
)
_CALLS = "call-roundtrip"
_SFT, _RL = ("turn-prefix", "mask"), ("turn-prefix", "sample-roundtrip", "rollout")
EVIDENCE: dict[Purpose, tuple[str, ...]] = {
    "sft": (*_COMMON, *_SFT),
    "rl": (*_COMMON, *_RL),
    "tools": tuple(dict.fromkeys((*_COMMON, *_SFT, *_RL, "tool-prefix", "tool-delta", _CALLS))),
    "serving": (*_COMMON, "requests", _CALLS),
}
"""The properties that must have run before a model is called usable."""
_ESSENTIAL = frozenset({"lossless", "renders", "stop-token", "prompt-prefix", "mask", "rollout", "tool-prefix"})
"""Without these a verdict would rest on nothing, so it is no help that they do not apply."""
_PARITY = "parity"
_PARITY_BEARS_ON: tuple[Purpose, ...] = ("rl", "tools", "serving")

_DECLINES: dict[Handling | None, str] = {"ignored": "ignores", "refused": "refuses"}
_EXCUSES_OF_THE_RUN = frozenset({"other-use", "wire-input"})
"""These come and go with `--for`, so a verdict looks through them."""


class _Concern(NamedTuple):
    """Something that keeps a model from being ready."""

    reason: Reason
    is_error: bool = False
    is_usual: bool = False
    is_about_tools: bool = False
    is_plain: bool = True
    same_as: str | None = None


def answered(report: Report) -> Report:
    """The report of a check, with each model's verdicts worked out from its cells."""
    cells: dict[str, list[Result]] = {}
    for result in report.results:
        cells.setdefault(result.model, []).append(result)
    models = [replace(it, verdicts=verdicts_of(it, cells.get(it.spec.name, []))) for it in report.models]
    return replace(report, models=models)


def verdicts_of(record: ModelRecord, results: Sequence[Result]) -> dict[Purpose, Verdict]:
    """From one model's cells. Neither `--for` nor a baseline makes a difference."""
    if record.sheet is None:
        why = record.error or "the report is from a release that did not record what a verdict needs; check again"
        return {purpose: Verdict("unchecked", reasons=[Reason(why)]) for purpose in PURPOSES}
    if record.sheet.other_task:
        reason = f"the template is not for chat: {record.sheet.other_task}"
        return {purpose: Verdict("unsupported", reasons=[Reason(reason)]) for purpose in PURPOSES}
    return {purpose: _verdict(purpose, record, record.sheet, results) for purpose in PURPOSES}


def _verdict(purpose: Purpose, record: ModelRecord, sheet: Sheet, results: Sequence[Result]) -> Verdict:
    if purpose == "tools" and (verb := _DECLINES.get(sheet.handling("tool calls"))):
        return Verdict("unsupported", reasons=[Reason(f"the template {verb} tool calls")])

    concerns = [*_distinct(list(_from_findings(purpose, sheet, results))), *_from_sheet(purpose, sheet)]
    concerns.sort(
        key=lambda it: (not it.is_error, it.is_usual, not it.is_plain, it.is_about_tools != (purpose == "tools"))
    )
    fatal = [it for it in concerns if it.reason.remedy is None]
    gaps = list(_gaps(purpose, results))
    answer: Answer = "broken" if fatal else "unchecked" if gaps else "with-care" if concerns else "ready"
    deciding = [it.reason for it in fatal or concerns]
    return Verdict(
        answer,
        because=[it.finding for it in deciding if it.finding],
        reasons=[*map(Reason, gaps if answer == "unchecked" else ()), *deciding],
        not_checked=[*gaps, *_out_of_sight(purpose, record, results)],
    )


def _from_findings(purpose: Purpose, sheet: Sheet, results: Sequence[Result]) -> Iterator[_Concern]:
    for finding in (finding for result in results for finding in result.findings):
        is_about_tools = _needs_tools(finding, sheet)
        if set(finding.hurts).isdisjoint(USES_OF[purpose]) or (is_about_tools and purpose in ("sft", "rl")):
            continue
        severity = _severity_for(purpose, finding)
        if severity != "note":
            # A warning is a format that calling code can allow for, so its advice is a remedy. An error's is not.
            advice = (finding.remedy or "allow for it in your code") if severity == "warning" else None
            reason = Reason(finding.summary, finding.workaround or advice, finding.id)
            yield _Concern(
                reason, severity == "error", finding.usual, is_about_tools, finding.tier == "plain", finding.same_as
            )


def _distinct(concerns: list[_Concern]) -> Iterator[_Concern]:
    """One for each cause. A remedy for one sign of a cause does not cover another sign that has none."""
    by_id = {it.reason.finding: it for it in concerns}
    for concern in concerns:
        first = by_id.get(concern.same_as) if concern.same_as else None
        if first is None or (concern.reason.remedy is None and first.reason.remedy is not None):
            yield concern


def _needs_tools(finding: Finding, sheet: Sheet) -> bool:
    """Shrinking takes calls and tools out of a case wherever the fault shows without them."""
    case = finding.case
    has_round = any(message.get("role") == "tool" or calls_of(message) for message in case.messages)
    return has_round or (case.tools is not None and sheet.handling("tools") != "required")


def _severity_for(purpose: Purpose, finding: Finding) -> Severity:
    """How much the finding matters to this purpose, whichever uses the run was for."""
    excuses = {excuse.name for excuse in finding.excuses} - {
        finding.kind
    }  # A kind's own excuse lowers nothing further.
    was_error = finding.severity == "warning" and bool(excuses) and excuses <= _EXCUSES_OF_THE_RUN
    severity = "error" if was_error else finding.severity
    if finding.tier == "plain" or (finding.tier == "wire" and purpose == "serving"):
        return severity
    # Training data can be kept plain. What is still an error on wilder input needs no mistake by the caller.
    is_error_only_for_serving = finding.tier == "wire" and ("serving" in finding.hurts or "wire-input" in excuses)
    return "error" if severity == "error" and not is_error_only_for_serving else "note"


def _has_calls(sheet: Sheet) -> bool:
    return sheet.handling("tool calls") not in _DECLINES


def _from_sheet(purpose: Purpose, sheet: Sheet) -> Iterator[_Concern]:
    """What a template leaves out on purpose is only a note among the findings, yet its user has to allow for it."""
    limits = {"system": ("a system message", "put the system text in the first user message")}
    if purpose in ("tools", "serving") and _has_calls(sheet):
        limits["parallel calls"] = ("parallel calls", "allow one call in a turn")
        limits["tools"] = ("the tool list", "describe the tools in the prompt yourself")
    for subject, (noun, remedy) in limits.items():
        if verb := _DECLINES.get(sheet.handling(subject)):
            yield _Concern(Reason(f"the template {verb} {noun}", remedy), is_about_tools=subject != "system")
    if purpose != "serving" and sheet.handling("old reasoning") == "dropped":
        yield _Concern(Reason("old reasoning is dropped from the history", "train on titofuzz.turn_samples"))


def _gaps(purpose: Purpose, results: Sequence[Result]) -> Iterator[str]:
    """Why the cells cannot show that the model is usable."""
    needed, ran = EVIDENCE[purpose], {result.property for result in results}
    if missing := [name for name in needed if name not in ran]:
        is_narrow = 0 < len(ran) < len(missing)
        yield (
            f"the run checked only {', '.join(sorted(ran))}" if is_narrow else f"the run left out {', '.join(missing)}"
        )
    for result in results:
        name = result.property
        if name == _PARITY:
            bears = purpose in _PARITY_BEARS_ON
        else:  # Nothing here says what a user's own property hurts, so it may hurt anything.
            bears = name in needed or all(name not in others for others in EVIDENCE.values())
        if bears and result.status == "unchecked":
            yield f"{name} is unchecked: {result.reason}"
        elif bears and name in _ESSENTIAL and not (result.asserted and result.cases):
            yield f"{name} could not be tested: {result.reason or 'no case reached it'}"


def _out_of_sight(purpose: Purpose, record: ModelRecord, results: Sequence[Result]) -> Iterator[str]:
    """What the run was not given, or was told to pass over. The verdict stands for the rest."""
    for finding in (finding for result in results for finding in result.findings):
        is_waived = any(excuse.name == "zoo-entry" for excuse in finding.excuses)
        if is_waived and not set(finding.hurts).isdisjoint(USES_OF[purpose]):
            yield f"what {finding.id} does, since the zoo entry makes it a {finding.severity}"
    if record.stand_in:
        yield "the real tokenizer, since a bare template gets a stand-in vocabulary"
    writes_calls = record.sheet and _has_calls(record.sheet)
    lacks_parser = any(it.property == _CALLS and it.status == "not-applicable" for it in results)
    if writes_calls and lacks_parser and _CALLS in EVIDENCE[purpose]:
        yield "whether calls can be read back, since no parser could be derived (--parser)"
    if purpose == "serving":
        engine = next((it for it in results if it.property == _PARITY and it.status != "not-applicable"), None)
        if engine is None:
            yield "any serving engine, since none was tried (--engine)"
        elif engine.asserted and engine.reason:
            yield f"engines, other than {engine.reason}"
