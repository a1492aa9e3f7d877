"""The tokenizer alone."""

import unicodedata

from titofuzz.data.sequences import shared_length
from titofuzz.models.model import Model
from titofuzz.properties.registry import register_property
from titofuzz.properties.round_trip.alterations import NORMALIZED
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

CHANGED = Fault(
    "decodes-differently",
    "the ids decode to other text than was rendered",
    "Check the tokenizer's normalizer, byte fallback and clean-up settings.",
    "tokenizer",
)
ABSORBED = Fault(
    "absorbed", "whitespace next to a control token is absorbed or added", layer="tokenizer", severity="note"
)


def _stand_in(model: Model) -> str | None:
    return "a bare template has no tokenizer of its own" if model.stand_in else None


@register_property(
    "text-roundtrip", family="round-trip", inapplicable=_stand_in, faults=[CHANGED, ABSORBED, NORMALIZED]
)
def text_roundtrip(trial: Trial) -> Outcomes:
    """Decoding the ids gives the rendered text back."""
    whole, model = trial.whole, trial.model
    if not whole.ok or not whole.text:
        return
    back = model.decode_as_configured(whole.ids)
    if back == whole.text:
        yield HELD
        return
    composed = unicodedata.normalize("NFC", whole.text)
    if _pieces(model, back) == _pieces(model, whole.text):
        fault = ABSORBED
    else:
        fault = NORMALIZED if _pieces(model, back) == _pieces(model, composed) else CHANGED
    script = f"""rendered, decoded = text(messages{trial.how}), tokenizer.decode(ids(messages{trial.how}))
assert decoded == rendered, (rendered, decoded)"""
    yield Violation(fault, script=script, sides=[side("ids", whole)], details=lambda: _contrast(whole.text, back))


def _pieces(model: Model, text: str) -> list[str]:
    """The text between control tokens, without the whitespace that strip flags and prefix spaces act on."""
    return [piece.strip() for piece in model.split_at_control_tokens(text)]


def _contrast(rendered: str, decoded: str) -> list[str]:
    at = shared_length(rendered, decoded)
    window = slice(max(0, at - 20), at + 20)
    return [f"rendered: {rendered[window]!a}", f"decoded:  {decoded[window]!a}"]
