"""The mask that a template's `{% generation %}` tags give."""

from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import starts_with
from titofuzz.models.model import Model


def library_mask(model: Model, closed: Rendered) -> list[int]:
    mask: list[int] = model.apply(closed.case, return_dict=True, return_assistant_tokens_mask=True)["assistant_masks"]
    return mask


def quick_mask(model: Model, closed: Rendered) -> list[int]:
    """Where every span starts and ends between two tokens, the mask follows from the spans, with no offsets needed."""
    spans = model.renderer.generation_spans(closed.case)
    if spans is None:
        return library_mask(model, closed)
    mask = [0] * len(closed.ids)
    for span in spans:
        before, through = (model.encode(closed.text[:end]) for end in span)
        if not starts_with(closed.ids, through) or not starts_with(through, before):
            return library_mask(model, closed)
        mask[len(before) : len(through)] = [1] * (len(through) - len(before))
    return mask
