"""Transformers' own mask under truncation and padding. It should be a window on the mask without them."""

from typing import Any, NamedTuple

from titofuzz.data.rendering import Rendered
from titofuzz.models.model import Model
from titofuzz.properties.violation import HELD, Fault, Side, Violation

_AFTERWARDS = "Ask for the whole mask, then cut or pad it together with the ids."
TRUNCATED = Fault(
    "truncated-mask",
    "transformers gives a wrong mask when truncation cuts into a reply",
    _AFTERWARDS,
    "library",
    True,
    severity="note",
)
PADDED = Fault(
    "padded-mask", "transformers gives a wrong mask when it pads", _AFTERWARDS, "library", True, severity="note"
)
PADDING = 5
_SCRIPT = """tokenizer = copy.copy(tokenizer)
tokenizer.padding_side = tokenizer.truncation_side = {side!r}
whole, fitted = (
    tokenizer.apply_chat_template(
        messages[:{end}], tools=tools, return_dict=True, return_assistant_tokens_mask=True, **kwargs, **options
    )["assistant_masks"]
    for options in ({{}}, {options!r})
)
assert fitted == {expected}, (fitted, whole)"""


class Window(NamedTuple):
    pads: bool
    side: str

    def length(self, mask: list[Any]) -> int:
        """Truncation cuts into the last reply, where masks most often go wrong."""
        if self.pads:
            return len(mask) + PADDING
        last = len(mask) - 1 - mask[::-1].index(1)
        return max(1, last if self.side == "right" else len(mask) - last)


WINDOWS = [Window(pads, side) for pads in (False, True) for side in ("right", "left")]


def fitted_mask(model: Model, closed: Rendered, whole: list[int], window: Window) -> Violation | None:
    size, tokenizer, is_left = window.length(whole), model.tokenizer, window.side == "left"
    options = {"max_length": size, **({"padding": "max_length"} if window.pads else {"truncation": True})}
    sides = tokenizer.padding_side, tokenizer.truncation_side
    tokenizer.padding_side = tokenizer.truncation_side = window.side
    try:
        output = model.apply(closed.case, return_dict=True, return_assistant_tokens_mask=True, **options)
    finally:
        tokenizer.padding_side, tokenizer.truncation_side = sides
    ids, given, zeros = output["input_ids"], output["assistant_masks"], [0] * PADDING
    if window.pads:
        expected, source = (zeros + whole, f"{zeros} + whole") if is_left else (whole + zeros, f"whole + {zeros}")
    else:
        expected, source = (whole[-size:], f"whole[-{size}:]") if is_left else (whole[:size], f"whole[:{size}]")
    if given == expected:
        return HELD
    return Violation(
        PADDED if window.pads else TRUNCATED,
        script=_SCRIPT.format(side=window.side, end=len(closed.case.messages), options=options, expected=source),
        sides=(Side("mask", ids, None, given), Side("should be", ids, None, expected)),
        mark=next(at for at, pair in enumerate(zip(given, expected, strict=True)) if pair[0] != pair[1]),
        details=lambda: [f"with {options}, on the {window.side}"],
    )
