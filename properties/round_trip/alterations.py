"""Names the way in which a text came back different."""

import unicodedata
from collections.abc import Callable

from titofuzz.data.sequences import squeeze
from titofuzz.models.model import Model
from titofuzz.properties.shared_faults import MARKUP
from titofuzz.properties.violation import Fault

CHANGED = Fault("text-changed", "{subject} comes back as different text", "Write the text as it is given.")
SPACING = Fault(
    "spacing",
    "the whitespace inside a text comes back changed",
    "Write the text as it is given.",
    once=True,
    severity="warning",
)
FRAME = Fault(
    "frame-varies",
    "what the template writes around a text depends on words in it",
    "Make it a switch.",
    once=True,
    severity="warning",
)
TRIMMED = Fault("trimmed", "whitespace around a text does not come back", severity="note")
NORMALIZED = Fault("normalized", "text comes back in Unicode normal form C", layer="tokenizer", severity="note")
ESCAPED = Fault("escaped", "text comes back escaped, in a way that can be undone", severity="note")

ALTERATIONS = [CHANGED, SPACING, FRAME, TRIMMED, NORMALIZED, ESCAPED, MARKUP]


def alteration(model: Model, sent: str, send: Callable[[str], str | None]) -> Fault:
    """`send` gives what a text comes back as, in the same place, or None if the place is not there any more."""
    back = send(sent)
    if model.think_markup.search(sent):
        return MARKUP
    if back is None:
        is_signal = any(word in sent for word in model.dialect.keywords if len(word) > 3)
        return TRIMMED if sent.isspace() else FRAME if is_signal else CHANGED
    if sent.strip() == back.strip():
        return TRIMMED
    if unicodedata.normalize("NFC", sent).strip() == back.strip():
        return NORMALIZED
    if squeeze(sent) == squeeze(back):
        return TRIMMED if model.spells_control_token(sent) else SPACING
    # If the escaped text came back as itself, it would collide with the original, and the escape could not be undone.
    if len(back) > len(sent.strip()) and not sent.isalnum() and _keeps_words(sent, back) and send(back) != back:
        return ESCAPED
    return CHANGED


def _keeps_words(sent: str, back: str) -> bool:
    rest = iter(back)
    return all(char in rest for char in sent if char.isascii() and char.isalnum())
