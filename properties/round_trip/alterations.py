"""Names the way in which a text came back different."""

import unicodedata
from collections.abc import Callable

from titofuzz.data.sequences import squeeze
from titofuzz.format.markers import any_of
from titofuzz.models.model import Model
from titofuzz.properties.reasoning import MARKUP
from titofuzz.properties.violation import Fault

CHANGED = Fault("text-changed", "{subject} comes back as different text", "Write the text as it is given.")
SPACING = Fault(
    "spacing",
    "the whitespace inside a text comes back changed",
    "Write the text as it is given.",
    once=True,
    severity="warning",
    excuse="only whitespace differs",
    workaround="keep such whitespace out of the data",
)
FRAME = Fault(
    "frame-varies",
    "what the template writes around a text depends on words in it",
    "Make it a switch.",
    once=True,
    severity="warning",
    excuse="the same text without the word that the template looks for is framed as usual",
    workaround="keep that word out of texts",
)
TRIMMED = Fault("trimmed", "whitespace around a text does not come back", severity="note")
NORMALIZED = Fault("normalized", "text is put into Unicode normal form C", layer="tokenizer", severity="note")
ESCAPED = Fault(
    "escaped",
    "text comes back escaped, in a way that can be undone",
    severity="note",
    excuse="the escaped text, sent in turn, comes back as yet another",
)

ALTERATIONS = [CHANGED, SPACING, FRAME, TRIMMED, NORMALIZED, ESCAPED, MARKUP]


def alteration(model: Model, sent: str, send: Callable[[str], str | None]) -> Fault:
    """`send` gives what a text comes back as, in the same place, or None if the place is not there any more."""
    back = send(sent)
    if model.think_markup.search(sent):
        return MARKUP if _survives(model.think_markup.sub("x", sent).strip(), send) else CHANGED
    if back is None:
        unsignalled = any_of(model.dialect.keywords).sub("x", sent)
        is_signal = unsignalled != sent and _survives(unsignalled.strip(), send)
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


def _survives(text: str, send: Callable[[str], str | None]) -> bool:
    """Apart from the changes that have milder names of their own."""
    back = send(text)
    return back is not None and _keeps_words(text, back)


def _keeps_words(sent: str, back: str) -> bool:
    rest = iter(back)
    return all(char in rest for char in sent if char.isascii() and char.isalnum())
