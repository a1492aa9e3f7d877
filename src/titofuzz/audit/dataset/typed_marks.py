"""Structure that a row's own text spells. The search forges such text; a row either has it or does not."""

from collections.abc import Iterator
from itertools import groupby

from titofuzz.audit.dataset.unread import other_texts
from titofuzz.data.case import to_json
from titofuzz.data.slots import Slot
from titofuzz.models.model import Model
from titofuzz.properties import HELD, Fault, Trial, Violation
from titofuzz.properties.violation import Outcomes, side

_ENCODE = "Take it out of the data, or build ids with titofuzz.encode, which keeps typed control tokens as text."
BOUNDARY = Fault("typed-boundary", "{subject} holds a control token that starts or ends a turn", _ENCODE, "tokenizer")
SPECIAL = Fault("typed-special-token", "{subject} holds a special token", _ENCODE, "tokenizer", severity="warning")
MARKUP = Fault("typed-markup", "{subject} holds markup that is a single token", layer="tokenizer", severity="note")
SEPARATOR = Fault(
    "typed-separator",
    "{subject} holds the text that the template puts between messages, so it reads as several",
    "Take it out of the data, or use a template that marks roles with reserved tokens.",
)
FAULTS = (BOUNDARY, SPECIAL, SEPARATOR, MARKUP)


def typed_marks(trial: Trial) -> Outcomes:
    """No text in the row becomes a control token or a separator between messages."""
    model, whole = trial.model, trial.whole
    if not whole.ok:
        return
    yield HELD
    seen = set()
    for slots in _texts(trial) if _may_hold_marks(trial) else ():
        slot, text = slots[0], "".join(it.value for it in slots)
        for mark, fault in _marks_in(text, model):
            if (fault, slot.role, slot.field) in seen:
                continue
            blank = trial.case
            for it in slots:
                blank = it.set(blank, "a")
            # The template may escape or drop the text, so count the mark with the text gone too.
            without, id = trial.variant(blank), model.control_ids.get(mark)
            if id is None:
                counts, counted = [it.text.count(mark) for it in (whole, without)], f"text(messages{trial.how})"
            else:
                counts, counted = [it.ids.count(id) for it in (whole, without)], f"ids(messages{trial.how})"
            if without.ok and counts[0] > counts[1]:
                seen.add((fault, slot.role, slot.field))
                script = (
                    f'assert {counted}.count({mark if id is None else id!r}) <= {counts[1]}, "text became structure"'
                )
                yield _violation(trial, fault, slot, script, mark, without.ids)


def _violation(trial: Trial, fault: Fault, slot: Slot, script: str, mark: str, without: list[int]) -> Violation:
    ids, id = trial.whole.ids, trial.model.control_ids.get(mark)
    parted = next((at for at, pair in enumerate(zip(ids, without, strict=False)) if pair[0] != pair[1]), 0)
    at = ids.index(id, parted) if id is not None and id in ids[parted:] else parted
    sides = [side("ids", trial.whole)]
    return Violation(
        fault, slot.role, slot.field, script, sides, at, path=slot.path, details=lambda: [f"typed: {mark}"]
    )


def _may_hold_marks(trial: Trial) -> bool:
    """One look at the whole row spares most rows a look at each text."""
    case = trial.case
    if "marker-text" in trial.traits or any(isinstance(it.get("content"), list) for it in case.messages):
        return True
    text = to_json([case.messages, case.tools, case.kwargs])
    return trial.model.spells_control_token(text) or any(
        to_json(it.strip(" "))[1:-1] in text for it in trial.dialect.separators
    )


def _texts(trial: Trial) -> Iterator[list[Slot]]:
    """The parts of one content go together, since a token can be spelled across two."""
    strings = (slot for slot in trial.slots if isinstance(slot.value, str))
    for _, slots in groupby(strings, lambda it: it.path[:3] if it.field == "content" else (it.path, it.field)):
        yield list(slots)
    yield from ([slot] for slot in other_texts(trial.case, trial.slots, ()))


def _marks_in(text: str, model: Model) -> Iterator[tuple[str, Fault]]:
    separators = model.dialect.separators
    for mark in dict.fromkeys(model.split_at_control_tokens(text)[1::2]):
        id = model.control_ids.get(mark)
        if id is None or mark in model.dialect.think_markup:
            continue
        is_special = model.added_tokens[id].special
        if id in (*model.stop_ids, *model.terminator_ids) or any(mark in it for it in separators):
            yield mark, BOUNDARY
        else:
            yield mark, SPECIAL if is_special else MARKUP
    for separator in separators:
        mark = separator.strip(" ")
        if mark in text and any(map(str.isalpha, mark)) and not model.spells_control_token(mark):
            yield mark, SEPARATOR
