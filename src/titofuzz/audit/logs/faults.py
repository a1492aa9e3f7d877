"""The ways in which a sequence of ids with a mask can be wrong."""

from titofuzz.audit.symptoms import DataFault
from titofuzz.data.finding import Layer, Severity

PROPERTIES = ("sample-roundtrip", "mask", "stop-token", "rollout")
_BRIDGE = "Keep the sampled ids and append to them with titofuzz.bridge."
_FORK = "Train on each step in its own context, or start a new sample at the rewrite."
_COVER = "Set the mask to 1 on the ids that the model sampled, its stop token included, and on no others."


def _fault(
    cell: str, kind: str, severity: Severity, summary: str, remedy: str = _BRIDGE, excuse: str | None = None
) -> DataFault:
    layer: Layer = "tokenizer" if cell == "sample-roundtrip" else "your-code"
    return DataFault(kind, summary, remedy, layer, severity=severity, excuse=excuse, cell=cell)


FOREIGN_IDS = _fault(
    "rollout", "foreign-ids", "error", "ids are not in this vocabulary", "Name the model that wrote the log."
)
RETOKENIZED = _fault("rollout", "retokenized", "error", "a step's prompt spells the step before it with other ids")
RESPACED = _fault("rollout", "respaced", "error", "a step's prompt changes the whitespace of the step before it")
REWRITTEN = _fault("rollout", "history-rewritten", "error", "a step's prompt does not extend the step before it")
REASONING_DROPPED = _fault(
    "rollout", "reasoning-dropped", "error", "the prompt after a tool result drops the reasoning before it"
)
OLD_REASONING = _fault(
    "rollout",
    "old-reasoning",
    "warning",
    "the prompt after a user turn drops old reasoning, so ids do not extend",
    _FORK,
    "a user's turn follows, and all but the reasoning is kept",
)
STOP_REWRITTEN = _fault("rollout", "stop-rewritten", "note", "a stop token is rewritten once it is history", "")
BAD_OPENING = _fault("rollout", "bridge-start", "error", "what follows a stop token is not what the template writes")
BAD_CLOSING = _fault("rollout", "bridge-end", "error", "a prompt does not end as the template's prompts do")

PROMPT_TRAINED = _fault("mask", "prompt-trained", "error", "the mask takes in tokens that are not the model's", _COVER)
TAIL_TRAINED = _fault(
    "mask", "tail-trained", "warning", "the mask takes in what the template writes after the stop token", _COVER
)
LATE_START = _fault(
    "mask", "reply-not-trained", "warning", "the mask leaves out part of a reply, or a prefill starts it", _COVER
)
STOP_MASKED = _fault(
    "mask", "stop-not-trained", "error", "the mask leaves out the stop token, so the model never learns to stop", _COVER
)
IMAGE_TRAINED = _fault("mask", "image-trained", "error", "the loss takes in the tokens of an image", "Mask them.")
NOTHING_TRAINED = _fault("mask", "nothing-trained", "warning", "the mask is 0 everywhere", _COVER)

DOUBLED_STOP = _fault("stop-token", "doubled-stop", "error", "a reply ends in two stop tokens")
NO_STOP = _fault("stop-token", "no-stop", "error", "a reply has no stop token, although it is over")
MAYBE_CUT = _fault(
    "stop-token",
    "no-stop-sampled",
    "warning",
    "a reply has no trained stop token: it was cut off, or the stop token was lost",
    'Log "finish_reason": "length" where a reply is cut off. Elsewhere, keep the sampled stop token.',
    "the log does not say that the reply was over",
)
DRIFT = _fault("sample-roundtrip", "non-canonical", "note", "decoding and encoding a reply again would change its ids")
