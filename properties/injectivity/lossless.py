"""Everything in a conversation reaches the ids."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from titofuzz.data.case import to_json
from titofuzz.data.slots import Slot
from titofuzz.properties.injectivity.changes import (
    Change,
    collides,
    structure_changes,
    text_edits,
    typed_changes,
    value_changes,
)
from titofuzz.properties.injectivity.losses import (
    LOSSES,
    NOT_A_CHAT,
    SCHEMA_DETAIL,
    SCHEMA_STRUCTURE,
    classify,
    classify_structure,
)
from titofuzz.properties.injectivity.schemas import is_structure, lost_keywords
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side
from titofuzz.strategies.traits import key_traits


@register_property("lossless", family="injectivity", faults=LOSSES, any_feature=True)
def lossless(trial: Trial) -> Outcomes:
    """Changing any one field changes the ids, or the template refuses the input.

    The fields are content, reasoning, role, call, argument, result, order and tool schema.
    """
    if not trial.whole.ok:
        return
    # The trial that this one is like serves as a twin, and has had the other changes.
    like = trial.like
    changed = trial.new_slots if like and not trial.model.gives_same_ids(like.whole, trial.whole) else []
    if changed:
        yield HELD
    for slot in _slots_to_change(trial, changed):
        for change in _changes(trial, slot, is_only_change=changed == [slot]):
            if change is None or not collides(trial, change):
                yield HELD
                continue
            fault, field = classify(trial, slot, change)
            yield _violation(trial, fault, slot._replace(field=field), change)
            if change.what == "value":
                break
    for index in () if changed or trial.scope.is_own_data else trial.some(range(len(trial.case.messages))):
        for change in structure_changes(trial.case, index):
            merged = classify_structure(trial, index, change) if collides(trial, change) else None
            where = Slot(("messages", index, "role"), trial.case.messages[index]["role"], "message", None)
            yield _violation(trial, merged, where, change) if merged else HELD


def _slots_to_change(trial: Trial, changed: list[Slot]) -> list[Slot]:
    """Those that do not plainly show in the render, and one more at random."""
    if trial.scope.slots:
        return trial.scope.slots(trial)
    if trial.thorough:
        role = trial.focus[1] if trial.focus else None
        return [slot for slot in trial.slots if role in (None, slot.role)]
    if changed and "reserved-name" not in trial.traits:
        return [slot for slot in changed if _looks_altered(slot, trial.whole.text)] or [*trial.some(changed)]
    text, missing = trial.whole.text, trial.marked.missing
    altered = [slot for slot in trial.slots if _looks_altered(slot, text)]
    # A name such as "type" is in any render and a mark spoils it, so only a change to the value under it tells.
    if "reserved-name" in trial.traits:
        altered += [value for key, value in pairwise(trial.slots) if key.is_key and any(key_traits(key.value))]
    # The first of each sort stands for the rest, save that reasoning is dropped or kept by its place.
    suspects = {(slot.role, slot.field, len(slot.path)): slot for slot in reversed(altered + missing)}
    last = [slot for slot in missing[-1:] if slot.role == "assistant"]
    return list(
        {(slot.path, slot.field): slot for slot in (*suspects.values(), *last, *trial.some(trial.slots))}.values()
    )


def _looks_altered(slot: Slot, render: str) -> bool:
    value = slot.value
    if slot.field == "argument" and not value:
        return True
    if slot.field in ("id", "required", "type", "detail") and not slot.describes_parameter:
        return slot.field != "id" and len(slot.path) > 6 and is_structure(slot.path) and str(value) not in render
    if not isinstance(value, str):
        return to_json(value) not in render and str(value) not in render
    return value not in render and to_json(value)[1:-1] not in render


def _changes(trial: Trial, slot: Slot, is_only_change: bool) -> Iterator[Change | None]:
    """The whole value first, so that a text that is lost altogether is never reported as lost in part.

    `HELD` stands for a change that has been tried already.
    """
    if slot.value == "" and slot.field != "argument":
        return
    edits: Iterable[Change] = ()
    is_doubtful = slot.describes_parameter and _looks_altered(slot, trial.whole.text)
    if slot.is_text and slot.value and (slot.field != "detail" or is_doubtful):
        options = list(text_edits(slot.value, trial.whole.text))
        # Another text may show where this one does not. Whitespace or markup alone may rightly leave nothing.
        if any(map(str.isalnum, slot.value)) and "marker-text" not in trial.traits:
            options.insert(0, ("value", "", (0, 0)))
        is_altered = _looks_altered(slot, trial.whole.text)
        chosen = options if is_altered else trial.some(options)
        edits = (Change(what, slot.set(trial.case, text), span) for what, text, span in chosen)
        if not (trial.thorough or is_altered) and (is_only_change or slot not in trial.marked.missing):
            # That the text shows is known already, so one edit that holds is enough.
            edits = list(edits)
            if not any(collides(trial, it) for it in edits):
                yield from [HELD] * len(edits)
                return
    yield from value_changes(trial.case, slot)
    yield from typed_changes(trial.case, slot)
    yield from edits


def _violation(trial: Trial, fault: Fault, slot: Slot, change: Change) -> Violation:
    script = f"""assert refuses(messages{trial.how}) or refuses(**twin{trial.how}) or (
    ids(messages{trial.how}) != ids(**twin{trial.how})
), "two different conversations give the same ids\""""
    subject = trial.dialect.other_task if fault is NOT_A_CHAT else None
    if fault in (SCHEMA_DETAIL, SCHEMA_STRUCTURE):
        subject = lost_keywords(trial.model, slot.path)
    sides = (side("case", trial.whole), side("twin", trial.variant(change.twin)))
    return Violation(fault, slot.role, slot.field, script, sides, twin=change.twin, path=slot.path, subject=subject)
