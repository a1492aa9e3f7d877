"""Tells reasoning, which templates drop on purpose, from the rest of a conversation."""

from titofuzz.data.case import REMOVE, Case
from titofuzz.data.messages import calls_of
from titofuzz.data.sequences import squeeze
from titofuzz.data.slots import Slot, message_slots
from titofuzz.models.model import Model
from titofuzz.properties.violation import Fault

MARKUP = Fault(
    "reasoning-markup",
    "reasoning markup in a text is interpreted, not kept",
    severity="note",
    excuse="the same text without the markup comes through",
)


def is_reasoning(slot: Slot, case: Case, model: Model) -> bool:
    if slot.field == "reasoning":
        return True
    is_reply_text = slot.role == "assistant" and slot.field == "content"
    return is_reply_text and model.dialect.preamble_is_reasoning and bool(calls_of(case.messages[slot.path[1]]))


def inline_reasoning_ends(text: str, model: Model) -> list[int]:
    """Where in a reply's text a marker closes reasoning."""
    return [match.end() for match in model.think_markup.finditer(text) if match[0] in model.dialect.think_closers]


def leaves_no_room_to_reason(prompt_ending: str, model: Model) -> bool:
    """Whether the last reasoning markup in a prompt closes the block."""
    return model.think_markup.findall(prompt_ending)[-1:] in [[it] for it in model.dialect.think_closers]


def without_reasoning(case: Case, model: Model) -> Case:
    """The very same object if there is none."""
    for index, message in enumerate(case.messages):
        for slot in message_slots(message, index) if message["role"] == "assistant" else ():
            if slot.field == "reasoning":
                case = case.put(slot.path, REMOVE)
            elif slot.field == "content" and slot.is_text and slot.value:
                if is_reasoning(slot, case, model):
                    case = case.put(slot.path, "")
                elif model.think_markup.search(slot.value):
                    case = case.put(slot.path, "a")
    return case


def bare_text(text: str, model: Model) -> str:
    """The text without whitespace and without the markup around reasoning."""
    return squeeze(model.think_markup.sub("", text))
