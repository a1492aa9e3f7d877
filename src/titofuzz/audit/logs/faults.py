"""The ways in which a logged rollout can be wrong."""

from collections.abc import Sequence
from typing import NamedTuple

from titofuzz.data.finding import Severity
from titofuzz.properties.violation import Side

PROPERTIES = ("sample-roundtrip", "mask", "stop-token", "rollout")
_BRIDGE = "Keep the sampled ids and append to them with titofuzz.bridge."
_FORK = "Train on each step in its own context, or start a new sample at the rewrite."
_COVER = "Set the mask to 1 on the ids that the model sampled, its stop token included, and on no others."


class LogFault(NamedTuple):
    property: str
    kind: str
    severity: Severity
    summary: str
    remedy: str = _BRIDGE


class Sighting(NamedTuple):
    fault: LogFault
    step: int
    mark: int
    sides: Sequence[Side]
    detail: str = ""


FOREIGN_IDS = LogFault(
    "rollout", "foreign-ids", "error", "ids are not in this vocabulary", "Name the model that wrote the log."
)
RETOKENIZED = LogFault("rollout", "retokenized", "error", "a step's prompt spells the step before it with other ids")
RESPACED = LogFault("rollout", "respaced", "error", "a step's prompt changes the whitespace of the step before it")
REWRITTEN = LogFault("rollout", "history-rewritten", "error", "a step's prompt does not extend the step before it")
REASONING_DROPPED = LogFault(
    "rollout", "reasoning-dropped", "error", "the prompt after a tool result drops the reasoning before it"
)
OLD_REASONING = LogFault(
    "rollout",
    "old-reasoning",
    "warning",
    "the prompt after a user turn drops old reasoning, so ids do not extend",
    _FORK,
)
STOP_REWRITTEN = LogFault("rollout", "stop-rewritten", "note", "a stop token is rewritten once it is history", "")
BAD_OPENING = LogFault("rollout", "bridge-start", "error", "what follows a stop token is not what the template writes")
BAD_CLOSING = LogFault("rollout", "bridge-end", "error", "a prompt does not end as the template's prompts do")

PROMPT_TRAINED = LogFault(
    "mask", "prompt-trained", "error", "the mask takes in tokens that are not the model's", _COVER
)
TAIL_TRAINED = LogFault("mask", "tail-trained", "warning", "the mask takes in whitespace after the stop token", _COVER)
LATE_START = LogFault(
    "mask", "reply-not-trained", "warning", "the mask leaves out part of a reply, or a prefill starts it", _COVER
)
STOP_MASKED = LogFault(
    "mask", "stop-not-trained", "error", "the mask leaves out the stop token, so the model never learns to stop", _COVER
)
NOTHING_TRAINED = LogFault("mask", "nothing-trained", "warning", "the mask is 0 everywhere", _COVER)

DOUBLED_STOP = LogFault("stop-token", "doubled-stop", "error", "a reply ends in two stop tokens")
NO_STOP = LogFault("stop-token", "no-stop", "error", "a reply has no stop token, although it is over")
MAYBE_CUT = LogFault(
    "stop-token",
    "no-stop-sampled",
    "warning",
    "a reply has no trained stop token: it was cut off, or the stop token was lost",
    'Log "finish_reason": "length" where a reply is cut off. Elsewhere, keep the sampled stop token.',
)
DRIFT = LogFault(
    "sample-roundtrip", "non-canonical", "note", "decoding and encoding a reply again would change its ids"
)
