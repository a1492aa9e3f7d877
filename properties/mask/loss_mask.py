"""The mask under test: the one that `{% generation %}` tags give, or a user's function."""

from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import starts_with
from titofuzz.models.model import Model
from titofuzz.properties.mask.own_function import FUNCTION_FAULTS, calls_to_function, function_outcomes
from titofuzz.properties.mask.reference import MASK_FAULTS, PROMPT_TAKEN_IN, mask_fault, reference_mask
from titofuzz.properties.mask.windows import PADDED, TRUNCATED, WINDOWS, fitted_mask
from titofuzz.properties.preconditions import lacks_replies
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation
from titofuzz.subjects.masks import mask_function_of

NO_TAGS = Fault(
    "no-generation-tags",
    "the template has no {% generation %} tags, so return_assistant_tokens_mask gives all zeros",
    "Add the tags, as `titofuzz fix` offers to, or build the mask with titofuzz.assistant_mask, which needs none.",
    once=True,
    severity="warning",
    workaround="mask with titofuzz.assistant_mask",
    usual=True,
    of_row=False,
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


def _declines(model: Model) -> str | None:
    tally = calls_to_function(model)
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
    counts = range(1, len(trial.turns) + 1)
    for count in counts[-1:] if trial.scope.is_own_data else trial.some(counts):
        turns = trial.turns[:count]
        closed, last = turns[-1].closed, turns[-1]
        has_mask = function or model.renderer.template_for(closed.case).has_generation_tags
        # With no mask to compare, it is enough to know that something should be trained.
        is_known = not has_mask and last.extends_prompt and len(closed.ids) > len(last.prompt.ids)
        expected = [] if is_known else reference_mask(turns)
        if not is_known and 1 not in expected:
            continue
        if function:
            yield from function_outcomes(function, last, expected)
            continue
        # transformers gives no mask for sanitized ids: with a mask, it leaves the input as it is.
        if model.renderer.sanitizes and closed.ids != model.encode(closed.text):
            continue
        ask = _ASK.format(end=len(closed.case.messages))
        if not has_mask:
            yield Violation(NO_TAGS, script=ask + 'assert any(output["assistant_masks"]), "no token is trained"')
            continue
        # What transformers does with the spans does not depend on the history, so short cases are enough to test that.
        is_short = len(closed.case.messages) <= 4 and (trial.thorough or not closed.case.tools)
        given = library_mask(model, closed) if is_short else quick_mask(model, closed)
        found = mask_fault(model, closed.ids, expected, given)
        # These go through slower code and hardly depend on the case, so the shortest cases are enough.
        for window in trial.some(WINDOWS) if is_short and count == 1 and 1 in given else ():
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
