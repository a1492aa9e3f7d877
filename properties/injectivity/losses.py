"""The ways in which part of a conversation fails to reach the ids, and how to tell which it was."""

from difflib import get_close_matches
from itertools import product

from titofuzz.data.case import REMOVE, Case
from titofuzz.data.messages import REASONING_FIELDS, calls_of, text_of
from titofuzz.data.sequences import squeeze
from titofuzz.data.slots import Slot
from titofuzz.format import specimens
from titofuzz.format.dialect import Support
from titofuzz.format.marks import fresh_marks, mark
from titofuzz.format.probe import NEAR_MISS
from titofuzz.properties.injectivity.changes import (
    Change,
    collides,
    value_changes,
)
from titofuzz.properties.injectivity.schemas import is_structure
from titofuzz.properties.reasoning import MARKUP, inline_reasoning_ends, is_reasoning
from titofuzz.properties.round_trip.alterations import NORMALIZED
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import Fault

_NEUTRAL_NAME = mark("name")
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
    excuse="the same text shows without the call, and no call ever shows any",
    workaround="keep text out of turns with calls",
    of_missing_feature=True,
    in_data="error",
)
NAME_IN_ID = Fault(
    "name-only-in-id",
    "a call's id is written in place of its name, so the name is lost unless the id holds it",
    "Give calls ids in the form that the model writes, or render the name.",
    once=True,
    workaround="give calls ids in the model's own form",
    of_row=False,
)
NOT_A_CHAT = Fault(
    "not-a-chat",
    "the template is not for chat: {subject}",
    "Use it for its own task only.",
    once=True,
    of_missing_feature=True,
)
NO_ROOM_TO_REASON = Fault(
    "no-room-for-reasoning",
    "the template keeps the reasoning of only some kinds of turn, and drops that of the others",
    "Render the reasoning of every turn that the model is trained on.",
    once=True,
    severity="warning",
    excuse="the same reasoning shows in another kind of turn or with a tool list, and here it has no frame",
    workaround="keep such reasoning out of the data",
    hurts=("rl", "sft"),
    in_data="error",
)
REASONING_OFF = Fault(
    "reasoning-off",
    "reasoning is left out while thinking is switched off",
    severity="note",
    excuse="the same reasoning shows under another setting, which changes the prompt too",
    in_data="error",
)
SWITCHED_OFF = Fault(
    "switched-off",
    "under this setting of the switches, {subject} never reaches the ids",
    _RENDER_OR_REFUSE,
    severity="warning",
    excuse="the same value shows under another setting",
    workaround="choose a setting under which it shows",
    in_data="error",
)
SCHEMA_DETAIL = Fault(
    "schema-detail",
    "these keywords of a tool's schema never reach the ids: {subject}",
    "Write the schema with `tojson`.",
    once=True,
    severity="warning",
    excuse="the tool and its parameters' names do show",
    workaround="repeat what matters in the description",
)
SCHEMA_STRUCTURE = Fault(
    "schema-structure",
    "a parameter loses its type where that is given by {subject}",
    "Write the schema with `tojson`, or resolve these keywords.",
    once=True,
    workaround="flatten schemas before sending them",
    in_data="error",
)
PARAMETER_DESCRIPTION = Fault(
    "parameter-description",
    "a parameter's description, or part of it, never reaches the ids",
    SCHEMA_DETAIL.remedy,
    once=True,
    severity="warning",
    excuse="the parameter's name does show",
    workaround="describe parameters in the tool's description",
    in_data="error",
)
SYSTEM_UNUSED = Fault(
    "system-unused",
    "the template tests for a system message or frames it, and never writes its text",
    _RENDER_OR_REFUSE,
    once=True,
    workaround="put the system text in the first user message",
)
TYPES = Fault(
    "type-collision",
    "arguments of different types give the same ids",
    "Write every value with `tojson`, or parse calls with their schema at hand.",
    once=True,
    severity="warning",
    excuse="the value shows, and only its type is lost",
    workaround="parse calls with their schema",
    of_row=False,
)
RESULT_AS_USER = Fault(
    "result-as-user",
    "a tool result gives the same ids as a user message",
    "Mark it.",
    once=True,
    severity="warning",
    excuse="the result's text shows",
    workaround="mark results in their text",
)
OLD_REASONING = Fault(
    "old-reasoning",
    "reasoning is dropped from earlier turns",
    severity="note",
    excuse="the same reasoning shows while its turn is the last",
)
TRIMMED = Fault("trimmed", "whitespace around a text is trimmed", severity="note")
IDS = Fault("id-not-rendered", "call ids are not rendered", severity="note")
IGNORED = Fault(
    "ignored",
    "the template ignores {subject}",
    severity="note",
    excuse="the template neither reads this feature nor writes anything for it",
    in_data="error",
)
SYSTEM_AS_USER = Fault("system-folded", "a system message is rendered as a user's", severity="note")

LOSSES = [
    *(VANISHES, PART_LOST, ROLE, ORDER, NO_ROOM, NOT_A_CHAT, NAME_IN_ID, SWITCHED_OFF, SCHEMA_DETAIL, TYPES),
    *(PARAMETER_DESCRIPTION, SYSTEM_UNUSED, NO_ROOM_TO_REASON, REASONING_OFF, SCHEMA_STRUCTURE),
    *(RESULT_AS_USER, OLD_REASONING, MARKUP, TRIMMED, NORMALIZED, IDS, IGNORED, SYSTEM_AS_USER),
]


def classify(trial: Trial, slot: Slot, change: Change) -> tuple[Fault, str]:
    if change.what == "piece":
        return _classify_piece(trial, slot, change.span), slot.field
    if change.what != "value":
        return {"type": TYPES, "edges": TRIMMED, "form": NORMALIZED}[change.what], slot.field
    dialect, field = trial.dialect, _widest_loss(trial, slot)
    if dialect.other_task:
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
        return IGNORED, field
    if slot.role == "system" and dialect.system is Support.PARTIAL:
        return SYSTEM_UNUSED, field
    if slot.role == "assistant" and slot.field == "name" and _id_shows(trial, slot):
        return NAME_IN_ID, slot.field
    if field in ("call", "tool") and _shows_without_switches(trial, slot):
        return SWITCHED_OFF, field
    if field == "detail" and slot.describes_parameter:
        return PARAMETER_DESCRIPTION, field
    is_detail = field in ("type", "required", "detail")
    return VANISHES if not is_detail else SCHEMA_STRUCTURE if is_structure(slot.path) else SCHEMA_DETAIL, field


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
        own = [word for other, word in trial.marked.marks if other.path[:size] == slot.path[:size]]
        if trial.marked.rendered.ok and not any(word in trial.marked.places for word in own):
            return "tool" if slot.role == "tools" else "call"
    is_in_parameter = slot.role == "tools" and len(slot.path) > 5 and slot.path[4] == "properties"
    if is_in_parameter and (slot.field == "parameter" or _parameter_is_lost(trial, slot)):
        return "parameter"
    return "argument" if slot.field == "key" else slot.field


def _parameter_is_lost(trial: Trial, slot: Slot) -> bool:
    """Its name makes no difference, or is the reason for the loss, as when it is taken for a word of the schema."""
    name = Slot(slot.path[:6], "tools", "parameter", slot.path[5])
    renamed = Trial(trial.model, name.set(trial.case, _NEUTRAL_NAME))
    moved = slot._replace(path=(*slot.path[:5], _NEUTRAL_NAME, *slot.path[6:]))
    if collides(trial, next(value_changes(trial.case, name))):
        return True
    return renamed.whole.ok and not any(collides(renamed, it) for it in value_changes(renamed.case, moved))


def _classify_reasoning(trial: Trial, slot: Slot) -> Fault:
    """Each milder reading needs the same reasoning to show somewhere else."""
    model, dialect, index = trial.model, trial.dialect, slot.path[1]
    if dialect.reasoning is Support.IGNORED:
        return IGNORED
    word = next(fresh_marks(trial.case))
    as_last = slot.set(trial.case.upto(index + 1), word)
    if word in (text := model.render(as_last).text):
        is_old = any(later["role"] != "tool" and not calls_of(later) for later in trial.case.messages[index + 1 :])
        return OLD_REASONING if is_old else VANISHES
    if not text or (
        slot.field == "reasoning" and squeeze(text) != squeeze(model.render(as_last.put(slot.path, REMOVE)).text)
    ):
        return VANISHES  # The frame is there, and the value is not.
    own = trial.case.kwargs
    settings = ({}, *(base | {name: value} for base in (own, {}) for name, value in dialect.switches))
    for tools, kwargs in product((as_last.tools, as_last.tools or specimens.tools), settings):
        if word in model.render(Case(as_last.messages, tools, kwargs)).text:
            if kwargs == own:
                return NO_ROOM_TO_REASON
            if model.framing(kwargs).render(specimens.user).text != trial.framing.render(specimens.user).text:
                return REASONING_OFF
            # A variable that is spelt like the field stands where the field was meant.
            is_slip = any(get_close_matches(name, REASONING_FIELDS, cutoff=NEAR_MISS) for name in kwargs.keys() - own)
            return VANISHES if is_slip else SWITCHED_OFF
    shape = "call" if calls_of(as_last.messages[-1]) else "reply"
    shown_on = dialect.reasoning_shown_on
    return NO_ROOM_TO_REASON if shown_on and shape not in shown_on else VANISHES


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
    return TRIMMED if text[start:end].isspace() else PARAMETER_DESCRIPTION if slot.describes_parameter else PART_LOST


def classify_structure(trial: Trial, index: int, change: Change) -> Fault | None:
    """None if the message does not show at all, which is reported as that."""
    message = trial.case.messages[index]
    own = [word for slot, word in trial.marked.marks if slot.path[:2] == ("messages", index)]
    if not all(word in trial.marked.places for word in own) or not (text_of(message).strip() or change.what == "order"):
        return None
    if change.what == "order":
        return ORDER
    if trial.dialect.other_task:
        return NOT_A_CHAT
    # After a result, or out of turn, a reply may go on under the header before it, as any other role's text would.
    if message["role"] == "assistant" and (trial.case.messages[index - 1]["role"] != "user" or index == 0):
        return None
    if change.twin.messages[index]["role"] == "assistant":
        return ROLE
    return {"system": SYSTEM_AS_USER, "tool": RESULT_AS_USER}.get(message["role"], ROLE)
