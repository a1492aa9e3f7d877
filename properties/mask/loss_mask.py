"""The mask under test: the one that `{% generation %}` tags give, or a user's function."""

from collections import Counter

from titofuzz.data.rendering import Rendered
from titofuzz.models.model import Model
from titofuzz.properties.mask.own_function import FUNCTION_FAULTS, function_outcomes
from titofuzz.properties.mask.reference import MASK_FAULTS, PROMPT_TAKEN_IN, mask_fault, reference_mask
from titofuzz.properties.mask.tags import library_mask, quick_mask
from titofuzz.properties.mask.windows import PADDED, TRUNCATED, WINDOWS, fitted_mask
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import lacks_replies
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation
from titofuzz.subjects.subjects import mask_function_of

NO_TAGS = Fault(
    "no-generation-tags",
    "the template has no {% generation %} tags, so return_assistant_tokens_mask gives all zeros",
    "Add the tags, or build the mask with titofuzz.assistant_mask, which needs none.",
    once=True,
    severity="warning",
)
_WINDOW_CASES = 100
_ASK = """output = tokenizer.apply_chat_template(
    messages[:{end}], tools=tools, return_dict=True, return_assistant_tokens_mask=True, **kwargs
)
"""
_COMPARE = """expected = {expected!r}  # None: either is fine
mask = output["assistant_masks"]
wrong = [(at, tokenizer.decode([id])) for at, (id, want, got) in enumerate(zip(output["input_ids"], expected, mask))
         if want not in (None, got)]
assert not wrong, f"the mask is wrong at {{wrong}}\""""


def _declines(model: Model) -> str | None:
    tally: Counter[str] = model.memo.get("masks", Counter())
    return f"the function declined {tally['declined']:,} of {tally.total():,} calls" if tally["declined"] else None


@register_property(
    "mask",
    family="mask",
    uses=["sft"],
    inapplicable=lacks_replies,
    faults=[*MASK_FAULTS, NO_TAGS, TRUNCATED, PADDED, *FUNCTION_FAULTS],
    prepare=mask_function_of,
    remark=_declines,
)
def mask(trial: Trial) -> Outcomes:
    """The mask is 1 on each reply, its stop token included, and 0 elsewhere, the assistant header included.

    Under test are the template's {% generation %} tags, or the function given with --mask. Both are also tried under
    truncation and padding, on either side.
    """
    model, function = trial.model, mask_function_of(trial.model)
    for count in trial.some(range(1, len(trial.turns) + 1)):
        turns = trial.turns[:count]
        closed, expected = turns[-1].closed, reference_mask(turns)
        if 1 not in expected:
            continue
        if function:
            yield from function_outcomes(function, turns[-1], expected)
            continue
        ask = _ASK.format(end=len(closed.case.messages))
        if not model.renderer.template_for(closed.case).has_generation_tags:
            yield Violation(NO_TAGS, script=ask + 'assert any(output["assistant_masks"]), "no token is trained"')
            continue
        # What transformers does with the spans does not depend on the history, so short cases are enough to test that.
        is_short = len(closed.case.messages) <= 4 and (trial.thorough or not closed.case.tools)
        given = library_mask(model, closed) if is_short else quick_mask(model, closed)
        found = mask_fault(model, closed.ids, expected, given)
        # These go through slower code and hardly depend on the case, so the first cases are enough.
        tried = model.memo["windows"] = model.memo.get("windows", 0) + 1
        for window in trial.some(WINDOWS) if (trial.thorough or tried <= _WINDOW_CASES) and 1 in given else ():
            if model.pad_id is not None or not window.pads:
                yield fitted_mask(model, closed, given, window)
        if found is None:
            yield HELD
            continue
        yield _violation(closed, ask, expected, given, *found)
        # A tag that opens too early must not hide one that closes too early. Shifted spans do both, for one cause.
        if found[0] is PROMPT_TAKEN_IN and model.renderer.template_for(closed.case).spans_are_exact:
            trained = [want or None for want in expected]
            if left_out := mask_fault(model, closed.ids, trained, given):
                yield _violation(closed, ask, trained, given, *left_out)


def _violation(
    closed: Rendered, ask: str, expected: list[int | None], given: list[int], fault: Fault, mark: int
) -> Violation:
    wanted = [got if want is None else want for want, got in zip(expected, given, strict=True)]
    sides = (Side("mask", closed.ids, closed, given), Side("should be", closed.ids, None, wanted))
    return Violation(fault, script=ask + _COMPARE.format(expected=expected), sides=sides, mark=mark)
