"""The ways in which an engine's prompt differs from that of transformers."""

from typing import Any

from titofuzz.properties.violation import Fault


def _fault(kind: str, summary: str, remedy: str, *, once: bool = True, **grading: Any) -> Fault:
    return Fault(kind, summary, remedy, "engine", once, **grading)


def _avoidable(kind: str, summary: str, workaround: str, **grading: Any) -> Fault:
    return _fault(kind, summary, f"{workaround[0].upper()}{workaround[1:]}.", workaround=workaround, **grading)


# What an engine does to a request before the template sees it.
VARIABLE = _fault(
    "variable",
    "the engine sets a template variable that transformers leaves unset",
    "Pass the variable yourself, with the same value in training and in serving.",
    once=False,
)
VARIABLES_IGNORED = _fault(
    "variables-ignored",
    "the engine does not pass chat_template_kwargs to the template",
    "Serve a template whose defaults are the values that you trained with.",
)
NO_CONTENT = _avoidable(
    "null-content", "the engine changes how a message without text says so", "write no text as the engine does"
)
EMPTY_DROPPED = _avoidable("empty-dropped", "the engine drops an empty field", "leave empty fields out")
ROLE = _avoidable("developer-role", "the engine turns a developer message into a system one", "use the system role")
PARTS_JOINED = _avoidable("parts-joined", "the engine joins text parts into one text", "give each message one string")
TEXT_TO_PARTS = _avoidable("text-to-parts", "the engine turns a text into a list of parts", "train on lists of parts")
TRIMMED = _avoidable(
    "trimmed", "the engine trims a text in another way", "trim texts yourself, in training and in serving"
)
MERGED = _avoidable("messages-merged", "the engine merges messages", "merge them yourself, in training too")
FIELD_DROPPED = _avoidable(
    "field-dropped", "the engine drops a field of a message", "leave that field out of the training data"
)
REASONING_DROPPED = _fault(
    "reasoning-dropped", "the engine drops earlier reasoning", "Send ids to a completion endpoint, or train without it."
)
REASONING_NAME = _avoidable(
    "reasoning-name",
    "the engine drops reasoning that comes under another of its usual names",
    "send reasoning as reasoning_content",
    severity="warning",
)
ARGUMENT_FORM = _fault(
    "argument-form",
    "the template gets a call's arguments in another form than it was trained with",
    "Make the template write the same for a dict and for its JSON text.",
)
CALL_ORDER = _avoidable(
    "call-key-order", "the engine reorders the keys of a tool call", "train on calls with their keys in that order"
)
TOOL_ORDER = _avoidable(
    "tool-key-order",
    "the engine reorders the keys of a tool",
    "write the keys of each tool in the engine's order",
    severity="warning",
)
TOOL_FIELD_DROPPED = _avoidable(
    "tool-field-dropped", "the engine drops a field of a tool", "leave that field out of the training data"
)
TOOL_FIELD_ADDED = _avoidable(
    "tool-field-added", "the engine fills in what a tool leaves out", "give every tool a description and parameters"
)

# What is left when no change to the request accounts for the engine's prompt.
_AS_STRING = "Where the tool allows it, pass such a number as a string."
ROUNDED = _fault("number-rounded", "the engine rounds a number", _AS_STRING)
RESPELLED = _fault("number-respelled", "the engine spells a number in another way", _AS_STRING, severity="warning")
OVERFLOW = _fault("number-overflow", "the engine changes a very large integer", _AS_STRING, severity="warning")
ESCAPES = _fault(
    "escapes",
    "the engine escapes characters in another way",
    "Make the template and the engine write JSON alike, or build the ids with transformers and send those.",
)
ORDER = _fault(
    "order",
    "the engine writes the same things in another order",
    "If the template sorts keys, make it sort them the same way everywhere, as with `dictsort(true)`.",
)
BOS = _fault(
    "bos",
    "the engine's prompt starts with another number of BOS tokens",
    "Make the template write BOS once if the tokenizer adds one. If it should have none, turn off add_bos_token.",
)
EVERY_PROMPT = _fault(
    "every-prompt",
    "even the simplest prompt differs",
    "Check that the engine has this model's template, and that nothing rewrites requests on their way.",
)
_SEND_IDS = "Make the engine and the template agree, or build the ids with transformers and send those."
WHITESPACE = _fault("whitespace", "the engine writes other whitespace", _SEND_IDS, once=False)
CONTENT = _fault("content", "the engine changes or loses text of the request", _SEND_IDS, once=False)
TEXT = _fault("text", "the engine writes another prompt", _SEND_IDS, once=False)

# The text is the same, and the ids are not.
_CHECK_EXPORT = "Check the export's vocabulary, or build the ids with transformers and send those."
CONTROL_TOKENS = _fault("control-tokens", "the engine finds other control tokens in the same text", _CHECK_EXPORT)
LEADING_SPACE = _fault(
    "leading-space", "the engine's tokenizer differs in the space that it puts after a control token", _CHECK_EXPORT
)
IDS = _fault("ids", "the engine turns the same text into other ids", _CHECK_EXPORT, once=False)
OF_IDS = (CONTROL_TOKENS, LEADING_SPACE, IDS)

# Only one side gives a prompt.
REFUSES = _fault(
    "refuses",
    "the engine refuses a request that transformers renders",
    "Change the part of the template or of the request that the engine's message points to.",
    once=False,
)
ACCEPTS = _fault(
    "accepts",
    "the engine builds a prompt for a request that transformers refuses",
    "No training run has shown the model such a prompt. Reject the request before it reaches the engine.",
    once=False,
    severity="warning",
)
CRASHES = _fault(
    "crashes",
    "a request crashes the server",
    "Reject such requests before they reach the server, and report the crash to its makers.",
    once=False,
    any_tier=True,
    of_missing_feature=True,
)

FAULTS = tuple(it for it in list(globals().values()) if isinstance(it, Fault))
