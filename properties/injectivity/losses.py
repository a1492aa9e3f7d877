"""The ways in which part of a conversation fails to reach the ids, and how to tell which it was."""

from titofuzz.data.case import Case
from titofuzz.data.messages import calls_of, text_of
from titofuzz.data.slots import Slot
from titofuzz.format.dialect import Support
from titofuzz.properties.injectivity.changes import (
    Change,
    collides,
    value_changes,
)
from titofuzz.properties.reasoning import inline_reasoning_ends, is_reasoning
from titofuzz.properties.shared_faults import MARKUP, NORMALIZED
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import Fault

_NEUTRAL_NAME = "zqnameqz"
_RENDER_OR_REFUSE = "Render it, or refuse the input with `raise_exception`."
VANISHES = Fault("vanishes", "{subject} never reaches the ids", _RENDER_OR_REFUSE)
PART_LOST = Fault("part-lost", "part of {subject} never reaches the ids", "Render the whole text, or refuse it.")
ROLE = Fault("role-lost", "{subject} gives the same ids under another role", "Write a distinct mark for each role.")
ORDER = Fault("order-lost", "two calls give the same ids in either order", "Render calls in the order given.")
NO_ROOM = Fault(
    "no-room-for-text",
    "the format has no place for text beside a tool call, and drops it without a word",
    "Keep such text out of the data, or make the template render or refuse it.",
    once=True,
    severity="warning",
)
NAME_IN_ID = Fault(
    "name-only-in-id",
    "a call's id is written in place of its name, so the name is lost unless the id holds it",
    "Give calls ids in the form that the model writes, or render the name.",
    once=True,
    severity="warning",
)
NOT_A_CHAT = Fault(
    "not-a-chat",
    "the template is for another task than chat, and loses a chat's texts or roles",
    "Refuse what it cannot render.",
    once=True,
    severity="warning",
)
SWITCHED_OFF = Fault(
    "switched-off", "with this switch, {subject} never reaches the ids", _RENDER_OR_REFUSE, severity="warning"
)
SCHEMA_DETAIL = Fault(
    "schema-detail", "{subject} never reaches the ids", "Write the schema with `tojson`.", once=True, severity="warning"
)
PARAMETER_DESCRIPTION = Fault(
    "parameter-description",
    "a parameter's description never reaches the ids",
    SCHEMA_DETAIL.remedy,
    once=True,
    severity="warning",
)
SYSTEM_UNUSED = Fault(
    "system-unused",
    "the template tests for a system message, and never writes its text",
    _RENDER_OR_REFUSE,
    once=True,
    severity="warning",
)
TYPES = Fault(
    "type-collision",
    "arguments of different types give the same ids",
    "Write every value with `tojson`, or parse calls with their schema at hand.",
    once=True,
    severity="warning",
)
RESULT_AS_USER = Fault(
    "result-as-user", "a tool result gives the same ids as a user message", "Mark it.", once=True, severity="warning"
)
OLD_REASONING = Fault("old-reasoning", "reasoning is dropped from earlier turns", severity="note")
TRIMMED = Fault("trimmed", "whitespace around a text is trimmed", severity="note")
IDS = Fault("id-not-rendered", "call ids are not rendered", severity="note")
IGNORED = Fault("ignored", "the template ignores {subject}", severity="note")
SYSTEM_AS_USER = Fault("system-folded", "a system message is rendered as a user's", severity="note")

LOSSES = [
    *(VANISHES, PART_LOST, ROLE, ORDER, NO_ROOM, NOT_A_CHAT, NAME_IN_ID, SWITCHED_OFF, SCHEMA_DETAIL, TYPES),
    *(PARAMETER_DESCRIPTION, SYSTEM_UNUSED),
    *(RESULT_AS_USER, OLD_REASONING, MARKUP, TRIMMED, NORMALIZED, IDS, IGNORED, SYSTEM_AS_USER),
]


def classify(trial: Trial, slot: Slot, change: Change) -> tuple[Fault, str]:
    if change.what == "piece":
        return _classify_piece(trial, slot, change.span), slot.field
    if change.what != "value":
        return {"type": TYPES, "edges": TRIMMED, "form": NORMALIZED}[change.what], slot.field
    dialect, field = trial.dialect, _widest_loss(trial, slot)
    is_spoken = slot.field == "content" and slot.role in ("user", "assistant")
    if (dialect.is_for_another_task and is_spoken) or (dialect.quotes_chat and field == "call"):
        return NOT_A_CHAT, field
    if slot.field == "id":
        return IDS, slot.field
    if slot.field == "key" and trial.case.get(slot.path) is None and field != "call":
        return TYPES, field
    if is_reasoning(slot, trial.case, trial.model):
        return _classify_reasoning(trial, slot), "reasoning"
    beside_call = slot.field == "content" and slot.role == "assistant" and calls_of(trial.case.messages[slot.path[1]])
    if beside_call and dialect.text_beside_calls is Support.IGNORED and dialect.calls is Support.SUPPORTED:
        return NO_ROOM, field
    support = {"system": dialect.system, "tools": dialect.tools, "tool": dialect.results}.get(slot.role)
    if (dialect.calls if field == "call" else support) is Support.IGNORED:
        return SYSTEM_UNUSED if slot.role == "system" and dialect.names_system else IGNORED, field
    if slot.role == "assistant" and slot.field == "name" and _id_shows(trial, slot):
        return NAME_IN_ID, slot.field
    if field in ("call", "tool") and _shows_without_switches(trial, slot):
        return SWITCHED_OFF, field
    if field == "detail" and slot.path[6:] == ("description",):
        return PARAMETER_DESCRIPTION, field
    is_detail = field in ("type", "required", "detail")
    return SCHEMA_DETAIL if is_detail else VANISHES, field


def _id_shows(trial: Trial, name: Slot) -> bool:
    call = trial.case.get(name.path[:4])
    id = Slot((*name.path[:4], "id"), name.role, "id", call.get("id"))
    return isinstance(id.value, str) and not collides(trial, next(value_changes(trial.case, id)))


def _shows_without_switches(trial: Trial, slot: Slot) -> bool:
    if "switch" not in trial.traits:
        return False
    unswitched = Trial(trial.model, Case(trial.case.messages, trial.case.tools))
    return unswitched.whole.ok and not collides(unswitched, next(value_changes(unswitched.case, slot)))


def _widest_loss(trial: Trial, slot: Slot) -> str:
    """A call or tool that goes missing as a whole is one loss, not one for each of its fields."""
    size = 2 if slot.role == "tools" else 4
    if slot.role == "tools" or slot.path[2] == "tool_calls":
        own = [tag for other, tag in trial.tagged.tags if other.path[:size] == slot.path[:size]]
        if trial.tagged.rendered.ok and not any(tag in trial.tagged.places for tag in own):
            return "tool" if slot.role == "tools" else "call"
    if slot.role == "tools" and len(slot.path) > 5 and (slot.field == "parameter" or _parameter_is_lost(trial, slot)):
        return "parameter"
    return "argument" if slot.field == "key" else slot.field


def _parameter_is_lost(trial: Trial, slot: Slot) -> bool:
    """Its name makes no difference, or is the reason for the loss, as when it is taken for a word of the schema."""
    name = Slot(slot.path[:6], "tools", "parameter", slot.path[5])
    renamed = Trial(trial.model, name.set(trial.case, _NEUTRAL_NAME))
    moved = slot._replace(path=(*slot.path[:5], _NEUTRAL_NAME, *slot.path[6:]))
    if collides(trial, next(value_changes(trial.case, name))):
        return True
    return renamed.whole.ok and not collides(renamed, next(value_changes(renamed.case, moved)))


def _classify_reasoning(trial: Trial, slot: Slot) -> Fault:
    messages, index = trial.case.messages, slot.path[1]
    if any(later["role"] != "tool" and not calls_of(later) for later in messages[index + 1 :]):
        return OLD_REASONING
    shape = "call" if calls_of(messages[index]) else "reply"
    is_asked_for = "switch" in trial.traits
    return IGNORED if shape not in trial.dialect.reasoning_shown_on or is_asked_for else VANISHES


def _classify_piece(trial: Trial, slot: Slot, span: tuple[int, int]) -> Fault:
    text, (start, end) = slot.value, span
    markup = [match.span() for match in trial.model.think_markup.finditer(text)]
    if any(left < end and start < right for left, right in markup) or (markup and text[start:end].isspace()):
        return MARKUP
    if markup and slot.role == "assistant":
        ends = inline_reasoning_ends(text, trial.model)
        inside_block = any(right <= start and right not in ends for _, right in markup)
        if inside_block or (ends and end <= ends[0]):
            return OLD_REASONING
    return TRIMMED if text[start:end].isspace() else PART_LOST


def classify_structure(trial: Trial, index: int, change: Change) -> Fault | None:
    """None if the message does not show at all, which is reported as that."""
    message = trial.case.messages[index]
    own = [tag for slot, tag in trial.tagged.tags if slot.path[:2] == ("messages", index)]
    if not all(tag in trial.tagged.places for tag in own) or not (text_of(message).strip() or change.what == "order"):
        return None
    if change.what == "order":
        return ORDER
    if trial.dialect.is_for_another_task:
        return NOT_A_CHAT
    # After a result, or out of turn, a reply may go on under the header before it, as any other role's text would.
    if message["role"] == "assistant" and (trial.case.messages[index - 1]["role"] != "user" or index == 0):
        return None
    if change.twin.messages[index]["role"] == "assistant":
        return ROLE
    return {"system": SYSTEM_AS_USER, "tool": RESULT_AS_USER}.get(message["role"], ROLE)
