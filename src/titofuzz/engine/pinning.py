"""Whether a model still gives the ids and masks that its baseline pins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from titofuzz.data.baseline import FormatCheck, Pin
from titofuzz.data.case import Case
from titofuzz.data.changes import ASPECTS, OUTPUT_REMARKS, OutputChange
from titofuzz.data.finding import Blame, Finding
from titofuzz.data.fixed_cases import changed_outputs
from titofuzz.data.messages import say
from titofuzz.data.report import ModelRecord
from titofuzz.data.spec import Settings
from titofuzz.engine.diff.pair import Pair, pair_with_earlier
from titofuzz.engine.diff.search import DiffSearch
from titofuzz.engine.findings import strips_of
from titofuzz.engine.fingerprints import fingerprints_of, mask_of, vocabulary_of
from titofuzz.errors import TitofuzzError
from titofuzz.models.model import Model
from titofuzz.properties.violation import Side
from titofuzz.reports.text import plural
from titofuzz.strategies.sketch import Sketch

LEAST_EXAMPLES = Settings.examples
"""A quick run of the properties must not make for a weak pin."""


def check_format(
    model: Model,
    record: ModelRecord,
    pin: Pin,
    keywords: Mapping[str, Any],
    settings: Settings,
    sketches: Sequence[Sketch],
    pulse: Callable[[], None] = lambda: None,
) -> FormatCheck:
    """`keywords` are those of the zoo entry when it was pinned. An unchanged template costs no search."""
    differences: list[Finding] = []
    doubt = None
    outputs = changed_outputs(record.spec.name, pin.fingerprints, record.fingerprints)
    if pin.templates and (pin.sources() != record.templates or keywords != model.spec.kwargs):
        try:
            pair = pair_with_earlier(model, pin.sources(), dict(keywords))
            differences, doubt = _search(pair, settings, sketches, pulse)
            if differences:  # What the pinned template itself no longer gives is due to the tokenizer or a library.
                drift = changed_outputs(record.spec.name, pin.fingerprints, fingerprints_of(pair.old))
                outputs = [it for it in outputs if any(it.conversation == other.conversation for other in drift)]
        except TitofuzzError as error:
            doubt = str(error)
    if shown := [it for it in outputs if it.case]:
        differences.append(_of_outputs(model, shown))
    remark = f"the format could not be compared with the pinned one: {doubt}" if doubt and not differences else None
    if pin.vocabulary and pin.vocabulary != record.vocabulary and not any(it.change == "ids" for it in shown):
        if added := _of_added_token(model, pin.vocabulary):
            differences.append(added)
        else:
            remark = "the format changed: the vocabulary has other tokens, or gives them other ids"
    return FormatCheck(tuple(differences), remark)


def _search(
    pair: Pair, settings: Settings, sketches: Sequence[Sketch], pulse: Callable[[], None]
) -> tuple[list[Finding], str | None]:
    effort = replace(settings, examples=max(settings.examples, LEAST_EXAMPLES), time=None)
    results = DiffSearch(pair, ASPECTS, effort, pulse).run(sketches, "", until_different=True)
    findings = [finding for result in results for finding in result.findings]
    findings.sort(key=lambda it: (it.severity != "error", len(it.case.messages), len(it.case.key())))
    return findings, next((it.reason for it in results if it.status == "unchecked"), None)


def _of_outputs(model: Model, outputs: Sequence[OutputChange]) -> Finding:
    """The earlier tokenizer and libraries are gone, so nothing can be shrunk: this is the smallest fixed case."""
    first, *others = sorted(outputs, key=lambda it: (it.change == "mask", len(it.case.key()) if it.case else 0))
    assert first.case is not None
    summary = f"this conversation {OUTPUT_REMARKS.get(first.change) or 'went from ' + first.outcomes(' to ')}"
    names = ", ".join(it.conversation for it in others[:6]) + ", …" * (len(others) > 6)
    details = [f"{plural(len(others), 'other fixed conversation')} changed too: {names}"] * bool(others)
    return _example(model, f"{first.change}/{first.conversation}", summary, first.case, details)


def _of_added_token(model: Model, pinned: str) -> Finding | None:
    size = pinned.partition(":")[0]
    if model.stand_in or not size.isdecimal() or vocabulary_of(model, int(size)) != pinned:
        return None
    case = Case([say("user", model.token_text(int(size)))])
    return _example(model, "ids/added-token", f"this text has an id of its own now, {size}", case, [])


def _example(model: Model, identity: str, summary: str, case: Case, details: list[str]) -> Finding:
    kind = identity.partition("/")[0]
    rendered = model.render(case, case.messages[-1]["role"] != "assistant")
    mask = mask_of(model, case) if kind == "mask" and rendered.ok else None
    if rendered.failure:
        details = [f"{rendered.failure.type}: {rendered.failure.message}", *details]
    return Finding(
        id=identity,
        kind=kind,
        severity="error",
        tier="plain",
        summary=summary,
        blame=Blame("tokenizer") if kind == "ids" else Blame("library", reason="or the tokenizer's config"),
        case=case,
        details=details,
        strips=strips_of(model, [Side("now", rendered.ids, mask=mask)]) if rendered.ok else [],
    )
