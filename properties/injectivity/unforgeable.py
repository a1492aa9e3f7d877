"""Forgeries, built from the template's own separators: random pairs of conversations never collide."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from titofuzz.data.case import REMOVE, Case
from titofuzz.data.messages import calls_of, text_of
from titofuzz.data.rendering import Rendered
from titofuzz.data.slots import Slot
from titofuzz.format.marks import fresh_marks
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_text
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side
from titofuzz.strategies.traits import tier_of, traits_of

_ENCODE = "Build ids with titofuzz.encode, which keeps typed control tokens as text."
PLAIN_REPLY = Fault(
    "plain-text-reply",
    "ordinary text in one message gives the same ids as an assistant turn",
    "Mark roles with reserved tokens. No tokenizer setting can help while the marks are ordinary text.",
    once=True,
    any_tier=True,
)
CONTROL_TURN = Fault(
    "control-token-turn",
    "control tokens typed in one message give the same ids as more turns",
    _ENCODE,
    "tokenizer",
    True,
    severity="warning",
    excuse="it takes a control token, which can be encoded as text",
    workaround="build ids with titofuzz.encode",
    usual=True,
)
PLAIN_TURN = Fault(
    "plain-text-turn",
    "ordinary text in one message gives the same ids as two messages",
    "Separate messages with reserved tokens, or escape the separator.",
    once=True,
    severity="warning",
    excuse="what is forged is not a reply typed by a user",
    workaround="keep the separator out of texts",
)
CALL = Fault(
    "forged-call",
    "a reply's text gives the same ids as a tool call",
    _ENCODE,
    once=True,
    severity="warning",
    excuse="only the model's own reply can do it",
    workaround="build ids with titofuzz.encode",
)
ARGUMENT = Fault(
    "forged-argument",
    "an argument's value gives the same ids as more arguments or calls",
    "Write arguments with `tojson`, which escapes their delimiters.",
    once=True,
    severity="warning",
    excuse="only the model's own call can do it",
    workaround="keep the delimiter out of arguments",
)
NAME = Fault(
    "forged-name",
    "a function's or an argument's name gives the same ids as more arguments or calls",
    "Write names with `tojson`.",
    once=True,
    severity="note",
    excuse="it takes a doctored name, which the tool's author chooses and no outsider does",
)
SYSTEM_FOLDED = Fault(
    "system-folded", "the system text is folded into the user's turn, so a user can type one", severity="note"
)

_SANITIZED = "apply_chat_template(..., sanitize_control_tokens=True)"
_SCRIPT = 'assert ids(messages) != ids(**twin), "two different conversations give the same ids"'


class Attempt(NamedTuple):
    """The first `end` messages are the honest conversation. `host` is to swallow what lies at `swallowed`."""

    host: Slot
    end: int
    swallowed: str


@register_property(
    "unforgeable",
    family="injectivity",
    inapplicable=lacks_text,
    faults=[PLAIN_REPLY, CONTROL_TURN, PLAIN_TURN, CALL, ARGUMENT, NAME, SYSTEM_FOLDED],
)
def unforgeable(trial: Trial) -> Outcomes:
    """No content, argument, key or name makes the ids of a differently structured conversation."""
    model, attempts = trial.model, list(_attempts(trial))
    # These shapes have few short cases, so none of their attempts is left to chance.
    is_rare = not trial.traits.isdisjoint(("role-order", "late-system", "parallel-calls", "outer-whitespace"))
    for attempt in attempts if is_rare and len(trial.case.messages) <= 5 else trial.some(attempts):
        honest = trial.render(attempt.end)
        if not honest.ok:
            continue
        host, smaller = _without_swallowed(attempt, honest.case)
        head, hole, tail = model.render(host.set(smaller, word := next(fresh_marks(smaller)))).text.partition(word)
        if not hole:
            continue
        payload = honest.text[len(head) : len(honest.text) - len(tail)]
        # A payload no longer than the host's own text means that the template dropped a part, as `lossless` reports.
        if honest.text != head + payload + tail or len(payload.strip()) <= len(host.value.strip()):
            yield HELD
            continue
        forged = model.render(host.set(smaller, payload))
        if not forged.ok or not model.gives_same_ids(forged, honest) or not _host_shows(model, attempt.host, honest):
            yield HELD
            continue
        fault = _fault(attempt, honest.case, payload, model)
        # Two messages of one role may run together, and it is the honest conversation that is unusual then.
        is_wire = (
            fault is PLAIN_TURN
            and tier_of(trial.traits) == "wire"
            and tier_of(traits_of(forged.case, model)) == "plain"
        )
        yield Violation(
            fault,
            tier="wire" if is_wire else None,
            script=_SCRIPT,
            sides=(side("forged", forged), side("honest", honest)),
            case=forged.case,
            twin=honest.case,
            path=host.path,
            details=lambda: _whether_sanitizing_helps(model, forged.case, honest.case),  # noqa: B023
        )


def _host_shows(model: Model, host: Slot, honest: Rendered) -> bool:
    return model.render(host.set(honest.case, next(fresh_marks(honest.case)))).text != honest.text


def _attempts(trial: Trial) -> Iterator[Attempt]:
    messages = trial.case.messages
    for slot in trial.slots:
        if slot.role == "tools" or not isinstance(slot.value, str):
            continue
        index = slot.path[1]
        calls = calls_of(messages[index])
        if slot.field == "content" and calls:
            yield Attempt(slot, index + 1, "calls")
        elif slot.field == "content":
            ends = range(index + 2, min(index + 3, len(messages)) + 1)
            yield from (Attempt(slot, end, "messages") for end in ends)
            if index == 1 and messages[0]["role"] == "system" and slot.role == "user":
                yield Attempt(slot, 2, "system")
        elif slot.field in ("argument", "key", "name") and slot.path[3] == 0 and len(slot.path) <= 7:
            arguments = calls[0]["function"].get("arguments")
            if len(calls) > 1:
                yield Attempt(slot, index + 1, "later calls")
            elif slot.field != "name" and isinstance(arguments, dict) and len(arguments) > 1:
                yield Attempt(slot, index + 1, "other arguments")


def _without_swallowed(attempt: Attempt, honest: Case) -> tuple[Slot, Case]:
    host, index = attempt.host, attempt.host.path[1]
    calls = ("messages", index, "tool_calls")
    match attempt.swallowed:
        case "messages":
            return host, honest.upto(index + 1)
        case "system":
            return host._replace(path=("messages", 0, *host.path[2:])), honest.with_messages(honest.messages[1:])
        case "calls":
            return host, honest.put(calls, REMOVE)
        case "later calls":
            return host, honest.put(calls, honest.get(calls)[:1])
    return host, honest.put(host.path[:-1], {host.path[-1]: honest.get(host.path)})


def _fault(attempt: Attempt, honest: Case, payload: str, model: Model) -> Fault:
    has_control_token = model.spells_control_token(payload)
    if attempt.swallowed == "messages" or (attempt.swallowed == "system" and has_control_token):
        if has_control_token:
            return CONTROL_TURN
        host, *swallowed = honest.messages[attempt.host.path[1] :]
        forges_reply = any(message["role"] == "assistant" and text_of(message).strip() for message in swallowed)
        return PLAIN_REPLY if host["role"] == "user" and forges_reply else PLAIN_TURN
    if attempt.host.field in ("name", "key"):
        return NAME
    if attempt.swallowed == "calls":
        # With a control token it has the cause of `control-token-turn`, and shares that line of the answer.
        return replace(CALL, usual=has_control_token)
    return SYSTEM_FOLDED if attempt.swallowed == "system" else ARGUMENT


def _whether_sanitizing_helps(model: Model, forged: Case, honest: Case) -> list[str]:
    if "sanitize_control_tokens" not in inspect.signature(model.tokenizer.apply_chat_template).parameters:
        return ["This version of transformers has no sanitize_control_tokens option."]
    try:
        ids = [model.apply(case, sanitize_control_tokens=True, return_dict=False) for case in (forged, honest)]
    except ValueError:
        return [f"{_SANITIZED} rejects this input."]
    return [f"{_SANITIZED} {'does not close' if ids[0] == ids[1] else 'closes'} this hole."]
