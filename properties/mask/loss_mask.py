"""The mask that `{% generation %}` tags give."""

from titofuzz.properties.mask.reference import MASK_FAULTS, mask_fault, reference_mask
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import lacks_replies
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation

NO_TAGS = Fault(
    "no-generation-tags",
    "the template has no {% generation %} tags, so return_assistant_tokens_mask gives all zeros",
    "Add the tags, or build the mask with titofuzz.assistant_mask, which needs none.",
    once=True,
)
_ASK = """output = tokenizer.apply_chat_template(
    messages[:{end}], tools=tools, return_dict=True, return_assistant_tokens_mask=True, **kwargs
)
"""
_COMPARE = """expected = {expected!r}  # None: either is fine
mask = output["assistant_masks"]
wrong = [(at, tokenizer.decode([id])) for at, (id, want, got) in enumerate(zip(output["input_ids"], expected, mask))
         if want not in (None, got)]
assert not wrong, f"the mask is wrong at {{wrong}}\""""


@register_property("mask", family="mask", uses=["sft"], inapplicable=lacks_replies, faults=[*MASK_FAULTS, NO_TAGS])
def mask(trial: Trial) -> Outcomes:
    """The mask is 1 on each reply, its stop token included, and 0 elsewhere, the assistant header included."""
    model = trial.model
    for count in trial.some(range(1, len(trial.turns) + 1)):
        turns = trial.turns[:count]
        closed, expected = turns[-1].closed, reference_mask(turns)
        if 1 not in expected:
            continue
        ask = _ASK.format(end=len(closed.case.messages))
        if not model.renderer.template_for(closed.case).has_generation_tags:
            yield Violation(NO_TAGS, script=ask + 'assert any(output["assistant_masks"]), "no token is trained"')
            continue
        given = model.apply(closed.case, return_dict=True, return_assistant_tokens_mask=True)["assistant_masks"]
        found = mask_fault(model, closed.ids, expected, given)
        if found is None:
            yield HELD
            continue
        wanted = [got if want is None else want for want, got in zip(expected, given, strict=True)]
        sides = (Side("mask", closed.ids, closed, given), Side("should be", closed.ids, None, wanted))
        yield Violation(found[0], script=ask + _COMPARE.format(expected=expected), sides=sides, mark=found[1])
