"""The parity property."""

from collections.abc import Iterable
from dataclasses import replace

from titofuzz.data.case import Case
from titofuzz.data.messages import reasoning_of
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.parity import faults
from titofuzz.properties.parity.cases import own_cases
from titofuzz.properties.parity.comparison import Comparison, Difference, comparer
from titofuzz.properties.parity.evidence import violation_of
from titofuzz.properties.parity.requests import OTHER_REASONING_NAMES, request_for, sendable
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Outcomes
from titofuzz.subjects.engines import served

MAX_PROMPT_CHARS = 20_000
"""A longer prompt is not sent. The search has shorter ones of every kind, and the server may have other work."""


def _lacks_engine(model: Model) -> str | None:
    return None if model.spec.engine else "no engine was given"


def _connect(model: Model) -> None:
    if model.spec.engine:
        served(model)


def _send_ahead(model: Model, cases: Iterable[Case]) -> None:
    comparer(model).expect(filter(None, (_to_send(model, case) for case in cases)))


def _what_was_compared(model: Model) -> str | None:
    return comparer(model).summary


@register_property(
    "parity",
    family="serving",
    uses=["rl", "serving"],
    inapplicable=_lacks_engine,
    faults=faults.FAULTS,
    any_feature=True,
    prepare=_connect,
    remark=_what_was_compared,
    own_cases=own_cases,
    foresee=_send_ahead,
)
def parity(trial: Trial) -> Outcomes:
    """The engine builds the same prompt as transformers, or refuses what transformers refuses. It needs --engine."""
    model = trial.model
    if (case := _to_send(model, trial.case)) is None:
        return
    comparison = comparer(model).compare(case, request_for(case, model))
    for difference in comparison.differences:
        yield violation_of(model, comparison, difference)
    if not comparison.differences and (comparison.plain.ok or comparer(model).renders_at_all):
        yield HELD
    # Which names an engine knows hardly depends on the conversation, so each shape of one is tried once.
    if comparison.explainer and not _reasoning_lost(comparison):
        yield from _under_other_names(model, comparison, trial.thorough)


def _under_other_names(model: Model, comparison: Comparison, thorough: bool) -> Outcomes:
    case, tried = comparison.case, _tried_under_other_names(model)
    shape = tuple((message["role"], bool(reasoning_of(message))) for message in case.messages)
    if not any(map(reasoning_of, case.messages)) or (shape in tried and not thorough):
        return
    for name in OTHER_REASONING_NAMES:
        if _transformers_reads(model, comparison, name):
            tried.add(shape)
            renamed = comparer(model).compare(case, request_for(case, model, reasoning_as=name))
            if lost := _reasoning_lost(renamed):
                yield violation_of(model, renamed, replace(lost, fault=faults.REASONING_NAME))


@per_model
def _tried_under_other_names(_: Model) -> set[tuple[tuple[str, bool], ...]]:
    return set()


def _to_send(model: Model, case: Case) -> Case | None:
    complete = sendable(case, model)
    return None if complete is None or _is_too_long(model, complete) else complete


def _is_too_long(model: Model, case: Case) -> bool:
    rendered, most = model.render(case, True), served(model).engine.max_tokens
    # An engine's prompt may be somewhat longer than this one, and must still leave room for a reply.
    is_near_limit = most is not None and len(rendered.ids) > most * 0.8
    return max(len(rendered.text), len(case.key())) > MAX_PROMPT_CHARS or is_near_limit


def _reasoning_lost(comparison: Comparison) -> Difference | None:
    return next((it for it in comparison.differences if it.fault is faults.REASONING_DROPPED), None)


def _transformers_reads(model: Model, comparison: Comparison, name: str) -> bool:
    """Whether the reasoning shows, and does so under this name too."""
    case, field = comparison.case, model.dialect.reasoning_field
    renamed = [{name if key == field else key: value for key, value in it.items()} for it in case.messages]
    dropped = [{key: value for key, value in it.items() if key != field} for it in case.messages]
    same, other = (model.render(case.with_messages(messages), True).text for messages in (renamed, dropped))
    return same == model.render(case, True).text != other
