"""The texts of a conversation that are in no standard field, and whether they reach the ids all the same.

`lossless` answers for the standard fields. Between them, every text of a row is rendered or reported.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.case import Case, Path
from titofuzz.data.messages import calls_of, is_text_part, text_of
from titofuzz.data.sequences import shared_length
from titofuzz.data.slots import Slot, leaves
from titofuzz.format.marks import fresh_marks
from titofuzz.models.model import Model

_MOVE = "Move the text to a field that the template reads, or take it out of the data."
BLOCK = DataFault("lost-block", "the template leaves out {subject}", _MOVE, cell="lossless")
FIELD = DataFault("lost-field", "the template leaves out {subject}", _MOVE, cell="lossless")
SIDE_FIELD = DataFault(
    "unread-field",
    "the template does not read {subject}",
    "Nothing is lost if it only describes the data. " + _MOVE,
    severity="warning",
    cell="lossless",
)
LABEL = DataFault("unread-label", "the template does not write a result's {subject}", severity="note", cell="lossless")
COLUMN = DataFault(
    "unread-column",
    "a column holds text that is not in the conversation which the other columns make",
    _MOVE,
    "your-code",
    severity="warning",
    cell="lossless",
)

_EXCERPT = 60
_STRUCTURE = ("function", "object", "string", "integer", "number", "boolean", "array", "null", "text")
"""The values of a `type` that say what stands beside it, and are no text of the row."""


def other_texts(case: Case, slots: Iterable[Slot], switches: Collection[str]) -> list[Slot]:
    # A template may write any type that it does not know as the same word.
    known = {slot.path for slot in slots if slot.field != "type" and not slot.is_key}
    calls = [call for message in case.messages for call in calls_of(message)]
    # A result's labels only repeat its call.
    labels = [it for call in calls for it in (("tool_call_id", call.get("id")), ("name", call["function"]["name"]))]
    found: list[Slot] = []
    for at, message in enumerate(case.messages):
        for key, value in message.items():
            is_label = key == "role" or (message["role"] == "tool" and (key, value) in labels)
            if not is_label and ("messages", at, key) not in known:
                found += _slots(value, ("messages", at, key), message["role"], known)
    for at, tool in enumerate(case.tools or ()):
        found += _slots(tool, ("tools", at), "tools", known)
    for name, value in case.kwargs.items():
        found += _slots(value, ("kwargs", name), "kwargs", known) if name not in switches else ()
    # Arguments in JSON text have slots of their own, unless they are no object.
    read = {path[:6] for path in known if path[5:6] == ("arguments",)}
    return [it for it in found if it.path not in read and (it.path[-1], it.value.strip()) != ("arguments", "{}")]


def _slots(value: Any, path: Path, role: str, known: Collection[Path]) -> Iterator[Slot]:
    for at, leaf in leaves(value, path):
        is_text = isinstance(leaf, str) and leaf.strip() and at not in known
        is_required = at[-2:-1] == ("required",) and _is_property(value, at[len(path) : -2], leaf)
        if is_text and not is_required and not ("type" in at[-2:] and leaf in _STRUCTURE):
            yield Slot(at, role, "content", leaf)


def _is_property(schema: Any, path: Path, name: Any) -> bool:
    """Such a name in a `required` list says nothing new."""
    properties = reduce(getitem, path, schema).get("properties") if isinstance(schema, dict) else None
    return isinstance(properties, dict) and isinstance(name, str) and name in properties


def blocks_in(case: Case) -> list[Slot]:
    """The texts of the parts that are not text parts. The case need not be valid."""
    return [
        slot
        for at, message in enumerate(case.messages)
        if isinstance(message.get("content"), list)
        for number, part in enumerate(message["content"])
        if not is_text_part(part)
        for slot in _slots(part, ("messages", at, "content", number), str(message.get("role")), ())
        if slot.path[4:] not in (("id",), ("tool_use_id",), ("signature",))
    ]


def check_texts(model: Model, case: Case, texts: list[Slot], prompt: bool) -> Iterator[Sighting]:
    """A mark after each text shows whether it is written. A part's `type` is marked only if it is all there is."""
    has_more = {it.path[:4] for it in texts if it.path[4:] != ("type",)}
    texts = [
        it for it in texts if it.path[2:3] != ("content",) or it.path[4:] != ("type",) or it.path[:4] not in has_more
    ]
    render = model.renderer.render_afresh
    if not texts or not (whole := render(case, prompt)).ok:
        return
    marked = case
    words = list(islice(fresh_marks(case), len(texts)))
    for slot, word in zip(texts, words, strict=True):
        marked = marked.put(slot.path, slot.value + word)
    shown = render(marked, prompt)
    seen = set()
    for slot, word in zip(texts, words, strict=True):
        if word in shown.text:
            continue
        fault, subject = _classify(case, slot)
        if (fault, subject) in seen:
            continue
        # Marking a key that the template compares may have hidden this text, or this may be such a key.
        if shown.text != whole.text:
            alone = render(case.put(slot.path, slot.value + word), prompt).text
            if word in alone or (alone != whole.text and fault is SIDE_FIELD):
                continue
        seen.add((fault, subject))
        yield Sighting(fault, f"{_written(slot.path)} is {_excerpt(slot.value)}", subject)


def _classify(case: Case, slot: Slot) -> tuple[DataFault, str]:
    path = slot.path
    if path[0] == "kwargs":
        return FIELD if path[1] == "documents" else SIDE_FIELD, f"the variable {path[1]}"
    if path[0] == "tools":
        return SIDE_FIELD, f"a tool's {path[3] if path[2:3] == ('function',) else path[2]}"
    message, owner = case.messages[path[1]], f"{slot.role} messages"
    if path[2] == "content":
        part = case.get(path[:4])
        if is_text_part(part):
            return SIDE_FIELD, f"{path[4]} in text parts"
        kind = part.get("type") if isinstance(part, dict) else None
        return BLOCK, f"{kind} blocks in {owner}" if kind else f"parts with no type in {owner}"
    is_label = path[2:] == ("tool_call_id",) or (path[2:] == ("name",) and not any(map(calls_of, case.messages)))
    if slot.role == "tool" and is_label:
        return LABEL, path[2]
    if path[2] == "tool_calls":
        key = path[5] if path[4] == "function" else path[4]
        return FIELD if key == "arguments" else SIDE_FIELD, f"a call's {key}"
    is_all = not (text_of(message).strip() or calls_of(message) or message.get("content"))
    return FIELD if is_all else SIDE_FIELD, f"{path[2]} in {owner}"


def _written(path: Path) -> str:
    return str(path[0]) + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path[1:])


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…")


def contrast(loaded: str, meant: str) -> str:
    """Where two renders of a row part."""
    if not loaded:
        return "as it is loaded, the template raises an error"
    at = max(0, shared_length(loaded, meant) - _EXCERPT // 3)
    return f"as it is loaded it renders as {_excerpt(loaded[at:])}, and converted as {_excerpt(meant[at:])}"
